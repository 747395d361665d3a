"""The `edgerecog run` command."""

import logging
import os
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import click

from edgerecog.cli import options as shared_options
from edgerecog.service.signals import SignalHandler


def add_settings_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --config, and the options that override its settings, to a click command."""
    for option in (
        shared_options.state,
        shared_options.web,
        click.option("--requests", metavar="ENDPOINT", help="The request endpoint. [default: the next port]"),
        click.option(
            "--publish", metavar="ENDPOINT", help="The event endpoint. [default: tcp://127.0.0.1:5556]"
        ),
        click.option(
            "--source",
            metavar="SRC",
            multiple=True,
            help="An RTSP or HTTP URL, /dev/video0, rpicam, or a video file or directory (repeatable).",
        ),
        click.option("--gallery", type=click.Path(path_type=Path), metavar="FILE", help="The gallery file."),
        shared_options.config,
    ):
        command = option(command)
    return command


def collect_overrides(options: dict[str, Any]) -> dict[str, object]:
    """Map the values of `add_settings_options` to the dotted keys that `load_settings` accepts."""
    return {
        "gallery": options["gallery"],
        "state": options["state"],
        "camera.source": options["source"] or None,
        "events.publish": options["publish"],
        "events.requests": options["requests"],
        "web.listen": options["web"],
    }


def _parse_start_time(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    """Return the Unix time of `text`. A time without a UTC offset is local."""
    if text is None:
        return None
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise click.BadParameter(f"expected a time such as 2027-01-31T08:15:00, got {text!r}") from None


def _validate_annotation_path(
    context: click.Context, parameter: click.Parameter, path: Path | None
) -> Path | None:
    if path is not None and path.suffix.lower() != ".mp4":
        raise click.BadParameter(f"expected the suffix .mp4, got {path.suffix!r}")
    if path is not None and not path.absolute().parent.is_dir():
        raise click.BadParameter(f"output directory {path.parent} does not exist")
    return path


@click.command(
    epilog="""\b
Examples:
  edgerecog run --source rpicam --web 127.0.0.1:8080
  edgerecog run --gallery cars.gallery --source rtsp://camera.local/stream
  edgerecog run --gallery cars.gallery --source recordings/ --json"""
)
@click.argument("recordings", nargs=-1, metavar="[VIDEO]...")
@add_settings_options
@click.option("--realtime", is_flag=True, help="Read a video file at its own frame rate.")
@click.option(
    "--start-time",
    "start_unix_s",
    metavar="TIME",
    callback=_parse_start_time,
    help="When the first video file starts, in ISO 8601. [default: its creation time]",
)
@click.option(
    "--annotate",
    "annotation_path",
    metavar="FILE.mp4",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    callback=_validate_annotation_path,
    help="Write the video with tracks, states and results drawn, and plates redacted.",
)
@click.option("--debug", is_flag=True, help="Log each change of a track's state, with its reason.")
@click.option("--json", "as_json", is_flag=True, help="Also print each event, as JSON Lines.")
def run(
    config: Path | None,
    recordings: tuple[str, ...],
    realtime: bool,
    start_unix_s: float | None,
    annotation_path: Path | None,
    debug: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Watch a camera or read video files, and publish one event for each vehicle."""
    signals = SignalHandler()  # Installed before the slow imports, so that an early SIGTERM also exits 0.

    from edgerecog.config.loader import load_settings
    from edgerecog.service.daemon import Daemon
    from edgerecog.service.printer import JsonPrinter

    if debug:
        logging.getLogger("edgerecog").setLevel(logging.DEBUG)
    observers = [JsonPrinter()] if as_json else []
    options["source"] += recordings  # So that "--source *.mp4" works.
    read_settings = partial(load_settings, config, collect_overrides(options))
    Daemon(read_settings, signals, observers, realtime, start_unix_s, annotation_path).run()
    # All resources are closed. Interpreter shutdown would abort if a gallery loader thread is inside OpenCV.
    os._exit(0)
