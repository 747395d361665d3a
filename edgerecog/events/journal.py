"""The bounded, durable log of the events of one topic, which also assigns their sequence numbers."""

import contextlib
import errno
import fcntl
import logging
import os
import sqlite3
import time
import uuid
from collections import deque
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from edgerecog.config.defaults import DEFAULT_MAX_EVENTS
from edgerecog.errors import JournalError
from edgerecog.events.restore import RestoreDetector, compute_seq_after_restore
from edgerecog.events.schema import JournalledEvent, ReplayResponse

log = logging.getLogger(__name__)

APPLICATION_ID = int.from_bytes(b"edgr")
FORMAT_VERSION = 1  # SQLite's user_version. Every release reads every earlier format.
MAX_UNSAVED_EVENTS = 1000  # Buffered in memory while writes fail.
BUSY_TIMEOUT_S = 0.2  # The longest that another process's lock on the file may block the daemon.
SEQ_FILE_BYTES = 20  # The high-water mark is stored as this many decimal digits.

_CREATE_TABLES_SQL = f"""
    BEGIN;
    CREATE TABLE journal (uuid TEXT NOT NULL);
    INSERT INTO journal VALUES ('{{uuid}}');
    CREATE TABLE events (seq INTEGER PRIMARY KEY, body BLOB NOT NULL);
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
_decode_event = msgspec.msgpack.Decoder(JournalledEvent).decode

EventT = TypeVar("EventT", bound=JournalledEvent)


class Journal:
    """An SQLite log of the newest `max_events` events of one topic. With `path=None` it is in memory.

    No (`uuid`, seq) pair is issued twice. The highest issued seq (the high-water mark) is also written to the
    file PATH.seq, which is overwritten in place and so needs no free space. If an event cannot be stored, it
    is buffered in memory and only the mark is written. If that fails too, the journal continues in memory
    under a new UUID. After a restore from a backup, seq skips every number that may have been issued since.
    `error` is the reason that events are not reaching the disk, or None.

    The constructor locks PATH.seq. It raises `JournalError` if another daemon holds the lock, or if `path` is
    inaccessible or is not a journal. Use an instance only from the thread that created it.
    """

    uuid: str
    last_seq: int
    last_id: str | None  # The ID of the event numbered `last_seq`, or None if that event is lost.

    def __init__(self, path: Path | None, max_events: int = DEFAULT_MAX_EVENTS) -> None:
        self.error: str | None = None
        self._path = path
        self._max_events = max_events
        self._unsaved_events: deque[JournalledEvent] = deque(maxlen=MAX_UNSAVED_EVENTS)
        self._seq_file_fd: int | None = None
        self._is_memory_fallback = False
        if path is None:
            self._connect_database(":memory:")
            return
        try:
            self._open_file(path)
        except (OSError, sqlite3.Error) as error:
            if not _is_disk_failure(error):
                self._release_lock()
                raise JournalError(
                    f"{path}: {_format_error(error)}; set 'journal' in [events] to a dedicated, writable file"
                ) from error
            self._fall_back_to_memory(error)
        except JournalError:
            self._release_lock()
            raise

    def append(self, event: EventT) -> EventT:
        """Assign the next seq to `event`, store it, and return the updated event for publishing."""
        event = replace(
            event,
            journal=self.uuid,
            seq=self.last_seq + 1,
            previous_id=self.last_id,
            journalled=not self._is_memory_fallback,
        )
        try:
            self._insert_events([*self._unsaved_events, event])
        except sqlite3.Error as error:
            try:
                self._write_high_water_mark(event.seq)
            except OSError:
                self._fall_back_to_memory(error)
                return self.append(event)
            self.error = f"{self._path}: {error}"
            event = replace(event, journalled=False)
            self._unsaved_events.append(event)
        else:
            # The high-water mark survives a restore of the SQLite file alone. It needs no fsync here,
            # because the event is already durable.
            with contextlib.suppress(OSError):
                self._write_high_water_mark(event.seq, sync=False)
        self.last_seq = event.seq
        self.last_id = event.event_id
        return event

    def retry_unsaved_events(self) -> None:
        """Try again to store the events whose write failed."""
        if self._unsaved_events:
            with contextlib.suppress(sqlite3.Error):
                self._insert_events(list(self._unsaved_events))

    def replay(self, since: int, limit: int) -> ReplayResponse:
        """Return at most `limit` events with a seq greater than `since`, oldest first, marked `replayed`.

        Raises `JournalError` if the database is temporarily unreadable.
        """
        events = []
        try:
            query = "SELECT body FROM events WHERE seq > ? ORDER BY seq LIMIT ?"
            for (body,) in self._database.execute(query, (since, limit)):
                events.append(_decode_event(body))
        except sqlite3.OperationalError as error:
            raise JournalError(f"the journal is temporarily unreadable: {error}") from error
        except (sqlite3.DatabaseError, ValueError, TypeError) as error:  # Corrupt rows count as aged out.
            log.error("%s is damaged after event %d: %s", self._path, since + len(events), error)
        events += [event for event in self._unsaved_events if event.seq > since]
        next_seq = events[0].seq if events else self.last_seq + 1
        return ReplayResponse(
            journal=self.uuid,
            last_seq=self.last_seq,
            aged_out=next_seq > since + 1,
            events=[replace(event, replayed=True) for event in events[:limit]],
        )

    def close(self) -> None:
        """Try to store the unsaved events, close the database and release the lock."""
        self.retry_unsaved_events()
        self._database.close()
        self._release_lock()

    def _open_file(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._seq_file_fd = os.open(f"{path}.seq", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._seq_file_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise JournalError(
                f"{path}: another daemon is using it; give each daemon a different 'gate' name"
            ) from error
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        restore_detector = RestoreDetector(path)
        is_new = path.stat().st_size == 0
        try:
            self._connect_database(path)
        except sqlite3.DatabaseError as error:
            # Only a non-empty .seq file proves that this was a journal. Any other file is left unchanged.
            if isinstance(error, sqlite3.OperationalError) or not os.fstat(self._seq_file_fd).st_size:
                raise
            self._replace_damaged_file(path, error)
            is_new = True
        high_water_mark = os.pread(self._seq_file_fd, SEQ_FILE_BYTES, 0)
        if high_water_mark.isdigit():
            self.last_seq = max(self.last_seq, int(high_water_mark))
        else:  # The journal was copied here without its .seq file.
            self._write_high_water_mark(0)
        if not is_new and restore_detector.is_restored(self._database):
            self._skip_used_seqs()
        if restore_detector.needs_record(self._database):
            try:
                restore_detector.record_sentinel(self._database)
            except (OSError, sqlite3.Error) as error:
                log.warning(
                    "%s: cannot record the sentinel that detects a restore: %s", path, _format_error(error)
                )
        self.last_id = self._read_last_id()

    def _skip_used_seqs(self) -> None:
        seq = compute_seq_after_restore(self.last_seq, time.time())
        self._write_high_water_mark(seq)
        log.warning(
            "%s was restored or copied; seq skips from %d to %d, so that no number is used twice",
            self._path,
            self.last_seq,
            seq,
        )
        self.last_seq = seq

    def _read_last_id(self) -> str | None:
        with contextlib.suppress(JournalError):
            for event in self.replay(self.last_seq - 1, 1).events:
                return event.event_id
        return None

    def _replace_damaged_file(self, path: Path, error: sqlite3.DatabaseError) -> None:
        new_name = path.rename(f"{path}.damaged-{uuid.uuid4().hex[:8]}").name
        log.error("%s is damaged (%s); renamed it to %s and started a new journal", path, error, new_name)
        Path(f"{path}-journal").unlink(missing_ok=True)
        path.touch(0o600)
        self._connect_database(path)

    def _connect_database(self, name: Path | str) -> None:
        database = sqlite3.connect(name, BUSY_TIMEOUT_S)
        self._database = database
        # A 256 KiB cache keeps memory use constant, and an append touches only a few pages.
        database.execute("PRAGMA cache_size = -256")
        if not database.execute("SELECT 1 FROM sqlite_schema").fetchone():
            if name == self._path:
                self._write_high_water_mark(0)
            database.executescript(_CREATE_TABLES_SQL.format(uuid=uuid.uuid4()))
        if database.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
            raise JournalError(f"{name}: not a journal; change 'journal' in [events]")
        if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
            raise JournalError(f"{name}: a later release wrote this journal; upgrade edgerecog")
        # Unlike a write-ahead log, a persistent rollback journal needs no free space to open or reuse.
        database.executescript("PRAGMA journal_mode = PERSIST; PRAGMA synchronous = FULL")
        self.uuid = database.execute("SELECT uuid FROM journal").fetchone()[0]
        self.last_seq = database.execute("SELECT coalesce(max(seq), 0) FROM events").fetchone()[0]
        self.last_id = None
        self._row_count = self._count_rows()

    def _count_rows(self) -> int:
        """Return the number of stored events, or an upper bound on it that is at most `max_events`."""
        first_seq = self._database.execute("SELECT coalesce(min(seq), 1) FROM events").fetchone()[0]
        seq_count = int(self.last_seq - first_seq + 1)
        if seq_count > self._max_events:
            # Counting reads the whole file. Pages damaged further in are reported by `replay`.
            with contextlib.suppress(sqlite3.DatabaseError):
                return int(self._database.execute("SELECT count(*) FROM events").fetchone()[0])
        return min(seq_count, self._max_events)

    def _insert_events(self, events: list[JournalledEvent]) -> None:
        """Insert `events` and delete the oldest rows beyond `max_events`, in one transaction."""
        rows = [(event.seq, msgspec.msgpack.encode(event)) for event in events[-self._max_events :]]
        excess_count = max(0, self._row_count + len(rows) - self._max_events)
        with self._database as database:
            oldest_seqs_query = "SELECT seq FROM events ORDER BY seq LIMIT ?"
            database.execute(f"DELETE FROM events WHERE seq IN ({oldest_seqs_query})", (excess_count,))
            database.executemany("INSERT OR REPLACE INTO events VALUES (?, ?)", rows)
        self._row_count += len(rows) - excess_count
        self._unsaved_events.clear()
        if not self._is_memory_fallback:
            self.error = None

    def _write_high_water_mark(self, seq: int, sync: bool = True) -> None:
        if self._seq_file_fd is not None:
            os.pwrite(self._seq_file_fd, b"%0*d" % (SEQ_FILE_BYTES, seq), 0)
            if sync:
                os.fsync(self._seq_file_fd)

    def _fall_back_to_memory(self, error: Exception) -> None:
        self._is_memory_fallback = True
        self._max_events = MAX_UNSAVED_EVENTS
        self._unsaved_events.clear()
        self.error = f"{self._path}: {_format_error(error)}; repair the disk and restart"
        self._connect_database(":memory:")

    def _release_lock(self) -> None:
        if self._seq_file_fd is not None:
            os.close(self._seq_file_fd)
            self._seq_file_fd = None


def _is_disk_failure(error: OSError | sqlite3.Error) -> bool:
    """Return whether `error` is a full or failing disk, and not a wrong setting that should stop startup."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS)
    return error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR"))


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error)
