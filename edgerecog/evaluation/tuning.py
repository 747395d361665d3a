"""Tune the matcher's parameters by simulated annealing, with cross-validation by label.

Section 3 of the LHD paper, cited in `edgerecog.matching.hausdorff`, chooses its parameters by annealing too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from edgerecog.arrays import Float32Array, UInt8Array
from edgerecog.errors import PhotoError
from edgerecog.evaluation.annealing import minimize_by_annealing
from edgerecog.evaluation.protocols import GalleryEvaluator, Sample, group_by_label
from edgerecog.features.views import View, unpack_view
from edgerecog.matching.alignment import Poses
from edgerecog.matching.comparator import Comparator
from edgerecog.matching.matcher import COHORT_ID
from edgerecog.matching.scoring import Tuning
from edgerecog.matching.znorm import get_znorm_offsets
from edgerecog.parallel import ProgressCallback, no_progress, parallel_map

BOUNDS = {
    "w": (20.0, 160.0),
    "wn": (0.0, 8.0),
    "np_px": (2.0, 9.0),
    "na_deg": (5.0, 40.0),
    "cap_px": (3.0, 8.0),
    "polarity_px": (0.0, 10.0),
    "mean_share": (0.0, 1.0),
    "field_share": (0.0, 1.5),
}
FOLD_COUNT = 3
MIN_LABELS = 2 * FOLD_COUNT
DEFAULT_STEPS = 150
MAX_QUERIES = 150  # More queries cost time, and barely improve a fit of eight parameters.
MAX_MATED_CANDIDATES = 4
LOSS_TEMPERATURE = 0.03  # A mated candidate whose margin is about this small counts as a partial error.


@dataclass(frozen=True, eq=False)
class TuningSample:
    """A query with its mated and its best non-mated candidates, aligned once for all parameter values.

    `candidate_labels` has one label for each of `poses`. It is None for a cohort entry.
    """

    label: str
    query_descriptor: UInt8Array
    descriptors: UInt8Array
    candidate_labels: list[str | None]
    poses: Poses

    def compute_scores(self, tuning: Tuning) -> Float32Array:
        """Return each candidate's score under `tuning`, before Z-normalization."""
        return tuning.compute_scores(self.query_descriptor, self.descriptors, self.poses)

    def exclude_labels(self, labels: set[str]) -> "TuningSample":
        """Return a copy without the candidates that have one of `labels`."""
        indices = np.flatnonzero([label not in labels for label in self.candidate_labels])
        candidate_labels = [self.candidate_labels[index] for index in indices]
        return replace(
            self,
            descriptors=self.descriptors[indices],
            candidate_labels=candidate_labels,
            poses=self.poses[indices],
        )


def build_tuning_samples(
    samples: Sequence[Sample], seed: int = 0, progress: ProgressCallback = no_progress
) -> list[TuningSample]:
    """Return tuning samples for a random subset, at most `MAX_QUERIES`, of the samples with a mated entry."""
    enrolled = [sample for sample in samples if sample.template]
    groups = group_by_label(enrolled)
    recognizer = GalleryEvaluator(enrolled).recognizer

    def build_tuning_sample(index: int) -> TuningSample:
        sample = enrolled[index]
        label = sample.label or ""
        comparator = Comparator(unpack_view(recognizer.gallery.descriptors[index], View.PLATE))
        match = recognizer.matcher.match(comparator, excluded_index=index)
        matched_labels = [
            None if entry_index == COHORT_ID else enrolled[entry_index].label
            for entry_index in match.entry_indices.tolist()
        ]
        non_mated_rows = [row for row, other_label in enumerate(matched_labels) if other_label != label]
        non_mated_descriptors = match.candidates.descriptors[non_mated_rows]

        # Take the samples that follow the query cyclically, so that each is used equally often.
        group = groups[label]
        position = group.index(sample)
        mated_samples = (group[position + 1 :] + group[:position])[:MAX_MATED_CANDIDATES]
        mated_descriptors = [
            unpack_view(mated.template.descriptor, View.PLATE) for mated in mated_samples if mated.template
        ]

        descriptors = np.vstack([*mated_descriptors, non_mated_descriptors])
        labels = [sample.label] * len(mated_descriptors) + [matched_labels[row] for row in non_mated_rows]
        poses = comparator.align_references(descriptors)
        return TuningSample(label, comparator.descriptor, descriptors, labels, poses)

    eligible = [index for index, sample in enumerate(enrolled) if len(groups.get(sample.label or "", ())) > 1]
    selected = sorted(np.random.default_rng(seed).permutation(eligible)[:MAX_QUERIES].tolist())
    return list(parallel_map(build_tuning_sample, selected, "Aligning", progress))


class TuningObjective:
    """Evaluates and optimizes matcher parameters on a fixed set of tuning samples."""

    def __init__(self, samples: Sequence[TuningSample]) -> None:
        # Each array has one element for each candidate of each sample.
        self._samples = samples
        self._is_mated = np.concatenate(
            [[label == sample.label for label in sample.candidate_labels] for sample in samples]
        )
        candidate_counts = [len(sample.candidate_labels) for sample in samples]
        self._sample_indices = np.repeat(np.arange(len(samples)), candidate_counts)
        self._znorm_offsets = np.concatenate(
            [get_znorm_offsets(sample.descriptors)[-1] for sample in samples]
        )
        self._default_non_mated_scores = self._compute_scores(Tuning())[~self._is_mated]

    def compute_margins_for(self, tuning: Tuning) -> Float32Array:
        """Return each mated candidate's score minus its query's best non-mated score, under `tuning`."""
        return self._compute_margins(self._compute_scores(tuning))

    def find_best_parameters(self, steps: int, seed: int) -> Tuning:
        """Anneal the parameters in `BOUNDS` for about `steps` evaluations, starting from the defaults."""

        def compute_error_rate(parameters: Mapping[str, float]) -> float:
            _, scores = self._fit_score_scale(parameters)
            return compute_loss(self._compute_margins(scores))

        best_parameters = minimize_by_annealing(compute_error_rate, asdict(Tuning()), BOUNDS, steps, seed)
        tuning, _ = self._fit_score_scale(best_parameters)
        return tuning

    def _compute_scores(self, tuning: Tuning) -> Float32Array:
        return np.concatenate([sample.compute_scores(tuning) for sample in self._samples])

    def _fit_score_scale(self, parameters: Mapping[str, float]) -> tuple[Tuning, Float32Array]:
        """Return the tuning for `parameters`, and its scores.

        Its gain and offset give the non-mated scores the mean and standard deviation that they have
        under the defaults, so that the calibration stays valid.
        """
        tuning = Tuning(**parameters)
        raw_scores = self._compute_scores(tuning)
        non_mated_scores = raw_scores[~self._is_mated]
        gain = float(self._default_non_mated_scores.std() / (non_mated_scores.std() + 1e-9))
        offset = float(self._default_non_mated_scores.mean() - gain * non_mated_scores.mean())
        return replace(tuning, gain=gain, offset=offset), gain * raw_scores + offset

    def _compute_margins(self, scores: Float32Array) -> Float32Array:
        scores = scores - self._znorm_offsets
        best_non_mated_scores = np.full(len(self._samples), -np.inf, np.float32)
        np.maximum.at(best_non_mated_scores, self._sample_indices[~self._is_mated], scores[~self._is_mated])
        return scores[self._is_mated] - best_non_mated_scores[self._sample_indices[self._is_mated]]


def compute_loss(margins: Float32Array) -> float:
    """Return the error rate of `margins`, smoothed by a sigmoid so that annealing has a slope to follow."""
    return float(np.mean(0.5 - np.tanh(margins / LOSS_TEMPERATURE / 2) / 2))


@dataclass(frozen=True)
class TuningResult:
    """The result of `tune_parameters`. The field names are keys of `edgerecog tune --json`.

    Attributes:
        tuning: The parameters annealed on all labels.
        held_out_default: The fraction of mated candidates with a positive margin, under the defaults.
        held_out_tuned: The same fraction under parameters annealed without the candidate's label.
        wins: Whether tuning improves both that fraction and the loss.
    """

    tuning: Tuning
    held_out_default: float
    held_out_tuned: float
    wins: bool


def tune_parameters(
    samples: Sequence[TuningSample],
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    progress: ProgressCallback = no_progress,
) -> TuningResult:
    """Anneal the parameters on `samples`, and estimate the gain by cross-validation over labels.

    Raises `PhotoError` if the samples have fewer than `MIN_LABELS` labels.
    """
    labels = sorted({sample.label for sample in samples})
    if len(labels) < MIN_LABELS:
        raise PhotoError(f"tuning needs {MIN_LABELS} labels with two usable photos each, got {len(labels)}")
    permutation = np.random.default_rng(seed).permutation(len(labels))
    folds = [{labels[index] for index in permutation[fold::FOLD_COUNT]} for fold in range(FOLD_COUNT)]

    def anneal_without(held_out_labels: set[str]) -> Tuning:
        training_samples = [
            sample.exclude_labels(held_out_labels)
            for sample in samples
            if sample.label not in held_out_labels
        ]
        return TuningObjective(training_samples).find_best_parameters(steps, seed)

    *fold_tunings, final_tuning = parallel_map(anneal_without, [*folds, set()], "Annealing", progress)
    objectives = [TuningObjective([sample for sample in samples if sample.label in fold]) for fold in folds]
    default_margins = np.concatenate([objective.compute_margins_for(Tuning()) for objective in objectives])
    tuned_margins = np.concatenate(
        [
            objective.compute_margins_for(tuning)
            for objective, tuning in zip(objectives, fold_tunings, strict=True)
        ]
    )
    default_accuracy = float(np.mean(default_margins > 0))
    tuned_accuracy = float(np.mean(tuned_margins > 0))
    has_lower_loss = compute_loss(tuned_margins) < compute_loss(default_margins)
    wins = tuned_accuracy > default_accuracy and has_lower_loss
    return TuningResult(final_tuning, default_accuracy, tuned_accuracy, wins)
