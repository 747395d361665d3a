"""Decides whether a tentative track is a vehicle, a part of one, or something else."""

import math
from collections.abc import Iterable

from edgerecog.tracking.config import TrackerConfig
from edgerecog.tracking.geometry import is_on_vehicle
from edgerecog.tracking.track import Track, TrackState


def get_min_vehicle_probability(track: Track, config: TrackerConfig) -> float:
    """Return the classifier threshold, which rises for each kind of other evidence that is absent."""
    # The scale of a rough anchor drifts, so only travel in the image plane counts as its motion.
    has_traveled = math.hypot(*track.displacement[:2]) >= config.min_plateless_travel
    has_moved = track.has_moved and (track.has_reliable_plate or has_traveled)
    thresholds = config.min_moving_probabilities if has_moved else config.min_stationary_probabilities
    with_certain_plate, otherwise = thresholds
    return with_certain_plate if track.has_certain_plate else otherwise


def find_rejection_reason(track: Track, config: TrackerConfig) -> str | None:
    """Return why `track`, judged by itself, is not a vehicle at the gate, or None if it is one."""
    min_probability = get_min_vehicle_probability(track, config)
    if track.vehicle_probability < min_probability:
        return f"vehicle probability below {min_probability}"
    if not track.observation.is_in_lane:
        return "outside the lane"
    if track.anchor.scale_px < config.min_scale_px:
        return "too distant"
    if not track.has_moved and track.anchor.relative_scale < config.min_stationary_relative_scale:
        return "parked in the background"
    has_traveled = math.hypot(*track.displacement) >= config.min_plateless_travel
    if not (track.has_plate or (has_traveled and track.direction != "still")):
        return "no plate, and too little travel along the lane"
    return None


def is_overlapping(track: Track, vehicle: Track, config: TrackerConfig) -> bool:
    """Return whether `track` lies on `vehicle` or, if that is anchored at a small part, the reverse."""
    if vehicle.anchor.scale_px < config.min_scale_ratio * track.anchor.scale_px:
        return is_on_vehicle(vehicle.anchor, track.anchor)
    return is_on_vehicle(track.anchor, vehicle.anchor)


def is_distinct_vehicle(track: Track, vehicle: Track, config: TrackerConfig) -> bool:
    """Return whether `track` is a second vehicle, which may later drive up close to `vehicle`."""
    if track.anchor.scale_px < config.min_scale_ratio * vehicle.anchor.scale_px:
        return False
    has_vehicle_waited = vehicle.is_stationary and vehicle.last_moved_at_s < track.created_at_s
    # Two certain plates in one frame are two vehicles, even if the moving one has since occluded the other.
    were_both_plates_visible = (
        track.has_certain_plate
        and vehicle.has_certain_plate
        and track.created_at_s <= vehicle.last_observed_at_s
    )
    is_observed = vehicle.state is TrackState.CONFIRMED
    # A template that was taken on the vehicle may include a pedestrian, whose motion it then follows.
    may_follow_pedestrian = (
        vehicle.has_reliable_plate
        and not track.has_reliable_plate
        and is_on_vehicle(track.origin, vehicle.anchor)
    )
    has_own_motion = track.has_moved and not may_follow_pedestrian
    if has_own_motion and has_vehicle_waited and (is_observed or were_both_plates_visible):
        return True
    return not is_overlapping(track, vehicle, config)


def is_better_anchor(track: Track, other: Track, config: TrackerConfig) -> bool:
    """Return whether `track` is the better of two anchors on one vehicle."""
    if track.has_certain_plate != other.has_certain_plate:
        return track.has_certain_plate
    scale_ratio = track.anchor.scale_px / other.anchor.scale_px
    if config.min_scale_ratio < scale_ratio < 1 / config.min_scale_ratio:
        return track.has_reliable_plate and not other.has_plate
    return scale_ratio > 1


def find_better_candidate(track: Track, candidates: Iterable[Track], config: TrackerConfig) -> Track | None:
    """Return a larger candidate that `track` lies on, and that is the better anchor for their vehicle."""
    for other in candidates:
        if (
            other.anchor.scale_px > track.anchor.scale_px
            and other.vehicle_probability >= get_min_vehicle_probability(other, config)
            and is_on_vehicle(track.anchor, other.anchor)
            and is_better_anchor(other, track, config)
        ):
            return other
    return None
