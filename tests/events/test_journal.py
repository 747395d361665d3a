"""The journal: sequence numbers, retention, disk failures and file formats."""

import sqlite3
from contextlib import closing

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgerecog.errors import JournalError
from edgerecog.events.journal import Journal
from tests.events.samples import limit_file_size, make_vehicle_event


@pytest.fixture
def journal_path(tmp_path):
    return tmp_path / "state" / "journal.sqlite"


def append_events(journal_path, count, **options):
    with closing(Journal(journal_path, **options)) as journal:
        return [journal.append(make_vehicle_event()) for _ in range(count)]


def list_seqs(journal, since=0):
    return [event.seq for event in journal.replay(since, 1000).events]


def test_journal_after_restart_continues_seq_with_same_uuid(journal_path):
    events = append_events(journal_path, 2) + append_events(journal_path, 2)
    assert [event.seq for event in events] == [1, 2, 3, 4]
    assert len({event.journal for event in events}) == 1


def test_journal_after_file_deletion_has_new_uuid(journal_path):
    (old_event,) = append_events(journal_path, 1)
    journal_path.unlink()
    (new_event,) = append_events(journal_path, 1)
    assert new_event.seq == 1
    assert new_event.journal != old_event.journal


@settings(derandomize=True, deadline=None)
@given(
    count=st.integers(0, 30),
    max_events=st.integers(1, 30),
    since=st.integers(0, 35),
    limit=st.integers(1, 30),
)
def test_replay_any_range_returns_retained_events_and_flags_aged_out(count, max_events, since, limit):
    with closing(Journal(None, max_events)) as journal:
        for _ in range(count):
            journal.append(make_vehicle_event())
        replay = journal.replay(since, limit)
    retained_seqs = range(1, count + 1)[-max_events:]
    assert [event.seq for event in replay.events] == [seq for seq in retained_seqs if seq > since][:limit]
    assert all(event.replayed for event in replay.events)
    assert replay.aged_out == (since < count and since + 1 not in retained_seqs)


def test_journal_at_max_events_file_stops_growing(journal_path):
    append_events(journal_path, 60, max_events=20)
    size = journal_path.stat().st_size
    append_events(journal_path, 100, max_events=20)
    assert journal_path.stat().st_size <= size + 4096


def test_journal_idle_writes_no_file(journal_path):
    append_events(journal_path, 1)
    before = [file.stat().st_mtime_ns for file in sorted(journal_path.parent.iterdir())]
    with closing(Journal(journal_path)) as journal:
        journal.retry_unsaved_events()
        journal.replay(0, 10)
    assert [file.stat().st_mtime_ns for file in sorted(journal_path.parent.iterdir())] == before


def test_journal_full_disk_reports_error_and_stores_event_on_retry(journal_path):
    with closing(Journal(journal_path)) as journal:
        with limit_file_size(100):
            unsaved_event = journal.append(make_vehicle_event())
            assert not unsaved_event.journalled
            assert str(journal_path) in journal.error
            assert list_seqs(journal) == [1]
        journal.retry_unsaved_events()
        assert journal.error is None
    with closing(Journal(journal_path)) as journal:
        assert list_seqs(journal) == [1]


def test_journal_restart_on_full_disk_reuses_no_seq(journal_path):
    append_events(journal_path, 1)
    with limit_file_size(100):
        events = append_events(journal_path, 2) + append_events(journal_path, 1)
    assert [event.seq for event in events + append_events(journal_path, 1)] == [2, 3, 4, 5]


@pytest.mark.parametrize("stored_count", [0, 1])
def test_journal_all_writes_failing_uses_new_uuid(journal_path, stored_count):
    before = append_events(journal_path, stored_count) if stored_count else []
    with limit_file_size(0):
        unsaved_events = append_events(journal_path, 2)
    events = before + unsaved_events + append_events(journal_path, 2)
    assert not any(event.journalled for event in unsaved_events)
    assert len({(event.journal, event.seq) for event in events}) == len(events)


def test_journal_damaged_file_is_renamed_and_replaced(journal_path):
    (old_event,) = append_events(journal_path, 1)
    journal_path.write_bytes(b"\xff" * 8192)
    assert append_events(journal_path, 1)[0].journal != old_event.journal
    assert [renamed_path.read_bytes() for renamed_path in journal_path.parent.glob("*.damaged-*")] == [
        b"\xff" * 8192
    ]


def test_journal_foreign_file_raises_and_is_unchanged(tmp_path):
    (tmp_path / "letter.txt").write_text("Dear gate," * 100)
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE things (name)")
    for journal_path in sorted(tmp_path.iterdir()):
        before = journal_path.read_bytes()
        with pytest.raises(JournalError, match=journal_path.name):
            Journal(journal_path)
        assert journal_path.read_bytes() == before


def test_journal_locked_by_another_daemon_raises(journal_path):
    with closing(Journal(journal_path)), pytest.raises(JournalError, match="another daemon"):
        Journal(journal_path)


def test_journal_later_format_version_raises(journal_path):
    append_events(journal_path, 1)
    with closing(sqlite3.connect(journal_path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(JournalError, match="later release"):
        Journal(journal_path)


def test_journal_format_version_1_opens_and_continues_seq(tmp_path):
    """The schema and event are literals, so that a change to the code cannot change this test's input."""
    body = {
        "type": "vehicle", "schema": 1, "gate": "north", "journal": "j", "seq": 7, "journalled": True,
        "time": "2027-01-04T12:00:00.000Z", "id": "p", "direction": "away", "outcome": "recognized",
        "label": "Golf", "confidence": 0.5, "candidates": [{"label": "Golf", "confidence": 0.5}],
        "box": [1, 2, 3, 4], "plate": [2, 2, 3, 3], "looks": 3, "replayed": False,
    }  # fmt: skip
    with closing(sqlite3.connect(tmp_path / "old.sqlite")) as database, database:
        database.executescript("""
            PRAGMA application_id = 0x65646772; PRAGMA user_version = 1;
            CREATE TABLE journal (uuid TEXT NOT NULL); INSERT INTO journal VALUES ('j');
            CREATE TABLE events (seq INTEGER PRIMARY KEY, body BLOB NOT NULL);
        """)
        database.execute("INSERT INTO events VALUES (7, ?)", (msgpack.packb(body),))
    with closing(Journal(tmp_path / "old.sqlite")) as journal:
        assert [event.label for event in journal.replay(6, 10).events] == ["Golf"]
        assert (journal.append(make_vehicle_event()).seq, journal.uuid) == (8, "j")
