"""Drawing primitives shared by the explanations, the gallery sheet and the stage figure."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import cv2
import numpy as np

from edgerecog.arrays import BgrImage, Float32Array
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.errors import PhotoError
from edgerecog.files import write_file_atomically
from edgerecog.imaging.crop import Crop
from edgerecog.imaging.redaction import redact_image
from edgerecog.kernels.layout import CROP_WIDTH_PX
from edgerecog.recognition.extraction import VehicleFeatures, extract_crop

Color = tuple[int, int, int]  # Blue, green, red.

WHITE = (255, 255, 255)
MATCHED_COLOR = (120, 255, 120)
QUERY_ONLY_COLOR = (200, 90, 255)
REFERENCE_ONLY_COLOR = (255, 170, 60)
BACKGROUND_LEVEL = 24
DIMMED_BRIGHTNESS = 0.25  # For a crop that segments are drawn over.
ZOOM = 2
SPACING_PX = 4
CAPTION_HEIGHT_PX = 24
CAPTION_BASELINE_PX = 17
FONT_SIZE_PX = 14
SUBPIXEL_BITS = 4


def redact_features(
    image: BgrImage, features: VehicleFeatures, detector: PlateDetector, cropped: bool = False
) -> tuple[BgrImage, VehicleFeatures]:
    """Return `image` redacted, and `features` with every crop taken from it. Descriptors are unchanged."""
    detections = detector.detect_plates(image)
    redacted = redact_image(image, detections, features.detection, features.box, features.box)
    first, *alternatives = (
        replace(hypothesis, crop=extract_crop(redacted, hypothesis.detection, cropped)[0])
        for hypothesis in features.hypotheses
    )
    return redacted, replace(first, alternatives=tuple(alternatives))


def draw_crop(crop: Crop, zoom: int = 1, brightness: float = 1.0) -> BgrImage:
    """Return the crop enlarged `zoom` times. Masked pixels, on the plate or outside the photo, are black."""
    image = cv2.convertScaleAbs(cv2.copyTo(crop.image, crop.mask), alpha=brightness)
    return cast(BgrImage, cv2.resize(image, None, fx=zoom, fy=zoom))


def draw_segments(image: BgrImage, segments: Float32Array, color: Color) -> BgrImage:
    """Draw `segments` in place on `image`, which shows a crop at any zoom, and return `image`.

    `segments` has shape (N, 4): x0, y0, x1, y1 in crop pixels.
    """
    endpoints = ((segments + 0.5) * image.shape[1] / CROP_WIDTH_PX - 0.5).reshape(-1, 2, 2)
    fixed_point_endpoints = np.rint(endpoints * 2**SUBPIXEL_BITS).astype(np.int32)
    cv2.polylines(image, list(fixed_point_endpoints), False, color, 1, cv2.LINE_AA, SUBPIXEL_BITS)
    return image


def add_caption(image: BgrImage, *parts: tuple[str, Color] | str) -> BgrImage:
    """Return `image` with a line of text above it. Each of `parts` is white text, or (text, color)."""
    caption = np.full((CAPTION_HEIGHT_PX, image.shape[1], 3), BACKGROUND_LEVEL, np.uint8)
    font = cv2.FontFace("sans")
    x = SPACING_PX
    for part in parts:
        text, color = (part, WHITE) if isinstance(part, str) else part
        text = text.encode(errors="replace").decode()  # File names may hold surrogate escapes.
        text_end, _ = cv2.putText(caption, f"{text}   ", (x, CAPTION_BASELINE_PX), color, font, FONT_SIZE_PX)
        x = text_end[0]
    return np.vstack([caption, image])


def tile_images(images: Sequence[BgrImage], column_count: int = 1) -> BgrImage:
    """Arrange `images` row by row in a grid whose cells fit the largest image."""
    cell_height = max(image.shape[0] for image in images) + SPACING_PX
    cell_width = max(image.shape[1] for image in images) + SPACING_PX
    grid_height = math.ceil(len(images) / column_count) * cell_height
    grid_width = min(column_count, len(images)) * cell_width
    grid = np.full((grid_height, grid_width, 3), BACKGROUND_LEVEL, np.uint8)
    for index, image in enumerate(images):
        row, column = divmod(index, column_count)
        y = row * cell_height
        x = column * cell_width
        grid[y : y + image.shape[0], x : x + image.shape[1]] = image
    return grid


def validate_drawing_output(output_path: Path, photo_count: int, max_photo_count: int) -> None:
    """Raise `PhotoError` unless `output_path` is a PNG path and `photo_count` is within the limit.

    Call it before the work starts. Only PNG is accepted, so that a mistyped command cannot
    overwrite a JPEG photo or a gallery.
    """
    if output_path.suffix.lower() != ".png":
        raise PhotoError(f"{output_path}: the output file's name must end in .png")
    if not 0 < photo_count <= max_photo_count:
        raise PhotoError(f"{output_path}: one image holds 1 to {max_photo_count} photos, not {photo_count}")


def save_png(image: BgrImage, output_path: Path) -> None:
    """Write `image` atomically as a PNG file. Raises `PhotoError` if that fails."""
    _, encoded = cv2.imencode(".png", image)
    try:
        write_file_atomically(output_path, encoded.tobytes())
    except OSError as error:
        raise PhotoError(f"{output_path}: {error.strerror}") from error
