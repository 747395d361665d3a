"""Compare each segment fitter and histogram type as a prefilter.

python -m tools.evaluation.prefilters DATA [--set NAME] [--half HALF]

Each figure is the percentage of one-shot queries whose label comes first, or among the first eight.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from edgerecog.arrays import Float32Array, UInt8Array
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.evaluation.protocols import Sample, draw_one_shot_galleries, evaluate_samples
from edgerecog.features import descriptor
from edgerecog.features.edges import STRONG_EDGE_THRESHOLD, detect_edges
from edgerecog.features.histogram import compute_histogram
from edgerecog.features.segment_arrays import extract_subsegments
from edgerecog.features.segment_fitting import link_edges
from edgerecog.features.views import View, pack_views, unpack_view
from edgerecog.gallery import Entry
from edgerecog.imaging.crop import Crop
from edgerecog.imaging.photos import read_photo
from edgerecog.kernels.layout import ANCHOR_X_PX, SEGMENT_BYTES
from edgerecog.matching.cohort import load_cohort
from edgerecog.recognition.extraction import extract_features
from edgerecog.recognition.templates import complete_template
from edgerecog.shape import Binning, HistogramSet, coefficients, pairwise_histograms
from edgerecog.shape.pairwise import TYPES, HistogramType
from edgerecog.shape.segments import Fitter, fit_index_ranges
from tools.evaluation import datasets
from tools.evaluation.rears import HALVES, create_parser

FitterArguments = tuple[Fitter, float | None, float]  # The fitter, `tolerance_px` and `tolerance_ratio`.
FITTERS: dict[str, FitterArguments] = {
    "split, 1 px": ("split", None, 0.0),
    "split, λ = 0.03": ("split", 1.0, 0.03),
    "strip": ("strip", None, 0.0),
}
BINNING = Binning(8, 16, 128, 0.03)
REFERENCE_COUNT = 48  # This many of the highest-weighted segments each get a histogram.
MAX_MIDPOINT_DISTANCE_PX = 32
RANKS = (1, 8)

Comparison = tuple[Float32Array, int, int]
"""Similarities of shape (queries, entries), the bytes of an entry, and the multiply-adds for one pair."""


def compute_descriptor_with_fitter(fitter: FitterArguments, crop: Crop) -> UInt8Array:
    """Return the descriptor of `crop` as recognition computes it, but with another segment fitter."""
    chains, index_ranges = fit_index_ranges(
        link_edges(detect_edges(crop.image, crop.mask).strength, STRONG_EDGE_THRESHOLD), *fitter
    )
    with patch.multiple(descriptor, link_edges=lambda *_: chains, split_chains=lambda _: index_ranges):
        return descriptor.compute_descriptor(crop.image, crop.mask)


def compute_directed_histograms(
    record: UInt8Array, kind: HistogramType, mirrored: bool = False
) -> HistogramSet:
    """Return histograms with every segment directed rightward or downward, so that they can be pooled."""
    segments = descriptor.unpack_segments(record)
    contrast = record[5::SEGMENT_BYTES][: len(segments)] - 127.5
    if mirrored:
        segments[:, ::2] = 2 * ANCHOR_X_PX - segments[:, ::2]
        contrast = -contrast
    is_reversed = (segments[:, 2:] - segments[:, :2]).sum(1) < 0
    segments = np.where(is_reversed[:, None], segments[:, [2, 3, 0, 1]], segments)
    return pairwise_histograms(segments, kind, BINNING, np.where(is_reversed, -contrast, contrast))


def compare_centered(
    compute_roots: Callable[..., NDArray[Any]],
    records: Sequence[UInt8Array],
    mirrorings: list[dict[str, bool]],
) -> Comparison:
    """Compare as the shortlist does: by the cosine of square-rooted bins, centered on the cohort's mean."""
    mean_roots = np.mean(
        [compute_roots(record) for record in unpack_view(load_cohort().descriptors[:64], View.PLATE)], 0
    )
    rows = (
        np.array([[compute_roots(record, **mirroring) for record in records] for mirroring in mirrorings])
        - mean_roots
    )
    rows /= np.linalg.norm(rows, axis=2, keepdims=True)
    return (rows @ rows[0].T).max(0), mean_roots.size, len(mirrorings) * mean_roots.size


def compare_plate_histograms(records: Sequence[UInt8Array]) -> Comparison:
    return compare_centered(lambda record: compute_histogram(extract_subsegments(record)), records, [{}])


def compare_pooled_histograms(kind: HistogramType, records: Sequence[UInt8Array]) -> Comparison:
    def compute_roots(record: UInt8Array, mirrored: bool = False) -> Float32Array:
        bins = np.maximum(compute_directed_histograms(record, kind, mirrored).bins.sum(0).ravel(), 0)
        return np.sqrt(bins / bins.sum())

    return compare_centered(compute_roots, records, [{}, {"mirrored": True}])


def compare_per_segment(kind: HistogramType, records: Sequence[UInt8Array]) -> Comparison:
    """Average each segment's best coefficient among the other descriptor's nearby segments, both ways."""

    def concatenate_histograms(mirrored: bool) -> HistogramSet:
        group = [compute_directed_histograms(record, kind, mirrored) for record in records]
        rows = [np.arange(REFERENCE_COUNT) % len(histogram_set.bins) for histogram_set in group]
        segments = np.concatenate(
            [histogram_set.segments[indices] for histogram_set, indices in zip(group, rows, strict=True)]
        )
        bins = np.concatenate(
            [histogram_set.bins[indices] for histogram_set, indices in zip(group, rows, strict=True)]
        )
        return replace(group[0], segments=segments, bins=bins)

    def compute_midpoints(histograms: HistogramSet) -> np.ndarray:
        return histograms.segments @ np.array([0.5, 0.5j, 0.5, 0.5j], np.complex64)

    entries = concatenate_histograms(False)
    mirrorings = []
    for queries in (entries, concatenate_histograms(True)):
        is_near = (
            abs(compute_midpoints(queries)[:, None] - compute_midpoints(entries)) < MAX_MIDPOINT_DISTANCE_PX
        )
        directed_coefficients = coefficients(queries, entries)
        similarities = (
            np.maximum(directed_coefficients[..., 0], directed_coefficients[..., 1]) * is_near
        ).reshape((len(records), REFERENCE_COUNT) * 2)
        mirrorings.append(similarities.max(3).mean(1) + similarities.max(1).mean(2))
    size = REFERENCE_COUNT * entries.bins[0].size
    return np.max(mirrorings, 0), size, round(2 * is_near.mean() * REFERENCE_COUNT * size)


def format_recalls(similarities: np.ndarray, samples: list[Sample]) -> str:
    """Return the percentage of one-shot queries whose label is within each of `RANKS`."""
    indices_by_sample = {sample: index for index, sample in enumerate(samples)}
    ranks = []
    for draw in draw_one_shot_galleries(samples):
        index_by_label = {entry.label: index for index, entry in enumerate(draw)}
        for query in set(samples) - set(draw):
            row = similarities[indices_by_sample[query], [indices_by_sample[entry] for entry in draw]]
            ranks.append((row >= row[index_by_label[query.label]]).sum())
    return " / ".join(datasets.format_percent(rank <= max_rank for rank in ranks) for max_rank in RANKS)


def measure_prefilters(crops: list[tuple[Sample, Crop]]) -> Iterator[tuple[str, ...]]:
    """Yield the table's rows, with one column for each of `FITTERS`."""
    samples = [sample for sample, _ in crops]
    records = []
    times = []
    for fitter in FITTERS.values():
        records.append([compute_descriptor_with_fitter(fitter, crop) for _, crop in crops])
        chains = [
            link_edges(detect_edges(crop.image, crop.mask).strength, STRONG_EDGE_THRESHOLD)
            for _, crop in crops
        ]
        start = time.process_time()
        count = sum(len(fit_index_ranges(group, *fitter)[1]) for group in chains)
        times.append(f"{count / len(crops):.0f} in {(time.process_time() - start) / len(crops) * 1e3:.2f} ms")
    yield "Segments of a rear", "", "", *times
    methods: dict[str, Callable[[Sequence[UInt8Array]], Comparison]] = {
        "The plate's axes (shipped)": compare_plate_histograms,
        **{f"({kind}), pooled": partial(compare_pooled_histograms, kind) for kind in TYPES},
        **{f"({kind}), line by line": partial(compare_per_segment, kind) for kind in TYPES},
    }
    for name, method in methods.items():
        results = [method(group) for group in records]
        yield (
            name,
            *(f"{cost:,}" for cost in results[0][1:]),
            *(format_recalls(result[0], samples) for result in results),
        )
    entry = Entry("", "", b"", False, (), b"")
    accuracies = []
    for group in records:
        views = np.zeros((len(group), len(View), len(group[0])), np.uint8)
        views[:, View.PLATE] = group
        rows = [
            complete_template(entry._replace(label=sample.label or ""), record)
            for sample, record in zip(samples, pack_views(views), strict=True)
        ]
        trials = evaluate_samples(
            [replace(sample, template=row) for sample, row in zip(samples, rows, strict=True)]
        ).one_shot
        accuracies.append(datasets.format_percent(trial.is_correct() for trial in trials))
    yield "Top-1 of the recognizer, without tail-light views", "", "", *accuracies


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--set", default="rear-eu", help="which set of photos")
    parser.add_argument("--half", choices=HALVES, default="all")
    options = parser.parse_args()
    crops = [
        (Sample(file, label, None), features.crop)
        for label, files in datasets.list_photos(options.data, options.set, HALVES[options.half]).items()
        for file in files
        if (features := extract_features(read_photo(file).picture, get_thread_detector()))
    ]
    datasets.print_table(("Histogram", "Bytes", "Multiply-adds", *FITTERS), measure_prefilters(crops))


if __name__ == "__main__":
    main()
