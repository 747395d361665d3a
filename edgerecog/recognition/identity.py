"""Decide whether a query shows one particular vehicle, by a one-to-one comparison of lines and color.

tools/evaluation/verification.py measures the error rates, and shows how the thresholds were chosen.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

import numpy as np

from edgerecog.colors import Color
from edgerecog.features.color import ColorEstimate, average_colors, estimate_mean_color
from edgerecog.gallery import Gallery
from edgerecog.kernels.layout import DESCRIPTOR_BYTES
from edgerecog.matching.alignment import ALIGNER_BY_MIRRORING
from edgerecog.matching.comparator import Comparator, VehicleQuery
from edgerecog.matching.matcher import Matcher, StageLimits
from edgerecog.matching.refinement import refine_match
from edgerecog.matching.scoring import Tuning
from edgerecog.recognition.extraction import VehicleFeatures
from edgerecog.recognition.scores import LabelScores

# For the shortlist, alignment and reranking. The cohort's counts do not depend on the number of templates,
# so neither does a margin.
TEMPLATE_COUNTS = (64, 6, 3)
COHORT_COUNTS = (24, 8, 6)
MAX_FRAME_COUNT = 3

# Thresholds on the evidence, which is the margin over the cohort minus the color penalty.
MIN_MATCH_EVIDENCE = 0.07
MIN_STRONG_EVIDENCE = 0.16
MAX_MISMATCH_EVIDENCE = 0.04
# An owner's margin is lower in other light than that of its templates, such as at night after a day visit.
MAX_CROSS_LIGHTING_MISMATCH_EVIDENCE = 0.0
SCORE_SLOPE = 25.0  # Of the logistic function that maps the evidence to a score.
# The penalty rises linearly between these two distances of the color distributions.
COLOR_PENALTY_DISTANCES = (0.15, 0.55)
MAX_COLOR_PENALTY = 0.1
# Whatever the margin, there is no match above the first distance, and a mismatch from the second.
COLOR_VETO_DISTANCES = (0.5, 0.7)
# Any two unusually clean images, such as renderings, score higher with each other than with the cohort's
# photos. A query's score against its own mirror image reveals them: photos are almost always below this.
MAX_USUAL_SYMMETRY_SCORE = -0.4
EXCESS_SYMMETRY_WEIGHT = 1.2

IdentityReason = Literal["lines", "color", "lighting"]


def convert_evidence_to_score(evidence: float) -> float:
    """Return a number from 0 to 1 that is at least 0.5 for a match. It is not a calibrated probability."""
    return 1 / (1 + math.exp(SCORE_SLOPE * (MIN_MATCH_EVIDENCE - evidence)))


@dataclass(frozen=True)
class Comparison:
    """The result for the known vehicle that is most similar to the query.

    Attributes:
        label: That vehicle's label.
        margin: Its line score minus the cohort's mean.
        color_distance: From 0 to 1. It is 0 if either side has no reliable color.
        has_same_lighting: Whether one of its templates has a reliable color exactly if the query has.
    """

    label: str
    margin: float
    color_distance: float
    has_same_lighting: bool
    expected_color: Color | None

    @property
    def evidence(self) -> float:
        """The quantity that the thresholds apply to."""
        penalty = float(np.interp(self.color_distance, COLOR_PENALTY_DISTANCES, (0, MAX_COLOR_PENALTY)))
        if self.color_distance <= COLOR_VETO_DISTANCES[0]:
            return self.margin - penalty
        limits = (MIN_MATCH_EVIDENCE, MAX_MISMATCH_EVIDENCE)
        return min(self.margin - penalty, float(np.interp(self.color_distance, COLOR_VETO_DISTANCES, limits)))

    @property
    def score(self) -> float:
        """The evidence on a scale from 0 to 1."""
        return convert_evidence_to_score(self.evidence)

    @property
    def result(self) -> Literal["match", "mismatch", "inconclusive"]:
        """The decision."""
        if self.evidence >= MIN_MATCH_EVIDENCE:
            return "match"
        limit = MAX_MISMATCH_EVIDENCE if self.has_same_lighting else MAX_CROSS_LIGHTING_MISMATCH_EVIDENCE
        return "mismatch" if self.evidence <= limit else "inconclusive"

    @property
    def reason(self) -> IdentityReason | None:
        """Why the result is not a match."""
        if self.result == "match":
            return None
        if self.margin >= MIN_MATCH_EVIDENCE:
            return "color"
        return "lighting" if self.result == "inconclusive" and not self.has_same_lighting else "lines"

    @property
    def is_strong(self) -> bool:
        """Whether the match is certain enough for the query to become a template."""
        return self.evidence >= MIN_STRONG_EVIDENCE and self.color_distance <= COLOR_PENALTY_DISTANCES[0]


class KnownVehicles:
    """One vehicle for each label of the non-empty `gallery`. `colors` has one estimate for each entry."""

    def __init__(self, gallery: Gallery, colors: Sequence[ColorEstimate]) -> None:
        self._colors_by_label: dict[str, list[ColorEstimate]] = {label: [] for label in gallery.labels}
        for entry, color in zip(gallery.entries, colors, strict=True):
            self._colors_by_label[entry.label].append(color)
        shortlist, alignment, rerank = (
            StageLimits(template_count, template_count, min(len(gallery), template_count) + cohort_count)
            for template_count, cohort_count in zip(TEMPLATE_COUNTS, COHORT_COUNTS, strict=True)
        )
        self._matcher = Matcher(gallery, (shortlist, alignment, rerank))

    def compare_frames(self, frames: Sequence[VehicleFeatures]) -> Comparison:
        """Compare one vehicle's `frames`, best first. It stops at the first decisive result."""
        color = estimate_mean_color([features.crop for features in frames[:MAX_FRAME_COUNT]])
        frame_scores = []
        for features in frames[:MAX_FRAME_COUNT]:
            frame_scores.append(self._score_lines(features))
            comparison = self._select_best_vehicle(LabelScores.average(frame_scores), color)
            if comparison.is_strong or comparison.evidence <= MAX_CROSS_LIGHTING_MISMATCH_EVIDENCE:
                break
        return comparison

    def _score_lines(self, features: VehicleFeatures) -> LabelScores:
        """Score the plate views. The tail-light views are left empty, since a frame keeps only its crop."""
        plate_views = [hypothesis.descriptor for hypothesis in features.hypotheses]
        query = VehicleQuery(plate_views, lambda: np.zeros((2, DESCRIPTOR_BYTES), np.uint8))
        matches = [self._matcher.match(comparator) for comparator in query.hypotheses]
        best_index = int(np.argmax([match.scores.max() for match in matches]))
        scores = LabelScores.from_match(refine_match(query, matches, best_index))
        correction = EXCESS_SYMMETRY_WEIGHT * _compute_excess_symmetry(query.hypotheses[best_index])
        return replace(scores, labels={label: score - correction for label, score in scores.labels.items()})

    def _select_best_vehicle(self, scores: LabelScores, color: ColorEstimate) -> Comparison:
        baseline = fmean(scores.cohort_scores[: COHORT_COUNTS[-1]])
        comparisons = [
            _build_comparison(label, score - baseline, color, self._colors_by_label[label])
            for label, score in sorted(scores.labels.items())
        ]
        return max(comparisons, key=lambda comparison: comparison.evidence)


def _compute_excess_symmetry(comparator: Comparator) -> float:
    own = comparator.descriptor[None]
    poses = ALIGNER_BY_MIRRORING[True].align_descriptors(comparator.query, own)
    return max(0.0, float(comparator.compute_scores(own, poses, Tuning())[0]) - MAX_USUAL_SYMMETRY_SCORE)


def _build_comparison(
    label: str, margin: float, color: ColorEstimate, known_colors: Sequence[ColorEstimate]
) -> Comparison:
    reliable_colors = [known for known in known_colors if known.is_reliable]
    distances = [color.compute_distance(known) for known in reliable_colors if color.is_reliable]
    return Comparison(
        label,
        margin,
        color_distance=min(distances, default=0.0),
        has_same_lighting=any(known.is_reliable == color.is_reliable for known in known_colors),
        expected_color=average_colors(reliable_colors).name if reliable_colors else None,
    )
