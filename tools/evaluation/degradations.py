"""Synthetic degradations of a photo that imitate a badly placed or badly configured camera."""

import math
from typing import cast

import cv2
import numpy as np

from edgerecog.arrays import BgrImage
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.imaging.transforms import resize_image

CAMERA_DISTANCE_PLATE_UNITS = 22  # About 5 m.


def downscale_image(image: BgrImage, scale: float) -> BgrImage:
    """Shrink `image` by `scale` and pad it to its original size, as a more distant camera would see it."""
    height, width = image.shape[:2]
    small = resize_image(image, (round(width * scale), round(height * scale)))
    padded = cv2.copyMakeBorder(small, 0, height - len(small), 0, width - small.shape[1], cv2.BORDER_CONSTANT)
    return cast(BgrImage, padded)


def darken_image(image: BgrImage, gain: float) -> BgrImage:
    """Multiply `image` by `gain` and add Gaussian sensor noise."""
    noise = np.random.default_rng(0).normal(0, 2, image.shape)
    return (image * gain + noise).clip(0, 255).astype(np.uint8)


def shear_image(image: BgrImage, slope: float) -> BgrImage:
    """Shear `image` vertically about its center, so that a horizontal line gets `slope`."""
    height, width = image.shape[:2]
    matrix = np.array([[1, 0, 0], [slope, 1, -slope * width / 2]])
    return cast(BgrImage, cv2.warpAffine(image, matrix, (width, height)))


def apply_yaw(image: BgrImage, plate: PlateDetection, yaw_deg: float) -> BgrImage:
    """Rotate `image` as a plane about the plate's vertical axis. A real rear is not planar."""
    x, y = plate.center.tolist()
    yaw = math.radians(yaw_deg)
    distance_px = CAMERA_DISTANCE_PLATE_UNITS * plate.scale_px
    translation = np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])
    rotation = np.array([[math.cos(yaw), 0, 0], [0, 1, 0], [math.sin(yaw) / distance_px, 0, 1]])
    homography = translation @ rotation @ np.linalg.inv(translation)
    return cast(BgrImage, cv2.warpPerspective(image, homography, image.shape[1::-1]))


def apply_motion_blur(image: BgrImage, length_px: float) -> BgrImage:
    """Blur `image` vertically, which is the direction in which a vehicle moves along the lane."""
    return cast(BgrImage, cv2.blur(image, (1, max(round(length_px), 1))))


def apply_defocus(image: BgrImage, sigma_px: float) -> BgrImage:
    """Blur `image` with a Gaussian of `sigma_px`."""
    return cast(BgrImage, cv2.GaussianBlur(image, (0, 0), sigma_px))


def compress_jpeg(image: BgrImage, quality: int) -> BgrImage:
    """Encode `image` as a JPEG of `quality` (1 to 100), and decode it again."""
    _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return cast(BgrImage, cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def convert_to_gray(image: BgrImage) -> BgrImage:
    """Return `image` without color, still with three channels."""
    return cast(BgrImage, cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR))
