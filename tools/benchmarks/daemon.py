"""Measure the daemon's costs, with synthetic scenes and a synthetic gallery.

python -m tools.benchmarks.daemon [BENCHMARK]... [--quick]

It needs ffmpeg and mediamtx on the PATH. Pin it to one core with taskset.
"""

import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

import click
import cv2

from edgerecog import synthetic
from edgerecog.capture.frame import Frame
from edgerecog.capture.source import DEVICE_FPS
from edgerecog.config.defaults import DEFAULT_MAX_EVENTS
from edgerecog.evaluation.timing import Stopwatch, replicate_gallery
from edgerecog.events.journal import Journal
from edgerecog.events.subscriber import Subscriber
from edgerecog.gallery import open_gallery, save_gallery
from edgerecog.imaging.photos import read_photo
from edgerecog.pipeline.pipeline import ACTIVE_FRAME_INTERVAL_S, Pipeline
from edgerecog.recognition.recognizer import Recognizer
from tools.testing.brokers import make_vehicle_event
from tools.testing.cameras import PASSWORD, RtspCamera, encode_h264
from tools.testing.harness import (
    COMMAND,
    RunningDaemon,
    build_synthetic_gallery,
    list_process_tree,
    measure_memory_mb,
)

FPS = 25
HEADWAY_S = 3.5
GALLERY_ENTRIES = 1000
MISSING_CAMERA = "/dev/v4l/by-id/absent"


@dataclass(frozen=True)
class Workload:
    """The size of each benchmark, and the files that they share in `directory`."""

    directory: Path
    design_count: int = 24
    passage_count: int = 12
    start_count: int = 21
    event_count: int = DEFAULT_MAX_EVENTS

    @cached_property
    def gallery_path(self) -> Path:
        """A gallery of `design_count` designs, padded to `GALLERY_ENTRIES` with copies of one other."""
        gallery = open_gallery(build_synthetic_gallery(self.directory, range(self.design_count + 1)))
        padding_label = f"design {self.design_count}"
        padding = gallery.select_entries(gallery.find_indices([padding_label]))
        gallery = gallery.remove_labels([padding_label])
        path = self.directory / "padded.gallery"
        save_gallery(gallery.concatenate(replicate_gallery(padding, GALLERY_ENTRIES - len(gallery))), path)
        return path

    @cached_property
    def clip_path(self) -> Path:
        """A 720p H.264 clip of up to four passages."""
        animations = animate_traffic(list(range(min(self.passage_count, 4))))
        road = synthetic.draw_road((1280, 720))
        frames = synthetic.render_frames(road, animations, HEADWAY_S * len(animations), FPS)
        return encode_h264(self.directory / "traffic.mp4", frames, FPS)


def animate_traffic(designs: list[int]) -> list[synthetic.AnimatedSprite]:
    """Return one passage for each of `designs`, `HEADWAY_S` apart."""
    return [
        synthetic.animate_passage(synthetic.draw_vehicle(design, seed=10), 0.3 + HEADWAY_S * index)
        for index, design in enumerate(designs)
    ]


@contextmanager
def start_rtsp_gate(workload: Workload) -> Iterator[RunningDaemon]:
    """Run the daemon on an RTSP stream that repeats the workload's clip."""
    config = workload.directory / "gate.toml"
    with RtspCamera(workload.directory, workload.clip_path) as camera:
        camera.start()
        config.write_text(f"[camera]\nsource = '{camera.url}'\npassword = '{PASSWORD}'")
        with RunningDaemon(
            workload.directory, "--config", config, "--gallery", workload.gallery_path
        ) as daemon:
            daemon.wait_for_status(camera="up")
            yield daemon


def time_first_line(*command: object) -> float:
    """Return the wall time, in seconds, until `command` prints a line."""
    start_s = time.perf_counter()
    arguments = list(map(str, command))
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        assert child.stdout and child.stdout.readline()
        elapsed_s = time.perf_counter() - start_s
        child.terminate()
    return elapsed_s


def measure_start(workload: Workload) -> str:
    """Compare the shortest time to the daemon's first status with that of importing its libraries."""
    directory = workload.directory
    daemon_command = (
        *(*COMMAND, "run", "--json", "--gallery", workload.gallery_path, "--source", MISSING_CAMERA),
        *("--state", directory / "start", "--publish", f"ipc://{directory}/start-events"),
    )
    import_command = sys.executable, "-u", "-c", "import numpy, cv2, zmq; print()"
    runs = [
        (time_first_line(*daemon_command), time_first_line(*import_command))
        for _ in range(workload.start_count)
    ]
    daemon_s, import_s = map(min, zip(*runs, strict=True))
    return f"start to ready: {daemon_s:.3f} s; imports: {import_s:.3f} s; {daemon_s / import_s:.2f}×"


def measure_memory(workload: Workload) -> str:
    """Sample the PSS of all the daemon's processes while passages arrive at 720p."""
    peak_mb = 0.0
    with start_rtsp_gate(workload) as daemon:
        while len(daemon.vehicle_events) < workload.passage_count:
            peak_mb = max(peak_mb, measure_memory_mb(list_process_tree(daemon.process.pid)))
            time.sleep(0.2)
    return f"peak memory at 720p: {peak_mb:.0f} MB"


def measure_latency(workload: Workload) -> str:
    """Measure the time from an event's last scored frame, through the journal's commit, to a subscriber."""
    with start_rtsp_gate(workload) as daemon, Subscriber(daemon.endpoint) as subscriber:
        latencies_ms = [
            (time.time() - datetime.fromisoformat(event.time).timestamp()) * 1000
            for event in itertools.islice(subscriber, workload.passage_count)
        ]
    median_ms = statistics.median(latencies_ms)
    return f"frame to subscriber: median {median_ms:.0f} ms, maximum {max(latencies_ms):.0f} ms"


def measure_tracking(workload: Workload) -> str:
    """Compare the CPU time of a frame with a tracked vehicle to that of recognizing it from a JPEG."""
    cv2.setNumThreads(1)
    recognizer = Recognizer(open_gallery(workload.gallery_path))
    pipeline = Pipeline(recognizer)
    # Every fourth vehicle is an impostor, which is scored until it leaves.
    designs = [index if index % 4 else 1000 + index for index in range(workload.design_count)]
    duration_s = HEADWAY_S * len(designs)
    images = synthetic.render_frames(synthetic.draw_road(), animate_traffic(designs), duration_s, DEVICE_FPS)
    photo_path = workload.directory / "frame.jpg"
    stopwatch = Stopwatch()
    with patch.object(recognizer, "score_frame", wraps=recognizer.score_frame) as score_frame:
        for index, image in enumerate(images):
            score_frame.reset_mock()
            start_s = time.process_time()
            pipeline.process_frame(Frame(image, index / DEVICE_FPS, 0))
            elapsed_s = time.process_time() - start_s
            if pipeline.get_current_vehicle() and pipeline.frame_interval_s == ACTIVE_FRAME_INTERVAL_S:
                stopwatch.record_time("tracked frame", elapsed_s)
            if score_frame.called:
                stopwatch.record_time("scored frame", elapsed_s)
                cv2.imwrite(str(photo_path), image)
                stopwatch("photo", lambda: recognizer.recognize(read_photo(photo_path).picture))
    means_ms = stopwatch.compute_means_ms()
    return "; ".join(f"{name}: {ms:.2f} ms, {ms / means_ms['photo']:.2f}×" for name, ms in means_ms.items())


def measure_replay(workload: Workload) -> str:
    """Measure the wall time for a subscriber to replay a full journal."""
    directory = workload.directory
    event = make_vehicle_event("gate", "make and model")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory_directory:  # Commits there need no disk sync.
        with closing(Journal(Path(memory_directory, "full.sqlite"))) as journal:
            for _ in range(workload.event_count):
                journal.append(event)
        shutil.copy(Path(memory_directory, "full.sqlite"), directory)
    (directory / "full.toml").write_text("[events]\njournal = 'full.sqlite'")
    with RunningDaemon(directory, "--config", directory / "full.toml", "--source", MISSING_CAMERA) as daemon:
        daemon.wait_for_status(camera="down")
        start_s = time.perf_counter()
        with Subscriber(daemon.endpoint, since=0) as subscriber:
            next(event for event in subscriber if event.seq == workload.event_count)
        return f"replay of {workload.event_count:,} events: {time.perf_counter() - start_s:.2f} s"


BENCHMARKS = {
    "tracking": measure_tracking,
    "start": measure_start,
    "memory": measure_memory,
    "latency": measure_latency,
    "replay": measure_replay,
}


@click.command(help=__doc__)
@click.argument("names", metavar="[BENCHMARK]...", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--quick", is_flag=True, help="Use minimal sizes, to check that the script runs.")
def main(names: tuple[str, ...], quick: bool) -> None:
    with tempfile.TemporaryDirectory() as name:
        if quick:
            workload = Workload(Path(name), design_count=2, passage_count=1, start_count=1, event_count=100)
        else:
            workload = Workload(Path(name))
            # The children cache their bytecode, as an installed package does.
            os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=f"{name}/bytecode")
        for benchmark in names or BENCHMARKS:
            click.echo(BENCHMARKS[benchmark](workload))


if __name__ == "__main__":
    main()
