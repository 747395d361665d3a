"""Links edge pixels into chains, and splits the chains into straight segments.

The split is the recursive polygonal approximation of the PGH paper, section 1 (BMVC 1994,
doi:10.5244/C.8.7). It is a variant, with a relative threshold, of D. G. Lowe, "Three-dimensional object
recognition from two-dimensional images", Artificial Intelligence 31(3), pp. 355–395, 1987.
"""

from typing import Annotated

import numpy as np

from edgerecog.arrays import Int32Array, UInt8Array
from edgerecog.kernels.source.intrinsics import f32, inline_function, kernel, stack_array

# The 4-connected neighbors come first, so that tracing a staircase skips no pixel.
NEIGHBOR_OFFSETS = ((1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1))
MAX_SPLIT_DEPTH = 256


@inline_function
def move_pixel(edge_map: UInt8Array, x: int, y: int, points: Int32Array, point_count: int) -> int:
    """Append the pixel's x, y and strength to `points` and erase it; return the new point count."""
    points[point_count, 0], points[point_count, 1], points[point_count, 2] = x, y, edge_map[y, x]
    edge_map[y, x] = 0
    return point_count + 1


@inline_function
def trace_chain(edge_map: UInt8Array, x: int, y: int, points: Int32Array, point_count: int) -> int:
    """Move the pixels that continue a chain from (x, y) to `points`; return the new point count."""
    while point_count < len(points):
        for dx, dy in NEIGHBOR_OFFSETS:
            if edge_map[y + dy, x + dx]:
                break
        else:
            break
        x, y = x + dx, y + dy
        point_count = move_pixel(edge_map, x, y, points, point_count)
    return point_count


@inline_function
def swap_points(points: Int32Array, i: int, j: int) -> None:
    """Exchange rows `i` and `j` of `points`."""
    for k in range(3):
        points[i, k], points[j, k] = points[j, k], points[i, k]


@kernel
def link_edges(
    edge_map: Annotated[UInt8Array, "out height width"],
    strong_threshold: int,
    points: Annotated[Int32Array, "out max_points 3"],
    chain_ends: Annotated[Int32Array, "out max_chains"],
) -> int:
    """Trace and erase each chain with a pixel of at least `strong_threshold`; return the chain count.

    `points` receives x, y and strength, and `chain_ends` each chain's exclusive end index in `points`.
    The border of `edge_map` is ignored.
    """
    height, width = edge_map.shape
    if height < 3 or width < 3:
        return 0
    for x in range(width):
        edge_map[0, x] = edge_map[height - 1, x] = 0
    for y in range(height):
        edge_map[y, 0] = edge_map[y, width - 1] = 0
    chain_count = 0
    point_count = 0
    for y in range(height):
        for x in range(width):
            if edge_map[y, x] < max(strong_threshold, 1):
                continue
            if point_count == len(points) or chain_count == len(chain_ends):
                return chain_count
            # Trace one direction from the seed pixel, reverse those points, then trace the other direction.
            first = point_count
            point_count = move_pixel(edge_map, x, y, points, point_count)
            point_count = trace_chain(edge_map, x, y, points, point_count)
            for i in range((point_count - first) // 2):
                swap_points(points, first + i, point_count - 1 - i)
            point_count = trace_chain(edge_map, x, y, points, point_count)
            chain_ends[chain_count] = point_count
            chain_count += 1
    return chain_count


@inline_function
def find_farthest_point(points: Int32Array, first: int, last: int) -> tuple[int, float, float]:
    """Return the index of the point farthest from the chord, its distance, and the chord's length."""
    x0, y0 = points[first, 0], points[first, 1]
    dx, dy = points[last, 0] - x0, points[last, 1] - y0
    farthest_index = first
    max_area = 0
    for i in range(first + 1, last):
        area = abs((points[i, 0] - x0) * dy - (points[i, 1] - y0) * dx)
        if area > max_area:
            farthest_index = i
            max_area = area
    length = np.sqrt(f32(dx * dx + dy * dy))
    return farthest_index, f32(max_area) / max(length, f32(1)), length


@kernel
def split_chains(
    points: Annotated[Int32Array, "n 3"],
    chain_ends: Annotated[Int32Array, "chains"],
    tolerance_px: float,
    tolerance_ratio: float,
    min_length_px: float,
    index_ranges: Annotated[Int32Array, "out max_segments 2"],
) -> int:
    """Split each chain at its farthest point until every part is straight; return the segment count.

    `index_ranges` receives the indices of each segment's first and last point. A part is straight if it
    deviates from its chord by at most `tolerance_px`, or `tolerance_ratio` (the paper's λ) of its length.
    """
    pending_ends = stack_array(MAX_SPLIT_DEPTH, np.int64)  # A stack that replaces recursion.
    segment_count = 0
    start = 0
    for chain in range(len(chain_ends)):
        end = min(max(chain_ends[chain], start), len(points))
        first = start
        pending_ends[0] = end - 1
        depth = 1
        while depth and first < pending_ends[depth - 1]:
            last = pending_ends[depth - 1]
            farthest_index, deviation, length = find_farthest_point(points, first, last)
            if deviation > max(tolerance_px, tolerance_ratio * length) and depth < MAX_SPLIT_DEPTH:
                pending_ends[depth] = farthest_index
                depth += 1
                continue
            if length >= min_length_px and segment_count < len(index_ranges):
                index_ranges[segment_count, 0], index_ranges[segment_count, 1] = first, last
                segment_count += 1
            first = last
            depth -= 1
        start = end
    return segment_count
