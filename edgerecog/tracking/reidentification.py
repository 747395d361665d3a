"""Decides whether an observation or a new track is a vehicle that is already tracked."""

from collections.abc import Iterable

from edgerecog.tracking.appearance import Appearance, BodyMatch
from edgerecog.tracking.config import TrackerConfig
from edgerecog.tracking.geometry import compute_displacement, compute_distance, is_plate_fragment
from edgerecog.tracking.track import Source, Track, TrackState


def compute_plate_similarity(track: Track, appearance: Appearance) -> float | None:
    """Return the best plate similarity over the track's history, or None if either has no plate."""
    similarities = (known.compute_plate_similarity(appearance) for known in _list_appearances(track))
    return max((similarity for similarity in similarities if similarity is not None), default=None)


def find_body_match(track: Track, appearance: Appearance, config: TrackerConfig) -> BodyMatch | None:
    """Return the match of the newest body in the track's history that resembles `appearance`."""
    matches = (known.match_body(appearance) for known in _list_appearances(track))
    return next((match for match in matches if match.similarity >= config.min_body_similarity), None)


def matches_identity(
    track: Track, appearance: Appearance, has_reliable_plate: bool, config: TrackerConfig
) -> bool:
    """Return whether `appearance` shows the track's vehicle, judged from pixels alone.

    The body must match, and so must the plates if both are reliable. A conclusive plate match suffices.
    """
    plate_similarity = compute_plate_similarity(track, appearance)
    if plate_similarity is not None:
        if plate_similarity >= config.conclusive_plate_similarity:
            return True
        if has_reliable_plate and track.has_reliable_plate and plate_similarity < config.min_plate_similarity:
            return False
    return find_body_match(track, appearance, config) is not None


def find_matching_track(new: Track, missing: Iterable[Track], config: TrackerConfig) -> Track | None:
    """Return the unobserved track whose path and appearance `new` continues, if there is one."""
    for old in missing:
        was_seen_beside = new.created_at_s < old.last_observed_at_s - config.coast_timeout_s
        if (was_seen_beside and new.parent is not old) or not _continues_path(old, new, config):
            continue
        if _is_static_fragment(old, new):
            continue  # A merge would replace the whole plate with its fragment.
        # Within an unbroken sequence, what drives on from a vehicle's position needs no plate match.
        is_onward = old.is_stationary or new.heading @ old.heading >= 0
        is_unbroken = new.has_moved and is_onward and _is_recent(old, new, config)
        if any(
            matches_identity(old, appearance, new.has_reliable_plate and not is_unbroken, config)
            for appearance in (new.observation.appearance, new.templates[0])
        ):
            return old
    return None


def find_possible_predecessor(new: Track, missing: Iterable[Track], config: TrackerConfig) -> Track | None:
    """Return an unobserved track that vanished where `new` began, unless the pixels prove them distinct."""
    for old in missing:
        # A moving vehicle drives on while it is hidden.
        anchors = old.anchor, old.predict_anchor(max(new.created_at_s, old.last_observed_at_s))
        distance = min(compute_distance(anchor, new.origin) for anchor in anchors)
        if (
            (_is_recent(old, new, config) or old.state is TrackState.OCCLUDED)
            and distance < config.max_continuation_distance
            and _continues_path(old, new, config)
            and not _is_comparable(old, new, config)
        ):
            return old
    return None


def _is_static_fragment(old: Track, new: Track) -> bool:
    """Return whether `new` may be the part of the plate of `old` that a pedestrian left visible."""
    return (
        old.is_stationary_with_plate
        and not (old.has_outage or new.has_moved)
        and is_plate_fragment(new.anchor, old.anchor)
    )


def _is_recent(old: Track, new: Track, config: TrackerConfig) -> bool:
    """Return whether `new` began just as `old` vanished, with no frames lost in between."""
    return not old.has_outage and new.created_at_s - old.last_observed_at_s <= 2 * config.coast_timeout_s


def _is_comparable(old: Track, new: Track, config: TrackerConfig) -> bool:
    """Return whether the tracks' appearances would have matched if they were one vehicle."""
    if old.is_stationary and old.has_outage:
        return True
    if _is_static_fragment(old, new):
        return False
    if old.observation.source is Source.STATIC and new.is_stationary:
        return new.has_plate
    if (
        new.heading @ old.heading < 0
        and new.last_observed_at_s - new.created_at_s < config.reversal_timeout_s
    ):
        return False
    scales_px = sorted([old.anchor.scale_px, new.origin.scale_px])
    is_similar_scale = scales_px[0] > config.min_scale_ratio * scales_px[1]
    return old.has_reliable_plate and new.has_reliable_plate and is_similar_scale


def _list_appearances(track: Track) -> Iterable[Appearance]:
    """Return the latest appearance and the templates, newest first and without duplicates."""
    return dict.fromkeys([track.observation.appearance, *reversed(track.templates)])


def _continues_path(old: Track, new: Track, config: TrackerConfig) -> bool:
    """Return whether one vehicle can have driven both tracks without leaving the lane in between."""
    offset = compute_displacement(old.anchor, new.origin)
    is_behind = offset @ old.heading < -config.position_tolerance
    if old.state is TrackState.LOST:
        is_further = new.heading @ old.heading > 0 if new.has_moved else offset @ old.heading > config.jitter
        return bool(not is_behind and (is_further or (new.has_moved and not old.has_moved)))
    is_arriving = offset @ new.heading < -config.position_tolerance
    return not (is_arriving and (is_behind or not old.has_moved))
