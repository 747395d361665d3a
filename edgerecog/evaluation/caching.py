"""Reuse pairwise results when one query is matched against many galleries that share entries."""

from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np

from edgerecog.arrays import Float32Array, Int32Array, UInt8Array
from edgerecog.matching.alignment import Poses
from edgerecog.matching.comparator import Comparator
from edgerecog.matching.scoring import Tuning


class CachingComparator(Comparator):
    """A `Comparator` that computes each result once for each distinct reference descriptor."""

    def __init__(self, descriptor: UInt8Array) -> None:
        super().__init__(descriptor)
        self._caches: dict[Hashable, dict[int, Float32Array]] = defaultdict(dict)

    def compute_grid_scores(self, descriptors: UInt8Array) -> Float32Array:
        compute = super().compute_grid_scores
        return self._look_up("grid", descriptors, lambda rows: compute(descriptors[rows]))

    def align_references(self, descriptors: UInt8Array) -> Poses:
        align = super().align_references

        def compute_pose_rows(rows: Int32Array) -> Float32Array:
            poses = align(descriptors[rows])
            return np.column_stack([poses.is_mirrored, poses.scores, poses.warps])

        table = self._look_up("pose", descriptors, compute_pose_rows)
        return Poses(table[:, 0].astype(np.uint8), table[:, 2:].copy(), table[:, 1].copy())

    def compute_scores(self, descriptors: UInt8Array, poses: Poses, tuning: Tuning) -> Float32Array:
        return self._look_up_scores(super().compute_scores, descriptors, poses, tuning)

    def compute_flipped_scores(self, descriptors: UInt8Array, poses: Poses, tuning: Tuning) -> Float32Array:
        return self._look_up_scores(super().compute_flipped_scores, descriptors, poses, tuning)

    def compute_reverse_scores(self, descriptors: UInt8Array, poses: Poses, tuning: Tuning) -> Float32Array:
        return self._look_up_scores(super().compute_reverse_scores, descriptors, poses, tuning)

    def _look_up_scores(
        self,
        method: Callable[[UInt8Array, Poses, Tuning], Float32Array],
        descriptors: UInt8Array,
        poses: Poses,
        tuning: Tuning,
    ) -> Float32Array:
        def compute_rows(rows: Int32Array) -> Float32Array:
            return method(descriptors[rows], poses[rows], tuning)

        return self._look_up((method.__name__, tuning), descriptors, compute_rows)

    def _look_up(
        self, cache_name: Hashable, descriptors: UInt8Array, compute: Callable[[Int32Array], Float32Array]
    ) -> Float32Array:
        """Return one result for each of `descriptors`. `compute` gets the rows that are not cached yet."""
        cache = self._caches[cache_name]
        keys = [hash(descriptor.tobytes()) for descriptor in descriptors]
        missing_rows = [row for row, key in enumerate(keys) if key not in cache]
        if missing_rows:
            results = compute(np.array(missing_rows, np.int32))
            cache.update(zip((keys[row] for row in missing_rows), results, strict=True))
        return np.array([cache[key] for key in keys], np.float32)
