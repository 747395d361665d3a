"""The seven types of pairwise geometric histogram (PGH), and their Bhattacharyya matching.

This module implements sections 1 and 2 of the PGH paper, on the construction and completeness of these
histograms: British Machine Vision Conference (BMVC) 1994, doi:10.5244/C.8.7. That paper builds on
A. C. Evans, N. A. Thacker and J. E. W. Mayhew, "The Use of Geometric Histograms for Model-Based Object
Recognition", Proc. 4th BMVC, Guildford, 1993, pp. 429–438.
"""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from edgerecog.arrays import Float32Array, UInt8Array
from edgerecog.features.segment_arrays import build_segment_array
from edgerecog.kernels.layout import LIGHTNESS
from edgerecog.kernels.library import load_kernels
from edgerecog.matching.shortlist import compute_bhattacharyya
from edgerecog.shape.segments import validate_segments

HistogramType = Literal["i", "ii", "iii", "iv", "v", "vi", "vii"]
TYPES: tuple[HistogramType, ...] = get_args(HistogramType)
DIRECTED_TYPES = ("i", "iii", "v")  # These depend on the direction assigned to the reference line.
MAX_QUANTIZED_NORM = 40_000  # Its square fits in the kernel's 32-bit sums.


@dataclass(frozen=True)
class Binning:
    """The axes of a histogram, and the error model of its entries.

    `angles` bins cover 180°, and `distances` bins cover −`reach_px` to `reach_px`; both counts are even.
    `tolerance_ratio` is the λ with which the lines were fitted. `blur_px` is the width of the box
    function that distances are convolved with, by default one bin.
    """

    angles: int = 32
    distances: int = 32
    reach_px: float = 128.0
    tolerance_ratio: float = 0.01
    blur_px: float | None = None

    def __post_init__(self) -> None:
        for name, bin_count in {"angles": self.angles, "distances": self.distances}.items():
            if bin_count < 2 or bin_count % 2:
                raise ValueError(f"{name} must be even and at least 2, got {bin_count}")
        if not 0 < self.reach_px < math.inf:
            raise ValueError(f"reach_px must be positive and finite, got {self.reach_px}")
        if self.blur_px is not None and not 0 <= self.blur_px < math.inf:
            raise ValueError(f"blur_px must be finite and at least 0, got {self.blur_px}")
        if not 0 <= self.spread_deg <= 90:
            raise ValueError(f"tolerance_ratio must be from 0 to π/8, got {self.tolerance_ratio}")

    @property
    def bin_px(self) -> float:
        """The width of a distance bin."""
        return 2 * self.reach_px / self.distances

    @property
    def spread_deg(self) -> float:
        """δθ = 4λ: the maximum angle between an edge and the line that approximates it."""
        return math.degrees(4 * self.tolerance_ratio)


@dataclass(frozen=True, eq=False)
class HistogramSet:
    """The histograms of a set of segments.

    `bins` is (lines, columns, angles, distances), with the columns of the paper's figure 4. Angles increase
    clockwise from the reference line, with y pointing down, and distances from its left to its right.
    Types (vi) and (vii) have half the distance bins, and type (vii) also half the angle bins.
    """

    segments: Float32Array
    kind: HistogramType
    binning: Binning
    bins: Float32Array


def pairwise_histograms(
    segments: ArrayLike,
    kind: HistogramType = "iii",
    binning: Binning | None = None,
    contrast: ArrayLike | None = None,
) -> HistogramSet:
    """Return one histogram for each segment, with an entry for every segment including itself.

    `segments` is (n, 4) rows of x0, y0, x1, y1; the assigned direction is from (x0, y0) to (x1, y1).
    `contrast`, which only types (i) and (ii) use, is negative for each segment that is lighter on its
    left. By default, every segment is lighter on its right.
    """
    if kind not in TYPES:
        raise ValueError(f"kind must be one of {', '.join(TYPES)}, got {kind!r}")
    endpoints = validate_segments(segments)
    binning = binning or Binning()
    segment_array = build_segment_array(endpoints)
    segment_array[LIGHTNESS] = 1 if contrast is None else contrast
    direction_count = 1 if kind in ("v", "vii") else 2
    contrast_count = 2 if kind in ("i", "ii") else 1
    bins = np.zeros(
        (len(endpoints), direction_count, contrast_count, binning.angles, binning.distances), np.float32
    )
    blur_px = binning.bin_px if binning.blur_px is None else binning.blur_px
    load_kernels().compute_pairwise_histograms(
        segment_array, binning.spread_deg, binning.bin_px, blur_px, bins
    )

    if kind in ("ii", "iv", "vi"):  # Reverse the reference line where it points toward the intersection.
        bins = bins[:, :1] + bins[:, 1:, ..., ::-1]
    if kind in ("vi", "vii"):  # Reflect the reference line's left side onto its right side.
        half = binning.distances // 2
        bins = bins[..., half:] + bins[..., ::-1, half - 1 :: -1]
    if kind == "vii":  # Identify the angles θ and 180° − θ.
        half = binning.angles // 2
        bins = bins[..., :half, :] + bins[..., : half - 1 : -1, :]
    column_count = bins.shape[1] * bins.shape[2]
    return HistogramSet(endpoints, kind, binning, bins.reshape(len(endpoints), column_count, *bins.shape[3:]))


def reverse_reference_direction(histograms: HistogramSet) -> Float32Array:
    """Return the bins that each reference line would have with the opposite assigned direction."""
    bins = histograms.bins
    if histograms.kind not in DIRECTED_TYPES:
        return bins
    return np.roll(bins[..., ::-1], bins.shape[1] // 2, axis=1)


def quantize_square_roots(bins: Float32Array) -> tuple[UInt8Array, Float32Array]:
    """Return each histogram's flattened square roots as bytes, and the factor that gives them unit norm."""
    roots = np.sqrt(np.maximum(bins.reshape(len(bins), math.prod(bins.shape[1:])), 0))
    step = np.maximum(roots.max(1) / 255, np.linalg.norm(roots, axis=1) / MAX_QUANTIZED_NORM)
    quantized = np.rint(roots / np.maximum(step, 1e-20)[:, None])
    return quantized.astype(np.uint8), 1 / np.maximum(np.linalg.norm(quantized, axis=1), 1)


def coefficients(a: HistogramSet, b: HistogramSet) -> Float32Array:
    """Return the Bhattacharyya coefficient Σ √(p·q), from 0 to 1, of every pair of histograms.

    The shape is (lines of `a`, lines of `b`, 2). The last axis is `b`'s line as given, then reversed.
    """
    if (a.kind, a.bins.shape[1:]) != (b.kind, b.bins.shape[1:]):
        raise ValueError(
            "a and b must have the same histogram type and shape, "
            f"got ({a.kind}) {a.bins.shape[1:]} and ({b.kind}) {b.bins.shape[1:]}"
        )
    a_roots, a_scales = quantize_square_roots(a.bins)
    result = np.empty((len(a.bins), len(b.bins), 2), np.float32)
    for direction, b_bins in enumerate((b.bins, reverse_reference_direction(b))):
        b_roots, b_scales = quantize_square_roots(b_bins)
        for line, roots in enumerate(a_roots):
            result[line, :, direction] = compute_bhattacharyya(b_roots, roots) * b_scales * a_scales[line]
    return np.minimum(result, 1)


def _average_by_length(values: Float32Array, segments: Float32Array) -> np.floating:
    return np.average(values, weights=np.hypot(*(segments[:, 2:] - segments[:, :2]).T))


def set_similarity(a: HistogramSet, b: HistogramSet) -> float:
    """Return the similarity of two sets, from 0 to 1; it is 0 if either is empty.

    Each line's best coefficient in the other set is averaged by length, and then over both sets.
    """
    similarities = coefficients(a, b).max(2)
    if not similarities.size:
        return 0.0
    forward = _average_by_length(similarities.max(1), a.segments)
    backward = _average_by_length(similarities.max(0), b.segments)
    return float(np.mean([forward, backward]))
