"""LHD′: the line segment Hausdorff distance with a disparity term.

"The LHD paper" in this project is the study that applies Gao and Leung's line segment Hausdorff
distance (LHD), first used for face recognition, to make and model recognition from the rear, extending
Dlagnekov's work. Its section 3 defines LHD′:

- h(A, B) is the length-weighted mean distance from each segment of A to the nearest segment of B.
- R(A, B) is the fraction of A's segments with a segment of B in their similarity neighborhood.
- LHD′ = √(LHD² + (Wn · D)²), with LHD = max(h(A, B), h(B, A)) and D = 1 − (R(A, B) + R(B, A)) / 2.

docs/method.md lists where the recognizer departs from the paper.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from edgerecog.arrays import Float32Array, UInt8Array
from edgerecog.kernels.library import load_kernels
from edgerecog.matching.alignment import Poses


@dataclass(frozen=True)
class LhdSettings:
    """The paper's four parameters, and three extensions that are off by default.

    Attributes:
        w: W, the weight of the angle distance.
        wn: Wn, the weight of the disparity D.
        np_px: Np, the position radius of the similarity neighborhood.
        na_deg: Na, the angle radius of the similarity neighborhood.
        cap_px: The maximum distance of one segment, which limits the effect of a sticker or a reflection.
        polarity_px: The distance added, in quadrature, between segments of opposite color gradient.
        mean_share: Interpolates from the larger directed distance (0) to the mean of both (1).
    """

    w: float = 60.0
    wn: float = 12.0
    np_px: float = 6.0
    na_deg: float = 20.0
    cap_px: float = 1e9
    polarity_px: float = 0.0
    mean_share: float = 0.0

    @cached_property
    def packed(self) -> Float32Array:
        """The fields, in order, as the kernels read them."""
        return np.array([getattr(self, field.name) for field in fields(LhdSettings)], np.float32)


def find_nearest_segments(
    segments_a: Float32Array, segments_b: Float32Array, settings: LhdSettings
) -> tuple[Float32Array, Float32Array]:
    """Return, for each of two segment arrays, the squared distances from its segments to the other array.

    Each result has shape (2, segments). Row 0 is for the nearest segment. Row 1 is the smallest
    endpoint distance among the segments within `settings.na_deg`.
    """
    nearest_a = np.empty((2, segments_a.shape[1]), np.float32)
    nearest_b = np.empty((2, segments_b.shape[1]), np.float32)
    load_kernels().find_nearest_segments(segments_a, segments_b, settings.packed, nearest_a, nearest_b)
    return nearest_a, nearest_b


def compute_weighted_lhd(segments_a: Float32Array, segments_b: Float32Array, settings: LhdSettings) -> float:
    """Return LHD′ over all segment pairs, using the segments' weights. It is infinite for an empty array."""
    if not segments_a.size or not segments_b.size:
        return math.inf
    nearest_a, nearest_b = find_nearest_segments(segments_a, segments_b, settings)
    directed_terms = np.empty((2, 2), np.float32)
    kernels = load_kernels()
    for direction, (segments, nearest) in enumerate([(segments_a, nearest_a), (segments_b, nearest_b)]):
        segment_count = segments.shape[1]
        kernels.compute_directed_distance(
            segments, nearest, segment_count, settings.packed, directed_terms[direction]
        )
    return kernels.combine_directed_distances(directed_terms, settings.packed)


def compute_lhd_batch(
    query_descriptor: UInt8Array, descriptors: UInt8Array, poses: Poses, settings: LhdSettings
) -> Float32Array:
    """Return LHD′ between the query and each of `poses`, over the area that is visible in both crops."""
    distances = np.empty(len(poses), np.float32)
    load_kernels().compute_lhd_batch(
        query_descriptor,
        descriptors,
        poses.is_mirrored,
        poses.warps,
        settings.packed,
        distances,
    )
    return distances
