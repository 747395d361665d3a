"""The SQLite file of credential records and their templates. Every lookup uses an index.

Threads and processes may share the file: each method is one transaction on a connection of its own.
"""

import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from edgerecog.config.defaults import DEFAULT_CREDENTIAL_KEEP_DAYS
from edgerecog.errors import CredentialError, StateError
from edgerecog.files import chown_to_parent_owner, make_directory
from edgerecog.verification.credentials import (
    KEY_FILE_NAME,
    compute_keyed_hash,
    load_key,
    normalize_credential,
)
from edgerecog.verification.templates import Refusal, StoredTemplate

STORE_FILE_NAME = "credentials.sqlite"
FORMAT_VERSION = 1
MAX_RECORDS = 200_000
MAX_VEHICLES = 8  # For each credential.
MAX_REFUSALS = 200
SECONDS_PER_DAY = 86_400
REFUSAL_RETENTION_S = 7 * SECONDS_PER_DAY
MAX_DELETIONS = 500  # In one call of `delete_expired`, which then holds the lock only briefly.
BUSY_TIMEOUT_S = 2.0
KEY_CHECK_TEXT = ""  # Its hash identifies the key. No credential is empty.

_SCHEMA_STATEMENTS = (
    "CREATE TABLE store (key_check BLOB NOT NULL, keep_days REAL NOT NULL, record_count INTEGER NOT NULL)",
    "CREATE TABLE records (id TEXT PRIMARY KEY, hash BLOB NOT NULL UNIQUE, used_s REAL NOT NULL)",
    "CREATE INDEX records_by_use ON records (used_s)",
    """CREATE TABLE templates (
        number INTEGER PRIMARY KEY,
        record_id TEXT NOT NULL REFERENCES records ON DELETE CASCADE,
        body BLOB NOT NULL
    )""",
    "CREATE INDEX templates_by_record ON templates (record_id)",
    """CREATE TABLE refusals (
        number INTEGER PRIMARY KEY,
        verification_id TEXT NOT NULL UNIQUE,
        record_id TEXT NOT NULL REFERENCES records ON DELETE CASCADE,
        created_s REAL NOT NULL,
        body BLOB NOT NULL
    )""",
    "CREATE INDEX refusals_by_record ON refusals (record_id)",
    "CREATE INDEX refusals_by_age ON refusals (created_s)",
    # count(*) reads a whole index, so triggers maintain the count.
    """CREATE TRIGGER count_insertion AFTER INSERT ON records
        BEGIN UPDATE store SET record_count = record_count + 1; END""",
    """CREATE TRIGGER count_deletion AFTER DELETE ON records
        BEGIN UPDATE store SET record_count = record_count - 1; END""",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


@dataclass(frozen=True)
class Record:
    """One credential's templates, by row number. `id` is random, so it reveals nothing once it is erased."""

    id: str
    used_s: float
    templates: dict[int, StoredTemplate]

    @property
    def vehicle_count(self) -> int:
        """The number of vehicles that the credential may be presented with."""
        return len({template.vehicle for template in self.templates.values()})


class CredentialStore:
    """The credentials of one state directory. The file is created by the first write.

    Methods raise `StateError` if the file or its key cannot be used, and `CredentialError` for an invalid
    credential or an impossible change. `clock` returns Unix time.
    """

    def __init__(self, state_directory: Path, clock: Callable[[], float] = time.time) -> None:
        self.path = state_directory / STORE_FILE_NAME
        self._clock = clock

    def get_time(self) -> float:
        """Return Unix time, but never less than the last use, since a board's clock can be behind at boot."""
        with self._open_transaction() as connection:
            return self._get_time(connection)

    def find_record(self, credential: str | int) -> Record | None:
        """Return the record of `credential`, if it has one."""
        with self._open_transaction() as connection:
            return _read_record(connection, "hash", self._hash_credential(connection, credential))

    def get_record(self, credential: str | int | None = None, record_id: str | None = None) -> Record:
        """Return the record that exactly one of the two arguments identifies. It must exist."""
        if (credential is None) == (record_id is None):
            raise CredentialError("specify exactly one of 'credential' and 'record_id'")
        if credential is not None:
            record = self.find_record(credential)
        else:
            with self._open_transaction() as connection:
                record = _read_record(connection, "id", record_id)
        if record is None:
            raise CredentialError(f"{self.path} has no record of that credential")
        return record

    def count_records(self) -> int:
        """Return the number of credentials that have a record."""
        with self._open_transaction() as connection:
            return int(connection.execute("SELECT record_count FROM store").fetchone()[0])

    def create_record(
        self, credential: str | int, first_template: StoredTemplate | None = None
    ) -> Record | None:
        """Return the record of `credential`, creating it if necessary, or None if the store is full.

        `first_template` is stored only if the record has no template, so that of two concurrent first
        uses only one enrolls.
        """
        with self._open_transaction(is_write=True, may_create=True) as connection:
            keyed_hash = self._hash_credential(connection, credential)
            record = _read_record(connection, "hash", keyed_hash)
            if record is None:
                if connection.execute("SELECT record_count FROM store").fetchone()[0] >= MAX_RECORDS:
                    return None
                record = Record(secrets.token_hex(16), self._get_time(connection), {})
                connection.execute(
                    "INSERT INTO records VALUES (?, ?, ?)", (record.id, keyed_hash, record.used_s)
                )
            if first_template and not record.templates:
                _insert_template(connection, record.id, first_template)
            return _read_record(connection, "id", record.id)

    def mark_used(self, record_id: str) -> None:
        """Restart the retention period of a record."""
        with self._open_transaction(is_write=True) as connection:
            now_s = self._get_time(connection)
            connection.execute("UPDATE records SET used_s = ? WHERE id = ?", (now_s, record_id))

    def add_template(self, record_id: str, template: StoredTemplate, replaced_number: int | None) -> None:
        """Add `template` and delete the template `replaced_number`, unless the record is gone."""
        with self._open_transaction(is_write=True) as connection:
            if _read_record(connection, "id", record_id):
                query = "DELETE FROM templates WHERE number = ? AND record_id = ?"
                connection.execute(query, (replaced_number, record_id))
                _insert_template(connection, record_id, template)

    def update_templates(self, record_id: str, templates: dict[int, StoredTemplate]) -> None:
        """Overwrite the templates with these row numbers."""
        rows = [(msgspec.msgpack.encode(body), number, record_id) for number, body in templates.items()]
        with self._open_transaction(is_write=True) as connection:
            connection.executemany("UPDATE templates SET body = ? WHERE number = ? AND record_id = ?", rows)

    def add_vehicle(self, record_id: str, template: StoredTemplate) -> int:
        """Add `template` as a new vehicle, delete its refusal if any, and return the vehicle count."""
        with self._open_transaction(is_write=True) as connection:
            record = _read_record(connection, "id", record_id)
            if record is None:
                raise CredentialError("the credential was erased meanwhile")
            if any(stored.source == template.source for stored in record.templates.values()):
                return record.vehicle_count
            if record.vehicle_count >= MAX_VEHICLES:
                raise CredentialError(
                    f"the credential has {MAX_VEHICLES} vehicles, the limit; erase it and start again"
                )
            vehicle = max((stored.vehicle for stored in record.templates.values()), default=0) + 1
            _insert_template(
                connection, record_id, msgspec.structs.replace(template, vehicle=vehicle, is_pinned=True)
            )
            for refusal in _read_refusals(connection, record_id):
                if refusal.template.source == template.source:
                    connection.execute(
                        "DELETE FROM refusals WHERE verification_id = ?", (refusal.verification_id,)
                    )
            return record.vehicle_count + 1

    def erase_record(self, record_id: str) -> None:
        """Delete a record with its templates and refusals, and overwrite their bytes in the file."""
        with self._open_transaction(is_write=True) as connection:
            connection.execute("DELETE FROM records WHERE id = ?", (record_id,))

    def add_refusal(self, refusal: Refusal) -> None:
        """Store `refusal` unless its record is gone, and delete the oldest ones beyond `MAX_REFUSALS`."""
        body = msgspec.msgpack.encode(refusal)
        with self._open_transaction(is_write=True) as connection:
            connection.execute(
                "INSERT INTO refusals SELECT NULL, ?, id, ?, ? FROM records WHERE id = ?",
                (refusal.verification_id, refusal.template.created_s, body, refusal.record_id),
            )
            _delete_refusals(connection, "number <= (SELECT max(number) FROM refusals) - ?", MAX_REFUSALS)

    def list_refusals(self, record_id: str | None = None) -> list[Refusal]:
        """Return the refusals of one record, or of all, newest first."""
        with self._open_transaction() as connection:
            return _read_refusals(connection, record_id)

    def approve_refusal(self, record_id: str, verification_id: str | None = None) -> int:
        """Add the vehicle of a record's refusal, by default the newest, and return the vehicle count."""
        for refusal in self.list_refusals(record_id):
            if verification_id in (None, refusal.verification_id):
                return self.add_vehicle(record_id, refusal.template)
        subject = "that credential" if verification_id is None else f"verification_id {verification_id!r:.50}"
        raise CredentialError(f"no refused vehicle is stored for {subject}; present the credential again")

    def delete_expired(self, keep_days: float | None = None) -> int:
        """Delete old refusals and records unused for `keep_days`, and return the number of those records.

        `keep_days` is stored, and is the default of later calls.
        """
        with self._open_transaction(is_write=True) as connection:
            if keep_days is not None:
                connection.execute(
                    "UPDATE store SET keep_days = ? WHERE keep_days != ?", (keep_days, keep_days)
                )
            retention_s = connection.execute("SELECT keep_days FROM store").fetchone()[0] * SECONDS_PER_DAY
            now_s = self._clock()
            _delete_refusals(connection, "created_s < ?", now_s - min(retention_s, REFUSAL_RETENTION_S))
            query = "DELETE FROM records WHERE id IN (SELECT id FROM records WHERE used_s < ? LIMIT ?)"
            return connection.execute(query, (now_s - retention_s, MAX_DELETIONS)).rowcount

    def _get_time(self, connection: sqlite3.Connection) -> float:
        return max(self._clock(), connection.execute("SELECT max(used_s) FROM records").fetchone()[0] or 0)

    def _hash_credential(self, connection: sqlite3.Connection, credential: str | int) -> bytes | None:
        """Return the keyed hash of `credential`, or None if the store has no file and so no key."""
        normalized = normalize_credential(credential)
        (key_check,) = connection.execute("SELECT key_check FROM store").fetchone()
        if not key_check:
            return None
        key = load_key(self.path.parent, may_create=False)
        # With another key every credential would seem new, and would enroll whichever vehicle came next.
        if compute_keyed_hash(key, KEY_CHECK_TEXT) != key_check:
            raise StateError(f"{KEY_FILE_NAME} is not the key of {self.path}; restore both from one backup")
        return compute_keyed_hash(key, normalized)

    @contextmanager
    def _open_transaction(
        self, is_write: bool = False, may_create: bool = False
    ) -> Iterator[sqlite3.Connection]:
        """Yield a connection, and commit on exit. Unless `may_create`, a missing file is an empty store."""
        try:
            if may_create and not self.path.exists():
                make_directory(self.path.parent)
                self.path.touch(0o600)
                chown_to_parent_owner(self.path)
            has_file = may_create or (self.path.exists() and self.path.stat().st_size > 0)
            name = self.path if has_file else ":memory:"
            with closing(sqlite3.connect(name, BUSY_TIMEOUT_S, isolation_level=None)) as connection:
                connection.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
                with connection:
                    connection.execute("BEGIN IMMEDIATE" if is_write else "BEGIN")
                    self._prepare_schema(connection, may_create)
                    yield connection
        except OSError as error:
            raise StateError(f"{self.path}: {error.strerror}") from error
        except sqlite3.OperationalError as error:
            raise StateError(
                f"{self.path}: {error}; check the disk, and run this as the gate's user"
            ) from error
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            raise StateError(
                f"{self.path} is damaged; restore it, or delete it to enroll every credential again"
            ) from error

    def _prepare_schema(self, connection: sqlite3.Connection, needs_key: bool) -> None:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise StateError(
                f"{self.path}: format version {version} is from a later release; upgrade edgerecog"
            )
        if version:
            return
        for statement in _SCHEMA_STATEMENTS:
            connection.execute(statement)
        key_check = b""
        if needs_key:
            key_check = compute_keyed_hash(load_key(self.path.parent, may_create=True), KEY_CHECK_TEXT)
        connection.execute("INSERT INTO store VALUES (?, ?, 0)", (key_check, DEFAULT_CREDENTIAL_KEEP_DAYS))


def _read_record(connection: sqlite3.Connection, column: str, value: bytes | str | None) -> Record | None:
    row = connection.execute(f"SELECT id, used_s FROM records WHERE {column} = ?", (value,)).fetchone()
    if row is None:
        return None
    record_id, used_s = row
    rows = connection.execute("SELECT number, body FROM templates WHERE record_id = ?", (record_id,))
    templates = {number: msgspec.msgpack.decode(body, type=StoredTemplate) for number, body in rows}
    return Record(record_id, used_s, templates)


def _insert_template(connection: sqlite3.Connection, record_id: str, template: StoredTemplate) -> None:
    connection.execute(
        "INSERT INTO templates VALUES (NULL, ?, ?)", (record_id, msgspec.msgpack.encode(template))
    )


def _read_refusals(connection: sqlite3.Connection, record_id: str | None) -> list[Refusal]:
    if record_id is None:
        rows = connection.execute("SELECT body FROM refusals ORDER BY number DESC")
    else:
        rows = connection.execute(
            "SELECT body FROM refusals WHERE record_id = ? ORDER BY number DESC", (record_id,)
        )
    return [msgspec.msgpack.decode(body, type=Refusal) for (body,) in rows]


def _delete_refusals(connection: sqlite3.Connection, condition: str, value: float) -> None:
    """Delete the refusals that meet the SQL `condition`, and the records that existed only for them."""
    record_ids = connection.execute(f"SELECT record_id FROM refusals WHERE {condition}", (value,)).fetchall()
    connection.execute(f"DELETE FROM refusals WHERE {condition}", (value,))
    connection.executemany(
        """DELETE FROM records WHERE id = ?
            AND NOT EXISTS (SELECT 1 FROM templates WHERE record_id = records.id)
            AND NOT EXISTS (SELECT 1 FROM refusals WHERE record_id = records.id)""",
        record_ids,
    )
