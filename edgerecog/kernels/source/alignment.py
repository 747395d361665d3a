"""Aligns descriptors to the query's oriented proximity map: grid search, then coordinate ascent."""

from typing import Annotated

import numpy as np

from edgerecog.arrays import Float32Array, Int8Array, Int32Array, UInt8Array
from edgerecog.kernels.layout import (
    COARSE_COLUMNS,
    COARSE_ROWS,
    DESCRIPTOR_BYTES,
    FINE_COLUMNS,
    FINE_ROWS,
    GRID_SIMD_LANES,
    ORIENTATIONS,
    PADDED_ROWS,
    TOP_PADDING_ROWS,
    WARP_TERMS,
)
from edgerecog.kernels.source.intrinsics import (
    f32,
    i32,
    inline_function,
    kernel,
    ravel,
    stack_array,
)
from edgerecog.kernels.source.points import (
    MAX_POINTS,
    apply_step,
    quantize_points,
    sample_points,
    sum_proximity,
    to_pixel_index,
    warp_points,
)
from edgerecog.kernels.source.proximity_map import MAX_PROXIMITY
from edgerecog.kernels.source.selection import select_largest
from edgerecog.kernels.source.warp import MONOMIAL_COUNT

MAX_GRID_POINTS = 256  # The sum of their proximities must fit in 16 bits.
MAX_GRID_WARPS = 32
DISCARDED_SCORE = -1e9
BASE_LANE = 2 * TOP_PADDING_ROWS  # The SIMD lane with no vertical offset and no mirroring.


@inline_function
def score_grid(
    descriptor: UInt8Array,
    interleaved_map: Int8Array,
    requested_point_count: int,
    grid_warps: Float32Array,
    costs: Float32Array,
    scores: Float32Array,
    best_lanes: UInt8Array,
) -> None:
    """Score a descriptor at the first `len(scores)` base warps, maximizing over the SIMD lanes of each.

    A score is the mean proximity, as a fraction of `MAX_PROXIMITY`, minus the lane's entry in `costs`.
    One vector load from `interleaved_map` holds all lanes of a point.
    """
    point_count = min(max(requested_point_count // 32, 1) * 32, MAX_GRID_POINTS)
    max_total = f32(MAX_PROXIMITY * point_count)
    values = ravel(interleaved_map)
    xs = stack_array(MAX_POINTS, np.float32)
    ys = stack_array(MAX_POINTS, np.float32)
    channel_offsets = stack_array(MAX_POINTS, np.int32)
    offsets = stack_array(MAX_POINTS, np.uint32)
    unwarped = stack_array((2, MAX_POINTS), np.int16)
    positions = stack_array((2, MAX_POINTS), np.int16)
    monomials = stack_array((MONOMIAL_COUNT, MAX_POINTS), np.int16)
    totals = stack_array(GRID_SIMD_LANES, np.int16)
    sample_points(descriptor, xs, ys, channel_offsets, point_count)
    quantize_points(xs, ys, 0, point_count, COARSE_COLUMNS, unwarped, monomials)
    for i in range(point_count):  # Convert each channel index to the channel's offset in `values`.
        channel_offsets[i] *= i32(2 * PADDED_ROWS * COARSE_COLUMNS)
    for warp_index in range(len(scores)):
        warp_points(positions, unwarped, monomials, grid_warps[warp_index, BASE_LANE], point_count)
        for i in range(point_count):
            x = to_pixel_index(positions[0, i], COARSE_COLUMNS)
            y = to_pixel_index(positions[1, i], COARSE_ROWS)
            offsets[i] = channel_offsets[i] + np.uint16(2 * (x * PADDED_ROWS + y))
        for lane in range(GRID_SIMD_LANES):
            totals[lane] = 0
        for i in range(0, point_count, 2):
            for lane in range(GRID_SIMD_LANES):
                totals[lane] += values[offsets[i] + lane] + values[offsets[i + 1] + lane]
        # The lane index is packed into the low bits, so that the argmax vectorizes as a maximum.
        best = i32(-1 << 31)
        for lane in range(GRID_SIMD_LANES):
            net_total = i32(f32(totals[lane]) - costs[warp_index, lane] * max_total)
            best = max(best, i32(net_total * GRID_SIMD_LANES + lane))
        scores[warp_index] = f32(best // GRID_SIMD_LANES) / max_total
        best_lanes[warp_index] = best % GRID_SIMD_LANES


@inline_function
def refine_poses(
    descriptor: UInt8Array,
    proximity_map: Int8Array,
    requested_point_count: int,
    coordinate_steps: Int32Array,
    regularization_weights: Float32Array,
    poses: Int32Array,
    is_mirrored: UInt8Array,
    warps: Float32Array,
    scores: Float32Array,
) -> None:
    """Improve the rows `poses` of `warps` in place by coordinate ascent, and write their `scores`.

    Each row of `coordinate_steps` is a warp term and a step in whole pixels, which is tried with both
    signs. A score is the mean proximity, as a fraction of `MAX_PROXIMITY`, minus
    `regularization_weights` · warp².
    """
    _, rows, columns = proximity_map.shape
    point_count = min(max(requested_point_count // 32, 1) * 32, MAX_POINTS)
    max_total = f32(MAX_PROXIMITY * point_count)
    xs = stack_array(MAX_POINTS, np.float32)
    ys = stack_array(MAX_POINTS, np.float32)
    orientations = stack_array(MAX_POINTS, np.int32)
    channel_offsets = stack_array(MAX_POINTS, np.int32)
    unwarped = stack_array((2, MAX_POINTS), np.int16)
    positions = stack_array((2, MAX_POINTS), np.int16)
    monomials = stack_array((MONOMIAL_COUNT, MAX_POINTS), np.int16)
    sample_points(descriptor, xs, ys, orientations, point_count)
    mirror = -1
    for pose in poses:
        if mirror != is_mirrored[pose]:
            mirror = is_mirrored[pose]
            quantize_points(xs, ys, mirror, point_count, columns, unwarped, monomials)
            for i in range(point_count):
                channel = (-orientations[i] if mirror else orientations[i]) & (ORIENTATIONS - 1)
                channel_offsets[i] = channel * i32(rows * columns)

        warp = warps[pose]
        warp_points(positions, unwarped, monomials, warp, point_count)
        best_total = sum_proximity(proximity_map, channel_offsets, positions, monomials, 0, 0, point_count)
        for term, step_size in coordinate_steps:
            term = min(max(term, 0), WARP_TERMS - 1)
            for step in (step_size, i32(-step_size)):
                total = sum_proximity(
                    proximity_map, channel_offsets, positions, monomials, term, step, point_count
                )
                gain = f32(total - best_total)
                cost = max_total * regularization_weights[term] * f32(step) * (2 * warp[term] + f32(step))
                if gain > cost:
                    best_total = total
                    warp[term] += step
                    apply_step(positions, monomials, term, step, point_count)
                    break
        scores[pose] = f32(best_total) / max_total
        for term in range(WARP_TERMS):
            scores[pose] -= regularization_weights[term] * warp[term] * warp[term]


@inline_function
def select_poses(scores: Float32Array, max_count: int, max_deficit: float, poses: Int32Array) -> Int32Array:
    """Return the start of `poses`, filled with the best indices that are within `max_deficit` of the top."""
    selected = poses[: min(max(max_count, 1), len(scores))]
    select_largest(scores, selected)
    count = 1
    while count < len(selected) and scores[selected[count]] >= scores[selected[0]] - max_deficit:
        count += 1
    return selected[:count]


@kernel
def search_grid(
    descriptors: Annotated[UInt8Array, f"n {DESCRIPTOR_BYTES}"],
    interleaved_map: Annotated[Int8Array, f"{ORIENTATIONS} {COARSE_COLUMNS} {PADDED_ROWS} 2"],
    point_count: int,
    grid_warps: Annotated[Float32Array, f"warps {GRID_SIMD_LANES} {WARP_TERMS}"],
    costs: Annotated[Float32Array, f"warps {GRID_SIMD_LANES}"],
    scores: Annotated[Float32Array, "out n"],
) -> None:
    """Write each descriptor's best score over the grid, which has at most `MAX_GRID_WARPS` base warps."""
    warp_scores = stack_array(MAX_GRID_WARPS, np.float32)[: len(grid_warps)]
    best_lanes = stack_array(MAX_GRID_WARPS, np.uint8)
    for index in range(len(descriptors)):
        score_grid(
            descriptors[index], interleaved_map, point_count, grid_warps, costs, warp_scores, best_lanes
        )
        scores[index] = -1
        for score in warp_scores:
            scores[index] = max(scores[index], score)


@kernel
def align_descriptors(
    descriptors: Annotated[UInt8Array, f"n {DESCRIPTOR_BYTES}"],
    interleaved_map: Annotated[Int8Array, f"{ORIENTATIONS} {COARSE_COLUMNS} {PADDED_ROWS} 2"],
    coarse_map: Annotated[Int8Array, f"{ORIENTATIONS} {COARSE_ROWS} {COARSE_COLUMNS}"],
    fine_map: Annotated[Int8Array, f"{ORIENTATIONS} {FINE_ROWS} {FINE_COLUMNS}"],
    grid_warps: Annotated[Float32Array, f"warps {GRID_SIMD_LANES} {WARP_TERMS}"],
    costs: Annotated[Float32Array, f"warps {GRID_SIMD_LANES}"],
    stages: Annotated[Float32Array, "3 3"],
    coarse_steps: Annotated[Int32Array, "coarse_step_count 2"],
    fine_steps: Annotated[Int32Array, "fine_step_count 2"],
    regularization_weights: Annotated[Float32Array, f"{WARP_TERMS}"],
    is_mirrored: Annotated[UInt8Array, "out n"],
    warps: Annotated[Float32Array, f"out n {WARP_TERMS}"],
    scores: Annotated[Float32Array, "out n"],
) -> None:
    """Write each descriptor's best pose: its best grid points, refined on the coarse and the fine map.

    `stages` has a row for the grid, the coarse map and the fine map. A row holds the point count, and then
    the arguments of `select_poses` that choose the poses which the stage passes on.
    """
    if not len(grid_warps):
        return
    pose_scores = stack_array(MAX_GRID_WARPS, np.float32)[: len(grid_warps)]
    pose_lanes = stack_array(MAX_GRID_WARPS, np.uint8)
    pose_mirrors = stack_array(MAX_GRID_WARPS, np.uint8)
    pose_warps = stack_array((MAX_GRID_WARPS, WARP_TERMS), np.float32)
    pose_buffer = stack_array(MAX_GRID_WARPS, np.int32)
    for index in range(len(descriptors)):
        descriptor = descriptors[index]
        score_grid(descriptor, interleaved_map, i32(stages[0, 0]), grid_warps, costs, pose_scores, pose_lanes)
        poses = select_poses(pose_scores, i32(stages[0, 1]), stages[0, 2], pose_buffer)
        for pose in poses:
            pose_mirrors[pose] = pose_lanes[pose] % 2
            for term in range(WARP_TERMS):
                pose_warps[pose, term] = grid_warps[pose, pose_lanes[pose], term]
        for stage in range(1, 3):
            for pose in range(len(pose_scores)):
                pose_scores[pose] = DISCARDED_SCORE
            refine_poses(
                descriptor,
                coarse_map if stage == 1 else fine_map,
                i32(stages[stage, 0]),
                coarse_steps if stage == 1 else fine_steps,
                regularization_weights,
                poses,
                pose_mirrors,
                pose_warps,
                pose_scores,
            )
            poses = select_poses(
                pose_scores, min(i32(stages[stage, 1]), len(poses)), stages[stage, 2], pose_buffer
            )
        is_mirrored[index] = pose_mirrors[poses[0]]
        scores[index] = pose_scores[poses[0]]
        for term in range(WARP_TERMS):
            warps[index, term] = pose_warps[poses[0], term]
