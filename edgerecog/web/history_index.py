"""A columnar index of the journal's events, for filtering and counting without reading the file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgerecog.enrollment.passage_store import SECONDS_PER_DAY, compute_passage_digest
from edgerecog.events.date_range import DateRange
from edgerecog.events.schema import VehicleEvent
from edgerecog.labels import normalize_label

HistoryOutcome = Literal["recognized", "unknown", "corrected"]
Int64Array = NDArray[np.int64]

SECONDS_PER_HOUR = 3600
HOURS_PER_DAY = 24
EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
MAX_HOURLY_SERIES = 5  # More colors cannot be told apart in one stacked chart.
NO_NAME_ID = 0
DIGEST_PREFIX_BYTES = 8
ROW_DTYPE = np.dtype(
    [("seq", "i8"), ("unix_s", "i8"), ("digest_prefix", "u8"), ("label_id", "i4"), ("color_id", "i4")]
)


@dataclass(frozen=True, slots=True)
class HistoryFilter:
    """Conditions that an event must all meet. `dates` and the hourly counts are in `zone`.

    `label` is compared with the corrected name, if there is one. A corrected passage has only the outcome
    "corrected". Events after `through_seq` are left out, so that pages do not shift as vehicles pass.
    """

    zone: tzinfo
    dates: DateRange = DateRange()  # noqa: RUF009 - it is frozen.
    label: str | None = None
    color: str | None = None
    outcome: HistoryOutcome | None = None
    through_seq: int | None = None


class ModelCount(msgspec.Struct):
    """The passages of one label, or of no label. Only the most frequent have counts by local hour."""

    label: str | None
    count: int
    hours: list[int] | None


@dataclass(frozen=True, slots=True)
class Selection:
    """The events that match a filter.

    Attributes:
        seqs: Their sequence numbers, ascending.
        newer_count: The number of events that only `through_seq` excludes.
        hours: Their count in each local hour of the day.
        models: Their count for each label, the largest first.
        labels: Every label in the journal, whatever the filter.
        colors: Every color in the journal, whatever the filter.
    """

    seqs: Int64Array
    newer_count: int
    hours: list[int]
    models: list[ModelCount]
    labels: list[str]
    colors: list[str]


class _NameTable:
    """Small integer IDs for names. Equivalent spellings share an ID, whose name is the last new spelling."""

    def __init__(self) -> None:
        self.names: list[str] = [""]
        self._id_by_key: dict[str, int] = {}
        self._id_by_spelling: dict[str | None, int] = {None: NO_NAME_ID}

    def assign_id(self, name: str | None) -> int:
        if name not in self._id_by_spelling:
            assert name is not None
            name_id = self._id_by_key.setdefault(normalize_label(name), len(self.names))
            self.names[name_id : name_id + 1] = [name]
            self._id_by_spelling[name] = name_id
        return self._id_by_spelling[name]

    def find_id(self, name: str) -> int:
        """Return the ID of `name`, or -1, which no event has."""
        return self._id_by_key.get(normalize_label(name), -1)

    def list_names(self, name_ids: NDArray[np.int32]) -> list[str]:
        """Return the distinct names of `name_ids`, sorted."""
        used_ids = np.flatnonzero(np.bincount(name_ids)).tolist()
        return sorted(
            (self.names[name_id] for name_id in used_ids if name_id != NO_NAME_ID), key=str.casefold
        )


class HistoryIndex:
    """One row of `ROW_DTYPE` for each event, in `seq` order. Neither `seq` nor time need be contiguous.

    It is not thread-safe.
    """

    def __init__(self) -> None:
        self._rows = np.empty(0, ROW_DTYPE)
        self._labels = _NameTable()
        self._colors = _NameTable()

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def last_seq(self) -> int:
        """The seq of the newest event, or 0."""
        return int(self._rows["seq"][-1]) if len(self) else 0

    def extend(self, events: Iterable[VehicleEvent]) -> None:
        """Append `events`, which must follow `last_seq` in ascending order."""
        rows = np.fromiter(map(self._build_row, events), ROW_DTYPE)
        if len(rows):
            self._rows = np.concatenate([self._rows, rows])

    def discard_before(self, first_seq: int) -> None:
        """Remove the events that have aged out of the journal."""
        if len(self) and self._rows["seq"][0] < first_seq:
            self._rows = self._rows[np.searchsorted(self._rows["seq"], first_seq) :]

    def select_events(self, conditions: HistoryFilter, label_by_digest: Mapping[bytes, str]) -> Selection:
        """Filter and count the events. `label_by_digest` has the label of each gallery entry."""
        rows = self._rows
        label_ids = self._apply_corrections(label_by_digest)
        local_s = rows["unix_s"] + compute_utc_offsets(rows["unix_s"], conditions.zone)
        ordinals = local_s // SECONDS_PER_DAY + EPOCH_ORDINAL
        dates = conditions.dates
        mask = (ordinals >= dates.first.toordinal()) & (ordinals <= dates.last.toordinal())
        if conditions.label:
            mask &= label_ids == self._labels.find_id(conditions.label)
        if conditions.color:
            mask &= rows["color_id"] == self._colors.find_id(conditions.color)
        if conditions.outcome:
            is_corrected = label_ids != rows["label_id"]
            is_unknown = label_ids == NO_NAME_ID
            mask_by_outcome = {
                "recognized": ~(is_corrected | is_unknown),
                "unknown": is_unknown,
                "corrected": is_corrected,
            }
            mask &= mask_by_outcome[conditions.outcome]
        match_count = int(mask.sum())
        if conditions.through_seq is not None:
            mask &= rows["seq"] <= conditions.through_seq

        hours = local_s[mask] // SECONDS_PER_HOUR % HOURS_PER_DAY
        return Selection(
            seqs=rows["seq"][mask],
            newer_count=match_count - len(hours),
            hours=np.bincount(hours, minlength=HOURS_PER_DAY).tolist(),
            models=self._count_models(label_ids[mask], hours),
            labels=self._labels.list_names(label_ids),
            colors=self._colors.list_names(rows["color_id"]),
        )

    def _build_row(self, event: VehicleEvent) -> tuple[int, ...]:
        return (
            event.seq,
            int(datetime.fromisoformat(event.time).timestamp()),
            _truncate_digest(compute_passage_digest(event.id)),
            self._labels.assign_id(event.label),
            self._colors.assign_id(event.color),
        )

    def _apply_corrections(self, label_by_digest: Mapping[bytes, str]) -> NDArray[np.int32]:
        """Return each event's label ID, replaced by that of the gallery entry enrolled from its passage."""
        label_ids: NDArray[np.int32] = self._rows["label_id"].copy()
        label_by_prefix = {_truncate_digest(digest): label for digest, label in label_by_digest.items()}
        prefixes = self._rows["digest_prefix"]
        is_enrolled = np.isin(prefixes, np.fromiter(label_by_prefix, np.uint64))
        for index in np.flatnonzero(is_enrolled).tolist():
            label_ids[index] = self._labels.assign_id(label_by_prefix[int(prefixes[index])])
        return label_ids

    def _count_models(self, label_ids: NDArray[np.int32], hours: Int64Array) -> list[ModelCount]:
        counts = np.bincount(label_ids)
        models = []
        for rank, label_id in enumerate(np.argsort(-counts, kind="stable").tolist()):
            if not counts[label_id]:
                break
            hourly_counts = None
            if rank < MAX_HOURLY_SERIES or label_id == NO_NAME_ID:
                hourly_counts = np.bincount(hours[label_ids == label_id], minlength=HOURS_PER_DAY).tolist()
            models.append(
                ModelCount(self._labels.names[label_id] or None, int(counts[label_id]), hourly_counts)
            )
        return models


def compute_utc_offsets(unix_s: Int64Array, zone: tzinfo) -> Int64Array:
    """Return the UTC offset of `zone`, in seconds, at each of `unix_s`.

    The offset is looked up at both ends of each UTC day, and for each event only on a day that changes it.
    """

    def get_offset_s(time_s: int) -> int:
        offset = datetime.fromtimestamp(time_s, zone).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    days, day_indices = np.unique(unix_s // SECONDS_PER_DAY, return_inverse=True)
    day_starts_s = (days * SECONDS_PER_DAY).tolist()
    start_offsets_s = np.array([get_offset_s(start_s) for start_s in day_starts_s], np.int64)
    end_offsets_s = np.array([get_offset_s(start_s + SECONDS_PER_DAY) for start_s in day_starts_s], np.int64)
    offsets_s = start_offsets_s[day_indices]
    for index in np.flatnonzero((start_offsets_s != end_offsets_s)[day_indices]).tolist():
        offsets_s[index] = get_offset_s(int(unix_s[index]))
    return offsets_s


def _truncate_digest(digest: bytes) -> int:
    return int.from_bytes(digest[:DIGEST_PREFIX_BYTES])
