"""Compares each kernel, in every variant that this CPU runs, with its reference on seeded random input."""

from functools import partial

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from edgerecog.features.descriptor import describe_edges
from edgerecog.features.edges import Edges
from edgerecog.features.histogram import compute_histogram
from edgerecog.features.segment_arrays import build_segment_array, extract_subsegments
from edgerecog.features.segment_fitting import link_edges, split_chains
from edgerecog.features.tail_lights import compute_redness
from edgerecog.kernels import layout
from edgerecog.kernels.library import list_usable_variants, load_kernels
from edgerecog.matching.alignment import Aligner, Poses, Query, build_coordinate_steps
from edgerecog.matching.hausdorff import (
    LhdSettings,
    compute_lhd_batch,
    compute_weighted_lhd,
    find_nearest_segments,
)
from edgerecog.matching.search_grid import EXCLUDED_LANE_COST, REGULARIZATION_WEIGHTS, SearchGrid
from edgerecog.matching.shortlist import Shortlist, compute_bhattacharyya
from tests.kernels import reference

CROP_SHAPE = layout.CROP_HEIGHT_PX, layout.CROP_WIDTH_PX
EXTENDED_SETTINGS = LhdSettings(w=50, wn=3, np_px=5, na_deg=18, cap_px=6, polarity_px=5, mean_share=0.7)


@pytest.fixture(autouse=True, params=list_usable_variants(), ids=lambda variant: variant.name)
def variant(request, monkeypatch):
    monkeypatch.setenv("EDGERECOG_KERNELS", request.param.name)
    load_kernels.cache_clear()
    assert load_kernels().variant == request.param
    yield
    load_kernels.cache_clear()


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def generate_endpoints(rng, count):
    starts = rng.integers(25, np.array(CROP_SHAPE[::-1]) - 25, (count, 2))
    angles = rng.uniform(0, 2 * np.pi, count)
    lengths = rng.uniform(3, 24, count)
    vectors = np.rint(np.c_[np.cos(angles), np.sin(angles)] * lengths[:, None])
    return np.c_[starts, starts + vectors].astype(np.float32)


def generate_descriptor(rng, segment_count=90):
    descriptor = np.zeros(layout.DESCRIPTOR_BYTES, np.uint8)
    records = np.c_[generate_endpoints(rng, segment_count), rng.integers(1, 256, (segment_count, 2))]
    descriptor[: records.size] = records.ravel()
    is_visible = rng.random(layout.CELL_ROWS * layout.CELL_COLUMNS) < 0.9
    descriptor[layout.VISIBILITY_OFFSET : layout.ZNORM_OFFSET] = np.packbits(is_visible)
    return descriptor


def generate_warp(rng, sigma_px=3.0):
    return rng.normal(0, sigma_px, layout.WARP_TERMS).astype(np.float32)


def generate_edge_map(rng):
    edge_map = (rng.integers(256, size=(40, 60)) * (rng.random((40, 60)) < 0.05)).astype(np.uint8)
    for _ in range(6):
        center = rng.integers(50, size=2).tolist()
        axes = rng.integers(1, 30, 2).tolist()
        cv2.ellipse(edge_map, center, axes, rng.uniform(0, 180), 0, 360, int(rng.integers(1, 256)))
    return edge_map


def assert_segment_arrays_close(actual, expected):
    angle_errors = abs(actual[layout.ANGLE] - expected[layout.ANGLE])
    assert np.minimum(angle_errors, 180 - angle_errors).max() < 0.01
    assert_allclose(np.delete(actual, layout.ANGLE, 0), np.delete(expected, layout.ANGLE, 0), 1e-4, 1e-3)


def test_convert_to_opponent_colors_matches_reference(rng):
    crop = rng.integers(256, size=(*CROP_SHAPE, 3), dtype=np.uint8)
    planes = np.empty((3, *CROP_SHAPE), np.int16)
    load_kernels().convert_to_opponent_colors(crop, planes)
    assert_array_equal(planes, reference.convert_to_opponent_colors(crop))


def test_compute_redness_matches_reference(rng):
    image = rng.integers(256, size=(31, 45, 3), dtype=np.uint8)
    assert_allclose(compute_redness(image), reference.compute_redness(image), atol=1e-5)


def test_encode_color_features_matches_reference(rng):
    planes = rng.integers(256, size=(3, 999), dtype=np.uint8)
    features = np.empty((4, 999), np.float32)
    load_kernels().encode_color_features(planes, features)
    assert_allclose(features, reference.encode_color_features(planes), atol=1e-4)


def test_sum_mirrored_products_matches_reference(rng):
    response = np.maximum(rng.normal(size=(9, 21)), 0).astype(np.float32)
    mirrored = rng.random((9, 21), np.float32)
    pair_weights = rng.random((21, 21), np.float32)
    votes = np.empty(41, np.float32)
    load_kernels().sum_mirrored_products(response, mirrored, pair_weights, votes)
    column_sums = np.add.outer(np.arange(21), np.arange(21))
    expected = np.bincount(column_sums.ravel(), (response.T @ mirrored * pair_weights).ravel())
    assert_allclose(votes, expected, rtol=1e-4)


@pytest.mark.parametrize("blur_px", [0.1, 1.5])
def test_detect_edges_at_full_contrast_matches_reference(rng, blur_px):
    blobs = cv2.resize(rng.random((20, 30, 3)), CROP_SHAPE[::-1], interpolation=cv2.INTER_CUBIC) > 0.5
    crop = cv2.GaussianBlur(blobs * 300.0, (0, 0), blur_px) + rng.normal(-20, 20, blobs.shape)
    planes = reference.convert_to_opponent_colors(np.clip(crop, 0, 255)).astype(np.int16)
    mask = (rng.random(CROP_SHAPE) < 0.9).astype(np.uint8)
    workspace = np.empty((3, 3, *CROP_SHAPE), np.int16)
    edge_map = np.empty(CROP_SHAPE, np.uint8)
    load_kernels().detect_edges(planes, mask, 110, 0.6, 1, 30, workspace, edge_map)
    expected = reference.detect_edges(planes, mask, 110, 0.6, 1, 30)
    assert np.count_nonzero(expected) > 3000
    assert np.count_nonzero(edge_map != expected) < 5  # Single precision may round differently.


def test_link_edges_matches_reference(rng):
    edge_map = generate_edge_map(rng)
    chains = link_edges(edge_map, 100)
    actual = [list(map(tuple, chain[:, :2].tolist())) for chain in np.split(chains.points, chains.ends[:-1])]
    assert actual == reference.link_edges(edge_map, 100)
    assert_array_equal(chains.points[:, 2], edge_map[chains.points[:, 1], chains.points[:, 0]])


@pytest.mark.parametrize("limits", [(1.01, 0, 2.9), (0.3, 0.071, 0)])
def test_split_chains_matches_reference(rng, limits):
    edge_map = generate_edge_map(rng)
    chains = link_edges(edge_map)
    expected = [
        segment
        for chain in reference.link_edges(edge_map, 1)
        for segment in reference.split_chain(chain, *limits)
    ]
    assert_array_equal(chains.get_endpoints(split_chains(chains, *limits)), expected)


def test_measure_segments_matches_reference(rng):
    planes = rng.integers(-700, 700, (3, 40, 60), dtype=np.int16)
    chains = link_edges(generate_edge_map(rng))
    index_ranges = split_chains(chains)
    measurements = np.empty((3, len(index_ranges)), np.float32)
    load_kernels().measure_segments(planes, chains.points, index_ranges, measurements)
    expected = [
        reference.measure_segment(planes, chains.points[first : last + 1]) for first, last in index_ranges
    ]
    assert_allclose(measurements.T, expected, atol=1e-3)


def test_build_segment_array_matches_reference(rng):
    endpoints = generate_endpoints(rng, 101)
    assert_segment_arrays_close(build_segment_array(endpoints), reference.build_segment_array(endpoints))


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_extract_subsegments_matches_reference(rng, is_mirrored):
    descriptor = generate_descriptor(rng)
    warp = generate_warp(rng)
    expected = reference.extract_subsegments(descriptor, is_mirrored, warp)
    assert_segment_arrays_close(extract_subsegments(descriptor, is_mirrored, warp), expected)


def test_compute_segment_density_matches_reference(rng):
    segments = build_segment_array(generate_endpoints(rng, 150))
    density = np.empty(150, np.float32)
    load_kernels().compute_segment_density(segments, 22, density)
    assert_allclose(density, reference.compute_segment_density(segments, 22), rtol=1e-3)


@pytest.mark.parametrize("max_segments", [56, layout.MAX_SEGMENTS])
def test_describe_edges_matches_reference(rng, max_segments):
    planes = rng.integers(-700, 700, (3, *CROP_SHAPE), dtype=np.int16)
    edge_map = np.zeros(CROP_SHAPE, np.uint8)
    for x0, y0, x1, y1 in generate_endpoints(rng, 150).astype(int).tolist():
        cv2.line(edge_map, (x0, y0), (x1, y1), int(rng.integers(30, 256)))
    mask = (rng.random(CROP_SHAPE) < 0.5).astype(np.uint8) * 255
    expected = reference.describe_edges(planes, edge_map, mask, max_segments, 76)
    actual = describe_edges(Edges(planes, edge_map), mask, max_segments, 76)
    assert_allclose(actual.astype(int), expected, atol=1)  # Single precision may round differently.
    assert np.count_nonzero(actual != expected) < 5


def test_describe_edges_without_edges_gives_no_segments():
    planes = np.zeros((3, *CROP_SHAPE), np.int16)
    assert not describe_edges(
        Edges(planes, np.zeros(CROP_SHAPE, np.uint8)), np.zeros(CROP_SHAPE, np.uint8)
    ).any()


def test_prepare_query_matches_reference(rng):
    descriptor = generate_descriptor(rng, 25)
    subsegments = extract_subsegments(descriptor)
    query = Query(descriptor)
    assert_allclose(query.histogram, compute_histogram(subsegments), atol=0)
    for actual, downsampling, radius_px in (query.fine_map, 2, 6), (query.coarse_map, 4, 14):
        expected = reference.compute_proximity_map(descriptor, subsegments, radius_px, downsampling)
        assert_allclose(actual, expected, atol=3)  # The kernel truncates to integers, of at most 120.
    assert_array_equal(query.interleaved_map, reference.interleave_proximity_map(query.coarse_map))


def test_compute_histogram_of_segments_and_mirror_image_matches_reference(rng):
    # The offset keeps midpoints off the plate's vertical axis, where the side is ambiguous.
    endpoints = generate_endpoints(rng, 200) + np.float32(0.1)
    segments = build_segment_array(endpoints)
    mirrored_segments = build_segment_array(endpoints * [-1, 1, -1, 1] + [255, 0, 255, 0])
    expected = reference.compute_plate_histogram(segments)
    assert_allclose(compute_histogram(segments), expected, atol=1)
    assert_allclose(compute_histogram(mirrored_segments), expected, atol=1)


@pytest.mark.parametrize("bin_count", [1, 37, layout.HISTOGRAM_BINS])
def test_compute_bhattacharyya_equals_dot_product(rng, bin_count):
    histograms = rng.integers(256, size=(9, bin_count), dtype=np.uint8)
    query = rng.integers(256, size=bin_count, dtype=np.uint8)
    assert_array_equal(compute_bhattacharyya(histograms, query), histograms.astype(int) @ query)


@pytest.mark.parametrize(("max_count", "excluded_index"), [(1, None), (20, 7), (99, 7)])
def test_find_most_similar_matches_reference(rng, max_count, excluded_index):
    histograms = np.array([Query(generate_descriptor(rng)).histogram for _ in range(41)])
    query = histograms[7]
    mean = histograms.mean(0).astype(np.uint8)
    expected = reference.compute_centered_cosines(histograms, query, mean)
    indices, similarities = Shortlist(histograms, mean).find_most_similar(query, max_count, excluded_index)
    ranking = [index for index in np.argsort(-expected) if index != excluded_index]
    assert indices.tolist() == ranking[:max_count]
    assert_allclose(similarities, expected[indices], atol=1e-5)


def build_warped_query(descriptor, is_mirrored, warp):
    """Return a query with the maps of the posed `descriptor`."""
    query = Query(descriptor)
    subsegments = extract_subsegments(descriptor, is_mirrored, warp)
    query.fine_map[:] = reference.compute_proximity_map(descriptor, subsegments, 6, 2)
    query.coarse_map[:] = reference.compute_proximity_map(descriptor, subsegments, 14, 4)
    # Above and below the crop, the grid search reads zero padding, whereas the reference repeats the border.
    query.coarse_map[:, :4] = query.coarse_map[:, -4:] = 0
    query.interleaved_map[:] = reference.interleave_proximity_map(query.coarse_map)
    return query


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("is_fine", [False, True])
def test_align_descriptors_one_stage_matches_reference(rng, is_mirrored, is_fine):
    descriptor = generate_descriptor(rng)
    query = build_warped_query(descriptor, is_mirrored, generate_warp(rng, 1.5 if is_fine else 3))
    identity_warp = np.zeros(layout.WARP_TERMS, np.float32)
    grid = SearchGrid(identity_warp[None], is_mirrored)
    grid.costs[grid.warps.any(-1)] = EXCLUDED_LANE_COST
    steps = build_coordinate_steps(range(layout.WARP_TERMS), *((2, 1) if is_fine else (4, 2)))
    no_steps = build_coordinate_steps(())
    aligner = Aligner(grid, no_steps, steps) if is_fine else Aligner(grid, steps, no_steps)
    poses = aligner.align_descriptors(query, descriptor[None])

    score_pose = partial(reference.score_pose, descriptor, is_mirrored)
    score_fine = partial(score_pose, query.fine_map, 512, REGULARIZATION_WEIGHTS)
    score_coarse = partial(score_pose, query.coarse_map, 256, REGULARIZATION_WEIGHTS)
    compute_score = score_fine if is_fine else score_coarse
    expected_score = compute_score(reference.refine_warp(compute_score, steps, identity_warp))
    assert poses.is_mirrored.tolist() == [is_mirrored]
    assert poses.scores[0] == pytest.approx(score_fine(poses.warps[0]), abs=0.01)
    # Fixed point may break ties differently.
    assert compute_score(poses.warps[0]) == pytest.approx(expected_score, abs=0.025)
    assert compute_score(poses.warps[0]) > compute_score(identity_warp)


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_grid_search_matches_reference(rng, is_mirrored):
    descriptor = generate_descriptor(rng)
    grid = SearchGrid(np.rint([generate_warp(rng) for _ in range(4)]))
    true_warp = grid.warps[2, 2 * rng.integers(2, 7) + is_mirrored]
    query = build_warped_query(descriptor, is_mirrored, true_warp)
    aligner = Aligner(grid, build_coordinate_steps(()), build_coordinate_steps(()))
    expected_score = max(
        reference.score_pose(descriptor, lane % 2, query.coarse_map, 256, REGULARIZATION_WEIGHTS, warp)
        for lane_warps in grid.warps
        for lane, warp in enumerate(lane_warps)
    )
    assert aligner.compute_grid_scores(query, descriptor[None]) == pytest.approx([expected_score], abs=0.01)
    poses = aligner.align_descriptors(query, descriptor[None])
    assert poses.is_mirrored.tolist() == [is_mirrored]
    assert poses.warps.tolist() == [true_warp.tolist()]


@pytest.mark.parametrize("settings", [LhdSettings(), EXTENDED_SETTINGS], ids=["paper", "extended"])
@pytest.mark.parametrize("counts", [(1, 1), (61, 45), (9, layout.MAX_SUBSEGMENTS + 5)])
def test_nearest_segments_and_directed_distance_match_reference(rng, settings, counts):
    # The jitter prevents ties between segments of equal length.
    jitters = [rng.normal(0, 0.1, (count, 4)).astype(np.float32) for count in counts]
    a, b = (build_segment_array(generate_endpoints(rng, len(jitter)) + jitter) for jitter in jitters)
    distances, _ = reference.compute_pair_distances(a, b, settings)
    for nearest, axis in zip(find_nearest_segments(a, b, settings), (1, 0), strict=True):
        assert_allclose(np.sqrt(nearest[0]), distances.min(axis), rtol=1e-3, atol=1e-2)
    expected = reference.compute_lhd_prime(a, b, settings)
    assert compute_weighted_lhd(a, b, settings) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("is_same_descriptor", [False, True])
def test_compute_lhd_batch_matches_reference(rng, is_mirrored, is_same_descriptor):
    query = generate_descriptor(rng, 200)
    warp = generate_warp(rng, 1.5)
    descriptor = query if is_same_descriptor else generate_descriptor(rng, 200)
    poses = Poses(np.array([is_mirrored], np.uint8), warp[None], np.zeros(1, np.float32))
    (actual,) = compute_lhd_batch(query, descriptor[None], poses, EXTENDED_SETTINGS)
    expected = reference.compute_pose_lhd(query, descriptor, is_mirrored, warp, EXTENDED_SETTINGS)
    assert actual == pytest.approx(expected, abs=0.02)
