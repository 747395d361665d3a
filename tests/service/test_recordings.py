"""Video files through the real daemon."""

import pytest
from click.testing import CliRunner

from edgerecog import synthetic
from edgerecog.cli import main
from tests.capture.support import run_ffmpeg
from tests.markers import needs_ffmpeg
from tools.testing.cameras import encode_h264
from tools.testing.harness import RunningDaemon

pytestmark = needs_ffmpeg


def list_labels(daemon):
    return [event["label"] for event in daemon.events if event["type"] == "vehicle"]


def test_run_on_a_directory_dates_events_from_the_start_time_and_applies_the_geometry(
    run_directory, synthetic_gallery_path, two_vehicles
):
    recordings = run_directory / "recordings"
    recordings.mkdir()
    run_ffmpeg(
        "-i",
        two_vehicles,
        "-vf",
        "transpose=cclock,scale=iw*3/4:ih,setsar=1",
        "-preset",
        "veryfast",
        recordings / "1.mp4",
    )
    (recordings / "2.mp4").write_bytes((recordings / "1.mp4").read_bytes())
    (run_directory / "gate.toml").write_text("[camera]\nrotation = 90\naspect_ratio = '3:4'")
    options = [
        "--config",
        run_directory / "gate.toml",
        "--gallery",
        synthetic_gallery_path,
        "--start-time",
        "2026-05-04T14:00+02:00",
    ]
    with RunningDaemon(run_directory, *options, "--source", recordings) as daemon:
        assert daemon.wait_for_exit() == 0
    assert list_labels(daemon) == ["design 0", "design 2"] * 2
    times = [event["time"] for event in daemon.events if event["type"] == "vehicle"]
    assert "2026-05-04T12:00:00" < times[0] < times[1] < times[2] < times[3] < "2026-05-04T12:00:30"


def test_run_with_key_frames_20_s_apart_gives_each_vehicle_after_a_quiet_lane(
    run_directory, synthetic_gallery_path
):
    traffic = [
        synthetic.animate_passage(synthetic.draw_vehicle(design, seed=10), 14 + 3.5 * design)
        for design in range(3)
    ]
    images = synthetic.render_frames(synthetic.draw_road(), traffic, 25)
    clip = encode_h264(run_directory / "quiet.mp4", images, synthetic.FPS, "-g", "200")
    with RunningDaemon(run_directory, "--gallery", synthetic_gallery_path, clip) as daemon:
        assert daemon.wait_for_exit() == 0
    assert list_labels(daemon) == ["design 0", "design 1", "design 2"]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("rotation = 45", "'rotation' in [camera] must be 0, 90, 180 or 270, got 45"),
        ("aspect_ratio = true", "'aspect_ratio' in [camera] must be a number or a quoted string"),
        ("clock = 'wall'", "'clock' in [camera] must be"),
        ("sensor_mode = 'wide'", "'sensor_mode' in [camera] must be WIDTH:HEIGHT"),
        ("ca = 'ca.pem'\nfingerprint = 'ab'", "set only one"),
    ],
)
def test_doctor_invalid_camera_setting_is_named(tmp_path, setting, expected):
    (tmp_path / "gate.toml").write_text(f"[camera]\nsource = '/dev/v4l/by-id/absent'\n{setting}")
    assert expected in CliRunner().invoke(main, ["doctor", "--config", str(tmp_path / "gate.toml")]).output
