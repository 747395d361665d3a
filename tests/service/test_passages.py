"""The daemon's passages across restarts, and its annotated video."""

import cv2
import pytest

from edgerecog import Subscriber, synthetic
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.pipeline.annotation import STATE_COLORS
from edgerecog.pipeline.stays import STAYS_FILE_NAME
from edgerecog.tracking.track import TrackState
from tests.pipeline.samples import KNOWN, OTHER, render_arrival, render_standing
from tools.testing.cameras import MjpegCamera
from tools.testing.harness import RunningDaemon, build_synthetic_gallery, wait_until


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    return build_synthetic_gallery(tmp_path_factory.mktemp("gallery"), range(4))


def wait_for_match(daemon, label):
    """Return the current vehicle once it is settled and has `label`."""
    daemon.wait_for_status(camera="up")
    with Subscriber(daemon.endpoint) as subscriber:

        def get_matching_vehicle():
            state = subscriber.now(label)
            return state.vehicle if state.match and state.vehicle.settled else None

        return wait_until(get_matching_vehicle)


def test_daemon_killed_while_vehicle_waits_reports_only_its_successor(run_directory, gallery):
    with MjpegCamera(render_standing(KNOWN, 1)) as camera:
        arguments = "--gallery", gallery, "--source", camera.url, "--state", run_directory / "state"
        with RunningDaemon(run_directory, *arguments) as daemon:
            first = wait_for_match(daemon, "design 1")
            daemon.process.kill()
        assert (run_directory / "state" / STAYS_FILE_NAME).stat().st_mode & 0o777 == 0o600
        with RunningDaemon(run_directory, *arguments) as daemon:
            assert wait_for_match(daemon, "design 1").id == first.id
        assert [event for event in daemon.events if event["type"] == "vehicle"] == []

        camera.show(render_standing(OTHER, 1))
        with RunningDaemon(run_directory, *arguments) as daemon:
            second = wait_for_match(daemon, "design 2")
    (event,) = [event for event in daemon.events if event["type"] == "vehicle"]
    assert (event["seq"], event["id"], event["position_s"]) == (2, second.id, None)


def test_annotate_recording_draws_tracks_and_redacts_plates(run_directory, gallery):
    images = list(render_arrival(KNOWN, 3))
    synthetic.write_clip(run_directory / "input.avi", images)
    arguments = "--gallery", gallery, "--source", run_directory / "input.avi"
    with RunningDaemon(
        run_directory, *arguments, "--debug", "--annotate", run_directory / "output.mp4"
    ) as daemon:
        assert daemon.wait_for_exit() == 0
        assert "TENTATIVE -> CONFIRMED" in daemon.log_text
    video = cv2.VideoCapture(str(run_directory / "output.mp4"))
    frames = [video.retrieve()[1] for _ in iter(video.grab, False)]
    assert len(frames) / video.get(cv2.CAP_PROP_FPS) == pytest.approx(3, abs=0.4)

    plate = PlateDetector().detect_primary_plate(images[-1])
    x0, y0, x1, y1 = plate.plate_box
    characters = slice(y0 + 4, y1 - 4), slice(x0 + 8, x1 - 8), 1
    assert frames[-1][characters].std() < 0.1 * images[-1][characters].std()
    is_track_color = abs(frames[-1].astype(int) - STATE_COLORS[TrackState.CONFIRMED]).max(axis=2) < 60
    assert cv2.boundingRect(is_track_color.astype("uint8"))[:2] == pytest.approx(
        plate.vehicle_box[:2], abs=25
    )


@pytest.mark.parametrize(
    ("output_name", "expected_message"),
    [
        ("clips/input.mp4", "would replace the input"),
        ("link.mp4", "would replace the input"),
        ("output.avi", "expected the suffix .mp4"),
        ("missing/output.mp4", "does not exist"),
    ],
)
def test_annotate_invalid_output_is_refused(run_directory, output_name, expected_message):
    clip = run_directory / "clips/input.mp4"
    clip.parent.mkdir()
    clip.write_bytes(b"recording")
    (run_directory / "link.mp4").symlink_to(clip)
    with RunningDaemon(
        run_directory, "--source", clip.parent, "--annotate", run_directory / output_name
    ) as daemon:
        assert daemon.wait_for_exit() != 0
        assert expected_message in daemon.log_text
    assert clip.read_bytes() == b"recording"
