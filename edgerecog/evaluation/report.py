"""Write an evaluation as one self-contained HTML page, from templates/report.html."""

import base64
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import jinja2
import numpy as np

from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.errors import PhotoError
from edgerecog.evaluation.metrics import compute_open_set_metrics, compute_reliability_bins
from edgerecog.evaluation.protocols import Evaluation, Sample, Trial
from edgerecog.files import write_file_atomically
from edgerecog.imaging.photos import read_photo
from edgerecog.imaging.redaction import redact_image
from edgerecog.imaging.transforms import resize_image
from edgerecog.parallel import parallel_map
from edgerecog.recognition.extraction import extract_features
from edgerecog.visualization.drawing import draw_crop, redact_features

FALSE_ACCEPT_RATES = np.geomspace(0.0005, 0.5, 31).tolist()
MAX_PLOTTED_FALSE_ACCEPT_RATE = 0.25
NO_VEHICLE_THUMBNAIL_SIZE_PX = (64, 44)  # Too small for an undetected plate to be readable.
THUMBNAIL_JPEG_QUALITY = 80


class Confusion(NamedTuple):
    """How often one label was predicted as another. `fraction` is relative to the true label's trials."""

    true_label: str | None
    predicted_label: str
    trial_count: int
    fraction: float


class Mismatch(NamedTuple):
    """A query and the wrong entry that it matched. `nearest` is None if no vehicle was found."""

    query: Sample
    nearest: Sample | None
    trial_count: int


def write_report(evaluation: Evaluation, summary: dict[str, Any], cropped: bool, output_path: Path) -> None:
    """Write the report on `evaluation`, whose `summary` comes from `summarize_evaluation`.

    The photos of all errors are read again, redacted and embedded. Raises `PhotoError` if
    `output_path` cannot be written.
    """
    false_accept_rate = summary["open_set"]["false_accept_rate"]
    false_accepts = [
        trial for trial in evaluation.impostors if trial.compute_verdict(false_accept_rate).label
    ]
    mismatches_by_title = {
        "Leave-one-out errors": _count_mismatches(_select_errors(evaluation.leave_one_out)),
        "Strangers accepted": _count_mismatches(false_accepts),
        "One-shot errors": _count_mismatches(_select_errors(evaluation.one_shot)),
    }
    # Each thumbnail is embedded once, as a CSS class, however many errors show it.
    thumbnail_ids: dict[Sample, int] = {}
    for mismatches in mismatches_by_title.values():
        for mismatch in mismatches:
            for sample in filter(None, (mismatch.query, mismatch.nearest)):
                thumbnail_ids.setdefault(sample, len(thumbnail_ids))
    thumbnails = parallel_map(lambda sample: _encode_thumbnail(sample, cropped), [*thumbnail_ids], "Drawing")
    reliability_bins = compute_reliability_bins([*evaluation.leave_one_out, *evaluation.impostors])

    page = _load_template().render(
        summary=summary,
        open_set_points=_compute_open_set_curve(evaluation),
        max_false_accept_rate=MAX_PLOTTED_FALSE_ACCEPT_RATE,
        reliability_points=[(mean_confidence, accuracy) for mean_confidence, accuracy, _ in reliability_bins],
        confusions=_count_confusions(evaluation.one_shot),
        mismatches_by_title=mismatches_by_title,
        thumbnail_ids=thumbnail_ids,
        thumbnails=list(thumbnails),
    )
    try:
        write_file_atomically(output_path, page.encode("utf-8", "replace"))
    except OSError as error:
        raise PhotoError(f"{output_path}: {error.strerror}") from error


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edgerecog.evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda fraction, decimals=1: f"{fraction:.{decimals}%}"
    return environment.get_template("report.html")


def _compute_open_set_curve(evaluation: Evaluation) -> list[tuple[float, float]]:
    """Return (false accept rate, correct accept rate) points. Without impostors, x is the requested rate."""
    points = []
    for requested_rate in FALSE_ACCEPT_RATES:
        metrics = compute_open_set_metrics(evaluation, requested_rate)
        impostor_count = metrics["strangers"]
        rate = metrics["strangers_accepted"] / impostor_count if impostor_count else requested_rate
        if rate <= MAX_PLOTTED_FALSE_ACCEPT_RATE:
            points.append((rate, metrics["right_and_accepted"]))
    return points


def _select_errors(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if not trial.is_correct()]


def _count_confusions(trials: Sequence[Trial]) -> list[Confusion]:
    trial_counts = Counter(trial.sample.label for trial in trials)
    error_counts = Counter(
        (trial.sample.label, next(iter(trial.scores.labels), "no vehicle"))
        for trial in _select_errors(trials)
    )
    return [
        Confusion(true_label, predicted_label, count, count / trial_counts[true_label])
        for (true_label, predicted_label), count in error_counts.most_common()
    ]


def _count_mismatches(trials: Sequence[Trial]) -> list[Mismatch]:
    counts = Counter((trial.sample, trial.nearest) for trial in trials)
    return [Mismatch(query, nearest, count) for (query, nearest), count in counts.most_common()]


def _encode_thumbnail(sample: Sample, cropped: bool) -> str:
    """Return a base64 JPEG of the sample's redacted crop, or of its whole photo if it shows no vehicle."""
    image = read_photo(sample.file).picture
    detector = get_thread_detector()
    features = extract_features(image, detector, cropped)
    if features:
        _, redacted_features = redact_features(image, features, detector, cropped)
        thumbnail = draw_crop(redacted_features.crop)
    else:
        redacted_image = redact_image(image, detector.detect_plates(image))
        thumbnail = resize_image(redacted_image, NO_VEHICLE_THUMBNAIL_SIZE_PX)
    _, encoded = cv2.imencode(".jpg", thumbnail, [cv2.IMWRITE_JPEG_QUALITY, THUMBNAIL_JPEG_QUALITY])
    return base64.b64encode(encoded.tobytes()).decode()
