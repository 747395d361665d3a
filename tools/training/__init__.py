"""Trains the two networks in models/. See models/README.md."""
