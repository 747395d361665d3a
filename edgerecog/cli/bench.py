"""The `edgerecog bench` command."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import cv2

from edgerecog import synthetic
from edgerecog.capture.source import Source
from edgerecog.cli import options
from edgerecog.config.loader import load_settings
from edgerecog.config.settings import Settings
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.enrollment.builder import enroll_image
from edgerecog.errors import PhotoError, SettingsError
from edgerecog.evaluation.stream_timing import StreamTiming, time_stream
from edgerecog.evaluation.timing import (
    FRAME_TOTAL,
    PHOTO_TOTAL,
    STAGES,
    Stopwatch,
    replicate_gallery,
    time_photo,
)
from edgerecog.gallery import Gallery, open_gallery
from edgerecog.imaging.photos import read_photo
from edgerecog.kernels.library import load_kernels
from edgerecog.pipeline.pipeline import ACTIVE_FRAME_INTERVAL_S
from edgerecog.pipeline.scheduler import PLATE_SEARCH_INTERVAL_S
from edgerecog.recognition.recognizer import Recognizer
from edgerecog.recognition.templates import assemble_gallery
from edgerecog.service.factories import build_source

DESIGN_COUNT = 12
SYNTHETIC_ENTRY_COUNT = 1000
MIN_RUNS = 48
FRAME_SIZE_PX = (1280, 720)
PASSAGE_START_S = -1.4  # The vehicle has reached the gate by the first frame.
PLATE_SEARCH = "search"  # The key of a full-frame plate search, which is repeated while there is motion.
MAX_STREAM_DURATION_S = 600
STREAM_SUMMARY = (
    "A busy gate takes {fps:.1f} frames a second from this {width}×{height} stream. Of {core_count} cores, "
    "decoding needs {decoding_cores:.2f}, and recognition at most {recognition_cores:.2f}."
)
STREAM_CONCLUSIONS = {
    True: "This machine can sustain the stream.",
    False: "This machine cannot sustain the stream; use a smaller one, a lower frame rate, or more CPU.",
}


def build_synthetic_gallery() -> Gallery:
    """Return a gallery of `SYNTHETIC_ENTRY_COUNT` entries, replicated from `DESIGN_COUNT` designs."""
    templates = [
        enroll_image(synthetic.render_photo(design, 0), "design", "", False, get_thread_detector())
        for design in range(DESIGN_COUNT)
    ]
    gallery = assemble_gallery([template for template in templates if template])
    return replicate_gallery(gallery, SYNTHETIC_ENTRY_COUNT)


def render_synthetic_frame(design: int) -> bytes:
    """Return a JPEG frame of `FRAME_SIZE_PX` that shows a synthetic vehicle at the gate."""
    vehicle = synthetic.animate_passage(synthetic.draw_vehicle(design, 1), PASSAGE_START_S)
    frame = next(synthetic.render_frames(synthetic.draw_road(FRAME_SIZE_PX), [vehicle], 1))
    _, encoded = cv2.imencode(".jpg", frame)
    return encoded.tobytes()


@click.command(
    epilog="""\b
Examples:
  edgerecog bench
  edgerecog bench --gallery cars.gallery frames/*.jpg
  edgerecog bench --source rtsp://camera.local/stream
  edgerecog bench --config /etc/edgerecog/gate.toml"""
)
@click.option(
    "--gallery",
    "gallery_path",
    type=click.Path(path_type=Path),
    help=f"[default: {SYNTHETIC_ENTRY_COUNT} synthetic entries]",
)
@click.option("--source", metavar="SRC", help="Also time decoding this camera or video file.")
@options.config
@click.option(
    "--seconds",
    "duration_s",
    type=click.FloatRange(1, MAX_STREAM_DURATION_S),
    default=10,
    show_default=True,
    help="How much of the stream to decode.",
)
@options.as_json
@click.argument("photos", nargs=-1, type=options.FILE)
def bench(
    gallery_path: Path | None,
    source: str | None,
    config: Path | None,
    duration_s: float,
    as_json: bool,
    photos: tuple[Path, ...],
) -> None:
    """Time each stage on one core of this machine, and estimate the sustainable frame rate.

    Without PHOTOS, synthetic 720p frames are used. With --source or --config, the camera's stream is
    decoded too, and the last line says whether this machine can sustain a gate on it.
    """
    stream = None
    if source or config:
        settings = load_settings(config, {"camera.source": (source,) if source else None})
        gallery_path = gallery_path or settings.gallery
        stream = time_stream(_build_stream_source(settings), duration_s)
    recognizer = Recognizer(open_gallery(gallery_path) if gallery_path else build_synthetic_gallery())
    if photos:
        encoded_photos = [_read_encoded_photo(path) for path in photos]
    else:
        encoded_photos = [render_synthetic_frame(design) for design in range(DESIGN_COUNT)]
    times_ms = _measure_times_ms(recognizer, encoded_photos)
    if FRAME_TOTAL not in times_ms:
        raise PhotoError("no plate was found in these photos, so there is nothing to time")

    available_ms_per_s = max(1000 - times_ms[PLATE_SEARCH] / PLATE_SEARCH_INTERVAL_S, 0)
    frame_rate = available_ms_per_s / times_ms[FRAME_TOTAL]
    variant_name = load_kernels().variant.name
    entry_count = len(recognizer.gallery)
    stream_report = _build_stream_report(stream, times_ms) if stream else None
    if as_json:
        options.print_json(
            {
                "kernels": variant_name,
                "entries": entry_count,
                "synthetic": not photos,
                "ms": times_ms,
                "fps": frame_rate,
                "stream": stream_report,
            }
        )
        return
    input_summary = options.format_count(len(encoded_photos), "photo" if photos else "synthetic frame")
    click.echo(f"{input_summary}, {entry_count} entries, {variant_name} kernels")
    for name in (*STAGES, PHOTO_TOTAL, FRAME_TOTAL, PLATE_SEARCH):
        click.echo(f"  {name:26}{times_ms[name]:8.2f} ms")
    click.echo(
        f"With one vehicle in the lane, it can process {frame_rate:.0f} frames a second."
        f" A gate uses at most {1 / ACTIVE_FRAME_INTERVAL_S:.0f}."
    )
    if stream_report:
        click.echo(STREAM_SUMMARY.format(**stream_report))
        click.echo(STREAM_CONCLUSIONS[stream_report["is_sustainable"]])


def _build_stream_source(settings: Settings) -> Source:
    if not settings.camera.source:
        raise SettingsError("no camera is configured; pass --source, or set 'source' in [camera]")
    return build_source(settings)


def _build_stream_report(stream: StreamTiming, times_ms: dict[str, float]) -> dict[str, Any]:
    """Add the load of recognition to `stream`, for the worst case in which every frame is scored."""
    recognition_cores = (
        stream.fps * times_ms[FRAME_TOTAL] + times_ms[PLATE_SEARCH] / PLATE_SEARCH_INTERVAL_S
    ) / 1000
    core_count = len(os.sched_getaffinity(0))
    return asdict(stream) | {
        "recognition_cores": recognition_cores,
        "core_count": core_count,
        "is_sustainable": stream.is_sustainable(recognition_cores, core_count),
    }


def _read_encoded_photo(path: Path) -> bytes:
    read_photo(path)  # Raises a `PhotoError` that names the file if it is not a usable image.
    return path.read_bytes()


def _measure_times_ms(recognizer: Recognizer, encoded_photos: Sequence[bytes]) -> dict[str, float]:
    time_photo(Stopwatch(), recognizer, encoded_photos[0])  # The networks initialize on first use.
    stopwatch = Stopwatch()
    run_count = max(MIN_RUNS, len(encoded_photos))
    for run_index in options.show_progress(range(run_count), run_count, "Timing"):
        image = time_photo(stopwatch, recognizer, encoded_photos[run_index % len(encoded_photos)])
        stopwatch(PLATE_SEARCH, recognizer.detector.detect_plates, image)
    return stopwatch.compute_means_ms()
