"""The `demo` command: build a gallery and run the daemon on a synthetic clip."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import cv2

from edgerecog import synthetic
from edgerecog.enrollment.builder import build_gallery
from edgerecog.events.schema import VehicleEvent
from edgerecog.events.subscriber import Subscriber

DESIGNS = {"Alder": 0, "Birch": 1, "Cedar": 2, "Damson": 3}
IMPOSTOR = "an unknown design"
IMPOSTOR_DESIGN = 11
ARRIVALS = ("Cedar", "Alder", IMPOSTOR, "Damson", "Birch")
PHOTOS_PER_LABEL = 3
HEADWAY_S = 3.5


@click.command(epilog="Example: edgerecog demo")
def demo() -> None:
    """Run everything on a synthetic gate scene. It needs no camera and no download."""
    with tempfile.TemporaryDirectory(prefix="edgerecog-") as name:
        directory = Path(name)
        click.echo(
            f"Drawing {PHOTOS_PER_LABEL} synthetic photos each of {', '.join(DESIGNS)}, for a gallery."
        )
        gallery = build_demo_gallery(directory)
        click.echo("Rendering a synthetic clip of other vehicles of those designs, and one more.")
        clip = _render_clip(directory)
        click.echo(f"They arrive in this order: {', '.join(ARRIVALS)}. The daemon publishes:\n")
        for event in _run_daemon(clip, gallery, f"ipc://{directory}/events"):
            label = f"{event.label} ({event.confidence:.0%})" if event.label else ""
            click.echo(f"  #{event.seq}  {event.direction:7} {event.outcome:11} {label}".rstrip())
    click.echo("\nNext, with your own photos: edgerecog gallery build PHOTOS -o cars.gallery")


def build_demo_gallery(directory: Path) -> Path:
    """Write synthetic photos and their gallery to `directory`, and return the gallery's path."""
    for label, design in DESIGNS.items():
        (directory / "photos" / label).mkdir(parents=True)
        for seed in range(PHOTOS_PER_LABEL):
            cv2.imwrite(
                str(directory / "photos" / label / f"{seed}.jpg"), synthetic.render_photo(design, seed)
            )
    build_gallery(directory / "photos", directory / "demo.gallery")
    return directory / "demo.gallery"


def _render_clip(directory: Path) -> Path:
    """Write a clip of `ARRIVALS` to `directory`, and return its path."""
    animations = [
        synthetic.animate_passage(
            synthetic.draw_vehicle(DESIGNS.get(label, IMPOSTOR_DESIGN), seed=PHOTOS_PER_LABEL),
            0.5 + index * HEADWAY_S,
        )
        for index, label in enumerate(ARRIVALS)
    ]
    synthetic.write_clip(
        directory / "gate.avi",
        synthetic.render_frames(synthetic.draw_road(), animations, 1 + len(animations) * HEADWAY_S),
    )
    return directory / "gate.avi"


def _run_daemon(clip: Path, gallery: Path, endpoint: str) -> Iterator[VehicleEvent]:
    """Run the daemon on `clip` in a child process, and yield the events that it publishes."""
    arguments = ["run", "--source", str(clip), "--gallery", str(gallery), "--publish", endpoint]
    arguments += ["--state", str(clip.parent)]  # Never a real gate's lane or overlay gallery.
    with (
        Subscriber(endpoint, since=0) as subscriber,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "edgerecog", *arguments], stderr=subprocess.PIPE, text=True
        ) as daemon,
    ):
        try:
            is_running = True
            while is_running:
                is_running = daemon.poll() is None  # The iteration after it exits drains the socket.
                yield from (event for event in subscriber.messages(0.2) if isinstance(event, VehicleEvent))
        finally:
            daemon.terminate()
        if daemon.returncode:
            raise click.ClickException(f"the daemon failed: {daemon.communicate()[1].strip()}")
