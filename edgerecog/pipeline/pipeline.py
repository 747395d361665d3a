"""Turns frames into passages, exactly one for each vehicle. Its only clock is the frames' `time_s`."""

import logging
import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from edgerecog.arrays import BgrImage
from edgerecog.capture.frame import Frame
from edgerecog.config.defaults import DEFAULT_DEADLINE_S
from edgerecog.pipeline.activity import OCCUPYING_STATES, ActivityMonitor
from edgerecog.pipeline.lane import Lane
from edgerecog.pipeline.passage import MIN_FRAME_COUNT, Passage, ScoreAccumulator
from edgerecog.pipeline.scheduler import DetectionScheduler
from edgerecog.pipeline.stays import SavedStay
from edgerecog.recognition.recognizer import FrameScores, Recognizer
from edgerecog.recognition.verdict import Verdict
from edgerecog.tracking.confirmation import get_min_vehicle_probability
from edgerecog.tracking.geometry import Direction
from edgerecog.tracking.track import Track, TrackState
from edgerecog.tracking.tracker import Tracker

log = logging.getLogger(__name__)

# While a vehicle moves or is undecided. It is just under 1/15 s, so that jitter drops no frame at that rate.
ACTIVE_FRAME_INTERVAL_S = 0.06
IDLE_FRAME_INTERVAL_S = 0.27  # A plate is in view for longer than two of these.
DIRECTION_TIMEOUT_S = 1.0  # How long a vehicle is watched before its direction is `still`.
MAX_FRAME_AGE_S = 1.8  # An older frame does not show the present.

VISIBLE_STATES = (TrackState.CONFIRMED, TrackState.COASTING)


@dataclass(slots=True)
class VehicleStatus:
    """What is known about a tracked vehicle."""

    passage_id: str
    verdict: Verdict
    """Names a label only on the evidence of at least `MIN_FRAME_COUNT` frames."""
    direction: Direction = "still"
    is_settled: bool = False
    """Whether its passage has been returned, by this pipeline or before a restart."""
    is_stationary: bool = False
    frame_scores: tuple[FrameScores, ...] = ()
    """Its best frames so far, best first. `image` is the first of them, not redacted."""
    image: BgrImage | None = None


class Pipeline:
    """Call `process_frame` for frames at least `frame_interval_s` apart, and `flush` after the last one.

    `saved_stays` are vehicles that were reported before a restart, as `list_stays` returned them.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        lane: Lane | None = None,
        deadline_s: float = DEFAULT_DEADLINE_S,
        saved_stays: Sequence[SavedStay] = (),
    ) -> None:
        self.tracker = Tracker()
        self.lane = lane or Lane()
        self._recognizer = recognizer
        self._deadline_s = deadline_s
        self._scheduler = DetectionScheduler(self.tracker.config)
        self._activity = ActivityMonitor()
        self._statuses: dict[Track, VehicleStatus] = {}
        self._accumulators: dict[Track, ScoreAccumulator] = {}
        self._stays = {self.tracker.restore_track(*stay.build_observation()): stay for stay in saved_stays}
        self._stay_saved_at_s: dict[Track, float] = {}
        self._time_s = -math.inf
        self._last_interval_s = 0.0
        self._is_active = False

    @property
    def frame_interval_s(self) -> float:
        """The requested time from the last frame to the next."""
        return ACTIVE_FRAME_INTERVAL_S if self._is_active else IDLE_FRAME_INTERVAL_S

    @property
    def is_idle(self) -> bool:
        """Whether frames without motion may be skipped."""
        return not (self._is_active or self._activity.has_motion)

    def configure(self, recognizer: Recognizer, lane: Lane, deadline_s: float) -> None:
        """Use these from the next frame. An open passage keeps its recognizer."""
        if lane != self.lane:
            self.tracker.remove_tracks([TrackState.REJECTED], "the lane changed")
            self._activity = ActivityMonitor()
        self._recognizer = recognizer
        self.lane = lane
        self._deadline_s = deadline_s

    def process_frame(self, frame: Frame) -> list[Passage]:
        """Return the passages that `frame` decides."""
        passages = []
        if math.isinf(frame.outage_s):
            passages = self.flush()
            self.tracker.remove_tracks(list(TrackState), "a new recording began")
            self._activity = ActivityMonitor()
        elif frame.outage_s:
            self.tracker.report_outage()
        # The shorter of the last two intervals predicts the next, whatever an outage or idling did to one.
        expected_interval_s = min(frame.time_s - self._time_s, self._last_interval_s)
        self._last_interval_s = frame.time_s - self._time_s
        self._time_s = frame.time_s

        self.tracker.rescale_tracks((frame.image.shape[1], frame.image.shape[0]))
        self._activity.update(frame, self.lane, self.tracker.tracks)
        if self.is_idle:
            self.tracker.advance_static_scene(frame.time_s)
        else:
            self._update_tracks(frame)
            for track in self.tracker.get_tracks(TrackState.CONFIRMED):
                self._score_vehicle(track, frame)
            for track in self._list_open_tracks():
                if reason := self._find_settling_reason(track, frame.time_s + expected_interval_s):
                    passages.append(self._settle_passage(track, reason))
            self._update_records()
            self._is_active = self._needs_high_rate()
        return passages

    def flush(self) -> list[Passage]:
        """Decide every open passage, because no more frames are coming for now."""
        return [self._settle_passage(track, "no more frames") for track in self._list_open_tracks()]

    def list_stays(self) -> list[SavedStay]:
        """Return the vehicles in the lane. It changes when one arrives, is reported, stops or leaves."""
        return list(self._stays.values())

    def get_vehicle_status(self, track: Track) -> VehicleStatus | None:
        """Return the status of `track`, or None if it was never confirmed."""
        return self._statuses.get(track)

    def get_current_vehicle(self, frame_age_s: float = 0.0) -> VehicleStatus | None:
        """Return the nearest vehicle in the lane, or None unless the latest frame verified its identity.

        `frame_age_s` is the time since the camera was last known to show that frame's scene.
        """
        if frame_age_s >= MAX_FRAME_AGE_S:
            return None
        # A nearer vehicle that is not yet confirmed must not be answered for by one behind it.
        candidates = self.tracker.get_tracks(*VISIBLE_STATES) + self._list_unconfirmed_vehicles()
        in_lane = [track for track in candidates if track.observation.is_in_lane]
        nearest = max(in_lane, key=lambda track: track.anchor.scale_px, default=None)
        if nearest is None or nearest.state is not TrackState.CONFIRMED:
            return None
        status = self._statuses[nearest]
        status.is_stationary = nearest.is_stationary
        return status

    def has_unconfirmed_vehicle(self) -> bool:
        """Return whether the lane holds a probable vehicle that has no passage yet."""
        return any(track.observation.is_in_lane for track in self._list_unconfirmed_vehicles())

    def _list_unconfirmed_vehicles(self) -> list[Track]:
        return [
            track
            for track in self.tracker.get_tracks(TrackState.TENTATIVE)
            if track.has_reliable_plate
            and track.vehicle_probability >= get_min_vehicle_probability(track, self.tracker.config)
            and not track.parent
        ]

    def _update_tracks(self, frame: Frame) -> None:
        tracker = self.tracker
        observations = self._scheduler.observe_frame(frame, tracker.tracks, self.lane, self._activity)
        unobserved = tracker.get_tracks(TrackState.COASTING, TrackState.OCCLUDED)
        occupied_track_ids = {track.id for track in unobserved if self._activity.is_occupied(track)}
        tracker.update(observations, frame.time_s, occupied_track_ids)

    def _score_vehicle(self, track: Track, frame: Frame) -> None:
        has_jumped = track.appearance_jump_at_s == frame.time_s
        if track not in self._statuses:
            self._accumulators[track] = ScoreAccumulator(self._recognizer, frame, track.observation)
            stay = self._stays.get(track)
            if stay and stay.matches_plate(track.observation.appearance):
                self._statuses[track] = VehicleStatus(stay.passage_id, Verdict("unknown"), is_settled=True)
            else:
                self._statuses[track] = VehicleStatus(str(uuid.uuid4()), Verdict("unknown"))
        elif track in self._accumulators:
            accumulator = self._accumulators[track]
            score_frame = accumulator.restart if has_jumped else accumulator.add_frame
            score_frame(frame, track.observation)
        elif has_jumped or self._statuses[track].image is None:
            self._accumulators[track] = ScoreAccumulator(self._recognizer, frame, track.observation)
        else:
            return
        status = self._statuses[track]
        accumulator = self._accumulators[track]
        status.verdict = accumulator.provisional_result
        status.frame_scores = accumulator.best_frames
        status.image = accumulator.best_image
        if not status.is_settled:
            status.direction = track.direction
        elif accumulator.frame_count >= MIN_FRAME_COUNT:
            status.verdict = accumulator.compute_result()
            del self._accumulators[track]

    def _list_open_tracks(self) -> list[Track]:
        return [track for track, status in self._statuses.items() if not status.is_settled]

    def _find_settling_reason(self, track: Track, next_frame_time_s: float) -> str | None:
        accumulator = self._accumulators[track]
        is_watched_long = self._time_s - track.created_at_s >= DIRECTION_TIMEOUT_S
        if accumulator.is_confident and (track.direction != "still" or is_watched_long):
            return "the result is confident"
        if next_frame_time_s - accumulator.started_at_s > self._deadline_s:
            return "deadline_s expires"
        if track.state not in VISIBLE_STATES:
            return "the vehicle is out of view"
        return None

    def _settle_passage(self, track: Track, reason: str) -> Passage:
        status = self._statuses[track]
        passage = self._accumulators[track].create_passage(status.passage_id, track.direction)
        log.debug("%.2f s: track %d gives passage %s: %s", self._time_s, track.id, passage.id, reason)
        status.is_settled = True
        if passage.frame_count >= MIN_FRAME_COUNT:
            status.verdict = passage.verdict
            del self._accumulators[track]
        return passage

    def _update_records(self) -> None:
        """Record each vehicle that has arrived, stopped or been reported, and drop those that have left."""
        for track in self.tracker.get_tracks(TrackState.CONFIRMED):
            saved_at_s = self._stay_saved_at_s.get(track)
            status = self._statuses[track]
            if (
                saved_at_s is None
                or (track.is_stationary and track.last_moved_at_s > saved_at_s)
                or status.is_settled != self._stays[track].is_settled
            ):
                self._stays[track] = SavedStay.from_track(track, status.passage_id, status.is_settled)
                self._stay_saved_at_s[track] = self._time_s
        for track in [track for track in self._stays if track.state not in OCCUPYING_STATES]:
            del self._stays[track]
            self._stay_saved_at_s.pop(track, None)
        for track in [track for track in self._statuses if track.state is TrackState.REMOVED]:
            del self._statuses[track]
            self._accumulators.pop(track, None)
        # A lost track is kept for minutes, and its frames take megabytes. It is scored again if it returns.
        for track, status in self._statuses.items():
            if track.state is TrackState.LOST and status.is_settled:
                status.frame_scores = ()
                status.image = None
                self._accumulators.pop(track, None)

    def _needs_high_rate(self) -> bool:
        tracker = self.tracker
        tentative = tracker.get_tracks(TrackState.TENTATIVE)
        return (
            self._activity.needs_high_rate
            or any(track.state in VISIBLE_STATES for track in self._accumulators)
            or any(track.hit_count < tracker.config.min_hit_count for track in tentative)
            or any(not track.is_stationary for track in tentative + tracker.get_tracks(*VISIBLE_STATES))
            or bool(tracker.get_tracks(TrackState.COASTING))
        )
