"""Measure how many vehicles of another model are accepted, by galleries of 1, 5 and all labels.

Usage: python -m tools.evaluation.open_set DATA [--sets NAME ...] [--count N]
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from edgerecog.config.defaults import DEFAULT_FALSE_ACCEPT_RATE
from edgerecog.evaluation.protocols import (
    GalleryEvaluator,
    Sample,
    Trial,
    create_sample_query,
    group_by_label,
)
from edgerecog.parallel import parallel_map
from edgerecog.recognition.scores import LabelScores
from tools.evaluation import datasets

DEFAULT_GALLERY_COUNT = 4  # How many galleries of each configuration a query is matched against.
FUSED_PHOTO_COUNT = 3


class Configuration(NamedTuple):
    """The size of a gallery. None means all labels, or all photos of each label."""

    label_count: int | None
    photo_count: int | None


LABEL_COUNTS = (1, 5, None)
CONFIGURATIONS = [Configuration(labels, photos) for labels in LABEL_COUNTS for photos in (1, None)]


@dataclass
class OpenSetTrials:
    """The trials of one configuration.

    Attributes:
        mated: Queries whose label is in the gallery.
        impostors: Queries whose model is not in the gallery.
        fused_impostors: The same, with the scores of several photos of one label averaged as in a passage.
    """

    mated: list[Trial] = field(default_factory=list)
    impostors: list[Trial] = field(default_factory=list)
    fused_impostors: list[Trial] = field(default_factory=list)


class GallerySampler:
    """Draws seeded galleries from `samples`. `model_by_label` names the labels that share a model."""

    def __init__(self, samples: Sequence[Sample], model_by_label: Mapping[str, str]) -> None:
        self._groups = group_by_label(sample for sample in samples if sample.template)
        self._model_by_label = model_by_label

    def list_other_labels(self, label: str | None) -> list[str]:
        """Return the labels whose model differs from that of `label`."""
        model = self._model_by_label.get(label or "", label)
        return [other for other in self._groups if self._model_by_label.get(other, other) != model]

    def draw_gallery(
        self, labels: Sequence[str], photo_count: int | None, seed: int, excluded: Sequence[Sample] = ()
    ) -> GalleryEvaluator:
        """Return a gallery with `photo_count` photos of each of `labels`, none of them in `excluded`."""
        members = []
        for label in labels:
            group = [sample for sample in self._groups[label] if sample not in excluded]
            order = np.random.default_rng([seed, *label.encode()]).permutation(len(group))
            members += [group[index] for index in order[:photo_count]]
        return GalleryEvaluator(members)


def split_into_passages(samples: Sequence[Sample]) -> Iterator[list[Sample]]:
    """Yield runs of up to `FUSED_PHOTO_COUNT` photos of one label, then each unlabeled photo alone."""
    for group in group_by_label(samples).values():
        for start in range(0, len(group), FUSED_PHOTO_COUNT):
            yield group[start : start + FUSED_PHOTO_COUNT]
    yield from ([sample] for sample in samples if sample.label is None)


def run_open_set_trials(
    samples: Sequence[Sample],
    model_by_label: Mapping[str, str],
    gallery_count: int = DEFAULT_GALLERY_COUNT,
    include_mated: bool = False,
) -> dict[Configuration, OpenSetTrials]:
    """Match every sample against `gallery_count` galleries of each configuration that lack its model.

    With `include_mated`, each labeled sample is also matched against one gallery that has its label.
    """
    sampler = GallerySampler(samples, model_by_label)
    passages = list(split_into_passages(samples))

    def run_passage(index: int) -> dict[Configuration, OpenSetTrials]:
        passage = passages[index]
        label = passage[0].label
        queries = [create_sample_query(sample) for sample in passage]
        # Consecutive galleries take consecutive labels of one permutation, so they cover the labels evenly.
        other_labels = np.random.default_rng(index).permutation(sampler.list_other_labels(label))
        results = {configuration: OpenSetTrials() for configuration in CONFIGURATIONS}
        for (label_count, photo_count), result in results.items():
            size = min(label_count or len(other_labels), len(other_labels))
            draw_count = gallery_count if label_count or photo_count else 1
            label_draws = np.resize(other_labels, (draw_count, size)).tolist()
            for draw, labels in enumerate(label_draws):
                evaluator = sampler.draw_gallery(labels, photo_count, seed=index * gallery_count + draw)
                trials = list(map(evaluator.run_trial, passage, queries))
                result.impostors += trials
                frames = [trial.scores for trial in trials if trial.scores.labels]
                if frames:
                    result.fused_impostors.append(replace(trials[0], scores=LabelScores.average(frames)))
            if include_mated and label is not None:
                labels = [label, *label_draws[0][: label_count and label_count - 1]]
                for sample, query in zip(passage, queries, strict=True):
                    evaluator = sampler.draw_gallery(labels, photo_count, seed=index, excluded=[sample])
                    result.mated.append(evaluator.run_trial(sample, query))
        return results

    merged: dict[Configuration, OpenSetTrials] = defaultdict(OpenSetTrials)
    for results in parallel_map(run_passage, range(len(passages)), "Matching"):
        for configuration, result in results.items():
            merged[configuration].mated += result.mated
            merged[configuration].impostors += result.impostors
            merged[configuration].fused_impostors += result.fused_impostors
    return dict(merged)


def list_acceptances(trials: Sequence[Trial], rate: float = DEFAULT_FALSE_ACCEPT_RATE) -> list[bool]:
    """Return whether each trial is "recognized" at the false accept rate `rate`."""
    return [trial.compute_verdict(rate).label is not None for trial in trials]


def format_row(name: str, trials_by_configuration: Mapping[Configuration, OpenSetTrials]) -> list[str]:
    """Return each configuration's false accept rate, then the highest when fused and at a rate of 5%."""
    results = trials_by_configuration.values()
    cells = [datasets.format_percent(list_acceptances(result.impostors)) for result in results]
    fused = [datasets.format_percent(list_acceptances(result.fused_impostors)) for result in results]
    lenient = [datasets.format_percent(list_acceptances(result.impostors, 0.05)) for result in results]
    return [f"`{name}`", *cells, max(fused, key=float), max(lenient, key=float)]


def main() -> None:
    parser = datasets.create_data_parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=datasets.DATASET_NAMES, default=datasets.DATASET_NAMES)
    parser.add_argument("--count", type=int, default=DEFAULT_GALLERY_COUNT, help="galleries for each query")
    parser.add_argument("--limit", type=int, help="use at most this many photos of each label")
    options = parser.parse_args()

    def measure_dataset(name: str) -> list[str]:
        samples = datasets.load_samples(options.data, name, max_per_label=options.limit)
        return format_row(name, run_open_set_trials(samples, datasets.read_model_groups(name), options.count))

    columns = [f"{labels or 'All'} × {photos or 'all'}" for labels, photos in CONFIGURATIONS]
    header = ["Labels × photos", *columns, "Fused, highest", "At 5%, highest"]
    datasets.print_table(header, map(measure_dataset, options.sets))


if __name__ == "__main__":
    main()
