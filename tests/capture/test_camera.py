import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest

from edgerecog import synthetic
from edgerecog.capture import freeze, live
from edgerecog.capture.camera import HANG_TIMEOUT_S, LAG_HOLD_S, Camera
from edgerecog.capture.frame import FrameRequest
from edgerecog.capture.freeze import FreezeDetector
from edgerecog.capture.live import LiveStream
from edgerecog.capture.source import parse_source
from edgerecog.errors import CameraError
from tests.capture.support import (
    EVERY_FRAME,
    IDLE,
    SMALL_SIZE,
    find_capture_pid,
    open_camera,
    poll_camera,
    read_recordings,
    render_empty_road,
    wait_for_failure,
    wait_for_frame,
)
from tests.markers import needs_ffmpeg, needs_rtsp
from tools.testing.cameras import PASSWORD, MjpegCamera, RtspCamera, encode_h264
from tools.testing.harness import wait_until


def test_capture_process_imports_no_opencv():
    script = "import sys, edgerecog.capture.worker; sys.exit('cv2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_slow_consumer_gets_the_newest_frame_and_counts_as_lagging():
    with MjpegCamera(render_empty_road(), fps=25) as server, open_camera(server.url) as camera:
        wait_for_frame(camera)
        server.show([np.full((240, 320, 3), 250, np.uint8)])
        time.sleep(1.6)
        frame = wait_for_frame(camera)
        assert frame.image.mean() > 240
        assert frame.outage_s > 1.3
        assert camera.health.is_lagging


@needs_rtsp
def test_stopped_decoder_dates_its_backlog_then_sheds_it_and_reports_lag(tmp_path):
    clock_offset_s = 0
    clip = encode_h264(tmp_path / "road.mp4", render_empty_road(), 25, "-g", "10")
    with RtspCamera(tmp_path, clip) as server:
        server.start()
        source = parse_source(server.url, PASSWORD)
        with closing(Camera(source, lambda: time.monotonic() + clock_offset_s)) as camera:
            wait_for_frame(camera)
            os.kill(find_capture_pid(), signal.SIGSTOP)
            time.sleep(3)
            assert camera.get_frame_age() >= 3
            os.kill(find_capture_pid(), signal.SIGCONT)

            frames = []
            wait_until(lambda: frames.append(wait_for_frame(camera)) or camera.statistics.dropped_frame_count)
            assert max(frame.outage_s for frame in frames) > 1
            assert (camera.health.state, camera.health.is_lagging) == ("up", True)
            wait_until(lambda: wait_for_frame(camera) and camera.get_frame_age() < 0.5)

            camera.request_frame(EVERY_FRAME)
            clock_offset_s = LAG_HOLD_S + 1
            wait_until(camera.read_frame)
            assert camera.health.reason is None


@needs_rtsp
def test_idle_rtsp_camera_gives_only_key_frames_until_the_request_changes(tmp_path):
    clip = encode_h264(tmp_path / "road.mp4", render_empty_road(duration_s=10), 25, "-g", "25")
    with RtspCamera(tmp_path, clip) as server, open_camera(server.url, PASSWORD) as camera:
        server.start()
        second = wait_for_frame(camera, IDLE)
        for _ in range(20):  # Joining the stream can wake the decoder, which then runs for `WAKE_HOLD_S`.
            first = second
            second = wait_for_frame(camera, IDLE)
            if second.time_s - first.time_s == pytest.approx(1, abs=0.2):
                break
        assert second.time_s - first.time_s == pytest.approx(1, abs=0.2)
        assert second.outage_s == 0
        camera.request_frame(IDLE)
        assert wait_for_frame(camera, FrameRequest(0.1)).time_s - second.time_s < 0.3


@needs_rtsp
def test_stream_joined_between_distant_key_frames_says_that_it_waits_for_one(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "NO_FRAME_TIMEOUT_S", 0.2)
    clip = encode_h264(tmp_path / "road.mp4", render_empty_road(duration_s=20), 10, "-g", "200")
    with RtspCamera(tmp_path, clip) as server:
        server.start()
        time.sleep(1.5)  # The only key frame is published before the connection.

        with closing(LiveStream(parse_source(server.url, PASSWORD), FreezeDetector())) as stream:

            def get_waiting_reason():
                assert stream.read_image(EVERY_FRAME) is None
                progress = stream.take_progress()
                return progress and progress.waiting_reason

            assert "waiting for a key frame" in wait_until(get_waiting_reason)


@pytest.mark.parametrize(("fault", "reason"), [(signal.SIGSTOP, "no picture"), (signal.SIGKILL, "died")])
def test_capture_process_that_hangs_or_crashes_is_replaced(fault, reason):
    clock_offset_s = 0
    with (
        MjpegCamera(render_empty_road()) as server,
        closing(Camera(parse_source(server.url), lambda: time.monotonic() + clock_offset_s)) as camera,
    ):
        wait_for_frame(camera)
        first_pid = find_capture_pid()
        os.kill(first_pid, fault)
        os.waitid(os.P_PID, first_pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        poll_camera(camera)
        clock_offset_s = HANG_TIMEOUT_S + 1
        assert reason in (camera.health.reason or wait_for_failure(camera))
        wait_for_frame(camera)
        assert camera.health.state == "up"
        assert find_capture_pid() != first_pid


def test_frozen_stream_is_flagged_until_it_changes_and_is_reopened(monkeypatch):
    monkeypatch.setattr(freeze, "FREEZE_TIMEOUT_S", 0.3)
    with (
        MjpegCamera([synthetic.draw_road(SMALL_SIZE)], fps=25) as server,
        closing(LiveStream(parse_source(server.url), FreezeDetector())) as stream,
    ):

        def is_frozen():
            return wait_until(lambda: stream.read_image(EVERY_FRAME)).is_frozen

        wait_until(is_frozen)
        server.show(render_empty_road())
        wait_until(lambda: not is_frozen())
        server.show([synthetic.draw_road(SMALL_SIZE)])
        monkeypatch.setattr(live, "REOPEN_FROZEN_S", 0)
        with pytest.raises(CameraError, match="frozen"):
            wait_until(is_frozen)


@needs_ffmpeg
@pytest.mark.parametrize("is_still", [True, False])
def test_freeze_detector_on_h264_flags_a_still_image_but_not_an_empty_road(tmp_path, is_still):
    images = [synthetic.draw_road(SMALL_SIZE)] * 180 if is_still else render_empty_road(duration_s=18)
    frames, _ = read_recordings(encode_h264(tmp_path / "clip.mp4", images, 10), request=IDLE)
    detector = FreezeDetector()
    assert [detector.update(frame.image, frame.time_s, frame.time_s // 2) for frame in frames][-1] == is_still


@pytest.mark.parametrize(("key_interval_s", "expected_s"), [(2, 11), (20, 40)])
def test_freeze_detector_waits_for_its_timeout_and_two_key_frames(key_interval_s, expected_s):
    detector = FreezeDetector()
    image = synthetic.draw_road(SMALL_SIZE)
    results = [detector.update(image, time_s, time_s // key_interval_s) for time_s in range(60)]
    assert results.index(True) == expected_s
