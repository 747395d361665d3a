"""Measures what a segment's weight and polarity are computed from: strength, color difference and density."""

from typing import Annotated

import numpy as np

from edgerecog.arrays import Float32Array, Int16Array, Int32Array
from edgerecog.kernels.layout import HALF_LENGTH, SEGMENT_ATTRIBUTES, UX, UY, X, Y
from edgerecog.kernels.source.intrinsics import f32, i32, kernel

POLARITY_OFFSET_PX = 2  # Colors are sampled at this distance on each side of a segment.


@kernel
def measure_segments(
    planes: Annotated[Int16Array, "3 height width"],
    points: Annotated[Int32Array, "points 3"],
    index_ranges: Annotated[Int32Array, "n 2"],
    measurements: Annotated[Float32Array, "out 3 n"],
) -> None:
    """Write each segment's mean edge strength, lightness difference and redness difference.

    A difference is the value on the segment's right side minus the value on its left side.
    """
    _, height, width = planes.shape
    for i in range(len(index_ranges) if len(points) and height and width else 0):
        first = min(max(index_ranges[i, 0], 0), len(points) - 1)
        last = min(max(index_ranges[i, 1], 0), len(points) - 1)
        dx, dy = f32(points[last, 0] - points[first, 0]), f32(points[last, 1] - points[first, 1])
        scale = f32(POLARITY_OFFSET_PX) / np.sqrt(max(dx * dx + dy * dy, f32(1)))
        normal_x, normal_y = i32(np.rint(-dy * scale)), i32(np.rint(dx * scale))
        strength_sum = lightness_sum = redness_sum = 0
        for point in range(first, last + 1):
            x, y = points[point, 0], points[point, 1]
            right_x, right_y = min(max(x + normal_x, 0), width - 1), min(max(y + normal_y, 0), height - 1)
            left_x, left_y = min(max(x - normal_x, 0), width - 1), min(max(y - normal_y, 0), height - 1)
            strength_sum += points[point, 2]
            lightness_sum += planes[0, right_y, right_x] - planes[0, left_y, left_x]
            redness_sum += planes[1, right_y, right_x] - planes[1, left_y, left_x]
        point_count = f32(max(last - first + 1, 1))
        measurements[0, i] = strength_sum / point_count
        measurements[1, i] = lightness_sum / point_count
        measurements[2, i] = redness_sum / point_count


@kernel
def compute_segment_density(
    segments: Annotated[Float32Array, f"{SEGMENT_ATTRIBUTES} n"],
    radius_px: float,
    density: Annotated[Float32Array, "out n"],
) -> None:
    """Write the length of similarly oriented segments around each midpoint, including the segment itself.

    A segment's length is weighted by a biweight kernel of `radius_px` and by cos⁸ of the angle difference.
    """
    inverse_squared_radius = f32(1) / (radius_px * radius_px)
    for i in range(segments.shape[1]):
        total = f32(0)
        for j in range(segments.shape[1]):
            dx, dy = segments[X, i] - segments[X, j], segments[Y, i] - segments[Y, j]
            half_length = segments[HALF_LENGTH, j]
            parallel = max(abs(dx * segments[UX, j] + dy * segments[UY, j]) - half_length, f32(0))
            perpendicular = dx * segments[UY, j] - dy * segments[UX, j]
            squared_distance = parallel * parallel + perpendicular * perpendicular
            falloff = max(f32(1) - squared_distance * inverse_squared_radius, f32(0))
            cosine = segments[UX, i] * segments[UX, j] + segments[UY, i] * segments[UY, j]
            cosine4 = cosine * cosine * cosine * cosine
            total += min(half_length + half_length, radius_px) * falloff * falloff * cosine4 * cosine4
        density[i] = total
