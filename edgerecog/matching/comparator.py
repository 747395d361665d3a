"""Compare one view of a query with the same view of many reference vehicles."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from edgerecog.arrays import Float32Array, UInt8Array
from edgerecog.features.descriptor import unpack_segments
from edgerecog.features.views import View, unpack_views
from edgerecog.matching.alignment import ALIGNER_BY_MIRRORING, DEFAULT_ALIGNER, Poses, Query
from edgerecog.matching.scoring import Tuning


class Comparator:
    """Scores reference `descriptors`, of shape (N, DESCRIPTOR_BYTES), against one query descriptor.

    Each row of a result depends only on the corresponding reference. No score is Z-normalized.
    """

    def __init__(self, descriptor: UInt8Array) -> None:
        self.descriptor = descriptor

    @cached_property
    def query(self) -> Query:
        """The descriptor's histogram and proximity maps."""
        return Query(self.descriptor)

    def compute_grid_scores(self, descriptors: UInt8Array) -> Float32Array:
        """Return each reference's best score in the coarse grid search."""
        return DEFAULT_ALIGNER.compute_grid_scores(self.query, descriptors)

    def align_references(self, descriptors: UInt8Array) -> Poses:
        """Return each reference's best pose, mirrored or not."""
        return DEFAULT_ALIGNER.align_descriptors(self.query, descriptors)

    def compute_scores(self, descriptors: UInt8Array, poses: Poses, tuning: Tuning) -> Float32Array:
        """Return the final score of each reference at its pose from `align_references`."""
        return tuning.compute_scores(self.descriptor, descriptors, poses)

    def compute_flipped_scores(self, descriptors: UInt8Array, poses: Poses, tuning: Tuning) -> Float32Array:
        """Return the final scores after aligning each reference in the mirroring opposite to its pose's.

        A vehicle is symmetric and matches in both mirrorings. A boom, a shadow or a road marking that
        both images share matches in only one.
        """
        scores = np.empty(len(descriptors), np.float32)
        for is_mirrored in set(poses.is_mirrored.tolist()):
            rows = np.flatnonzero(poses.is_mirrored == is_mirrored)
            flipped_poses = ALIGNER_BY_MIRRORING[not is_mirrored].align_descriptors(
                self.query, descriptors[rows]
            )
            scores[rows] = tuning.compute_scores(self.descriptor, descriptors[rows], flipped_poses)
        return scores

    def compute_reverse_scores(self, descriptors: UInt8Array, poses: Poses, tuning: Tuning) -> Float32Array:
        """Return the final scores after aligning the query to each reference, in its pose's mirroring."""
        own = self.descriptor[None]
        scores = np.empty(len(descriptors), np.float32)
        for row, (descriptor, is_mirrored) in enumerate(zip(descriptors, poses.is_mirrored, strict=True)):
            reverse_poses = ALIGNER_BY_MIRRORING[bool(is_mirrored)].align_descriptors(Query(descriptor), own)
            scores[row] = tuning.compute_scores(descriptor, own, reverse_poses)[0]
        return scores


class VehicleQuery:
    """The comparators for all views of one vehicle.

    `plate_views` has one descriptor for each crop hypothesis, the most likely first.
    `describe_tail_lights` returns the body and lights views; it is called only if they are needed.
    """

    def __init__(
        self,
        plate_views: Sequence[UInt8Array],
        describe_tail_lights: Callable[[], UInt8Array],
        comparator_type: type[Comparator] = Comparator,
    ) -> None:
        self.hypotheses = [comparator_type(descriptor) for descriptor in plate_views]
        self._describe_tail_lights = describe_tail_lights
        self._comparator_type = comparator_type

    @classmethod
    def from_record(
        cls,
        record: UInt8Array,
        alternative_views: Sequence[UInt8Array] = (),
        comparator_type: type[Comparator] = Comparator,
    ) -> "VehicleQuery":
        """Return the query for a packed `record`, with the plate views of any further crop hypotheses."""
        views = unpack_views(record)
        return cls([views[View.PLATE], *alternative_views], lambda: views[View.BODY :], comparator_type)

    @cached_property
    def tail_lights(self) -> tuple[Comparator, Comparator] | None:
        """The comparators of the body and lights views, or None if the vehicle shows no tail lights."""
        body, lights = self._describe_tail_lights()
        if not len(unpack_segments(lights)):
            return None
        return self._comparator_type(body), self._comparator_type(lights)
