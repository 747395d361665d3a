"""Settings schema, loader, paths and defaults. Nothing here imports OpenCV."""
