"""The grid of warps that the alignment starts from, and the penalty on a warp."""

from collections.abc import Sequence

import numpy as np

from edgerecog.arrays import Float32Array
from edgerecog.kernels.layout import (
    COARSE_DOWNSAMPLING,
    GRID_SIMD_LANES,
    GRID_Y_OFFSETS,
    QUADRATIC_X,
    SCALE,
    SHEAR,
    TOP_PADDING_ROWS,
    TRANSLATE_Y,
    WARP_TERMS,
)

# Both arrays have one element for each warp term, in the order of `edgerecog.kernels.layout`.
# The sign that a horizontal flip gives each term:
MIRROR_SIGNS = np.array([1, 1, -1, -1, 1, 1, 1, -1, -1, 1, -1, 1], np.float32)
# The penalty on each squared term. Without it, any rear can be warped into any other. Scale and the
# quadratic terms, which an oblique view needs, are penalized least.
REGULARIZATION_WEIGHTS = np.array([1, 0.5, 2, 2, 1, 1, 1, 0.4, 0.4, 1, 1, 2], np.float32) * np.float32(4e-5)
EXCLUDED_LANE_COST = 4.0  # Scores lie between −1 and 1.


def build_initial_warps(scales_px: Sequence[int], yaws_px: Sequence[int]) -> Float32Array:
    """Return a warp for each combination of scale and yaw, of shape (combinations, WARP_TERMS).

    Yaw is approximated by a shear with a quadratic x term of the opposite sign.
    """
    scales, yaws = (axis.ravel() for axis in np.meshgrid(scales_px, yaws_px))
    warps = np.zeros((len(scales), WARP_TERMS), np.float32)
    warps[:, SCALE] = scales
    warps[:, QUADRATIC_X] = -yaws
    warps[:, SHEAR] = yaws
    return warps


class SearchGrid:
    """W base warps, each tried at `GRID_Y_OFFSETS` vertical offsets, unmirrored and mirrored.

    The kernels score all variants of a base warp at once, one in each SIMD lane. The lane index is
    2 × y offset index + is_mirrored. If `is_mirrored` is given, only the lanes with that value can win.

    Attributes:
        warps: (W, GRID_SIMD_LANES, WARP_TERMS), the warp of each lane.
        costs: (W, GRID_SIMD_LANES), the penalty of each lane.
    """

    def __init__(self, base_warps: Float32Array, is_mirrored: bool | None = None) -> None:
        warps = np.empty((len(base_warps), GRID_Y_OFFSETS, 2, WARP_TERMS), np.float32)
        warps[:] = np.stack([base_warps, base_warps * MIRROR_SIGNS], 1)[:, None]
        y_offsets_px = (np.arange(GRID_Y_OFFSETS) - TOP_PADDING_ROWS) * COARSE_DOWNSAMPLING
        warps[..., TRANSLATE_Y] += y_offsets_px[:, None]
        self.warps = warps.reshape(len(base_warps), GRID_SIMD_LANES, WARP_TERMS)
        self.costs = self.warps**2 @ REGULARIZATION_WEIGHTS
        if is_mirrored is not None:
            self.costs[:, int(not is_mirrored) :: 2] = EXCLUDED_LANE_COST
