"""Recognize the labels that are marked as one particular vehicle, rather than as a make and model."""

from collections.abc import Sequence
from dataclasses import replace

from edgerecog.features.color import estimate_color
from edgerecog.gallery import Gallery
from edgerecog.recognition.extraction import VehicleFeatures
from edgerecog.recognition.identity import KnownVehicles
from edgerecog.recognition.scores import MAX_CANDIDATES, LabelScores, compute_verdict
from edgerecog.recognition.templates import extract_from_thumbnail
from edgerecog.recognition.verdict import Candidate, Verdict

VERIFIED_RANK_COUNT = 3  # A particular label is verified only if it is among this many best labels.
MAX_SAME_MODEL_GAP = 0.15  # Between the scores of a particular label and of the label of its model.


class ParticularLabels:
    """The particular labels of `gallery`. Raises `GalleryError` if one of their thumbnails is unreadable."""

    def __init__(self, gallery: Gallery) -> None:
        self._entry_count = len(gallery)
        self._vehicle_by_label = {}
        for label in gallery.particular_labels:
            templates = replace(gallery.select_entries(gallery.find_indices([label])), tuning={})
            colors = [estimate_color(extract_from_thumbnail(entry).crop) for entry in templates.entries]
            self._vehicle_by_label[label] = KnownVehicles(templates, colors)

    def compute_verdict(
        self, scores: LabelScores, frames: Sequence[VehicleFeatures], false_accept_rate: float
    ) -> Verdict:
        """Return the particular label that `frames` verify as, or else the verdict among the other labels.

        A particular label that is not verified is no candidate, so it does not make its own model ambiguous.
        If it leads every model by far, it counts as a non-mated score, so that none wins in its place.
        """
        ranking = sorted(scores.labels, key=lambda label: (-scores.labels[label], label))
        model_scores = {
            label: scores.labels[label] for label in ranking if label not in self._vehicle_by_label
        }
        max_same_model_score = max(model_scores.values(), default=0.0) + MAX_SAME_MODEL_GAP
        leading_scores = [score for score in scores.labels.values() if score > max_same_model_score]
        non_mated_scores = sorted([*scores.cohort_scores, *leading_scores], reverse=True)
        scores = replace(scores, labels=model_scores, cohort_scores=non_mated_scores)
        verdict = compute_verdict(scores, self._entry_count, false_accept_rate)
        comparisons = [
            self._vehicle_by_label[label].compare_frames(frames)
            for label in ranking[:VERIFIED_RANK_COUNT]
            if label in self._vehicle_by_label
        ]
        best = max(comparisons, key=lambda comparison: comparison.evidence, default=None)
        if best is None or best.result != "match":
            return verdict
        others = [Candidate(other.label, other.confidence * (1 - best.score)) for other in verdict.candidates]
        candidates = (Candidate(best.label, best.score), *others)[:MAX_CANDIDATES]
        return Verdict("recognized", best.label, best.score, candidates, particular=True)
