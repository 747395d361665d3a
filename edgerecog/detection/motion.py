"""Frame differencing and background subtraction on a coarse grid."""

import math
from collections.abc import Iterable

import cv2
import numpy as np

from edgerecog.arrays import BgrImage, Box, Float32Array, UInt8Array

GRID_SIZE = (48, 27)  # Columns and rows. A cell is about as large as the smallest useful plate.
SAMPLES_PER_CELL_SIDE = 3  # Their mean suppresses noise and raindrops, and most pixels are never read.
CHANGE_THRESHOLD_LEVELS = 14  # Of 255: well above the averaged noise of a night image.
MIN_CHANGED_CELL_COUNT = 4  # A vehicle covers dozens.
# Small changes that recur in the same cells, such as a burnt-in clock or a twig, stop counting as motion.
MAX_FLICKER_CELL_COUNT = 16
MIN_FLICKER_COUNT = 2.0
FLICKER_TIME_CONSTANT_S = 300.0
REGION_MARGIN_CELLS = 2
BACKGROUND_RATE_LEVELS_PER_S = 5.0
MIN_FOREGROUND_FRACTION = 0.4


class MotionDetector:
    """Detects change inside `region`, and keeps an approximate running median of the empty scene.

    A frame is compared with the last frame that differed, so that a creeping vehicle's motion adds up.
    """

    def __init__(self, region: Box) -> None:
        self.region = region
        self._reference: UInt8Array | None = None
        self._cells: UInt8Array = np.zeros((GRID_SIZE[1], GRID_SIZE[0], 3), np.uint8)
        self._background: Float32Array = self._cells.astype(np.float32)
        self._flicker_counts: Float32Array = np.zeros(GRID_SIZE[::-1], np.float32)

    def detect_motion(self, image: BgrImage, ignored_boxes: Iterable[Box] = ()) -> UInt8Array | None:
        """Return a mask of shape (rows, columns) that is 1 for changed cells, or None if too few changed.

        Cells that touch `ignored_boxes` do not count. In the first image, every cell has changed.
        """
        x0, y0, x1, y1 = self.region
        sample_size = GRID_SIZE[0] * SAMPLES_PER_CELL_SIDE, GRID_SIZE[1] * SAMPLES_PER_CELL_SIDE
        samples = cv2.resize(image[y0:y1, x0:x1], sample_size, interpolation=cv2.INTER_NEAREST)
        self._cells = np.asarray(cv2.resize(samples, GRID_SIZE, interpolation=cv2.INTER_AREA), np.uint8)
        if self._reference is None:
            self._reference = self._cells
            self._background = self._cells.astype(np.float32)
            return self.create_full_mask()
        mask = _find_changed_cells(self._cells, self._reference)
        for box in ignored_boxes:
            mask[self._get_cell_slices(box)] = 0
        if cv2.countNonZero(mask) <= MAX_FLICKER_CELL_COUNT:
            if np.count_nonzero(mask[self._flicker_counts < MIN_FLICKER_COUNT]) < MIN_CHANGED_CELL_COUNT:
                return None
            self._flicker_counts += mask
        self._reference = self._cells
        return mask

    @staticmethod
    def create_full_mask() -> UInt8Array:
        """Return the mask in which every cell has changed."""
        return np.ones(GRID_SIZE[::-1], np.uint8)

    def update_background(self, interval_s: float, vehicle_boxes: Iterable[Box]) -> None:
        """Move the background toward the latest image, except inside `vehicle_boxes`."""
        max_step = BACKGROUND_RATE_LEVELS_PER_S * interval_s
        step = np.clip(self._cells - self._background, -max_step, max_step)
        for box in vehicle_boxes:
            step[self._get_cell_slices(box)] = 0
        self._background += step
        self._flicker_counts *= math.exp(-interval_s / FLICKER_TIME_CONSTANT_S)

    def is_occupied(self, box: Box) -> bool:
        """Return whether `box` differs from the background in the latest image."""
        slices = self._get_cell_slices(box)
        if self._cells[slices].size == 0:
            return False
        foreground = _find_changed_cells(self._cells[slices], self._background[slices].astype(np.uint8))
        return bool(foreground.mean() >= MIN_FOREGROUND_FRACTION)

    def find_moving_regions(self, mask: UInt8Array) -> list[Box]:
        """Return the padded image box of each connected group of changed cells, most cells first."""
        kernel = np.ones((2 * REGION_MARGIN_CELLS + 1,) * 2, np.uint8)
        count, labels, stats, _ = cv2.connectedComponentsWithStats(cv2.dilate(mask, kernel))
        cell_counts = np.bincount(labels[mask > 0], minlength=count)
        x0, y0, x1, y1 = self.region
        cell_size_px = np.divide((x1 - x0, y1 - y0), GRID_SIZE)
        regions = []
        for label in np.argsort(-cell_counts, kind="stable"):
            if cell_counts[label] < MIN_CHANGED_CELL_COUNT:
                break
            start = stats[label, :2] * cell_size_px + (x0, y0)
            end = start + stats[label, 2:4] * cell_size_px
            regions.append((round(start[0]), round(start[1]), round(end[0]), round(end[1])))
        return regions

    def _get_cell_slices(self, box: Box) -> tuple[slice, slice]:
        """Return the rows and columns of the cells that `box` touches."""
        x0, y0, x1, y1 = self.region
        corners = (np.reshape(box, (2, 2)) - (x0, y0)) / (x1 - x0, y1 - y0) * GRID_SIZE
        first_column, first_row = np.floor(corners[0]).clip(0).astype(int).tolist()
        end_column, end_row = np.ceil(corners[1]).clip(0).astype(int).tolist()
        return slice(first_row, end_row), slice(first_column, end_column)


def _find_changed_cells(cells: UInt8Array, reference: UInt8Array) -> UInt8Array:
    blue, green, red = cv2.split(cv2.absdiff(cells, reference))
    return (cv2.max(cv2.max(blue, green), red) > CHANGE_THRESHOLD_LEVELS).astype(np.uint8)
