"""The region of interest in which vehicles are reported."""

from dataclasses import dataclass

import cv2
import numpy as np

from edgerecog.arrays import BgrImage, Box, Float32Array
from edgerecog.config.settings import Corners
from edgerecog.errors import SettingsError
from edgerecog.pipeline.polygon import is_self_intersecting

# Relative to the image size. The detector needs part of the vehicle around a plate at the lane's edge.
SEARCH_MARGIN = 0.15
MIN_LANE_AREA_FRACTION = 0.001  # Of the image: about one plate.


@dataclass(frozen=True, slots=True)
class Lane:
    """A polygon whose corners are fractions of the image's width and height, so that it survives a resize."""

    corners: tuple[tuple[float, float], ...] = ((0, 0), (1, 0), (1, 1), (0, 1))

    @property
    def search_bounds(self) -> tuple[float, float, float, float]:
        """The bounding box, padded by `SEARCH_MARGIN`: x0, y0, x1, y1 as fractions of the image."""
        xs, ys = zip(*self.corners, strict=True)
        return (
            max(min(xs) - SEARCH_MARGIN, 0),
            max(min(ys) - SEARCH_MARGIN, 0),
            min(max(xs) + SEARCH_MARGIN, 1),
            min(max(ys) + SEARCH_MARGIN, 1),
        )

    def compute_outline(self, image: BgrImage) -> Float32Array:
        """Return the corners in the pixels of `image`, with shape (n, 2)."""
        return np.array(self.corners, np.float32) * np.array(image.shape[1::-1], np.float32)

    def contains_point(self, image: BgrImage, point: Float32Array) -> bool:
        """Return whether `point`, in the pixels of `image`, is inside the lane or on its edge."""
        x, y = point.tolist()
        return cv2.pointPolygonTest(self.compute_outline(image), (x, y), False) >= 0

    def get_search_region(self, image: BgrImage) -> Box:
        """Return `search_bounds` in the pixels of `image`."""
        corners = np.reshape(self.search_bounds, (2, 2)) * image.shape[1::-1]
        x0, y0, x1, y1 = corners.astype(int).ravel().tolist()
        return x0, y0, x1, y1


def build_lane(corners: Corners | None, name: str = "'lane' in [passages]") -> Lane:
    """Validate `corners` and return their lane. `name` is the subject of an error message."""
    if corners and is_self_intersecting(corners):
        raise SettingsError(f"{name} crosses itself; list its corners in order, going round")
    if corners and cv2.contourArea(np.array(corners, np.float32)) < MIN_LANE_AREA_FRACTION:
        raise SettingsError(f"{name} encloses nothing; list its corners in order, going round")
    return Lane(corners) if corners else Lane()
