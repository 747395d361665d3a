"""The seven histogram types: their entries, invariances and Bhattacharyya matching."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgerecog.kernels.library import load_kernels
from edgerecog.shape import Binning, Location, coefficients, pairwise_histograms, set_similarity
from edgerecog.shape.pairwise import TYPES, reverse_reference_direction
from tests.shape import paper_reference
from tests.shape.paper_reference import generate_segments

BINNING = Binning(16, 32, 160, 0.02)
seeds = st.integers(0, 10**6)


def compute_bins(lines, kind, contrast=None):
    return pairwise_histograms(lines, kind, BINNING, contrast).bins


def compute_total_variation(a, b):
    """Return the total variation distance between two histograms, from 0 to 1."""
    return np.abs(a / a.sum() - b / b.sum()).sum() / 2


def test_histogram_entry_is_product_of_triangle_trapezoid_and_lengths():
    # Bins of 15° and 2 px. δθ = 15°, so the triangle about 90° spans four bins: ⅛, ⅜, ⅜, ⅛.
    # The line runs from 2 to 6 px; a 2 px box filter moves 1/16 of it past each end.
    binning = Binning(12, 8, 8, np.radians(15) / 4)
    entry = pairwise_histograms([[0, 0, 10, 0], [20, 2, 20, 6]], "v", binning).bins[0, 0, 4:8, 4:]
    assert entry == pytest.approx(10 * 4 * np.outer([1, 3, 3, 1], [1, 7, 7, 1]) / 8 / 16, abs=1e-3)


@given(seeds, st.sampled_from([-1, 1]))
@settings(max_examples=12)
def test_histogram_entry_matches_reference(seed, contrast):
    reference, line = generate_segments(seed, 2, 40)
    binning = Binning(8, 16, 80, 0.06)
    self_entry = pairwise_histograms([reference], "i", binning).bins[0]
    entry = pairwise_histograms([reference, line], "i", binning, [1, contrast]).bins[0] - self_entry
    expected = paper_reference.sample_histogram_entry(reference, line, contrast, binning)
    assert np.abs(entry - expected).sum() < 0.02 * expected.sum()


@pytest.mark.parametrize("kind", TYPES)
@given(seeds, st.floats(0.1, 0.9))
def test_histograms_after_splitting_line_are_unchanged(kind, seed, fraction):
    lines = generate_segments(seed)
    start, end = lines[0].reshape(2, 2)
    split_point = start + fraction * (end - start)
    original_bins = compute_bins(lines, kind)
    split_bins = compute_bins([[*start, *split_point], [*split_point, *end], *lines[1:]], kind)
    merged_bins = np.concatenate([split_bins[:1] + split_bins[1:2], split_bins[2:]])
    assert np.abs(merged_bins - original_bins).sum() < 1e-3 * original_bins.sum()


# Each transform returns the new lines and their contrast.
TRANSFORMS = {
    "scale": lambda lines, rng: (lines * rng.uniform(1.3, 1.5), 1),
    "rotation": lambda lines, rng: (Location(0, 0, rng.uniform(0, 360), 1).place(lines), 1),
    "translation": lambda lines, rng: (lines + np.tile(rng.uniform(-99, 99, 2), 2), 1),
    "mirror": lambda lines, rng: (lines * [-1, 1, -1, 1], -1),
    "contrast": lambda lines, rng: (lines, -1),
}
INVARIANT_TYPES = {
    "scale": (),
    "rotation": TYPES,
    "translation": TYPES,
    "mirror": ("vi", "vii"),
    "contrast": ("iii", "iv", "v", "vi", "vii"),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("kind", TYPES)
@given(seeds)
@settings(max_examples=15)
def test_histograms_under_transform_have_documented_invariance(kind, transform, seed):
    lines = generate_segments(seed)
    transformed, contrast = TRANSFORMS[transform](lines, np.random.default_rng(seed))
    before = compute_bins(lines, kind)
    after = pairwise_histograms(transformed, kind, BINNING, contrast)
    if kind in INVARIANT_TYPES[transform]:
        assert compute_total_variation(before, after.bins) < 1e-3
    else:
        assert compute_total_variation(before, after.bins) > 0.1
        assert compute_total_variation(before, reverse_reference_direction(after)) > 0.1


def compute_entries(reference, lines, kind):
    """Return the entries of `lines` in the histogram of `reference`, without its own entry."""
    return compute_bins([reference, *lines], kind)[0] - compute_bins([reference], kind)[0]


@pytest.mark.parametrize("kind", TYPES)
@given(seeds)
@settings(max_examples=15)
def test_histogram_of_extended_line_changes_only_past_intersection(kind, seed):
    lines = generate_segments(seed)
    intersections = lines[:, 0] - lines[:, 1] * (lines[:, 2] - lines[:, 0]) / (lines[:, 3] - lines[:, 1])
    first, second, *_, last = np.sort(intersections)
    short, longer, past_intersections = (
        compute_entries([first, 0, end, 0], lines, kind) for end in ((first + second) / 2, second, last)
    )
    assert compute_total_variation(short, longer) < 0.01
    assert (compute_total_variation(short, past_intersections) < 1e-3) == (kind in ("v", "vii"))


@pytest.mark.parametrize("kind", TYPES)
@given(seeds)
@settings(max_examples=15)
def test_histograms_of_reversed_lines_change_only_for_directed_types(kind, seed):
    lines = generate_segments(seed)
    before = pairwise_histograms(lines, kind, BINNING)
    after = compute_bins(lines[:, [2, 3, 0, 1]], kind, -1)
    assert compute_total_variation(reverse_reference_direction(before), after) < 1e-3
    assert (compute_total_variation(before.bins, after) > 0.1) == (kind in ("i", "iii", "v"))


def test_histogram_types_have_areas_of_paper_figure():
    areas = [compute_bins(generate_segments(0), kind)[0].size / (16 * 16) for kind in TYPES]
    assert areas == [8, 4, 4, 2, 2, 1, 0.5]


@given(seeds)
def test_coefficients_equal_bhattacharyya_formula(seed):
    a, b = (pairwise_histograms(generate_segments(set_seed), "iii", BINNING) for set_seed in (seed, seed + 1))
    p, q = (histograms.bins.reshape(8, -1) / histograms.bins.sum((1, 2, 3))[:, None] for histograms in (a, b))
    assert coefficients(a, b)[..., 0] == pytest.approx(np.sqrt(p) @ np.sqrt(q).T, abs=0.004)


@given(seeds)
def test_set_similarity_of_rotated_copy_exceeds_unrelated_set(seed):
    lines = generate_segments(seed)
    transformed_lines = Location(30, -8, seed % 360, 1).place(lines)[::-1, [2, 3, 0, 1]]
    original = pairwise_histograms(lines, "iii", BINNING)
    transformed = pairwise_histograms(transformed_lines, "iii", BINNING)
    unrelated = pairwise_histograms(generate_segments(seed + 1), "iii", BINNING)
    assert set_similarity(original, transformed) > 0.999
    assert set_similarity(original, unrelated) < 0.9


def test_set_similarity_with_empty_set_is_zero():
    assert set_similarity(pairwise_histograms([]), pairwise_histograms(generate_segments(0))) == 0


@pytest.mark.parametrize("extreme_value", [np.nan, np.inf, -np.inf, 1e30, -1e30, 0])
def test_pairwise_kernel_with_extreme_values_writes_within_bounds(extreme_value):
    rng = np.random.default_rng(0)
    segments = np.where(rng.random((9, 20)) < 0.3, extreme_value, rng.normal(0, 9, (9, 20))).astype(
        np.float32
    )
    histograms = np.zeros((22, 2, 2, 4, 6), np.float32)
    for scalars in ((5, 2, 2), (extreme_value, 2, 2), (5, extreme_value, 2), (5, 2, extreme_value)):
        load_kernels().compute_pairwise_histograms(segments, *scalars, histograms[1:-1])
    assert not histograms[[0, -1]].any()
