"""Time each interface at its usual size and at ten times that, to find costs that outgrow the job.

python -m tools.benchmarks.interfaces DATA [BENCHMARK]... [--quick]

Photos are perturbed copies of rear-eu and its impostors. Videos, events and tracked vehicles are synthetic.
It needs ffmpeg. tools.benchmarks.history times the history.
"""

import math
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import av
import click
import cv2

from edgerecog import synthetic
from edgerecog.config.paths import JOURNAL_FILE_NAME
from edgerecog.events.subscriber import Subscriber
from edgerecog.gallery import open_gallery, save_gallery
from edgerecog.profiling import read_process_cpu_time
from tools.benchmarks.photo_copies import list_originals, write_perturbed_copies
from tools.benchmarks.releases import CHECKOUT
from tools.evaluation.datasets import print_table
from tools.testing.brokers import BridgeProcess
from tools.testing.cameras import encode_h264
from tools.testing.harness import wait_until
from tools.testing.journals import generate_events, write_journal
from tools.testing.web_client import start_gate_with_page
from tools.testing.webhooks import TEST_SECRET, WebhookServer

SIZE_FACTOR = 10
REQUEST_COUNT = 21
FPS = 25
PASSAGE_CLIP_S = 8
QUIET_CLIP_S = 4
QUIET_PERIOD_S = 360
FRAME_SIZE_PX = (1920, 1080)
QUICK_FRAME_SIZE_PX = (480, 270)
TIMEOUT_S = 600

Measurement = dict[str, float]  # Seconds, by what was timed.


@dataclass(frozen=True)
class Workload:
    """The input of one measurement. `size` is in the benchmark's own unit."""

    data: Path
    directory: Path
    size: int
    frame_size_px: tuple[int, int]

    def write_photos(self) -> Path:
        """Write `size` photos in labeled directories."""
        return write_perturbed_copies(self.data, self.size, self.directory / "photos")

    def build_gallery(self) -> Path:
        """Build a gallery of `size` photos."""
        path = self.directory / "built.gallery"
        CHECKOUT.run_command("gallery", "build", self.write_photos(), "-o", path)
        return path

    def write_recording(self, period_s: int) -> Path:
        """Write `size` seconds of H.264 that show an empty road, and one passage in every `period_s`."""
        road = synthetic.draw_road(self.frame_size_px)
        vehicle = synthetic.animate_passage(synthetic.draw_vehicle(1, 10), 1)
        for name, sprites, duration_s in ("passage", [vehicle], PASSAGE_CLIP_S), ("quiet", [], QUIET_CLIP_S):
            images = synthetic.render_frames(road, sprites, duration_s, FPS)
            encode_h264(self.directory / f"{name}.mp4", images, FPS, "-b:v", "4M")
        playlist = self.directory / "clips.txt"
        quiet_clip_count = (min(period_s, self.size) - PASSAGE_CLIP_S) // QUIET_CLIP_S
        period = "file passage.mp4\n" + "file quiet.mp4\n" * quiet_clip_count
        playlist.write_text(period * math.ceil(self.size / period_s))
        path = self.directory / "recording.mp4"
        subprocess.run(
            ["ffmpeg", "-v", "error", "-f", "concat", "-i", playlist, "-c", "copy", path], check=True
        )
        return path


def time_median(function: Callable[[], object]) -> float:
    """Return the median wall time of `REQUEST_COUNT` calls."""
    times_s = []
    for _ in range(REQUEST_COUNT):
        start_s = time.perf_counter()
        function()
        times_s.append(time.perf_counter() - start_s)
    return statistics.median(times_s)


def time_verify_request(workload: Workload) -> Measurement:
    """Enroll `size` credentials on a waiting vehicle, and time verifying one from request to answer."""
    with start_gate_with_page(workload.directory) as gate, Subscriber(gate.daemon.endpoint) as subscriber:
        gate.park_vehicle(1, 10)
        wait_until(lambda: gate.daemon.vehicle_events)
        for credential in range(workload.size):
            assert subscriber.verify(credential).result == "enrolled"

        def verify_credential() -> None:
            assert subscriber.verify(0).result == "match"

        return {"wall": time_median(verify_credential)}


def time_http_api(workload: Workload) -> Measurement:
    """Time posting a different photo each time to a gate with `size` gallery entries."""
    with start_gate_with_page(workload.directory, "--gallery", workload.build_gallery()) as gate:

        def post_photo(route: str, paths: Iterator[Path]) -> None:
            status, content = gate.send_request(
                f"/api/v1/{route}", next(paths).read_bytes(), X_Credential="1"
            )
            assert status == 200, content

        return {
            f"{route}, wall": time_median(partial(post_photo, route, iter(list_originals(workload.data))))
            for route in ("identify", "verify")
        }


def time_verify_list(workload: Workload) -> Measurement:
    """Time `edgerecog verify` on `size` rows, with one credential for each label's photos."""
    rows = [f"{path.parent.name},{path}\n" for path in sorted(workload.write_photos().glob("*/*.jpg"))]
    path = workload.directory / "visits.csv"
    path.write_text("".join(["credential,file\n", *rows]))
    return {"CPU": CHECKOUT.run_command("verify", "--state", workload.directory, "--list", path).cpu_s}


def time_webhooks(workload: Workload) -> Measurement:
    """Time a bridge that catches up on `size` journalled events."""
    directory = workload.directory
    write_journal(directory / "state" / JOURNAL_FILE_NAME, generate_events(workload.size, time.time(), 3600))
    (directory / "secret").write_text(TEST_SECRET)
    with start_gate_with_page(directory) as gate, WebhookServer() as server:
        options = "--url", server.url, "--secret-file", directory / "secret", "--since", 0
        with BridgeProcess("webhook", directory, gate.daemon.endpoint, *options) as bridge:
            wait_until(
                lambda: server.requests and server.requests[-1].payload.get("seq") == workload.size, TIMEOUT_S
            )
            return {"CPU": read_process_cpu_time(bridge.pid)}


def time_discovery(workload: Workload) -> Measurement:
    """Time clustering `size` photos."""
    options = "-o", workload.directory / "review", "--no-naming", "--no-review"
    return {"CPU": CHECKOUT.run_command("gallery", "discover", workload.write_photos(), *options).cpu_s}


def time_search(workload: Workload) -> Measurement:
    """Time searching `size` seconds of mostly quiet video, and decoding every frame of it."""
    recording = workload.write_recording(QUIET_PERIOD_S)
    photo = workload.directory / "photo.jpg"
    cv2.imwrite(str(photo), synthetic.render_photo(1, 0))
    search_s = CHECKOUT.run_command("search", "--no-cache", "--photo", photo, recording).cpu_s
    start_s = time.process_time()
    with av.open(recording) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for _ in container.decode(video=0):
            pass
    return {"CPU": search_s, "CPU to decode every frame": time.process_time() - start_s}


def time_annotation(workload: Workload) -> Measurement:
    """Time annotating `size` seconds of passages."""
    directory = workload.directory
    options = (
        "--state",
        directory,
        "--publish",
        f"ipc://{directory}/events",
        "--annotate",
        directory / "out.mp4",
    )
    return {
        "CPU": CHECKOUT.run_command(
            "run", "--source", workload.write_recording(PASSAGE_CLIP_S), *options
        ).cpu_s
    }


def time_migration(workload: Workload) -> Measurement:
    """Time re-extracting `size` entries of another descriptor version."""
    path = workload.directory / "outdated.gallery"
    save_gallery(replace(open_gallery(workload.build_gallery()), descriptor_version="0"), path)
    return {"CPU": CHECKOUT.run_command("gallery", "refit", path).cpu_s}


# Each benchmark's function, its unit, its usual size, and the size for a smoke test.
BENCHMARKS: dict[str, tuple[Callable[[Workload], Measurement], str, int, int]] = {
    "verify-request": (time_verify_request, "credentials", 50, 1),
    "verify-list": (time_verify_list, "photos", 100, 2),
    "http": (time_http_api, "entries", 100, 2),
    "webhook": (time_webhooks, "events", 1000, 2),
    "discover": (time_discovery, "photos", 200, 2),
    "search": (time_search, "seconds", 360, PASSAGE_CLIP_S),
    "annotate": (time_annotation, "seconds", PASSAGE_CLIP_S, PASSAGE_CLIP_S),
    "migration": (time_migration, "entries", 100, 2),
}


def run_benchmark(name: str, data: Path, quick: bool) -> Iterator[list[str]]:
    """Yield a table row for each measurement of the benchmark `name`."""
    function, unit, usual_size, quick_size = BENCHMARKS[name]
    sizes = [quick_size] if quick else [usual_size, SIZE_FACTOR * usual_size]
    measurements = []
    for size in sizes:
        with tempfile.TemporaryDirectory() as directory, patch.dict(os.environ, XDG_CACHE_HOME=directory):
            measurements.append(
                function(
                    Workload(data, Path(directory), size, QUICK_FRAME_SIZE_PX if quick else FRAME_SIZE_PX)
                )
            )
    for key in measurements[0]:
        yield [f"{name}: {key}", f"{sizes[0]:,} {unit}", *(f"{times_s[key]:.3g}" for times_s in measurements)]


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path, resolve_path=True))
@click.argument("names", metavar="[BENCHMARK]...", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--quick", is_flag=True, help="Use one minimal size, to check that the script runs.")
def main(data: Path, names: tuple[str, ...], quick: bool) -> None:
    rows = (row for name in names or BENCHMARKS for row in run_benchmark(name, data, quick))
    print_table(("Interface", "Usual size", "Seconds", "At ten times the size"), rows)


if __name__ == "__main__":
    main()
