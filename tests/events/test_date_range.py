"""The date filters of `edgerecog listen`."""

import csv
import os
import subprocess
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from edgerecog.cli.listen import listen
from edgerecog.recognition.verdict import Candidate
from tests.events.samples import make_vehicle_event
from tools.testing.brokers import SimulatedGate
from tools.testing.harness import COMMAND, DEFAULT_TIMEOUT_S
from tools.testing.journals import write_journal

# Events 1 to 10 have aged out. In Berlin, the second of these is on 2 March and the fourth on 3 March.
TIMES = (
    "2025-03-01T22:59:59.999Z",
    "2025-03-01T23:00:00.000Z",
    "2025-03-02T22:59:59.000Z",
    "2025-03-02T23:00:00.000Z",
)


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dates")
    unknown = replace(
        make_vehicle_event(), outcome="unknown", label=None, candidates=(Candidate("9-3", 0.4),)
    )
    times = [*TIMES, f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}.000Z"]
    events = [replace(unknown, seq=seq, time=time) for seq, time in enumerate(times, 11)]
    write_journal(directory / "journal.sqlite", events)
    with SimulatedGate(directory, journal_path=directory / "journal.sqlite") as gate:
        yield gate


def list_rows(gate, *options):
    command = [*COMMAND, "listen", gate.endpoint, "--csv", *options]
    environment = os.environ | {"TZ": "CET-1"}
    output = subprocess.check_output(command, env=environment, timeout=DEFAULT_TIMEOUT_S)
    return list(csv.DictReader(output.decode("utf-8-sig").splitlines()))


def test_listen_past_day_prints_its_local_events_and_exits(gate):
    rows = list_rows(gate, "--day", "2025-03-02")
    assert [(row["seq"], row["time"], row["local_time"], row["best_candidate"]) for row in rows] == [
        ("12", TIMES[1], "2025-03-02 00:00:00", "'9-3"),
        ("13", TIMES[2], "2025-03-02 23:59:59", "'9-3"),
    ]


def test_listen_range_reports_only_gap_that_may_overlap_it(gate):
    assert [row["outcome"] for row in list_rows(gate, "--to", "2025-03-01")] == ["gap", "unknown"]
    assert [row["seq"] for row in list_rows(gate, "--from", "Yesterday", "--once")] == ["15"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--day 03/02/2025", "write YYYY-MM-DD"),
        ("--from today --to yesterday", "is after the last day"),
        ("--day today --to today", "choose either"),
    ],
)
def test_listen_invalid_dates_are_a_usage_error(options, expected):
    result = CliRunner().invoke(listen, options.split())
    assert result.exit_code == 2
    assert expected in result.output
