"""Measure accuracy on rear-eu with the plates inpainted: python -m tools.evaluation.plateless DATA"""

import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from edgerecog.arrays import BgrImage
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.evaluation.metrics import compute_accuracy
from edgerecog.evaluation.protocols import (
    GalleryEvaluator,
    Sample,
    Trial,
    create_sample,
    create_sample_query,
    read_samples,
)
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.recognition.recognizer import Recognizer
from tools.evaluation import datasets
from tools.evaluation.rears import HALVES, create_parser
from tools.training.plate_dataset import UNIT_QUAD

MARGIN_PLATE_UNITS = 0.22  # About 5 cm, which includes the plate's holder and its shadow.


def inpaint_plate(image: BgrImage, plate: PlateDetection) -> BgrImage:
    """Return a copy of `image` in which `plate` and its holder are inpainted."""
    corners = plate.corners + 2 * MARGIN_PLATE_UNITS * UNIT_QUAD @ plate.axes
    mask = cv2.fillConvexPoly(
        np.zeros(image.shape[:2], np.uint8), np.rint(corners - 0.5).astype(np.int32), 255
    )
    return np.asarray(cv2.inpaint(image, mask, 3, cv2.INPAINT_TELEA), np.uint8)


def remove_primary_plate(image: BgrImage) -> BgrImage:
    plate = get_thread_detector().detect_primary_plate(image)
    return inpaint_plate(image, plate) if plate else image


def run_trials(entries: Sequence[Sample], queries: Sequence[Sample]) -> list[Trial]:
    """Run leave-one-out: `queries[i]` is matched against all labeled `entries` but `entries[i]`."""
    evaluator = GalleryEvaluator(entry for entry in entries if entry.label)
    return [
        evaluator.run_trial(query, create_sample_query(query), entry)
        for entry, query in zip(entries, queries, strict=True)
    ]


def print_report(title: str, trials: Sequence[Trial]) -> None:
    print(title)
    labels = sorted({trial.sample.label for trial in trials if trial.sample.label})
    for name, half in HALVES.items():
        known = [trial for trial in trials if trial.sample.label in labels[half]]
        impostors = [trial for trial in trials if not trial.sample.label][half]
        metrics = compute_accuracy(known)
        low, high = metrics["top1_interval"]
        true_accepts = (trial.compute_verdict().label == trial.sample.label for trial in known)
        false_accept_count = sum(trial.compute_verdict().label is not None for trial in impostors)
        print(
            f"  {name:12} top-1 {metrics['top1']:.1%} ({low:.0%}–{high:.0%}),",
            f"right and accepted {datasets.format_percent(true_accepts)}%,",
            f"impostors accepted {false_accept_count} of {len(impostors)}",
        )


def main() -> None:
    data = create_parser(__doc__).parse_args().data
    photos = datasets.list_photos(data, "rear-eu")
    impostors = datasets.list_impostor_photos(data)
    inpainted_images = {}

    def create_plateless_sample(file: Path, label: str | None, image: BgrImage, cropped: bool) -> Sample:
        inpainted_images[file] = remove_primary_plate(image)
        return create_sample(file, label, inpainted_images[file], cropped)

    original = read_samples(photos, impostors)
    plateless = read_samples(photos, impostors, sample_factory=create_plateless_sample)
    print_report("Plates in both", run_trials(original, original))
    print_report("No plate in the queries", run_trials(original, plateless))
    print_report("No plate in the gallery", run_trials(plateless, original))
    print_report("No plate in either", run_trials(plateless, plateless))

    recognizer = Recognizer(GalleryEvaluator(sample for sample in original if sample.label).gallery)
    started_at_s = time.process_time()
    verdicts = [recognizer.recognize(inpainted_images[file]) for files in photos.values() for file in files]
    print(
        f"{(time.process_time() - started_at_s) / len(verdicts) * 1e3:.0f} ms a photo without a plate;",
        f"{sum(verdict.plate is not None for verdict in verdicts)} still report one,",
        f"{sum(verdict.outcome == 'no_vehicle' for verdict in verdicts)} no vehicle",
    )
    hypothesis_count = sum(bool(sample.alternative_views) for sample in original)
    print(f"photos with a plate that get several crop hypotheses: {hypothesis_count} of {len(original)}")


if __name__ == "__main__":
    main()
