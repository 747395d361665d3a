"""The daemon on real video clips, and on real photos composited into a video."""

import msgpack
import pytest
import zmq

from edgerecog import synthetic
from edgerecog.detection.plate_detector import PlateDetector
from tools.testing.composite import build_held_out_gallery, extract_sprite
from tools.testing.harness import RunningDaemon


@pytest.fixture(scope="module")
def query_photos(data):
    """Return the first photo of each of the ten models with the most photos."""
    models = sorted((data / "rear-eu").iterdir(), key=lambda model: (-len(list(model.iterdir())), model.name))
    return [min(model.iterdir()) for model in models[:10]]


@pytest.fixture(scope="module")
def held_out_gallery(data, query_photos, tmp_path_factory):
    return build_held_out_gallery(data / "rear-eu", query_photos, tmp_path_factory.mktemp("gallery"))


def receive_vehicle_events(run_directory, gallery, clip):
    """Run the daemon on `clip`, and return the vehicle events that a plain SUB socket receives."""
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.connect(f"ipc://{run_directory}/events")
        socket.subscribe("vehicle")
        with RunningDaemon(run_directory, "--gallery", gallery, "--source", clip) as daemon:
            assert daemon.wait_for_exit(300) == 0
        return [msgpack.unpackb(socket.recv_multipart()[1]) for _ in iter(lambda: socket.poll(300), 0)]


def test_daemon_ten_composited_vehicles_publishes_ten_events(run_directory, query_photos, held_out_gallery):
    detector = PlateDetector()
    sprites = [
        synthetic.animate_passage(extract_sprite(photo, detector), 0.5 + 3.5 * index)
        for index, photo in enumerate(query_photos)
    ]
    synthetic.write_clip(
        run_directory / "ten.avi", synthetic.render_frames(synthetic.draw_road(), sprites, 36)
    )
    events = receive_vehicle_events(run_directory, held_out_gallery, run_directory / "ten.avi")
    assert [event["seq"] for event in events] == list(range(1, 11))
    correct_count = sum(
        event["candidates"][0]["label"] == photo.parent.name
        for event, photo in zip(events, query_photos, strict=True)
    )
    assert correct_count >= 8


def test_daemon_people_only_publishes_no_event(run_directory, data, held_out_gallery):
    assert receive_vehicle_events(run_directory, held_out_gallery, data / "video/people-only.mp4") == []


def test_daemon_three_vehicles_at_booth_publishes_direction_and_position(
    run_directory, data, held_out_gallery
):
    clip = data / "video/gate-front.mp4"
    events = receive_vehicle_events(run_directory, held_out_gallery, clip)
    assert [(event["direction"], event["recording"]) for event in events] == [("toward", str(clip))] * 3
    assert [event["position_s"] for event in events] == pytest.approx([1.5, 6.5, 16.5], abs=2.2)


@pytest.mark.parametrize("clip", ["overhead-cars.mp4", "distant-traffic.mp4"])
def test_daemon_overhead_or_distant_vehicles_recognizes_none(run_directory, data, held_out_gallery, clip):
    events = receive_vehicle_events(run_directory, held_out_gallery, data / "video" / clip)
    assert "recognized" not in [event["outcome"] for event in events]
    assert "still" not in [event["direction"] for event in events]  # Every vehicle in these clips is moving.
