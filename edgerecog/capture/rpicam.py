"""Reads a Pi camera module through rpicam-vid, which writes planar full-range YUV 4:2:0."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any, NamedTuple

import av

from edgerecog.capture.source import DEVICE_FPS, DeviceOptions, Source
from edgerecog.capture.stream import IDENTITY, Packet, StreamInfo
from edgerecog.errors import CameraError

TUNING_ROOT = Path("/usr/share/libcamera/ipa/rpi")
DEVICE_TREE_COMPATIBLE = Path("/proc/device-tree/compatible")
LIST_TIMEOUT_S = 5
MAX_STDERR_BYTES = 65536

# rpicam-apps prints these in core/rpicam_app.cpp, core/options.cpp and apps/rpicam_vid.cpp.
REASONS_BY_MESSAGE = {
    "no cameras available": "rpicam-vid finds no camera; check the ribbon cable",
    "selected camera is not available": "no camera has that number; run rpicam-vid --list-cameras",
    "failed to acquire camera": "another program is using it",
    "legacy camera stack": "the legacy camera stack is enabled; turn it off in raspi-config",
    "only supports the Raspberry Pi": "rpicam-vid finds no Raspberry Pi camera hardware that it may open",
    "Device timeout detected": "the sensor sends no frames; check the ribbon cable",
}


class SensorMode(NamedTuple):
    width_px: int
    height_px: int
    max_fps: float
    crop_width_px: int


def build_stream_info(options: DeviceOptions) -> StreamInfo:
    return StreamInfo(
        codec_name="rawvideo",
        is_intra_only=True,
        extradata=None,
        width_px=options.width_px,
        height_px=options.height_px,
        pixel_format="yuvj420p",
        bits_per_coded_sample=0,
        pixel_aspect=1.0,
        display_matrix=IDENTITY,
    )


def read_packets(source: Source) -> Generator[Packet]:
    """Yield one packet per frame. Raises CameraError when rpicam-vid ends."""
    frame_bytes = source.device.width_px * source.device.height_px * 3 // 2
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # A non-blocking pipe drops the messages that do not fit, so a long run cannot block on it.
        stderr_fd, child_stderr_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        stack.callback(os.close, stderr_fd)
        stack.callback(os.close, child_stderr_fd)
        try:
            command = build_command(source, directory)
            child = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, stderr=child_stderr_fd)
            )
        except OSError as error:
            raise CameraError(f"cannot run rpicam-vid ({error.strerror}); install rpicam-apps") from None
        stack.callback(child.kill)
        assert child.stdout

        while len(planes := child.stdout.read(frame_bytes)) == frame_bytes:
            packet = av.Packet(planes)
            packet.is_keyframe = True
            yield packet

        stderr = b""
        with contextlib.suppress(BlockingIOError):
            stderr = os.read(stderr_fd, MAX_STDERR_BYTES)
        raise CameraError(explain_exit(stderr.decode(errors="replace")))


def build_command(source: Source, directory: Path) -> list[str]:
    """Return the command line. A tuning file that limits the exposure is written to `directory`."""
    options = source.device
    lens_position = "default" if options.focus_m is None else f"{1 / options.focus_m:.3f}"  # In dioptres.
    command = (
        f"rpicam-vid --camera {source.address} --timeout 0 --nopreview --verbose 0 --codec yuv420 "
        f"--width {options.width_px} --height {options.height_px} --framerate {DEVICE_FPS} "
        f"--exposure short --autofocus-mode manual --lens-position {lens_position} --flush --output -"
    ).split()

    sensor_mode = options.sensor_mode
    tuning_directory = _get_tuning_directory()
    if tuning_directory.is_dir():
        sensor, modes = _list_sensor(source.address)
        sensor_mode = sensor_mode or _select_widest_mode(modes, options)
        tuning_file = directory / "tuning.json"
        with contextlib.suppress(OSError, ValueError):  # Without a tuning file, "--exposure short" remains.
            tuning = json.loads((tuning_directory / f"{sensor}.json").read_text())
            _limit_exposure(tuning, round(options.shutter_ms * 1000))
            tuning_file.write_text(json.dumps(tuning))
            command += ["--tuning-file", str(tuning_file)]
    if sensor_mode:
        command += ["--mode", sensor_mode]
    return command


def explain_exit(stderr: str) -> str:
    """Return the cause of rpicam-vid's exit, from what it printed."""
    for message, reason in REASONS_BY_MESSAGE.items():
        if message in stderr:
            return reason
    last_line = stderr.strip().rpartition("\n")[2]
    return f"rpicam-vid exited: {last_line.strip()[:200] or 'it printed no error'}"


def _get_tuning_directory() -> Path:
    """Return the directory for this board's image signal processor: PiSP on a Pi 5, else VC4."""
    is_pi_5 = DEVICE_TREE_COMPATIBLE.exists() and b"bcm2712" in DEVICE_TREE_COMPATIBLE.read_bytes()
    return TUNING_ROOT / ("pisp" if is_pi_5 else "vc4")


def _list_sensor(camera_index: str) -> tuple[str | None, list[SensorMode]]:
    """Return the model name and the modes of one camera, from `rpicam-vid --list-cameras`."""
    try:
        command = ["rpicam-vid", "--list-cameras"]
        listing = subprocess.run(command, capture_output=True, text=True, timeout=LIST_TIMEOUT_S).stdout
    except subprocess.TimeoutExpired:
        return None, []
    section = re.search(
        rf"^{int(camera_index)} : (\S+)(.*?)(?=^\d+ : |\Z)", listing, re.MULTILINE | re.DOTALL
    )
    if not section:
        return None, []
    modes = re.findall(r"(\d+)x(\d+) \[([\d.]+) fps - \(\d+, ?\d+\)/(\d+)x\d+ crop\]", section[2])
    return section[1], [
        SensorMode(int(width), int(height), float(fps), int(crop)) for width, height, fps, crop in modes
    ]


def _select_widest_mode(modes: list[SensorMode], options: DeviceOptions) -> str | None:
    """Return the smallest sufficient mode of those with the widest field of view.

    Left to itself, rpicam-vid crops a Camera Module 3 to two thirds of its width for 1280×720.
    """
    sufficient = [
        mode
        for mode in modes
        if mode.width_px >= options.width_px
        and mode.height_px >= options.height_px
        and mode.max_fps >= DEVICE_FPS
    ]
    if not sufficient:
        return None
    best = min(sufficient, key=lambda mode: (-mode.crop_width_px, mode.width_px * mode.height_px))
    return f"{best.width_px}:{best.height_px}"


def _limit_exposure(node: Any, max_exposure_us: int) -> None:
    """Cap every exposure profile in a libcamera tuning file, in place.

    "--exposure short" alone still reaches 60 ms in dim light, and "--shutter" overexposes in sunlight.
    """
    if isinstance(node, dict):
        for profile in node.get("exposure_modes", {}).values():
            profile["shutter"] = [min(exposure_us, max_exposure_us) for exposure_us in profile["shutter"]]
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            _limit_exposure(child, max_exposure_us)
