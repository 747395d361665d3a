"""Query the events of the running daemon's journal, on the web server's threads."""

import itertools
import logging
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path

from edgerecog.errors import JournalError
from edgerecog.events.journal import MAX_UNSAVED_EVENTS
from edgerecog.events.journal_reader import BATCH_EVENTS, JournalReader
from edgerecog.events.schema import StatusEvent, VehicleEvent
from edgerecog.pipeline.observer import Observer
from edgerecog.pipeline.passage import Passage
from edgerecog.web.history_index import HistoryFilter, HistoryIndex, Int64Array, Selection

log = logging.getLogger(__name__)


class History(Observer):
    """The events in the file `journal_path`, followed by the published events that it lacks.

    The file lacks events while the disk fails, and all of them if the source is a recording. The index is
    built in the background at startup, and a query reads only the new events. The callbacks take no lock.
    """

    def __init__(self, journal_path: Path) -> None:
        self._journal_path = journal_path
        self._journal_uuid = ""
        self._recent_events: deque[VehicleEvent] = deque(maxlen=MAX_UNSAVED_EVENTS)
        self._index_lock = threading.Lock()
        self._index = HistoryIndex()
        self._indexed_uuid = ""
        self._cached_selection: tuple[object, Selection] | None = None

    def on_status(self, event: StatusEvent) -> None:
        """Record the UUID of the daemon's journal. The first status starts to build the index."""
        is_first_status = not self._journal_uuid
        self._journal_uuid = event.journal
        if is_first_status:
            threading.Thread(target=self._build_index, name="history", daemon=True).start()

    def on_vehicle(self, event: VehicleEvent, passage: Passage) -> None:
        """Retain `event`, in case the file lacks it."""
        self._journal_uuid = event.journal
        self._recent_events.append(event)

    def select_events(self, conditions: HistoryFilter, label_by_digest: Mapping[bytes, str]) -> Selection:
        """Update the index and query it, as `HistoryIndex.select_events`. Raises `JournalError`."""
        with self._index_lock:
            self._update_index()
            cache_key = (
                self._indexed_uuid,
                self._index.last_seq,
                len(self._index),
                conditions,
                label_by_digest,
            )
            if self._cached_selection is None or self._cached_selection[0] != cache_key:
                self._cached_selection = (cache_key, self._index.select_events(conditions, label_by_digest))
            return self._cached_selection[1]

    def iterate_events(self, seqs: Int64Array) -> Iterator[VehicleEvent]:
        """Yield the events numbered `seqs`, in that order, except any that have aged out since the query."""
        journal_uuid = self._indexed_uuid
        recent_by_seq = {event.seq: event for event in self._list_recent_events(journal_uuid)}
        with JournalReader(self._journal_path, journal_uuid) as reader:
            for start in range(0, len(seqs), BATCH_EVENTS):
                batch = seqs[start : start + BATCH_EVENTS].tolist()
                stored_by_seq = {event.seq: event for event in reader.read_events(batch)}
                yield from filter(None, (stored_by_seq.get(seq) or recent_by_seq.get(seq) for seq in batch))

    def _build_index(self) -> None:
        try:
            with self._index_lock:
                self._update_index()
        except JournalError as error:
            log.warning("the page's history is unavailable: %s", error)

    def _update_index(self) -> None:
        journal_uuid = self._journal_uuid
        if journal_uuid != self._indexed_uuid:
            self._index = HistoryIndex()
            self._indexed_uuid = journal_uuid
        index = self._index
        # Listed before the file is read, so that none of them can follow a stored event that was not read.
        recent_events = self._list_recent_events(journal_uuid)
        with JournalReader(self._journal_path, journal_uuid) as reader:
            index.extend(reader.iterate_events(index.last_seq))
            first_seq = reader.read_first_seq()
        last_seq = index.last_seq
        index.extend(itertools.dropwhile(lambda event: event.seq <= last_seq, recent_events))
        if first_seq is None and recent_events:
            first_seq = recent_events[0].seq
        index.discard_before(first_seq or 0)

    def _list_recent_events(self, journal_uuid: str) -> list[VehicleEvent]:
        # `copy` is atomic, whereas iteration fails if the frame loop appends meanwhile.
        return [event for event in self._recent_events.copy() if event.journal == journal_uuid]
