"""End-to-end tests of `edgerecog run` in a subprocess."""

import os
import resource
import shutil
import signal
import socket
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgerecog import synthetic
from edgerecog.events.schema import VehicleEvent
from edgerecog.events.subscriber import Subscriber
from edgerecog.gallery import Gallery, open_gallery, save_gallery
from tools.reliability.kills import measure_kill_recovery
from tools.testing.cameras import MjpegCamera
from tools.testing.harness import (
    DEFAULT_TIMEOUT_S,
    RunningDaemon,
    build_synthetic_gallery,
    list_process_tree,
    wait_until,
)

ROAD = synthetic.draw_road()
EMPTY_FRAMES = list(synthetic.render_frames(ROAD, [], 1))
MISSING_DEVICE = "/dev/v4l/by-id/absent"


def is_lane_empty(state):
    return state.camera == "up" and state.vehicle is None


def show_vehicle(daemon, camera, design):
    """Make a vehicle arrive and stop in front of the camera, and return its event."""
    previous_count = len(daemon.vehicle_events)
    sprite = synthetic.animate_passage(synthetic.draw_vehicle(design, seed=10), 0.3, wait_s=100)
    arrival_frames = list(synthetic.render_frames(ROAD, [sprite], 2))
    camera.show(arrival_frames[-4:], first=arrival_frames)
    return wait_until(lambda: daemon.vehicle_events[previous_count:])[0]


def test_daemon_video_file_publishes_events_and_exits_without_writing_journal(
    run_directory, synthetic_gallery_path, two_vehicles
):
    with RunningDaemon(
        run_directory, "--gallery", synthetic_gallery_path, "--source", two_vehicles
    ) as daemon:
        assert daemon.wait_for_exit() == 0
    assert [(event["seq"], event["label"]) for event in daemon.vehicle_events] == [
        (1, "design 0"),
        (2, "design 2"),
    ]
    assert {"type": "status", "seq": 2, "reason": "the video ended"}.items() <= daemon.events[-1].items()
    event_time = datetime.fromisoformat(daemon.vehicle_events[0]["time"])
    modification_time = datetime.fromtimestamp(two_vehicles.stat().st_mtime, UTC)
    assert timedelta(0) < modification_time - event_time < timedelta(minutes=1)
    assert not list(run_directory.rglob("*.sqlite")) + list(run_directory.rglob("*.jpg"))


def test_daemon_realtime_runs_for_video_duration(run_directory):
    synthetic.write_clip(run_directory / "short.avi", EMPTY_FRAMES * 2)
    with RunningDaemon(run_directory, "--source", run_directory / "short.avi", "--realtime") as daemon:
        assert daemon.wait_for_exit() == 0
    first, *_, last = (datetime.fromisoformat(event["time"]) for event in daemon.events)
    assert last - first > timedelta(seconds=1.9)


@pytest.mark.parametrize("option", ["--source", "--gallery", "--config"])
def test_daemon_missing_file_prints_one_line_with_path(run_directory, two_vehicles, option):
    with RunningDaemon(run_directory, "--source", two_vehicles, option, run_directory / "gone") as daemon:
        assert daemon.wait_for_exit() == 1
        (line,) = daemon.log_text.splitlines()
    assert "gone" in line


def test_daemon_missing_camera_keeps_sending_heartbeats(run_directory):
    with RunningDaemon(run_directory, "--source", MISSING_DEVICE) as daemon:
        assert MISSING_DEVICE in daemon.wait_for_status(camera="down")["reason"]
        previous_count = len(daemon.events)
        wait_until(lambda: len(daemon.events) > previous_count)
        with Subscriber(daemon.endpoint) as subscriber:
            state = subscriber.now("design 0")
    assert (state.camera, state.vehicle, state.match) == ("down", None, None)


def test_daemon_sigterm_with_hung_capture_process_exits(run_directory):
    with MjpegCamera(EMPTY_FRAMES) as camera, RunningDaemon(run_directory, "--source", camera.url) as daemon:
        daemon.wait_for_status(camera="up")
        _, capture_pid = list_process_tree(daemon.process.pid)
        os.kill(capture_pid, signal.SIGSTOP)
        daemon.process.terminate()
        assert daemon.wait_for_exit() == 0
    assert [event["reason"] for event in daemon.events if event["reason"]] == ["the daemon stopped"]
    wait_until(lambda: not Path(f"/proc/{capture_pid}").exists())


def test_daemon_sigterm_during_slow_startup_exits(run_directory):
    os.mkfifo(run_directory / "gate.toml")
    with (
        RunningDaemon(run_directory, "--config", run_directory / "gate.toml") as daemon,
        (run_directory / "gate.toml").open("w"),
    ):
        daemon.process.terminate()
        assert daemon.wait_for_exit() == 0


def test_daemon_sigterm_during_gallery_migration_exits(run_directory, synthetic_gallery_path):
    gallery_path = Path(shutil.copy(synthetic_gallery_path, run_directory))
    small_gallery = open_gallery(synthetic_gallery_path)
    descriptors, histograms = (
        np.concatenate([rows] * 200) for rows in (small_gallery.descriptors, small_gallery.histograms)
    )
    with RunningDaemon(run_directory, "--source", MISSING_DEVICE, "--gallery", gallery_path) as daemon:
        daemon.wait_for_status()
        save_gallery(
            Gallery(small_gallery.entries * 200, descriptors, histograms, descriptor_version="older"),
            gallery_path,
        )
        wait_until(lambda: "refitting" in daemon.log_text)
        daemon.process.terminate()
        assert daemon.wait_for_exit() == 0
        assert "now using" not in daemon.log_text


def test_daemon_camera_password_is_never_exposed_and_reloads_on_sighup(run_directory):
    with MjpegCamera(EMPTY_FRAMES, password="right@s3cret") as camera:
        (run_directory / "gate.toml").write_text(
            f"[camera]\nsource = '{camera.url.replace('@', ':wrong%40s3cret@')}'"
        )
        with RunningDaemon(run_directory, "--config", run_directory / "gate.toml") as daemon:
            assert "password" in daemon.wait_for_status(camera="down")["reason"]
            (run_directory / "gate.toml").write_text("[camera]\npasword = 'right@s3cret'")
            daemon.process.send_signal(signal.SIGHUP)
            wait_until(lambda: "the old settings stay in use" in daemon.log_text)
            (run_directory / "gate.toml").write_text(
                f"[camera]\nsource = '{camera.url}'\npassword = 'right@s3cret'"
            )
            daemon.process.send_signal(signal.SIGHUP)
            daemon.wait_for_status(camera="up")
            files = [
                f"/proc/{pid}/{name}"
                for pid in list_process_tree(daemon.process.pid)
                for name in ("cmdline", "environ")
            ]
            contents = [Path(file).read_bytes() for file in files]
            assert "s3cret" not in f"{daemon.log_text}{daemon.events}{contents}"


def test_now_vehicle_at_gate_matches_label_until_camera_stalls(run_directory, synthetic_gallery_path):
    with (
        MjpegCamera(EMPTY_FRAMES) as camera,
        RunningDaemon(run_directory, "--gallery", synthetic_gallery_path, "--source", camera.url) as daemon,
        Subscriber(daemon.endpoint) as subscriber,
    ):
        event = show_vehicle(daemon, camera, design=1)
        assert wait_until(lambda: subscriber.now().vehicle).id == event["id"]
        expected_matches = {"design 1": True, " Design\u00a01": True, "design 2": False, None: None}
        assert {label: subscriber.now(label).match for label in expected_matches} == expected_matches
        camera.hung = True
        wait_until(lambda: subscriber.now().camera == "down")
        assert subscriber.now("design 1").match is None
        camera.show(EMPTY_FRAMES)
        camera.hung = False
        wait_until(lambda: is_lane_empty(subscriber.now()))


def test_daemon_gallery_overwritten_in_place_loads_only_complete_file(run_directory, synthetic_gallery_path):
    gallery_path = shutil.copy(synthetic_gallery_path, run_directory)
    larger_content = build_synthetic_gallery(run_directory / "new", range(5)).read_bytes()
    with (
        MjpegCamera(EMPTY_FRAMES) as camera,
        RunningDaemon(run_directory, "--gallery", gallery_path, "--source", camera.url) as daemon,
    ):
        daemon.wait_for_status(camera="up", labels=4)
        Path(gallery_path).write_bytes(larger_content[: len(larger_content) // 2])
        assert gallery_path in wait_until(lambda: daemon.events[-1]["gallery_error"])
        assert show_vehicle(daemon, camera, design=1)["label"] == "design 1"
        Path(gallery_path).write_bytes(larger_content)
        daemon.wait_for_status(labels=5, gallery_error=None)
        assert show_vehicle(daemon, camera, design=4)["label"] == "design 4"
    assert len(daemon.vehicle_events) == 2


def test_daemon_full_disk_still_publishes_and_replays_events(run_directory, synthetic_gallery_path):
    with (
        MjpegCamera(EMPTY_FRAMES) as camera,
        RunningDaemon(run_directory, "--gallery", synthetic_gallery_path, "--source", camera.url) as daemon,
    ):
        daemon.wait_for_status(camera="up")
        limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
        assert not show_vehicle(daemon, camera, design=0)["journalled"]
        assert daemon.wait_for_status(journalled=False)["journal_error"]
        with Subscriber(daemon.endpoint, since=0) as subscriber:
            messages = subscriber.messages(DEFAULT_TIMEOUT_S)
            assert next(message for message in messages if isinstance(message, VehicleEvent)).seq == 1
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)
        assert show_vehicle(daemon, camera, design=2)["journalled"]
        daemon.wait_for_status(journalled=True)


def test_daemon_sigkill_loses_repeats_and_reorders_no_event(run_directory):
    result = measure_kill_recovery(run_directory, kill_count=4)
    assert result["journalled"] > 0
    assert result["faults"] == []


def test_daemon_snapshots_enabled_redacts_plate_and_prunes_only_own_files(run_directory, two_vehicles):
    expired_path = run_directory / "passage-00000000-0000-0000-0000-000000000000.jpg"
    for path in (expired_path, run_directory / "holiday.jpg"):
        path.touch()
        os.utime(path, (0, time.time() - 8 * 86_400))
    (run_directory / "gate.toml").write_text("[snapshots]\nfolder = '.'\nkeep = 1")
    with RunningDaemon(
        run_directory, "--config", run_directory / "gate.toml", "--source", two_vehicles
    ) as daemon:
        daemon.wait_for_exit()
    event = daemon.vehicle_events[1]
    assert {path.name for path in run_directory.glob("*.jpg")} == {
        "holiday.jpg",
        f"passage-{event['id']}.jpg",
    }
    snapshot = cv2.imread(str(run_directory / f"passage-{event['id']}.jpg"), cv2.IMREAD_GRAYSCALE)
    x0, y0, x1, y1 = (
        edge - origin for edge, origin in zip(event["plate"], event["box"][:2] * 2, strict=True)
    )
    assert snapshot[y0 + 4 : y1 - 4, x0 + 4 : x1 - 4].std() < 10 < snapshot.std()


def test_daemon_under_systemd_without_systemd_python_reports_remedy(run_directory):
    (run_directory / "systemd.py").write_text("raise ImportError")
    with RunningDaemon(
        run_directory,
        "--source",
        MISSING_DEVICE,
        environment={"NOTIFY_SOCKET": "@x", "PYTHONPATH": str(run_directory)},
    ) as daemon:
        assert daemon.wait_for_exit() == 1
        assert "needs systemd-python" in daemon.log_text


def test_daemon_port_in_use_reports_endpoint(run_directory):
    with socket.create_server(("127.0.0.1", 0)) as busy_socket:
        endpoint = f"tcp://127.0.0.1:{busy_socket.getsockname()[1]}"
        with RunningDaemon(run_directory, "--source", MISSING_DEVICE, "--publish", endpoint) as daemon:
            assert daemon.wait_for_exit() == 1
            assert f"cannot listen on {endpoint}" in daemon.log_text
