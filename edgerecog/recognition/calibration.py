"""Convert match scores to probabilities, and to the threshold between "recognized" and "unknown".

Raw scores vary with the query image, so a label is judged by its margin over the best other scores.
tools/training/calibrate.py fits the constants, and docs/accuracy.md reports how well they hold.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edgerecog.parameters import load_parameters

NON_MATED_COUNT = 6
# These bounds keep `math.exp` from underflowing or overflowing.
MIN_LOG_ODDS = -50
MAX_LOG_ODDS = 500


def list_non_mated_scores(label_scores: Mapping[str, float], cohort_scores: Sequence[float]) -> list[float]:
    """Return the `NON_MATED_COUNT` highest scores among the cohort and the other labels, best first."""
    other_scores = sorted(label_scores.values())[:-1]
    return sorted([*other_scores, *cohort_scores], reverse=True)[:NON_MATED_COUNT]


def compute_margins(label_scores: Mapping[str, float], cohort_scores: Sequence[float]) -> dict[str, float]:
    """Return each label's score minus the mean of `list_non_mated_scores`, in descending order."""
    ranking = sorted(label_scores.items(), key=lambda item: (-item[1], item[0]))
    non_mated_scores = list_non_mated_scores(label_scores, cohort_scores)
    baseline = sum(non_mated_scores) / max(len(non_mated_scores), 1)
    return {label: score - baseline for label, score in ranking}


class MatchContext(NamedTuple):
    """The signals that predict how high an impostor's margin can be.

    Attributes:
        runner_up_margin: The margin of the best non-mated score. It is high among look-alike models.
        similarity: The top label's histogram similarity. A shared viewpoint and background raise it.
        front_fraction: The fraction of similar cohort entries without tail lights. The models of one make
            share a front more often than a rear.
        log_hypothesis_count: Each crop hypothesis is another opportunity for a false match.
    """

    runner_up_margin: float
    similarity: float
    front_fraction: float
    log_hypothesis_count: float


@dataclass(frozen=True)
class Calibration:
    """An exponential model of impostor margins, and a logistic model of correct matches.

    Both apply to the adjusted margin, which is the margin minus a linear function of the `MatchContext`.
    With n the effective comparison count, an impostor's adjusted margin exceeds t with probability
    n · exp(`tail_slope` · (`tail_offset` − t)). A label's odds against "none of the labels" are
    exp(`odds_slope` · (adjusted margin − `odds_offset`)) / n, if half of all vehicles are impostors.

    Each gallery entry is another opportunity for a false match. Beyond about `saturation_size`
    entries the non-mated scores rise as fast as the top score, so n saturates.
    """

    saturation_size: float
    tail_offset: float
    tail_slope: float
    odds_offset: float
    odds_slope: float
    runner_up_margin_weight: float = 0.0
    similarity_weight: float = 0.0
    front_fraction_weight: float = 0.0
    log_hypothesis_count_weight: float = 0.0

    def compute_adjustment(self, context: MatchContext) -> float:
        """Return the amount to subtract from the margins of a query with this `context`."""
        return (
            self.runner_up_margin_weight * context.runner_up_margin
            + self.similarity_weight * context.similarity
            + self.front_fraction_weight * context.front_fraction
            + self.log_hypothesis_count_weight * context.log_hypothesis_count
        )

    def compute_comparison_count(self, entry_count: int) -> float:
        """Return the effective comparison count of a gallery with `entry_count` entries."""
        return entry_count / (entry_count + self.saturation_size)

    def compute_margin_threshold(self, false_accept_rate: float, comparison_count: float) -> float:
        """Return the adjusted margin that an impostor exceeds with probability `false_accept_rate`."""
        return self.tail_offset + math.log(comparison_count / false_accept_rate) / self.tail_slope

    def compute_probabilities(self, margins: Sequence[float], comparison_count: float) -> list[float]:
        """Return the probability that each adjusted margin's label is correct. The sum is at most 1."""
        log_odds = [self.odds_slope * (margin - self.odds_offset) for margin in margins]
        odds = [math.exp(min(max(value, MIN_LOG_ODDS), MAX_LOG_ODDS)) for value in log_odds]
        total = comparison_count + sum(odds)
        return [value / total for value in odds]


def get_calibration(cropped: bool) -> Calibration:
    """Return the calibration for whole photos, or for pre-cropped images if `cropped`.

    They differ because the cohort is rectified about its plates, and so scores lower against
    crops that were framed in another way.
    """
    return Calibration(**load_parameters().calibrations["crops" if cropped else "photos"])
