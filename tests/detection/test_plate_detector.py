"""The plate detector, on synthetic vehicles and on the real frames of gate-scenes."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgerecog import synthetic
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.features.rectification import rectify_rear
from edgerecog.imaging.redaction import fill_plates
from edgerecog.kernels.layout import ANCHOR_X_PX, ANCHOR_Y_PX
from tests.detection.scenes import draw_sign, render_frame

LIGHTING = {
    "day": lambda image: image,
    "dark": lambda image: image // 6,
    "gray": lambda image: image[..., [1, 1, 1]].copy(),
}


@pytest.fixture
def detector():
    return get_thread_detector()


@pytest.mark.parametrize("scale", [0.035, 0.06, 0.1, 0.16])
@pytest.mark.parametrize("lighting", LIGHTING)
def test_detect_primary_plate_at_any_scale_and_lighting_finds_it(detector, scale, lighting):
    plate = detector.detect_primary_plate(LIGHTING[lighting](render_frame((0.45, 0.6, scale))))
    assert plate.center == pytest.approx((576, 432), abs=0.15 * scale * 720)
    assert plate.scale_px == pytest.approx(scale * 720, rel=0.15)
    assert plate.has_text


def test_detect_plates_with_two_vehicles_returns_each_once_largest_first(detector):
    image = render_frame((0.8, 0.3, 0.055), (0.3, 0.7, 0.1))
    centers = [plate.center for plate in detector.detect_plates(image)]
    assert np.array(centers) == pytest.approx(np.array([(384, 504), (1024, 216)]), abs=8)
    assert detector.detect_primary_plate(image).center == pytest.approx(centers[0], abs=4)
    assert len(detector.detect_plates(image, (760, 0, 1280, 400))) == 1


def test_detect_plates_with_higher_max_zoom_finds_small_plate_in_wide_view(detector):
    image = render_frame((0.5, 0.5, 0.011), size=(2560, 1440))
    region = (1080, 570, 1480, 870)
    assert detector.detect_plates(image, region) == []
    (plate,) = detector.detect_plates(image, region, max_zoom=5)
    assert plate.center == pytest.approx((1280, 720), abs=4)


@given(st.tuples(*[st.integers(-200, 500)] * 4))
@settings(max_examples=30)
def test_detect_plates_with_any_region_of_empty_road_returns_nothing(region):
    assert get_thread_detector().detect_plates(synthetic.draw_road((320, 240)), region) == []


def test_detect_primary_plate_on_empty_road_returns_none(detector):
    assert detector.detect_primary_plate(render_frame()) is None


def test_detect_primary_plate_with_only_a_sign_gives_low_anchor_probability(detector):
    image = draw_sign(render_frame(), (300, 450))
    assert len(detector.detect_plates(image)) == 1
    assert detector.detect_primary_plate(image).anchor_probability < 0.5


def test_detect_primary_plate_with_larger_sign_returns_the_vehicle(detector):
    image = draw_sign(render_frame((0.7, 0.6, 0.06)), (300, 450))
    assert detector.detect_plates(image)[0].center == pytest.approx((300, 450), abs=15)
    assert detector.detect_primary_plate(image).center == pytest.approx((896, 432), abs=8)


def test_refine_detection_on_filled_plate_keeps_corners_and_reports_no_text(detector):
    image = render_frame((0.45, 0.6, 0.1))
    plate = detector.detect_primary_plate(image)
    refined = detector.refine_detection(fill_plates(image, [plate]), plate)
    assert refined.corners == pytest.approx(plate.corners, abs=0.1 * plate.scale_px)
    assert not refined.has_text


@pytest.mark.parametrize(("roll_deg", "zoom"), [(-12, 1), (12, 0.7), (0, 1.3)])
def test_rectify_rear_after_roll_and_zoom_gives_same_crop_with_plate_masked(detector, roll_deg, zoom):
    original = render_frame((0.5, 0.55, 0.09))
    rotated = cv2.warpAffine(original, cv2.getRotationMatrix2D((640, 396), roll_deg, zoom), (1280, 720))
    crops = [rectify_rear(image, detector.detect_primary_plate(image)) for image in (original, rotated)]
    blurred = [cv2.blur(crop.image, (9, 9)).ravel() for crop in crops]
    assert np.corrcoef(blurred)[0, 1] > 0.85
    assert not crops[1].mask[round(ANCHOR_Y_PX), round(ANCHOR_X_PX) - 35 : round(ANCHOR_X_PX) + 35].any()
