"""Missed and false events on real clips: python -m tools.evaluation.gate_video ../shared/data

An event matches a row of gate-video/passages.csv if it has the row's direction and its `position_s` is within
a second of the row's span. Each row takes one event. A required row without one is missed, and an event
without a row is false.
"""

import csv
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click
import cv2
import numpy as np

from edgerecog.arrays import BgrImage
from edgerecog.capture.frame import Frame, FrameRequest
from edgerecog.capture.recording import RecordingReader
from edgerecog.gallery import Gallery, open_gallery
from edgerecog.imaging.transforms import downsample_2x
from edgerecog.pipeline.passage import Passage
from edgerecog.pipeline.pipeline import Pipeline
from edgerecog.recognition.recognizer import Recognizer
from tools.evaluation import datasets

SPAN_TOLERANCE_S = 1.0


@dataclass(frozen=True, slots=True)
class ExpectedPassage:
    first_s: float
    last_s: float
    direction: str
    is_required: bool


@dataclass(frozen=True, slots=True)
class Variant:
    """A transform of each frame, and the frame period of the simulated camera."""

    transform: Callable[[Frame], BgrImage] = lambda frame: frame.image
    frame_period_s: float = 0.0


def add_overlay_text(frame: Frame) -> BgrImage:
    """Return the image with a boxed camera name and a running clock burnt in."""
    image = frame.image.copy()
    height, width = image.shape[:2]
    scale = height / 540
    style = cv2.FONT_HERSHEY_SIMPLEX, 0.9 * scale
    thickness_px = max(round(2 * scale), 1)
    x0, y0, x1, y1, x, y = (round(scale * value) for value in (30, 470, 200, 510, 36, 500))
    cv2.rectangle(image, (x0, y0), (x1, y1), (255, 255, 255), cv2.FILLED)
    cv2.putText(image, "Camera 01", (x, y), *style, (0, 0, 0), thickness_px)
    clock = time.strftime("2027-01-07 %H:%M:%S", time.gmtime(frame.time_s))
    cv2.putText(image, clock, (round(0.55 * width), round(50 * scale)), *style, (255, 255, 255), thickness_px)
    return image


def convert_to_gray(frame: Frame) -> BgrImage:
    return np.asarray(cv2.cvtColor(cv2.cvtColor(frame.image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR))


VARIANTS = {
    "original": Variant(),
    "mirrored": Variant(lambda frame: np.asarray(cv2.flip(frame.image, 1), np.uint8)),
    "half-size": Variant(lambda frame: downsample_2x(frame.image)),
    "5-fps": Variant(frame_period_s=0.2),
    "gray": Variant(convert_to_gray),
    "overlay-text": Variant(add_overlay_text),
}


def read_expected_passages(data_directory: Path) -> dict[Path, list[ExpectedPassage]]:
    """Return the rows of passages.csv for each clip. A clip without vehicles has an empty list."""
    clip_directory = data_directory / "gate-video"
    expected: dict[Path, list[ExpectedPassage]] = {}
    with (clip_directory / "passages.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            passages = expected.setdefault(clip_directory / row["clip"], [])
            if row["first_s"]:
                span_s = float(row["first_s"]), float(row["last_s"])
                passages.append(ExpectedPassage(*span_s, row["direction"], row["required"] == "1"))
    return expected


def run_clip(path: Path, recognizer: Recognizer, variant: Variant = VARIANTS["original"]) -> list[Passage]:
    """Return the passages of a recording, read as `edgerecog run` reads it, with defaults and no lane."""
    pipeline = Pipeline(recognizer)
    passages: list[Passage] = []
    with RecordingReader([path]) as reader:
        while True:
            interval_s = pipeline.frame_interval_s
            if variant.frame_period_s:
                # The margin absorbs the rounding of timestamps.
                interval_s = math.ceil(interval_s / variant.frame_period_s) * variant.frame_period_s - 0.005
            frame = reader.read_frame(FrameRequest(interval_s, pipeline.is_idle))
            if frame is None:
                return passages + pipeline.flush()
            passages += pipeline.process_frame(replace(frame, image=variant.transform(frame)))


def match_passages(
    passages: Sequence[Passage], expected: Sequence[ExpectedPassage]
) -> tuple[list[ExpectedPassage], list[Passage]]:
    """Return the required rows that no passage matches, and the passages that match no row."""
    unmatched_rows = sorted(expected, key=lambda row: not row.is_required)
    false_passages = []
    for passage in passages:
        assert passage.position_s is not None
        for row in unmatched_rows:
            is_in_span = row.first_s - SPAN_TOLERANCE_S <= passage.position_s <= row.last_s + SPAN_TOLERANCE_S
            if is_in_span and row.direction == passage.direction:
                unmatched_rows.remove(row)
                break
        else:
            false_passages.append(passage)
    return [row for row in unmatched_rows if row.is_required], false_passages


@click.command(help=__doc__)
@click.argument("data_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--variant", "names", type=click.Choice(list(VARIANTS)), multiple=True, help="[default: all]")
@click.option("--clip", "pattern", default="*", help="A glob that selects clips by file name.")
@click.option("--gallery", type=click.Path(exists=True, path_type=Path), help="[default: an empty gallery]")
def main(data_directory: Path, names: tuple[str, ...], pattern: str, gallery: Path | None) -> None:
    cv2.setNumThreads(1)
    recognizer = Recognizer(open_gallery(gallery) if gallery else Gallery())
    expected_by_clip = {
        path: rows for path, rows in read_expected_passages(data_directory).items() if path.match(pattern)
    }
    required_count = sum(row.is_required for rows in expected_by_clip.values() for row in rows)
    table = []
    for name in names or VARIANTS:
        missed_count = false_count = 0
        started_at_s = time.process_time()
        for path, expected in expected_by_clip.items():
            missed, false_passages = match_passages(run_clip(path, recognizer, VARIANTS[name]), expected)
            missed_count += len(missed)
            false_count += len(false_passages)
            for row in missed:
                click.echo(f"{name}, {path.name}: missed {row.first_s} to {row.last_s} s", err=True)
            for passage in false_passages:
                description = f"{passage.direction} at {passage.position_s:.1f} s, box {passage.verdict.box}"
                click.echo(f"{name}, {path.name}: false {description}", err=True)
        cpu_s = round(time.process_time() - started_at_s, 1)
        table.append((name, len(expected_by_clip), required_count, missed_count, false_count, cpu_s))
    datasets.print_table(("variant", "clips", "vehicles", "missed", "false", "CPU s"), table)


if __name__ == "__main__":
    main()
