"""A state directory of format version 1 opens without losing data. See version_1/README.md.

The assertions use documented interfaces, and none depends on the descriptor version or on a score's value.
"""

import hashlib
import json
import shutil
import sqlite3
import struct
import subprocess
import time
import zlib
from contextlib import closing
from itertools import islice
from pathlib import Path

import msgpack
import msgspec
import pytest

from edgerecog import Recognizer, Subscriber, VehicleEvent, open_gallery, synthetic
from tests.markers import needs_mosquitto
from tools.testing.brokers import Consumer, Mosquitto, RunningBridge
from tools.testing.harness import COMMAND, DEFAULT_TIMEOUT_S, RunningDaemon, wait_until
from tools.testing.web_client import start_gate_with_page

FIXTURE_DIRECTORY = Path(__file__).parent / "version_1"
EVENTS = json.loads((FIXTURE_DIRECTORY / "events.json").read_text("utf-8"))
LANE = [[0.05, 0.1], [0.95, 0.1], [1.0, 1.0], [0.0, 1.0]]
TUNING = {
    "w": 55.0, "wn": 1.4, "np_px": 3.3, "na_deg": 20.0, "cap_px": 5.4, "polarity_px": 3.2,
    "mean_share": 0.9, "field_share": 0.37, "gain": 1.06, "offset": 0.02,
}  # fmt: skip
# The labels now, and after each undo step. Each label has one entry.
LABEL_HISTORY = [
    {"design 0", "VW Golf", "Škoda Fabia", "Opel Kadett"},
    {"design 0", "VW Golf", "design 2", "Škoda Fabia", "Opel Kadett"},
    {"design 0", "design 1", "design 2", "Škoda Fabia", "Opel Kadett"},
    {"design 0", "design 1", "design 2", "Škoda Fabia"},
    {"design 0", "design 1", "design 2"},
]
GALLERY_HEADER = struct.Struct("<8sIIQQQ")


@pytest.fixture
def config_path(run_directory):
    """Copy the fixture to a temporary directory, and return the path of its settings file."""
    shutil.copytree(FIXTURE_DIRECTORY, run_directory, dirs_exist_ok=True)
    with closing(sqlite3.connect(run_directory / "state" / "passages.sqlite")) as database, database:
        database.execute("UPDATE passages SET kept_s = ?", (time.time(),))  # Otherwise they expire.
    (run_directory / "gate.toml").write_text("gate = 'north'\ngallery = 'tuned.gallery'\nstate = 'state'\n")
    return run_directory / "gate.toml"


def run_teach(config_path, *arguments):
    command = [*COMMAND, "teach", *map(str, arguments), "--config", config_path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def get_entry_counts(config_path):
    summary = json.loads(run_teach(config_path, "labels", "--json"))
    return {row["label"]: row["entries"] for row in summary["labels"]}


def assert_events_match_fixture(events):
    for event, expected in zip(events, EVENTS, strict=True):
        assert {key: event[key] for key in expected} | {"replayed": False} == expected


def write_tuning(source_path, output_path, tuning):
    """Copy a version 1 gallery with other tuning values, and return the tuning of the source."""
    content = source_path.read_bytes()
    magic, version, _, index_size, match_size, image_size = GALLERY_HEADER.unpack_from(content)
    index_end = GALLERY_HEADER.size + index_size
    index = msgpack.unpackb(content[GALLERY_HEADER.size : index_end])
    packed_index = msgpack.packb(index | {"tuning": tuning})
    checksum = zlib.crc32(packed_index + content[index_end : index_end + match_size])
    header = GALLERY_HEADER.pack(magic, version, checksum, len(packed_index), match_size, image_size)
    output_path.write_bytes(header + packed_index + content[index_end:])
    return index["tuning"]


def compute_confidences(gallery_path, image):
    candidates = Recognizer(open_gallery(gallery_path)).recognize(image).candidates
    return {candidate.label: candidate.confidence for candidate in candidates}


def test_daemon_version_1_state_serves_events_passages_and_lane_and_continues_seq(run_directory, config_path):
    with start_gate_with_page(run_directory, "--config", config_path) as gate:
        with Subscriber(gate.daemon.endpoint, since=0) as subscriber:
            events = list(islice(subscriber.messages(DEFAULT_TIMEOUT_S), len(EVENTS)))
        assert all(isinstance(event, VehicleEvent) for event in events)
        assert_events_match_fixture(json.loads(msgspec.json.encode(events)))
        assert gate.call_api("view")["lane"] == LANE
        for event in EVENTS:
            assert gate.send_request(f"/api/passages/{event['id']}/picture")[0] == 200
        new_event = gate.play_passage(design=5, seed=10)
    assert (new_event["journal"], new_event["seq"]) == (EVENTS[-1]["journal"], len(EVENTS) + 1)
    assert new_event["label"] == "Škoda Fabia"


def test_teach_version_1_passages_are_listed_and_teachable(config_path):
    lines = run_teach(config_path, "list", "--recent", "--json").splitlines()
    assert_events_match_fixture([json.loads(line) for line in reversed(lines)])
    run_teach(config_path, "name", "Fiat Uno", 1, 3)
    assert get_entry_counts(config_path)["Fiat Uno"] == 2


def test_teach_undo_version_1_steps_restore_each_earlier_state(config_path):
    assert get_entry_counts(config_path) == dict.fromkeys(LABEL_HISTORY[0], 1)
    for expected_labels in LABEL_HISTORY[1:]:
        run_teach(config_path, "undo")
        assert get_entry_counts(config_path) == dict.fromkeys(expected_labels, 1)


def test_recognizer_version_1_entries_each_match_their_design(run_directory, config_path):
    run_teach(config_path, "restore", "design 2")
    run_teach(config_path, "export", "-o", run_directory / "all.gallery")
    recognizer = Recognizer(open_gallery(run_directory / "all.gallery"))
    expected_labels = {0: "design 0", 1: "VW Golf", 2: "design 2", 5: "Škoda Fabia", 6: "Opel Kadett"}
    for design, expected_label in expected_labels.items():
        assert recognizer.recognize(synthetic.render_photo(design, 10)).candidates[0].label == expected_label


def test_recognizer_version_1_tuning_each_value_changes_confidences(tmp_path):
    gallery_path = FIXTURE_DIRECTORY / "tuned.gallery"
    variant_path = tmp_path / "variant.gallery"
    image = synthetic.render_photo(7, 10)  # Not enrolled, so that no confidence saturates.
    tuned_confidences = compute_confidences(gallery_path, image)
    assert write_tuning(gallery_path, variant_path, TUNING) == TUNING
    assert compute_confidences(variant_path, image) == tuned_confidences
    # `offset` is added to every score and cancels in each margin, so only its storage can be observed.
    for key in sorted(TUNING.keys() - {"offset"}):
        write_tuning(gallery_path, variant_path, TUNING | {key: TUNING[key] * 0.75})
        assert compute_confidences(variant_path, image) != pytest.approx(tuned_confidences, rel=1e-4), key


def test_teach_export_version_1_tuning_keeps_all_values(run_directory, config_path):
    run_teach(config_path, "export", "-o", run_directory / "all.gallery")
    assert TUNING.items() <= open_gallery(run_directory / "all.gallery").tuning.items()


@needs_mosquitto
def test_bridge_version_1_checkpoint_sends_only_later_events(run_directory, config_path):
    with (
        Mosquitto(run_directory) as broker,
        Consumer(broker.port) as consumer,
        RunningDaemon(run_directory, "--config", config_path, "--source", "/dev/v4l/by-id/absent") as daemon,
    ):
        # Version 1 names the checkpoint after the endpoint, broker and topic, which differ in each run.
        route = f"{daemon.endpoint} 127.0.0.1:{broker.port} edgerecog"
        (checkpoint_path,) = (run_directory / "state").glob("mqtt-*.json")
        checkpoint_path.rename(
            run_directory / "state" / f"mqtt-{hashlib.sha256(route.encode()).hexdigest()[:12]}.json"
        )
        with RunningBridge(run_directory / "state", daemon, broker.url):
            wait_until(lambda: any(event["seq"] == len(EVENTS) for event in consumer.list_vehicle_events()))
    assert [event["id"] for event in consumer.list_vehicle_events()] == [event["id"] for event in EVENTS[2:]]
