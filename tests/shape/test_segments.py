"""The strip and split fitters, and the lazy imports of `edgerecog.shape`."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgerecog import shape
from edgerecog.features.segment_fitting import link_edges
from edgerecog.kernels.library import load_kernels
from edgerecog.shape import fit_segments
from edgerecog.shape.strips import fit_strips
from tests.shape import paper_reference


def draw_edge_map(*lines):
    edges = np.zeros((60, 60), np.uint8)
    for x0, y0, x1, y1 in lines:
        cv2.line(edges, (x0, y0), (x1, y1), 1)
    return edges


def test_strip_fitter_bridges_only_gaps_within_tolerance():
    edges = draw_edge_map((2, 5, 10, 5), (13, 5, 20, 5), (24, 5, 40, 5))
    assert fit_segments(edges, "strip", tolerance_px=3).tolist() == [[2, 5, 20, 5], [24, 5, 40, 5]]


def test_strip_fitter_starts_strip_at_previous_endpoint():
    first, second = fit_segments(draw_edge_map((2, 2, 30, 2), (30, 2, 50, 22)), "strip").tolist()
    assert first[:2] == [2, 2]
    assert first[2:] == second[:2]
    assert second[2:] == [50, 22]


@given(st.integers(0, 10**6), st.sampled_from([1, 1.5, 2, 3]))
def test_strip_fitter_matches_reference(seed, half_width_px):
    rng = np.random.default_rng(seed)
    edges = draw_edge_map(*rng.integers(1, 30, (4, 4)).tolist()) * (rng.random((60, 60)) < 0.9)
    chains, index_ranges = fit_strips(link_edges(edges), half_width_px, min_length_px=0)
    pixels = [(x, y) for y, x in np.argwhere(edges).tolist()]
    assert list(map(tuple, chains.get_endpoints(index_ranges).tolist())) == paper_reference.fit_strips(
        pixels, half_width_px
    )


@pytest.mark.parametrize("half_width_px", [np.nan, np.inf, -5, 0, 1e30, 2])
def test_strip_kernel_with_extreme_values_writes_within_bounds(half_width_px):
    origins = np.array([[-1, 0], [2**31 - 1, 3], [0, 0], [8, 8]], np.int32)
    points = np.full((6, 3), 77, np.int32)
    index_ranges = np.full((6, 2), 77, np.int32)
    strip_count = load_kernels().fit_strips(
        np.ones((9, 9), np.uint8), origins, half_width_px, points[1:5], index_ranges[1:5]
    )
    assert 0 <= strip_count < 4
    assert (points[[0, 5]] == 77).all()
    assert (index_ranges[[0, 5]] == 77).all()


@pytest.mark.parametrize("radius", [50, 200])
def test_split_fitter_with_relative_tolerance_is_scale_invariant(radius):
    edges = np.zeros((420, 420), np.uint8)
    cv2.ellipse(edges, (210, 210), (radius, radius), 0, 0, 180, 1)
    # An arc of 2δθ deviates by tan(δθ / 2) / 2 of its chord: 0.099 for 45°, 0.207 for 90°.
    assert len(fit_segments(edges, tolerance_px=0, tolerance_ratio=0.15)) == 4
    assert len(fit_segments(edges, tolerance_px=0, tolerance_ratio=0.25)) == 2


@pytest.mark.parametrize("fitter", ["split", "strip"])
def test_fit_segments_on_empty_edge_map_returns_no_segments(fitter):
    assert fit_segments(np.zeros((9, 9), bool), fitter).shape == (0, 4)


def test_fit_segments_with_invalid_argument_raises_value_error():
    with pytest.raises(ValueError, match="'split' or 'strip'"):
        fit_segments(draw_edge_map(), "hough")
    with pytest.raises(ValueError, match="float64"):
        fit_segments(np.zeros((9, 9)))


def test_shape_api_is_importable_but_not_loaded_by_daemon():
    api_modules = {getattr(shape, name).__module__ for name in shape.__all__}
    program = "import sys, edgerecog.cli.run, edgerecog.service.daemon; print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "edgerecog.matching.hausdorff" in process.stdout.split()
    assert not api_modules & set(process.stdout.split())
