import io

import cv2
import numpy as np
import pytest
from PIL import Image

from edgerecog import Recognizer, build_gallery, open_gallery, synthetic
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.enrollment.builder import enroll_image, enroll_photos
from edgerecog.errors import GalleryError, PhotoError
from edgerecog.gallery.model import MAX_ENTRIES
from tests.enrollment.samples import build_synthetic_templates
from tests.photos import render_photo, render_rear_crop, save_image, save_labeled_photos


class NullDetector:
    """A plate detector that never detects a plate."""

    def detect_primary_plate(self, image):
        return None

    def detect_plates(self, image, is_relevant=None):
        return []


def compute_gradient(image):
    """Return the absolute horizontal gray-level difference over 2 pixels, which responds to text."""
    gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY).astype(int)
    return np.abs(gray - np.roll(gray, 2, 1))


def decode_thumbnail(entry):
    return cv2.imdecode(np.frombuffer(entry.thumbnail, np.uint8), cv2.IMREAD_COLOR)


@pytest.mark.parametrize("design", range(4))
@pytest.mark.parametrize("is_detected", [True, False])
def test_enroll_image_cropped_photo_redacts_plate_even_if_undetected(design, is_detected):
    rear = render_rear_crop(design, 0)
    detector = get_thread_detector() if is_detected else NullDetector()
    entry, _, _ = enroll_image(rear, "A", "a", True, detector)
    thumbnail = decode_thumbnail(entry)
    original = cv2.resize(rear, thumbnail.shape[1::-1], interpolation=cv2.INTER_AREA)
    other_plate = cv2.resize(
        render_rear_crop(design, 1), thumbnail.shape[1::-1], interpolation=cv2.INTER_AREA
    )
    x, y = np.subtract(synthetic.draw_vehicle(design).anchor, (70, 210)) * thumbnail.shape[1] / rear.shape[1]
    text_region = np.s_[int(y) - 7 : int(y) + 8, int(x) - 40 : int(x) + 48]
    assert (
        min(compute_gradient(original)[text_region].mean(), compute_gradient(other_plate)[text_region].mean())
        > 40
    )
    assert compute_gradient(thumbnail)[text_region].max() < 25
    assert cv2.absdiff(thumbnail, original)[:, :80].mean() < 5  # The tail lights are not redacted.


def test_enroll_photos_whole_photo_redacts_plates_and_strips_exif(tmp_path):
    image = render_photo(0, 0).copy()
    plate = get_thread_detector().detect_primary_plate(image)
    x0, y0, x1, y1 = plate.plate_box
    image[y0 - 110 : y1 - 110, x0:x1] = image[y0:y1, x0:x1]  # A second plate, in the rear window.
    exif = Image.Exif()
    exif[0x010E] = "taken at my front door"
    Image.fromarray(image[..., ::-1]).save(tmp_path / "a.jpg", exif=exif, quality=95)
    (entry,) = enroll_photos({"A": [tmp_path / "a.jpg"]}).entries
    thumbnail = decode_thumbnail(entry)
    assert not Image.open(io.BytesIO(entry.thumbnail)).getexif()
    assert b"front door" not in entry.thumbnail
    corners = np.reshape(entry.corners, (4, 2))
    x, y = corners.mean(0).astype(int)
    scale = np.ptp(corners[:, 0]) / (x1 - x0)
    assert compute_gradient(image)[y0:y1, x0:x1].mean() > 25
    for center_y in y, y - round(110 * scale):
        assert compute_gradient(thumbnail)[center_y - 7 : center_y + 8, x - 34 : x + 40].max() < 25


def test_build_gallery_noisy_photo_stays_within_size_limits(tmp_path):
    noisy = cv2.add(
        render_photo(0, 0),
        np.random.default_rng(0).integers(50, size=render_photo(0, 0).shape, dtype=np.uint8),
    )
    save_image(tmp_path / "photos/A/noisy.png", noisy)
    gallery = build_gallery(tmp_path / "photos", tmp_path / "one.gallery")
    assert gallery.descriptors.nbytes + gallery.histograms.nbytes <= 4096
    assert (tmp_path / "one.gallery").stat().st_size <= 14 * 1024


def test_recognize_single_entry_gallery_matches_enrolled_photo():
    assert (
        Recognizer(build_synthetic_templates("Alder", 0, (0,))).recognize(render_photo(0, 0)).label == "Alder"
    )


def test_build_gallery_repeated_file_name_stores_relative_path(tmp_path):
    for seed, name in enumerate(["day 1/IMG_1.jpg", "day 2/IMG_1.jpg", "day 2/IMG_2.jpg", "\udce9\n.jpg"]):
        save_image(tmp_path / "photos/A" / name, render_photo(0, seed))
    build_gallery(str(tmp_path / "photos"), str(tmp_path / "a.gallery"))
    sources = {entry.source for entry in open_gallery(tmp_path / "a.gallery").entries}
    assert sources == {"day 1/IMG_1.jpg", "day 2/IMG_1.jpg", "IMG_2.jpg", "??.jpg"}


@pytest.mark.parametrize(
    ("photos", "expected_message"),
    [
        ({"A": ["a.jpg"], "B": []}, "no usable photo of 'B'"),
        ({"A": ["a.jpg"] * (MAX_ENTRIES + 1)}, f"limit of {MAX_ENTRIES}"),
        ({"A": ["a.jpg"], "B" * 201: ["a.jpg"]}, "1 to 200 characters"),
        ({"Citro\udcebn": ["a.jpg"]}, "UTF-8"),
    ],
    ids=["empty", "many", "long", "latin-1"],
)
def test_enroll_photos_invalid_input_raises_before_extraction(tmp_path, photos, expected_message):
    paths = {label: [tmp_path / names[0]] * len(names) if names else [] for label, names in photos.items()}
    with pytest.raises(GalleryError, match=expected_message):
        enroll_photos(paths, progress=lambda *_: pytest.fail("extraction started"))


def test_build_gallery_same_photos_writes_identical_file(tmp_path):
    save_labeled_photos(tmp_path / "photos", {"A": 0, "B": 1})
    for name in "first", "second":
        build_gallery(tmp_path / "photos", tmp_path / name)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@pytest.mark.parametrize(
    "convert_layout",
    [
        lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2GRAY),
        lambda image: image[..., ::-1].copy()[..., ::-1],
        lambda image: image[10:-10, 10:-10],
        np.asfortranarray,
        lambda image: np.frombuffer(image.tobytes(), np.uint8).reshape(image.shape),
    ],
    ids=["gray", "channels reversed", "slice", "column-major", "read-only"],
)
def test_recognize_any_array_layout_returns_label(convert_layout):
    assert (
        Recognizer(build_synthetic_templates("Alder", 0)).recognize(convert_layout(render_photo(0, 0))).label
        == "Alder"
    )


@pytest.mark.parametrize("image", [None, "car.jpg", np.zeros((9, 9, 3)), np.zeros((9, 9, 4), np.uint8)])
def test_recognize_invalid_image_raises_photo_error(image):
    with pytest.raises(PhotoError, match="uint8 array"):
        Recognizer(build_synthetic_templates("Alder", 0)).recognize(image)


@pytest.mark.parametrize(
    "size", [(1, 1), (1, 5000), (5000, 1), (9, 40_000), (40_000, 9), (17, 23), (480, 640)]
)
@pytest.mark.parametrize("cropped", [False, True])
def test_recognize_uniform_image_of_any_size_returns_no_vehicle(size, cropped):
    uniform_image = np.full((*size, 3), 90, np.uint8)
    assert (
        Recognizer(build_synthetic_templates("Alder", 0)).recognize(uniform_image, cropped).outcome
        == "no_vehicle"
    )
