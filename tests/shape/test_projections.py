"""Centroid, orientation, reconstruction and location from pairwise geometric histograms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgerecog import shape
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.imaging.photo_files import find_photos
from edgerecog.imaging.photos import read_photo
from tests.shape.paper_reference import generate_segments
from tools.evaluation.geometry import (
    REACH_PX,
    extract_segments,
    measure_location_error,
    measure_reconstruction,
)

seeds = st.integers(0, 10**6)


@pytest.fixture(scope="module")
def real_rears(data):
    detector = PlateDetector()
    images = [read_photo(path).picture for path in find_photos(data / "rear-eu")[::26]]
    return [extract_segments(image, detector.detect_primary_plate(image)) for image in images]


@pytest.mark.parametrize("kind", ["i", "iii", "v"])
@given(seeds)
@settings(max_examples=15)
def test_projections_recover_centroid_and_orientations(kind, seed):
    lines = generate_segments(seed)
    histograms = shape.pairwise_histograms(lines, kind, shape.Binning(64, 64, 200, 0.02))
    vectors = lines[:, 2:] - lines[:, :2]
    midpoints = (lines[:, 2:] + lines[:, :2]) / 2
    assert shape.centroid(histograms) == pytest.approx(
        np.average(midpoints, 0, np.hypot(*vectors.T)), abs=0.05
    )
    angles = np.degrees(np.arctan2(vectors[:, 1], vectors[:, 0]))
    errors = (shape.relative_orientations(histograms, 2) - (angles - angles[2]) + 90) % 180 - 90
    assert np.abs(errors).max() < 0.2


@pytest.mark.parametrize("kind", ["ii", "iv", "vi", "vii"])
def test_centroid_with_undirected_type_raises_value_error(kind):
    # Two vertical lines on one side of the reference line, which points away from one and toward the other.
    histograms = shape.pairwise_histograms([[-5, 0, 5, 0], [-20, 30, -20, 50], [20, 30, 20, 50]], kind)
    if kind in ("ii", "iv"):
        density = histograms.bins[0].sum((0, 1))
        assert density[:14].sum() == pytest.approx(density[18:].sum()) == 200
    with pytest.raises(ValueError, match="not projections"):
        shape.centroid(histograms)


def test_centroid_of_parallel_lines_raises_value_error():
    with pytest.raises(ValueError, match="parallel"):
        shape.centroid(shape.pairwise_histograms([[0, 0, 9, 0], [3, 5, 20, 5]], "v"))


def test_reconstruct_with_coarse_binning_loses_precision_only():
    lines = np.rint(generate_segments(3, 30, 100) + 88)
    fine_recall, fine_precision = measure_reconstruction(lines, shape.fine_binning(REACH_PX))
    coarse_recall, coarse_precision = measure_reconstruction(lines, shape.coarse_binning(REACH_PX))
    assert min(fine_recall, coarse_recall) > 0.95
    assert 0.3 < coarse_precision < 0.95 < fine_precision


def test_reconstruct_real_rears_meets_minimum_accuracy(real_rears):
    recall, precision = np.mean(
        [measure_reconstruction(lines, shape.fine_binning(REACH_PX)) for lines in real_rears], 0
    )
    assert recall >= 0.95
    assert precision >= 0.8


@given(seeds)
@settings(max_examples=15)
def test_locate_with_missing_lines_and_clutter_finds_pose(seed):
    assert max(measure_location_error(generate_segments(seed, 60, 120), np.random.default_rng(seed))) <= 3


def test_locate_real_rears_finds_pose(real_rears):
    rng = np.random.default_rng(0)
    assert np.max([measure_location_error(lines, rng) for lines in real_rears]) <= 3


def test_locate_in_unrelated_scene_has_low_support():
    model = generate_segments(0, 60, 120)
    assert shape.locate(model, shape.Location(5, 9, 200, 0.8).place(model)).support > 0.9
    assert shape.locate(model, generate_segments(1, 60, 120)).support < 0.25
    assert shape.locate(model, []) is None
