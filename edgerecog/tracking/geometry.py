"""Displacements between anchors, in plate units, and the direction of travel."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from edgerecog.imaging.plate_detection import PlateDetection, box_contains_point

Direction = Literal["away", "toward", "still"]
Displacement = NDArray[np.float64]
"""Shape (3,), in plate units: rightward, downward, and toward the camera."""

DEPTH_UNITS = 4.0  # Per e-fold of scale. The detector's scale is less precise than its position.
VEHICLE_HALF_WIDTH = 4.0
VEHICLE_HEIGHT_ABOVE = 3.5
VEHICLE_HEIGHT_BELOW = 2.2
MAX_FRAGMENT_WIDTH_RATIO = 0.9  # Two detections of one whole plate differ less in width.
MIN_DEPTH_TRAVEL = 0.6  # A 16% change of scale decides the direction by itself.
MIN_TRAVEL = 0.3
MIN_TRAVEL_SLOPE = 0.25  # Relative to the horizontal displacement. Less is cross traffic.


def compute_displacement(start: PlateDetection, end: PlateDetection) -> Displacement:
    """Return the displacement from `start` to `end`."""
    unit_px = math.sqrt(start.scale_px * end.scale_px)
    x, y = ((end.center - start.center) / unit_px).tolist()
    return np.array([x, y, DEPTH_UNITS * math.log(end.scale_px / start.scale_px)])


def compute_distance(start: PlateDetection, end: PlateDetection) -> float:
    """Return the length of the displacement from `start` to `end`."""
    return math.hypot(*compute_displacement(start, end))


def apply_displacement(anchor: PlateDetection, displacement: Displacement) -> PlateDetection:
    """Return `anchor`, translated and scaled by `displacement`."""
    growth = math.exp(displacement[2] / DEPTH_UNITS)
    center = anchor.center + displacement[:2] * anchor.scale_px * math.sqrt(growth)
    return replace(anchor, corners=(center + (anchor.corners - anchor.center) * growth).astype(np.float32))


def rescale_anchor(anchor: PlateDetection, image_size: tuple[int, int]) -> PlateDetection:
    """Return `anchor` in the same view at another resolution, given as (width, height)."""
    factors = np.divide(image_size, anchor.image_size, dtype=np.float32)
    return replace(anchor, corners=anchor.corners * factors, image_size=image_size)


def is_on_vehicle(part: PlateDetection, vehicle: PlateDetection) -> bool:
    """Return whether the center of `part` is within a vehicle's extent of the anchor `vehicle`."""
    x, y = ((part.center - vehicle.center) / vehicle.scale_px).tolist()
    return bool(abs(x) < VEHICLE_HALF_WIDTH and -VEHICLE_HEIGHT_ABOVE < y < VEHICLE_HEIGHT_BELOW)


def is_plate_fragment(part: PlateDetection, plate: PlateDetection) -> bool:
    """Return whether `part` is centered within `plate` and narrower, as if the remainder were occluded."""
    width_ratio = math.hypot(*part.edge_vectors[0]) / math.hypot(*plate.edge_vectors[0])
    return width_ratio < MAX_FRAGMENT_WIDTH_RATIO and box_contains_point(plate.plate_box, part.center)


def classify_direction(displacement: Displacement) -> Direction:
    """Return the direction of travel, from the change of scale and of height.

    A camera above the plate sees a nearer vehicle both larger and lower in the image.
    """
    x, y, depth = displacement.tolist()
    if abs(depth) >= MIN_DEPTH_TRAVEL:
        return "toward" if depth > 0 else "away"
    travel = y + depth
    if abs(travel) < max(MIN_TRAVEL, MIN_TRAVEL_SLOPE * abs(x)):
        return "still"
    return "toward" if travel > 0 else "away"
