"""Locate a pair of red tail lights, which give a vehicle's center and scale independently of its plate."""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from edgerecog.arrays import BgrImage, Float32Array
from edgerecog.imaging.transforms import build_affine, warp_affine
from edgerecog.kernels.library import load_kernels

SATURATED_REDNESS = 0.2  # A pixel this red counts fully as part of a light.

# The search view, in its own pixels.
VIEW_SIZE = (128, 64)
VIEW_PLATE_CENTER = (64, 42)
VIEW_PLATE_SCALE_PX = 11.0
PAINT_REGION = np.s_[26:46, 48:80]
MAX_PAINT_RESPONSE = 0.2
MAX_ROW_BELOW_VISIBLE_PLATE = 52  # Lower rows show the bumper and the ground.
MIRROR_TOLERANCE = np.ones((5, 3), np.uint8)
AXIS_SIGMA_PX = 15.0
ROW_SMOOTHING_SIGMA_PX = 3.0
ROW_WINDOW_SIGMA_PX = 9.0  # Excludes the center brake light and the bumper's reflectors.
# The mirrored red area, in view pixels. Less is noise or a headlight's halo, and more is red paint.
MIN_MIRRORED_AREA = 28.0
MAX_MIRRORED_AREA = 550.0
HALF_WIDTH_RANGE_PLATE_UNITS = (1.1, 4.8)
OUTER_EDGE_QUANTILE = 0.9

COLUMNS = np.arange(VIEW_SIZE[0])
ROWS = np.arange(VIEW_SIZE[1])
COLUMN_SUMS = COLUMNS[:, None] + COLUMNS  # Twice the position of each column pair's axis of symmetry.


@dataclass(frozen=True, eq=False)
class TailLights:
    """`center` is the (x, y) midpoint of the lights in image pixels; `half_width` is in plate units."""

    center: NDArray[np.float64]
    half_width: float


def compute_column_pair_prior() -> Float32Array:
    """Return the plausibility of lights in each pair of columns, from their separation and midpoint."""
    half_widths = np.abs(COLUMNS[:, None] - COLUMNS) / (2 * VIEW_PLATE_SCALE_PX)
    min_half_width, max_half_width = HALF_WIDTH_RANGE_PLATE_UNITS
    separation_prior = np.clip(np.minimum(half_widths - min_half_width, max_half_width - half_widths), 0, 1)
    axis_offsets_px = COLUMN_SUMS / 2 + 0.5 - VIEW_PLATE_CENTER[0]
    axis_prior = np.exp(-0.5 * (axis_offsets_px / AXIS_SIGMA_PX) ** 2)
    return cast(Float32Array, (separation_prior * axis_prior).astype(np.float32))


COLUMN_PAIR_PRIOR = compute_column_pair_prior()


def compute_redness(image: BgrImage) -> Float32Array:
    """Return the redness of each pixel, of shape (height, width). It ignores exposure, amber and magenta."""
    redness = np.empty(image.shape[:2], np.float32)
    load_kernels().compute_redness(image, redness)
    return redness


def locate_tail_lights(
    image: BgrImage, plate_center: Float32Array, plate_axes: Float32Array, is_virtual: bool
) -> TailLights | None:
    """Find the most mirror-symmetric pair of red regions around a plate.

    The rows of `plate_axes` are the image displacements of one plate unit in x and y. The result is None
    for a front, a gray image, and a vehicle whose paint or illumination is red.
    """
    affine = build_affine(plate_center, plate_axes / VIEW_PLATE_SCALE_PX, VIEW_PLATE_CENTER)
    response = np.minimum(compute_redness(warp_affine(image, affine, VIEW_SIZE)) / SATURATED_REDNESS, 1)
    paint = response[PAINT_REGION]
    if np.count_nonzero(paint > MAX_PAINT_RESPONSE) > paint.size / 2:
        return None
    # `warp_affine` replicates the border, which would extend a light that the border cuts.
    to_unit_square = affine / np.array(image.shape[1::-1])[:, None]
    to_unit_square[:, 2] -= 0.5
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    response *= cv2.warpAffine(np.ones((1, 1), np.float32), to_unit_square, VIEW_SIZE, flags=flags)
    if not is_virtual:
        response[MAX_ROW_BELOW_VISIBLE_PLATE:] = 0

    dilated = cast(Float32Array, cv2.dilate(response, MIRROR_TOLERANCE))
    votes = np.empty(2 * len(COLUMNS) - 1, np.float32)
    load_kernels().sum_mirrored_products(response, dilated, COLUMN_PAIR_PRIOR, votes)
    column_sum = int(votes.argmax())
    if not MIN_MIRRORED_AREA <= votes[column_sum] <= MAX_MIRRORED_AREA:
        return None
    mirrored_columns = np.clip(column_sum - COLUMNS, 0, COLUMNS[-1])
    weights = response * dilated[:, mirrored_columns] * COLUMN_PAIR_PRIOR[COLUMNS, mirrored_columns]

    row_weights = weights.sum(1)
    peak_row = cv2.GaussianBlur(row_weights, (0, 0), ROW_SMOOTHING_SIGMA_PX).argmax()
    row_window = np.exp(-0.5 * ((ROWS - peak_row) / ROW_WINDOW_SIGMA_PX) ** 2)
    center_row = (ROWS * row_window) @ row_weights / (row_window @ row_weights)
    distances_px = np.abs(COLUMNS - column_sum / 2)
    order = np.argsort(distances_px, kind="stable")
    cumulative = (row_window @ weights)[order].cumsum()
    half_width_px = np.interp(OUTER_EDGE_QUANTILE * cumulative[-1], cumulative, distances_px[order])
    center = affine @ (column_sum / 2 + 0.5, center_row + 0.5, 1)
    return TailLights(center, float(half_width_px) / VIEW_PLATE_SCALE_PX)
