"""Detection scheduling: produces each frame's observations with as few network calls as possible."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from edgerecog.arrays import BgrImage, Box
from edgerecog.capture.frame import Frame
from edgerecog.detection.plate_detector import Proposal, get_thread_detector
from edgerecog.detection.rear_proposals import propose_rears
from edgerecog.detection.vehicle_classifier import VehicleClassifier
from edgerecog.imaging.plate_detection import PlateDetection, box_contains_point
from edgerecog.pipeline.activity import MOTION_HOLD_S, ActivityMonitor
from edgerecog.pipeline.following import MIN_PLATE_SCORE, TrackFollower, touches_border
from edgerecog.pipeline.lane import Lane
from edgerecog.tracking.appearance import extract_appearance
from edgerecog.tracking.config import TrackerConfig
from edgerecog.tracking.geometry import compute_displacement
from edgerecog.tracking.track import Observation, Source, Track, TrackState

PLATE_SEARCH_INTERVAL_S = 0.24  # Between searches, tracks are only followed.
REAR_SEARCH_INTERVAL_S = 0.12
MAX_REGIONS_PER_SEARCH = 2
# Zoom is relative to the detector's view of the whole image, and is limited by the image's resolution.
MAX_ZOOM = 3.0
MEAN_SIDE_PX_PER_ZOOM = 370.0
MIN_PROPOSAL_PROBABILITY = 0.2  # Higher than for a photo, since a video has more frames to try.
MIN_REAR_SCALE_PX = 10.0  # A smaller rear is too far from `min_scale_px` to be worth a track yet.
MIN_REAR_SCORE = 0.5  # To support a template match.
MIN_NEW_REAR_SCORE = 0.8  # To start a track.
MAX_REAR_OFFSET_UNITS = 2.5  # The localization error of a rear proposal.
MAX_DUPLICATE_DEPTH_UNITS = 2.5  # Nearly a factor of two in scale, as between a plate and half of it.

FOLLOWED_STATES = (TrackState.TENTATIVE, TrackState.CONFIRMED, TrackState.COASTING)

StateByTrackId = Mapping[int | None, TrackState]


class DetectionScheduler:
    """Follows the known tracks in every frame, and searches for new ones at intervals."""

    def __init__(self, config: TrackerConfig) -> None:
        self._config = config
        self._detector = get_thread_detector()
        self._classifier = VehicleClassifier()
        self._follower = TrackFollower(self._detector, config)
        self._plate_search_at_s = -math.inf
        self._rear_search_at_s = -math.inf

    def observe_frame(
        self, frame: Frame, tracks: Sequence[Track], lane: Lane, activity: ActivityMonitor
    ) -> list[Observation]:
        """Return the observations in `frame`, at most one at each position."""
        image = frame.image
        states: StateByTrackId = {track.id: track.state for track in tracks}
        followed_tracks = [track for track in tracks if track.state in FOLLOWED_STATES]
        is_search_due = (
            frame.outage_s > 0 or frame.time_s - self._plate_search_at_s >= PLATE_SEARCH_INTERVAL_S
        )
        observations = []
        followed_track_by_observation = {}
        for track in followed_tracks:
            if observation := self._follower.follow_track(image, track, frame.time_s):
                observations.append(observation)
                followed_track_by_observation[observation] = track
            elif frame.time_s - track.last_observed_at_s < PLATE_SEARCH_INTERVAL_S:
                is_search_due = True
        if is_search_due:
            self._plate_search_at_s = frame.time_s
            dormant = [track for track in tracks if track.state in (TrackState.REJECTED, TrackState.OCCLUDED)]
            observations += filter(None, (self._follower.check_position(image, track) for track in dormant))
            observations += self._search_plates(image, activity.find_moving_regions(), observations)
        is_rear_search_due = frame.time_s - self._rear_search_at_s >= REAR_SEARCH_INTERVAL_S
        if is_rear_search_due and self._has_unexplained_motion(followed_tracks, observations, activity):
            self._rear_search_at_s = frame.time_s
            for rear in propose_rears(image, lane.get_search_region(image)):
                _add_rear(image, rear, observations, states)
        track_by_id: dict[int | None, Track] = {track.id: track for track in tracks}
        classified = []
        for observation in self._suppress_duplicates(observations, states):
            source_track = followed_track_by_observation.get(observation) or track_by_id.get(
                observation.track_id
            )
            classified.append(self._classify_observation(image, observation, lane, source_track))
        return classified

    def _search_plates(
        self, image: BgrImage, regions: Sequence[Box], followed: Sequence[Observation]
    ) -> list[Observation]:
        """Return the plates in `regions` that add something to the `followed` observations."""
        mean_side_px = math.sqrt(image.shape[0] * image.shape[1])
        max_zoom = min(max(mean_side_px / MEAN_SIDE_PX_PER_ZOOM, 1), MAX_ZOOM)
        proposals = [
            proposal
            for region in regions[:MAX_REGIONS_PER_SEARCH]
            for proposal in self._detector.propose_plates(image, region, max_zoom=max_zoom)
            if proposal.probability >= MIN_PROPOSAL_PROBABILITY
        ]
        observations: list[Observation] = []
        for proposal in proposals:
            if any(self._is_known_proposal(proposal, known) for known in (*followed, *observations)):
                continue
            plate = self._detector.regress_proposal(image, proposal)
            if plate is None or plate.score < MIN_PLATE_SCORE:
                continue
            is_reliable = plate.score >= self._config.min_reliable_plate_score and not touches_border(plate)
            duplicates = [known for known in followed if self._is_duplicate(known.anchor, plate)]
            # A weak plate does not replace a template match, which is more precise.
            if all(
                not known.plate and (is_reliable or known.source is Source.STATIC) for known in duplicates
            ):
                visible_plate = plate if plate.has_text else None
                observations.append(
                    Observation(plate, visible_plate, extract_appearance(image, plate, visible_plate))
                )
        return observations

    def _is_known_proposal(self, proposal: Proposal, known: Observation) -> bool:
        """Return whether `proposal` is the plate of `known`, or a smaller part of a certain vehicle."""
        if known.plate is None:
            return False
        is_certain = (
            known.plate_score >= self._config.min_certain_plate_score and known.source is Source.REFINEMENT
        )
        is_part = is_certain and proposal.scale_px < self._config.min_scale_ratio * known.plate.scale_px
        return box_contains_point(
            known.plate.vehicle_box if is_part else known.plate.plate_box, proposal.center
        )

    def _has_unexplained_motion(
        self, tracks: Sequence[Track], observations: Sequence[Observation], activity: ActivityMonitor
    ) -> bool:
        """Return whether something may be moving that is not a vehicle with a certain plate."""
        if not all(track.is_stationary or (track.parent or track).has_certain_plate for track in tracks):
            return True
        # The motion of a vehicle that has just stopped is still within the hold time.
        if any(
            track.has_certain_plate
            and track.has_moved
            and track.last_observed_at_s - track.last_moved_at_s < 2 * MOTION_HOLD_S
            for track in tracks
        ):
            return False
        moving = [observation for observation in observations if observation.source is not Source.STATIC]
        best_score = max((observation.plate_score for observation in moving), default=0)
        return activity.has_large_motion and best_score < self._config.min_certain_plate_score

    def _suppress_duplicates(
        self, observations: Sequence[Observation], states: StateByTrackId
    ) -> list[Observation]:
        """Keep the best observation at each position: unchanged pixels first, then the best plate."""

        def get_priority(observation: Observation) -> tuple[bool, bool, bool, float]:
            state = states.get(observation.track_id)
            is_vehicle = state in (TrackState.CONFIRMED, TrackState.COASTING) or (
                state is TrackState.OCCLUDED and observation.source is Source.STATIC
            )
            return (
                observation.source is Source.STATIC and (is_vehicle or observation.plate is not None),
                observation.plate_score >= self._config.min_reliable_plate_score,
                is_vehicle,
                observation.plate_score,
            )

        kept: list[Observation] = []
        for observation in sorted(observations, key=get_priority, reverse=True):
            if not any(self._is_duplicate(other.anchor, observation.anchor) for other in kept):
                kept.append(observation)
        return kept

    def _is_duplicate(self, first: PlateDetection, second: PlateDetection) -> bool:
        x, y, depth = compute_displacement(first, second).tolist()
        return bool(
            math.hypot(x, y) < self._config.position_tolerance and abs(depth) < MAX_DUPLICATE_DEPTH_UNITS
        )

    def _classify_observation(
        self, image: BgrImage, observation: Observation, lane: Lane, track: Track | None
    ) -> Observation:
        """Add the lane test and, unless `track` led to it and is decided, the classifier's output."""
        probability = None
        # Classifying unchanged pixels again and again would only give a sign more chances to pass.
        is_repeated = track is not None and track.is_stationary and observation.source is Source.STATIC
        if track is None or (track.state is TrackState.TENTATIVE and not is_repeated):
            probability = self._classifier.classify(image, observation.plate or observation.anchor)
        is_in_lane = lane.contains_point(image, observation.anchor.center)
        return replace(observation, vehicle_probability=probability, is_in_lane=is_in_lane)


def _add_rear(
    image: BgrImage, rear: PlateDetection, observations: list[Observation], states: StateByTrackId
) -> None:
    """Add a rear proposal to `observations`, in place.

    Near a template match it counts as that track's detection, and corrects a tentative track's anchor.
    """
    if rear.score < MIN_REAR_SCORE or rear.scale_px < MIN_REAR_SCALE_PX:
        return
    is_strong = rear.score >= MIN_NEW_REAR_SCORE
    nearby_indices = [
        index
        for index, observation in enumerate(observations)
        if math.hypot(*compute_displacement(observation.anchor, rear)[:2]) < MAX_REAR_OFFSET_UNITS
    ]
    if is_strong and not nearby_indices:
        observations.append(Observation(rear, None, extract_appearance(image, rear, None)))
    for index in nearby_indices:
        match = observations[index]
        if match.source is not Source.TEMPLATE:
            continue
        supported = replace(match, source=Source.REFINEMENT)
        if is_strong and states[match.track_id] is TrackState.TENTATIVE:
            appearance = extract_appearance(image, rear, None)
            supported = replace(supported, anchor=rear, appearance=appearance, moved_anchor=match.anchor)
        observations[index] = supported
