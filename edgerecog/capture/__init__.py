"""Sources of frames, and the capture process that decodes them. Nothing here imports OpenCV."""
