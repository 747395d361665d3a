"""The SQLite store of recent passages, for on-device enrollment. Every image in it is redacted."""

import hashlib
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from edgerecog.config.paths import PASSAGE_STORE_FILE_NAME
from edgerecog.errors import StateError
from edgerecog.events.schema import VehicleEvent
from edgerecog.files import make_directory
from edgerecog.gallery import Entry, Gallery
from edgerecog.kernels.layout import DESCRIPTOR_VERSION
from edgerecog.recognition.templates import (
    Template,
    assemble_gallery,
    recreate_template,
)

FORMAT_VERSION = 1
MAX_RECENT_PASSAGES = 50  # Retained whatever their outcome, so that a wrong result can be corrected.
MAX_CLUSTER_SIZE = 12  # More entries of one model add no accuracy, and displace others from the shortlist.
SECONDS_PER_DAY = 86_400
PASSAGE_DIGEST_BYTES = 16

# The column that holds an image: the WebP thumbnail, or the JPEG explanation drawing.
ImageColumn = Literal["picture", "overlay"]

# The column names are part of the file format. `kept_s` is the Unix time of storage, `likeness` the cluster
# ID, `note` the encoded `PassageRecord`, `recipe` the descriptor version and `shape` the descriptor.
_CREATE_SCHEMA_SQL = f"""
    PRAGMA auto_vacuum = FULL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS passages (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, kept_s REAL, likeness INTEGER, note BLOB,
        recipe TEXT, shape BLOB, histogram BLOB, picture BLOB, overlay BLOB
    );
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
_SELECT_RECENT_SQL = "SELECT number FROM passages ORDER BY number DESC LIMIT :max_recent_count"
_SELECT_CLUSTERED_SQL = f"""
    SELECT number FROM (
        SELECT number, row_number() OVER (PARTITION BY likeness ORDER BY number DESC) AS rank_in_cluster
        FROM passages WHERE likeness NOT NULL
    ) WHERE rank_in_cluster <= {MAX_CLUSTER_SIZE} ORDER BY number DESC LIMIT :max_clustered_count
"""


class PassageRecord(
    msgspec.Struct, frozen=True, rename={"quality_warnings": "advice", "cluster_id": "group"}
):
    """The metadata of a stored passage. Its encoded field names are part of the file format.

    `digest` and `corners` are those of its gallery entry. Only an unknown passage has a `cluster_id`.
    `suggestions` are the names that `edgerecog teach suggest` gave to its cluster, best first.
    """

    event: VehicleEvent
    quality_warnings: tuple[str, ...]
    digest: bytes
    corners: tuple[float, ...]
    cluster_id: int | None = None
    suggestions: tuple[str, ...] = ()


class PassageStore:
    """Access to `passages.sqlite`. Each call opens its own connection, so any thread or process may use it.

    Only `add` creates the file. Every method raises `StateError` if the file is inaccessible or damaged.
    """

    def __init__(self, state_directory: Path) -> None:
        self.path = state_directory / PASSAGE_STORE_FILE_NAME

    def add(self, record: PassageRecord, template: Template, explanation: bytes | None, now_s: float) -> None:
        """Store a passage at Unix time `now_s`, with its `explanation` drawing as JPEG.

        An unknown passage without a `cluster_id` starts a new cluster, whose ID is its row number.
        """
        entry, descriptor, histogram = template
        row = (
            record.event.id,
            now_s,
            record.cluster_id,
            msgspec.msgpack.encode(record),
            DESCRIPTOR_VERSION,
            descriptor.tobytes(),
            histogram.tobytes(),
            entry.read_thumbnail(),
            explanation,
        )
        with self._open_transaction(create=True) as connection:
            row_id = connection.execute("INSERT INTO passages VALUES (NULL,?,?,?,?,?,?,?,?,?)", row).lastrowid
            if record.cluster_id is None and record.event.outcome == "unknown":
                connection.execute("UPDATE passages SET likeness = number WHERE number = ?", (row_id,))

    def prune(self, max_count: int, max_age_days: float, now_s: float) -> None:
        """Delete expired and surplus passages. The file is not written if there are none.

        `max_count` limits the recent passages and the clustered passages separately. Only the recent
        passages retain their explanation drawing.
        """
        parameters = {
            "max_clustered_count": max_count,
            "max_recent_count": min(max_count, MAX_RECENT_PASSAGES),
            "cutoff_s": now_s - max_age_days * SECONDS_PER_DAY,
        }
        with self._open_transaction() as connection:
            connection.execute(
                "DELETE FROM passages WHERE kept_s < :cutoff_s "
                f"OR (number NOT IN ({_SELECT_RECENT_SQL}) AND number NOT IN ({_SELECT_CLUSTERED_SQL}))",
                parameters,
            )
            connection.execute(
                "UPDATE passages SET overlay = NULL "
                f"WHERE number NOT IN ({_SELECT_RECENT_SQL}) AND overlay NOT NULL",
                parameters,
            )

    def delete_passages(self, passage_ids: Sequence[str]) -> None:
        """Delete these passages, and overwrite their bytes in the file."""
        rows = [(passage_id,) for passage_id in passage_ids]
        with self._open_transaction() as connection:
            connection.executemany("DELETE FROM passages WHERE id = ?", rows)

    def save_suggestions(self, records: Sequence[PassageRecord], names: Sequence[str]) -> None:
        """Store `names` with each of `records` that is still stored, so that they are erased with it."""
        rows = [
            (
                msgspec.msgpack.encode(msgspec.structs.replace(record, suggestions=tuple(names))),
                record.event.id,
            )
            for record in records
        ]
        with self._open_transaction() as connection:
            connection.executemany("UPDATE passages SET note = ? WHERE id = ?", rows)

    def list_passages(self) -> list[PassageRecord]:
        """Return every stored passage, newest first."""
        decoder = msgspec.msgpack.Decoder(PassageRecord)
        with self._open_transaction() as connection:
            rows = connection.execute("SELECT likeness, note FROM passages ORDER BY number DESC")
            return [
                msgspec.structs.replace(decoder.decode(encoded_record), cluster_id=cluster_id)
                for cluster_id, encoded_record in rows
            ]

    def read_image(self, passage_id: str, column: ImageColumn) -> bytes | None:
        """Return the encoded image in `column`, or None if it is not stored."""
        with self._open_transaction() as connection:
            row = connection.execute(f"SELECT {column} FROM passages WHERE id = ?", (passage_id,)).fetchone()
        return row[0] if row else None

    def load_templates(self, passage_ids: Sequence[str]) -> Gallery:
        """Return these passages as a gallery in which each entry's label is its cluster ID.

        A passage of another descriptor version is extracted again from its thumbnail, and updated.
        """
        query = "SELECT recipe, likeness, note, shape, histogram, picture FROM passages WHERE id = ?"
        with self._open_transaction() as connection:
            rows = [connection.execute(query, (passage_id,)).fetchone() for passage_id in passage_ids]
            if None in rows:
                missing_id = passage_ids[rows.index(None)]
                raise StateError(f"passage {missing_id[:40]!r} is no longer stored")
            templates = [_decode_template(*columns) for _, *columns in rows]

            outdated = [index for index, (version, *_) in enumerate(rows) if version != DESCRIPTOR_VERSION]
            recreated = [recreate_template(templates[index].entry) for index in outdated]
            for index, template in zip(outdated, recreated, strict=True):
                templates[index] = template
                connection.execute(
                    "UPDATE passages SET recipe = ?, shape = ?, histogram = ? WHERE id = ?",
                    (
                        DESCRIPTOR_VERSION,
                        template.descriptor.tobytes(),
                        template.histogram.tobytes(),
                        passage_ids[index],
                    ),
                )
            return assemble_gallery(templates)

    @contextmanager
    def _open_transaction(self, create: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield a connection, and commit on exit. Unless `create`, a missing file acts as an empty store."""
        try:
            if create and not self.path.exists():
                make_directory(self.path.parent)
                self.path.touch(0o600)
            with closing(sqlite3.connect(self.path if self.path.exists() else ":memory:")) as connection:
                (version,) = connection.execute("PRAGMA user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise StateError(
                        f"{self.path}: format version {version} is from a later release; upgrade edgerecog"
                    )
                if not version:
                    connection.executescript(_CREATE_SCHEMA_SQL)
                connection.execute("PRAGMA secure_delete = ON")
                with connection:
                    yield connection
        except OSError as error:
            raise StateError(f"{self.path}: {error.strerror}") from error
        except sqlite3.OperationalError as error:
            raise StateError(f"{self.path}: {error}") from error
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            raise StateError(
                f"{self.path} is damaged; delete it, which loses nothing that was taught"
            ) from error


def compute_passage_digest(passage_id: str) -> bytes:
    """Return the digest of the gallery entry that is enrolled from the passage `passage_id`."""
    return hashlib.sha256(passage_id.encode()).digest()[:PASSAGE_DIGEST_BYTES]


def list_pending_clusters(
    records: Sequence[PassageRecord], enrolled_digests: Collection[bytes]
) -> dict[int, list[PassageRecord]]:
    """Return the unknown passages that are not enrolled yet, by cluster ID, largest cluster first.

    `records` must be newest first. Only the newest `MAX_CLUSTER_SIZE` of each cluster are considered.
    """
    members_by_cluster: dict[int, list[PassageRecord]] = {}
    for record in records:
        if record.cluster_id is not None:
            members_by_cluster.setdefault(record.cluster_id, []).append(record)
    pending_by_cluster = {}
    for cluster_id, members in members_by_cluster.items():
        pending = [record for record in members[:MAX_CLUSTER_SIZE] if record.digest not in enrolled_digests]
        if pending:
            pending_by_cluster[cluster_id] = pending
    return dict(sorted(pending_by_cluster.items(), key=lambda item: -len(item[1])))


def get_suggestions(members: Sequence[PassageRecord]) -> tuple[str, ...]:
    """Return the suggested names of a cluster: those of the first of `members` that has any."""
    return next((record.suggestions for record in members if record.suggestions), ())


def _decode_template(
    cluster_id: int | None,
    encoded_record: bytes,
    descriptor: bytes,
    histogram: bytes,
    thumbnail: bytes,
) -> Template:
    """Convert a table row to a template."""
    record = msgspec.msgpack.decode(encoded_record, type=PassageRecord)
    source = f"{record.event.gate} {record.event.time}"
    entry = Entry(str(cluster_id), source, record.digest, False, record.corners, thumbnail)
    return Template(entry, np.frombuffer(descriptor, np.uint8), np.frombuffer(histogram, np.uint8))
