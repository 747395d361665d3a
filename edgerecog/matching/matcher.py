"""Match a plate view against a gallery in three stages: PGH shortlist, alignment, and reranking by LHD′."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgerecog.arrays import Float32Array, Int32Array, UInt8Array
from edgerecog.features.views import has_tail_lights
from edgerecog.gallery import Gallery
from edgerecog.kernels.layout import DESCRIPTOR_BYTES
from edgerecog.matching.alignment import Poses
from edgerecog.matching.cohort import load_cohort
from edgerecog.matching.comparator import Comparator
from edgerecog.matching.scoring import Tuning
from edgerecog.matching.shortlist import Shortlist
from edgerecog.matching.znorm import ALIGNMENT_SCORE, FINAL_SCORE, GRID_SCORE, get_znorm_offsets
from edgerecog.profiling import time_stage


@dataclass(frozen=True)
class StageLimits:
    """How many candidates enter a stage. Cohort entries fill the remainder of `max_total`."""

    max_gallery_entries: int
    max_per_label: int
    max_total: int


# The limits are constants, so that a result never depends on load or CPU speed.
SHORTLIST_STAGE = StageLimits(max_gallery_entries=128, max_per_label=128, max_total=152)
ALIGNMENT_STAGE = StageLimits(max_gallery_entries=20, max_per_label=4, max_total=24)
# This admits at least five labels, so that a verdict can list five candidates.
RERANK_STAGE = StageLimits(max_gallery_entries=10, max_per_label=2, max_total=14)
DEFAULT_STAGES = (SHORTLIST_STAGE, ALIGNMENT_STAGE, RERANK_STAGE)
MAX_COHORT_CANDIDATES = 40
COHORT_ID = -1  # The entry index and the label ID of every cohort entry.

# The weight of the histogram similarity in the grid, alignment and final scores. It needs no alignment,
# so its errors differ from theirs.
SIMILARITY_WEIGHTS = np.array([[0.13], [0.08], [0.08]], np.float32)


@dataclass(frozen=True, eq=False)
class CandidateSet:
    """N gallery and cohort entries.

    Attributes:
        ids: (N,) the index of a gallery entry, or the bitwise complement of a cohort entry's index.
        label_ids: (N,) indices into the gallery's labels, or `COHORT_ID`.
        descriptors: (N, DESCRIPTOR_BYTES), their plate views.
        similarities: (N,) histogram similarities to the query.
    """

    ids: Int32Array
    label_ids: Int32Array
    descriptors: UInt8Array
    similarities: Float32Array

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: NDArray[np.integer]) -> "CandidateSet":
        return CandidateSet(
            self.ids[rows], self.label_ids[rows], self.descriptors[rows], self.similarities[rows]
        )

    def concatenate(self, other: "CandidateSet") -> "CandidateSet":
        """Return these candidates followed by those of `other`."""
        return CandidateSet(
            np.concatenate([self.ids, other.ids]),
            np.concatenate([self.label_ids, other.label_ids]),
            np.concatenate([self.descriptors, other.descriptors]),
            np.concatenate([self.similarities, other.similarities]),
        )


@dataclass(frozen=True, eq=False)
class MatchResult:
    """The N candidates of the last stage, in no particular order.

    Attributes:
        gallery: The gallery that was searched.
        tuning: The parameters that the scores were computed with.
        candidates: The N candidates.
        poses: Their alignments to the query's plate view.
        scores: (N,) final scores. Higher is more similar.
        rear_fraction: The fraction of the cohort's shortlisted entries that show tail lights.
    """

    gallery: Gallery
    tuning: Tuning
    candidates: CandidateSet
    poses: Poses
    scores: Float32Array
    rear_fraction: float

    @property
    def entry_indices(self) -> Int32Array:
        """(N,) indices into `gallery`, or `COHORT_ID`."""
        return np.maximum(self.candidates.ids, COHORT_ID)

    def gather_records(self) -> UInt8Array:
        """Return the candidates' packed views, of shape (N, PACKED_VIEWS_BYTES)."""
        cohort_records = load_cohort().descriptors
        ids = self.candidates.ids.tolist()
        return np.array([self.gallery.descriptors[i] if i >= 0 else cohort_records[~i] for i in ids])


class Matcher:
    """Matches queries against `gallery`.

    Cohort entries compete in every stage, so that even a gallery of one label has non-mated scores.
    """

    def __init__(
        self, gallery: Gallery, stages: tuple[StageLimits, StageLimits, StageLimits] = DEFAULT_STAGES
    ) -> None:
        self.gallery = gallery
        self.tuning = Tuning.from_gallery(gallery)
        self._shortlist_limits, self._alignment_limits, self._rerank_limits = stages
        id_by_label = {label: label_id for label_id, label in enumerate(gallery.labels)}
        self._label_ids = np.array([id_by_label[entry.label] for entry in gallery.entries], np.int32)
        self._plate_views = gallery.descriptors[:, :DESCRIPTOR_BYTES]

        cohort = load_cohort()
        self._cohort_plate_views = cohort.descriptors[:, :DESCRIPTOR_BYTES]
        self._is_cohort_rear = has_tail_lights(cohort.descriptors)
        histogram_sum = gallery.histograms.sum(0, np.uint32) + cohort.histograms.sum(0, np.uint32)
        histogram_count = len(gallery) + len(cohort.histograms)
        mean_histogram = np.rint(histogram_sum / histogram_count).astype(np.uint8)
        self._gallery_shortlist = Shortlist(gallery.histograms, mean_histogram)
        self._cohort_shortlist = Shortlist(cohort.histograms, mean_histogram)

    def match(self, comparator: Comparator, excluded_index: int | None = None) -> MatchResult:
        """Run all stages. The gallery entry at `excluded_index` is skipped, for leave-one-out tests."""
        with time_stage("fields"):
            histogram = comparator.query.histogram
        with time_stage("shortlist"):
            shortlist, rear_fraction = self._build_shortlist(histogram, excluded_index)
            offsets = compute_score_offsets(shortlist.descriptors, shortlist.similarities)
        with time_stage("align"):
            grid_scores = comparator.compute_grid_scores(shortlist.descriptors) + offsets[GRID_SCORE]
            rows = select_top_candidates(grid_scores, shortlist.label_ids, self._alignment_limits)
            poses = comparator.align_references(shortlist.descriptors[rows])
            alignment_scores = poses.scores + offsets[ALIGNMENT_SCORE, rows]
            selected = select_top_candidates(alignment_scores, shortlist.label_ids[rows], self._rerank_limits)
            rows = rows[selected]
            poses = poses[selected]
        with time_stage("LHD′"):
            candidates = shortlist[rows]
            scores = comparator.compute_scores(candidates.descriptors, poses, self.tuning)
            scores += offsets[FINAL_SCORE, rows]
        return MatchResult(self.gallery, self.tuning, candidates, poses, scores, rear_fraction)

    def _build_shortlist(
        self, histogram: UInt8Array, excluded_index: int | None
    ) -> tuple[CandidateSet, float]:
        """Return the entries whose histograms are most similar to `histogram`, and the `rear_fraction`."""
        limits = self._shortlist_limits
        indices, similarities = self._gallery_shortlist.find_most_similar(
            histogram, limits.max_gallery_entries, excluded_index
        )
        entries = CandidateSet(indices, self._label_ids[indices], self._plate_views[indices], similarities)

        cohort_count = min(limits.max_total - len(entries), MAX_COHORT_CANDIDATES)
        indices, similarities = self._cohort_shortlist.find_most_similar(histogram, cohort_count)
        label_ids = np.full(len(indices), COHORT_ID, np.int32)
        cohort_entries = CandidateSet(~indices, label_ids, self._cohort_plate_views[indices], similarities)
        rear_fraction = np.count_nonzero(self._is_cohort_rear[indices]) / len(indices)
        return entries.concatenate(cohort_entries), rear_fraction


def compute_score_offsets(descriptors: UInt8Array, similarities: Float32Array) -> Float32Array:
    """Return the weighted histogram similarity minus the Z-norm offset, of shape (3 stages, N)."""
    return SIMILARITY_WEIGHTS * similarities - get_znorm_offsets(descriptors)


def select_top_candidates(scores: Float32Array, label_ids: Int32Array, limits: StageLimits) -> Int32Array:
    """Return the indices of the next stage's candidates: gallery entries, then cohort entries.

    Each part is in descending order of score, and stays within `limits`.
    """
    ranking = np.argsort(-scores, kind="stable")
    is_cohort = label_ids[ranking] == COHORT_ID
    gallery_ranking = ranking[~is_cohort]

    selected: list[int] = []
    count_by_label: dict[int, int] = {}
    for index, label_id in zip(gallery_ranking.tolist(), label_ids[gallery_ranking].tolist(), strict=True):
        count_by_label[label_id] = count_by_label.get(label_id, 0) + 1
        if count_by_label[label_id] <= limits.max_per_label:
            selected.append(index)
            if len(selected) == limits.max_gallery_entries:
                break

    cohort_count = limits.max_total - len(selected)
    return np.array(selected + ranking[is_cohort][:cohort_count].tolist(), np.int32)
