"""The tracker's input (`Observation`) and output (`Track`)."""

import math
from collections import deque
from dataclasses import dataclass, replace
from enum import Enum, auto
from statistics import fmean, median_high, median_low

import numpy as np

from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.tracking.appearance import Appearance
from edgerecog.tracking.config import TrackerConfig
from edgerecog.tracking.geometry import (
    Direction,
    Displacement,
    apply_displacement,
    classify_direction,
    compute_displacement,
    rescale_anchor,
)

HISTORY_LENGTH = 8
TEMPLATE_INTERVAL_S = 0.3  # With HISTORY_LENGTH, the templates reach back past a crossing pedestrian.


class TrackState(Enum):
    """docs/passages.md has the transition diagram."""

    TENTATIVE = auto()
    """Not yet known to be a new vehicle."""
    REJECTED = auto()
    """A sign, overlay text or a part of a vehicle. It is reconsidered if it moves."""
    CONFIRMED = auto()
    """A vehicle that was observed in the latest frame."""
    COASTING = auto()
    """A vehicle that was not observed in the latest frame. Its position is extrapolated."""
    OCCLUDED = auto()
    """A vehicle that is probably still at its last position, with its plate hidden or out of frame."""
    LOST = auto()
    """A vehicle that has left its last position. It may reappear further along its path."""
    REMOVED = auto()


class Source(Enum):
    """How an observation was made."""

    SEARCH = auto()
    """A detector found it, with no reference to a track."""
    REFINEMENT = auto()
    """A detector found it where a track was predicted, or where its body template matched."""
    TEMPLATE = auto()
    """A track's body template matched, but no detector supports it."""
    STATIC = auto()
    """The pixels of a track's previous observation are unchanged."""


@dataclass(frozen=True, eq=False)
class Observation:
    """One candidate vehicle in one frame."""

    anchor: PlateDetection
    """The tracked position: a reliable plate, or else where the plate is estimated to be."""
    plate: PlateDetection | None
    """The plate, if one is visible."""
    appearance: Appearance
    source: Source = Source.SEARCH
    track_id: int | None = None
    """The track whose pixels were matched, if any. No other track can be assigned this observation."""
    vehicle_probability: float | None = None
    """That it is on a vehicle's front or rear. None if the classifier was not run."""
    moved_anchor: PlateDetection | None = None
    """Where the track's previous anchor has moved to, if `anchor` is a correction of that."""
    is_in_lane: bool = True

    @property
    def plate_score(self) -> float:
        """The detector's score for the plate, or 0 if there is none."""
        return self.plate.score if self.plate else 0.0


class Track:
    """The observations of one object. Only the tracker modifies a track."""

    def __init__(self, track_id: int, observation: Observation, time_s: float, config: TrackerConfig) -> None:
        self.id = track_id
        self.state = TrackState.TENTATIVE
        self.reason = ""
        """Why it is in its state, for logs and annotations."""
        self.observation = observation
        """The latest observation. A static one keeps the plate and appearance of its predecessor."""
        self.origin = observation.anchor
        self.created_at_s = time_s
        self.last_observed_at_s = time_s
        self.last_moved_at_s = time_s
        self.state_changed_at_s = time_s
        self.hit_count = 0
        self.displacement: Displacement = np.zeros(3)
        """The sum of its motion, without the corrections of its anchor."""
        self.has_moved = False
        self.appearance_jump_at_s = -math.inf
        """When it was last continued on its motion alone. Earlier recognition results must be repeated."""
        self.has_outage = False
        """Whether frames have been lost since its latest observation."""
        self.parent: Track | None = None
        """The vehicle that this unconfirmed track is a part of, such as a lamp or a sticker."""
        self.distinct_track_ids: set[int] = set()
        """The vehicles that it has been seen apart from, and so cannot be a part of."""
        self.templates = deque([observation.appearance], HISTORY_LENGTH)
        """Appearances that a detector supported, oldest first."""
        self._config = config
        self._template_at_s = time_s
        self._is_restored = False
        self._velocity: Displacement | None = None
        self._rest_displacement: Displacement = np.zeros(3)
        self._plate_scores = deque[float](maxlen=HISTORY_LENGTH)
        self._vehicle_probabilities = deque[float](maxlen=HISTORY_LENGTH)
        self._add_evidence(observation)

    @property
    def anchor(self) -> PlateDetection:
        return self.observation.anchor

    @property
    def plate_score(self) -> float:
        """The mean plate score of the latest detections; one without a plate counts as 0."""
        return fmean(self._plate_scores)

    @property
    def vehicle_probability(self) -> float:
        """The mean of the latest classifier outputs."""
        return fmean(self._vehicle_probabilities or [0.0])

    @property
    def has_reliable_plate(self) -> bool:
        """Whether most of the latest detections had a reliable plate."""
        return median_low(self._plate_scores) >= self._config.min_reliable_plate_score

    @property
    def has_certain_plate(self) -> bool:
        """Whether most of the latest detections had a plate that cannot be a lamp or a badge."""
        return median_high(self._plate_scores) >= self._config.min_certain_plate_score

    @property
    def has_plate(self) -> bool:
        """Whether most of the latest detections had a plate, reliable or not."""
        return median_low(self._plate_scores) > 0

    @property
    def is_stationary(self) -> bool:
        """Whether it was at rest when last observed."""
        return self.last_observed_at_s - self.last_moved_at_s >= self._config.min_stationary_s

    @property
    def is_stationary_with_plate(self) -> bool:
        """Whether it is at rest with a reliable plate, so that only that plate can show its motion."""
        return self.is_stationary and self.has_reliable_plate

    @property
    def heading(self) -> Displacement:
        """The unit vector of `displacement`, or zero if it has not moved."""
        length = math.hypot(*self.displacement)
        return self.displacement / length if length > self._config.jitter else np.zeros(3)

    @property
    def direction(self) -> Direction:
        return classify_direction(self.displacement)

    def predict_anchor(self, time_s: float) -> PlateDetection:
        """Return the anchor at `time_s`, at constant velocity for at most `coast_timeout_s`."""
        if self._velocity is None or not self._velocity.any():
            return self.anchor
        return apply_displacement(self.anchor, self._velocity * self._get_coast_time_s(time_s))

    def compute_gating_radius(self, time_s: float) -> float:
        """Return how far from the prediction an observation at `time_s` may be, in plate units."""
        config = self._config
        speed = config.max_initial_speed if self._velocity is None else config.max_velocity_change
        return config.position_tolerance + speed * self._get_coast_time_s(time_s)

    def update(self, observation: Observation, time_s: float) -> None:
        """Add an observation made at `time_s`."""
        if observation.source is Source.STATIC:
            self._velocity = np.zeros(3)
        else:
            self._add_motion(observation, time_s)
        self.observation = observation
        self.last_observed_at_s = time_s
        self.has_outage = False
        if self._is_restored and observation.source is not Source.TEMPLATE:
            self._plate_scores.clear()  # A saved observation omits the plate, whether or not one was visible.
            self._is_restored = False
        self._add_evidence(observation)
        is_detected = observation.source in (Source.SEARCH, Source.REFINEMENT)
        if observation.moved_anchor or (is_detected and time_s - self._template_at_s >= TEMPLATE_INTERVAL_S):
            self.templates.append(observation.appearance)
            self._template_at_s = time_s

    def merge_track(self, other: "Track") -> None:
        """Continue from the latest observation of `other`, a newer track of the same vehicle."""
        if other.created_at_s > self.last_observed_at_s:
            self.displacement = self.displacement + other.displacement
        self.observation = other.observation
        self.last_observed_at_s = other.last_observed_at_s
        self.last_moved_at_s = other.last_moved_at_s
        self.has_moved |= other.has_moved
        self.has_outage = False
        self.templates.extend(other.templates)
        self._velocity = other._velocity
        self._rest_displacement = self.displacement
        self._plate_scores = other._plate_scores
        self._is_restored = False

    def restore_motion(self, displacement: Displacement) -> None:
        """Make this the track of a vehicle that has stopped after `displacement`."""
        self.displacement = displacement
        self.has_moved = bool(self.heading.any())
        self.last_moved_at_s = -math.inf
        self.has_outage = True
        self._is_restored = True
        self._rest_displacement = displacement

    def rescale(self, image_size: tuple[int, int]) -> None:
        """Convert the positions to a new resolution, given as (width, height)."""
        plate = self.observation.plate
        self.origin = rescale_anchor(self.origin, image_size)
        self.observation = replace(
            self.observation,
            anchor=rescale_anchor(self.anchor, image_size),
            plate=rescale_anchor(plate, image_size) if plate else None,
        )

    def _get_coast_time_s(self, time_s: float) -> float:
        return min(time_s - self.last_observed_at_s, self._config.coast_timeout_s)

    def _add_motion(self, observation: Observation, time_s: float) -> None:
        interval_s = max(time_s - self.last_observed_at_s, 1e-3)
        step = compute_displacement(self.anchor, observation.moved_anchor or observation.anchor)
        self._velocity = step / interval_s
        self.displacement = self.displacement + step
        if math.dist(self.displacement, self._rest_displacement) > self._config.jitter:
            self._rest_displacement = self.displacement
            self.last_moved_at_s = time_s
            self.has_moved = True

    def _add_evidence(self, observation: Observation) -> None:
        if observation.vehicle_probability is not None:
            self._vehicle_probabilities.append(observation.vehicle_probability)
        if observation.source is not Source.TEMPLATE:
            self.hit_count += 1
            self._plate_scores.append(observation.plate_score)
