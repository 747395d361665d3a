"""CSV output, and its protection against formula injection."""

import csv
import io
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgerecog.events.spreadsheet import escape_cell, format_row
from tests.events.samples import make_vehicle_event
from tools.testing.brokers import SimulatedGate
from tools.testing.harness import COMMAND, DEFAULT_TIMEOUT_S, wait_until


@pytest.mark.parametrize("label", ["Škoda Fabia", "Mercedes-Benz A", 'a "b", c', "207 CC", "Ka+"])
def test_escape_cell_ordinary_label_is_unchanged(label):
    assert escape_cell(label) == label


@pytest.mark.parametrize("label", ["=1+1", "+x", "-x", "@SUM(A1)", " =1", "＝1", "9-3", "1.6", "007"])
def test_escape_cell_formula_number_or_date_gets_apostrophe(label):
    assert escape_cell(label) == f"'{label}"


@given(st.text('=+-@;,"\t a', min_size=1), st.sampled_from(",;\t"))
def test_format_row_any_separator_starts_no_cell_with_formula(label, separator):
    (cells,) = csv.reader([format_row(make_vehicle_event(label))], delimiter=separator)
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


def test_listen_csv_once_exports_journal_with_gap_row(tmp_path_factory):
    with SimulatedGate(tmp_path_factory.mktemp("csv"), max_events=3) as gate:
        gate.add_passages("gone", "gone", "Škoda", None, "=cmd()")
        wait_until(lambda: len(gate.published_events) == 5)
        command = [*COMMAND, "listen", gate.endpoint, "--since", "0", "--once", "--csv"]
        output = subprocess.run(command, capture_output=True, check=True, timeout=DEFAULT_TIMEOUT_S).stdout
    rows = list(csv.DictReader(io.StringIO(output.decode("utf-8-sig"))))
    assert [(row["seq"], row["outcome"]) for row in rows] == [
        ("2", "gap"),
        ("3", "recognized"),
        ("4", "unknown"),
        ("5", "recognized"),
    ]
    assert [row["label"] for row in rows[1:]] == ["Škoda", "", "'=cmd()"]
