"""Benchmarks behind docs/speed.md."""
