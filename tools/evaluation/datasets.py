"""The evaluation sets, their development and held-out halves, and helpers for reporting on them."""

import argparse
import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from edgerecog.evaluation.protocols import Sample, read_samples
from edgerecog.imaging.photo_files import find_labeled_photos, find_photos

DATASET_NAMES = ("rear-eu", "rear-modern", "rear-us", "rear-night", "front-gate", "front-crops")
# A half is every second label in order of name, or every second impostor.
WHOLE = slice(None)
DEVELOPMENT = slice(0, None, 2)
HELD_OUT = slice(1, None, 2)
EXCLUDED_IMPOSTORS = 2  # A post hoc threshold accepts this many of the 133 impostors.
MODEL_GROUPS_PATH = Path(__file__).with_name("model_groups.csv")


def create_data_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the argument `data`, and limit OpenCV to one thread."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the directory that holds rear-eu/ and the other sets")
    cv2.setNumThreads(1)
    return parser


def parse_data_directory(description: str | None) -> Path:
    """Parse a command line whose only argument is the directory of the evaluation sets."""
    return create_data_parser(description).parse_args().data


def list_photos(data: Path, name: str, half: slice = WHOLE) -> dict[str, list[Path]]:
    """Return the photos of each label in `half` of the set `name`."""
    return dict(list(find_labeled_photos(data / name).items())[half])


def list_impostor_photos(data: Path, half: slice = WHOLE) -> list[Path]:
    """Return `half` of the photos of models that are not in rear-eu."""
    return find_photos(data / "rear-eu-strangers")[half]


def load_samples(
    data: Path, name: str, half: slice = WHOLE, max_per_label: int | None = None
) -> list[Sample]:
    """Return the samples of the set `name`, with its impostors if it has any.

    With `max_per_label`, a label's photos are subsampled at a constant stride.
    """
    paths_by_label = {
        label: paths[:: -(-len(paths) // (max_per_label or len(paths)))]
        for label, paths in list_photos(data, name, half).items()
    }
    impostor_paths = list_impostor_photos(data, half) if name == "rear-eu" else []
    return read_samples(paths_by_label, impostor_paths, cropped=name == "front-crops")


def read_model_groups(name: str) -> dict[str, str]:
    """Return the model of each label in the set `name` that shares its model with another label."""
    with MODEL_GROUPS_PATH.open() as file:
        rows = [row for row in csv.DictReader(file) if row["dataset"] == name]
    return {label: row["model"] for row in rows for label in row["labels"].split()}


def compute_exhaustive_one_shot(
    scores: NDArray[np.floating], labels: NDArray[np.str_]
) -> NDArray[np.float64]:
    """Return each query's top-1 accuracy over all one-shot galleries. `scores` is (queries, entries)."""
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    accuracies = np.zeros(len(labels))
    for group in groups:
        for query in group:
            outscores = scores[query, group[group != query], None] > scores[query]
            win_rates = [outscores[:, other].mean(1) for other in groups if other is not group]
            accuracies[query] = np.prod(win_rates, 0).mean()
    return accuracies


def format_percent(values: Iterable[float]) -> str:
    """Return the mean of `values`, which are booleans or fractions, as a percentage."""
    values = list(values)
    return f"{100 * sum(values) / len(values):.1f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is available."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
