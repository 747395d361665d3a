"""Detects plates in two stages: a proposal network on the image, and a corner regressor on each proposal."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from edgerecog.arrays import BgrImage, Box, Float32Array
from edgerecog.detection.networks import (
    CELL_PX,
    PATCH_PLATE_SCALE_PX,
    PATCH_SIZE_PX,
    Network,
    compute_logit,
    compute_sigmoid,
    convert_to_gray,
    find_peaks,
)
from edgerecog.detection.vehicle_classifier import ContextScores, VehicleClassifier
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.imaging.text_contrast import compute_text_contrast
from edgerecog.imaging.transforms import build_affine, resize_image, warp_affine
from edgerecog.parameters import load_parameters

# At zoom 1 the image is resized to this area, which shows plates from 1/40 of its mean side upward.
SEARCH_AREA_PX = 320 * 240
DEFAULT_MAX_REGION_ZOOM = 1.5
# The primary plate is usually large, so the first zoom, at a third of the cost of zoom 1, often suffices.
PRIMARY_SEARCH_ZOOMS = (0.55, 1.0, 2.0)
MAX_PROPOSALS = 6
MIN_PROPOSAL_PROBABILITY = 0.08
MIN_PLATE_PROBABILITY = 0.5
MIN_PLATE_SCALE_PX = 8  # A rear under 50 px wide has too few line segments to recognize.

MAX_REGRESSION_ITERATIONS = 3
MAX_PRIMARY_REGRESSION_ITERATIONS = 5  # The proposals of the first zoom can be far off in scale.
CONVERGENCE_TOLERANCE = 0.08  # The change of the plate's axes between iterations, in plate units.
MIN_PROBABILITY_TO_SKIP_ITERATION = 0.99

MIN_TEXT_CONTRAST = 0.12
MIN_FAINT_TEXT_CONTRAST = 0.06
MIN_PROBABILITY_FOR_FAINT_TEXT = 0.97

MIN_ANCHOR_PROBABILITY = 0.2
CONFIDENT_ANCHOR_PROBABILITY = 0.9
# The classifier is uncertain of close-ups from above, so only a firm rejection overrules a clear plate.
MIN_CLEAR_PLATE_PROBABILITY = 0.98
MIN_VEHICLE_PROBABILITY_OF_CLEAR_PLATE = 0.25


@dataclass(frozen=True)
class Proposal:
    """The approximate center and scale of a plate, in image pixels."""

    center: Float32Array
    scale_px: float
    probability: float


def compute_anchor_features(
    proposal: Proposal, detection: PlateDetection, context: ContextScores
) -> list[float]:
    """Return the inputs of the logistic regression that gives `PlateDetection.anchor_probability`."""
    probabilities = (proposal.probability, detection.score, context.plate_position)
    return [*map(compute_logit, probabilities), math.log(detection.relative_scale), detection.has_text, 1]


def has_text_contrast(image: BgrImage, detection: PlateDetection) -> bool:
    """Return whether `detection` shows text, unlike a covered plate or an empty recess."""
    is_probable = detection.score >= MIN_PROBABILITY_FOR_FAINT_TEXT
    return compute_text_contrast(image, detection) >= (
        MIN_FAINT_TEXT_CONTRAST if is_probable else MIN_TEXT_CONTRAST
    )


def compute_rank_score(detection: PlateDetection) -> float:
    """Return a score of at most `scale_px`. It prefers the nearest of equally probable plates."""
    return detection.anchor_probability**3 * detection.scale_px


class PlateDetector:
    """Detects plates in BGR or gray images. Not thread-safe; see `get_thread_detector`."""

    def __init__(self) -> None:
        self._proposer = Network("plate_proposer")
        self._regressor = Network("corner_regressor")
        self._classifier = VehicleClassifier()

    def detect_plates(
        self,
        image: BgrImage,
        region: Box | None = None,
        max_zoom: float = DEFAULT_MAX_REGION_ZOOM,
        is_relevant: Callable[[Proposal], bool] = lambda _: True,
    ) -> list[PlateDetection]:
        """Return everything in `image` that resembles a plate, on a vehicle or not, largest first.

        `region` and `max_zoom` are as in `propose_plates`. Only proposals that pass `is_relevant` are
        regressed.
        """
        gray = convert_to_gray(image)
        detections: list[PlateDetection] = []
        for proposal in filter(is_relevant, self.propose_plates(gray, region, max_zoom=max_zoom)):
            detection = self.regress_proposal(gray, proposal)
            if detection and all(
                math.dist(detection.center, other.center) > other.scale_px for other in detections
            ):
                detections.append(detection)
        return sorted(detections, key=lambda detection: -detection.scale_px)

    def detect_primary_plate(self, image: BgrImage) -> PlateDetection | None:
        """Return the most probable plate of the nearest vehicle, with its `anchor_probability` set.

        Plates are ranked by `compute_rank_score`. A sign has a low probability, so it is returned only if
        no vehicle's plate is found. The zoom increases until the best plate has text and reaches
        `CONFIDENT_ANCHOR_PROBABILITY`.
        """
        gray = convert_to_gray(image)
        best = None
        best_rank_score = 0.0
        for zoom in PRIMARY_SEARCH_ZOOMS:
            for proposal in self.propose_plates(gray, zoom=zoom):
                if proposal.scale_px < best_rank_score:
                    continue
                detection = self._verify_proposal(gray, proposal)
                if detection and compute_rank_score(detection) > best_rank_score:
                    best = detection
                    best_rank_score = compute_rank_score(detection)
                if best and best.has_text and best.anchor_probability >= CONFIDENT_ANCHOR_PROBABILITY:
                    return best
        return best

    def refine_detection(self, image: BgrImage, detection: PlateDetection) -> PlateDetection | None:
        """Return the plate within half a plate unit of an earlier or predicted `detection`, if any."""
        refined = self._regress_corners(image, detection.center, detection.axes)
        return refined if refined and refined.score >= MIN_PLATE_PROBABILITY else None

    def propose_plates(
        self,
        image: BgrImage,
        region: Box | None = None,
        zoom: float = 1.0,
        max_zoom: float = DEFAULT_MAX_REGION_ZOOM,
    ) -> list[Proposal]:
        """Return at most `MAX_PROPOSALS` proposals in `region`, the large and probable first.

        A `region` is searched at the cost of a whole image, and so at a higher zoom, up to `max_zoom`.
        """
        height, width = image.shape[:2]
        x0, y0, x1, y1 = (max(edge, 0) for edge in region or (0, 0, width, height))
        searched = image[y0:y1, x0:x1]
        extent = np.array(searched.shape[1::-1], np.float32)
        if extent.min() < MIN_PLATE_SCALE_PX:
            return []
        area_px = max(float(extent.prod()), width * height / max_zoom**2)
        resize_factor = zoom * math.sqrt(SEARCH_AREA_PX / area_px)
        column_count, row_count = (max(round(side * resize_factor / CELL_PX), 1) for side in extent.tolist())
        view = resize_image(convert_to_gray(searched), (column_count * CELL_PX, row_count * CELL_PX))
        outputs = self._proposer.run(view)

        cell_size_px = extent / np.array([column_count, row_count], np.float32)
        origin = np.array([x0, y0], np.float32)
        proposals = []
        for row, column in find_peaks(outputs[0], compute_logit(MIN_PROPOSAL_PROBABILITY))[:MAX_PROPOSALS]:
            logit, x_offset, y_offset, log_scale = outputs[:, row, column].tolist()
            center = origin + cell_size_px * (column + 0.5 + x_offset, row + 0.5 + y_offset)
            scale_px = math.exp(log_scale) * CELL_PX / resize_factor
            proposals.append(Proposal(center, scale_px, compute_sigmoid(logit)))
        return sorted(
            proposals,
            key=lambda proposal: -math.log(proposal.scale_px) - min(compute_logit(proposal.probability), 0),
        )

    def regress_proposal(
        self, image: BgrImage, proposal: Proposal, max_iterations: int = MAX_REGRESSION_ITERATIONS
    ) -> PlateDetection | None:
        """Return the plate at `proposal`, if any.

        The regressor is biased toward the scale and roll of its input, so it is iterated to convergence.
        """
        center = proposal.center
        axes = np.eye(2, dtype=np.float32) * np.float32(proposal.scale_px)
        for iteration in range(max_iterations):
            detection = self._regress_corners(image, center, axes)
            min_probability = MIN_PLATE_PROBABILITY if iteration else MIN_PROPOSAL_PROBABILITY
            if detection is None or detection.score < min_probability:
                return None
            has_converged = np.abs(detection.axes - axes).max() < CONVERGENCE_TOLERANCE * detection.scale_px
            if has_converged and (iteration or detection.score >= MIN_PROBABILITY_TO_SKIP_ITERATION):
                break
            center = detection.center
            axes = detection.axes
        return detection

    def _verify_proposal(self, image: BgrImage, proposal: Proposal) -> PlateDetection | None:
        """Return the plate at `proposal` with its `anchor_probability`, if it may be a vehicle's plate."""
        detection = self.regress_proposal(image, proposal, MAX_PRIMARY_REGRESSION_ITERATIONS)
        if detection is None:
            return None
        context = self._classifier.score_context(image, detection)
        coefficients = load_parameters().detector_coefficients["anchor_probability"]
        probability = compute_sigmoid(
            np.dot(coefficients, compute_anchor_features(proposal, detection, context))
        )
        if probability < MIN_ANCHOR_PROBABILITY:
            return None
        is_clear = detection.has_text and detection.score >= MIN_CLEAR_PLATE_PROBABILITY
        if not is_clear or context.vehicle < MIN_VEHICLE_PROBABILITY_OF_CLEAR_PLATE:
            # The regression is fitted on few signs, so it must not outweigh the vehicle classifier.
            probability = min(probability, context.vehicle)
        return replace(detection, anchor_probability=probability)

    def _regress_corners(
        self, image: BgrImage, center: Float32Array, axes: Float32Array
    ) -> PlateDetection | None:
        """Run the corner regressor once at `center`; the rows of `axes` are steps of one plate unit."""
        patch_center = (PATCH_SIZE_PX[0] / 2, PATCH_SIZE_PX[1] / 2)
        affine = build_affine(center, axes / PATCH_PLATE_SCALE_PX, patch_center)
        outputs = self._regressor.run(convert_to_gray(warp_affine(image, affine, PATCH_SIZE_PX)))
        corners = (center + outputs[1:].reshape(4, 2) @ axes).astype(np.float32)
        image_size = (image.shape[1], image.shape[0])
        detection = PlateDetection(corners, compute_sigmoid(float(outputs[0])), image_size, has_text=False)
        if detection.scale_px < MIN_PLATE_SCALE_PX or not cv2.isContourConvex(corners):
            return None
        if detection.score >= MIN_PLATE_PROBABILITY and has_text_contrast(image, detection):
            return replace(detection, has_text=True)
        return detection


_thread_state = threading.local()


def get_thread_detector() -> PlateDetector:
    """Return the calling thread's detector, which is created on first use."""
    if not hasattr(_thread_state, "detector"):
        _thread_state.detector = PlateDetector()
    detector: PlateDetector = _thread_state.detector
    return detector
