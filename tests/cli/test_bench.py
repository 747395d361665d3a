"""The `edgerecog bench` command."""

import pytest

from edgerecog import synthetic
from edgerecog.evaluation.stream_timing import StreamTiming
from edgerecog.evaluation.timing import STAGES
from tests.photos import save_image
from tools.testing.cameras import MjpegCamera
from tools.testing.harness import find_free_port


def test_bench_no_arguments_reports_synthetic_input(edgerecog):
    output = edgerecog("bench")
    assert "12 synthetic frames, 1000 entries" in output
    assert "frames a second" in output


def test_bench_user_gallery_and_photos_times_every_stage(edgerecog, cars):
    (result,) = edgerecog("bench --json --gallery cars.gallery photos/Alder/0.jpg")
    assert result["entries"] == 6
    assert result["synthetic"] is False
    assert set(STAGES) < set(result["ms"])


def test_bench_no_plate_reports_cause(edgerecog, cars, tmp_path):
    save_image(tmp_path / "road.jpg", synthetic.draw_road())
    assert "no plate was found" in edgerecog("bench --gallery cars.gallery road.jpg", 1)


def test_bench_recording_reports_frames_that_gate_takes(edgerecog, cars, tmp_path):
    synthetic.write_clip(
        tmp_path / "road.avi", synthetic.render_frames(synthetic.draw_road((640, 360)), [], 4)
    )
    (result,) = edgerecog("bench --json --gallery cars.gallery --source road.avi photos/Alder/0.jpg")
    stream = result["stream"]
    assert (stream["width"], stream["height"], stream["is_lagging"]) == (640, 360, False)
    assert stream["fps"] == pytest.approx(synthetic.FPS)
    assert stream["decoding_cores"] > 0


def test_bench_config_uses_its_camera_and_gallery(edgerecog, cars, tmp_path):
    with MjpegCamera(synthetic.render_frames(synthetic.draw_road((640, 360)), [], 1)) as camera:
        (tmp_path / "gate.toml").write_text(f"gallery = 'cars.gallery'\n[camera]\nsource = '{camera.url}'")
        output = edgerecog("bench --config gate.toml --seconds 1 photos/Alder/0.jpg")
    assert "6 entries" in output
    assert "this 640×360 stream" in output
    assert "sustain the stream" in output


def test_bench_unusable_source_reports_cause(edgerecog, tmp_path):
    synthetic.write_clip(tmp_path / "short.avi", [synthetic.draw_road()])
    assert "too short to time" in edgerecog("bench --source short.avi", 1)
    assert "check the camera" in edgerecog(f"bench --source http://127.0.0.1:{find_free_port()}/video", 1)


@pytest.mark.parametrize(
    ("decoding_cores", "is_lagging", "recognition_cores", "core_count", "expected"),
    [
        (1.5, False, 0.9, 4, True),
        (0.2, True, 0.1, 4, False),
        (0.2, False, 1.1, 4, False),
        (0.6, False, 0.5, 1, False),
    ],
)
def test_is_sustainable_needs_no_lag_and_enough_cores(
    decoding_cores, is_lagging, recognition_cores, core_count, expected
):
    timing = StreamTiming(1280, 720, 15, decoding_cores, is_lagging)
    assert timing.is_sustainable(recognition_cores, core_count) is expected
