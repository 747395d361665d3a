"""Consumers of a gate whose state directory is restored from a backup."""

import json
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest
from click.testing import CliRunner

from edgerecog.cli.listen import listen
from edgerecog.events.journal import Journal
from edgerecog.events.restore import RestoreDetector, compute_seq_after_restore
from edgerecog.events.schema import Gap, StatusEvent, VehicleEvent
from edgerecog.events.subscriber import Subscriber
from tests.markers import needs_mosquitto
from tools.testing.brokers import Consumer, Mosquitto, RunningBridge, SimulatedGate, make_vehicle_event
from tools.testing.harness import DEFAULT_TIMEOUT_S, wait_until

RESTORE_COMMANDS = {
    "cp-a": "rm -r state && cp -a backup state",
    "cp-a-in-place": "cp -a backup/. state",
    "cp-r-in-place": "cp -r backup/. state",
    "tar": "tar -cf - -C backup . | tar -xf - -C state",
    "rename": "rm -r state && mv backup state",
    # This is the effect of `rsync -a --inplace`, which skips files of unchanged size and mtime.
    "changed-files-in-place": "cp -p backup/journal.sqlite backup/*-journal backup/*.seq state",
}
CTIME_RESOLUTION_S = 0.02


@pytest.fixture
def journal_path(run_directory):
    return run_directory / "state" / "journal.sqlite"


@pytest.fixture
def disk_image(monkeypatch):
    """Simulate a disk image, which preserves the inode timestamps that the gate compares."""
    monkeypatch.setattr(RestoreDetector, "is_restored", lambda *_: False)


def append_events(journal_path, count, **options):
    with closing(Journal(journal_path, **options)) as journal:
        return [journal.append(make_vehicle_event("north", "Alder")) for _ in range(count)]


def run_shell(directory, command):
    time.sleep(CTIME_RESOLUTION_S)
    subprocess.run(command, shell=True, cwd=directory, check=True)


def restore_backup(directory, journal_path, new_count, method="cp-a"):
    """Back up 3 events, add 3, restore and add `new_count`. Return the three lists of events."""
    old_events = append_events(journal_path, 3)
    run_shell(directory, "cp -a state backup")
    lost_events = append_events(journal_path, 3)
    run_shell(directory, RESTORE_COMMANDS[method])
    return old_events, lost_events, append_events(journal_path, new_count)


def read_until_status(subscriber, seq):
    messages = []
    for message in subscriber.messages(DEFAULT_TIMEOUT_S):
        if not isinstance(message, StatusEvent):
            messages.append(message)
        elif message.seq == seq and subscriber.has_reached(message):
            return messages
    raise TimeoutError(f"no status with seq {seq}")


def get_ids(messages):
    return [message.id for message in messages if isinstance(message, VehicleEvent)]


@pytest.mark.parametrize("method", RESTORE_COMMANDS)
@pytest.mark.parametrize("new_count", [1, 5])
@pytest.mark.parametrize("with_journal", [False, True])
def test_subscriber_after_file_restore_gets_gap_and_new_events(
    run_directory, journal_path, method, new_count, with_journal
):
    _, lost_events, new_events = restore_backup(run_directory, journal_path, new_count, method)
    journal = lost_events[-1].journal if with_journal else None
    with (
        SimulatedGate(run_directory, journal_path=journal_path) as gate,
        Subscriber(gate.endpoint, since=6, journal=journal) as subscriber,
    ):
        gap, *events = read_until_status(subscriber, new_events[-1].seq)
    assert isinstance(gap, Gap)
    assert (gap.first, gap.last) == (7, new_events[0].seq - 1)
    assert get_ids(events) == get_ids(new_events)


def test_journal_after_restore_retains_by_count_and_skips_only_once(run_directory, journal_path):
    old_events, _, new_events = restore_backup(run_directory, journal_path, 1)
    new_events += append_events(journal_path, 2, max_events=5)
    assert [event.seq - new_events[0].seq for event in new_events] == [0, 1, 2]
    with closing(Journal(journal_path)) as journal:
        assert get_ids(journal.replay(0, 10).events) == get_ids(old_events[1:] + new_events)


def test_journal_sqlite_file_alone_overwritten_continues_after_used_seqs(run_directory, journal_path):
    append_events(journal_path, 3)
    backup_content = journal_path.read_bytes()
    append_events(journal_path, 3)
    journal_path.write_bytes(backup_content)
    assert append_events(journal_path, 1)[0].seq > 6


def test_journal_backup_without_sentinel_restored_in_place_skips_used_seqs(run_directory, journal_path):
    append_events(journal_path, 3)
    with closing(sqlite3.connect(journal_path)) as database:
        database.execute("DROP TABLE sentinel")
    run_shell(run_directory, "rm state/*.sentinel && cp -a state backup")
    assert append_events(journal_path, 1)[0].seq == 4
    run_shell(run_directory, RESTORE_COMMANDS["tar"])
    assert append_events(journal_path, 1)[0].seq > 4


def test_compute_seq_after_restore_repeated_or_with_unset_clock_exceeds_used_seqs():
    first_seq = compute_seq_after_restore(3, 1.8e9)
    assert compute_seq_after_restore(3, 1.8e9 + 3600) > first_seq + 1000
    assert compute_seq_after_restore(first_seq, 60.0) > first_seq + 100_000
    assert compute_seq_after_restore(3, 60.0) > 100_000


@pytest.mark.parametrize("new_count", [1, 3, 5])
@pytest.mark.parametrize("with_journal", [False, True])
def test_listen_since_id_after_disk_image_gets_new_events(
    run_directory, journal_path, disk_image, new_count, with_journal
):
    old_events, lost_events, new_events = restore_backup(run_directory, journal_path, new_count)
    assert new_events[0].seq == 4
    arguments = ["--since", "6", "--since-id", lost_events[-1].id, "--once", "--json"]
    if with_journal:
        arguments += ["--journal", lost_events[-1].journal]
    with SimulatedGate(run_directory, journal_path=journal_path) as gate:
        result = CliRunner().invoke(listen, [gate.endpoint, *arguments], catch_exceptions=False)
    messages = [json.loads(line) for line in result.stdout.splitlines()]
    assert [message["id"] for message in messages if "id" in message] == get_ids(old_events + new_events)


@pytest.mark.parametrize("new_count", [1, 3, 5])
def test_subscriber_running_through_disk_image_gets_each_new_event_once(
    run_directory, journal_path, disk_image, new_count
):
    append_events(journal_path, 3)
    run_shell(run_directory, "cp -a state backup")
    append_events(journal_path, 3)
    with Subscriber(f"ipc://{run_directory}/journal", since=0) as subscriber:
        with SimulatedGate(run_directory, journal_path=journal_path):
            assert len(read_until_status(subscriber, 6)) == 6
        run_shell(run_directory, RESTORE_COMMANDS["cp-a"])
        new_events = append_events(journal_path, new_count)
        with SimulatedGate(run_directory, journal_path=journal_path):
            assert get_ids(read_until_status(subscriber, 3 + new_count)) == get_ids(new_events)


def test_subscriber_since_id_after_ordinary_restart_gets_only_later_events(run_directory, journal_path):
    last_event = append_events(journal_path, 3)[-1]
    shutil.copytree(run_directory / "state", run_directory / "backup")
    new_events = append_events(journal_path, 2)
    with (
        SimulatedGate(run_directory, journal_path=journal_path) as gate,
        Subscriber(gate.endpoint, since=3, journal=last_event.journal, since_id=last_event.id) as subscriber,
    ):
        assert get_ids(read_until_status(subscriber, 5)) == get_ids(new_events)


@needs_mosquitto
def test_bridge_restarted_after_disk_image_sends_new_events(run_directory, journal_path, disk_image):
    append_events(journal_path, 3)
    run_shell(run_directory, "cp -a state backup")
    append_events(journal_path, 3)
    with Mosquitto(run_directory) as broker, Consumer(broker.port) as consumer:
        with (
            SimulatedGate(run_directory, journal_path=journal_path) as gate,
            RunningBridge(run_directory, gate, broker.url),
        ):
            wait_until(lambda: consumer.list_payloads("status"))
        run_shell(run_directory, RESTORE_COMMANDS["cp-a"])
        new_events = append_events(journal_path, 5)
        with (
            SimulatedGate(run_directory, journal_path=journal_path) as gate,
            RunningBridge(run_directory, gate, broker.url),
        ):
            wait_until(lambda: any(event["seq"] == 8 for event in consumer.list_vehicle_events()))
    assert [event["id"] for event in consumer.list_vehicle_events()][-5:] == get_ids(new_events)
