"""Accumulates the per-frame scores of one vehicle into one recognition result."""

from dataclasses import dataclass, replace

from edgerecog.arrays import BgrImage
from edgerecog.capture.frame import Frame
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.recognition.recognizer import FrameScores, Recognizer
from edgerecog.recognition.verdict import Verdict
from edgerecog.tracking.geometry import Direction
from edgerecog.tracking.track import Observation

MAX_FRAME_COUNT = 5  # More add little, since the frames of one passage are highly correlated.
MIN_FRAME_COUNT = 3  # For an early result, so that no single frame decides.
# Testing after every frame multiplies the chances of a false accept, so an early result needs a lower rate.
EARLY_STRICTNESS = 5.0
SCORING_INTERVAL_S = 0.09
PLATELESS_SCORING_INTERVAL_S = 0.19  # A frame without a plate costs several crop hypotheses.
REPLACEMENT_INTERVAL_S = 0.29  # Once `MAX_FRAME_COUNT` is reached, a frame can only replace a worse one.


@dataclass(frozen=True, slots=True)
class Passage:
    """One vehicle's stay in the lane, with its recognition result."""

    id: str
    verdict: Verdict
    direction: Direction
    frame_scores: tuple[FrameScores, ...]
    """The features and match results of the frames that `verdict` averages, best first."""
    unix_s: float
    """When the last scored frame was captured."""
    image: BgrImage
    """The best frame, not redacted. `verdict.box` and `detection` are in its coordinates."""
    position_s: float | None = None
    """The offset of `image` in its recording; None for a camera."""
    recording: str | None = None

    @property
    def best_frame(self) -> FrameScores:
        """The scores of `image`."""
        return self.frame_scores[0]

    @property
    def detection(self) -> PlateDetection:
        return self.best_frame.detection

    @property
    def frame_count(self) -> int:
        return len(self.frame_scores)


class ScoreAccumulator:
    """Keeps the best frames of one track. It keeps one recognizer, so that scores are comparable."""

    def __init__(self, recognizer: Recognizer, frame: Frame, observation: Observation) -> None:
        self.started_at_s = frame.time_s
        self.provisional_result = Verdict("unknown")
        """The result so far. It names a label only if `is_confident`."""
        self._recognizer = recognizer
        self._best: list[FrameScores] = []
        self._best_frame = frame
        self._rejected_anchor: PlateDetection | None = None
        self._score_frame(frame, observation)

    @property
    def frame_count(self) -> int:
        return len(self._best)

    @property
    def best_frames(self) -> tuple[FrameScores, ...]:
        """The scores of the frames so far, best first."""
        return tuple(self._best)

    @property
    def best_image(self) -> BgrImage:
        """The image of the first of `best_frames`, not redacted."""
        return self._best_frame.image

    @property
    def is_confident(self) -> bool:
        """Whether the evidence suffices for an early result."""
        return self.provisional_result.outcome == "recognized"

    def restart(self, frame: Frame, observation: Observation) -> None:
        """Discard the frames so far, which may show another vehicle, and score `frame`."""
        self._best = []
        self._score_frame(frame, observation)

    def add_frame(self, frame: Frame, observation: Observation) -> None:
        """Score the vehicle at `observation` in `frame`, unless that cannot improve the result."""
        interval_s = SCORING_INTERVAL_S if observation.plate else PLATELESS_SCORING_INTERVAL_S
        if self.frame_count == MAX_FRAME_COUNT:
            interval_s = REPLACEMENT_INTERVAL_S
        is_plate_hidden = (
            observation.plate is None
            and not self._best[0].detection.is_virtual
            and self.frame_count >= MIN_FRAME_COUNT
        )
        if frame.time_s - self._scored_at_s < interval_s or is_plate_hidden:
            return
        if observation.anchor is self._rejected_anchor:
            self._unix_s = frame.unix_s
            return
        self._score_frame(frame, observation)

    def compute_result(self) -> Verdict:
        """Return the result at the configured false accept rate."""
        return self._recognizer.fuse_scores(self._best)

    def create_passage(self, passage_id: str, direction: Direction) -> Passage:
        """Return the passage with the final result."""
        return Passage(
            id=passage_id,
            verdict=self.compute_result(),
            direction=direction,
            frame_scores=tuple(self._best),
            unix_s=self._unix_s,
            image=self._best_frame.image,
            position_s=self._best_frame.position_s,
            recording=self._best_frame.recording,
        )

    def _score_frame(self, frame: Frame, observation: Observation) -> None:
        self._scored_at_s = frame.time_s
        self._unix_s = frame.unix_s
        detection = observation.plate or replace(observation.anchor, is_virtual=True)
        scores = self._recognizer.score_frame(frame.image, detection)
        self._best = sorted([*self._best, scores], key=lambda kept: -kept.quality)[:MAX_FRAME_COUNT]
        if self._best[0] is scores:
            self._best_frame = replace(frame, image=frame.image.copy())
        if scores not in self._best:
            self._rejected_anchor = observation.anchor
            return
        result = self._recognizer.fuse_scores(self._best, EARLY_STRICTNESS)
        has_enough_frames = self.frame_count >= MIN_FRAME_COUNT
        self.provisional_result = (
            result if has_enough_frames else replace(result, outcome="unknown", label=None, particular=False)
        )
