"""Encode the redacted thumbnail that a gallery entry stores."""

import io
import math
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from PIL import Image

from edgerecog.arrays import BgrImage, Box
from edgerecog.detection.plate_detector import PlateDetector, Proposal
from edgerecog.features.rectification import CROP_PLATE_SCALE_PX
from edgerecog.imaging.plate_detection import PlateDetection, box_contains_point, compute_bounding_box
from edgerecog.imaging.redaction import redact_image
from edgerecog.imaging.text_contrast import compute_text_contrast
from edgerecog.imaging.transforms import resize_image
from edgerecog.recognition.extraction import VehicleFeatures

# The whole rear plus a margin, so that a later descriptor version can crop differently.
THUMBNAIL_CORNERS_PLATE_UNITS = np.array([[-4, -3.6], [4, -3.6], [4, 2.2], [-4, 2.2]], np.float32)
MAX_THUMBNAIL_SIDE_PX = 400
MAX_THUMBNAIL_BYTES = 10_400  # With its match data and index row, an entry then takes at most 14 KiB.
MIN_TEXT_CONTRAST = 0.015  # A detection with less contrast has no readable text, and is usually a lit lamp.
MAX_PLATE_RADIUS_PLATE_UNITS = 2.5  # Twice a long plate's, since a proposal's scale is approximate.
WEBP_QUALITIES = (72, 55, 35, 15)


def encode_redacted_thumbnail(
    image: BgrImage, features: VehicleFeatures, cropped: bool, detector: PlateDetector
) -> tuple[bytes, tuple[float, ...]]:
    """Return a small WebP of the vehicle with every plate redacted, and the anchor plate's corners in it.

    The corners are four (x, y) pairs in thumbnail pixels, flattened. They are empty if `features`
    has no detection. If `cropped`, the thumbnail shows the whole of `image`.
    """
    box, size = _select_region(features, cropped)
    x0, y0, x1, y1 = box
    thumbnail = resize_image(image[y0:y1, x0:x1], size)
    anchor = _transform_detection(features.detection, box, size) if features.detection else None
    detections = [
        detection
        for detection in detector.detect_plates(thumbnail)
        if compute_text_contrast(thumbnail, detection) >= MIN_TEXT_CONTRAST
    ]
    thumbnail_box = (0, 0, *size)
    preserved_box = thumbnail_box
    if anchor and not cropped:
        preserved_box = anchor.vehicle_box
        # A plate that the thumbnail's border cuts can only be detected in the whole image.
        detections += [
            _transform_detection(detection, box, size)
            for detection in detector.detect_plates(
                image, is_relevant=partial(_is_in_margin, box, features.box)
            )
        ]
    redacted = redact_image(thumbnail, detections, anchor, thumbnail_box, preserved_box)
    corners = tuple(anchor.corners.ravel().tolist()) if anchor else ()
    return _encode_webp(redacted), corners


def _is_in_margin(thumbnail_box: Box, vehicle_box: Box, proposal: Proposal) -> bool:
    """Return whether `proposal` is outside `vehicle_box`, and may overlap `thumbnail_box`."""
    x0, y0, x1, y1 = thumbnail_box
    radius_px = math.ceil(MAX_PLATE_RADIUS_PLATE_UNITS * proposal.scale_px)
    padded_box = x0 - radius_px, y0 - radius_px, x1 + radius_px, y1 + radius_px
    is_on_vehicle = box_contains_point(vehicle_box, proposal.center)
    return box_contains_point(padded_box, proposal.center) and not is_on_vehicle


def _select_region(features: VehicleFeatures, cropped: bool) -> tuple[Box, tuple[int, int]]:
    """Return the box of the source image that the thumbnail shows, and the thumbnail's (width, height)."""
    box = features.box
    scale = 1.0
    detection = features.detection
    if detection and not cropped:
        corners = detection.center + THUMBNAIL_CORNERS_PLATE_UNITS @ detection.axes
        box = compute_bounding_box(corners, detection.image_size)
        scale = min(scale, CROP_PLATE_SCALE_PX / detection.scale_px)
    x0, y0, x1, y1 = box
    width = x1 - x0
    height = y1 - y0
    scale = min(scale, MAX_THUMBNAIL_SIDE_PX / max(width, height))
    return box, (max(round(width * scale), 1), max(round(height * scale), 1))


def _transform_detection(detection: PlateDetection, box: Box, size: tuple[int, int]) -> PlateDetection:
    """Map `detection` from the source image to a thumbnail of `size` that shows `box`."""
    x0, y0, x1, y1 = box
    corners = (detection.corners - (x0, y0)) * size / (x1 - x0, y1 - y0)
    return replace(detection, corners=corners.astype(np.float32), image_size=size)


def _encode_webp(image: BgrImage) -> bytes:
    """Encode `image` at the first of `WEBP_QUALITIES` that fits `MAX_THUMBNAIL_BYTES`, or at the last."""
    rgb_image = Image.fromarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB))
    for quality in WEBP_QUALITIES:
        buffer = io.BytesIO()
        rgb_image.save(buffer, "WEBP", quality=quality, method=1)
        if buffer.tell() <= MAX_THUMBNAIL_BYTES:
            break
    return buffer.getvalue()
