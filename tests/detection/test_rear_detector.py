"""Anchoring and recognizing vehicles whose plate is missing or covered."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgerecog import synthetic
from edgerecog.detection import rear_detector
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.detection.rear_proposals import propose_rears
from edgerecog.enrollment.builder import build_gallery
from edgerecog.evaluation.protocols import create_sample, read_samples
from edgerecog.features.descriptor import unpack_segments
from edgerecog.gallery import open_gallery
from edgerecog.imaging.photos import read_photo
from edgerecog.imaging.plate_detection import create_virtual_plate
from edgerecog.imaging.redaction import fill_plates
from edgerecog.recognition.recognizer import Recognizer
from edgerecog.recognition.templates import extract_from_thumbnail
from tests.detection.scenes import draw_sign, render_frame
from tools.evaluation import datasets
from tools.evaluation.plateless import inpaint_plate, remove_primary_plate, run_trials
from tools.testing.harness import build_synthetic_gallery
from tools.training.plate_dataset import read_labels, split_labels

PLATE_REMOVERS = {"inpainted": inpaint_plate, "filled": lambda image, plate: fill_plates(image, [plate])}
NON_VEHICLES = {
    "road": synthetic.draw_road,
    "sign": lambda: draw_sign(render_frame(), (300, 450)),
    "chessboard": lambda: np.uint8(np.dstack([(np.indices((480, 640)) // 40).sum(0) % 2 * 255] * 3)),
    "noise": lambda: np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8),
}


@pytest.fixture(scope="module")
def recognizer(tmp_path_factory):
    return Recognizer(open_gallery(build_synthetic_gallery(tmp_path_factory.mktemp("gallery"), range(4))))


@pytest.mark.parametrize("remover", PLATE_REMOVERS)
@pytest.mark.parametrize("design", range(4))
def test_recognize_with_plate_removed_returns_label_and_no_plate(recognizer, design, remover):
    image = synthetic.render_photo(design, 7)
    plate = get_thread_detector().detect_primary_plate(image)
    verdict = recognizer.recognize(PLATE_REMOVERS[remover](image, plate))
    assert (verdict.label, verdict.plate) == (f"design {design}", None)
    assert np.abs(np.subtract(verdict.box, plate.vehicle_box)).max() < 1.5 * plate.scale_px


def test_recognize_small_off_center_rear_without_plate_returns_label(recognizer):
    rear = remove_primary_plate(synthetic.render_photo(2, 7))
    image = cv2.copyMakeBorder(rear, 200, 0, 0, 500, cv2.BORDER_CONSTANT, value=[110] * 3)
    assert recognizer.recognize(image).label == "design 2"


def test_recognize_with_confident_plate_skips_rear_search(recognizer, monkeypatch):
    monkeypatch.setattr(rear_detector, "propose_rears", lambda *_: pytest.fail("propose_rears was called"))
    assert recognizer.recognize(synthetic.render_photo(1, 7)).plate


@pytest.mark.parametrize("name", NON_VEHICLES)
def test_recognize_without_vehicle_returns_no_vehicle(recognizer, name):
    assert recognizer.recognize(NON_VEHICLES[name]()).outcome == "no_vehicle"


def test_build_gallery_from_photos_without_plates_recognizes_plated_queries(tmp_path):
    for design in range(3):
        directory = tmp_path / "photos" / str(design)
        directory.mkdir(parents=True)
        for seed in range(2):
            cv2.imwrite(directory / f"{seed}.png", remove_primary_plate(synthetic.render_photo(design, seed)))
    gallery = build_gallery(tmp_path / "photos", tmp_path / "plateless.gallery")
    assert len(gallery) == 6
    assert len(unpack_segments(extract_from_thumbnail(gallery.entries[0]).descriptor)) > 50
    recognizer = Recognizer(gallery)
    assert [recognizer.recognize(synthetic.render_photo(design, 7)).label for design in range(3)] == list(
        "012"
    )


@pytest.mark.parametrize(("x", "y", "scale"), [(-0.7, 0, 1), (0.6, -0.7, 0.8), (0, 0.6, 1.25)])
def test_analyze_rear_from_displaced_proposal_converges_to_same_anchor(x, y, scale):
    image = synthetic.render_photo(0, 7)
    plate = get_thread_detector().detect_primary_plate(image)
    image = inpaint_plate(image, plate)
    proposal = create_virtual_plate(
        plate.center + (x, y) @ plate.axes, scale * plate.axes, 0.9, plate.image_size
    )
    expected = rear_detector.analyze_rear(image, plate).plate_hypotheses[0]
    anchor = rear_detector.analyze_rear(image, proposal).plate_hypotheses[0]
    assert anchor.center == pytest.approx(expected.center, abs=0.2 * plate.scale_px)
    assert anchor.center == pytest.approx(plate.center, abs=0.4 * plate.scale_px)
    assert anchor.scale_px == pytest.approx(expected.scale_px, rel=0.15)


@given(st.integers(1, 700), st.integers(1, 700), st.integers(0, 255))
def test_find_rear_in_flat_image_of_any_shape_returns_none(height, width, level):
    image = np.full((height, width, 3), level, np.uint8)
    assert rear_detector.find_rear(image, propose_rears(image)) is None


def test_recognize_real_rears_with_inpainted_plates_reaches_minimum_accuracy(data):
    def create_plateless_sample(file, label, image, cropped):
        return create_sample(file, label, remove_primary_plate(image), cropped)

    photos = datasets.list_photos(data, "rear-eu")
    queries = read_samples(photos, sample_factory=create_plateless_sample)
    assert np.mean([trial.is_correct() for trial in run_trials(read_samples(photos), queries)]) >= 0.85


def test_find_rear_in_real_photos_without_vehicle_rarely_finds_one(data):
    _, labels = split_labels(read_labels(data / "locator-train"))
    images = [label.read_image() for label in labels if not label.plates]
    assert (
        np.mean([rear_detector.find_rear(image, propose_rears(image)) is not None for image in images])
        <= 0.15
    )


def test_find_plate_hypotheses_on_real_ramp_with_only_a_sign_returns_nothing(data):
    _, image = cv2.VideoCapture(str(data / "gate-video" / "rear-ramp-silver.mp4")).read()
    assert rear_detector.find_plate_hypotheses(image, get_thread_detector().detect_primary_plate(image)) == []


def test_find_plate_hypotheses_on_real_rears_with_blanked_plates_finds_each_vehicle(data):
    for path in datasets.list_photos(data, "rear-modern")["porsche_911"]:
        image = read_photo(path).picture
        assert rear_detector.find_plate_hypotheses(image, get_thread_detector().detect_primary_plate(image))
