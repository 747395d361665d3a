"""Measure one section of docs/reliability.md: python -m tools.reliability MEASUREMENT [--count N]"""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import cv2

from tools.evaluation.datasets import DEVELOPMENT
from tools.reliability.camera_faults import survive_faults
from tools.reliability.camera_lag import measure_lag
from tools.reliability.day import replay_day
from tools.reliability.idle_passages import compare_idle_passages
from tools.reliability.kills import measure_kill_recovery
from tools.reliability.passages import count_false_accepts, count_passages
from tools.reliability.supervision import run_under_systemd

# Each value is a function, which takes a temporary directory and a count, and its default count.
MEASUREMENTS: dict[str, tuple[Callable[..., object], int | None]] = {
    "passages": (count_passages, 500),
    "development": (partial(count_passages, labels=DEVELOPMENT), 500),
    "strangers": (count_false_accepts, 133),
    "kills": (measure_kill_recovery, 200),
    "faults": (survive_faults, 50),
    "lag": (measure_lag, 120),
    "idle": (compare_idle_passages, 11),
    "day": (replay_day, 2000),
    "systemd": (run_under_systemd, None),
}


@click.command(help=__doc__)
@click.argument("measurement", type=click.Choice(list(MEASUREMENTS)))
@click.option(
    "--count", type=click.IntRange(min=1), help="The number of passages, kills, faults, clips or seconds."
)
def main(measurement: str, count: int | None) -> None:
    """Run one measurement, and print its result as JSON."""
    cv2.setNumThreads(1)
    measure, default_count = MEASUREMENTS[measurement]
    with tempfile.TemporaryDirectory() as directory:
        click.echo(json.dumps(measure(Path(directory), count or default_count), indent=1))


if __name__ == "__main__":
    main()
