"""Decides from the surroundings of a detection whether it is a vehicle's plate, or a sign or a caption."""

from dataclasses import dataclass

import numpy as np

from edgerecog.arrays import BgrImage, Float32Array, UInt8Array
from edgerecog.detection.networks import (
    CONTEXT_ANCHOR_PX,
    CONTEXT_PLATE_SCALE_PX,
    CONTEXT_SIZE_PX,
    compute_sigmoid,
    convert_to_gray,
    get_thread_network,
    mask_plate_region,
)
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.imaging.transforms import build_affine, warp_affine

MIN_VEHICLE_PROBABILITY = 0.5


@dataclass(frozen=True)
class ContextScores:
    """The probabilities that a detection is on a vehicle's front or rear, and that it is at its plate.

    A sticker or a lamp has a high `vehicle` and a low `plate_position`. A sign has neither.
    """

    vehicle: float
    plate_position: float


def compute_context_axes(detection: PlateDetection) -> Float32Array:
    """Return orthogonal steps of one plate unit, (2, 2), along and below the detection's long edge."""
    x, y = detection.axes[0].tolist()
    return np.array([[x, y], [-y, x]], np.float32)


def warp_context(image: BgrImage, detection: PlateDetection) -> UInt8Array:
    """Return the gray crop of `CONTEXT_SIZE_PX` around `detection`, with its roll and scale removed."""
    axes = compute_context_axes(detection) / CONTEXT_PLATE_SCALE_PX
    affine = build_affine(detection.center, axes, CONTEXT_ANCHOR_PX)
    return convert_to_gray(warp_affine(image, affine, CONTEXT_SIZE_PX))


class VehicleClassifier:
    """Classifies real and virtual plates alike, because the plate itself is masked."""

    def classify(self, image: BgrImage, detection: PlateDetection) -> float:
        """Return the probability that `detection` lies on the front or rear of a vehicle."""
        return self.score_context(image, detection).vehicle

    def score_context(self, image: BgrImage, detection: PlateDetection) -> ContextScores:
        context = warp_context(image, detection)
        mask_plate_region(context)
        logits = get_thread_network("vehicle_classifier").run(context)
        return ContextScores(*map(compute_sigmoid, logits.tolist()))
