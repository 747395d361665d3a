"""Measure how often `edgerecog search` ranks the right passage first, in composited recordings.

Usage: python -m tools.evaluation.search DATA [--count N]

Each H.264 recording shows one photo each of ten `rear-eu` models, animated over a synthetic road. Every
other photo of those models is a query. A query whose vehicle or passage is not detected counts as an error.
"""

import argparse
import random
import tempfile
from pathlib import Path
from typing import NamedTuple

from edgerecog import synthetic
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.errors import PhotoError
from edgerecog.footage.recordings import ScanOptions, scan_recordings
from edgerecog.footage.search import load_search_photo, search_vehicles
from tools.evaluation import datasets
from tools.testing.cameras import encode_h264
from tools.testing.composite import extract_sprite

MODEL_COUNT = 10
PASSAGE_PERIOD_S = 4.0
START_S = 0.5


class RecordingResult(NamedTuple):
    """The passage count of one recording, and the rank of the right passage for each query, or None."""

    passage_count: int
    ranks: list[int | None]


def measure_recording(
    photos: dict[str, list[Path]], seed: int, model_count: int = MODEL_COUNT
) -> RecordingResult:
    """Composite a recording of `model_count` labels, and search it with each of their other photos."""
    rng = random.Random(seed)
    labels = rng.sample(sorted(photos), model_count)
    filmed_paths = [rng.choice(photos[label]) for label in labels]
    sprites = [extract_sprite(path, get_thread_detector()) for path in filmed_paths]
    animations = [
        synthetic.animate_passage(sprite, START_S + index * PASSAGE_PERIOD_S)
        for index, sprite in enumerate(sprites)
        if sprite
    ]
    images = synthetic.render_frames(
        synthetic.draw_road(), animations, START_S + model_count * PASSAGE_PERIOD_S
    )
    with tempfile.TemporaryDirectory() as directory:
        recording = encode_h264(Path(directory, "gate.mp4"), images, synthetic.FPS)
        vehicles, _ = scan_recordings([recording], ScanOptions(use_cache=False))

    def find_rank(query_path: Path, passage_index: int) -> int | None:
        try:
            results = search_vehicles(load_search_photo(query_path), vehicles, len(vehicles))
        except PhotoError:
            return None
        indices = [((result.vehicle.position_s or 0) - START_S) // PASSAGE_PERIOD_S for result in results]
        return indices.index(passage_index) + 1 if passage_index in indices else None

    ranks = [
        find_rank(path, index)
        for index, label in enumerate(labels)
        for path in photos[label]
        if path != filmed_paths[index]
    ]
    return RecordingResult(len(vehicles), ranks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds rear-eu/")
    parser.add_argument("--count", type=int, default=6, help="the number of recordings for each half")
    arguments = parser.parse_args()

    rows = []
    for name, half in (("Development", datasets.DEVELOPMENT), ("Held out", datasets.HELD_OUT)):
        photos = datasets.list_photos(arguments.data, "rear-eu", half)
        results = [measure_recording(photos, seed) for seed in range(arguments.count)]
        ranks = [rank for result in results for rank in result.ranks]
        rows.append(
            (
                name,
                f"{sum(result.passage_count for result in results)} of {MODEL_COUNT * arguments.count}",
                len(ranks),
                datasets.format_percent(rank == 1 for rank in ranks),
                datasets.format_percent(rank in (1, 2, 3) for rank in ranks),
            )
        )
    datasets.print_table(("Half", "Passages found", "Queries", "First, %", "Among three, %"), rows)


if __name__ == "__main__":
    main()
