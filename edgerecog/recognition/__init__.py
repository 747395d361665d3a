"""The recognizer, score fusion and calibration."""
