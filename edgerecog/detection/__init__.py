"""Motion, plate and rear detectors."""
