"""Injects faults into an RTSP camera, one after another, against one daemon."""

import random
import time
from pathlib import Path
from statistics import fmean
from typing import Any

from edgerecog import synthetic
from tools.testing.cameras import PASSWORD, RtspCamera, encode_h264
from tools.testing.harness import RunningDaemon, count_process_resources, list_process_tree

FAULT_KINDS = ("kill", "stall", "invalid bytes")


def survive_faults(directory: Path, fault_count: int) -> dict[str, Any]:
    """Hold each fault until the daemon reports it, and up to 3 s more. A missed recovery raises."""
    generator = random.Random(1)
    images = synthetic.render_frames(synthetic.draw_road(), [], 8)
    clip = encode_h264(directory / "road.mp4", images, synthetic.FPS)
    detection_times_s = []
    recovery_times_s = []
    descriptor_counts = []
    with RtspCamera(directory, clip) as camera:
        (directory / "gate.toml").write_text(f"[camera]\nsource = '{camera.url}'\npassword = '{PASSWORD}'")
        camera.start()
        with RunningDaemon(directory, "--config", directory / "gate.toml") as daemon:
            daemon.wait_for_status(camera="up")
            for index in range(fault_count):
                kind = FAULT_KINDS[index % len(FAULT_KINDS)]
                detection_s, recovery_s = _inject_fault(camera, daemon, kind, generator.uniform(0.5, 3))
                detection_times_s.append(detection_s)
                recovery_times_s.append(recovery_s)
                descriptor_counts.append(count_process_resources(list_process_tree(daemon.process.pid), "fd"))
            shutdown_s = _measure_shutdown(camera, daemon)
            is_password_shown = "w0rd" in f"{daemon.log_text}{daemon.events}"  # Also if percent-encoded.
    return {
        "faults": fault_count,
        "max_to_down_s": max(detection_times_s),
        "max_to_up_s": max(recovery_times_s),
        "mean_to_up_s": fmean(recovery_times_s),
        "descriptors_first_and_last": (descriptor_counts[0], descriptor_counts[-1]),
        "sigterm_during_a_stall_s": shutdown_s,
        "password_shown": is_password_shown,
    }


def _inject_fault(camera: RtspCamera, daemon: RunningDaemon, kind: str, hold_s: float) -> tuple[float, float]:
    """Return the seconds from the fault to `down`, and from the camera's return to `up`."""
    start_fault = camera.stall if kind == "stall" else camera.kill
    hold_fault = camera.send_invalid_bytes if kind == "invalid bytes" else time.sleep
    end_fault = camera.resume if kind == "stall" else camera.start

    started_at_s = time.monotonic()
    start_fault()
    daemon.wait_for_status(camera="down")
    detection_s = time.monotonic() - started_at_s
    hold_fault(hold_s)
    ended_at_s = time.monotonic()
    end_fault()
    daemon.wait_for_status(camera="up")
    return detection_s, time.monotonic() - ended_at_s


def _measure_shutdown(camera: RtspCamera, daemon: RunningDaemon) -> float:
    camera.stall()
    time.sleep(1)
    started_at_s = time.monotonic()
    daemon.process.terminate()
    exit_status = daemon.wait_for_exit()
    if exit_status:
        raise RuntimeError(f"expected exit status 0 after SIGTERM, got {exit_status}")
    return time.monotonic() - started_at_s
