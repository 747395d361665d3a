"""Check the image quality of a vehicle's crop, and tell the installer how to correct the camera.

`python -m tools.evaluation.enrollment` measures the thresholds on real photos.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from edgerecog.imaging.crop import Crop
from edgerecog.imaging.plate_detection import PlateDetection

MIN_PLATE_SCALE_PX = 22.0  # A European plate is then 48 px wide.
MAX_SKEW_DEG = 15.0  # A plate is skewed when the camera is both above it and to one side.
MAX_ASPECT_RATIO = 7.0  # Every plate format is below this unless the camera looks down steeply.
MIN_SHARPNESS = 1.45
MIN_BRIGHTNESS = 30  # A gray level.
MIN_VALID_FRACTION = 0.55

FINE_SIGMA_PX = 0.7
COARSE_SIGMA_PX = 2.0

SMALL = "Too small: zoom in, or move the camera nearer."
OBLIQUE = "Too oblique: aim more squarely at the rear, from less to the side or less high."
BLURRED = "Blurred: focus, clean the lens, or shorten the exposure."
DARK = "Too dark: add light, or turn on the camera's night mode."
CUT_OFF = "Cut off: zoom out or turn the camera until the whole rear is in view."


class QualityMetrics(NamedTuple):
    """Measurements of one crop.

    `skew_deg` is the deviation of the plate's corners from a right angle. `sharpness` is the ratio of the
    strongest gradients at a fine and a coarse scale. `brightness` is the 90th percentile of the gray levels.
    """

    plate_scale_px: float
    skew_deg: float
    aspect_ratio: float
    sharpness: float
    brightness: float
    valid_fraction: float


def measure_quality(crop: Crop, detection: PlateDetection) -> QualityMetrics:
    """Measure `crop`, which was rectified about `detection`."""
    x_edge, y_edge = detection.edge_vectors
    width, height = np.hypot(*detection.edge_vectors.T).tolist()
    skew_deg = math.degrees(math.asin(min(abs(float(x_edge @ y_edge)) / (width * height), 1)))
    interior = cv2.erode(crop.mask, np.ones((7, 7), np.uint8)) > 0
    if not interior.any():
        return QualityMetrics(detection.scale_px, skew_deg, width / height, math.inf, 255, 0)

    # Smoothing weakens sharp edges but hardly changes blurred ones. The lower of the x and y ratios is
    # used, because motion blurs in one direction only.
    gray = cv2.cvtColor(crop.image, cv2.COLOR_BGR2GRAY).astype(np.float32)
    fine_gradients = np.gradient(cv2.GaussianBlur(gray, (0, 0), FINE_SIGMA_PX))
    coarse_gradients = np.gradient(cv2.GaussianBlur(gray, (0, 0), COARSE_SIGMA_PX))
    sharpness = min(
        float(np.percentile(abs(fine[interior]), 99) / (np.percentile(abs(coarse[interior]), 99) + 1e-3))
        for fine, coarse in zip(fine_gradients, coarse_gradients, strict=True)
    )
    brightness = float(np.percentile(gray[interior], 90))
    return QualityMetrics(
        detection.scale_px, skew_deg, width / height, sharpness, brightness, crop.valid_fraction
    )


def find_quality_warnings(crop: Crop, detection: PlateDetection) -> tuple[str, ...]:
    """Return a message for each quality threshold that `crop` fails."""
    metrics = measure_quality(crop, detection)
    is_small = metrics.plate_scale_px < MIN_PLATE_SCALE_PX
    is_dark = metrics.brightness < MIN_BRIGHTNESS
    conditions = {
        SMALL: is_small,
        OBLIQUE: metrics.skew_deg > MAX_SKEW_DEG or metrics.aspect_ratio > MAX_ASPECT_RATIO,
        # A small or dark crop has low sharpness even when it is in focus.
        BLURRED: metrics.sharpness < MIN_SHARPNESS and not (is_small or is_dark),
        DARK: is_dark,
        CUT_OFF: metrics.valid_fraction < MIN_VALID_FRACTION,
    }
    return tuple(message for message, applies in conditions.items() if applies)
