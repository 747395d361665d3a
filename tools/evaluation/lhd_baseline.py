"""Reproduce the LHD paper's two tables on rear-eu.

python -m tools.evaluation.lhd_baseline DATA
"""

from collections.abc import Container

import numpy as np

from edgerecog.evaluation.lhd_baseline import REGIONS, LhdBaseline
from edgerecog.evaluation.metrics import RANKS, compute_accuracy
from edgerecog.evaluation.protocols import Trial, evaluate_samples, read_samples
from tools.evaluation import datasets
from tools.evaluation.rears import create_parser

PUBLISHED_PERCENTAGES = {"whole": (42.1, 65.8, 73.7), "bumper": (59.7, 75.2, 82.6)}  # Top-1, 3 and 5.


def format_row(title: str, trials: list[Trial], held_out_labels: Container[str | None]) -> tuple[str, ...]:
    """Return the table cells for one matcher's one-shot `trials`."""
    metrics = compute_accuracy(trials)
    held_out_trials = [trial for trial in trials if trial.sample.label in held_out_labels]
    return (
        title,
        *(f"{100 * metrics[f'top{rank}']:.1f}" for rank in RANKS),
        "{:.0f}–{:.0f}".format(*np.multiply(metrics["top1_interval"], 100)),
        datasets.format_percent(trial.is_correct() for trial in held_out_trials),
    )


def main() -> None:
    data = create_parser(__doc__).parse_args().data
    photos = datasets.list_photos(data, "rear-eu")
    held_out_labels = datasets.list_photos(data, "rear-eu", datasets.HELD_OUT)
    rows: list[tuple[object, ...]] = []
    for name, region in REGIONS.items():
        baseline = LhdBaseline(region)
        evaluation = baseline.evaluate(read_samples(photos, sample_factory=baseline.create_sample))
        rows.append((f"{name}, as published", *PUBLISHED_PERCENTAGES[name], "", ""))
        rows.append(format_row(name, evaluation.one_shot, held_out_labels))
    rows.append(format_row("default", evaluate_samples(read_samples(photos)).one_shot, held_out_labels))
    datasets.print_table(("One-shot", "Top-1", "Top-3", "Top-5", "95% interval", "Held-out labels"), rows)


if __name__ == "__main__":
    main()
