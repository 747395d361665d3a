"""The pairwise geometric histogram (PGH) that shortlists gallery entries, and its Bhattacharyya scan.

It adapts the PGH paper (BMVC 1994, doi:10.5244/C.8.7; see `edgerecog.shape.pairwise`).
"""

from typing import Annotated

import numpy as np

from edgerecog.arrays import Float32Array, Int32Array, UInt8Array
from edgerecog.kernels.layout import (
    ANCHOR_X_PX,
    ANGLE,
    ANGLE_BINS,
    CROP_HEIGHT_PX,
    HISTOGRAM_BINS,
    HISTOGRAM_SCALE,
    SEGMENT_ATTRIBUTES,
    WEIGHT,
    X_BINS,
    Y_BINS,
    X,
    Y,
)
from edgerecog.kernels.source.intrinsics import f32, i32, inline_function, kernel, ravel, stack_array

MIN_SQUARED_NORM = HISTOGRAM_SCALE**2 / 100  # Bounds the weight of a histogram that is close to the mean.


@inline_function
def interpolate_bins(position: float, bin_count: int) -> tuple[int, float]:
    """Return the lower of the two bins whose centers enclose `position`, and the upper bin's weight."""
    position = min(max(position - f32(0.5), f32(0)), f32(bin_count - 1))
    lower_bin = min(max(i32(position), 0), bin_count - 2)
    return lower_bin, position - f32(lower_bin)


@kernel
def compute_plate_histogram(
    segments: Annotated[Float32Array, f"{SEGMENT_ATTRIBUTES} n"],
    histogram: Annotated[UInt8Array, f"out {HISTOGRAM_BINS}"],
) -> None:
    """Write the PGH whose reference lines are the plate's two axes, with trilinear interpolation.

    Handedness is ignored, as in the paper's types (vi) and (vii), so a mirror image has the same
    histogram and needs no second scan.
    """
    bins = stack_array((Y_BINS, X_BINS, ANGLE_BINS), np.float32)
    flat_bins = ravel(bins)
    total_weight = f32(1e-9)
    for k in range(HISTOGRAM_BINS):
        flat_bins[k] = 0
    for i in range(segments.shape[1]):
        x = segments[X, i] - f32(ANCHOR_X_PX)
        weight = segments[WEIGHT, i]
        column, x_fraction = interpolate_bins(abs(x) * f32(X_BINS / ANCHOR_X_PX), X_BINS)
        row, y_fraction = interpolate_bins(segments[Y, i] * f32(Y_BINS / CROP_HEIGHT_PX), Y_BINS)
        angle = (segments[ANGLE, i] if x >= 0 else f32(180) - segments[ANGLE, i]) * f32(ANGLE_BINS / 180)
        angle_bin = i32(angle)
        angle_fraction = angle - f32(angle_bin)
        for dy, y_weight in ((0, f32(1) - y_fraction), (1, y_fraction)):
            for dx, x_weight in ((0, f32(1) - x_fraction), (1, x_fraction)):
                cell = bins[row + dy, column + dx]
                cell_weight = weight * y_weight * x_weight
                cell[angle_bin % ANGLE_BINS] += cell_weight * (f32(1) - angle_fraction)
                cell[(angle_bin + 1) % ANGLE_BINS] += cell_weight * angle_fraction
        total_weight += weight
    for k in range(HISTOGRAM_BINS):
        root = np.sqrt(flat_bins[k] / total_weight)
        histogram[k] = i32(min(root * f32(HISTOGRAM_SCALE) + f32(0.5), f32(255)))


@inline_function
def compute_dot_product(first: UInt8Array, second: UInt8Array) -> int:
    """Return the unnormalized Σ √(p·q) of two histograms, whose bins are stored as square roots."""
    total = i32(0)
    for k in range(len(first)):
        total = i32(total + i32(first[k]) * i32(second[k]))
    return total


@kernel
def compute_bhattacharyya_sums(
    histograms: Annotated[UInt8Array, "n bins"],
    query: Annotated[UInt8Array, "bins"],
    sums: Annotated[Int32Array, "out n"],
) -> None:
    """Write the `compute_dot_product` of each histogram with `query`."""
    for row in range(len(histograms)):
        sums[row] = compute_dot_product(histograms[row], query)


@inline_function
def compute_centered_norm(dot_mean: int, mean_dot_mean: int) -> float:
    """Return |h − m|, given h·m and m·m. Every histogram h has the norm `HISTOGRAM_SCALE`."""
    return np.sqrt(max(f32(HISTOGRAM_SCALE**2 + mean_dot_mean - 2 * dot_mean), f32(MIN_SQUARED_NORM)))


@kernel
def find_similar_histograms(
    histograms: Annotated[UInt8Array, f"n {HISTOGRAM_BINS}"],
    mean: Annotated[UInt8Array, f"{HISTOGRAM_BINS}"],
    histograms_dot_mean: Annotated[Int32Array, "n"],
    query: Annotated[UInt8Array, f"{HISTOGRAM_BINS}"],
    excluded_row: int,
    rows: Annotated[Int32Array, "out count"],
    similarities: Annotated[Float32Array, "out count"],
) -> int:
    """Write the rows with the highest cosine similarity about `mean`, best first; return their count.

    The centered product is expanded as (h − m)·(q − m) = h·q − h·m − q·m + m·m, which keeps its operands
    in uint8. Ties are broken by row.
    """
    mean_dot_mean = compute_dot_product(mean, mean)
    query_dot_mean = compute_dot_product(query, mean)
    query_norm = compute_centered_norm(query_dot_mean, mean_dot_mean)
    count = 0
    for row in range(len(histograms) if len(rows) else 0):
        dot_mean = histograms_dot_mean[row]
        product = compute_dot_product(histograms[row], query) - dot_mean - query_dot_mean + mean_dot_mean
        similarity = f32(product) / (compute_centered_norm(dot_mean, mean_dot_mean) * query_norm)
        if row == excluded_row or (count == len(rows) and similarity <= similarities[count - 1]):
            continue
        count = min(count + 1, len(rows))
        rank = count - 1
        while rank > 0 and similarities[rank - 1] < similarity:
            rows[rank], similarities[rank] = rows[rank - 1], similarities[rank - 1]
            rank -= 1
        rows[rank], similarities[rank] = row, similarity
    return count
