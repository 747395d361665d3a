import numpy as np
import pytest

from edgerecog.detection.motion import MotionDetector

WIDTH, HEIGHT = 960, 540  # A cell is 20 × 20 px.


def draw_boxes(*boxes):
    image = np.full((HEIGHT, WIDTH, 3), 100, np.uint8)
    for x0, y0, x1, y1 in boxes:
        image[y0:y1, x0:x1] = 200
    return image


@pytest.fixture
def detector():
    detector = MotionDetector((0, 0, WIDTH, HEIGHT))
    assert detector.detect_motion(draw_boxes()).all()
    return detector


def test_find_moving_regions_two_objects_gives_padded_boxes_largest_first(detector):
    mask = detector.detect_motion(draw_boxes((100, 100, 160, 160), (600, 200, 800, 400)))
    assert detector.find_moving_regions(mask) == [(560, 160, 840, 440), (60, 60, 200, 200)]


def test_detect_motion_change_in_ignored_box_gives_none(detector):
    box = 100, 100, 300, 200
    assert detector.detect_motion(draw_boxes(box), [box]) is None


def test_detect_motion_gradual_change_accumulates(detector):
    masks = [detector.detect_motion(draw_boxes() + 4 * step) for step in range(1, 5)]
    assert [mask is not None for mask in masks] == [False, False, False, True]


def test_detect_motion_ticking_clock_is_ignored_but_vehicle_is_not(detector):
    digits = 100, 20, 160, 60
    masks = [detector.detect_motion(draw_boxes(*[digits] * (second % 2))) for second in range(1, 10)]
    assert [mask is not None for mask in masks] == [True] * 2 + [False] * 7
    assert detector.detect_motion(draw_boxes((60, 20, 260, 140))) is not None


def test_is_occupied_vehicle_box_is_excluded_from_background(detector):
    vehicle = 100, 100, 300, 300
    shadow = 600, 100, 800, 300
    detector.detect_motion(draw_boxes(vehicle, shadow))
    detector.update_background(60, [vehicle])
    assert (detector.is_occupied(vehicle), detector.is_occupied(shadow)) == (True, False)
    detector.detect_motion(draw_boxes(shadow))
    assert not detector.is_occupied(vehicle)
