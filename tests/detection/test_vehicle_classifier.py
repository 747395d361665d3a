"""The vehicle classifier, on synthetic frames and on real photos and clips."""

import cv2
import numpy as np
import pytest

from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.detection.vehicle_classifier import MIN_VEHICLE_PROBABILITY, VehicleClassifier
from edgerecog.imaging.plate_detection import create_virtual_plate
from edgerecog.imaging.redaction import fill_plates
from tests.detection.scenes import draw_sign, render_frame

POSE = (0.5, 0.6, 0.1)
PLATE = create_virtual_plate((640, 432), np.eye(2) * 72, 1, (1280, 720))
CLASSIFIER = VehicleClassifier()


@pytest.mark.parametrize("region", [np.s_[:], np.s_[:540], np.s_[:, :760]], ids=["whole", "top", "left"])
def test_classify_vehicle_whole_or_cut_off_accepts_it(region):
    assert CLASSIFIER.classify(render_frame(POSE)[region], PLATE) > MIN_VEHICLE_PROBABILITY


def test_classify_gray_image_equals_bgr_image():
    image = render_frame(POSE)
    gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    assert CLASSIFIER.classify(gray, PLATE) == pytest.approx(CLASSIFIER.classify(image, PLATE), abs=0.01)


def test_classify_with_plate_filled_gives_same_probability():
    image = render_frame(POSE)
    expected = CLASSIFIER.classify(image, PLATE)
    assert CLASSIFIER.classify(fill_plates(image, [PLATE]), PLATE) == pytest.approx(expected, abs=0.01)


def test_classify_sign_rejects_it():
    assert CLASSIFIER.classify(draw_sign(render_frame(), (640, 432)), PLATE) < MIN_VEHICLE_PROBABILITY


def test_score_context_on_lamp_gives_low_plate_position():
    lamp = create_virtual_plate((810, 380), np.eye(2) * 40, 1, (1280, 720))
    image = render_frame(POSE)
    assert CLASSIFIER.score_context(image, lamp).plate_position < 0.5
    assert CLASSIFIER.score_context(image, PLATE).plate_position > 0.5


def test_classify_real_sign_and_captions_rejects_them(data):
    _, image = cv2.VideoCapture(str(data / "gate-video" / "rear-ramp-silver.mp4")).read()
    detections = get_thread_detector().detect_plates(image)
    assert detections
    assert max(CLASSIFIER.classify(image, detection) for detection in detections) < MIN_VEHICLE_PROBABILITY


@pytest.mark.parametrize("name", ["rear-eu", "rear-night", "front-gate"])
def test_classify_real_vehicles_accepts_nearly_all(data, name):
    paths = sorted(data.glob(f"{name}/*/*.jpg"))
    is_accepted = []
    for path in paths[:: len(paths) // 40]:
        image = cv2.imread(str(path))
        if plates := [plate for plate in get_thread_detector().detect_plates(image) if plate.score > 0.95]:
            is_accepted.append(CLASSIFIER.classify(image, plates[0]) > MIN_VEHICLE_PROBABILITY)
    assert np.mean(is_accepted) >= 0.95
