"""Weights a crop's segments, and packs those with the highest weights into a descriptor."""

from typing import Annotated

import numpy as np

from edgerecog.arrays import Float32Array, Int16Array, Int32Array, UInt8Array
from edgerecog.kernels.layout import (
    ANCHOR_X_PX,
    ANCHOR_Y_PX,
    ANGLE,
    CELL_COLUMNS,
    CELL_PX,
    CELL_ROWS,
    CROP_HEIGHT_PX,
    CROP_WIDTH_PX,
    DESCRIPTOR_BYTES,
    HALF_LENGTH,
    MAX_SEGMENTS,
    SEGMENT_ATTRIBUTES,
    SEGMENT_BYTES,
    SEGMENT_POLARITY_OFFSET,
    SEGMENT_WEIGHT_OFFSET,
    UX,
    VISIBILITY_OFFSET,
    X,
    Y,
)
from edgerecog.kernels.source.elementary import compute_exp, compute_log
from edgerecog.kernels.source.intrinsics import f32, i32, inline_function, kernel, reshape, stack_array
from edgerecog.kernels.source.segment_arrays import set_geometry
from edgerecog.kernels.source.selection import select_largest
from edgerecog.kernels.source.weights import compute_segment_density, measure_segments

MAX_FITTED_SEGMENTS = 8000  # More than an image of pure noise gives.
MAX_SEGMENT_VALUES = SEGMENT_ATTRIBUTES * MAX_FITTED_SEGMENTS

# A Gaussian prior on position: a segment far from the center of the rear is more likely background.
PRIOR_CENTER_Y_PX = ANCHOR_Y_PX - 5
PRIOR_SIGMA_Y_PX = 48.0
DENSITY_RADIUS_PX = 22.0
DENSITY_EXPONENT = -0.4
ORIENTATION_BINS = 12
REDNESS_GAIN = 0.8  # A difference in redness is usually the outline of a tail light.


@inline_function
def pack_visibility(mask: UInt8Array, descriptor: UInt8Array) -> None:
    """Set the visibility bit of each cell in which at least half of `mask` is 255."""
    column_sums = stack_array(CROP_WIDTH_PX, np.int16)
    for row in range(CELL_ROWS):
        for x in range(CROP_WIDTH_PX):
            column_sum = 0
            for k in range(CELL_PX):
                column_sum += mask[row * CELL_PX + k, x]
            column_sums[x] = column_sum
        for column in range(CELL_COLUMNS):
            total = 0
            for k in range(CELL_PX):
                total += column_sums[column * CELL_PX + k]
            cell = row * CELL_COLUMNS + column
            descriptor[VISIBILITY_OFFSET + (cell >> 3)] |= (2 * total >= 255 * CELL_PX**2) << (cell & 7)


@inline_function
def get_orientation_bin(angle_deg: float) -> int:
    """Return the nearest of `ORIENTATION_BINS` directions."""
    return i32(angle_deg * f32(ORIENTATION_BINS / 180) + f32(0.5)) % ORIENTATION_BINS


@inline_function
def compute_segment_weights(
    segments: Float32Array,
    strengths: Float32Array,
    polarities: Float32Array,
    prior_sigma_x_px: float,
    weights: Float32Array,
) -> None:
    """Write the weight per pixel of length of each column of a segment array.

    `strengths` are mean edge strengths, and `polarities` the lightness components (−1 to 1) of the unit
    color differences. Every vehicle has horizontal lines and grilles, so segments in dense areas and at
    common orientations get less weight.
    """
    compute_segment_density(segments, f32(DENSITY_RADIUS_PX), weights)
    for i in range(len(weights)):
        redness = np.sqrt(max(f32(1) - polarities[i] * polarities[i], f32(0)))
        rarity = compute_exp(f32(DENSITY_EXPONENT) * compute_log(weights[i]))
        weights[i] = np.sqrt(strengths[i]) * rarity * (f32(1) + f32(REDNESS_GAIN) * redness)

    bin_totals = stack_array(ORIENTATION_BINS, np.float32)
    for orientation in range(ORIENTATION_BINS):
        bin_totals[orientation] = 0
    for i in range(len(weights)):
        bin_totals[get_orientation_bin(segments[ANGLE, i])] += weights[i] * segments[HALF_LENGTH, i]
    for i in range(len(weights)):
        weights[i] /= np.sqrt(bin_totals[get_orientation_bin(segments[ANGLE, i])])

    for i in range(len(weights)):
        # The squared x offset is averaged over the segment's length.
        dx = segments[X, i] - f32(ANCHOR_X_PX)
        half_width = segments[HALF_LENGTH, i] * segments[UX, i]
        squared_x = (dx * dx + half_width * half_width * f32(1 / 3)) / (prior_sigma_x_px * prior_sigma_x_px)
        y = (segments[Y, i] - f32(PRIOR_CENTER_Y_PX)) * f32(1 / PRIOR_SIGMA_Y_PX)
        weights[i] *= compute_exp(f32(-0.5) * (squared_x + y * y))


@kernel
def pack_descriptor(
    planes: Annotated[Int16Array, f"3 {CROP_HEIGHT_PX} {CROP_WIDTH_PX}"],
    mask: Annotated[UInt8Array, f"{CROP_HEIGHT_PX} {CROP_WIDTH_PX}"],
    points: Annotated[Int32Array, "points 3"],
    index_ranges: Annotated[Int32Array, "n 2"],
    max_segments: int,
    prior_sigma_x_px: float,
    descriptor: Annotated[UInt8Array, f"out {DESCRIPTOR_BYTES}"],
) -> None:
    """Write the descriptor of the `max_segments` highest-weighted results of `split_chains`."""
    for offset in range(DESCRIPTOR_BYTES):
        descriptor[offset] = 0
    pack_visibility(mask, descriptor)

    count = min(len(index_ranges), MAX_FITTED_SEGMENTS) if len(points) else 0
    ranges = stack_array((MAX_FITTED_SEGMENTS, 2), np.int32)
    for i in range(count):
        for end in range(2):
            ranges[i, end] = min(max(index_ranges[i, end], 0), len(points) - 1)
    measurements = reshape(stack_array((3, MAX_FITTED_SEGMENTS), np.float32), (3, count))
    measure_segments(planes, points, ranges[:count], measurements)

    # Orient each segment with its redder side on the right, so that one byte can store its polarity.
    segments = reshape(stack_array(MAX_SEGMENT_VALUES, np.float32), (SEGMENT_ATTRIBUTES, count))
    polarities = stack_array(MAX_FITTED_SEGMENTS, np.float32)
    for i in range(count):
        lightness, redness = measurements[1, i], measurements[2, i]
        polarities[i] = lightness / (np.sqrt(lightness * lightness + redness * redness) + f32(1e-3))
        if redness < 0:
            ranges[i, 0], ranges[i, 1] = ranges[i, 1], ranges[i, 0]
            polarities[i] = -polarities[i]
        first, last = points[ranges[i, 0]], points[ranges[i, 1]]
        set_geometry(segments, i, f32(first[0]), f32(first[1]), f32(last[0]), f32(last[1]))
    weights = stack_array(MAX_FITTED_SEGMENTS, np.float32)[:count]
    compute_segment_weights(segments, measurements[0], polarities, prior_sigma_x_px, weights)

    total_weights = stack_array(MAX_FITTED_SEGMENTS, np.float32)[:count]
    for i in range(count):
        total_weights[i] = weights[i] * segments[HALF_LENGTH, i]
    selected = stack_array(MAX_SEGMENTS, np.int32)[: max(min(count, max_segments, MAX_SEGMENTS), 0)]
    select_largest(total_weights, selected)
    max_weight = f32(0)
    for i in selected:
        max_weight = max(max_weight, weights[i])
    for slot in range(len(selected)):
        i = selected[slot]
        record = descriptor[slot * SEGMENT_BYTES :]
        record[0], record[1] = points[ranges[i, 0], 0], points[ranges[i, 0], 1]
        record[2], record[3] = points[ranges[i, 1], 0], points[ranges[i, 1], 1]
        # The margin keeps the largest weight at 255 whichever way the division rounds.
        record[SEGMENT_WEIGHT_OFFSET] = i32(weights[i] * f32(254) / max_weight + f32(1.0001))
        record[SEGMENT_POLARITY_OFFSET] = i32(polarities[i] * f32(127.49) + f32(128))
