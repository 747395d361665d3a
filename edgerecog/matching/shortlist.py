"""Rank descriptors by the similarity of their pairwise geometric histograms (PGH) to the query's.

The histograms are those of the PGH paper (BMVC 1994, doi:10.5244/C.8.7), with the plate's axes as the
reference lines. A bin stores the square root of its probability, so the dot product of two histograms
is their Bhattacharyya coefficient.
"""

import numpy as np

from edgerecog.arrays import Float32Array, Int32Array, UInt8Array
from edgerecog.kernels.library import load_kernels


def compute_bhattacharyya(histograms: UInt8Array, query_histogram: UInt8Array) -> Int32Array:
    """Return the Bhattacharyya coefficient of each row with the query, times `HISTOGRAM_SCALE`²."""
    coefficients = np.empty(len(histograms), np.int32)
    load_kernels().compute_bhattacharyya_sums(histograms, query_histogram, coefficients)
    return coefficients


class Shortlist:
    """Ranks `histograms`, of shape (N, HISTOGRAM_BINS), by cosine similarity about `mean_histogram`.

    All rears share most of their histogram, so the mean is subtracted first.
    """

    def __init__(self, histograms: UInt8Array, mean_histogram: UInt8Array) -> None:
        self._histograms = histograms
        self._mean_histogram = mean_histogram
        self._histograms_dot_mean = compute_bhattacharyya(histograms, mean_histogram)

    def find_most_similar(
        self, query_histogram: UInt8Array, max_count: int, excluded_index: int | None = None
    ) -> tuple[Int32Array, Float32Array]:
        """Return the indices of the most similar rows, best first, and their similarities in [−1, 1]."""
        indices = np.empty(max_count, np.int32)
        similarities = np.empty(max_count, np.float32)
        count = load_kernels().find_similar_histograms(
            self._histograms,
            self._mean_histogram,
            self._histograms_dot_mean,
            query_histogram,
            -1 if excluded_index is None else excluded_index,
            indices,
            similarities,
        )
        return indices[:count], similarities[:count]
