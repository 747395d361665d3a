"""Write a large journal of synthetic events quickly."""

import random
import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import get_args

import msgspec
from msgspec.structs import replace

from edgerecog.colors import Color
from edgerecog.events.journal import Journal
from edgerecog.events.schema import VehicleEvent, format_utc_time
from edgerecog.recognition.verdict import Candidate

LABELS = ("Alder", "Birch", "Cedar", "Damson", "Elm", *(f"Model {number}" for number in range(35)))
UNKNOWN_FRACTION = 0.2


def generate_events(count: int, end_unix_s: float, duration_s: float) -> Iterator[VehicleEvent]:
    """Yield seeded events with seq 1 to `count`, at random times in `duration_s` before `end_unix_s`."""
    generator = random.Random(0)
    times_s = sorted(end_unix_s - generator.uniform(0, duration_s) for _ in range(count))
    for seq, unix_s in enumerate(times_s, 1):
        rank = min(int(generator.expovariate(0.25)), len(LABELS) - 5)
        is_unknown = generator.random() < UNKNOWN_FRACTION
        confidences = (0.3 if is_unknown else 0.95, 0.02, 0.01, 0.005, 0.001)
        yield VehicleEvent(
            gate="north",
            journal="",
            seq=seq,
            time=format_utc_time(unix_s),
            id=str(uuid.UUID(int=generator.getrandbits(128), version=4)),
            direction="away",
            outcome="unknown" if is_unknown else "recognized",
            label=None if is_unknown else LABELS[rank],
            confidence=confidences[0],
            candidates=tuple(map(Candidate, LABELS[rank:], confidences)),
            box=(100, 80, 500, 400),
            plate=(260, 280, 340, 300),
            looks=5,
            color=generator.choice([None, *get_args(Color)]),
        )


def write_journal(path: Path, events: Iterable[VehicleEvent]) -> None:
    """Create the journal `path` with `events`, which keep their `seq`, in one transaction."""
    with closing(Journal(path)) as journal:
        journal_uuid = journal.uuid
    rows = ((event.seq, msgspec.msgpack.encode(replace(event, journal=journal_uuid))) for event in events)
    with closing(sqlite3.connect(path)) as database, database:
        database.executemany("INSERT INTO events VALUES (?, ?)", rows)
