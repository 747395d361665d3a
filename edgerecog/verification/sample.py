"""One visit of a vehicle, from a passage or a still image."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from edgerecog.arrays import BgrImage
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.features.color import ColorEstimate, estimate_mean_color
from edgerecog.recognition.extraction import VehicleFeatures, extract_features, validate_image
from edgerecog.recognition.identity import MAX_FRAME_COUNT

MIN_VALID_FRACTION = 0.45  # Of the crop, which the image's border cuts.
MIN_PLATE_SCALE_PX = 12  # A European plate that is about 25 px wide.


@dataclass(frozen=True, eq=False)
class VehicleSample:
    """The features of a vehicle's best `frames`, best first, and the unredacted `image` of the first.

    `source` is the passage's ID, or a digest of a still.
    """

    source: str
    frames: Sequence[VehicleFeatures]
    image: BgrImage

    @property
    def color(self) -> ColorEstimate:
        """The mean color of the frames that a comparison may use."""
        return estimate_mean_color([features.crop for features in self.frames[:MAX_FRAME_COUNT]])

    @property
    def has_sufficient_quality(self) -> bool:
        """Whether enough of the vehicle is visible to enroll it or to raise an alarm."""
        best = self.frames[0]
        is_large_enough = best.detection is not None and best.detection.scale_px >= MIN_PLATE_SCALE_PX
        return is_large_enough and best.crop.valid_fraction >= MIN_VALID_FRACTION


def extract_sample(image: BgrImage) -> VehicleSample | None:
    """Return the nearest vehicle in a still `image`, or None if there is none. Raises `PhotoError`."""
    image = validate_image(image)
    features = extract_features(image, get_thread_detector())
    if features is None:
        return None
    return VehicleSample(hashlib.sha256(features.descriptor.tobytes()).hexdigest()[:32], [features], image)
