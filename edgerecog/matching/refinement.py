"""Rescore the candidates of a close call with more evidence than one plate view gives.

The steps are the other crop hypotheses, the two tail-light views, and two more alignments of the plate
view. The scores stay on the scale of `Matcher.match`, so refined and unrefined frames can be averaged.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from edgerecog.arrays import Float32Array
from edgerecog.features.views import View, has_tail_lights, unpack_view
from edgerecog.matching.comparator import Comparator, VehicleQuery
from edgerecog.matching.matcher import (
    COHORT_ID,
    CandidateSet,
    MatchResult,
    compute_score_offsets,
)
from edgerecog.matching.znorm import FINAL_SCORE, get_znorm_offsets

# The tail-light views cost as much as the first match, and rarely overturn a larger lead of the top label.
MAX_TAIL_LIGHT_GAP = 0.06
# The weights of the body and lights views. They are higher if the plate's position is uncertain.
TAIL_LIGHT_WEIGHTS = (0.33, 0.1)
UNCERTAIN_PLATE_TAIL_LIGHT_WEIGHTS = (0.55, 0.2)
MIN_TAIL_LIGHT_CANDIDATES = 3  # With fewer, their median does not estimate a view's baseline.

# The gallery entries that are aligned again: the best few that are this close to the top score.
MAX_REALIGNED_CANDIDATES = 3
MAX_REALIGNED_DEFICIT = 0.06
REVERSE_WEIGHT = 0.35
FLIPPED_WEIGHT = 0.22
# An alignment can fail, and an oblique view may not match its mirror image, so their loss is bounded.
MAX_REALIGNMENT_LOSS = 0.1


def refine_match(query: VehicleQuery, matches: Sequence[MatchResult], best_index: int) -> MatchResult:
    """Combine `matches`, one for each of `query.hypotheses`, and rescore their best candidates.

    The result's poses refer to the hypothesis at `best_index`.
    """
    plate = query.hypotheses[best_index]
    match = matches[best_index]
    for other in matches:
        if other is not matches[best_index]:
            match = _merge_hypothesis(match, other, plate)

    scores = match.scores
    is_plate_uncertain = len(matches) > 1
    if (is_plate_uncertain or _compute_label_gap(match) < MAX_TAIL_LIGHT_GAP) and query.tail_lights:
        weights = UNCERTAIN_PLATE_TAIL_LIGHT_WEIGHTS if is_plate_uncertain else TAIL_LIGHT_WEIGHTS
        scores = scores + _compute_tail_light_corrections(match, query.tail_lights, weights)
    scores = scores + _compute_realignment_corrections(match, scores, plate)
    return replace(match, scores=scores)


def _compute_label_gap(match: MatchResult) -> float:
    """Return the top label's score minus the best score of any other label or of the cohort."""
    label_ids = match.candidates.label_ids
    top_row = np.where(label_ids == COHORT_ID, -np.inf, match.scores).argmax()
    return float(match.scores[top_row] - match.scores[label_ids != label_ids[top_row]].max())


def _add_candidates(match: MatchResult, candidates: CandidateSet, plate: Comparator) -> MatchResult:
    """Return `match` with those of `candidates` that it lacks, scored by their plate views."""
    added = candidates[np.flatnonzero(~(candidates.ids[:, None] == match.candidates.ids).any(1))]
    if not len(added):
        return match
    descriptors = added.descriptors
    poses = plate.align_references(descriptors)
    offsets = compute_score_offsets(descriptors, added.similarities)[FINAL_SCORE]
    scores = plate.compute_scores(descriptors, poses, match.tuning) + offsets
    return replace(
        match,
        candidates=match.candidates.concatenate(added),
        poses=match.poses.concatenate(poses),
        scores=np.concatenate([match.scores, scores]),
    )


def _merge_hypothesis(match: MatchResult, other: MatchResult, plate: Comparator) -> MatchResult:
    """Give each candidate the higher of its scores in `match` and `other`, and add the best of `other`."""
    competitive_rows = np.flatnonzero(other.scores > median(match.scores.tolist()))
    match = _add_candidates(match, other.candidates[competitive_rows], plate)
    is_same = match.candidates.ids[:, None] == other.candidates.ids
    other_scores = np.where(is_same, other.scores, np.float32(-np.inf)).max(1)
    return replace(match, scores=np.maximum(match.scores, other_scores))


def _compute_tail_light_corrections(
    match: MatchResult, comparators: Sequence[Comparator], weights: Sequence[float]
) -> Float32Array:
    """Return what the body and lights views add to each score. It is 0 for a candidate that lacks them.

    A correction is the weighted difference between the view's score and the plate view's, minus the median
    difference. The median removes the query's own bias in that view, since most candidates are non-mated.
    """
    corrections = np.zeros_like(match.scores)
    records = match.gather_records()
    rows = np.flatnonzero(has_tail_lights(records))
    if len(rows) < MIN_TAIL_LIGHT_CANDIDATES:
        return corrections
    records = records[rows]
    for view, comparator, weight in zip((View.BODY, View.LIGHTS), comparators, weights, strict=True):
        descriptors = unpack_view(records, view)
        poses = comparator.align_references(descriptors)
        view_scores = comparator.compute_scores(descriptors, poses, match.tuning)
        differences = view_scores - get_znorm_offsets(descriptors)[FINAL_SCORE] - match.scores[rows]
        corrections[rows] += weight * (differences - median(differences.tolist()))
    return corrections


def _compute_realignment_corrections(
    match: MatchResult, scores: Float32Array, plate: Comparator
) -> Float32Array:
    """Return what the reverse and flipped alignments add to the gallery entries with the highest `scores`."""
    ranking = np.argsort(-scores, kind="stable")
    rows = ranking[match.candidates.label_ids[ranking] != COHORT_ID][:MAX_REALIGNED_CANDIDATES]
    rows = rows[scores[rows] >= scores[rows[0]] - MAX_REALIGNED_DEFICIT]
    descriptors = match.candidates.descriptors[rows]
    poses = match.poses[rows]
    offsets = compute_score_offsets(descriptors, match.candidates.similarities[rows])[FINAL_SCORE]
    corrections = np.zeros_like(scores)
    for compute_scores, weight in (
        (plate.compute_reverse_scores, REVERSE_WEIGHT),
        (plate.compute_flipped_scores, FLIPPED_WEIGHT),
    ):
        differences = compute_scores(descriptors, poses, match.tuning) + offsets - match.scores[rows]
        corrections[rows] += weight * np.maximum(differences, -MAX_REALIGNMENT_LOSS)
    return corrections
