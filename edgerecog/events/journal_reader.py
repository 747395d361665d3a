"""Read a journal file from another thread than the one that writes it."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from edgerecog.errors import JournalError
from edgerecog.events.schema import VehicleEvent

log = logging.getLogger(__name__)

# The writer waits for a reader's lock, for at most `journal.BUSY_TIMEOUT_S`. Each batch is therefore a
# separate query, which holds the lock for a fraction of a millisecond. A query also releases the GIL, so
# small batches keep the frame loop's waits for it short.
BATCH_EVENTS = 25

_decode_event = msgspec.msgpack.Decoder(VehicleEvent).decode


class JournalReader:
    """A read-only connection to the journal at `path`, for use as a context manager.

    A missing file, or one whose UUID is not `journal_uuid`, has no events. An event that cannot be decoded is
    skipped. Every method raises `JournalError` if the file cannot be read.
    """

    def __init__(self, path: Path, journal_uuid: str) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        if path.exists() and path.stat().st_size:
            self._database = self._connect_database(journal_uuid)

    def __enter__(self) -> "JournalReader":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._database:
            self._database.close()

    def read_first_seq(self) -> int | None:
        """Return the seq of the oldest event, or None if there is no event."""
        rows = self._fetch_rows("SELECT seq, NULL FROM events ORDER BY seq LIMIT 1", [])
        return rows[0][0] if rows else None

    def iterate_events(self, since: int) -> Iterator[VehicleEvent]:
        """Yield the events with a seq greater than `since`, oldest first."""
        query = "SELECT seq, body FROM events WHERE seq > ? ORDER BY seq LIMIT ?"
        while rows := self._fetch_rows(query, [since, BATCH_EVENTS]):
            yield from self._decode_rows(rows)
            since = rows[-1][0]

    def read_events(self, seqs: list[int]) -> list[VehicleEvent]:
        """Return those of `seqs` that are stored, oldest first. Pass at most `BATCH_EVENTS`."""
        placeholders = ",".join("?" * len(seqs))
        query = f"SELECT seq, body FROM events WHERE seq IN ({placeholders}) ORDER BY seq"
        return list(self._decode_rows(self._fetch_rows(query, seqs)))

    def _connect_database(self, journal_uuid: str) -> sqlite3.Connection | None:
        uri = f"{self._path.absolute().as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(uri, uri=True)) as database:
                if database.execute("SELECT uuid FROM journal").fetchall() != [(journal_uuid,)]:
                    return None
            database = sqlite3.connect(uri, uri=True)
            database.execute("PRAGMA cache_size = -256")
        except sqlite3.Error as error:
            raise JournalError(f"{self._path} cannot be read: {error}") from error
        return database

    def _fetch_rows(self, query: str, parameters: list[int]) -> list[tuple[int, bytes]]:
        if self._database is None:
            return []
        try:
            return self._database.execute(query, parameters).fetchall()
        except sqlite3.Error as error:
            raise JournalError(f"{self._path} cannot be read: {error}") from error

    def _decode_rows(self, rows: list[tuple[int, bytes]]) -> Iterator[VehicleEvent]:
        for seq, body in rows:
            try:
                yield _decode_event(body)
            except (ValueError, TypeError) as error:
                log.error("%s: event %d is damaged: %s", self._path, seq, error)
