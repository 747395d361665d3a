"""Composited passages of real photos through the pipeline: how many are missed, doubled or misrecognized."""

import itertools
import math
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from edgerecog import read_photo, synthetic
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.gallery import open_gallery
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.pipeline.passage import Passage
from edgerecog.pipeline.pipeline import Pipeline
from edgerecog.recognition.recognizer import Recognizer
from tools.evaluation import datasets
from tools.testing import scenarios
from tools.testing.composite import SPRITE_EXTENT_UNITS, build_held_out_gallery, extract_sprite, run_pipeline

DATA = Path("../shared/data")
FOLD_COUNT = 3

PassagesBySprite = dict[int | None, list[Passage]]
"""The key is an index into `Scenario.sprites`, or None for passages that belong to no expected vehicle."""


class Site:
    """One pipeline that keeps running from one scenario to the next."""

    def __init__(self, recognizer: Recognizer, seed: int) -> None:
        self._pipeline = Pipeline(recognizer, scenarios.LANE)
        self._background = synthetic.draw_road(seed=seed)
        self._time_s = 0.0

    def run_scenario(self, scenario: scenarios.Scenario) -> PassagesBySprite:
        """Return the passages of `scenario`, each assigned to the sprite at its detection."""
        images = scenario.render_frames(self._background)
        passages_by_sprite = defaultdict(list)
        for passage in run_pipeline(self._pipeline, images, self._time_s) + self._pipeline.flush():
            assert passage.position_s is not None
            sprite_index = _find_sprite(scenario, passage.detection, passage.position_s - self._time_s)
            passages_by_sprite[sprite_index].append(passage)
        self._time_s += scenario.total_duration_s
        return passages_by_sprite


def count_errors(scenario: scenarios.Scenario, passages: PassagesBySprite) -> Counter[str]:
    """Count the tracking errors. A passage that belongs to no vehicle in the lane counts as doubled."""
    first_passages = {index: passages[index][0] for index in scenario.expected if index in passages}
    return Counter(
        missed=len(scenario.expected) - len(first_passages),
        doubled=sum(map(len, passages.values())) - len(first_passages),
        wrong_direction=sum(
            passage.direction != scenario.expected[index] for index, passage in first_passages.items()
        ),
    )


def classify_results(
    scenario: scenarios.Scenario, passages: PassagesBySprite, label_by_sprite_id: Mapping[int, str]
) -> Iterator[str]:
    """Yield the names of the counters that each vehicle's first passage increments."""
    for index in scenario.expected.keys() & passages.keys():
        verdict = passages[index][0].verdict
        expected_label = label_by_sprite_id[id(scenario.sprites[index].sprite)]
        if verdict.candidates[0].label == expected_label:
            yield "top1_correct"
        if verdict.label:
            yield "recognized_correct" if verdict.label == expected_label else "recognized_wrong"
        if verdict.plate:
            yield "plate_reported"


def count_passages(directory: Path, passage_count: int, labels: slice = datasets.WHOLE) -> dict[str, Any]:
    """Drive each third of every model's photos past the camera, with the other photos as the gallery."""
    generator = random.Random(2)
    detector = PlateDetector()
    counts = Counter[str]()
    photos_by_label = datasets.list_photos(DATA, "rear-eu", labels)
    for fold in range(FOLD_COUNT):
        queries = [photo for photos in photos_by_label.values() for photo in photos[fold::FOLD_COUNT]]
        gallery_path = build_held_out_gallery(DATA / "rear-eu", queries, directory / str(fold))
        recognizer = Recognizer(open_gallery(gallery_path))
        sprites = {photo: sprite for photo in queries if (sprite := extract_sprite(photo, detector))}
        label_by_sprite_id = {id(sprite): photo.parent.name for photo, sprite in sprites.items()}
        counts.update(photos=len(queries), photos_without_a_detected_plate=len(queries) - len(sprites))
        site = Site(recognizer, fold)
        empty_scenarios = itertools.cycle(scenarios.EMPTY_SCENARIOS.values())
        builders = [scenarios.build_ten_minute_wait], itertools.cycle(scenarios.VEHICLE_SCENARIOS)
        pair: tuple[Path, ...] = ()
        for build_scenario in itertools.chain(*builders):
            if counts["passages"] >= passage_count * (fold + 1) / FOLD_COUNT:
                break
            # The previous pair is excluded: a vehicle that returns where it has just left is the same stay.
            pair = _choose_pair([photo for photo in sprites if photo not in pair], generator)
            scenario = build_scenario(sprites[pair[0]], sprites[pair[1]])
            needs_new_site = build_scenario in scenarios.STARTUP_SCENARIOS
            passages = (Site(recognizer, fold) if needs_new_site else site).run_scenario(scenario)
            errors = count_errors(scenario, passages)
            counts.update(errors, passages=len(scenario.expected))
            counts.update(classify_results(scenario, passages, label_by_sprite_id))
            if build_scenario is scenarios.build_short_stop:
                false_passages = site.run_scenario(next(empty_scenarios))[None]
                counts.update(empty_scenarios=1, events_in_empty_scenarios=len(false_passages))
            if errors.total():
                names = (photo.relative_to(DATA) for photo in pair)
                print(build_scenario.__name__, *names, dict(errors), file=sys.stderr)
    return dict(counts)


def count_false_accepts(directory: Path, impostor_count: int) -> dict[str, Any]:
    """Recognize each impostor once as a photo, and once as a passage that lasts until the deadline."""
    gallery = open_gallery(build_held_out_gallery(DATA / "rear-eu", [], directory))
    detector = PlateDetector()
    photos = sorted((DATA / "rear-eu-strangers").rglob("*.jpg"))[:impostor_count]
    # The higher rate accepts enough impostors for a difference to be measurable.
    recognizers = {rate: Recognizer(gallery, false_accept_rate=rate) for rate in (0.01, 0.1)}
    counts = Counter(impostors=len(photos))
    for photo in photos:
        images = []
        if sprite := extract_sprite(photo, detector):
            animation = synthetic.animate_passage(sprite, 0, wait_s=3)
            images = list(synthetic.render_frames(synthetic.draw_road(), [animation], 4.5))
        for rate, recognizer in recognizers.items():
            passages = run_pipeline(Pipeline(recognizer), images)
            counts[f"photos_accepted_at_{rate}"] += bool(
                recognizer.recognize(read_photo(photo).picture).label
            )
            counts[f"passages_accepted_at_{rate}"] += any(passage.verdict.label for passage in passages)
    return dict(counts)


def _find_sprite(scenario: scenarios.Scenario, detection: PlateDetection, time_s: float) -> int | None:
    width, height = detection.image_size
    distances = {
        index: math.dist(detection.center, (pose.x * width, pose.y * height)) / (pose.scale * height)
        for index in scenario.expected
        if (pose := scenario.sprites[index].get_pose(time_s))
    }
    nearby = (index for index, distance in distances.items() if distance < SPRITE_EXTENT_UNITS[0])
    return min(nearby, key=lambda index: distances[index], default=None)


def _choose_pair(photos: list[Path], generator: random.Random) -> tuple[Path, Path]:
    """Return two photos, of one model if the first's model has another."""
    first = generator.choice(photos)
    others = [photo for photo in photos if photo != first]
    return first, generator.choice([photo for photo in others if photo.parent == first.parent] or others)
