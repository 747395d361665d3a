"""Evaluation protocols, metrics, parameter tuning and reports."""
