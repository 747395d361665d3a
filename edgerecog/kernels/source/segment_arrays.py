"""Reads descriptors, and builds segment arrays from endpoints or from a mirrored and warped descriptor."""

from typing import Annotated

import numpy as np

from edgerecog.arrays import Float32Array, UInt8Array
from edgerecog.kernels.layout import (
    ANGLE,
    CELL_COLUMNS,
    CELL_PX,
    CELL_ROWS,
    CROP_WIDTH_PX,
    DESCRIPTOR_BYTES,
    HALF_LENGTH,
    LIGHTNESS,
    MAX_SEGMENTS,
    MAX_SUBSEGMENT_LENGTH_PX,
    MAX_SUBSEGMENTS,
    REDNESS,
    SEGMENT_ATTRIBUTES,
    SEGMENT_BYTES,
    SEGMENT_POLARITY_OFFSET,
    SEGMENT_WEIGHT_OFFSET,
    UX,
    UY,
    VISIBILITY_OFFSET,
    WARP_TERMS,
    WEIGHT,
    X,
    Y,
)
from edgerecog.kernels.source.intrinsics import f32, i32, inline_function, kernel
from edgerecog.kernels.source.warp import compute_displacement


@inline_function
def compute_angle_deg(dx: float, dy: float) -> float:
    """Return a line's angle from 0° to 180°, within 0.001°, by a vectorizable arctangent polynomial."""
    abs_dx, abs_dy = abs(dx), abs(dy)
    t = min(abs_dx, abs_dy) / max(abs_dx, abs_dy, f32(1e-9))
    s = t * t
    angle = t * (
        f32(57.2881) + s * (f32(-18.9248) + s * (f32(10.3213) + s * (f32(-4.8778) + s * f32(1.1938))))
    )
    angle = f32(90) - angle if abs_dy > abs_dx else angle
    return f32(180) - angle if dx * dy < 0 else angle


@inline_function
def read_segment(descriptor: UInt8Array, index: int, is_mirrored: int) -> tuple[float, float, float, float]:
    """Return a segment's x0, y0, dx and dy. A mirrored segment is reversed, which preserves its polarity."""
    offset = index * SEGMENT_BYTES
    x0, y0 = f32(descriptor[offset]), f32(descriptor[offset + 1])
    x1, y1 = f32(descriptor[offset + 2]), f32(descriptor[offset + 3])
    if is_mirrored:
        return f32(CROP_WIDTH_PX - 1) - x1, y1, x1 - x0, y0 - y1
    return x0, y0, x1 - x0, y1 - y0


@inline_function
def read_weight(descriptor: UInt8Array, index: int) -> float:
    """Return a segment's weight per pixel of length."""
    return f32(descriptor[index * SEGMENT_BYTES + SEGMENT_WEIGHT_OFFSET])


@inline_function
def is_cell_visible(descriptor: UInt8Array, column: int, row: int) -> int:
    """Return the cell's bit of the descriptor's visibility mask."""
    cell = row * CELL_COLUMNS + column
    return (descriptor[VISIBILITY_OFFSET + (cell >> 3)] >> (cell & 7)) & 1


@inline_function
def is_point_visible(descriptor: UInt8Array, x: float, y: float) -> int:
    """Return 1 if the crop point (x, y) lies in a visible cell of the descriptor, and otherwise 0."""
    column = i32(np.floor(x + f32(0.5))) // CELL_PX
    row = i32(np.floor(y + f32(0.5))) // CELL_PX
    return (
        is_cell_visible(descriptor, column, row) if 0 <= column < CELL_COLUMNS and 0 <= row < CELL_ROWS else 0
    )


@inline_function
def set_geometry(segments: Float32Array, i: int, x0: float, y0: float, x1: float, y1: float) -> None:
    """Write the midpoint, direction, half length and angle of column `i` of a segment array."""
    dx, dy = x1 - x0, y1 - y0
    length = np.sqrt(max(dx * dx + dy * dy, f32(1e-12)))
    segments[X, i], segments[Y, i] = (x0 + x1) * f32(0.5), (y0 + y1) * f32(0.5)
    segments[UX, i], segments[UY, i] = dx / length, dy / length
    angle = compute_angle_deg(dx, dy)
    segments[HALF_LENGTH, i] = length * f32(0.5)
    segments[ANGLE, i] = angle


@kernel
def build_segment_array(
    endpoints: Annotated[Float32Array, "n 4"],
    segments: Annotated[Float32Array, f"out {SEGMENT_ATTRIBUTES} n"],
) -> None:
    """Fill `segments` from rows of x0, y0, x1, y1. The weight is the length, and the polarity is zero."""
    for i in range(len(endpoints)):
        set_geometry(segments, i, endpoints[i, 0], endpoints[i, 1], endpoints[i, 2], endpoints[i, 3])
        segments[WEIGHT, i] = 2 * segments[HALF_LENGTH, i]
        segments[LIGHTNESS, i] = 0
        segments[REDNESS, i] = 0


@kernel
def extract_subsegments(
    descriptor: Annotated[UInt8Array, f"{DESCRIPTOR_BYTES}"],
    is_mirrored: int,
    warp: Annotated[Float32Array, f"{WARP_TERMS}"],
    subsegments: Annotated[Float32Array, f"out {SEGMENT_ATTRIBUTES} {MAX_SUBSEGMENTS}"],
) -> int:
    """Mirror, subdivide and warp a descriptor's segments; return the number of columns written."""
    count = 0
    for index in range(MAX_SEGMENTS):
        x, y, dx, dy = read_segment(descriptor, index, is_mirrored)
        length = np.sqrt(dx * dx + dy * dy)
        subdivisions = i32(length * f32(1 / MAX_SUBSEGMENT_LENGTH_PX) + f32(0.99))
        if subdivisions == 0 or count + subdivisions > MAX_SUBSEGMENTS:
            continue
        fraction = f32(1) / f32(subdivisions)
        lightness = f32(descriptor[index * SEGMENT_BYTES + SEGMENT_POLARITY_OFFSET]) * f32(2 / 255) - f32(1)
        weight = read_weight(descriptor, index) * length * fraction
        redness = np.sqrt(max(f32(1) - lightness * lightness, f32(0)))
        for _ in range(subdivisions):  # Rows 0 to 3 hold the endpoints until they are warped below.
            subsegments[0, count], subsegments[1, count] = x, y
            x, y = x + dx * fraction, y + dy * fraction
            subsegments[2, count], subsegments[3, count] = x, y
            subsegments[WEIGHT, count] = weight
            subsegments[LIGHTNESS, count] = lightness
            subsegments[REDNESS, count] = redness
            count += 1
    for i in range(count):
        x0, y0, x1, y1 = subsegments[0, i], subsegments[1, i], subsegments[2, i], subsegments[3, i]
        dx0, dy0 = compute_displacement(x0, y0, warp)
        dx1, dy1 = compute_displacement(x1, y1, warp)
        set_geometry(subsegments, i, x0 + dx0, y0 + dy0, x1 + dx1, y1 + dy1)
    return count
