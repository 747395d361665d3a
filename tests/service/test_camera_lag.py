"""What the daemon reports when its decoder falls behind."""

import os
import signal
import time
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from edgerecog import synthetic
from edgerecog.events.subscriber import Subscriber
from tests.markers import needs_rtsp
from tools.testing.cameras import RtspCamera, encode_h264
from tools.testing.harness import RunningDaemon, find_free_port, list_process_tree, wait_until


@needs_rtsp
def test_daemon_with_a_stopped_decoder_names_no_vehicle_and_reports_lag(
    run_directory, synthetic_gallery_path
):
    standing = synthetic.animate_passage(synthetic.draw_vehicle(1, seed=10), -2, wait_s=9)
    images = synthetic.render_frames(synthetic.draw_road(), [standing], 2)
    clip = encode_h264(run_directory / "standing.mp4", images, synthetic.FPS, "-g", "5")
    address = f"127.0.0.1:{find_free_port()}"
    with RtspCamera(run_directory, clip, requires_password=False) as camera:
        camera.start()
        with (
            RunningDaemon(
                run_directory, "--gallery", synthetic_gallery_path, "--source", camera.url, "--web", address
            ) as daemon,
            Subscriber(daemon.endpoint) as subscriber,
        ):
            daemon.wait_for_status(camera="up")
            wait_until(lambda: subscriber.now("design 1").match)
            _, capture_pid = list_process_tree(daemon.process.pid)
            os.kill(capture_pid, signal.SIGSTOP)
            time.sleep(2)
            state = subscriber.now("design 1")
            assert (state.camera, state.vehicle, state.match) == ("down", None, None)

            time.sleep(0.5)
            os.kill(capture_pid, signal.SIGCONT)
            assert "late or dropped" in daemon.wait_for_status(camera="up", lagging=True)["reason"]
            wait_until(lambda: b"edgerecog_camera_lagging 1.0" in urlopen(f"http://{address}/metrics").read())
            with pytest.raises(HTTPError) as failure:
                urlopen(f"http://{address}/healthz")
            assert (failure.value.code, failure.value.read()) == (503, b"camera lagging\n")
            wait_until(lambda: subscriber.now("design 1").match)
