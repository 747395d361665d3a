"""Fits straight segments to an edge map, by edge linking and recursive splitting.

The split is that of the PGH paper, section 1 (BMVC 1994, doi:10.5244/C.8.7).
"""

from dataclasses import dataclass

import numpy as np

from edgerecog.arrays import Float32Array, Int32Array, UInt8Array
from edgerecog.kernels.library import load_kernels


@dataclass(frozen=True, eq=False)
class EdgeChains:
    """Linked edge pixels.

    `points` is (n, 3): x, y and strength, chain after chain. `ends` holds each chain's exclusive end index.
    """

    points: Int32Array
    ends: Int32Array

    def get_endpoints(self, index_ranges: Int32Array) -> Float32Array:
        """Return rows of x0, y0, x1, y1 for (n, 2) indices of each segment's first and last point."""
        return self.points[index_ranges, :2].reshape(-1, 4).astype(np.float32)


def link_edges(edge_map: UInt8Array, strong_threshold: int = 1) -> EdgeChains:
    """Return each chain of nonzero pixels that has a pixel of at least `strong_threshold`.

    The border of `edge_map` is ignored.
    """
    max_points = np.count_nonzero(edge_map)
    points = np.empty((max_points, 3), np.int32)
    ends = np.empty(max_points, np.int32)
    erasable_copy = np.array(edge_map, np.uint8, order="C")
    chain_count = load_kernels().link_edges(erasable_copy, strong_threshold, points, ends)
    point_count = ends[chain_count - 1] if chain_count else 0
    return EdgeChains(points[:point_count], ends[:chain_count])


def split_chains(
    chains: EdgeChains, tolerance_px: float = 1.0, tolerance_ratio: float = 0.0, min_length_px: float = 3.0
) -> Int32Array:
    """Split the chains into segments; return (n, 2) indices of each segment's first and last point.

    A chain may deviate from its segment by `tolerance_px`, or by `tolerance_ratio` (λ) of the segment's
    length. Segments shorter than `min_length_px` are dropped.
    """
    index_ranges = np.empty((len(chains.points), 2), np.int32)
    segment_count = load_kernels().split_chains(
        chains.points, chains.ends, tolerance_px, tolerance_ratio, min_length_px, index_ranges
    )
    return index_ranges[:segment_count]
