"""Notices that a camera's image is rotated or squeezed, from the vehicles in it."""

import math
from collections import Counter, deque
from statistics import median
from typing import NamedTuple

import numpy as np

from edgerecog.arrays import BgrImage
from edgerecog.config.settings import CameraSettings
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.detection.vehicle_classifier import VehicleClassifier

MAX_PROBABILITY = 0.9995
MIN_EVIDENCE = 5.0  # The sum of the plate detector's logit and the vehicle classifier's.
MIN_EVIDENCE_MARGIN = 2.0  # By which another rotation must beat the current one.

WIDESCREEN_RATIO = 16 / 9
STANDARD_PLATE_RATIOS = (4.7, 2.0)  # European; North American and Japanese.
MAX_PLATE_RATIO_ERROR = 0.13  # As the logarithm of a ratio, like the next.
MIN_PLATE_RATIO_GAIN = 0.1
# Sub-stream and recorder formats whose pixels are never square.
ANAMORPHIC_SIZES = frozenset(
    [
        (352, 240),
        (352, 288),
        (704, 480),
        (704, 576),
        (720, 480),
        (720, 576),
        (960, 480),
        (960, 576),
        (960, 1080),
    ]
)


class _Observation(NamedTuple):
    evidence: float
    rotation_deg: int
    plate_ratio: float


class GeometryChecker:
    """Judges the latest `window_size` images, to which the geometry in `settings` is already applied."""

    def __init__(self, detector: PlateDetector, settings: CameraSettings, window_size: int) -> None:
        self._detector = detector
        self._classifier = VehicleClassifier()
        self._rotation_deg = settings.rotation
        self._has_aspect_ratio = settings.aspect_ratio is not None
        self._window: deque[_Observation] = deque(maxlen=window_size)
        self._image_size = (0, 0)

    def add_image(self, image: BgrImage) -> None:
        """Search `image` in up to four rotations."""
        self._image_size = (image.shape[1], image.shape[0])
        best = upright = self._observe(image, 0)
        if upright.evidence + MIN_EVIDENCE_MARGIN <= 2 * _compute_logit(MAX_PROBABILITY):  # It can be beaten.
            rotated = max(self._observe(image, rotation_deg) for rotation_deg in (90, 180, 270))
            if rotated.evidence >= upright.evidence + MIN_EVIDENCE_MARGIN:
                best = rotated
        self._window.append(best)

    @property
    def _observations(self) -> list[_Observation]:
        return [observation for observation in self._window if observation.evidence >= MIN_EVIDENCE]

    def get_rotation_advice(self) -> str | None:
        """Return the setting to change if most vehicles were found only in a rotated image."""
        counts = Counter(observation.rotation_deg for observation in self._observations)
        for rotation_deg, count in counts.items():
            if rotation_deg and count > len(self._observations) / 2:
                fault = "Upside down" if rotation_deg == 180 else "Sideways"
                return f"{fault}: set rotation = {(self._rotation_deg + rotation_deg) % 360} in [camera]."
        return None

    def get_aspect_advice(self) -> str | None:
        """Return the setting to change if the image is probably a squeezed 16:9 one.

        An oblique view or an unusual plate can look the same, so the advice is conditional.
        """
        if self._has_aspect_ratio:
            return None
        width_px, height_px = self._image_size
        is_turned = self._rotation_deg % 180 != 0
        stored_size = (height_px, width_px) if is_turned else (width_px, height_px)
        remedy = 'if the camera\'s own picture is 16:9, set aspect_ratio = "16:9" in [camera].'
        if stored_size in ANAMORPHIC_SIZES:
            return f"Probably squeezed, as {stored_size[0]}×{stored_size[1]} streams are: {remedy}"

        plate_ratios = [item.plate_ratio for item in self._observations if not item.rotation_deg]
        if not plate_ratios:
            return None
        x_stretch = (1 / WIDESCREEN_RATIO if is_turned else WIDESCREEN_RATIO) * height_px / width_px
        error = _measure_plate_ratio_error(median(plate_ratios))
        stretched_error = _measure_plate_ratio_error(median(plate_ratios) * x_stretch)
        if stretched_error < min(MAX_PLATE_RATIO_ERROR, error - MIN_PLATE_RATIO_GAIN):
            return f"Probably squeezed, by the shape of the plate: {remedy}"
        return None

    def _observe(self, image: BgrImage, rotation_deg: int) -> _Observation:
        """Return the strongest vehicle in `image` after turning it clockwise by `rotation_deg`."""
        rotated = np.ascontiguousarray(np.rot90(image, -rotation_deg // 90))
        best = _Observation(-math.inf, rotation_deg, 1.0)
        for detection in self._detector.detect_plates(rotated):
            plate_position = self._classifier.score_context(rotated, detection).plate_position
            evidence = _compute_logit(detection.score) + _compute_logit(plate_position)
            plate_width, plate_height = np.linalg.norm(detection.edge_vectors, axis=1).tolist()
            best = max(best, _Observation(evidence, rotation_deg, plate_width / plate_height))
        return best


def _compute_logit(probability: float) -> float:
    probability = min(max(probability, 1 - MAX_PROBABILITY), MAX_PROBABILITY)
    return math.log(probability / (1 - probability))


def _measure_plate_ratio_error(plate_ratio: float) -> float:
    return min(abs(math.log(plate_ratio / standard)) for standard in STANDARD_PLATE_RATIOS)
