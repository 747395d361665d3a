"""Warps a vehicle's rear to the canonical crop: upright, at a fixed scale, and with the plate masked."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from edgerecog.arrays import BgrImage, Float32Array, UInt8Array
from edgerecog.imaging.crop import Crop
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.imaging.transforms import Affine, build_affine, transform_to_view, warp_affine
from edgerecog.kernels.layout import ANCHOR_X_PX, ANCHOR_Y_PX, CROP_HEIGHT_PX, CROP_WIDTH_PX

CROP_PLATE_SCALE_PX = 43.0  # √(plate area) in the crop.
# A long plate is only a few pixels high, so its measured height is noisy. Its scale is therefore blended
# with the scale that its width implies at the nominal aspect ratio. The width's weight rises linearly
# between the two aspect ratios.
LONG_PLATE_ASPECT_RATIO = 4.5
WIDTH_BLEND_ASPECT_RATIOS = (2.9, 3.8)
WIDTH_BLEND_WEIGHTS = (0.0, 0.5)
SHEAR_WEIGHT = 0.5  # The slant of the plate's short edges is noisy too, so only this fraction is applied.
MASK_MARGIN_PX = 3  # The gradient filter responds this far from the plate and from the image border.
# The x and y signs of a quadrilateral's corners, clockwise from the top left.
CORNER_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
PRECROPPED_CENTER_Y_PX = ANCHOR_Y_PX - 6


def fill_convex_polygon(image: UInt8Array, corners: NDArray[np.floating], color: tuple[float, ...]) -> None:
    """Fill a convex polygon in place. `corners` are (n, 2), with pixel centers at half-integers."""
    cv2.fillConvexPoly(image, np.rint(corners - 0.5).astype(np.int32), color)


def warp_crop(image: BgrImage, affine: Affine, plate: PlateDetection | None) -> Crop:
    """Return the canonical crop that `affine` defines, with `plate` and the area outside `image` masked."""
    mask = np.zeros((CROP_HEIGHT_PX, CROP_WIDTH_PX), np.uint8)
    image_corners = (CORNER_SIGNS > 0) * np.array(image.shape[1::-1], float)
    fill_convex_polygon(
        mask, transform_to_view(image_corners, affine) - MASK_MARGIN_PX * CORNER_SIGNS, (255,)
    )
    if plate:
        fill_convex_polygon(
            mask, transform_to_view(plate.corners, affine) + MASK_MARGIN_PX * CORNER_SIGNS, (0,)
        )
    return Crop(warp_affine(image, affine, (CROP_WIDTH_PX, CROP_HEIGHT_PX)), mask)


def compute_rectification_axes(plate: PlateDetection) -> Float32Array:
    """Return the image displacements of one plate unit in the crop's x and y, as the rows of a 2×2 array."""
    axes = plate.axes.copy()
    axes[1, 0] *= SHEAR_WEIGHT
    return axes


def rectify_rear(image: BgrImage, plate: PlateDetection) -> Crop:
    """Return the canonical crop around `plate`, which determines its position, rotation, shear and scale."""
    axes = compute_rectification_axes(plate)
    horizontal_edge, vertical_edge = plate.edge_vectors.tolist()
    aspect_ratio = math.hypot(*horizontal_edge) / math.hypot(*vertical_edge)
    width_weight = np.interp(aspect_ratio, WIDTH_BLEND_ASPECT_RATIOS, WIDTH_BLEND_WEIGHTS)
    plate_units_per_px = (aspect_ratio / LONG_PLATE_ASPECT_RATIO) ** (width_weight / 2) / CROP_PLATE_SCALE_PX
    anchor = (ANCHOR_X_PX + 0.5, ANCHOR_Y_PX + 0.5)
    return warp_crop(image, build_affine(plate.center, axes * plate_units_per_px, anchor), plate)


def resize_to_crop(image: BgrImage, plate: PlateDetection | None) -> Crop:
    """Return the canonical crop of an already cropped image: the whole image, scaled to fit."""
    height, width = image.shape[:2]
    scale = max(width / CROP_WIDTH_PX, height / CROP_HEIGHT_PX)  # Image pixels per crop pixel.
    image_center = np.array([width, height]) / 2
    crop_center = (CROP_WIDTH_PX / 2, min(PRECROPPED_CENTER_Y_PX, CROP_HEIGHT_PX - height / scale / 2))
    return warp_crop(image, build_affine(image_center, np.eye(2) * scale, crop_center), plate)
