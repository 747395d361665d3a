"""The line segment Hausdorff distance (LHD) and LHD′, exactly as section 3 of the LHD paper defines them.

The LHD paper is a study of vehicle make and model recognition from rear views. It extends Dlagnekov's
SIFT-based system with the distance that Gao and Leung developed for face recognition. Its section 2
is the strip fitter and its section 4 the results. The available text has no title, authors or DOI.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from edgerecog.arrays import Float32Array
from edgerecog.features.segment_arrays import build_segment_array
from edgerecog.kernels.layout import HALF_LENGTH
from edgerecog.matching.hausdorff import LhdSettings, find_nearest_segments
from edgerecog.shape.segments import validate_segments

RELATIVE_TOLERANCE = 1e-5  # Keeps an endpoint at exactly Np inside the neighborhood despite rounding.


@dataclass(frozen=True)
class LineDistance:
    """The paper's quantities for a model set M and a test set T. Each pair holds M's value, then T's.

    `directed` is h(M, T) and h(T, M) in pixels. `confidence` is the ratio R of lines that have a
    neighbor in the other set. `wn` is the weight Wn of the disparity.
    """

    directed: tuple[float, float]
    confidence: tuple[float, float]
    wn: float

    @property
    def lhd(self) -> float:
        """The LHD: the larger directed distance."""
        return max(self.directed)

    @property
    def disparity(self) -> float:
        """The number disparity Dn, from 0 to 1."""
        return 1 - sum(self.confidence) / 2

    @property
    def lhd_prime(self) -> float:
        """LHD′ = √(LHD² + (Wn · Dn)²)."""
        return math.hypot(self.lhd, self.wn * self.disparity)


def _summarize_direction(segments: Float32Array, nearest: Float32Array, np_px: float) -> tuple[float, float]:
    """Return h and R of one set, from its result of `find_nearest_segments`."""
    squared_distances, squared_endpoint_distances = nearest
    directed_distance = segments[HALF_LENGTH] @ np.sqrt(squared_distances) / segments[HALF_LENGTH].sum()
    has_neighbor = squared_endpoint_distances <= np_px**2 * (1 + RELATIVE_TOLERANCE)
    return float(directed_distance), float(np.count_nonzero(has_neighbor) / len(has_neighbor))


def compare_segment_arrays(model: Float32Array, test: Float32Array, settings: LhdSettings) -> LineDistance:
    """Return the distance between two segment arrays.

    R counts lines as the paper does, whereas the recognizer's `compute_directed_distance` weights them.
    """
    if not model.size or not test.size:
        return LineDistance((math.inf, math.inf), (0.0, 0.0), settings.wn)
    model_nearest, test_nearest = find_nearest_segments(model, test, settings)
    forward, model_confidence = _summarize_direction(model, model_nearest, settings.np_px)
    backward, test_confidence = _summarize_direction(test, test_nearest, settings.np_px)
    return LineDistance((forward, backward), (model_confidence, test_confidence), settings.wn)


def line_distance(
    model: ArrayLike,
    test: ArrayLike,
    *,
    w: float = LhdSettings.w,
    wn: float = LhdSettings.wn,
    np_px: float = LhdSettings.np_px,
    na_deg: float = LhdSettings.na_deg,
) -> LineDistance:
    """Return the distance between two sets of segments, each (n, 4) rows of x0, y0, x1, y1.

    An angle difference of θ degrees costs θ² / `w` pixels, and `wn` weights the disparity. Two segments
    are neighbors if their endpoints are within `np_px` and their angles within `na_deg`. Of two equally
    long segments, the test segment is the one rotated. The distance to an empty set is infinite.
    """
    if not w > 0:
        raise ValueError(f"w must be positive, got {w}")
    for name, value in {"wn": wn, "np_px": np_px, "na_deg": na_deg}.items():
        if not value >= 0:
            raise ValueError(f"{name} must be at least 0, got {value}")
    model_segments = build_segment_array(validate_segments(model))
    test_segments = build_segment_array(validate_segments(test))
    return compare_segment_arrays(model_segments, test_segments, LhdSettings(w, wn, np_px, na_deg))
