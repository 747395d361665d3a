"""Starves the daemon of CPU on a 1080p25 RTSP stream, and checks that `now` never reports the past.

Usage: python -m tools.reliability lag [--count SECONDS]
"""

import contextlib
import itertools
import os
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av

from edgerecog import synthetic
from edgerecog.errors import RequestError
from edgerecog.events.subscriber import Subscriber
from tools.testing.cameras import RtspCamera, encode_h264
from tools.testing.harness import (
    RunningDaemon,
    build_synthetic_gallery,
    list_process_tree,
    measure_cpu_s,
)

FPS = 25
DESIGN_COUNT = 4
HEADWAY_S = 6.0
WAIT_S = 2.5
VISIBLE_S = WAIT_S + 2.5  # From `animate_passage`.
CPU_FRACTION = 0.05
THROTTLE_PERIOD_S = 0.1


def measure_lag(directory: Path, duration_s: int, size: tuple[int, int] = (1920, 1080)) -> dict[str, Any]:
    """Query `now` for `duration_s`, and compare each vehicle named with what the camera was sending."""
    traffic = [
        synthetic.animate_passage(synthetic.draw_vehicle(design, seed=10), design * HEADWAY_S, WAIT_S)
        for design in range(DESIGN_COUNT)
    ]
    images = synthetic.render_frames(synthetic.draw_road(size), traffic, DESIGN_COUNT * HEADWAY_S, FPS)
    clip = encode_h264(directory / "traffic.mp4", images, FPS, "-b:v", str(2 * size[0] * size[1]))
    gallery = build_synthetic_gallery(directory, range(DESIGN_COUNT))
    since_departures_s = []
    states = []
    with RtspCamera(directory, clip, requires_password=False) as camera:
        camera.start()
        with (
            RunningDaemon(directory, "--gallery", gallery, "--source", camera.url) as daemon,
            Subscriber(daemon.endpoint) as subscriber,
        ):
            daemon.wait_for_status(camera="up")
            loop_started_at_s = _find_loop_start(camera)
            pids = list_process_tree(daemon.process.pid)
            started_cpu_s = measure_cpu_s(pids)
            started_at_s = time.monotonic()
            with limit_cpu(pids, CPU_FRACTION):
                while time.monotonic() < started_at_s + duration_s:
                    time.sleep(0.2)
                    try:
                        state = subscriber.now()
                    except RequestError:
                        states.append("no response")
                        continue
                    states.append(state.camera)
                    if state.vehicle and state.vehicle.label:
                        entered_at_s = loop_started_at_s + int(state.vehicle.label.split()[-1]) * HEADWAY_S
                        since_entry_s = (time.monotonic() - entered_at_s) % (DESIGN_COUNT * HEADWAY_S)
                        since_departures_s.append(max(since_entry_s - VISIBLE_S, 0))
            cpu_fraction = (measure_cpu_s(pids) - started_cpu_s) / (time.monotonic() - started_at_s)
            statuses = [event for event in daemon.events if event["type"] == "status"]
    return {
        "cpu_fraction": cpu_fraction,
        "responses_by_camera_state": {state: states.count(state) for state in sorted(set(states))},
        "responses_naming_a_vehicle": len(since_departures_s),
        "responses_naming_one_gone_over_2_s": sum(seconds > 2 for seconds in since_departures_s),
        "max_since_departure_s": max(since_departures_s, default=0),
        "lagging_and_all_statuses": (sum(status["lagging"] for status in statuses), len(statuses)),
        "dropped_frames": statuses[-1]["dropped_frames"],
        "passages_and_events": (
            duration_s // HEADWAY_S,
            sum(event["type"] == "vehicle" for event in daemon.events),
        ),
    }


@contextlib.contextmanager
def limit_cpu(pids: list[int], fraction: float) -> Iterator[None]:
    """Hold the processes together to `fraction` of a core, by stopping them when they exceed it."""
    stop = threading.Event()

    def send_signal(number: int) -> None:
        for pid in pids:
            os.kill(pid, number)

    def enforce_budget() -> None:
        quota_s = fraction * THROTTLE_PERIOD_S
        limit_s = measure_cpu_s(pids)
        while not stop.is_set():
            period_end_s = time.monotonic() + THROTTLE_PERIOD_S
            limit_s = min(limit_s, measure_cpu_s(pids)) + quota_s  # Debt carries over; credit does not.
            if measure_cpu_s(pids) < limit_s:
                send_signal(signal.SIGCONT)
                while measure_cpu_s(pids) < limit_s and time.monotonic() < period_end_s:
                    time.sleep(0.002)
                send_signal(signal.SIGSTOP)
            stop.wait(period_end_s - time.monotonic())
        send_signal(signal.SIGCONT)

    thread = threading.Thread(target=enforce_budget)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _find_loop_start(camera: RtspCamera) -> float:
    """Return a monotonic time at which the camera sent the clip's first frame, by matching packets."""
    with av.open(camera.clip) as file:
        indices = {bytes(packet)[-32:]: index for index, packet in enumerate(file.demux(video=0))}
    starts_s = []
    with av.open(camera.url, options={"rtsp_transport": "tcp"}) as stream:
        for packet in itertools.islice(stream.demux(video=0), 3 * FPS):
            index = indices.get(bytes(packet)[-32:])
            if index is not None:
                starts_s.append(time.monotonic() - index / FPS)
    return min(starts_s)
