"""Frames in, passages out: detection scheduling, the lane, and score accumulation."""
