"""Gao and Leung's line segment Hausdorff distance with a similarity neighborhood (LHD′).

The definitions and symbols are those of the LHD paper, section 3 (cited in `edgerecog.shape.lhd`).
"""

from typing import Annotated

import numpy as np

from edgerecog.arrays import Float32Array, Int32Array, UInt8Array
from edgerecog.kernels.layout import (
    ANGLE,
    CROP_HEIGHT_PX,
    CROP_WIDTH_PX,
    DESCRIPTOR_BYTES,
    HALF_LENGTH,
    LIGHTNESS,
    MAX_SUBSEGMENT_LENGTH_PX,
    MAX_SUBSEGMENTS,
    REDNESS,
    SEGMENT_ATTRIBUTES,
    UX,
    UY,
    WARP_TERMS,
    WEIGHT,
    X,
    Y,
)
from edgerecog.kernels.source.intrinsics import (
    bits_to_float,
    f32,
    float_to_bits,
    i32,
    inline_function,
    kernel,
    select,
    stack_array,
)
from edgerecog.kernels.source.segment_arrays import extract_subsegments, is_point_visible
from edgerecog.kernels.source.warp import compute_displacement

# Indices into `settings`, which holds the fields of `LhdSettings`. The first four are W, Wn, Np and Na.
SETTING_COUNT = 7
ANGLE_SCALE, DISPARITY_WEIGHT, NEIGHBORHOOD_PX, NEIGHBORHOOD_DEG, CAP_PX, POLARITY_PX, MEAN_SHARE = range(
    SETTING_COUNT
)
# The rows of a `nearest` array, which has one column for each segment: the squared distance to the nearest
# segment of the other set, and the minimum squared endpoint distance among segments within Na.
DISTANCE, ENDPOINT_DISTANCE = range(2)

INFINITY = 1e18  # Finite, because the kernels are compiled with fast-math.
SIMD_LANES = 8
# The spatial index divides the crop into vertical tiles, and each tile into one bucket per pixel row.
TILE_WIDTH_PX = 64
TILE_COUNT = CROP_WIDTH_PX // TILE_WIDTH_PX
BUCKETS_WITH_SENTINEL = TILE_COUNT * CROP_HEIGHT_PX + 1


@inline_function
def update_nearest(
    a: Float32Array,
    i: int,
    b: Float32Array,
    start: int,
    count: int,
    settings: Float32Array,
    nearest_a: Float32Array,
    nearest_b: Float32Array,
) -> None:
    """Compare segment `i` of `a` with `count` segments of `b` from `start`, and update both minima.

    The distance is symmetric, so one pass serves both sets. With u the longer segment's direction,
    Δ the difference of the midpoints and h the half lengths, d∥ = max(0, |Δ·u| − |h₁ − h₂|) and
    d⊥ = |Δ × u|.
    """
    a_x, a_y = a[X, i], a[Y, i]
    a_ux, a_uy = a[UX, i], a[UY, i]
    a_half_length = a[HALF_LENGTH, i]
    a_angle = a[ANGLE, i]
    a_lightness, a_redness = a[LIGHTNESS, i], a[REDNESS, i]
    inverse_angle_scale = f32(1) / settings[ANGLE_SCALE]
    neighborhood_deg = settings[NEIGHBORHOOD_DEG]
    polarity_cost = settings[POLARITY_PX] * settings[POLARITY_PX] * f32(0.5)
    min_distance_bits = float_to_bits(nearest_a[DISTANCE, i])
    min_endpoint_bits = float_to_bits(nearest_a[ENDPOINT_DISTANCE, i])
    for j in range(start, start + count):
        dx, dy = b[X, j] - a_x, b[Y, j] - a_y
        b_ux, b_uy = b[UX, j], b[UY, j]
        b_half_length = b[HALF_LENGTH, j]
        angle_difference = abs(a_angle - b[ANGLE, j])
        theta = min(angle_difference, f32(180) - angle_difference)
        ux = select(a_half_length >= b_half_length, a_ux, b_ux)
        uy = select(a_half_length >= b_half_length, a_uy, b_uy)
        parallel = max(abs(dx * ux + dy * uy) - abs(a_half_length - b_half_length), f32(0))
        perpendicular = dx * uy - dy * ux
        angular = theta * theta * inverse_angle_scale
        is_same_direction = a_ux * b_ux + a_uy * b_uy >= 0
        polarity_cosine = a_lightness * b[LIGHTNESS, j] + a_redness * b[REDNESS, j]
        b_signed_half_length = select(is_same_direction, b_half_length, -b_half_length)
        distance = angular * angular + parallel * parallel + perpendicular * perpendicular
        distance += polarity_cost * abs(f32(1) - select(is_same_direction, polarity_cosine, -polarity_cosine))

        # Corresponding endpoints differ by Δ ± e. This is the larger of the two squared distances.
        ex = b_signed_half_length * b_ux - a_half_length * a_ux
        ey = b_signed_half_length * b_uy - a_half_length * a_uy
        endpoint_distance = dx * dx + dy * dy + ex * ex + ey * ey + f32(2) * abs(dx * ex + dy * ey)
        endpoint_distance = select(theta <= neighborhood_deg, endpoint_distance, f32(INFINITY))

        distance_bits = float_to_bits(distance)
        endpoint_bits = float_to_bits(endpoint_distance)
        min_distance_bits = min(min_distance_bits, distance_bits)
        min_endpoint_bits = min(min_endpoint_bits, endpoint_bits)
        nearest_b[DISTANCE, j] = bits_to_float(min(float_to_bits(nearest_b[DISTANCE, j]), distance_bits))
        nearest_b[ENDPOINT_DISTANCE, j] = bits_to_float(
            min(float_to_bits(nearest_b[ENDPOINT_DISTANCE, j]), endpoint_bits)
        )
    nearest_a[DISTANCE, i] = bits_to_float(min_distance_bits)
    nearest_a[ENDPOINT_DISTANCE, i] = bits_to_float(min_endpoint_bits)


@inline_function
def reset_nearest(nearest: Float32Array, count: int) -> None:
    """Set both distances of the first `count` segments to `INFINITY`."""
    for i in range(count):
        nearest[DISTANCE, i] = nearest[ENDPOINT_DISTANCE, i] = INFINITY


@inline_function
def pad_segments(segments: Float32Array, count: int) -> int:
    """Repeat the last of `count` segments up to a multiple of `SIMD_LANES`; return the padded count."""
    padded_count = (count + SIMD_LANES - 1) // SIMD_LANES * SIMD_LANES
    for row in range(SEGMENT_ATTRIBUTES):
        for j in range(count, padded_count):
            segments[row, j] = segments[row, count - 1]
    return padded_count


@kernel
def find_nearest_segments(
    a: Annotated[Float32Array, f"{SEGMENT_ATTRIBUTES} n"],
    b: Annotated[Float32Array, f"{SEGMENT_ATTRIBUTES} m"],
    settings: Annotated[Float32Array, f"{SETTING_COUNT}"],
    nearest_a: Annotated[Float32Array, "out 2 n"],
    nearest_b: Annotated[Float32Array, "out 2 m"],
) -> None:
    """Fill the `nearest` arrays of two segment arrays of any size by comparing every pair."""
    # Blocks of `b` are copied to the stack, so that the vectorized loop needs no aliasing check.
    block = stack_array((SEGMENT_ATTRIBUTES, MAX_SUBSEGMENTS), np.float32)
    nearest_block = stack_array((2, MAX_SUBSEGMENTS), np.float32)
    reset_nearest(nearest_a, a.shape[1])
    for start in range(0, b.shape[1], MAX_SUBSEGMENTS):
        count = min(b.shape[1] - start, MAX_SUBSEGMENTS)
        for row in range(SEGMENT_ATTRIBUTES):
            for j in range(count):
                block[row, j] = b[row, start + j]
        padded_count = pad_segments(block, count)
        reset_nearest(nearest_block, padded_count)
        for i in range(a.shape[1]):
            update_nearest(a, i, block, 0, padded_count, settings, nearest_a, nearest_block)
        for row in range(2):
            for j in range(count):
                nearest_b[row, start + j] = nearest_block[row, j]


@kernel
def compute_directed_distance(
    segments: Annotated[Float32Array, f"{SEGMENT_ATTRIBUTES} n"],
    nearest: Annotated[Float32Array, "2 n"],
    count: int,
    settings: Annotated[Float32Array, f"{SETTING_COUNT}"],
    result: Annotated[Float32Array, "out 2"],
) -> None:
    """Write the directed distance h and the confidence ratio R of the first `count` segments.

    h is the weighted mean of the capped distances, and R the fraction of the weight that has a neighbor
    within Np and Na. If the total weight is 0, h is the cap and R is 0.
    """
    distance_sum = confident_weight = total_weight = f32(0)
    cap_px = settings[CAP_PX]
    neighborhood_px = settings[NEIGHBORHOOD_PX]
    for i in range(min(count, segments.shape[1])):
        weight = segments[WEIGHT, i]
        distance_sum += weight * min(np.sqrt(nearest[DISTANCE, i]), cap_px)
        has_neighbor = nearest[ENDPOINT_DISTANCE, i] <= neighborhood_px * neighborhood_px
        confident_weight += weight if has_neighbor else f32(0)
        total_weight += weight
    result[0], result[1] = (
        (distance_sum / total_weight, confident_weight / total_weight)
        if total_weight > 0
        else (cap_px, f32(0))
    )


@kernel
def combine_directed_distances(
    directed_terms: Annotated[Float32Array, "2 2"], settings: Annotated[Float32Array, f"{SETTING_COUNT}"]
) -> float:
    """Return LHD′ from the forward and the backward result of `compute_directed_distance`."""
    forward, backward = directed_terms[0, 0], directed_terms[1, 0]
    lhd = max(forward, backward) - settings[MEAN_SHARE] * f32(0.5) * abs(forward - backward)
    disparity = f32(1) - (directed_terms[0, 1] + directed_terms[1, 1]) * f32(0.5)
    weighted_disparity = settings[DISPARITY_WEIGHT] * disparity
    return f32(np.sqrt(lhd * lhd + weighted_disparity * weighted_disparity))


@inline_function
def get_tile(x: float) -> int:
    """Return the index of the tile that contains `x`, clamped to the crop."""
    return min(max(i32(x * f32(1 / TILE_WIDTH_PX)), 0), TILE_COUNT - 1)


@inline_function
def get_bucket(tile: int, y: float) -> int:
    """Return the index of the bucket of `tile` that contains `y`, clamped to the crop."""
    return tile * CROP_HEIGHT_PX + min(max(i32(y), 0), CROP_HEIGHT_PX - 1)


@inline_function
def sort_by_bucket(
    segments: Float32Array, count: int, sorted_segments: Float32Array, bucket_starts: Int32Array
) -> None:
    """Counting-sort `count` segments by midpoint bucket; `bucket_starts` gets each bucket's first column."""
    for bucket in range(BUCKETS_WITH_SENTINEL):
        bucket_starts[bucket] = 0
    for i in range(count):
        bucket_starts[get_bucket(get_tile(segments[X, i]), segments[Y, i])] += 1
    for bucket in range(1, BUCKETS_WITH_SENTINEL):
        bucket_starts[bucket] += bucket_starts[bucket - 1]
    for i in range(count):
        bucket = get_bucket(get_tile(segments[X, i]), segments[Y, i])
        bucket_starts[bucket] -= 1
        for row in range(SEGMENT_ATTRIBUTES):
            sorted_segments[row, bucket_starts[bucket]] = segments[row, i]


@kernel
def compute_lhd_batch(
    query_descriptor: Annotated[UInt8Array, f"{DESCRIPTOR_BYTES}"],
    descriptors: Annotated[UInt8Array, f"n {DESCRIPTOR_BYTES}"],
    is_mirrored: Annotated[UInt8Array, "n"],
    warps: Annotated[Float32Array, f"n {WARP_TERMS}"],
    settings: Annotated[Float32Array, f"{SETTING_COUNT}"],
    distances: Annotated[Float32Array, "out n"],
) -> None:
    """Write LHD′ between each posed reference descriptor and the query.

    A sub-segment outside the other descriptor's visibility mask has weight 0. Distances are capped, so
    only nearby sub-segments are compared.
    """
    reference = stack_array((SEGMENT_ATTRIBUTES, MAX_SUBSEGMENTS), np.float32)
    query = stack_array((SEGMENT_ATTRIBUTES, MAX_SUBSEGMENTS), np.float32)
    reference_nearest = stack_array((2, MAX_SUBSEGMENTS), np.float32)
    query_nearest = stack_array((2, MAX_SUBSEGMENTS), np.float32)
    bucket_starts = stack_array(BUCKETS_WITH_SENTINEL, np.int32)
    query_weights = stack_array(MAX_SUBSEGMENTS, np.float32)
    directed_terms = stack_array((2, 2), np.float32)
    identity_warp = stack_array(WARP_TERMS, np.float32)
    unwarped_xs = stack_array(MAX_SUBSEGMENTS, np.float32)
    unwarped_ys = stack_array(MAX_SUBSEGMENTS, np.float32)
    for term in range(WARP_TERMS):
        identity_warp[term] = 0

    unsorted_query = reference  # This buffer is free until the first pose.
    query_count = extract_subsegments(query_descriptor, 0, identity_warp, unsorted_query)
    sort_by_bucket(unsorted_query, query_count, query, bucket_starts)
    padded_count = pad_segments(query, query_count)
    for j in range(query_count):
        query_weights[j] = query[WEIGHT, j]
    radius = max(settings[CAP_PX] + f32(MAX_SUBSEGMENT_LENGTH_PX / 3), settings[NEIGHBORHOOD_PX])

    for pose in range(len(descriptors)):
        descriptor = descriptors[pose]
        mirror = is_mirrored[pose]
        warp = warps[pose]
        reference_count = extract_subsegments(descriptor, mirror, warp, reference)
        reset_nearest(reference_nearest, reference_count)
        reset_nearest(query_nearest, padded_count)
        for i in range(reference_count):
            x, y = reference[X, i], reference[Y, i]
            for tile in range(get_tile(x - radius), get_tile(x + radius) + 1):
                start = bucket_starts[get_bucket(tile, y - radius)]
                stop = bucket_starts[get_bucket(tile, y + radius) + 1]
                count = (max(stop - start, 0) + SIMD_LANES - 1) // SIMD_LANES * SIMD_LANES
                padded_start = min(start, padded_count - count)
                update_nearest(
                    reference, i, query, padded_start, count, settings, reference_nearest, query_nearest
                )
            reference[WEIGHT, i] *= f32(is_point_visible(query_descriptor, x, y))

        # Map the query's midpoints to the reference's crop, with a first-order inverse of the warp.
        for j in range(query_count):
            dx, dy = compute_displacement(query[X, j], query[Y, j], warp)
            unwarped_xs[j] = f32(CROP_WIDTH_PX - 1) - (query[X, j] - dx) if mirror else query[X, j] - dx
            unwarped_ys[j] = query[Y, j] - dy
        for j in range(query_count):
            is_visible = is_point_visible(descriptor, unwarped_xs[j], unwarped_ys[j])
            query[WEIGHT, j] = query_weights[j] * f32(is_visible)
        compute_directed_distance(reference, reference_nearest, reference_count, settings, directed_terms[0])
        compute_directed_distance(query, query_nearest, query_count, settings, directed_terms[1])
        distances[pose] = combine_directed_distances(directed_terms, settings)
