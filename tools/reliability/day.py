"""Replay a day's passages through the real daemon, without the idle hours, and measure resource growth."""

import subprocess
from pathlib import Path
from typing import Any

from edgerecog import synthetic
from edgerecog.events.subscriber import Subscriber
from tools.testing.cameras import encode_h264
from tools.testing.harness import (
    RunningDaemon,
    build_synthetic_gallery,
    count_process_resources,
    list_process_tree,
    measure_memory_mb,
    wait_until,
)

DESIGN_COUNT = 10
IMPOSTOR_COUNT = 2  # The number of those designs that are not in the gallery.
HEADWAY_S = 3.2
SAMPLE_INTERVAL_PASSAGES = 50  # Buffers and caches are full by the first sample.
SAMPLE_TIMEOUT_S = 600


def replay_day(directory: Path, passage_count: int) -> dict[str, Any]:
    """Return the event count, and the variation of memory, file descriptors and threads during the run."""
    # One more loop than needed, so that the daemon is still running at the last sample.
    loop_count = passage_count // DESIGN_COUNT + 1
    video_path = _write_video(directory, loop_count)
    sample_interval = min(SAMPLE_INTERVAL_PASSAGES, passage_count)
    gallery_path = build_synthetic_gallery(directory, range(DESIGN_COUNT - IMPOSTOR_COUNT))
    memory_mb = []
    fd_counts = []
    thread_counts = []
    with RunningDaemon(directory, "--gallery", gallery_path, "--source", video_path) as daemon:
        for seq in range(sample_interval, passage_count + 1, sample_interval):
            with Subscriber(daemon.endpoint) as subscriber:  # Exposes a leak on each client connection.
                wait_until(subscriber.now)
            _wait_for_seq(daemon, seq)
            pids = list_process_tree(daemon.process.pid)
            memory_mb.append(measure_memory_mb(pids))
            fd_counts.append(count_process_resources(pids, "fd"))
            thread_counts.append(count_process_resources(pids, "task"))
        daemon.wait_for_exit()
    return {
        "passages": loop_count * DESIGN_COUNT,
        "events": len(daemon.vehicle_events),
        "memory_growth_mb": max(memory_mb) - memory_mb[0],
        "file_descriptors_min_max": (min(fd_counts), max(fd_counts)),
        "threads_min_max": (min(thread_counts), max(thread_counts)),
    }


def _wait_for_seq(daemon: RunningDaemon, seq: int) -> None:
    wait_until(lambda: daemon.events[-1]["seq"] >= seq, SAMPLE_TIMEOUT_S)


def _write_video(directory: Path, loop_count: int) -> Path:
    """Write an H.264 video in which each design passes `loop_count` times, and return its path."""
    sprites = [
        synthetic.animate_passage(synthetic.draw_vehicle(design, seed=10), 0.2 + design * HEADWAY_S)
        for design in range(DESIGN_COUNT)
    ]
    frames = synthetic.render_frames(synthetic.draw_road(), sprites, DESIGN_COUNT * HEADWAY_S)
    loop_path = encode_h264(directory / "loop.mp4", frames, synthetic.FPS)
    video_path = directory / "day.mp4"
    input_options = ["-stream_loop", str(loop_count - 1), "-i", str(loop_path)]
    subprocess.run(["ffmpeg", "-v", "error", *input_options, "-c", "copy", video_path], check=True)
    return video_path
