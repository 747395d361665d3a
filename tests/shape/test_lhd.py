"""LHD and LHD′ against hand-computed values and the reference implementation."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgerecog.shape import line_distance
from tests.shape import paper_reference


def approx_px(value):
    return pytest.approx(value, abs=2e-3)


def make_segment(x, y, length, degrees):
    """Return the segment with midpoint (x, y)."""
    dx = length / 2 * math.cos(math.radians(degrees))
    dy = length / 2 * math.sin(math.radians(degrees))
    return [x - dx, y - dy, x + dx, y + dy]


@pytest.mark.parametrize("other", [[0, 3, 4, 3], [6, 3, 10, 3], [2, 3, 7, 3], [-5, 3, 12, 3]])
def test_line_distance_with_contained_range_has_no_parallel_term(other):
    assert line_distance([[0, 0, 10, 0]], [other]).directed == approx_px((3, 3))


def test_line_distance_parallel_term_uses_nearer_endpoints():
    # The left endpoints differ by 8 and the right ones by 4, so d∥ = 4. With d⊥ = 3, the distance is 5.
    assert line_distance([[0, 0, 10, 0]], [[8, 3, 14, 3]]).lhd == approx_px(5)


def test_line_distance_rotates_shorter_segment():
    # Rotated to horizontal about (12, 3), it spans x = 10 to 14, so d∥ = 4, d⊥ = 3, and dθ = 30² / 75 = 12.
    longer = [0, 0, 10, 0]
    shorter = make_segment(12, 3, 4, 30)
    assert line_distance([longer], [shorter], w=75).directed == approx_px((13, 13))
    assert line_distance([shorter], [longer], w=75).directed == approx_px((13, 13))


@pytest.mark.parametrize("degrees", [175, -5, 15, 195])
def test_line_distance_angles_wrap_at_180_degrees(degrees):
    assert line_distance(
        [make_segment(0, 0, 10, 5)], [make_segment(0, 0, 8, degrees)], w=50
    ).lhd == approx_px(2)


def test_lhd_is_larger_length_weighted_directed_distance():
    result = line_distance([[0, 0, 30, 0], [0, 9, 10, 9]], [[0, 1, 30, 1]])
    assert result.directed == approx_px(((30 * 1 + 10 * 8) / 40, 1))
    assert result.lhd == approx_px(2.75)


def test_confidence_ratio_ignores_segment_length():
    result = line_distance([[0, 0, 30, 0], [0, 9, 10, 9]], [[30, 1, 0, 1]], wn=24, np_px=2)
    assert result.confidence == (0.5, 1)
    assert result.disparity == 0.25
    assert result.lhd_prime == approx_px(math.hypot(2.75, 6))


@pytest.mark.parametrize(
    ("other", "ratio"),
    [
        ([0, 3, 10, 3], 1),
        ([0, 0, 13.1, 0], 0),
        ([-3.1, 0, 10, 0], 0),
        (make_segment(5, 0, 10, 19), 1),
        (make_segment(5, 0, 10, 21), 0),
    ],
)
def test_confidence_ratio_requires_endpoints_within_np_and_angle_within_na(other, ratio):
    assert line_distance([[0, 0, 10, 0]], [other], np_px=3, na_deg=20).confidence == (ratio, ratio)


@given(st.integers(0, 10**6))
def test_line_distance_matches_reference(seed):
    model = paper_reference.generate_segments(seed, 7, 30)
    test = paper_reference.generate_segments(seed + 1, 18, 30)
    settings = {"w": 90, "wn": 15, "np_px": 9, "na_deg": 25}
    result = line_distance(model, test, **settings).lhd_prime
    assert result == approx_px(paper_reference.compute_lhd_prime(model, test, **settings))


def test_line_distance_to_empty_set_is_infinite():
    assert line_distance([], [[0, 0, 1, 1]]).lhd_prime == math.inf


@pytest.mark.parametrize("invalid_segments", [[[0, 0, 1]], [[1, 1, 1, 1]], [[0, 0, np.nan, 1]]])
def test_line_distance_with_invalid_segment_raises_value_error(invalid_segments):
    with pytest.raises(ValueError, match="segment"):
        line_distance(invalid_segments, [[0, 0, 1, 1]])
