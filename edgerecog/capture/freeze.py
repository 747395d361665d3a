"""Detects a camera that repeats one image."""

import numpy as np

from edgerecog.arrays import BgrImage, Int16Array

FREEZE_TIMEOUT_S = 10
MIN_KEY_FRAMES = 2  # An encoder may hide sensor noise between key frames, but shows it in each one.
# A still image that is encoded repeatedly drifts by less than these; noise or a clock, by more.
MAX_MEAN_DIFFERENCE = 0.3
MAX_PEAK_DIFFERENCE = 32
SAMPLE_COLUMNS = 96
SAMPLE_ROWS = 54


class FreezeDetector:
    """Outlives a connection, so that a camera stays frozen across a reconnection."""

    def __init__(self) -> None:
        self._reference: Int16Array | None = None
        self._changed_at_s = 0.0
        self._key_frame_count = 0
        self._key_frames_since_change = 0

    def update(self, image: BgrImage, time_s: float, key_frame_count: int) -> bool:
        """Return whether the image is frozen. `key_frame_count` is the total on the current connection."""
        rows = np.arange(SAMPLE_ROWS) * image.shape[0] // SAMPLE_ROWS
        columns = np.arange(SAMPLE_COLUMNS) * image.shape[1] // SAMPLE_COLUMNS
        samples = image[rows].take(columns, axis=1).astype(np.int16)
        if self._differs_from_reference(samples):
            self._reference = samples
            self._changed_at_s = time_s
            self._key_frames_since_change = 0
        elif key_frame_count != self._key_frame_count:
            self._key_frames_since_change += 1
        self._key_frame_count = key_frame_count
        return (
            time_s - self._changed_at_s > FREEZE_TIMEOUT_S and self._key_frames_since_change >= MIN_KEY_FRAMES
        )

    def _differs_from_reference(self, samples: Int16Array) -> bool:
        if self._reference is None:
            return True
        difference = np.abs(samples - self._reference)
        return bool(difference.mean() > MAX_MEAN_DIFFERENCE or difference.max() > MAX_PEAK_DIFFERENCE)
