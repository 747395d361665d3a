"""Measures how much legible text a plate has left."""

import cv2
import numpy as np

from edgerecog.arrays import BgrImage
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.imaging.transforms import build_affine, warp_affine

STRIP_SIZE_PX = (48, 8)
STRIP_FRACTIONS = (0.75, 0.5)  # Of the plate's width and height.
STRIP_STEPS = np.divide(STRIP_FRACTIONS, STRIP_SIZE_PX)[:, None]
BRIGHTNESS_OFFSET = 20  # Keeps the noise of a dark plate from counting as contrast.


def compute_text_contrast(image: BgrImage, plate: PlateDetection) -> float:
    """Return the mean horizontal gradient in the middle of `plate`, relative to its brightness."""
    axes = plate.edge_vectors * STRIP_STEPS
    affine = build_affine(plate.center, axes, (STRIP_SIZE_PX[0] / 2, STRIP_SIZE_PX[1] / 2))
    strip = warp_affine(image, affine, STRIP_SIZE_PX)
    gray = strip if strip.ndim == 2 else cv2.cvtColor(strip, cv2.COLOR_BGR2GRAY)
    gradient = cv2.absdiff(gray[:, 2:], gray[:, :-2])
    return cv2.mean(gradient)[0] / (cv2.mean(gray)[0] + BRIGHTNESS_OFFSET)
