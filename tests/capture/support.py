"""Drives cameras and recordings for the capture tests."""

import os
import select
import subprocess
from contextlib import closing
from pathlib import Path

from edgerecog import synthetic
from edgerecog.capture.camera import Camera
from edgerecog.capture.frame import FrameRequest
from edgerecog.capture.recording import RecordingReader
from edgerecog.capture.source import parse_source
from tools.testing.harness import list_process_tree, wait_until

SMALL_SIZE = (320, 240)
EVERY_FRAME = FrameRequest()
IDLE = FrameRequest(0.27, is_idle=True)


def render_empty_road(size=SMALL_SIZE, duration_s=4):
    return synthetic.render_frames(synthetic.draw_road(size), [], duration_s)


def open_camera(setting, password=None):
    return closing(Camera(parse_source(setting, password)))


def poll_camera(camera, request=EVERY_FRAME):
    camera.request_frame(request)
    if camera.fileno():
        select.select([camera.fileno()], [], [], 0.1)
    return camera.read_frame()


def wait_for_frame(camera, request=EVERY_FRAME):
    try:
        return wait_until(lambda: poll_camera(camera, request), 30)
    except TimeoutError as error:
        raise TimeoutError(camera.health) from error


def wait_for_failure(camera):
    wait_until(lambda: not poll_camera(camera) and camera.health.state == "down")
    return camera.health.reason


def find_capture_pid():
    (pid,) = (
        pid
        for pid in list_process_tree(os.getpid())
        if b"capture.worker" in Path(f"/proc/{pid}/cmdline").read_bytes()
    )
    return pid


def read_recordings(*paths, request=EVERY_FRAME, **options):
    """Return the frames and the warnings."""
    warnings = []
    with RecordingReader(paths, on_warning=warnings.append, **options) as reader:
        frames = list(iter(lambda: reader.read_frame(request), None))
    return frames, warnings


def run_ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)
