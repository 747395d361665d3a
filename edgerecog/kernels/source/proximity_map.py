"""The oriented proximity map: for each orientation and pixel, how close a segment of that orientation is.

It has the role of the distance transform in directional chamfer matching, but higher values are closer.
"""

from typing import Annotated

import numpy as np

from edgerecog.arrays import Float32Array, Int8Array, UInt8Array
from edgerecog.kernels.layout import (
    ANGLE,
    CELL_COLUMNS,
    CELL_ROWS,
    COARSE_COLUMNS,
    COARSE_ROWS,
    CROP_WIDTH_PX,
    DESCRIPTOR_BYTES,
    FINE_COLUMNS,
    FINE_ROWS,
    HALF_LENGTH,
    HISTOGRAM_BINS,
    MAX_SUBSEGMENTS,
    ORIENTATIONS,
    PADDED_ROWS,
    SEGMENT_ATTRIBUTES,
    TOP_PADDING_ROWS,
    UX,
    UY,
    WARP_TERMS,
    X,
    Y,
)
from edgerecog.kernels.source.histogram import compute_plate_histogram
from edgerecog.kernels.source.intrinsics import (
    f32,
    i16,
    i32,
    inline_function,
    kernel,
    ravel,
    shr16,
    stack_array,
)
from edgerecog.kernels.source.segment_arrays import extract_subsegments, is_cell_visible

MAX_PROXIMITY = 120  # The value on a segment, in the channel of its exact orientation.
WINDOW_WIDTH = 16  # The map pixels that a sub-segment can affect in one row: one SIMD vector.
ANGLE_RADIUS_BINS = 1.6
# The response to a segment falls to zero at this distance from it, in crop pixels.
COARSE_RADIUS_PX = 14.0
FINE_RADIUS_PX = 6.0
BACKGROUND_RADIUS_CELLS = 3
PADDED_COLUMNS = CELL_COLUMNS + 2 * BACKGROUND_RADIUS_CELLS


@inline_function
def rasterize_subsegment(
    subsegments: Float32Array, i: int, radius_px: float, proximity_map: Int8Array, window_width: int
) -> None:
    """Raise the three channels nearest to sub-segment `i` to its biweight kernel of `radius_px`."""
    _, rows, columns = proximity_map.shape
    scale = f32(columns) / f32(CROP_WIDTH_PX)
    x = (subsegments[X, i] + f32(0.5)) * scale - f32(0.5)
    y = (subsegments[Y, i] + f32(0.5)) * scale - f32(0.5)
    ux, uy = subsegments[UX, i], subsegments[UY, i]
    half_length = subsegments[HALF_LENGTH, i] * scale
    radius = radius_px * scale
    orientation = subsegments[ANGLE, i] * f32(ORIENTATIONS / 180)
    nearest_channel = i32(orientation + f32(0.5))
    left = min(max(i32(x + f32(1)) - WINDOW_WIDTH // 2, 0), columns - window_width)
    half_height = radius + abs(uy) * half_length
    proximity = stack_array(WINDOW_WIDTH, np.int16)
    for row in range(max(i32(y - half_height + f32(1)), 0), min(i32(y + half_height) + 1, rows)):
        dy = f32(row) - y
        for k in range(window_width):
            dx = f32(i32(k)) + (f32(left) - x)
            parallel = max(abs(dx * ux + dy * uy) - half_length, f32(0))
            perpendicular = dx * uy - dy * ux
            squared_distance = parallel * parallel + perpendicular * perpendicular
            falloff = max(f32(1) - squared_distance / (radius * radius), f32(0))
            proximity[k] = i32(falloff * falloff * f32(MAX_PROXIMITY))
        for channel in range(nearest_channel - 1, nearest_channel + 2):
            angle_error = (f32(channel) - orientation) * f32(1 / ANGLE_RADIUS_BINS)
            angle_weight = i16(i32((f32(1) - angle_error * angle_error) * f32(128)))
            window = proximity_map[channel % ORIENTATIONS, row, left:]
            for k in range(window_width):
                window[k] = max(window[k], np.int8(shr16(proximity[k] * angle_weight, 7)))


@inline_function
def apply_box_filter(cells: Float32Array) -> None:
    """Replace each cell by the sum of the cells within `BACKGROUND_RADIUS_CELLS`, with zero padding."""
    sums = stack_array((CELL_ROWS, CELL_COLUMNS), np.float32)
    column_sums = stack_array(PADDED_COLUMNS, np.float32)
    for row in range(CELL_ROWS):
        for column in range(PADDED_COLUMNS):
            column_sums[column] = 0
        start_row = max(row - BACKGROUND_RADIUS_CELLS, 0)
        stop_row = min(row + BACKGROUND_RADIUS_CELLS + 1, CELL_ROWS)
        for source_row in range(start_row, stop_row):
            for column in range(CELL_COLUMNS):
                column_sums[column + BACKGROUND_RADIUS_CELLS] += cells[source_row, column]
        for column in range(CELL_COLUMNS):
            total = f32(0)
            for k in range(2 * BACKGROUND_RADIUS_CELLS + 1):
                total += column_sums[column + k]
            sums[row, column] = total
    for row in range(CELL_ROWS):
        for column in range(CELL_COLUMNS):
            cells[row, column] = sums[row, column]


@inline_function
def subtract_background(descriptor: UInt8Array, proximity_map: Int8Array, cell_size: int) -> None:
    """Subtract each channel's local mean, so that clutter does not attract the alignment.

    Cells outside the visibility mask become 0, the expected score of a random segment.
    `cell_size` is in map pixels.
    """
    visibility = stack_array((CELL_ROWS, CELL_COLUMNS), np.float32)
    visible_counts = stack_array((CELL_ROWS, CELL_COLUMNS), np.float32)
    local_sums = stack_array((CELL_ROWS, CELL_COLUMNS), np.float32)
    column_sums = stack_array(CROP_WIDTH_PX, np.int16)
    background = stack_array(CROP_WIDTH_PX, np.int8)
    bit_mask = stack_array(CROP_WIDTH_PX, np.int8)
    columns = CELL_COLUMNS * cell_size
    for row in range(CELL_ROWS):
        for column in range(CELL_COLUMNS):
            visibility[row, column] = visible_counts[row, column] = is_cell_visible(descriptor, column, row)
    apply_box_filter(visible_counts)
    for channel in range(ORIENTATIONS):
        plane = proximity_map[channel]
        for row in range(CELL_ROWS):
            for x in range(columns):
                total = 0
                for k in range(cell_size):
                    total += plane[row * cell_size + k, x]
                column_sums[x] = total
            for column in range(CELL_COLUMNS):
                total = 0
                for k in range(cell_size):
                    total += column_sums[column * cell_size + k]
                local_sums[row, column] = f32(i16(total)) * visibility[row, column]
        apply_box_filter(local_sums)
        for row in range(CELL_ROWS):
            for column in range(CELL_COLUMNS):
                pixel_count = max(visible_counts[row, column], f32(1)) * f32(cell_size * cell_size)
                mean = i32(local_sums[row, column] / pixel_count)
                for k in range(cell_size):
                    background[column * cell_size + k] = mean
                    bit_mask[column * cell_size + k] = -i32(visibility[row, column])
            for y in range(row * cell_size, (row + 1) * cell_size):
                for x in range(columns):
                    plane[y, x] = (plane[y, x] - background[x]) & bit_mask[x]


@inline_function
def compute_proximity_map(
    descriptor: UInt8Array, subsegments: Float32Array, radius_px: float, proximity_map: Int8Array
) -> None:
    """Write the proximity map of a descriptor's `subsegments`, minus its local mean."""
    values = ravel(proximity_map)
    for i in range(len(values)):
        values[i] = 0
    for i in range(subsegments.shape[1]):
        rasterize_subsegment(subsegments, i, radius_px, proximity_map, WINDOW_WIDTH)
    subtract_background(descriptor, proximity_map, proximity_map.shape[2] // CELL_COLUMNS)


@inline_function
def interleave_proximity_map(coarse_map: Int8Array, interleaved_map: Int8Array) -> None:
    """Write `coarse_map` and its mirror image in the layout that the grid search reads."""
    values = ravel(interleaved_map)
    for i in range(len(values)):
        values[i] = 0
    for channel in range(ORIENTATIONS):
        mirrored_channel = (ORIENTATIONS - channel) % ORIENTATIONS
        for x in range(COARSE_COLUMNS):
            for y in range(COARSE_ROWS):
                lanes = interleaved_map[channel, x, TOP_PADDING_ROWS + y]
                lanes[0] = coarse_map[channel, y, x]
                lanes[1] = coarse_map[mirrored_channel, y, COARSE_COLUMNS - 1 - x]


@kernel
def prepare_query(
    descriptor: Annotated[UInt8Array, f"{DESCRIPTOR_BYTES}"],
    histogram: Annotated[UInt8Array, f"out {HISTOGRAM_BINS}"],
    coarse_map: Annotated[Int8Array, f"out {ORIENTATIONS} {COARSE_ROWS} {COARSE_COLUMNS}"],
    interleaved_map: Annotated[Int8Array, f"out {ORIENTATIONS} {COARSE_COLUMNS} {PADDED_ROWS} 2"],
    fine_map: Annotated[Int8Array, f"out {ORIENTATIONS} {FINE_ROWS} {FINE_COLUMNS}"],
) -> None:
    """Write a descriptor's shortlist histogram and its proximity maps."""
    identity_warp = stack_array(WARP_TERMS, np.float32)
    for term in range(WARP_TERMS):
        identity_warp[term] = 0
    buffer = stack_array((SEGMENT_ATTRIBUTES, MAX_SUBSEGMENTS), np.float32)
    subsegments = buffer[:, : extract_subsegments(descriptor, 0, identity_warp, buffer)]
    compute_plate_histogram(subsegments, histogram)
    compute_proximity_map(descriptor, subsegments, f32(COARSE_RADIUS_PX), coarse_map)
    interleave_proximity_map(coarse_map, interleaved_map)
    compute_proximity_map(descriptor, subsegments, f32(FINE_RADIUS_PX), fine_map)
