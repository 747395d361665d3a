"""Anchors a vehicle whose plate is missing, blank or doubtful.

The anchor regressor refines a rear proposal into a virtual plate, and the vehicle classifier verifies it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgerecog.arrays import BgrImage
from edgerecog.detection.networks import compute_logit, compute_sigmoid, get_thread_network
from edgerecog.detection.plate_detector import CONFIDENT_ANCHOR_PROBABILITY
from edgerecog.detection.rear_proposals import propose_rears
from edgerecog.detection.vehicle_classifier import VehicleClassifier, compute_context_axes, warp_context
from edgerecog.imaging.plate_detection import PlateDetection, box_contains_point, create_virtual_plate

ANCHOR_ITERATIONS = 2
# The training photos have many small plates on wide vehicles, so the regressed scale is low for a car.
ANCHOR_SCALE_CORRECTION = 1.08
# The y offset, in plate units, and the relative scale of each crop hypothesis. The first is the anchor
# itself. The height of a missing plate is ambiguous, since it may sit on the tailgate or on the bumper.
HYPOTHESIS_OFFSETS = ((0.0, 1.0), (1.3, 1.0), (0.0, 0.87), (0.0, 1.15), (-0.9, 1.0), (0.65, 1.0))
MAX_ANALYZED_PROPOSALS = 2
MIN_PROPOSAL_PROBABILITY = 0.5
MIN_REAR_PROBABILITY = 0.88
MIN_SMALL_REAR_PROBABILITY = 0.95  # An image has many more small regions that can resemble a rear.
MAX_SMALL_REAR_RELATIVE_SCALE = 0.06
MIN_ANCHOR_PROBABILITY_WITHOUT_REAR = 0.7
# The classifier doubts a vehicle in glare or cut by the image border, so a plate this certain is kept.
MIN_SCORE_OF_UNCONFIRMED_PLATE = 0.98
MAX_BORDER_DISTANCE_PLATE_UNITS = 2.0
# A smaller plate may be a sticker, or belong to a vehicle behind one that has no plate.
MIN_RELATIVE_SCALE_TO_SKIP_REAR_SEARCH = 0.06
MIN_PLATE_TO_ANCHOR_SCALE = 0.6
# A filled plate reaches this. A blur, whose size is arbitrary, rarely does.
MIN_SCORE_OF_DISTINCT_OUTLINE = 0.99


@dataclass(frozen=True, eq=False)
class Rear:
    """Virtual plates, the most probable first, and the probability that they are on a vehicle."""

    plate_hypotheses: list[PlateDetection]
    score: float

    @property
    def is_vehicle(self) -> bool:
        """Whether `score` reaches the threshold for this rear's size."""
        is_small = self.plate_hypotheses[0].relative_scale < MAX_SMALL_REAR_RELATIVE_SCALE
        return self.score >= (MIN_SMALL_REAR_PROBABILITY if is_small else MIN_REAR_PROBABILITY)


def regress_anchor(image: BgrImage, detection: PlateDetection) -> PlateDetection:
    """Return the virtual plate that the vehicle around `detection` implies.

    The outputs for the context crop and for its mirror image are averaged, which halves their variance.
    """
    network = get_thread_network("anchor_regressor")
    context = warp_context(image, detection)
    outputs = network.run(context)
    mirrored_outputs = network.run(np.ascontiguousarray(context[:, ::-1]))
    x, y, log_scale, roll = ((outputs + mirrored_outputs * (-1, 1, 1, -1)) / 2).tolist()
    axes = compute_context_axes(detection)
    rotation = np.array([[math.cos(roll), math.sin(roll)], [-math.sin(roll), math.cos(roll)]])
    center = detection.center + (x, y) @ axes
    return create_virtual_plate(
        center, math.exp(log_scale) * rotation @ axes, detection.score, detection.image_size
    )


def analyze_rear(image: BgrImage, proposal: PlateDetection) -> Rear:
    """Refine a rear proposal or a doubtful plate into crop hypotheses, and classify it."""
    anchor = proposal
    for _ in range(ANCHOR_ITERATIONS):
        anchor = regress_anchor(image, anchor)
    axes = ANCHOR_SCALE_CORRECTION * anchor.axes
    hypotheses = [
        create_virtual_plate(anchor.center + y * axes[1], scale * axes, anchor.score, anchor.image_size)
        for y, scale in HYPOTHESIS_OFFSETS
    ]
    vehicle_probability = VehicleClassifier().classify(image, anchor)
    mean_logit = (compute_logit(proposal.score) + compute_logit(vehicle_probability)) / 2
    return Rear(hypotheses, compute_sigmoid(mean_logit))


def find_rear(image: BgrImage, proposals: Sequence[PlateDetection]) -> Rear | None:
    """Return the first of the leading `proposals` that the vehicle classifier accepts."""
    rears = (
        analyze_rear(image, proposal)
        for proposal in proposals[:MAX_ANALYZED_PROPOSALS]
        if proposal.score >= MIN_PROPOSAL_PROBABILITY
    )
    return next((rear for rear in rears if rear.is_vehicle), None)


def matches_plate_position(anchor: PlateDetection, plate: PlateDetection) -> bool:
    """Return whether `plate` is near the axis of a virtual `anchor`, and not much smaller than it."""
    x, y = np.linalg.solve(anchor.axes.T, plate.center - anchor.center)
    return bool(abs(x) < 1 and -1 < y < 2.2 and plate.scale_px > MIN_PLATE_TO_ANCHOR_SCALE * anchor.scale_px)


def _expand_plate(image: BgrImage, plate: PlateDetection) -> list[PlateDetection]:
    """Return `plate`, after the vehicle's own anchors if it is textless and its outline is indistinct."""
    if plate.has_text or plate.score >= MIN_SCORE_OF_DISTINCT_OUTLINE:
        return [plate]
    return [*analyze_rear(image, plate).plate_hypotheses, plate]


def _is_corroborated(plate: PlateDetection, proposals: Sequence[PlateDetection]) -> bool:
    """Return whether a textless `plate` lies where an independent rear proposal expects one.

    A plate with text is left to the vehicle classifier, because it may be a sign.
    """
    return not plate.has_text and any(
        proposal.score >= MIN_PROPOSAL_PROBABILITY and matches_plate_position(proposal, plate)
        for proposal in proposals
    )


def find_plate_hypotheses(image: BgrImage, plate: PlateDetection | None) -> list[PlateDetection]:
    """Return the anchors to crop a photo at, the most probable first, or none if it shows no vehicle.

    `plate` is the result of `PlateDetector.detect_primary_plate`. It becomes virtual if it has no text.
    """
    if plate is None:
        rear = find_rear(image, propose_rears(image))
        return rear.plate_hypotheses if rear else []
    if not plate.has_text:
        plate = replace(plate, is_virtual=True)
    is_confident = plate.anchor_probability >= CONFIDENT_ANCHOR_PROBABILITY
    if is_confident and plate.relative_scale >= MIN_RELATIVE_SCALE_TO_SKIP_REAR_SEARCH:
        return _expand_plate(image, plate)

    is_certain = plate.has_text and plate.score >= MIN_SCORE_OF_UNCONFIRMED_PLATE
    proposals = propose_rears(image)
    rear = find_rear(image, proposals)
    if rear is None:
        is_probable = plate.anchor_probability >= MIN_ANCHOR_PROBABILITY_WITHOUT_REAR
        border_distance_px = min(*plate.center, *(plate.image_size - plate.center))
        is_cut = border_distance_px < MAX_BORDER_DISTANCE_PLATE_UNITS * plate.scale_px
        is_vehicle = is_probable or (is_certain and is_cut) or _is_corroborated(plate, proposals)
        return _expand_plate(image, plate) if is_vehicle else []
    anchor = rear.plate_hypotheses[0]
    if is_confident and plate.scale_px > MIN_PLATE_TO_ANCHOR_SCALE * anchor.scale_px:
        return _expand_plate(image, plate)
    if matches_plate_position(anchor, plate):
        return [plate, *rear.plate_hypotheses] if plate.has_text else _expand_plate(image, plate)
    if box_contains_point(anchor.vehicle_box, plate.center):  # A sticker or a lamp.
        return rear.plate_hypotheses
    if is_certain and plate.scale_px > anchor.scale_px * MIN_PLATE_TO_ANCHOR_SCALE:
        return [plate]  # The rear belongs to another vehicle.
    return [*rear.plate_hypotheses, plate]
