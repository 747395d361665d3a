"""The strip fitter of the LHD paper, section 2 (cited in `edgerecog.shape.lhd`)."""

import numpy as np

from edgerecog.arrays import Int32Array
from edgerecog.features.segment_fitting import EdgeChains
from edgerecog.kernels.library import load_kernels


def fit_strips(
    chains: EdgeChains, half_width_px: float = 1.5, min_length_px: float = 3.0
) -> tuple[EdgeChains, Int32Array]:
    """Return the points reordered by strip, and the (n, 2) indices of each segment's first and last point.

    A strip runs from its origin through the nearest other point, contains the points within
    `half_width_px` (the paper's d) of that line, and ends where no point follows within d. The next strip
    starts at its last point or, if none can start there, at the remaining point nearest to (0, 0).
    """
    if not 1 <= half_width_px <= 100:
        raise ValueError(f"half_width_px must be from 1 to 100, got {half_width_px}")
    xs, ys, strengths = chains.points.T
    edge_map = np.zeros((ys.max(initial=0) + 1, xs.max(initial=0) + 1), np.uint8)
    edge_map[ys, xs] = strengths
    origins = np.ascontiguousarray(chains.points[np.lexsort((ys, xs * xs + ys * ys)), :2])
    points = np.zeros_like(chains.points)
    index_ranges = np.empty_like(origins)
    strip_count = load_kernels().fit_strips(edge_map, origins, half_width_px, points, index_ranges)
    index_ranges = index_ranges[:strip_count]
    lengths = np.hypot(*(points[index_ranges[:, 1], :2] - points[index_ranges[:, 0], :2]).T)
    return EdgeChains(points, index_ranges[:, 1] + 1), index_ranges[lengths >= min_length_px]
