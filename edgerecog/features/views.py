"""The three views of a vehicle, each a descriptor, and the record in which a gallery stores them.

The plate view is the crop about the plate. The other two share a wider crop whose center and scale come
from the tail lights, so that a missing, low or odd-sized plate does not affect them. They are empty if
no tail lights are found.
"""

from enum import IntEnum

import cv2
import numpy as np
from numpy.typing import NDArray

from edgerecog.arrays import BgrImage, UInt8Array
from edgerecog.features.descriptor import describe_edges
from edgerecog.features.edges import detect_edges, detect_plane_edges
from edgerecog.features.rectification import compute_rectification_axes, warp_crop
from edgerecog.features.tail_lights import compute_redness, locate_tail_lights
from edgerecog.imaging.crop import Crop
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.imaging.transforms import build_affine
from edgerecog.kernels.layout import (
    CROP_WIDTH_PX,
    DESCRIPTOR_BYTES,
    MAX_SEGMENTS,
    SEGMENT_BYTES,
    SEGMENT_WEIGHT_OFFSET,
    VISIBILITY_OFFSET,
    ZNORM_OFFSET,
)

BODY_HALF_WIDTH_PX = 106.0  # From the axis to the outer edge of a tail light, in the body crop.
BODY_CENTER_PX = (CROP_WIDTH_PX / 2, 88.0)
REDNESS_BLUR_SIGMA_PX = 0.8
REDNESS_PLANE_SCALE = 1300
REDNESS_NOISE_FLOOR = 250.0
LIGHTS_PRIOR_SIGMA_X_PX = 108.0

# The body and lights views share one descriptor's segment slots and visibility mask in the packed record.
MAX_LIGHT_SEGMENTS = 56
MAX_BODY_SEGMENTS = MAX_SEGMENTS - MAX_LIGHT_SEGMENTS
LIGHT_SEGMENTS_OFFSET = MAX_BODY_SEGMENTS * SEGMENT_BYTES
LIGHT_SEGMENTS_BYTES = MAX_LIGHT_SEGMENTS * SEGMENT_BYTES


class View(IntEnum):
    """The rows of an array of views."""

    PLATE = 0
    BODY = 1  # All edges of the crop about the tail lights.
    LIGHTS = 2  # Only its red regions' outlines, which do not depend on the paint.


def rectify_body(image: BgrImage, plate: PlateDetection) -> Crop | None:
    """Return the crop about the tail lights near `plate`, or None if there are none."""
    axes = compute_rectification_axes(plate)
    lights = locate_tail_lights(image, plate.center, axes, plate.is_virtual)
    if lights is None:
        return None
    affine = build_affine(lights.center, axes * (lights.half_width / BODY_HALF_WIDTH_PX), BODY_CENTER_PX)
    return warp_crop(image, affine, plate)


def describe_tail_light_views(image: BgrImage, plate: PlateDetection | None) -> UInt8Array:
    """Return the body and lights views, of shape (2, DESCRIPTOR_BYTES). They are zero without tail lights."""
    crop = rectify_body(image, plate) if plate else None
    if crop is None:
        return np.zeros((2, DESCRIPTOR_BYTES), np.uint8)
    body = describe_edges(detect_edges(crop.image, crop.mask), crop.mask, MAX_BODY_SEGMENTS)

    planes = np.zeros((3, *crop.mask.shape), np.int16)
    blurred = cv2.GaussianBlur(crop.image, (0, 0), REDNESS_BLUR_SIGMA_PX).astype(np.uint8, copy=False)
    planes[1] = compute_redness(blurred) * REDNESS_PLANE_SCALE
    red_edges = detect_plane_edges(planes, crop.mask, REDNESS_NOISE_FLOOR)
    lights = describe_edges(red_edges, crop.mask, MAX_LIGHT_SEGMENTS, LIGHTS_PRIOR_SIGMA_X_PX)
    return np.stack([body, lights])


def pack_views(views: UInt8Array) -> UInt8Array:
    """Pack views of shape (..., 3, DESCRIPTOR_BYTES) into records of shape (..., PACKED_VIEWS_BYTES).

    A record is the plate view, the body view with the lights view's segments in its last slots, and the
    lights view's Z-norm offsets.
    """
    plate, body, lights = np.moveaxis(views, -2, 0)
    parts = [
        plate,
        body[..., :LIGHT_SEGMENTS_OFFSET],
        lights[..., :LIGHT_SEGMENTS_BYTES],
        body[..., VISIBILITY_OFFSET:],
        lights[..., ZNORM_OFFSET:],
    ]
    return np.concatenate(parts, axis=-1)


def unpack_view(records: UInt8Array, view: View) -> UInt8Array:
    """Return one view of packed `records`, as a contiguous array of shape (..., DESCRIPTOR_BYTES)."""
    if view is View.PLATE:
        return np.ascontiguousarray(records[..., :DESCRIPTOR_BYTES])
    shared = records[..., DESCRIPTOR_BYTES : 2 * DESCRIPTOR_BYTES]
    descriptors = shared.copy()
    if view is View.BODY:
        descriptors[..., LIGHT_SEGMENTS_OFFSET:VISIBILITY_OFFSET] = 0
    else:
        descriptors[..., :LIGHT_SEGMENTS_BYTES] = shared[..., LIGHT_SEGMENTS_OFFSET:VISIBILITY_OFFSET]
        descriptors[..., LIGHT_SEGMENTS_BYTES:VISIBILITY_OFFSET] = 0
        descriptors[..., ZNORM_OFFSET:] = records[..., 2 * DESCRIPTOR_BYTES :]
    return descriptors


def unpack_views(records: UInt8Array) -> UInt8Array:
    """Invert `pack_views`."""
    return np.stack([unpack_view(records, view) for view in View], axis=-2)


def has_tail_lights(records: UInt8Array) -> NDArray[np.bool_]:
    """Return whether each of the packed `records` has segments in its lights view."""
    return records[..., DESCRIPTOR_BYTES + LIGHT_SEGMENTS_OFFSET + SEGMENT_WEIGHT_OFFSET] > 0
