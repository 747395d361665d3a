"""Appearance patches that tell one vehicle from another. They stay in memory, and no character is read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from edgerecog.arrays import BgrImage, Float32Array
from edgerecog.imaging.plate_detection import PlateDetection

PLATE_SIZE_PX = (44, 14)
PLATE_EXTENT = (1.0, 1.3)  # Relative to the plate's edges. Less the margin, this excludes the plate's rim.
PLATE_STEPS = np.divide(PLATE_EXTENT, PLATE_SIZE_PX)[:, None]  # One patch pixel, relative to the edges.
PLATE_MARGIN_PX = 3  # Search radius, for the detector's localization error.

BODY_PX_PER_UNIT = 9
CONTEXT_SIZE_PX = (82, 54)  # The search window around the body patch.
BODY_ORIGIN_PX = (14, 13)  # The margin of the body patch, which spans 6 × 3.1 plate units: lamp to lamp.
BODY_CENTER_Y_UNITS = -0.4  # More of a vehicle is above its plate than below.
PLATE_MASK_HALF_SIZE_PX = (12, 5)
SCALE_STEP = 1.07
MAX_SCALE_STEPS = 4

# A horizontal high-pass filter removes illumination, and the horizontal lines that all vehicles share.
HIGH_PASS_SIZE_PX = (7, 1)
# Local contrast normalization keeps one strong structure, such as a boom, from dominating a correlation.
CONTRAST_WINDOW_PX = (9, 7)
CONTRAST_FLOOR_LEVELS = 6.0

MIN_STATIC_CORRELATION = 0.9  # Tolerates sensor noise, but not a shift of one patch pixel.
STRIP_COUNT = 6


@dataclass(frozen=True, slots=True)
class BodyMatch:
    """The best alignment of a body template in another appearance's context patch."""

    similarity: float
    offset_units: tuple[float, float]
    scale: float

    @property
    def has_moved(self) -> bool:
        return (
            math.hypot(*self.offset_units) > 0.5 / BODY_PX_PER_UNIT
            or abs(math.log(self.scale, SCALE_STEP)) > 0.5
        )

    def move_anchor(self, anchor: PlateDetection) -> PlateDetection:
        """Return the context patch's `anchor`, moved to where the template's anchor was found."""
        center = anchor.center + np.multiply(self.offset_units, anchor.scale_px)
        corners = center + (anchor.corners - anchor.center) * self.scale
        return replace(anchor, corners=corners.astype(np.float32))


@dataclass(frozen=True, eq=False)
class Appearance:
    """High-pass gray patches around an anchor. `plate` is None if no characters are visible."""

    context: Float32Array
    plate: Float32Array | None

    @cached_property
    def body(self) -> Float32Array:
        """The central part of `context`."""
        x, y = BODY_ORIGIN_PX
        return np.ascontiguousarray(self.context[y:-y, x:-x])

    def mask_plate(self) -> Float32Array:
        """Return a copy of `context` that is zero where a plate of any format would be."""
        x = CONTEXT_SIZE_PX[0] // 2
        y = CONTEXT_SIZE_PX[1] // 2 - round(BODY_CENTER_Y_UNITS * BODY_PX_PER_UNIT)
        half_width, half_height = PLATE_MASK_HALF_SIZE_PX
        masked = self.context.copy()
        masked[y - half_height : y + half_height, x - half_width : x + half_width] = 0
        return masked

    def is_plate_static(self, other: "Appearance") -> bool:
        """Return whether both plate patches exist and are equal up to noise and illumination."""
        if self.plate is None or other.plate is None:
            return False
        return bool(_correlate_strips(self.plate, other.plate, 1)[0] > MIN_STATIC_CORRELATION)

    def compute_static_fraction(self, other: "Appearance") -> float:
        """Return the fraction of the body's vertical strips that are equal up to noise and illumination."""
        return float(np.mean(_correlate_strips(self.body, other.body, STRIP_COUNT) > MIN_STATIC_CORRELATION))

    def compute_plate_similarity(self, other: "Appearance") -> float | None:
        """Return the plates' peak normalized correlation, or None if either has no plate."""
        if self.plate is None or other.plate is None:
            return None
        template = self.plate[PLATE_MARGIN_PX:-PLATE_MARGIN_PX, PLATE_MARGIN_PX:-PLATE_MARGIN_PX]
        return float(cv2.matchTemplate(other.plate, template, cv2.TM_CCORR_NORMED).max())

    def match_body(self, other: "Appearance") -> BodyMatch:
        """Find this body in `other.context` by normalized correlation, hill-climbing over scale."""
        matches = {step: self._match_at_scale(other, SCALE_STEP**step) for step in (-1, 0, 1)}
        while True:
            best_step = max(matches, key=lambda step: matches[step].similarity)
            next_step = best_step + (1 if best_step > 0 else -1)
            if next_step in matches:
                break
            if abs(next_step) > MAX_SCALE_STEPS:
                return matches[best_step]
            matches[next_step] = self._match_at_scale(other, SCALE_STEP**next_step)
        similarities = [matches[best_step + offset].similarity for offset in (-1, 0, 1)]
        return replace(matches[best_step], scale=SCALE_STEP ** (best_step + _interpolate_peak(*similarities)))

    def _match_at_scale(self, other: "Appearance", scale: float) -> BodyMatch:
        # Resample the search window instead of the template, so that every scale compares the same pixels.
        x, y = ((side_px - 1) / 2 * (1 - scale) for side_px in CONTEXT_SIZE_PX)
        affine = np.array([[scale, 0, x], [0, scale, y]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        window = cv2.warpAffine(other.context, affine, CONTEXT_SIZE_PX, flags=flags)
        response = cv2.matchTemplate(window, self.body, cv2.TM_CCORR_NORMED)
        _, similarity, _, (column, row) = cv2.minMaxLoc(response)
        offset_x = scale * (column - BODY_ORIGIN_PX[0]) / BODY_PX_PER_UNIT
        offset_y = scale * (row - BODY_ORIGIN_PX[1]) / BODY_PX_PER_UNIT
        offset_y += BODY_CENTER_Y_UNITS * (1 - scale)
        return BodyMatch(similarity, (offset_x, offset_y), scale)


def extract_appearance(image: BgrImage, anchor: PlateDetection, plate: PlateDetection | None) -> Appearance:
    """Return the patches of the body around `anchor` and, if it is given, of `plate`."""
    x, y = anchor.center.tolist()
    step_px = anchor.scale_px / BODY_PX_PER_UNIT
    body_center = x, y + BODY_CENTER_Y_UNITS * anchor.scale_px
    context = _extract_patch(image, body_center, [[step_px, 0], [0, step_px]], CONTEXT_SIZE_PX)
    if plate is None:
        return Appearance(context, None)
    plate_axes = (plate.edge_vectors * PLATE_STEPS).tolist()
    return Appearance(context, _extract_patch(image, plate.center.tolist(), plate_axes, PLATE_SIZE_PX))


def _extract_patch(
    image: BgrImage, center: Sequence[float], axes: Sequence[Sequence[float]], size_px: tuple[int, int]
) -> Float32Array:
    """Return a contrast-normalized high-pass patch whose pixels step by the rows of `axes`.

    The patch is zero outside the image. It is sampled at twice `size_px`, to limit aliasing.
    """
    width, height = size_px
    (ux, uy), (vx, vy) = axes
    x = center[0] - ux * (width / 2 - 0.25) - vx * (height / 2 - 0.25) - 0.5
    y = center[1] - uy * (width / 2 - 0.25) - vy * (height / 2 - 0.25) - 0.5
    affine = np.array([[ux / 2, vx / 2, x], [uy / 2, vy / 2, y]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    color = cv2.warpAffine(
        image, affine, (2 * width, 2 * height), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    gray = cv2.pyrDown(cv2.cvtColor(color, cv2.COLOR_BGR2GRAY)).astype(np.float32)
    detail = gray - cv2.blur(gray, HIGH_PASS_SIZE_PX)
    # Replicated rows would be vertical streaks. Replicated columns are removed by the filter.
    half_height_px = abs(vy) * height / 2
    if not half_height_px <= center[1] <= image.shape[0] - half_height_px:
        row_y = center[1] + vy * (np.arange(height) + 0.5 - height / 2)
        detail[(row_y < 0) | (row_y > image.shape[0])] = 0
    contrast = cv2.blur(np.abs(detail), CONTRAST_WINDOW_PX)
    return np.asarray(detail / (contrast + CONTRAST_FLOOR_LEVELS), np.float32)


def _correlate_strips(first: Float32Array, second: Float32Array, strip_count: int) -> Float32Array:
    """Return the normalized correlation of each of `strip_count` vertical strips."""
    first = first.reshape(len(first), strip_count, -1)
    second = second.reshape(first.shape)
    product, first_energy, second_energy = (
        np.einsum("rsc,rsc->s", *pair) for pair in ((first, second), (first, first), (second, second))
    )
    return np.asarray(product / np.sqrt(first_energy * second_energy + 1e-6), np.float32)


def _interpolate_peak(left: float, center: float, right: float) -> float:
    """Return the offset, from -0.5 to 0.5, of the vertex of the parabola through three samples."""
    curvature = left - 2 * center + right
    return 0.0 if math.isclose(curvature, 0) else (left - right) / (2 * curvature)
