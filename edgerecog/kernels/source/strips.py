"""The strip fitter of the LHD paper, section 2 (cited in `edgerecog.shape.lhd`).

It operates on the edge map rather than on chains, so it bridges small gaps.
"""

from typing import Annotated

import numpy as np

from edgerecog.arrays import Int32Array, UInt8Array
from edgerecog.kernels.source.fitting import move_pixel, swap_points
from edgerecog.kernels.source.intrinsics import f32, i32, inline_function, kernel

EPSILON_PX = 1e-3  # Keeps a pixel on a strip's boundary inside the strip, however the CPU rounds.


@inline_function
def clip_window(center: int, radius: int, size: int) -> range:
    """Return the indices within `radius` of `center` on an axis of `size` pixels."""
    return range(max(center - radius, 0), min(center + radius + 1, size))


@inline_function
def find_nearest_pixel(
    edge_map: UInt8Array, x: int, y: int, max_distance: float, radius: int
) -> tuple[int, int]:
    """Return the offset to the nearest edge pixel within `max_distance`, or (0, 0) if there is none.

    A tie goes to the last pixel in raster order.
    """
    min_squared_distance = max_distance * max_distance
    dx = dy = 0
    for row in clip_window(y, radius, edge_map.shape[0]):
        for column in clip_window(x, radius, edge_map.shape[1]):
            squared_distance = f32((column - x) ** 2 + (row - y) ** 2)
            if edge_map[row, column] and squared_distance <= min_squared_distance:
                min_squared_distance = squared_distance
                dx, dy = column - x, row - y
    return dx, dy


@inline_function
def grow_strip(edge_map: UInt8Array, half_width: float, points: Int32Array, point_count: int) -> int:
    """Move the pixels of the strip that starts at the last point to `points`; return the new point count.

    The pixel farthest along the strip is stored last.
    """
    x, y = points[point_count - 1, 0], points[point_count - 1, 1]
    radius = min(max(i32(2 * half_width), 0), 1 << 16) + 1
    dx, dy = find_nearest_pixel(edge_map, x, y, half_width, radius)
    norm = np.sqrt(f32(dx * dx + dy * dy))
    if dx == 0 and dy == 0:
        return point_count
    ux, uy = f32(dx) / norm, f32(dy) / norm
    farthest_index = point_count - 1
    length = f32(0)
    max_parallel = f32(0)
    previous_count = 0
    while point_count > previous_count:  # The strip ends when no pixel follows within `half_width`.
        previous_count = point_count
        search_limit = length + half_width
        for row in clip_window(y + i32(length * uy), radius, edge_map.shape[0]):
            for column in clip_window(x + i32(length * ux), radius, edge_map.shape[1]):
                parallel = f32(column - x) * ux + f32(row - y) * uy
                perpendicular = abs(f32(column - x) * uy - f32(row - y) * ux)
                if (
                    edge_map[row, column]
                    and EPSILON_PX < parallel <= search_limit
                    and perpendicular <= half_width
                    and point_count < len(points)
                ):
                    if parallel > max_parallel + EPSILON_PX:
                        farthest_index = point_count
                        max_parallel = parallel
                    point_count = move_pixel(edge_map, column, row, points, point_count)
        length = max_parallel
    swap_points(points, farthest_index, point_count - 1)
    return point_count


@kernel
def fit_strips(
    edge_map: Annotated[UInt8Array, "out height width"],
    origins: Annotated[Int32Array, "n 2"],
    half_width_px: float,
    points: Annotated[Int32Array, "out n 3"],
    index_ranges: Annotated[Int32Array, "out n 2"],
) -> int:
    """Fit consecutive strips from each of `origins` that is still an edge pixel; return the strip count.

    Pixels move from `edge_map` to `points`. `index_ranges` receives the indices of each strip's first
    and last point. `half_width_px` is the paper's d.
    """
    height, width = edge_map.shape
    point_count = 0
    strip_count = 0
    for x, y in origins:
        if not (0 <= x < width and 0 <= y < height and edge_map[y, x] and point_count < len(points)):
            continue
        point_count = move_pixel(edge_map, x, y, points, point_count)
        while True:
            first = point_count - 1
            point_count = grow_strip(edge_map, half_width_px + f32(EPSILON_PX), points, point_count)
            if point_count == first + 1:
                break
            index_ranges[strip_count, 0], index_ranges[strip_count, 1] = first, point_count - 1
            strip_count += 1
    return strip_count
