"""The bytes that galleries store may change only together with `DESCRIPTOR_VERSION`.

After changing the version, record its bytes with `python -m tests.recognition.test_descriptor_version`,
and delete the old version's file.
"""

from pathlib import Path

import cv2
import numpy as np
import pytest

from edgerecog.features import descriptor
from edgerecog.features.views import View, has_tail_lights, unpack_view
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.kernels.layout import DESCRIPTOR_VERSION, MAX_SEGMENTS
from edgerecog.kernels.library import list_usable_variants, load_kernels
from edgerecog.matching.alignment import Query
from edgerecog.recognition.extraction import extract_at_plate, extract_packed_views

EXPECTED_BYTES_PATH = Path(__file__).with_name(f"descriptor_version_{DESCRIPTOR_VERSION}.npy")
IMAGE_SIZE_PX = (320, 240)
PLATE_CORNERS_PX = np.float32([[117, 129.25], [203, 129.25], [203, 150.75], [117, 150.75]])
# Floating-point rounding differs between CPUs, and can move a quantized value by one step.
MAX_ROUNDING_DIFFERENCES = 4


def draw_test_image():
    """Return triangles and two red lights. NumPy guarantees that `RandomState` never changes its sequence."""
    rng = np.random.RandomState(0)
    image = np.full((*IMAGE_SIZE_PX[::-1], 3), 128, np.uint8)
    for _ in range(40):
        vertices = rng.randint(0, IMAGE_SIZE_PX, 2) + rng.randint(-60, 60, (3, 2))
        cv2.fillConvexPoly(image, vertices.astype(np.int32), np.sort(rng.randint(0, 256, 3))[::-1].tolist())
    for x in (45, 235):
        cv2.rectangle(image, (x, 95), (x + 40, 122), (20, 30, 210), -1)
    return cv2.blur(image, (3, 3))


def compute_stored_bytes():
    """Return the packed views and the histogram of the test image, as a whole photo and as a crop.

    The plate is given and the Z-norm offsets are zero, so neither the detector nor the cohort matters.
    """
    image = draw_test_image()
    detection = PlateDetection(PLATE_CORNERS_PX, 1.0, IMAGE_SIZE_PX)
    parts = []
    for cropped in (False, True):
        record = extract_packed_views(image, extract_at_plate(image, detection, cropped), cropped)
        assert has_tail_lights(record) != cropped
        parts += [record, Query(unpack_view(record, View.PLATE)).histogram]
    return np.concatenate(parts)


def matches_recorded_bytes():
    actual = compute_stored_bytes().astype(int)
    expected = np.load(EXPECTED_BYTES_PATH)
    if actual.shape != expected.shape:
        return False
    differences = np.abs(actual - expected)
    return differences.max() <= 1 and differences.sum() <= MAX_ROUNDING_DIFFERENCES


@pytest.fixture(params=list_usable_variants(), ids=lambda variant: variant.name)
def kernel_variant(request, monkeypatch):
    monkeypatch.setenv("EDGERECOG_KERNELS", request.param.name)
    load_kernels.cache_clear()
    yield request.param
    load_kernels.cache_clear()


def test_descriptor_same_version_has_recorded_bytes(kernel_variant):
    assert load_kernels().variant == kernel_variant
    assert matches_recorded_bytes(), (
        "the descriptor changed: change DESCRIPTOR_VERSION, run 'make parameters'"
    )


def test_descriptor_prior_changed_by_one_percent_differs_from_recorded_bytes(monkeypatch):
    monkeypatch.setattr(
        descriptor.describe_edges, "__defaults__", (MAX_SEGMENTS, 1.01 * descriptor.PRIOR_SIGMA_X_PX)
    )
    assert not matches_recorded_bytes()


if __name__ == "__main__":
    with EXPECTED_BYTES_PATH.open("xb") as file:  # A version's recording is never replaced.
        np.save(file, compute_stored_bytes())
