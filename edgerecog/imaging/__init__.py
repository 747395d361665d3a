"""Image I/O, transforms, redaction and quality checks."""
