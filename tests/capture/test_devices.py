"""No camera device is attached: rpicam-vid is a stand-in script, and V4L2 is only opened."""

import dataclasses
import itertools
import json
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from edgerecog.capture import rpicam
from edgerecog.capture.camera import Camera
from edgerecog.capture.source import DeviceOptions, parse_source
from tests.capture.support import wait_for_failure, wait_for_frame
from tools.testing.harness import wait_until

CAMERA_LIST = """Available cameras
-----------------
0 : imx708_wide [4608x2592 10-bit RGGB] (/base/axi/i2c@88000/imx708@1a)
    Modes: 'SRGGB10_CSI2P' : 1536x864 [120.13 fps - (768, 432)/3072x1728 crop]
                             2304x1296 [56.03 fps - (0, 0)/4608x2592 crop]
                             4608x2592 [14.35 fps - (0, 0)/4608x2592 crop]

1 : imx219 [3280x2464 10-bit RGGB] (/base/axi/i2c@80000/imx219@10)
    Modes: 'SRGGB10_CSI2P' : 640x480 [206.65 fps - (1000, 752)/1280x960 crop]
                             1640x1232 [41.85 fps - (0, 0)/3280x2464 crop]
                             1920x1080 [47.57 fps - (680, 692)/1920x1080 crop]
                             3280x2464 [21.19 fps - (0, 0)/3280x2464 crop]
"""
WRITE_RED_FRAMES = """
options = dict(zip(sys.argv, sys.argv[1:]))
assert options["--codec"] == "yuv420" and options["--output"] == "-" and options["--timeout"] == "0"
pixels = int(options["--width"]) * int(options["--height"])
while True:
    sys.stdout.buffer.write(bytes([76] * pixels + [85] * (pixels // 4) + [255] * (pixels // 4)))
    time.sleep(0.05)
"""


@pytest.fixture
def install_rpicam(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "rpicam-vid").write_text(f"#!{sys.executable}\nimport sys, time\n{script}")
        (tmp_path / "rpicam-vid").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))

    return install


def make_source(setting="rpicam", **options):
    return dataclasses.replace(parse_source(setting), device=DeviceOptions(**options))


def build_options(source, directory):
    return dict(itertools.pairwise(rpicam.build_command(source, directory)))


def test_v4l2_absent_device_is_down_and_its_link_is_followed_when_it_appears(tmp_path):
    source = dataclasses.replace(parse_source("/dev/video99"), address=str(tmp_path / "usb-camera"))
    with closing(Camera(source)) as camera:
        assert "No such file" in wait_for_failure(camera)
        (tmp_path / "plain file").touch()
        (tmp_path / "usb-camera").symlink_to(tmp_path / "plain file")
        wait_until(lambda: "not a V4L2 camera" in wait_for_failure(camera))


def test_rpicam_planes_become_full_range_color(install_rpicam):
    install_rpicam(WRITE_RED_FRAMES)
    with closing(Camera(make_source(width_px=256, height_px=128))) as camera:
        for _ in range(3):
            image = wait_for_frame(camera).image
            assert image.shape == (128, 256, 3)
            assert np.allclose(image, (0, 0, 255), atol=3)


def test_rpicam_failures_give_their_cause(tmp_path, install_rpicam):
    install_rpicam("sys.exit('ERROR: *** no cameras available ***')")
    with closing(Camera(make_source())) as camera:
        assert "ribbon cable" in wait_for_failure(camera)
        install_rpicam("sys.exit('ERROR: *** failed to start camera ***')")
        wait_until(lambda: "failed to start camera" in wait_for_failure(camera))
        (tmp_path / "rpicam-vid").unlink()
        wait_until(lambda: "install rpicam-apps" in wait_for_failure(camera))


def test_rpicam_command_defaults_to_short_exposures_and_fixed_focus(tmp_path):
    options = build_options(make_source(), tmp_path)
    assert (options["--exposure"], options["--autofocus-mode"], options["--lens-position"]) == (
        "short",
        "manual",
        "default",
    )
    options = build_options(make_source(focus_m=4, sensor_mode="1536:864"), tmp_path)
    assert (options["--lens-position"], options["--mode"]) == ("0.250", "1536:864")


@pytest.mark.parametrize(
    ("setting", "sensor", "expected_mode"),
    [("rpicam", "imx708_wide", "2304:1296"), ("rpicam:1", "imx219", "1640:1232")],
)
def test_rpicam_command_caps_the_exposure_and_keeps_the_full_field_of_view(
    tmp_path, monkeypatch, install_rpicam, setting, sensor, expected_mode
):
    def make_tuning(exposures_us):
        channel = {"exposure_modes": {"short": {"shutter": exposures_us, "gain": [1, 2, 4, 16]}}}
        return {"version": 2.0, "algorithms": [{"rpi.dpc": {}}, {"rpi.agc": {"channels": [channel]}}]}

    install_rpicam(f"print({CAMERA_LIST!r})")
    monkeypatch.setattr(rpicam, "TUNING_ROOT", tmp_path)
    monkeypatch.setattr(rpicam, "DEVICE_TREE_COMPATIBLE", tmp_path / "compatible")
    (tmp_path / "compatible").write_bytes(b"raspberrypi,5-model-b\0brcm,bcm2712\0")
    (tmp_path / "pisp").mkdir()
    (tmp_path / "pisp" / f"{sensor}.json").write_text(json.dumps(make_tuning([100, 5000, 20000, 60000])))

    options = build_options(make_source(setting), tmp_path)
    assert options["--mode"] == expected_mode
    assert json.loads(Path(options["--tuning-file"]).read_text()) == make_tuning([100, 5000, 7000, 7000])
