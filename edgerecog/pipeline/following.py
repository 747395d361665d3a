"""Finds a known track in a new image, with the cheapest test that succeeds."""

import math
from dataclasses import replace

from edgerecog.arrays import BgrImage
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.imaging.plate_detection import PlateDetection, box_contains_point
from edgerecog.tracking.appearance import Appearance, extract_appearance
from edgerecog.tracking.config import TrackerConfig
from edgerecog.tracking.geometry import compute_distance, is_plate_fragment
from edgerecog.tracking.reidentification import compute_plate_similarity
from edgerecog.tracking.track import Observation, Source, Track, TrackState

MIN_PLATE_SCORE = 0.75
MAX_ASPECT_CHANGE = 1.4  # More means that the plate is partly hidden, or that the detection has slipped.
MIN_BORDER_DISTANCE_UNITS = 0.1
MAX_STATIC_STEP_UNITS = 0.1  # A track that is predicted to move further is not tested for unchanged pixels.
MIN_STATIC_FRACTION = 0.8
MIN_OCCLUDED_STATIC_FRACTION = 0.3  # The part of a body that a pedestrian leaves visible.
# A plate that a pedestrian partly hides still correlates better than this with the whole plate.
MIN_PARTIAL_PLATE_SIMILARITY = 0.5


class TrackFollower:
    """Each method returns the track's observation in `image`, or None if its test fails."""

    def __init__(self, detector: PlateDetector, config: TrackerConfig) -> None:
        self._detector = detector
        self._config = config

    def follow_track(self, image: BgrImage, track: Track, time_s: float) -> Observation | None:
        """Test for unchanged pixels, then for the plate at the predicted position, then for the body."""
        predicted = track.predict_anchor(time_s)
        is_moving = (
            compute_distance(track.anchor, predicted) > MAX_STATIC_STEP_UNITS and not track.is_stationary
        )
        if not is_moving and (observation := self._check_static(image, track)):
            return observation
        observation = self._follow_plate(image, track, predicted)
        if observation and not _is_fragment(track, observation.anchor, predicted):
            return observation
        return self._follow_body(image, track, predicted)

    def check_position(self, image: BgrImage, track: Track) -> Observation | None:
        """Test whether a rejected or occluded track is visible at its last position."""
        if track.state is TrackState.OCCLUDED and track.observation.plate is None:
            return self._follow_body(image, track, track.anchor) if track.is_stationary else None
        return self._check_static(image, track)

    def _check_static(self, image: BgrImage, track: Track) -> Observation | None:
        previous = track.observation
        appearance = extract_appearance(image, previous.anchor, previous.plate)
        static_fraction = previous.appearance.compute_static_fraction(appearance)
        is_partly_static = static_fraction >= MIN_OCCLUDED_STATIC_FRACTION
        if previous.plate is None:
            is_static = static_fraction >= MIN_STATIC_FRACTION
        else:
            # Anything may pass behind overlay text, so a rejected track needs no static surroundings.
            is_rejected = track.state is TrackState.REJECTED
            is_static = (is_rejected or is_partly_static) and previous.appearance.is_plate_static(appearance)
        if not is_static:
            if not (is_partly_static and self._is_partly_hidden(track, appearance)):
                return None
            if other_plate := self._find_other_plate(image, track):
                return other_plate
        return _repeat_observation(track)

    def _is_partly_hidden(self, track: Track, appearance: Appearance) -> bool:
        """Return whether the changed strips are hidden. Otherwise the static ones are only background."""
        if track.state is TrackState.OCCLUDED or not track.is_stationary:
            return False
        match = track.observation.appearance.match_body(appearance)
        return match.similarity < self._config.min_body_similarity or not match.has_moved

    def _find_other_plate(self, image: BgrImage, track: Track) -> Observation | None:
        """Return a different plate at the position of the track's: another vehicle of the same model."""
        observation = self._follow_plate(image, track, track.anchor)
        if (
            observation is None
            or compute_distance(track.anchor, observation.anchor) > self._config.jitter / 2
        ):
            return None
        similarity = compute_plate_similarity(track, observation.appearance) or 0.0
        return observation if similarity < MIN_PARTIAL_PLATE_SIMILARITY else None

    def _follow_plate(self, image: BgrImage, track: Track, predicted: PlateDetection) -> Observation | None:
        min_score = self._config.min_reliable_plate_score
        if track.observation.plate_score < min_score:
            return None
        plate = self._refine_plate(image, predicted, min_score)
        if plate is None:
            return None
        return Observation(plate, plate, extract_appearance(image, plate, plate), Source.REFINEMENT)

    def _follow_body(self, image: BgrImage, track: Track, predicted: PlateDetection) -> Observation | None:
        context = extract_appearance(image, predicted, None)
        # A template match is never itself a template, so a track cannot drift onto the background.
        templates = [track.templates[-1]]
        if track.observation.source is not Source.TEMPLATE:
            templates.append(track.observation.appearance)
        for template in dict.fromkeys(templates):
            match = template.match_body(context)
            if match.similarity >= self._config.min_body_similarity:
                anchor = match.move_anchor(predicted)
                is_in_image = box_contains_point((0, 0, *anchor.image_size), anchor.center)
                return self._observe_at_body(image, track, anchor) if is_in_image else None
        return None

    def _observe_at_body(self, image: BgrImage, track: Track, anchor: PlateDetection) -> Observation | None:
        plate = self._refine_plate(image, anchor, MIN_PLATE_SCORE)
        if plate and anchor.is_virtual:  # One step from a rough anchor does not converge.
            plate = self._refine_plate(image, plate, MIN_PLATE_SCORE)
        is_reliable = plate is not None and plate.score >= self._config.min_reliable_plate_score
        if plate and is_reliable and not _is_fragment(track, plate, anchor):
            observation = Observation(
                plate, plate, extract_appearance(image, plate, plate), Source.REFINEMENT
            )
            if (
                compute_plate_similarity(track, observation.appearance) is not None
                and track.has_reliable_plate
            ):
                return observation  # Without a `track_id`, so that the tracker compares the plates.
            return replace(observation, track_id=track.id, moved_anchor=anchor)
        if track.is_stationary_with_plate and not touches_border(anchor):
            # The image border does not explain the missing plate, so a pedestrian may hide it. Such an
            # image must neither move the track nor become its template.
            has_moved = compute_distance(track.anchor, anchor) > self._config.jitter / 2
            return None if has_moved else _repeat_observation(track)
        source = Source.REFINEMENT if plate else Source.TEMPLATE
        return Observation(anchor, plate, extract_appearance(image, anchor, plate), source, track.id)

    def _refine_plate(
        self, image: BgrImage, predicted: PlateDetection, min_score: float
    ) -> PlateDetection | None:
        """Return the plate near `predicted`, unless it is blank, deformed or cut by the image border."""
        plate = self._detector.refine_detection(image, predicted)
        if plate is None or plate.score < min_score or touches_border(plate) or not plate.has_text:
            return None
        aspect_change = _compute_aspect_ratio(plate) / _compute_aspect_ratio(predicted)
        is_same_shape = predicted.is_virtual or 1 / MAX_ASPECT_CHANGE < aspect_change < MAX_ASPECT_CHANGE
        return plate if is_same_shape else None


def touches_border(plate: PlateDetection) -> bool:
    """Return whether the image border may cut the plate, which would falsify its scale."""
    margin_px = MIN_BORDER_DISTANCE_UNITS * plate.scale_px
    return bool(((plate.corners < margin_px) | (plate.corners + margin_px > plate.image_size)).any())


def _repeat_observation(track: Track) -> Observation:
    """Return the track's latest observation as a static one."""
    return replace(
        track.observation,
        source=Source.STATIC,
        track_id=track.id,
        vehicle_probability=None,
        moved_anchor=None,
    )


def _is_fragment(track: Track, plate: PlateDetection, expected: PlateDetection) -> bool:
    """Return whether `plate` is only a part of the stationary track's plate, which is at `expected`."""
    return track.is_stationary_with_plate and is_plate_fragment(plate, expected)


def _compute_aspect_ratio(plate: PlateDetection) -> float:
    horizontal, vertical = plate.edge_vectors.tolist()
    return math.hypot(*horizontal) / math.hypot(*vertical)
