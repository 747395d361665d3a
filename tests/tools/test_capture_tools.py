"""Smoke tests of the capture measurements, on small clips."""

import re

from click.testing import CliRunner

from edgerecog import synthetic
from tests.capture.support import render_empty_road
from tests.markers import needs_rtsp
from tools.benchmarks import idle
from tools.reliability import idle_passages
from tools.reliability.camera_lag import measure_lag
from tools.testing.cameras import encode_h264

pytestmark = needs_rtsp


def test_idle_benchmark_prints_a_ratio(tmp_path):
    clip = encode_h264(tmp_path / "road.mp4", render_empty_road(), 25, "-g", "5")
    result = CliRunner().invoke(idle.main, [str(clip), "--seconds", "1.5"])
    assert re.search(r"for decoding every frame: \d+\.\d\d×", result.output), result.exception


def test_measure_lag_on_a_throttled_daemon_names_no_departed_vehicle(run_directory):
    result = measure_lag(run_directory, 2, size=(320, 180))
    assert result["responses_by_camera_state"]
    assert result["responses_naming_one_gone_over_2_s"] == 0


def test_compare_idle_passages_finds_a_synthetic_vehicle_both_ways(tmp_path, monkeypatch):
    monkeypatch.setattr(idle_passages, "QUIET_S", 8)
    monkeypatch.setattr(idle_passages, "RATE_OPTIONS", {"variable": "-crf 23"})
    vehicle = synthetic.animate_passage(synthetic.draw_vehicle(1, seed=10), 0.5)
    images = synthetic.render_frames(synthetic.draw_road((320, 240)), [vehicle], 4)
    result = idle_passages.compare_idle_passages(
        tmp_path, 1, [encode_h264(tmp_path / "lane.mp4", images, 10)]
    )
    assert (result["events_without_idling"], result["events_with_idling"]) == (1, 1)
