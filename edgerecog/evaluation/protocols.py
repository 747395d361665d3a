"""The one-shot, leave-one-out and open-set protocols, run on labeled photos."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from edgerecog.arrays import BgrImage, UInt8Array
from edgerecog.config.defaults import DEFAULT_FALSE_ACCEPT_RATE
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.errors import PhotoError
from edgerecog.evaluation.caching import CachingComparator
from edgerecog.gallery import Entry
from edgerecog.imaging.photos import read_photo
from edgerecog.labels import unify_spellings
from edgerecog.matching.comparator import VehicleQuery
from edgerecog.matching.matcher import COHORT_ID
from edgerecog.parallel import ProgressCallback, no_progress, parallel_map
from edgerecog.recognition.extraction import extract_features
from edgerecog.recognition.recognizer import Recognizer
from edgerecog.recognition.scores import LabelScores, compute_verdict
from edgerecog.recognition.templates import Template, assemble_gallery, create_template
from edgerecog.recognition.verdict import Verdict

log = logging.getLogger(__name__)

ONE_SHOT_GALLERY_COUNT = 20
PreparedQuery = TypeVar("PreparedQuery", contravariant=True)


@dataclass(frozen=True, eq=False)
class Sample:
    """One photo of an evaluation set.

    Attributes:
        label: The true label, or None for an impostor.
        template: The photo's gallery row, or None if it shows no vehicle.
        alternative_views: If the plate's position is uncertain, the plate views at its other positions.
    """

    file: Path
    label: str | None
    template: Template | None
    alternative_views: tuple[UInt8Array, ...] = ()


@dataclass(frozen=True, eq=False)
class Trial:
    """The scores of `sample` against a gallery of `entry_count` entries, of which `nearest` scored best."""

    sample: Sample
    scores: LabelScores
    entry_count: int
    nearest: Sample | None = None

    def compute_verdict(self, false_accept_rate: float = DEFAULT_FALSE_ACCEPT_RATE) -> Verdict:
        """Apply the recognizer's decision rule to the scores."""
        return compute_verdict(self.scores, self.entry_count, false_accept_rate)

    def is_correct(self, rank: int = 1) -> bool:
        """Return whether the true label is among the `rank` best labels."""
        return self.sample.label in list(self.scores.labels)[:rank]


@dataclass(frozen=True)
class Evaluation:
    """The trials of each protocol. Impostors are matched against the gallery of all labeled samples."""

    one_shot: list[Trial]
    leave_one_out: list[Trial]
    impostors: list[Trial]


class Evaluator(Protocol[PreparedQuery]):
    """A matching method with a gallery of `members`."""

    members: set[Sample]

    def run_trial(self, sample: Sample, query: PreparedQuery, /) -> Trial:
        """Match `sample`, given the `query` data that is computed once for all galleries."""


def create_sample(path: Path, label: str | None, image: BgrImage, cropped: bool) -> Sample:
    """Extract the features of `image`, which was read from `path`, for use as a query and as an entry."""
    features = extract_features(image, get_thread_detector(), cropped)
    if features is None:
        return Sample(path, label, None)
    template = create_template(Entry(label or "", path.name, b"", cropped, (), b""), image, features)
    return Sample(path, label, template, tuple(other.descriptor for other in features.alternatives))


def read_samples(
    paths_by_label: Mapping[str, Sequence[Path]],
    impostor_paths: Sequence[Path] = (),
    cropped: bool = False,
    progress: ProgressCallback = no_progress,
    sample_factory: Callable[[Path, str | None, BgrImage, bool], Sample] = create_sample,
) -> list[Sample]:
    """Read each photo and return its sample.

    An unreadable file is logged and skipped. A photo with no vehicle is kept, and counts as an error.
    """

    def read_sample(labeled_path: tuple[Path, str | None]) -> Sample | PhotoError:
        path, label = labeled_path
        try:
            return sample_factory(path, label, read_photo(path).picture, cropped)
        except PhotoError as error:
            return error

    spellings = unify_spellings(paths_by_label)
    labeled_paths: list[tuple[Path, str | None]] = [
        (path, spellings[label]) for label, paths in paths_by_label.items() for path in paths
    ]
    labeled_paths += [(path, None) for path in impostor_paths]
    results = list(parallel_map(read_sample, labeled_paths, "Reading photos", progress))
    for result in results:
        if isinstance(result, PhotoError):
            log.warning("skipped %s", result)
    return [result for result in results if isinstance(result, Sample)]


def create_sample_query(sample: Sample) -> VehicleQuery | None:
    """Return a query that caches its results across galleries, or None if `sample` shows no vehicle."""
    if sample.template is None:
        return None
    return VehicleQuery.from_record(sample.template.descriptor, sample.alternative_views, CachingComparator)


class GalleryEvaluator:
    """Runs trials through a `Recognizer` whose gallery holds the templates of `members`."""

    def __init__(self, members: Iterable[Sample], tuning: Mapping[str, float] | None = None) -> None:
        members = list(members)
        self.members = set(members)
        self._enrolled = [sample for sample in members if sample.template]
        self._index_by_sample = {sample: index for index, sample in enumerate(self._enrolled)}
        templates = [sample.template for sample in members if sample.template]
        self.gallery = replace(assemble_gallery(templates), tuning=tuning or {})
        self.recognizer = Recognizer(self.gallery)

    def run_trial(self, sample: Sample, query: VehicleQuery | None, source: Sample | None = None) -> Trial:
        """Match the `query` of `sample` against every entry except its own.

        If `sample` is an altered copy of the member `source`, that member's entry is excluded instead.
        """
        excluded_index = self._index_by_sample.get(source or sample)
        entry_count = len(self.gallery) - (excluded_index is not None)
        if query is None or not entry_count:
            return Trial(sample, LabelScores({}, []), entry_count)
        best = self.recognizer.match_query(query, excluded_index)
        entry_indices = best.match.entry_indices
        gallery_scores = np.where(entry_indices == COHORT_ID, -np.inf, best.match.scores)
        nearest = self._enrolled[entry_indices[gallery_scores.argmax()]]
        return Trial(sample, best.scores, entry_count, nearest)


def group_by_label(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    """Return the samples of each label, in their original order. Impostors are omitted."""
    groups: dict[str, list[Sample]] = {}
    for sample in samples:
        if sample.label is not None:
            groups.setdefault(sample.label, []).append(sample)
    return groups


def draw_one_shot_galleries(
    samples: Iterable[Sample], gallery_count: int = ONE_SHOT_GALLERY_COUNT
) -> list[list[Sample]]:
    """Return the members of `gallery_count` galleries that each hold one sample of every label.

    A label's samples are drawn in seeded permutations, so each is enrolled about equally often.
    """
    rng = np.random.default_rng(0)
    sequences = []
    for group in group_by_label(samples).values():
        sequence: list[Sample] = []
        while len(sequence) < gallery_count:
            sequence += [group[index] for index in rng.permutation(len(group))]
        sequences.append(sequence[:gallery_count])
    return [list(members) for members in zip(*sequences, strict=True)]


def run_protocols(
    samples: Sequence[Sample],
    create_evaluator: Callable[[list[Sample]], Evaluator[PreparedQuery]],
    prepare_query: Callable[[Sample], PreparedQuery],
    progress: ProgressCallback = no_progress,
) -> Evaluation:
    """Run every protocol with the matching method that `create_evaluator` and `prepare_query` define.

    A label's only sample is enrolled but is not a query, since it has no mated entry.
    Raises `PhotoError` if no label has two samples.
    """
    groups = group_by_label(samples)
    if all(len(group) < 2 for group in groups.values()):
        raise PhotoError(
            "no label has two photos, so there is nothing to test; add a second photo to a label"
        )
    full_evaluator = create_evaluator([sample for sample in samples if sample.label is not None])
    one_shot_evaluators = [create_evaluator(members) for members in draw_one_shot_galleries(samples)]

    def run_trials(sample: Sample) -> tuple[Trial, list[Trial]]:
        query = prepare_query(sample)
        one_shot_trials = [
            evaluator.run_trial(sample, query)
            for evaluator in one_shot_evaluators
            if sample.label is not None and sample not in evaluator.members
        ]
        return full_evaluator.run_trial(sample, query), one_shot_trials

    probes = [sample for sample in samples if sample.label is None or len(groups[sample.label]) > 1]
    results = list(parallel_map(run_trials, probes, "Matching", progress))
    return Evaluation(
        one_shot=[trial for _, one_shot_trials in results for trial in one_shot_trials],
        leave_one_out=[trial for trial, _ in results if trial.sample.label is not None],
        impostors=[trial for trial, _ in results if trial.sample.label is None],
    )


def evaluate_samples(
    samples: Sequence[Sample],
    progress: ProgressCallback = no_progress,
    tuning: Mapping[str, float] | None = None,
) -> Evaluation:
    """Run every protocol with the recognizer. `tuning` overrides its default matcher parameters."""
    return run_protocols(
        samples, lambda members: GalleryEvaluator(members, tuning), create_sample_query, progress
    )
