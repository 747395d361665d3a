"""Rectification, edge detection, segment fitting, the descriptor and its histogram."""
