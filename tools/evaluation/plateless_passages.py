"""Composited passages with inpainted plates: python -m tools.evaluation.plateless_passages ../shared/data"""

import itertools
import tempfile
from collections import Counter
from pathlib import Path

import cv2

from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.gallery import open_gallery
from edgerecog.recognition.recognizer import Recognizer
from tools.evaluation import datasets
from tools.evaluation.rears import HALVES, create_parser
from tools.reliability.passages import Site, classify_results, count_errors
from tools.testing import scenarios
from tools.testing.composite import build_held_out_gallery, extract_sprite, remove_plate

# A vehicle without a plate must move to be confirmed.
BUILDERS = [build for build in scenarios.VEHICLE_SCENARIOS if build not in scenarios.STARTUP_SCENARIOS]
COLUMNS = "passages", "missed", "doubled", "top1_correct", "recognized_wrong", "plate_reported"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--half", choices=HALVES, default="held-out")
    parser.add_argument("--count", type=int, default=8 * len(BUILDERS), help="the number of scenarios")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    detector = PlateDetector()
    photos_by_label = datasets.list_photos(options.data, "rear-eu", HALVES[options.half])
    queries = [photo for photos in photos_by_label.values() for photo in photos[::2]]
    sprites = {
        photo: remove_plate(sprite, detector)
        for photo in queries
        if (sprite := extract_sprite(photo, detector))
    }
    label_by_sprite_id = {id(sprite): photo.parent.name for photo, sprite in sprites.items()}
    pairs = list(itertools.pairwise(sprites.values()))
    counts = {build.__name__: Counter[str]() for build in BUILDERS}
    with tempfile.TemporaryDirectory() as directory:
        gallery = open_gallery(build_held_out_gallery(options.data / "rear-eu", queries, Path(directory)))
        site = Site(Recognizer(gallery), 0)
        builders = itertools.islice(itertools.cycle(BUILDERS), options.count)
        for build_scenario, pair in zip(builders, itertools.cycle(pairs[::2] + pairs[1::2])):
            scenario = build_scenario(*pair)
            passages = site.run_scenario(scenario)
            scenario_counts = counts[build_scenario.__name__]
            scenario_counts.update(count_errors(scenario, passages), passages=len(scenario.expected))
            scenario_counts.update(classify_results(scenario, passages, label_by_sprite_id))
    counts["all"] = sum(counts.values(), Counter())
    rows = [
        (name.removeprefix("build_"), *(row[column] for column in COLUMNS)) for name, row in counts.items()
    ]
    datasets.print_table(("scenario", *COLUMNS), rows)


if __name__ == "__main__":
    main()
