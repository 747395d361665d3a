"""Format events as CSV that a spreadsheet displays literally, with no formula injection."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from functools import lru_cache
from typing import TextIO

from edgerecog.events.date_range import convert_to_local_time
from edgerecog.events.schema import Gap, VehicleEvent

# New columns are appended, so that a program that reads columns by position keeps working.
COLUMNS = (
    "time", "gate", "seq", "outcome", "label", "confidence", "direction", "id", "journal", "replayed",
    "best_candidate", "color", "local_time", "position_s", "recording",
)  # fmt: skip

Cells = dict[str, object]  # By column name. Text is already escaped.

# In locales whose separator is a semicolon or a tab, a new cell can also begin after that character.
_FORMULA_START_PATTERN = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[-=+@－＝＋＠])""")
_NUMBER_OR_DATE_PATTERN = re.compile(r"[\d.][\d\s.,:/%eE+-]*")  # Such as the model names "9-3" and "1.6".


@lru_cache(maxsize=1024)
def escape_cell(text: str) -> str:
    """Insert an apostrophe wherever a spreadsheet would otherwise parse a formula, a number or a date."""
    if _NUMBER_OR_DATE_PATTERN.fullmatch(text):
        return f"'{text}"
    if text[:1].isalnum() and text.isprintable() and ";" not in text:  # Avoids the slow search for an ID.
        return text
    return _FORMULA_START_PATTERN.sub("'", text)


def format_header(columns: Sequence[str] = COLUMNS) -> str:
    """Return the first line of a file. It has a byte order mark, by which alone Excel detects UTF-8."""
    return "\ufeff" + ",".join(columns) + "\r\n"


def build_cells(event: VehicleEvent, zone: tzinfo | None = None) -> Cells:
    """Return the `COLUMNS` of `event`. `local_time` is in `zone`, by default this machine's time zone."""
    local_time = convert_to_local_time(event.time, zone)
    return {
        "time": event.time,  # Parsing has shown that it is a timestamp.
        "gate": escape_cell(event.gate),
        "seq": event.seq,
        "outcome": event.outcome,
        "label": escape_cell(event.label or ""),
        "confidence": round(event.confidence, 3),
        "direction": event.direction,
        "id": escape_cell(event.id),
        "journal": escape_cell(event.journal),
        "replayed": event.replayed,
        "best_candidate": escape_cell(event.candidates[0].label if event.candidates else ""),
        "color": event.color,
        # A spreadsheet parses a time only if it has no offset.
        "local_time": local_time.replace(tzinfo=None).isoformat(" ", "seconds"),
        "position_s": event.position_s,
        "recording": escape_cell(event.recording or ""),
    }


def write_rows(stream: TextIO, columns: Sequence[str], rows: Iterable[Cells]) -> None:
    """Write the `columns` of each of `rows` as a line that ends in CRLF. A missing cell is empty."""
    csv.writer(stream).writerows(map(cells.get, columns) for cells in rows)


def format_row(message: VehicleEvent | Gap) -> str:
    """Return one CSV row of `COLUMNS`. A gap is a row too, so that missing events are visible."""
    cells: Cells
    if isinstance(message, Gap):
        description = f"events {message.first} to {message.last} are no longer in the journal"
        cells = {
            "gate": escape_cell(message.gate),
            "seq": message.last,
            "outcome": "gap",
            "label": description,
        }
    else:
        cells = build_cells(message)
    row = io.StringIO()
    write_rows(row, COLUMNS, [cells])
    return row.getvalue()
