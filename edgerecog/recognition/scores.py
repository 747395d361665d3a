"""Per-label scores, their fusion over frames, and the decision rule."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from edgerecog.matching.matcher import COHORT_ID, MatchResult
from edgerecog.recognition.calibration import (
    MatchContext,
    compute_margins,
    get_calibration,
    list_non_mated_scores,
)
from edgerecog.recognition.verdict import Candidate, Verdict

MAX_CANDIDATES = 5
# The top label's minimum fraction of all labels' probability. Below it, similar labels are ambiguous.
MIN_PROBABILITY_FRACTION = 0.6
# A clear result has this margin, and this gap to the runner-up. Any other is refined.
MIN_CLEAR_MARGIN = 0.16
MIN_CLEAR_GAP = 0.1


@dataclass(frozen=True, eq=False)
class LabelScores:
    """The scores of one query, or their mean over several frames.

    Attributes:
        labels: The best score of each label that reached the last stage. For one query, best first.
        cohort_scores: The scores of the cohort entries that reached the last stage, best first.
        hypothesis_count: How many crops were matched. Each is another opportunity for a false match.
        cropped: Whether the gallery holds pre-cropped images, which selects the calibration.
        similarities: The histogram similarity of each label's best entry.
        rear_fraction: As in `MatchResult`.
    """

    labels: Mapping[str, float]
    cohort_scores: Sequence[float]
    hypothesis_count: int = 1
    cropped: bool = False
    similarities: Mapping[str, float] = field(default_factory=dict)
    rear_fraction: float = 1.0

    @classmethod
    def from_match(cls, match: MatchResult, hypothesis_count: int = 1) -> "LabelScores":
        """Reduce the per-entry scores of `match` to the maximum for each label."""
        label_scores: dict[str, float] = {}
        cohort_scores: list[float] = []
        similarities: dict[str, float] = {}
        columns = match.scores.tolist(), match.entry_indices.tolist(), match.candidates.similarities.tolist()
        for score, entry_index, similarity in sorted(zip(*columns, strict=True), reverse=True):
            if entry_index == COHORT_ID:
                cohort_scores.append(score)
            else:
                label = match.gallery.entries[entry_index].label
                label_scores.setdefault(label, score)
                similarities.setdefault(label, similarity)
        cropped = match.gallery.cropped
        return cls(label_scores, cohort_scores, hypothesis_count, cropped, similarities, match.rear_fraction)

    @classmethod
    def average(cls, frames: Sequence["LabelScores"]) -> "LabelScores":
        """Return the mean over `frames`, by label and by cohort rank.

        A label that is missing from a frame gets that frame's lowest score.
        """
        min_scores = [min([*frame.labels.values(), *frame.cohort_scores]) for frame in frames]
        labels = {label for frame in frames for label in frame.labels}
        label_scores = {
            label: fmean(
                frame.labels.get(label, min_score)
                for frame, min_score in zip(frames, min_scores, strict=True)
            )
            for label in labels
        }
        scores_by_rank = zip(*(frame.cohort_scores for frame in frames), strict=False)
        cohort_scores = [fmean(scores) for scores in scores_by_rank]
        hypothesis_count = max(frame.hypothesis_count for frame in frames)
        similarities = {
            label: fmean(frame.similarities[label] for frame in frames if label in frame.similarities)
            for label in {label for frame in frames for label in frame.similarities}
        }
        rear_fraction = fmean(frame.rear_fraction for frame in frames)
        return cls(
            label_scores, cohort_scores, hypothesis_count, frames[0].cropped, similarities, rear_fraction
        )

    def compute_context(self) -> MatchContext:
        """Return the context of the top label. There must be at least one label."""
        top_label = max(self.labels, key=self.labels.__getitem__)
        non_mated_scores = list_non_mated_scores(self.labels, self.cohort_scores) or [0.0]
        return MatchContext(
            runner_up_margin=non_mated_scores[0] - fmean(non_mated_scores),
            similarity=self.similarities.get(top_label, 0.0),
            front_fraction=1 - self.rear_fraction,
            log_hypothesis_count=math.log(self.hypothesis_count),
        )

    def compute_adjusted_margins(self) -> dict[str, float]:
        """Return each label's margin minus the calibration's adjustment, in descending order."""
        adjustment = get_calibration(self.cropped).compute_adjustment(self.compute_context())
        margins = compute_margins(self.labels, self.cohort_scores)
        return {label: margin - adjustment for label, margin in margins.items()}

    def is_clear(self) -> bool:
        """Return whether the top label leads by so much that more evidence would not change the verdict."""
        if not self.labels:
            return True
        top_score = max(self.labels.values())
        non_mated_scores = list_non_mated_scores(self.labels, self.cohort_scores)
        has_clear_margin = top_score - fmean(non_mated_scores) >= MIN_CLEAR_MARGIN
        return has_clear_margin and top_score - non_mated_scores[0] >= MIN_CLEAR_GAP


def compute_verdict(scores: LabelScores, entry_count: int, false_accept_rate: float) -> Verdict:
    """Decide between "recognized" and "unknown" for a gallery of `entry_count` entries.

    The top label is accepted if its adjusted margin reaches the threshold for `false_accept_rate`, and it
    holds `MIN_PROBABILITY_FRACTION` of the probability of all labels. The verdict has no boxes.
    """
    if not scores.labels:
        return Verdict("unknown")
    calibration = get_calibration(scores.cropped)
    margins = scores.compute_adjusted_margins()
    comparison_count = calibration.compute_comparison_count(entry_count)
    probabilities = calibration.compute_probabilities(list(margins.values()), comparison_count)
    candidates = tuple(
        Candidate(label, probability) for label, probability in zip(margins, probabilities, strict=True)
    )[:MAX_CANDIDATES]

    best = candidates[0]
    threshold = calibration.compute_margin_threshold(false_accept_rate, comparison_count)
    is_unambiguous = best.confidence >= MIN_PROBABILITY_FRACTION * sum(probabilities)
    if margins[best.label] >= threshold and is_unambiguous:
        return Verdict("recognized", best.label, best.confidence, candidates)
    return Verdict("unknown", None, best.confidence, candidates)
