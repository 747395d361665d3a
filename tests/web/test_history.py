"""The history's index, its reader and its routes."""

import csv
import json
import shutil
import sqlite3
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from edgerecog.enrollment.passage_store import compute_passage_digest
from edgerecog.events.date_range import DateRange
from edgerecog.events.journal import Journal
from edgerecog.recognition.verdict import Candidate
from edgerecog.web.explanation import list_reasons
from edgerecog.web.history import History
from edgerecog.web.history_index import HistoryFilter, HistoryIndex
from tests.events.samples import make_vehicle_event
from tools.benchmarks.history import measure_history
from tools.testing.journals import generate_events, write_journal
from tools.testing.web_client import start_gate_with_page

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "upgrade" / "version_1"
# These 60 days include the start or end of daylight saving time in each of `ZONES` that has it.
EVENTS = list(generate_events(1500, datetime(2027, 4, 20, tzinfo=UTC).timestamp(), 60 * 86_400))
ZONES = ("UTC", "Europe/Berlin", "America/St_Johns", "Australia/Lord_Howe", "Asia/Calcutta")
DAYS = st.dates(date(2027, 2, 15), date(2027, 4, 25))
EVERYTHING = HistoryFilter(UTC)


@given(
    st.sampled_from(ZONES).map(ZoneInfo),
    st.lists(DAYS, min_size=2, max_size=2).map(sorted),
    st.sampled_from([None, None, "Alder", "bIRCH", "Hazel", "absent"]),
    st.sampled_from([None, None, "red"]),
    st.sampled_from([None, None, "recognized", "unknown", "corrected"]),
)
def test_select_events_any_filter_agrees_with_reference(zone, days, label, color, outcome):
    taught = {event.id: "Hazel" for event in EVENTS[::7]} | {event.id: "Alder" for event in EVENTS[::11]}
    expected = []
    for event in EVENTS:
        local_time = datetime.fromisoformat(event.time).astimezone(zone)
        name = taught.get(event.id, event.label)
        if (
            days[0] <= local_time.date() <= days[1]
            and (label is None or label.lower() == (name or "").lower())
            and color in (None, event.color)
            and outcome in (None, event.outcome if name == event.label else "corrected")
        ):
            expected.append((event.seq, local_time.hour, name))

    index = HistoryIndex()
    index.extend(EVENTS)
    label_by_digest = {compute_passage_digest(passage_id): name for passage_id, name in taught.items()}
    selection = index.select_events(
        HistoryFilter(zone, DateRange(*days), label, color, outcome), label_by_digest
    )
    assert selection.seqs.tolist() == [seq for seq, _, _ in expected]
    assert Counter(dict(enumerate(selection.hours))) == Counter(hour for _, hour, _ in expected)
    assert {model.label: model.count for model in selection.models} == Counter(name for *_, name in expected)


def list_seqs(history):
    return [event.seq for event in history.iterate_events(history.select_events(EVERYTHING, {}).seqs)]


def test_history_events_age_out_and_seq_jumps_follows_journal(tmp_path):
    history = History(tmp_path / "journal.sqlite")
    assert list_seqs(history) == []
    with closing(Journal(tmp_path / "journal.sqlite", max_events=3)) as journal:
        for expected in ([1], [1, 2], [1, 2, 3], [2, 3, 4]):
            history.on_vehicle(journal.append(make_vehicle_event()), None)
            assert list_seqs(history) == expected
    (tmp_path / "journal.sqlite.sentinel").unlink()  # As after a restore.
    with closing(Journal(tmp_path / "journal.sqlite", max_events=3)) as journal:
        event = journal.append(make_vehicle_event())
    assert event.seq > 1_000_000
    assert list_seqs(history) == [3, 4, event.seq]
    assert len(history.select_events(EVERYTHING, {}).seqs) == 3


def test_history_journal_in_memory_omits_file_of_another_journal(tmp_path):
    write_journal(tmp_path / "journal.sqlite", EVENTS[:5])
    history = History(tmp_path / "journal.sqlite")
    with closing(Journal(None)) as journal:
        history.on_vehicle(journal.append(make_vehicle_event()), None)
    assert list_seqs(history) == [1]


def test_history_damaged_row_is_skipped_and_export_holds_no_lock(tmp_path):
    path = tmp_path / "journal.sqlite"
    write_journal(path, EVENTS[:300])
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE events SET body = x'c1' WHERE seq = 7")
    history = History(path)
    with closing(Journal(path)) as journal:
        history.on_vehicle(journal.append(make_vehicle_event()), None)
        export = history.iterate_events(history.select_events(EVERYTHING, {}).seqs)
        assert next(export).seq == 1
        assert journal.append(make_vehicle_event()).journalled
        assert [event.seq for event in export] == [seq for seq in range(2, 302) if seq != 7]


@pytest.mark.parametrize(
    ("confidences", "expected"),
    [
        ((), "had no label"),
        ((0.05, 0.04), "none of the labels. The nearest was “Alder” (5%)"),
        ((0.5, 0.4), "both “Alder” (50%) and “Birch” (40%)"),
        ((0.7, 0.01), "“Alder” (70%) was too weak"),
    ],
)
def test_list_reasons_unknown_passage_names_cause(confidences, expected):
    candidates = tuple(map(Candidate, ("Alder", "Birch"), confidences))
    event = replace(make_vehicle_event(), outcome="unknown", label=None, candidates=candidates, plate=None)
    reasons = list_reasons(event)
    assert expected in reasons[0]
    assert any("No plate" in reason for reason in reasons) == bool(confidences)


@pytest.fixture(scope="module")
def version_1_gate(tmp_path_factory):
    directory = tmp_path_factory.mktemp("history")
    shutil.copytree(VERSION_1_DIRECTORY, directory, dirs_exist_ok=True)
    with closing(sqlite3.connect(directory / "state" / "passages.sqlite")) as database, database:
        database.execute("UPDATE passages SET kept_s = ?", (time.time(),))
    with start_gate_with_page(directory, "--gallery", directory / "tuned.gallery") as gate:
        yield gate


def test_history_routes_version_1_state_shows_every_event_with_corrections(version_1_gate):
    expected_ids = [event["id"] for event in json.loads((VERSION_1_DIRECTORY / "events.json").read_bytes())]
    rows = version_1_gate.call_api("history")["rows"][::-1]
    assert [row["event"]["id"] for row in rows] == expected_ids
    assert [row["corrected"] for row in rows] == [None, "Škoda Fabia", None, "Opel Kadett"]
    columns = version_1_gate.call_api(f"passages/{expected_ids[0]}/explanation")["columns"]
    assert [column["title"][:8] for column in columns[:2]] == ["This veh", "design 0"]

    _, content = version_1_gate.send_request("/api/history.csv?outcome=corrected")
    exported = list(csv.DictReader(content.decode("utf-8-sig").splitlines()))
    assert [row["corrected_label"] for row in exported] == ["Škoda Fabia", "Opel Kadett"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("zone=Mars/Olympus", "not a known time zone"),
        ("zone=Europe", "not a known time zone"),
        ("from=2027-02-30", "not a valid day"),
        ("from=2027-02-02&to=2027-02-01", "is after the last day"),
        ("offset=-1", "offset"),
        ("outcome=other", "outcome"),
        ("colour=red", "unknown field"),
    ],
)
def test_history_route_invalid_query_names_cause(version_1_gate, query, expected):
    status, content = version_1_gate.send_request(f"/api/history?{query}")
    assert status == 400
    assert expected in json.loads(content)["error"]


def test_history_benchmark_small_journal_reports_each_request(run_directory):
    results = measure_history(run_directory, 30, with_passages=False)
    assert len(results) == 4
    assert all("ms of CPU" in result for result in results.values())
