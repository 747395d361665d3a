"""Make license plates unreadable. Every image that is stored or sent passes through `redact_image`."""

from collections.abc import Iterable
from typing import cast

import cv2
import numpy as np

from edgerecog.arrays import BgrImage, Box, Float32Array, UInt8Array
from edgerecog.imaging.plate_detection import PlateDetection

MIN_CERTAIN_SCORE = 0.97  # A detection below this may be a plate recess, a window or a sign.
BRIGHTNESS_OFFSET = 60.0  # Keeps sensor noise in dark areas from having a high stroke response.

# The search of a rear whose plate is uncertain. Sizes are (x, y) fractions of the rear's width.
REAR_STROKE_FRACTION = 1 / 36
REAR_WORD_FRACTIONS = (1 / 7, 1 / 40)
REAR_DILATION_FRACTIONS = (1 / 4.5, 1 / 13)
REAR_BLUR_FRACTION = 1 / 9
REAR_LAMP_FRACTION = 1 / 3  # Not searched at each side, since the lamps are there.
REAR_MIN_RESPONSE = 0.04
REAR_MIN_FRACTION_OF_PEAK = 0.5

# The search of the whole image for undetected plates. Sizes are (x, y) pixels of each pyramid level.
TEXT_STROKE_PX = 5
TEXT_WORD_PX = (25, 5)
TEXT_DILATION_PX = (31, 9)
TEXT_BLUR_PX = 13
# One for each level. Coarse levels also respond to pillars and trees, and large text has more contrast.
TEXT_MIN_RESPONSES = (0.05, 0.06, 0.08, 0.14)


def redact_image(
    image: BgrImage,
    detections: Iterable[PlateDetection],
    anchor: PlateDetection | None = None,
    rear_box: Box | None = None,
    preserved_box: Box | None = None,
) -> BgrImage:
    """Return a copy of a BGR `image` in which plates are unreadable.

    1. `detections` and `anchor`, the plate of the main vehicle, are filled with their mean color.
    2. Unless `anchor` is certain, the most text-like part of `rear_box` is blurred however faint it is.
       `rear_box` defaults to the rear around `anchor`.
    3. Text-like regions are blurred everywhere but in `preserved_box`, in case a plate was not detected.
       It defaults to the rear around a certain `anchor`. Pass the region that features are extracted from,
       since grilles and lamps can resemble text.
    """
    redacted = fill_plates(image, [*detections, anchor] if anchor else detections)
    is_certain = anchor is not None and not anchor.is_virtual and anchor.score >= MIN_CERTAIN_SCORE
    rear_box = rear_box or (anchor.vehicle_box if anchor else None)
    if rear_box and not is_certain:
        _blur_strongest_text(redacted[_get_slices(rear_box)])
    if anchor and is_certain and not preserved_box:
        preserved_box = anchor.vehicle_box
    return _blur_all_text(redacted, preserved_box or (0, 0, 0, 0))


def fill_plates(image: BgrImage, detections: Iterable[PlateDetection]) -> BgrImage:
    """Return a copy of `image` with each detection filled with its mean color."""
    filled = image.copy()
    for detection in detections:
        x0, y0 = np.rint(detection.corners.min(0)).astype(int).tolist()
        x1, y1 = np.rint(detection.corners.max(0)).astype(int).tolist()
        plate = image[_get_slices((x0, y0, x1 + 1, y1 + 1))]
        if plate.size:
            cv2.fillConvexPoly(filled, np.rint(detection.corners - 0.5).astype(np.int32), cv2.mean(plate))
    return filled


def _get_slices(box: Box) -> tuple[slice, slice]:
    x0, y0, x1, y1 = (max(edge, 0) for edge in box)
    return slice(y0, y1), slice(x0, x1)


def _compute_stroke_response(gray: UInt8Array, stroke_px: int, word_px: tuple[int, int]) -> Float32Array:
    """Return the mean depth of thin vertical strokes in a `word_px` window, relative to its brightness."""
    kernel = np.ones((1, stroke_px), np.uint8)
    # In text both the strokes and the gaps are thin; a single line responds to only one of the filters.
    dark = cv2.blur(cv2.morphologyEx(gray, cv2.MORPH_BLACKHAT, kernel), word_px)
    light = cv2.blur(cv2.morphologyEx(gray, cv2.MORPH_TOPHAT, kernel), word_px)
    return cast(
        Float32Array, np.minimum(dark, light) / (cv2.blur(gray, word_px) + np.float32(BRIGHTNESS_OFFSET))
    )


def _dilate_mask(mask: np.ndarray, size_px: tuple[int, int]) -> UInt8Array:
    return cast(UInt8Array, cv2.dilate(mask.astype(np.uint8), np.ones(size_px[::-1], np.uint8)))


def _blur_horizontally(image: BgrImage, length_px: int) -> BgrImage:
    """Return `image` without its vertical strokes. Horizontal edges are unchanged."""
    return cast(BgrImage, cv2.blur(cv2.blur(image, (length_px, 1)), (length_px, 1)))


def _blur_strongest_text(rear: BgrImage) -> None:
    """Blur, in place, the regions of highest stroke response between the lamps of `rear`."""
    if not rear.size:
        return
    width = rear.shape[1]

    def to_odd_px(fraction: float) -> int:
        return round(fraction * width) | 1

    gray = cast(UInt8Array, cv2.cvtColor(rear, cv2.COLOR_BGR2GRAY))
    word_px = to_odd_px(REAR_WORD_FRACTIONS[0]), to_odd_px(REAR_WORD_FRACTIONS[1])
    response = _compute_stroke_response(gray, to_odd_px(REAR_STROKE_FRACTION), word_px)
    lamp_px = int(REAR_LAMP_FRACTION * width)
    response[:, :lamp_px] = 0
    response[:, width - lamp_px :] = 0
    is_text = response > max(REAR_MIN_RESPONSE, REAR_MIN_FRACTION_OF_PEAK * response.max())
    dilation_px = to_odd_px(REAR_DILATION_FRACTIONS[0]), to_odd_px(REAR_DILATION_FRACTIONS[1])
    mask = _dilate_mask(is_text, dilation_px).astype(bool)
    rear[mask] = _blur_horizontally(rear, to_odd_px(REAR_BLUR_FRACTION))[mask]


def _blur_all_text(image: BgrImage, preserved_box: Box) -> BgrImage:
    """Return a copy of `image` with text of any size blurred outside `preserved_box`, by a pyramid search."""
    blurred = image.copy()
    gray = cast(UInt8Array, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))
    for level, min_response in enumerate(TEXT_MIN_RESPONSES):
        if gray.shape[1] < TEXT_WORD_PX[0] or gray.shape[0] < TEXT_WORD_PX[1]:
            break
        is_text = _compute_stroke_response(gray, TEXT_STROKE_PX, TEXT_WORD_PX) > min_response
        if is_text.any():
            mask = _dilate_mask(is_text, TEXT_DILATION_PX)
            full_mask = cv2.resize(mask, image.shape[1::-1], interpolation=cv2.INTER_NEAREST)
            full_mask[_get_slices(preserved_box)] = 0
            rows = np.flatnonzero(full_mask.any(1))  # The blur is horizontal, so no other row affects them.
            if len(rows):
                blurred_rows = _blur_horizontally(blurred[rows], (TEXT_BLUR_PX << level) | 1)
                blurred[rows] = cv2.copyTo(blurred_rows, full_mask[rows], blurred[rows])
        gray = cast(UInt8Array, cv2.resize(gray, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return blurred
