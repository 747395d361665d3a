"""Extract the features of one vehicle from an image. Queries and gallery entries share this step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import cv2
import numpy as np

from edgerecog.arrays import BgrImage, Box, UInt8Array
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.detection.rear_detector import find_plate_hypotheses
from edgerecog.errors import PhotoError
from edgerecog.features.descriptor import compute_descriptor, unpack_segments
from edgerecog.features.rectification import rectify_rear, resize_to_crop
from edgerecog.features.views import describe_tail_light_views, pack_views
from edgerecog.imaging.crop import Crop
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.profiling import time_stage

MIN_SEGMENTS = 12


@dataclass(frozen=True, eq=False)
class VehicleFeatures:
    """A vehicle's rectified crop and the descriptor of that plate view.

    Attributes:
        box: The vehicle's bounding box in the source image, in pixels.
        detection: The plate that anchors the crop. It is None for a pre-cropped image with no plate.
        alternatives: If the plate's position is uncertain, the features at its other possible positions.
    """

    crop: Crop
    descriptor: UInt8Array
    box: Box
    detection: PlateDetection | None
    alternatives: tuple["VehicleFeatures", ...] = ()

    @property
    def hypotheses(self) -> tuple["VehicleFeatures", ...]:
        """The features at every possible plate position, the most likely first."""
        return replace(self, alternatives=()), *self.alternatives


def validate_image(image: BgrImage) -> BgrImage:
    """Return `image` as BGR. Raises `PhotoError` unless it is a non-empty uint8 BGR or grayscale array."""
    requirement = "an image must be a uint8 array of shape (height, width, 3) in BGR order, or grayscale"
    if not isinstance(image, np.ndarray):
        raise PhotoError(f"{requirement}; got {type(image).__name__}")
    channel_shape = image.shape[2:]
    has_valid_shape = image.ndim >= 2 and image.size > 0 and channel_shape in ((), (1,), (3,))
    if not has_valid_shape or image.dtype != np.uint8:
        raise PhotoError(f"{requirement}; got {image.dtype} {image.shape}")
    return image if channel_shape == (3,) else cast(BgrImage, cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))


def extract_crop(
    image: BgrImage, detection: PlateDetection | None, cropped: bool = False
) -> tuple[Crop, Box]:
    """Return the canonical crop about `detection`, and the vehicle's box in `image`.

    If `cropped`, or without a detection, the whole image is resized instead.
    """
    if detection and not cropped:
        return rectify_rear(image, detection), detection.vehicle_box
    height, width = image.shape[:2]
    return resize_to_crop(image, detection), (0, 0, width, height)


def extract_at_plate(
    image: BgrImage, detection: PlateDetection | None, cropped: bool = False
) -> VehicleFeatures:
    """Return the features of the vehicle whose plate is `detection`."""
    with time_stage("crop"):
        crop, box = extract_crop(image, detection, cropped)
    with time_stage("segments"):
        descriptor = compute_descriptor(crop.image, crop.mask)
    return VehicleFeatures(crop, descriptor, box, detection)


def extract_tail_light_views(image: BgrImage, features: VehicleFeatures, cropped: bool) -> UInt8Array:
    """Return the body and lights views of the vehicle that has `features` in `image`.

    They are empty if `cropped`, because the search for tail lights needs the plate's scale.
    """
    return describe_tail_light_views(image, None if cropped else features.detection)


def extract_packed_views(image: BgrImage, features: VehicleFeatures, cropped: bool) -> UInt8Array:
    """Return the record of all views of the vehicle that has `features` in `image`."""
    return pack_views(np.vstack([features.descriptor, extract_tail_light_views(image, features, cropped)]))


def extract_hypotheses(image: BgrImage, plate_hypotheses: Sequence[PlateDetection]) -> VehicleFeatures:
    """Return the features at the first of `plate_hypotheses`, with those at the rest as alternatives."""
    first, *alternatives = (extract_at_plate(image, detection) for detection in plate_hypotheses)
    return replace(first, alternatives=tuple(alternatives))


def extract_features(
    image: BgrImage, detector: PlateDetector, cropped: bool = False
) -> VehicleFeatures | None:
    """Return the features of the nearest vehicle in `image`, or None if there is no vehicle.

    If `cropped`, the image is already a crop of the vehicle, and the plate is detected only to mask it.
    """
    with time_stage("locate"):
        detection = detector.detect_primary_plate(image)
        plate_hypotheses = [] if cropped else find_plate_hypotheses(image, detection)
    if cropped:
        features = extract_at_plate(image, detection, cropped)
    elif plate_hypotheses:
        features = extract_hypotheses(image, plate_hypotheses)
    else:
        return None
    return features if len(unpack_segments(features.descriptor)) >= MIN_SEGMENTS else None
