"""The recognizer: features in, scores and a verdict out.

Photos, video frames, evaluation and the gallery audit are all scored by `Recognizer.match_query`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgerecog.arrays import BgrImage
from edgerecog.config.defaults import DEFAULT_FALSE_ACCEPT_RATE
from edgerecog.detection.plate_detector import PlateDetector, get_thread_detector
from edgerecog.detection.rear_detector import analyze_rear
from edgerecog.features.color import estimate_mean_color
from edgerecog.features.rectification import CROP_PLATE_SCALE_PX
from edgerecog.gallery import Gallery
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.matching.comparator import VehicleQuery
from edgerecog.matching.matcher import Matcher, MatchResult
from edgerecog.matching.refinement import refine_match
from edgerecog.profiling import time_stage
from edgerecog.recognition.extraction import (
    VehicleFeatures,
    extract_features,
    extract_hypotheses,
    extract_tail_light_views,
    validate_image,
)
from edgerecog.recognition.migration import migrate_gallery
from edgerecog.recognition.particular import ParticularLabels
from edgerecog.recognition.scores import LabelScores, compute_verdict
from edgerecog.recognition.verdict import Verdict


@dataclass(frozen=True, eq=False)
class HypothesisMatch:
    """The crop hypothesis that matches best: its index, its match result and its scores by label."""

    hypothesis_index: int
    match: MatchResult
    scores: LabelScores


@dataclass(frozen=True, eq=False)
class ImageResult:
    """The verdict on one image, with the intermediate results that explain it.

    `match` belongs to `features.hypotheses[hypothesis_index]`. `features` and `match` are None
    if the image shows no vehicle.
    """

    verdict: Verdict
    features: VehicleFeatures | None = None
    hypothesis_index: int = 0
    match: MatchResult | None = None


@dataclass(frozen=True, eq=False)
class FrameScores:
    """The scores of one vehicle in one video frame.

    `detection`, `features` and `match` belong to the crop hypothesis that matched best.
    `quality`, from 0 to 1, ranks the frames of a passage.
    """

    detection: PlateDetection
    scores: LabelScores
    quality: float
    features: VehicleFeatures
    match: MatchResult


class Recognizer:
    """Identifies the make and model of a vehicle among the labels of `gallery`. Threads may share it.

    `false_accept_rate` is the fraction of vehicles outside the gallery that may be "recognized".
    """

    def __init__(self, gallery: Gallery, false_accept_rate: float = DEFAULT_FALSE_ACCEPT_RATE) -> None:
        if not 0 < false_accept_rate < 1:
            raise ValueError(f"false_accept_rate must be between 0 and 1, got {false_accept_rate}")
        self.gallery = migrate_gallery(gallery)
        self.false_accept_rate = false_accept_rate
        self.matcher = Matcher(self.gallery)
        self._particular_labels = ParticularLabels(self.gallery)
        get_thread_detector()  # Report an invalid model file now, and not at the first image.

    @property
    def detector(self) -> PlateDetector:
        """The calling thread's plate detector."""
        return get_thread_detector()

    def recognize(self, picture: BgrImage, cropped: bool = False) -> Verdict:
        """Return the verdict on the nearest vehicle in `picture`, a uint8 BGR or grayscale array.

        Set `cropped` if it is already a crop of the vehicle. Raises `PhotoError` for any other array.
        """
        return self.analyze_image(picture, cropped).verdict

    def analyze_image(self, image: BgrImage, cropped: bool = False) -> ImageResult:
        """Return the verdict of `recognize`, with the features and the match result behind it."""
        image = validate_image(image)
        features = extract_features(image, self.detector, cropped)
        if features is None:
            return ImageResult(Verdict("no_vehicle"))
        best = self.match_query(create_query(image, features, cropped))
        best_features = features.hypotheses[best.hypothesis_index]
        plate_box = best_features.detection.visible_plate_box if best_features.detection else None
        verdict = self._particular_labels.compute_verdict(
            best.scores, [best_features], self.false_accept_rate
        )
        color = estimate_mean_color([hypothesis.crop for hypothesis in features.hypotheses]).name
        verdict = replace(verdict, box=best_features.box, plate=plate_box, color=color)
        return ImageResult(verdict, features, best.hypothesis_index, best.match)

    def classify_query(self, query: VehicleQuery) -> Verdict:
        """Return the verdict on a vehicle whose descriptors are already extracted. It has no boxes."""
        return compute_verdict(self.match_query(query).scores, len(self.gallery), self.false_accept_rate)

    def score_frame(self, image: BgrImage, detection: PlateDetection) -> FrameScores:
        """Score the vehicle at `detection`, which comes from the plate detector or from `propose_rears`."""
        plate_hypotheses = (
            analyze_rear(image, detection).plate_hypotheses if detection.is_virtual else [detection]
        )
        features = extract_hypotheses(image, plate_hypotheses)
        best = self.match_query(create_query(image, features))
        best_features = features.hypotheses[best.hypothesis_index]
        relative_resolution = min(detection.scale_px / CROP_PLATE_SCALE_PX, 1)
        quality = detection.score * best_features.crop.valid_fraction * relative_resolution
        return FrameScores(
            plate_hypotheses[best.hypothesis_index], best.scores, quality, best_features, best.match
        )

    def fuse_scores(self, frames: Sequence[FrameScores], strictness: float = 1.0) -> Verdict:
        """Return the verdict on the mean scores of one vehicle's `frames`, with the best frame's boxes.

        The false accept rate is divided by `strictness`.
        """
        scores = LabelScores.average([frame.scores for frame in frames])
        ranked_frames = sorted(frames, key=lambda frame: -frame.quality)
        features = [frame.features for frame in ranked_frames]
        verdict = self._particular_labels.compute_verdict(
            scores, features, self.false_accept_rate / strictness
        )
        detection = ranked_frames[0].detection
        color = estimate_mean_color([frame_features.crop for frame_features in features]).name
        return replace(verdict, box=detection.vehicle_box, plate=detection.visible_plate_box, color=color)

    def match_query(self, query: VehicleQuery, excluded_index: int | None = None) -> HypothesisMatch:
        """Match the plate views of `query`, and refine the best result unless it is clear.

        The gallery entry at `excluded_index` is skipped, for leave-one-out tests.
        """
        matches = [self.matcher.match(comparator, excluded_index) for comparator in query.hypotheses]
        best_index = max(range(len(matches)), key=lambda index: matches[index].scores.max())
        match = matches[best_index]
        scores = LabelScores.from_match(match, len(matches))
        if not scores.is_clear():
            with time_stage("refine"):
                match = refine_match(query, matches, best_index)
            scores = LabelScores.from_match(match, len(matches))
        return HypothesisMatch(best_index, match, scores)


def create_query(image: BgrImage, features: VehicleFeatures, cropped: bool = False) -> VehicleQuery:
    """Return the query for the vehicle that has `features` in `image`. It may read `image` later."""
    plate_views = [hypothesis.descriptor for hypothesis in features.hypotheses]
    return VehicleQuery(plate_views, lambda: extract_tail_light_views(image, features, cropped))
