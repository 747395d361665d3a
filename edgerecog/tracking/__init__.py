"""Multi-vehicle tracking: observations and a timestamp in, tracks out."""
