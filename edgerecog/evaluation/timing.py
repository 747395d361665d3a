"""Measure the CPU time of each recognition stage on this machine."""

import io
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from edgerecog.arrays import BgrImage
from edgerecog.gallery import Gallery
from edgerecog.imaging.photos import read_photo
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.profiling import collect_stage_times, time_stage
from edgerecog.recognition.recognizer import Recognizer
from edgerecog.recognition.verdict import Verdict

Result = TypeVar("Result")

# These names are keys of `edgerecog bench --json`. Each stage is a `time_stage` block in the recognizer.
STAGES = ("decode", "locate", "crop", "segments", "fields", "shortlist", "align", "LHD′", "refine")
PHOTO_TOTAL = "photo to verdict"
FRAME_TOTAL = "followed frame to verdict"


class Stopwatch:
    """Collects CPU time measurements by name."""

    def __init__(self) -> None:
        self._times_s: dict[str, list[float]] = defaultdict(list)

    def __call__(self, name: str, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call `function(*arguments)`, record its CPU time under `name`, and return its result."""
        start_s = time.process_time()
        result = function(*arguments)
        self.record_time(name, time.process_time() - start_s)
        return result

    def record_time(self, name: str, duration_s: float) -> None:
        """Add one measurement under `name`."""
        self._times_s[name].append(duration_s)

    def compute_means_ms(self, pass_count: int = 1) -> dict[str, float]:
        """Return the mean time for each name.

        If the same calls were repeated in `pass_count` passes, each call counts with its minimum time.
        """
        return {
            name: 1000 * float(np.reshape(times_s, (pass_count, -1)).min(0).mean())
            for name, times_s in self._times_s.items()
        }


def time_photo(stopwatch: Stopwatch, recognizer: Recognizer, encoded_photo: bytes) -> BgrImage:
    """Recognize `encoded_photo`, record the times in `stopwatch`, and return the decoded image.

    `PHOTO_TOTAL` is always recorded. If the photo shows a plate, so are `STAGES`, summed over the
    crop hypotheses, and `FRAME_TOTAL`, which is the cost of a further frame of a tracked vehicle.
    """
    with collect_stage_times() as stage_times_s, time_stage(PHOTO_TOTAL):
        with time_stage("decode"):
            image = read_photo(io.BytesIO(encoded_photo)).picture
        recognizer.recognize(image)
    stopwatch.record_time(PHOTO_TOTAL, stage_times_s[PHOTO_TOTAL])

    detection = recognizer.detector.detect_primary_plate(image)
    if detection is not None:
        for stage in STAGES:
            stopwatch.record_time(stage, stage_times_s[stage])
        stopwatch(FRAME_TOTAL, _recognize_tracked_frame, recognizer, image, detection)
    return image


def _recognize_tracked_frame(recognizer: Recognizer, image: BgrImage, previous: PlateDetection) -> Verdict:
    detection = recognizer.detector.refine_detection(image, previous) or previous
    return recognizer.fuse_scores([recognizer.score_frame(image, detection)])


def replicate_gallery(gallery: Gallery, entry_count: int) -> Gallery:
    """Repeat the entries of `gallery` up to `entry_count`, each with a unique label.

    Matching against the result costs as much as against a real gallery of that size.
    """
    copies = gallery.select_entries([index % len(gallery) for index in range(entry_count)])
    entries = (entry._replace(label=f"{entry.label} {index}") for index, entry in enumerate(copies.entries))
    return replace(copies, entries=tuple(entries))
