"""Plates are unreadable in every image that is stored or sent."""

import base64
import uuid
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from edgerecog.config.settings import SnapshotSettings
from edgerecog.detection.plate_detector import PlateDetector, get_thread_detector
from edgerecog.enrollment.thumbnail import encode_redacted_thumbnail
from edgerecog.imaging.redaction import redact_image
from edgerecog.imaging.text_contrast import compute_text_contrast
from edgerecog.pipeline.lane import Lane
from edgerecog.recognition.extraction import extract_at_plate
from edgerecog.service.snapshots import SnapshotWriter
from edgerecog.visualization.drawing import redact_features
from edgerecog.web.live_view import render_preview
from tests.photos import render_photo

IMAGE = render_photo(0, 0)


def decode_image(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)


def assert_unreadable(image, plate):
    assert compute_text_contrast(image, plate) < 0.2 * compute_text_contrast(
        IMAGE, get_thread_detector().detect_primary_plate(IMAGE)
    )


@pytest.fixture
def plate():
    return get_thread_detector().detect_primary_plate(IMAGE)


@pytest.fixture
def anchor(plate, monkeypatch):
    """An uncertain detection above the real plate, which the detector misses."""
    monkeypatch.setattr(PlateDetector, "detect_plates", lambda *arguments, **options: [])
    return replace(plate, corners=plate.corners - plate.axes[1], score=0.8)


def test_thumbnail_with_uncertain_anchor_hides_plate(plate, anchor):
    data, corners = encode_redacted_thumbnail(
        IMAGE, extract_at_plate(IMAGE, anchor), False, get_thread_detector()
    )
    corners = np.float32(corners).reshape(4, 2)
    scale = np.ptp(corners[:, 0]) / np.ptp(anchor.corners[:, 0])
    assert_unreadable(decode_image(data), replace(plate, corners=corners + scale * plate.axes[1]))


def test_drawing_with_uncertain_anchor_hides_plate(plate, anchor):
    image, features = redact_features(IMAGE, extract_at_plate(IMAGE, anchor), get_thread_detector())
    assert_unreadable(image, plate)
    assert np.array_equal(features.crop.image, extract_at_plate(image, anchor).crop.image)


def test_snapshot_with_uncertain_anchor_hides_plate(plate, anchor, tmp_path):
    with closing(SnapshotWriter(SnapshotSettings(tmp_path))) as snapshots:
        passage = SimpleNamespace(image=IMAGE, detection=anchor)
        snapshots.on_vehicle(SimpleNamespace(id=uuid.uuid4()), passage)
    (path,) = tmp_path.iterdir()
    corners = plate.corners - np.float32(anchor.vehicle_box[:2])
    assert_unreadable(decode_image(path.read_bytes()), replace(plate, corners=corners))


def test_live_view_without_detection_hides_plate(plate, anchor):
    preview = render_preview(IMAGE, Lane(), get_thread_detector())
    image = decode_image(base64.b64decode(preview.image_url.partition(",")[2]))
    assert_unreadable(cv2.resize(image, IMAGE.shape[1::-1]), plate)


def test_redact_image_with_certain_anchor_changes_only_plate_within_rear(plate):
    changed = (redact_image(IMAGE, [], plate) != IMAGE).any(2)
    x0, y0, x1, y1 = plate.plate_box
    assert changed[y0:y1, x0:x1].mean() > 0.7
    changed[y0 - 1 : y1 + 1, x0 - 1 : x1 + 1] = False
    x0, y0, x1, y1 = plate.vehicle_box
    assert not changed[y0:y1, x0:x1].any()


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (200, 3)])
def test_redact_image_with_detection_outside_tiny_image_returns_copy(plate, shape):
    image = np.full((*shape, 3), 90, np.uint8)
    assert np.array_equal(redact_image(image, [plate], replace(plate, score=0.6)), image)


def test_redact_image_without_detections_blurs_most_real_plates(data):
    is_blurred = []
    for path in sorted(data.glob("rear-eu/*/*.jpg"))[::3]:
        image = cv2.imread(str(path))
        if plate := get_thread_detector().detect_primary_plate(image):
            is_blurred.append(
                compute_text_contrast(redact_image(image, []), plate)
                < 0.3 * compute_text_contrast(image, plate)
            )
    assert np.mean(is_blurred) > 0.85
