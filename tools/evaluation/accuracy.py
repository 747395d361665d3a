"""Measure the identification figures of docs/accuracy.md with the shipped defaults.

Usage: python -m tools.evaluation.accuracy DATA [--sets NAME ...]
"""

import csv
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.evaluation.metrics import compute_confidence_interval, compute_reliability_bins
from edgerecog.evaluation.protocols import (
    Evaluation,
    GalleryEvaluator,
    Sample,
    Trial,
    create_sample_query,
    draw_one_shot_galleries,
    evaluate_samples,
    group_by_label,
)
from edgerecog.imaging.photos import read_photo
from edgerecog.parallel import parallel_map
from tools.evaluation import datasets
from tools.evaluation.open_set import list_acceptances
from tools.evaluation.padding import build_padding_samples

PADDED_ENTRIES = 1000
GALLERY_COUNT = 10
MIN_PLATE_IOU = 0.5


def format_rate(trials: Sequence[Trial], successes: Sequence[bool]) -> str:
    """Return the percentage of `successes`, with its 95% interval."""
    lower, upper = compute_confidence_interval(trials, successes)
    return f"{datasets.format_percent(successes)} ({100 * lower:.0f}–{100 * upper:.0f})"


def format_top1(trials: Sequence[Trial]) -> str:
    """Return the top-1 accuracy with its interval."""
    return format_rate(trials, [trial.is_correct() for trial in trials])


def list_correct_acceptances(trials: Sequence[Trial]) -> list[bool]:
    """Return whether each trial is "recognized" with the correct label."""
    return [trial.compute_verdict().label == trial.sample.label for trial in trials]


def run_trials(samples: Sequence[Sample], evaluators: Sequence[GalleryEvaluator]) -> list[Trial]:
    """Match each of `samples` against each gallery that it is not a member of."""

    def run_sample(sample: Sample) -> list[Trial]:
        query = create_sample_query(sample)
        return [
            evaluator.run_trial(sample, query) for evaluator in evaluators if sample not in evaluator.members
        ]

    return [trial for trials in parallel_map(run_sample, samples, "Matching") for trial in trials]


def run_two_photo_trials(samples: Sequence[Sample]) -> list[Trial]:
    """Match `samples` against seeded galleries that hold two photos of every label."""
    rng = np.random.default_rng(0)
    groups = group_by_label(samples).values()
    evaluators = [
        GalleryEvaluator(group[index] for group in groups for index in rng.permutation(len(group))[:2])
        for _ in range(GALLERY_COUNT)
    ]
    return run_trials(samples, evaluators)


def run_padded_trials(samples: Sequence[Sample], padding: list[Sample]) -> list[Trial]:
    """Run the one-shot protocol with galleries that are padded to `PADDED_ENTRIES`."""
    draws = draw_one_shot_galleries(samples, GALLERY_COUNT)
    evaluators = [GalleryEvaluator((members + padding)[:PADDED_ENTRIES]) for members in draws]
    return run_trials([sample for sample in samples if sample.label], evaluators)


def compute_iou(a: NDArray[np.float64], b: NDArray[np.float64]) -> float:
    """Return the intersection over union of two boxes."""
    intersection = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
    return intersection / (np.subtract(a[2:], a[:2]).prod() + np.subtract(b[2:], b[:2]).prod() - intersection)


def check_plate_detections(data: Path) -> Iterator[tuple[bool, bool]]:
    """For each gate scene, yield whether the detection's center is in the true box, and its IoU is enough."""
    with (data / "gate-scenes" / "plates.csv").open() as file:
        for row in csv.DictReader(file):
            photo = read_photo(data / "gate-scenes" / row["file"])
            detection = get_thread_detector().detect_primary_plate(photo.picture)
            true_box = np.array([float(row[key]) for key in ("x0", "y0", "x1", "y1")])
            box = np.array(photo.in_file(detection.plate_box if detection else None) or (-1, -1, 0, 0), float)
            center = (box[:2] + box[2:]) / 2
            is_found = bool(np.all((true_box[:2] <= center) & (center <= true_box[2:])))
            yield is_found, compute_iou(box, true_box) >= MIN_PLATE_IOU


def format_dataset_row(data: Path, name: str, evaluation: Evaluation) -> list[str]:
    """Return the one-shot, leave-one-out and open-set figures of the set `name`."""
    held_out_labels = datasets.list_photos(data, name, datasets.HELD_OUT)
    held_out = [trial for trial in evaluation.one_shot if trial.sample.label in held_out_labels]
    return [
        f"`{name}`",
        *map(format_top1, (evaluation.one_shot, held_out, evaluation.leave_one_out)),
        format_rate(evaluation.leave_one_out, list_correct_acceptances(evaluation.leave_one_out)),
    ]


def print_gallery_size_tables(data: Path, samples: Sequence[Sample], evaluation: Evaluation) -> None:
    """Print the rates of rear-eu for each gallery size, and the reliability of its confidences."""
    impostors = [sample for sample in samples if sample.label is None]
    one_shot_evaluators = [
        GalleryEvaluator(members) for members in draw_one_shot_galleries(samples, GALLERY_COUNT)
    ]
    one_shot_impostors = run_trials(impostors, one_shot_evaluators)
    two_photo = run_two_photo_trials(samples)
    padding = build_padding_samples(datasets.list_impostor_photos(data), PADDED_ENTRIES)
    labeled = [sample for sample in samples if sample.label]
    trials_by_gallery = {
        "One photo of each label": (evaluation.one_shot, one_shot_impostors),
        "Two photos of each label": (
            [trial for trial in two_photo if trial.sample.label],
            [trial for trial in two_photo if not trial.sample.label],
        ),
        "All other photos": (evaluation.leave_one_out, evaluation.impostors),
        "One photo, padded to 1,000 labels": (
            run_padded_trials(samples, padding),
            run_trials(labeled, [GalleryEvaluator(padding)]),
        ),
    }
    held_out_labels = datasets.list_photos(data, "rear-eu", datasets.HELD_OUT)
    rows = [
        [
            gallery,
            format_top1(mated),
            format_rate(mated, list_correct_acceptances(mated)),
            datasets.format_percent(
                list_correct_acceptances([t for t in mated if t.sample.label in held_out_labels])
            ),
            datasets.format_percent(list_acceptances(non_mated)),
        ]
        for gallery, (mated, non_mated) in trials_by_gallery.items()
    ]
    datasets.print_table(
        ["Gallery", "Top-1", "Right and accepted", "of held-out labels", "Impostors accepted"], rows
    )

    # The calibration assumes that half of all vehicles are impostors.
    mated = random.Random(0).sample(evaluation.one_shot, len(one_shot_impostors))
    rows = [
        [f"{100 * confidence:.0f}", f"{100 * accuracy:.0f}", f"{count:,}"]
        for confidence, accuracy, count in compute_reliability_bins(mated + one_shot_impostors)
    ]
    datasets.print_table(["Mean confidence", "Right", "Queries"], rows)


def main() -> None:
    parser = datasets.create_data_parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=datasets.DATASET_NAMES, default=datasets.DATASET_NAMES)
    options = parser.parse_args()
    samples_by_name = {name: datasets.load_samples(options.data, name) for name in options.sets}
    evaluations = {name: evaluate_samples(samples) for name, samples in samples_by_name.items()}
    datasets.print_table(
        ["Set", "One-shot", "of held-out labels", "Leave-one-out", "Right and accepted"],
        (format_dataset_row(options.data, name, evaluation) for name, evaluation in evaluations.items()),
    )
    if "rear-eu" in evaluations:
        print_gallery_size_tables(options.data, samples_by_name["rear-eu"], evaluations["rear-eu"])
        found, overlapping = map(
            datasets.format_percent, zip(*check_plate_detections(options.data), strict=True)
        )
        print(f"gate-scenes plates found: {found}; with an IoU of at least {MIN_PLATE_IOU}: {overlapping}")


if __name__ == "__main__":
    main()
