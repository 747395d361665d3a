"""Measure the clustering and the name suggestions of `edgerecog gallery discover`.

Usage: python -m tools.evaluation.discovery DATA [--naming] [--set NAME]... [--limit N]

--naming needs the extra `naming`. The photos are shuffled and stripped of their file and directory names.
A cluster's right name is that of its most common label, in model_names.csv. It is the make and model
without the generation, and a twin that another make sells counts as wrong.
"""

import argparse
import csv
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.enrollment.builder import enroll_image
from edgerecog.enrollment.clustering import cluster_vehicles, sample_evenly
from edgerecog.enrollment.passage_store import MAX_CLUSTER_SIZE
from edgerecog.footage.vehicle import UNLABELED
from edgerecog.imaging.photos import read_photo
from edgerecog.model_names import load_model_names
from edgerecog.naming.suggestions import NameSuggester, load_encoder
from edgerecog.parallel import parallel_map
from edgerecog.recognition.templates import Template, assemble_gallery
from tools.evaluation import datasets

DATASET_NAMES = ("rear-eu", "rear-us", "rear-modern")
HALVES = {"whole": datasets.WHOLE, "development": datasets.DEVELOPMENT, "held out": datasets.HELD_OUT}
COLUMN_NAMES = ("Set", "Vehicles", "Models", "Clusters", "Purity, %", "Clusters per model")
NAMING_COLUMN_NAMES = ("Named first, %", "Among five, %")
SHUFFLE_SEED = 0


def read_expected_names() -> dict[str, str]:
    """Return the entry of the shipped list of names for each label of the evaluation sets."""
    with Path(__file__).with_name("model_names.csv").open(encoding="utf-8") as stream:
        return {row["label"]: row["name"] for row in csv.DictReader(stream)}


def load_template(path: Path) -> Template | None:
    """Return the photo's template, with no label and no source name."""
    return enroll_image(read_photo(path).picture, UNLABELED, "", False, get_thread_detector())


def measure_clusters(
    samples: Sequence[tuple[str, Template | None]], suggester: NameSuggester | None
) -> list[object]:
    """Cluster and name the (label, template) `samples`. A photo with no vehicle counts against purity."""
    found = [(label, template) for label, template in samples if template]
    random.Random(SHUFFLE_SEED).shuffle(found)
    vehicles = assemble_gallery([template for _, template in found])
    clusters = cluster_vehicles(vehicles, suggester.embed_entries if suggester else None)
    majorities = [Counter(found[index][0] for index in cluster).most_common(1)[0] for cluster in clusters]
    model_count = len({label for label, _ in samples})
    row: list[object] = [
        f"{len(found)} of {len(samples)}",
        model_count,
        len(clusters),
        f"{100 * sum(count for _, count in majorities) / len(samples):.1f}",
        f"{len(clusters) / model_count:.2f}",
    ]
    if suggester:
        name_by_label = read_expected_names()
        suggestions = [
            suggester.suggest_names(
                [vehicles.entries[index] for index in sample_evenly(cluster, MAX_CLUSTER_SIZE)]
            )
            for cluster in clusters
        ]
        pairs = [
            (name_by_label[label], names) for (label, _), names in zip(majorities, suggestions, strict=True)
        ]
        row.append(datasets.format_percent(expected == names[0] for expected, names in pairs))
        row.append(datasets.format_percent(expected in names for expected, names in pairs))
    return row


def measure_dataset(
    data: Path, name: str, limit: int | None, suggester: NameSuggester | None
) -> list[list[object]]:
    """Return the table row of the whole set `name` and, for `rear-eu`, one for each half."""
    paths = [path for paths in datasets.list_photos(data, name).values() for path in paths[:limit]]
    template_by_path = dict(zip(paths, parallel_map(load_template, paths, "Reading photos"), strict=True))
    rows = []
    for half_name, half in HALVES.items():
        if name == "rear-eu" or half == datasets.WHOLE:
            photos = datasets.list_photos(data, name, half)
            samples = [(label, template_by_path[path]) for label in photos for path in photos[label][:limit]]
            rows.append([f"`{name}`, {half_name}", *measure_clusters(samples, suggester)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds rear-eu/ and the other sets")
    parser.add_argument("--naming", action="store_true", help="use SigLIP 2, as with the extra installed")
    parser.add_argument("--set", dest="names", action="append", choices=DATASET_NAMES, help="only this set")
    parser.add_argument("--limit", type=int, help="the maximum number of photos of each label")
    arguments = parser.parse_args()

    suggester = NameSuggester(load_encoder(), load_model_names()) if arguments.naming else None
    rows = (
        row
        for name in arguments.names or DATASET_NAMES
        for row in measure_dataset(arguments.data, name, arguments.limit, suggester)
    )
    datasets.print_table(COLUMN_NAMES + (NAMING_COLUMN_NAMES if suggester else ()), rows)


if __name__ == "__main__":
    main()
