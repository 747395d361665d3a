"""Align reference descriptors to a query: a grid search, then coordinate ascent from coarse to fine.

As in directional chamfer matching, a proximity map tells for each pixel and orientation how close the
nearest query segment of similar orientation is. A pose scores the map's mean under its warped segments.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgerecog.arrays import Float32Array, Int32Array, UInt8Array
from edgerecog.kernels.layout import (
    COARSE_COLUMNS,
    COARSE_ROWS,
    FINE_COLUMNS,
    FINE_ROWS,
    HISTOGRAM_BINS,
    ORIENTATIONS,
    PADDED_ROWS,
    WARP_TERMS,
)
from edgerecog.kernels.library import load_kernels
from edgerecog.matching.search_grid import REGULARIZATION_WEIGHTS, SearchGrid, build_initial_warps


class Query:
    """A query descriptor with the histogram and the proximity maps that every comparison reuses."""

    def __init__(self, descriptor: UInt8Array) -> None:
        self.descriptor = descriptor
        self.histogram = np.empty(HISTOGRAM_BINS, np.uint8)
        self.coarse_map = np.empty((ORIENTATIONS, COARSE_ROWS, COARSE_COLUMNS), np.int8)
        self.interleaved_map = np.empty((ORIENTATIONS, COARSE_COLUMNS, PADDED_ROWS, 2), np.int8)
        self.fine_map = np.empty((ORIENTATIONS, FINE_ROWS, FINE_COLUMNS), np.int8)
        load_kernels().prepare_query(
            descriptor, self.histogram, self.coarse_map, self.interleaved_map, self.fine_map
        )


@dataclass(frozen=True, eq=False)
class Poses:
    """The alignments of N reference descriptors to one query, one for each.

    Attributes:
        is_mirrored: (N,) 1 where the descriptor is flipped horizontally, and otherwise 0.
        warps: (N, WARP_TERMS) warp coefficients, in pixels.
        scores: (N,) mean proximity minus the regularization penalty.
    """

    is_mirrored: UInt8Array
    warps: Float32Array
    scores: Float32Array

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: NDArray[np.integer]) -> "Poses":
        return Poses(self.is_mirrored[rows], self.warps[rows], self.scores[rows])

    def concatenate(self, other: "Poses") -> "Poses":
        """Return these poses followed by those of `other`."""
        return Poses(
            np.concatenate([self.is_mirrored, other.is_mirrored]),
            np.concatenate([self.warps, other.warps]),
            np.concatenate([self.scores, other.scores]),
        )


class AlignmentStage(NamedTuple):
    """The cost of one stage.

    Attributes:
        point_count: How many points are sampled from a descriptor.
        max_pose_count: How many poses of a descriptor the stage passes on.
        max_deficit: A pose is not passed on if its score is further than this below the best.
    """

    point_count: int
    max_pose_count: int = 1
    max_deficit: float = 0.0


def build_coordinate_steps(terms: Iterable[int], *step_sizes_px: int) -> Int32Array:
    """Return a coordinate ascent schedule: rows of (warp term, step), with all `terms` at each step size."""
    steps = [(term, step_px) for step_px in step_sizes_px for term in terms]
    return np.array(steps, np.int32).reshape(-1, 2)


# The grid, the coarse map and the fine map. The coarse map often misranks two similar poses.
STAGES = (AlignmentStage(256, 3, 0.03), AlignmentStage(256, 2, 0.02), AlignmentStage(512))
COARSE_STEPS = build_coordinate_steps(range(WARP_TERMS), 6, 3)
FINE_STEPS = build_coordinate_steps(range(WARP_TERMS), 2, 1)


class Aligner:
    """Refines the best points of `grid` by `coarse_steps` and then by `fine_steps`."""

    def __init__(
        self, grid: SearchGrid, coarse_steps: Int32Array = COARSE_STEPS, fine_steps: Int32Array = FINE_STEPS
    ) -> None:
        self._grid = grid
        self._stages = np.array(STAGES, np.float32)
        self._coarse_steps = coarse_steps
        self._fine_steps = fine_steps

    def compute_grid_scores(self, query: Query, descriptors: UInt8Array) -> Float32Array:
        """Return each descriptor's best score on the grid, which is a cheap estimate of its alignment."""
        scores = np.empty(len(descriptors), np.float32)
        load_kernels().search_grid(
            descriptors,
            query.interleaved_map,
            STAGES[0].point_count,
            self._grid.warps,
            self._grid.costs,
            scores,
        )
        return scores

    def align_descriptors(self, query: Query, descriptors: UInt8Array) -> Poses:
        """Return the best pose of each of `descriptors`."""
        count = len(descriptors)
        poses = Poses(
            np.empty(count, np.uint8), np.empty((count, WARP_TERMS), np.float32), np.empty(count, np.float32)
        )
        load_kernels().align_descriptors(
            descriptors,
            query.interleaved_map,
            query.coarse_map,
            query.fine_map,
            self._grid.warps,
            self._grid.costs,
            self._stages,
            self._coarse_steps,
            self._fine_steps,
            REGULARIZATION_WEIGHTS,
            poses.is_mirrored,
            poses.warps,
            poses.scores,
        )
        return poses


# Horizontal segments converge to the wrong neighbor unless the search starts at many scales and y offsets.
INITIAL_WARPS = build_initial_warps(scales_px=(-16, -8, 0, 8, 16, 28), yaws_px=(-14, 0, 14))
DEFAULT_ALIGNER = Aligner(SearchGrid(INITIAL_WARPS))
ALIGNER_BY_MIRRORING = {
    is_mirrored: Aligner(SearchGrid(INITIAL_WARPS, is_mirrored)) for is_mirrored in (False, True)
}
