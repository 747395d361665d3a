"""Detect that a journal was restored from a backup, and choose sequence numbers that were never used."""

import sqlite3
from pathlib import Path

from edgerecog.files import write_file_atomically

# Added to the sequence number when the clock is not ahead of it: 16 months of 2,000 passages a day.
FALLBACK_SEQ_INCREMENT = 1_000_000
SENTINEL_CONTENT = b"The journal compares the ctime of this file to detect a restore from a backup.\n"


class RestoreDetector:
    """Compare inode change times (ctime), which no copying program can preserve.

    The journal records the ctime of a sentinel file, which a full restore (cp, tar) recreates. An
    incremental restore (rsync -a) skips the sentinel, but sets the journal's mtime, which differs from its
    ctime; a write by SQLite makes the two equal. A disk image preserves both, and is left to the subscriber.

    Create the detector before SQLite opens the journal, since a rollback would update its timestamps.
    """

    def __init__(self, journal_path: Path) -> None:
        self._sentinel_path = Path(f"{journal_path}.sentinel")
        self._had_sentinel = self._sentinel_path.exists()
        status = journal_path.stat()
        self._has_copied_mtime = status.st_mtime_ns != status.st_ctime_ns

    def is_restored(self, database: sqlite3.Connection) -> bool:
        """Return whether the journal's files were replaced since `record_sentinel` last ran."""
        if not _has_sentinel_table(database):
            # The journal predates sentinels, so one that exists was made for a later state of it.
            return self._had_sentinel
        if self._has_copied_mtime or not self._had_sentinel:
            return True
        recorded_row = database.execute("SELECT ctime_ns FROM sentinel").fetchone()
        return bool(recorded_row != (self._sentinel_path.stat().st_ctime_ns,))

    def needs_record(self, database: sqlite3.Connection) -> bool:
        """Return whether the journal lacks a valid record of the sentinel."""
        return not _has_sentinel_table(database) or self.is_restored(database)

    def record_sentinel(self, database: sqlite3.Connection) -> None:
        """Accept the present files as the original ones. Raises `OSError` or `sqlite3.Error`."""
        try:
            write_file_atomically(self._sentinel_path, SENTINEL_CONTENT, private=True)
            ctime_ns = self._sentinel_path.stat().st_ctime_ns
            with database:
                database.execute("BEGIN")
                database.execute("DROP TABLE IF EXISTS sentinel")
                database.execute("CREATE TABLE sentinel (ctime_ns INTEGER NOT NULL)")
                database.execute("INSERT INTO sentinel VALUES (?)", (ctime_ns,))
        except sqlite3.Error:
            self._sentinel_path.unlink()  # An unrecorded sentinel would indicate a restore at the next start.
            raise


def compute_seq_after_restore(last_seq: int, unix_s: float) -> int:
    """Return a sequence number above all that were issued after the backup, which ends at `last_seq`.

    Unix time exceeds any counted number, and grows faster than vehicles pass, so restoring one backup twice
    gives two separate ranges.
    """
    if unix_s >= last_seq + 1 and unix_s > FALLBACK_SEQ_INCREMENT:
        return int(unix_s)
    return last_seq + FALLBACK_SEQ_INCREMENT


def _has_sentinel_table(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT 1 FROM sqlite_schema WHERE name = 'sentinel'").fetchone() is not None
