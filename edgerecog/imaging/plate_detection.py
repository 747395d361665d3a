"""A detected plate, and the coordinate frame that it gives its vehicle.

A plate unit is the square root of the plate's area. It is about 230 mm for every plate format.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import ArrayLike

from edgerecog.arrays import Box, Float32Array

# Corners relative to the plate's center, clockwise from the top left: of a typical rear, and of an EU plate.
REAR_CORNERS_PLATE_UNITS = np.array([[-3.2, -2.9], [3.2, -2.9], [3.2, 1.6], [-3.2, 1.6]], np.float32)
LONG_PLATE_CORNERS_PLATE_UNITS = np.array([[-1.06, -0.236], [1.06, -0.236], [1.06, 0.236], [-1.06, 0.236]])
# Multiplying the corners by this averages the top and bottom edges, and the left and right edges.
MEAN_EDGE_WEIGHTS = np.array([[-0.5, 0.5, 0.5, -0.5], [-0.5, -0.5, 0.5, 0.5]], np.float32)


def compute_bounding_box(points: Float32Array, image_size: tuple[int, int]) -> Box:
    """Return the bounding box of `points` of shape (n, 2), clipped to `image_size` (width, height)."""
    xs, ys = points.T.tolist()
    width, height = image_size
    x0, x1 = (round(min(max(x, 0), width)) for x in (min(xs), max(xs)))
    y0, y1 = (round(min(max(y, 0), height)) for y in (min(ys), max(ys)))
    return x0, y0, x1, y1


def box_contains_point(box: Box, point: Float32Array) -> bool:
    """Return whether `point` (x, y) is inside `box` or on its border."""
    return bool(box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3])


@dataclass(frozen=True, eq=False)
class PlateDetection:
    """A plate's quadrilateral in an image of `image_size` (width, height).

    `corners` has shape (4, 2), in pixels, clockwise from the top left. `score` is the detector's confidence,
    from 0 to 1. If `is_virtual`, no plate is visible and `corners` estimate where one would be.
    `has_text` is false for a blank or blurred plate. `anchor_probability`, which only the search for a
    photo's primary plate sets, also weighs the surroundings: it is low for a sticker or a lamp.
    """

    corners: Float32Array
    score: float
    image_size: tuple[int, int]
    is_virtual: bool = False
    has_text: bool = True
    anchor_probability: float = 1.0

    @cached_property
    def center(self) -> Float32Array:
        """The mean of the corners, as (x, y)."""
        xs, ys = self.corners.T.tolist()
        return np.array([sum(xs) / 4, sum(ys) / 4], np.float32)

    @cached_property
    def scale_px(self) -> float:
        """The length of one plate unit, in pixels."""
        return math.sqrt(cv2.contourArea(self.corners))

    @property
    def relative_scale(self) -> float:
        """`scale_px` as a fraction of the square root of the image's area."""
        return self.scale_px / math.sqrt(math.prod(self.image_size))

    @cached_property
    def edge_vectors(self) -> Float32Array:
        """The mean left-to-right and top-to-bottom edges, as the rows of a (2, 2) array."""
        edge_vectors: Float32Array = MEAN_EDGE_WEIGHTS @ self.corners
        return edge_vectors

    @cached_property
    def axes(self) -> Float32Array:
        """`edge_vectors`, each scaled to a length of one plate unit."""
        edges = self.edge_vectors.tolist()
        factors = [self.scale_px / math.hypot(x, y) for x, y in edges]
        return np.array(
            [(x * factor, y * factor) for (x, y), factor in zip(edges, factors, strict=True)], np.float32
        )

    @cached_property
    def plate_box(self) -> Box:
        """The bounding box of the corners."""
        return compute_bounding_box(self.corners, self.image_size)

    @property
    def visible_plate_box(self) -> Box | None:
        """`plate_box`, or None for a virtual plate."""
        return None if self.is_virtual else self.plate_box

    @cached_property
    def vehicle_box(self) -> Box:
        """The bounding box of a typical rear around this plate."""
        return compute_bounding_box(self.center + REAR_CORNERS_PLATE_UNITS @ self.axes, self.image_size)


def create_virtual_plate(
    center: ArrayLike, axes: ArrayLike, score: float, image_size: tuple[int, int]
) -> PlateDetection:
    """Return a virtual EU plate with the given `center` and `axes`, as `PlateDetection` defines them."""
    corners = np.add(center, LONG_PLATE_CORNERS_PLATE_UNITS @ axes, dtype=np.float32)
    return PlateDetection(corners, score, image_size, is_virtual=True)
