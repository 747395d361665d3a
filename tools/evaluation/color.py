"""Measure the color that `identify` reports. A null color, or no vehicle, counts as wrong.

Usage: python -m tools.evaluation.color DATA [--limit PHOTOS]

rear-modern has its sellers' colors, of which four (unlisted, purple, gold, bronze) have no name here and are
left out. color_labels.csv, which is model-labelled, covers the other sets and omits ambiguous paint.
"""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path

import cv2

from edgerecog.colors import COLORS
from edgerecog.gallery import Gallery
from edgerecog.imaging.photos import read_photo
from edgerecog.recognition.recognizer import Recognizer
from tools.evaluation.datasets import DEVELOPMENT, HELD_OUT, WHOLE, format_percent, list_photos, print_table

LABELS_PATH = Path(__file__).with_name("color_labels.csv")
SET_NAMES = ("rear-modern", "rear-eu", "front-gate")
SELLER_SYNONYMS = {"grey": "gray", "silver": "gray"}


def list_labeled_photos(data: Path, name: str, half: slice = WHOLE) -> dict[Path, str]:
    """Return the color of each photo of the set `name` that has one of `COLORS`."""
    with LABELS_PATH.open() as stream:
        color_by_path = {data / row["path"]: row["color"] for row in csv.DictReader(stream)}
    labeled = {}
    for paths in list_photos(data, name, half).values():
        for path in paths:
            color = color_by_path.get(path) or color_by_path.get(path.parent, "")
            if name == "rear-modern":
                color = path.name.split("_")[1]
            labeled[path] = SELLER_SYNONYMS.get(color, color)
    return {path: color for path, color in labeled.items() if color in COLORS}


def predict_colors(paths: Sequence[Path]) -> dict[Path, str | None]:
    """Return the color of the verdict on each photo."""
    recognizer = Recognizer(Gallery())
    return {path: recognizer.recognize(read_photo(path).picture).color for path in paths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds rear-modern/ and the other sets")
    parser.add_argument("--limit", type=int, help="use only this many photos of each half of a set")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    rows = []
    for name in SET_NAMES:
        halves = [
            list(list_labeled_photos(options.data, name, half))[: options.limit]
            for half in (DEVELOPMENT, HELD_OUT)
        ]
        expected = list_labeled_photos(options.data, name)
        predicted = predict_colors(halves[0] + halves[1])
        correct = [
            format_percent(predicted[path] == expected[path] for path in paths)
            for paths in (predicted, *halves)
        ]
        rows.append(
            [name, len(predicted), *correct, format_percent(color is None for color in predicted.values())]
        )
    print_table(["Set", "Photos", "Correct", "Development half", "Held-out half", "Null"], rows)

    night_paths = [path for paths in list_photos(options.data, "rear-night").values() for path in paths]
    night_colors = predict_colors(night_paths[: options.limit]).values()
    print(f"rear-night (no labels): {format_percent(color is None for color in night_colors)}% null")


if __name__ == "__main__":
    main()
