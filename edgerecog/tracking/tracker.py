"""Tracking by detection, with one track for each vehicle whether or not its plate is visible."""

import itertools
import logging
import math
from collections.abc import Container, Sequence
from dataclasses import replace

from edgerecog.tracking.config import TrackerConfig
from edgerecog.tracking.confirmation import (
    find_better_candidate,
    find_rejection_reason,
    get_min_vehicle_probability,
    is_better_anchor,
    is_distinct_vehicle,
    is_overlapping,
)
from edgerecog.tracking.geometry import Displacement, compute_distance, is_on_vehicle, is_plate_fragment
from edgerecog.tracking.reidentification import (
    find_body_match,
    find_matching_track,
    find_possible_predecessor,
    matches_identity,
)
from edgerecog.tracking.track import Observation, Source, Track, TrackState

log = logging.getLogger(__name__)

START_TIME_S = -1e9  # Earlier than any frame, but finite so that durations are defined.
MISSING_STATES = (TrackState.COASTING, TrackState.OCCLUDED, TrackState.LOST)


class Tracker:
    """Associates observations with tracks. Every state transition is logged at DEBUG with its reason."""

    def __init__(self, config: TrackerConfig | None = None) -> None:
        self.config = config or TrackerConfig()
        self.tracks: list[Track] = []
        self._track_ids = itertools.count(1)
        self._time_s = START_TIME_S

    def update(
        self, observations: Sequence[Observation], time_s: float, occupied_track_ids: Container[int] = ()
    ) -> list[Track]:
        """Advance to the frame at `time_s`, and return the tracks.

        `occupied_track_ids` are the tracks whose last position differs from the empty scene.
        """
        self._time_s = time_s
        for observation in self._associate(observations):
            self._create_track(observation)
        for track in self.tracks:
            if track.last_observed_at_s == time_s:
                self._update_observed_state(track)
        for track in self.tracks:
            if track.last_observed_at_s < time_s:
                self._update_unobserved_state(track, track.id in occupied_track_ids)
        for track in self._list_recent_candidates():
            self._update_parent(track)
            if track.state is TrackState.TENTATIVE and track.last_observed_at_s == time_s:
                self._evaluate_tentative_track(track)
        self.tracks.sort(key=lambda track: -track.last_observed_at_s)
        for track in self.tracks[self.config.max_track_count :]:
            self._set_state(track, TrackState.REMOVED, "max_track_count exceeded")
        self.tracks = [track for track in self.tracks if track.state is not TrackState.REMOVED]
        return self.tracks

    def get_tracks(self, *states: TrackState) -> list[Track]:
        """Return the tracks that are in one of `states`."""
        return [track for track in self.tracks if track.state in states]

    def advance_static_scene(self, time_s: float) -> None:
        """Advance to a frame at `time_s` that equals the previous one, so that what was visible still is."""
        for track in self.tracks:
            if track.last_observed_at_s == self._time_s or track.state is TrackState.REJECTED:
                track.last_observed_at_s = time_s
        self._time_s = time_s

    def report_outage(self) -> None:
        """Discard motion continuity: only a match of identity can now continue a vehicle's track."""
        for track in self.get_tracks(TrackState.CONFIRMED, TrackState.COASTING):
            self._set_state(track, TrackState.OCCLUDED, "outage")
        for track in self.tracks:
            track.has_outage = True

    def restore_track(self, observation: Observation, displacement: Displacement) -> Track:
        """Add an occluded track for a vehicle that was at `observation` before a restart.

        Call this before the first `update`.
        """
        track = self._create_track(observation)
        track.restore_motion(displacement)
        self._set_state(track, TrackState.OCCLUDED, "restored")
        return track

    def remove_tracks(self, states: Sequence[TrackState], reason: str) -> None:
        """Remove the tracks that are in one of `states`."""
        for track in self.get_tracks(*states):
            self._set_state(track, TrackState.REMOVED, reason)
            self.tracks.remove(track)

    def rescale_tracks(self, image_size: tuple[int, int]) -> None:
        """Convert the tracks to the resolution `image_size`, given as (width, height), if it has changed."""
        for track in self.tracks:
            if track.anchor.image_size != image_size:
                track.rescale(image_size)

    def _create_track(self, observation: Observation) -> Track:
        track = Track(next(self._track_ids), observation, self._time_s, self.config)
        self.tracks.append(track)
        self._set_state(track, TrackState.TENTATIVE, "created")
        return track

    def _associate(self, observations: Sequence[Observation]) -> list[Observation]:
        """Assign observations to tracks, nearest first, and return those that can start a track."""
        pairs = [
            (cost, observation, track)
            for track in self.tracks
            for observation in observations
            if (cost := self._compute_cost(track, observation)) is not None
        ]
        unmatched = list(observations)
        for _, observation, track in sorted(pairs, key=lambda pair: pair[0]):
            if observation not in unmatched or track.last_observed_at_s == self._time_s:
                continue
            if not self._passes_appearance_gate(track, observation):
                if not self._is_on_course(track, observation):
                    continue
                track.appearance_jump_at_s = self._time_s
                self._set_state(track, track.state, "continued across a jump in appearance")
            track.update(self._measure_motion(track, observation), self._time_s)
            unmatched.remove(observation)
        return [observation for observation in unmatched if observation.track_id is None]

    def _compute_cost(self, track: Track, observation: Observation) -> float | None:
        """Return the assignment cost, or None if the pair fails the position gate."""
        if observation.track_id is not None:
            return -math.inf if observation.track_id == track.id else None
        is_candidate = track.state in (TrackState.TENTATIVE, TrackState.REJECTED)
        # A plate is judged on its own evidence, not on that of a static rear proposal at its position.
        is_superseded = is_candidate and observation.plate and not (track.has_plate or track.has_moved)
        if track.state is TrackState.LOST or is_superseded:
            return None
        if not is_candidate and self._may_be_occluded_view(track, observation):
            return None
        distance = compute_distance(track.anchor, observation.anchor)
        is_predictable = (
            track.has_outage and self._time_s - track.last_observed_at_s <= self.config.max_frame_interval_s
        )
        if track.state is TrackState.OCCLUDED and not is_predictable:
            return distance if track.is_stationary and distance < self.config.position_tolerance else None
        distance = min(distance, compute_distance(track.predict_anchor(self._time_s), observation.anchor))
        if distance > track.compute_gating_radius(self._time_s):
            return None
        return distance if is_candidate else distance - self.config.jitter

    def _may_be_occluded_view(self, track: Track, observation: Observation) -> bool:
        """Return whether `observation` lacks the whole plate that the stationary `track` is anchored at."""
        if track.has_outage or not track.is_stationary_with_plate:
            return False
        is_reliable = observation.plate_score >= self.config.min_reliable_plate_score
        return not is_reliable or is_plate_fragment(observation.anchor, track.anchor)

    def _passes_appearance_gate(self, track: Track, observation: Observation) -> bool:
        if observation.track_id is not None:
            return True
        config = self.config
        has_reliable_plate = observation.plate_score >= config.min_reliable_plate_score
        if matches_identity(track, observation.appearance, has_reliable_plate, config):
            return True
        # Blur and perspective change a moving plate, so the body alone may continue an unbroken path.
        is_moving = not track.is_stationary and track.state is not TrackState.OCCLUDED
        return is_moving and find_body_match(track, observation.appearance, config) is not None

    def _is_on_course(self, track: Track, observation: Observation) -> bool:
        """Return whether a moving plate is just where predicted, as when glare or overlay text crosses it."""
        config = self.config
        return (
            track.state is TrackState.CONFIRMED
            and track.observation.source is not Source.STATIC
            and not track.is_stationary
            and observation.plate_score >= config.min_reliable_plate_score
            and compute_distance(track.predict_anchor(self._time_s), observation.anchor) < config.jitter / 2
        )

    def _measure_motion(self, track: Track, observation: Observation) -> Observation:
        """Add `moved_anchor` from the body's motion, because a detection can jump while its object stands."""
        min_score = min(track.observation.plate_score, observation.plate_score)
        is_precise = min_score >= self.config.min_reliable_plate_score
        if observation.track_id is not None or (is_precise and track.has_moved):
            return observation
        if match := find_body_match(track, observation.appearance, self.config):
            return replace(observation, moved_anchor=match.move_anchor(observation.anchor))
        return (
            observation
            if is_precise
            else replace(observation, moved_anchor=track.predict_anchor(self._time_s))
        )

    def _update_observed_state(self, track: Track) -> None:
        if track.state in MISSING_STATES:
            self._set_state(track, TrackState.CONFIRMED, f"observed again ({track.observation.source.name})")
        elif track.state is TrackState.REJECTED and track.last_moved_at_s == self._time_s:
            track.hit_count = 1
            self._set_state(track, TrackState.TENTATIVE, "moved")

    def _update_unobserved_state(self, track: Track, is_occupied: bool) -> None:
        config = self.config
        unobserved_s = self._time_s - track.last_observed_at_s
        state_age_s = self._time_s - track.state_changed_at_s
        match track.state:
            case TrackState.CONFIRMED:
                self._set_state(track, TrackState.COASTING, "not observed")
            case TrackState.COASTING if unobserved_s > config.coast_timeout_s:
                self._set_state(track, TrackState.OCCLUDED, "coast_timeout_s expired")
            case TrackState.TENTATIVE if unobserved_s > config.coast_timeout_s:
                self._set_state(track, TrackState.REMOVED, "coast_timeout_s expired")
            case TrackState.REJECTED if unobserved_s > config.lost_timeout_s:
                self._set_state(track, TrackState.REMOVED, "lost_timeout_s expired")
            case TrackState.LOST if state_age_s > config.lost_timeout_s:
                self._set_state(track, TrackState.REMOVED, "lost_timeout_s expired")
        if track.state is not TrackState.OCCLUDED:
            return
        if not (is_occupied or track.is_stationary):
            self._set_state(track, TrackState.LOST, "its position is empty")
        elif successor := self._find_vehicle_at(track):
            self._set_state(track, TrackState.LOST, f"track {successor.id} is at its position")

    def _find_vehicle_at(self, track: Track) -> Track | None:
        for other in self.get_tracks(TrackState.CONFIRMED):
            if compute_distance(track.anchor, other.anchor) < self.config.position_tolerance:
                return other
        return None

    def _update_parent(self, track: Track) -> None:
        """Attach `track` to the vehicle that it lies on. It stays attached while that vehicle is hidden."""
        parent = track.parent
        if (
            parent
            and parent.state in (TrackState.LOST, TrackState.REMOVED)
            and self._time_s - parent.last_observed_at_s > self.config.max_frame_interval_s
        ):
            # A part leaves with its vehicle, so a plate that remains unchanged was only overlapped by it.
            track.parent = None
            is_static = track.observation.source is Source.STATIC and track.has_reliable_plate
            state = TrackState.TENTATIVE if is_static else TrackState.REMOVED
            self._set_state(track, state, f"track {parent.id} has left")
        for vehicle in self.get_tracks(TrackState.CONFIRMED, TrackState.COASTING):
            if is_distinct_vehicle(track, vehicle, self.config):
                track.distinct_track_ids.add(vehicle.id)
            is_distinct = vehicle.id in track.distinct_track_ids
            if vehicle.state is TrackState.COASTING and track.has_plate and not is_distinct:
                continue  # After a cut, this is the plate of another vehicle.
            if not is_distinct and is_overlapping(track, vehicle, self.config):
                track.parent = vehicle
            elif track.parent is vehicle:
                track.parent = None

    def _evaluate_tentative_track(self, track: Track) -> None:
        """Merge, reject or confirm `track`, once it has enough detections and is moving or stationary."""
        config = self.config
        if track.hit_count < config.min_hit_count or not (track.has_moved or track.is_stationary):
            return
        if vehicle := find_matching_track(track, self.get_tracks(*MISSING_STATES), config):
            self._merge_tracks(vehicle, track, "re-identified")
            return
        reason = find_rejection_reason(track, config)
        if reason is None and track.parent and is_better_anchor(track, track.parent, config):
            self._merge_tracks(track.parent, track, "better anchor")
            return

        reason = reason or self._find_duplicate_reason(track)
        # A plate that motion would confirm stays tentative, so that it is followed closely if it drives off.
        needs_motion = track.has_reliable_plate and (
            min(config.min_moving_probabilities)
            <= track.vehicle_probability
            < get_min_vehicle_probability(track, config)
        )
        if reason is None:
            self._set_state(track, TrackState.CONFIRMED, f"new vehicle after {track.hit_count} detections")
        elif track.is_stationary and not needs_motion:
            self._set_state(track, TrackState.REJECTED, reason)
        elif reason != track.reason:
            self._set_state(track, TrackState.TENTATIVE, reason)

    def _find_duplicate_reason(self, track: Track) -> str | None:
        """Return why `track` may belong to a vehicle that another track represents, or None."""
        candidates = self._list_recent_candidates()
        tentative = [other for other in candidates if other.state is TrackState.TENTATIVE]
        if vehicle := track.parent or find_better_candidate(track, tentative, self.config):
            return f"part of track {vehicle.id}"
        # Without a certain plate, it also continues whatever a moving candidate under it continues.
        carriers = [track]
        if not track.has_certain_plate:
            carriers += [
                other for other in candidates if other.has_moved and is_on_vehicle(track.anchor, other.anchor)
            ]
        for carrier in carriers:
            if vehicle := find_possible_predecessor(carrier, self.get_tracks(*MISSING_STATES), self.config):
                return f"may be track {vehicle.id}, which vanished here"
        return None

    def _list_recent_candidates(self) -> list[Track]:
        """Return the unconfirmed tracks that were observed within `coast_timeout_s`, largest first."""
        candidates = [
            track
            for track in self.get_tracks(TrackState.TENTATIVE, TrackState.REJECTED)
            if self._time_s - track.last_observed_at_s <= self.config.coast_timeout_s
        ]
        return sorted(candidates, key=lambda track: -track.anchor.scale_px)

    def _merge_tracks(self, vehicle: Track, new: Track, reason: str) -> None:
        vehicle.merge_track(new)
        self._set_state(new, TrackState.REMOVED, f"merged into track {vehicle.id}: {reason}")
        self._set_state(vehicle, TrackState.CONFIRMED, f"merged with track {new.id}: {reason}")

    def _set_state(self, track: Track, state: TrackState, reason: str) -> None:
        log.debug(
            "%.2f s: track %d %s -> %s at (%.0f, %.0f), scale %.0f px, plate %.2f, vehicle %.2f: %s",
            self._time_s,
            track.id,
            track.state.name,
            state.name,
            *track.anchor.center.tolist(),
            track.anchor.scale_px,
            track.plate_score,
            track.vehicle_probability,
            reason,
        )
        track.state = state
        track.reason = reason
        track.state_changed_at_s = self._time_s
