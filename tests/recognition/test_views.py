"""The tail-light anchor, the packed record of views, and the refinement of close calls."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.features.tail_lights import locate_tail_lights
from edgerecog.features.views import View, has_tail_lights, pack_views, unpack_views
from edgerecog.gallery import Entry
from edgerecog.kernels.layout import PACKED_VIEWS_BYTES
from edgerecog.matching.comparator import Comparator, VehicleQuery
from edgerecog.matching.scoring import Tuning
from edgerecog.recognition.extraction import extract_at_plate, extract_packed_views
from edgerecog.recognition.recognizer import Recognizer, create_query
from edgerecog.recognition.templates import assemble_gallery, create_template
from tests.photos import render_photo

RED = (30, 30, 200)
LIGHTS_CENTER_PX = (320, 200)
LIGHTS_HALF_WIDTH_PX = 140


def draw_rear(paint=(150, 150, 150), light_color=RED, light_signs=(-1, 1)):
    image = np.full((480, 640, 3), paint, np.uint8)
    center_x, center_y = LIGHTS_CENTER_PX
    for sign in light_signs:
        outer_corner = center_x + sign * LIGHTS_HALF_WIDTH_PX, center_y - 15
        inner_corner = center_x + sign * (LIGHTS_HALF_WIDTH_PX - 50), center_y + 15
        cv2.rectangle(image, outer_corner, inner_corner, light_color, -1)
    return image


def locate_lights(image, plate_center=(320, 240), plate_scale_px=50):
    axes = np.eye(2, dtype=np.float32) * plate_scale_px
    return locate_tail_lights(image, np.float32(plate_center), axes, is_virtual=True)


def extract_design(design, seed):
    image = render_photo(design, seed)
    return image, extract_at_plate(image, get_thread_detector().detect_primary_plate(image))


@pytest.fixture(scope="module")
def recognizer():
    entries = [Entry(f"design {design}", "", b"", False, (), b"") for design in range(4)]
    templates = [create_template(entry, *extract_design(design, 0)) for design, entry in enumerate(entries)]
    return Recognizer(assemble_gallery(templates))


@given(st.integers(290, 350), st.integers(170, 300), st.integers(42, 62))
def test_locate_tail_lights_wrong_plate_position_and_scale_finds_same_lights(x, y, plate_scale_px):
    lights = locate_lights(draw_rear(), (x, y), plate_scale_px)
    assert_allclose(lights.center, LIGHTS_CENTER_PX, atol=7)
    assert lights.half_width * plate_scale_px == pytest.approx(LIGHTS_HALF_WIDTH_PX, rel=0.1)


@pytest.mark.parametrize(
    "options",
    [{"paint": RED}, {"light_color": (60, 60, 60)}, {"light_color": (0, 170, 230)}, {"light_signs": (1,)}],
    ids=["red paint", "gray", "amber", "one light"],
)
def test_locate_tail_lights_no_distinct_red_pair_returns_none(options):
    assert locate_lights(draw_rear(**options)) is None


@given(st.integers(0, 999))
def test_pack_views_any_record_round_trips(seed):
    records = np.random.default_rng(seed).integers(256, size=(3, PACKED_VIEWS_BYTES), dtype=np.uint8)
    assert_array_equal(pack_views(unpack_views(records)), records)


def test_extract_packed_views_gray_image_has_only_plate_view():
    image, features = extract_design(0, 0)
    assert has_tail_lights(extract_packed_views(image, features, cropped=False))
    gray = np.repeat(image[..., 1:2], 3, axis=2)
    assert not unpack_views(extract_packed_views(gray, features, cropped=False))[View.BODY :].any()


def test_match_query_clear_result_skips_tail_lights(recognizer):
    _, features = extract_design(1, 7)
    query = VehicleQuery([features.descriptor], lambda: pytest.fail("the tail lights were described"))
    scores = recognizer.match_query(query).scores
    assert next(iter(scores.labels)) == "design 1"


def test_match_query_misplaced_plate_is_identified_by_tail_lights(recognizer):
    for design in range(4):
        image, features = extract_design(design, 7)
        plate = features.detection
        corners = (plate.corners - plate.center) * 1.3 + plate.center + plate.axes[1]
        query = create_query(image, extract_at_plate(image, replace(plate, corners=corners)))
        assert next(iter(recognizer.match_query(query).scores.labels)) == f"design {design}"


def test_compute_flipped_scores_shared_occluder_gains_less_than_forward_scores():
    def compute_scores(has_occluder):
        descriptors = []
        for design in (0, 1):
            image, features = extract_design(design, 0)
            image = image.copy()
            plate = features.detection
            for x in np.arange(-2.8, -1.1, 0.35) if has_occluder else ():
                start, end = np.int32(
                    plate.center + np.array([[x, -2], [x + 0.6, 1.2]]) @ plate.axes
                ).tolist()
                cv2.line(image, start, end, (0, 220, 255), round(plate.scale_px / 6))
            descriptors.append(extract_at_plate(image, plate).descriptor)
        comparator = Comparator(descriptors[0])
        reference = descriptors[1][None]
        poses = comparator.align_references(reference)
        methods = comparator.compute_scores, comparator.compute_flipped_scores
        return np.array([method(reference, poses, Tuning())[0] for method in methods])

    forward_gain, flipped_gain = compute_scores(has_occluder=True) - compute_scores(has_occluder=False)
    assert forward_gain > 0.04
    assert flipped_gain < 0
