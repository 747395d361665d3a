import cv2
import pytest

from edgerecog import synthetic
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.features.rectification import rectify_rear
from edgerecog.imaging import quality
from edgerecog.imaging.photos import read_photo
from tools.evaluation import datasets
from tools.evaluation.degradations import darken_image, downscale_image, shear_image


def find_warnings(image):
    detection = get_thread_detector().detect_primary_plate(image)
    return detection and quality.find_quality_warnings(rectify_rear(image, detection), detection)


@pytest.mark.parametrize(
    ("degrade", "expected"),
    [
        (lambda image: image, ()),
        (lambda image: downscale_image(image, 0.36), (quality.SMALL,)),
        (lambda image: shear_image(image, 0.45), (quality.OBLIQUE,)),
        (lambda image: cv2.GaussianBlur(image, (0, 0), 2.5), (quality.BLURRED,)),
        (lambda image: darken_image(image, 0.12), (quality.DARK,)),
        (lambda image: image[225:, 240:].copy(), (quality.CUT_OFF,)),
    ],
    ids=["good", "small", "oblique", "blurred", "dark", "cut off"],
)
def test_quality_warnings_single_degradation_reports_only_it(degrade, expected):
    assert find_warnings(degrade(synthetic.render_photo(0, 0))) == expected


def test_quality_warnings_real_photos_at_most_one_in_ten_warn(data):
    files = [
        file
        for files in datasets.list_photos(data, "rear-eu", datasets.DEVELOPMENT).values()
        for file in files
    ]
    assert sum(find_warnings(read_photo(file).picture) != () for file in files) <= len(files) // 10
