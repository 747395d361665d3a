"""Samples points along a descriptor's segments, warps them in 16-bit fixed point, and reads a map at them."""

import numpy as np

from edgerecog.arrays import Float32Array, Int8Array, Int16Array, Int32Array, UInt8Array
from edgerecog.kernels.layout import (
    CROP_WIDTH_PX,
    MAX_SEGMENTS,
    ORIENTATIONS,
    WARP_TERMS,
)
from edgerecog.kernels.source.intrinsics import (
    f32,
    i16,
    i32,
    inline_function,
    ravel,
    select,
    shr16,
    stack_array,
)
from edgerecog.kernels.source.segment_arrays import compute_angle_deg, read_segment, read_weight
from edgerecog.kernels.source.warp import MONOMIAL_COUNT, TERM_MONOMIALS, ZERO, evaluate_monomials

MAX_POINTS = 512
MAX_POINTS_WITH_SENTINEL = MAX_POINTS + 1
FRACTION_BITS = 6  # Fixed-point positions are in 1/64 of a map pixel.


@inline_function
def sample_points(
    descriptor: UInt8Array, xs: Float32Array, ys: Float32Array, orientations: Int32Array, point_count: int
) -> None:
    """Sample points along the segments with a density proportional to weight, so each point counts equally.

    Writes each point's crop coordinates to `xs` and `ys`, and its orientation channel to `orientations`.
    """
    weights = stack_array(MAX_SEGMENTS, np.float32)
    cumulative_weights = stack_array(MAX_SEGMENTS, np.int32)
    segment_starting_at = stack_array(MAX_POINTS_WITH_SENTINEL, np.int32)
    total_weight = i32(0)
    for index in range(MAX_SEGMENTS):
        _, _, dx, dy = read_segment(descriptor, index, 0)
        weights[index] = np.ceil(read_weight(descriptor, index) * np.sqrt(dx * dx + dy * dy))
    for index in range(MAX_SEGMENTS):
        total_weight = i32(total_weight + i32(weights[index]))
        cumulative_weights[index] = total_weight
    spacing = f32(max(total_weight, 1)) / f32(point_count)

    # Store each segment's index at its first point. A running maximum then gives every point its
    # segment, without a branch that could be mispredicted.
    for i in range(point_count):
        segment_starting_at[i] = 0
    for index in range(MAX_SEGMENTS - 1):
        first_point = min(i32(f32(cumulative_weights[index]) / spacing + f32(0.5)), point_count)
        segment_starting_at[first_point] = index + 1
    dxs = stack_array(MAX_POINTS, np.float32)
    dys = stack_array(MAX_POINTS, np.float32)
    end_weights = stack_array(MAX_POINTS, np.int32)
    segment_weights = stack_array(MAX_POINTS, np.float32)
    segment = i32(0)
    for i in range(point_count):
        segment = max(segment, segment_starting_at[i])
        xs[i], ys[i], dxs[i], dys[i] = read_segment(descriptor, segment, 0)
        end_weights[i], segment_weights[i] = cumulative_weights[segment], weights[segment]

    for i in range(point_count):
        remaining_weight = f32(end_weights[i]) - (f32(i32(i)) + f32(0.5)) * spacing
        fraction = f32(1) - remaining_weight / max(segment_weights[i], f32(1))
        xs[i], ys[i] = xs[i] + dxs[i] * fraction, ys[i] + dys[i] * fraction
        channel = i32(compute_angle_deg(dxs[i], dys[i]) * f32(ORIENTATIONS / 180) + f32(0.5))
        orientations[i] = channel & (ORIENTATIONS - 1)


@inline_function
def quantize_points(
    xs: Float32Array,
    ys: Float32Array,
    is_mirrored: int,
    point_count: int,
    columns: int,
    unwarped: Int16Array,
    monomials: Int16Array,
) -> None:
    """Write each point's position and monomials in the fixed-point units of a map of width `columns`."""
    scale = f32(columns << FRACTION_BITS) / f32(CROP_WIDTH_PX)
    float_monomials = stack_array((MONOMIAL_COUNT, MAX_POINTS), np.float32)
    for i in range(point_count):
        x = select(is_mirrored != 0, f32(CROP_WIDTH_PX - 1) - xs[i], xs[i])
        y = ys[i]
        unwarped[0, i] = i32((x + f32(0.5)) * scale)
        unwarped[1, i] = i32((y + f32(0.5)) * scale)
        evaluate_monomials(x, y, scale, float_monomials, i)
    for row in range(MONOMIAL_COUNT):
        for i in range(point_count):
            monomials[row, i] = i32(np.rint(float_monomials[row, i]))


@inline_function
def to_pixel_index(position: int, size: int) -> int:
    """Convert a fixed-point position to a map index, clamped to an axis of `size` pixels."""
    return min(max(shr16(position, FRACTION_BITS), i16(0)), i16(size - 1))


@inline_function
def sum_proximity(
    proximity_map: Int8Array,
    channel_offsets: Int32Array,
    positions: Int16Array,
    monomials: Int16Array,
    term: int,
    step: int,
    point_count: int,
) -> int:
    """Return the sum of the map at the points if warp term `term` were increased by `step`."""
    _, rows, columns = proximity_map.shape
    offsets = stack_array(MAX_POINTS, np.uint32)
    dx_per_step = monomials[TERM_MONOMIALS[term, 0]]
    dy_per_step = monomials[TERM_MONOMIALS[term, 1]]
    for i in range(point_count):
        x = to_pixel_index(positions[0, i] + i16(step) * dx_per_step[i], columns)
        y = to_pixel_index(positions[1, i] + i16(step) * dy_per_step[i], rows)
        offsets[i] = channel_offsets[i] + np.uint16(y * columns + x)
    values = ravel(proximity_map)
    total = 0
    for i in range(0, point_count, 4):
        total += (values[offsets[i]] + values[offsets[i + 1]]) + (
            values[offsets[i + 2]] + values[offsets[i + 3]]
        )
    return total


@inline_function
def apply_step(positions: Int16Array, monomials: Int16Array, term: int, step: int, point_count: int) -> None:
    """Displace `positions` in place by `step` units of warp term `term`."""
    for axis in range(2):
        row = TERM_MONOMIALS[term, axis]
        if row != ZERO:
            for i in range(point_count):
                positions[axis, i] += i16(step) * monomials[row, i]


@inline_function
def warp_points(
    positions: Int16Array, unwarped: Int16Array, monomials: Int16Array, warp: Float32Array, point_count: int
) -> None:
    """Write the warped points to `positions`. The terms of `warp` are truncated to integers."""
    for i in range(point_count):
        positions[0, i], positions[1, i] = unwarped[0, i], unwarped[1, i]
    for term in range(WARP_TERMS):
        if warp[term]:
            apply_step(positions, monomials, term, i32(warp[term]), point_count)
