"""Write passages to the passage store on a background thread, and enforce its retention limits."""

import logging
import time
from functools import partial
from pathlib import Path

from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.enrollment.gallery_watcher import GalleryWatcher
from edgerecog.enrollment.passage_recording import record_passage
from edgerecog.enrollment.passage_store import PassageStore
from edgerecog.enrollment.recorder_state import RecorderRun, RecorderState
from edgerecog.errors import StateError
from edgerecog.events.schema import StatusEvent, VehicleEvent
from edgerecog.pipeline.observer import Observer
from edgerecog.pipeline.passage import Passage
from edgerecog.recognition.recognizer import Recognizer
from edgerecog.worker import BackgroundWorker

log = logging.getLogger(__name__)

MAX_PENDING_PASSAGES = 8  # Limits memory use, since each holds a full frame.
PRUNE_INTERVAL_S = 600.0


class PassageRecorder(Observer):
    """Store each passage for on-device enrollment, within `max_count` and `max_age_days`.

    If `is_recording` is false, it only prunes the passages that earlier runs stored.
    """

    def __init__(
        self,
        state_directory: Path,
        gallery_watcher: GalleryWatcher,
        max_count: int,
        max_age_days: float,
        is_recording: bool,
    ) -> None:
        self._store = PassageStore(state_directory)
        self._gallery_watcher = gallery_watcher
        self._max_count = max_count
        self._max_age_days = max_age_days
        self._is_recording = is_recording
        self._recorder_state = RecorderState(state_directory)
        self._last_event: StatusEvent | VehicleEvent | None = None
        self._worker = BackgroundWorker(
            "passage recorder", self._prune_store, PRUNE_INTERVAL_S, MAX_PENDING_PASSAGES
        )

    def on_status(self, event: StatusEvent) -> None:
        """Record the journal UUID if it has changed."""
        self._track_journal(event)

    def on_vehicle(self, event: VehicleEvent, passage: Passage) -> None:
        """Queue `passage` for storage. Blocks while the queue is full."""
        self._track_journal(event)
        job = partial(self._store_passage, event, passage, self._gallery_watcher.recognizer)
        if self._is_recording and not self._worker.submit(job):
            log.warning("vehicle %d is not stored for teaching, because storage has stalled", event.seq)

    def close(self) -> None:
        """Store the queued passages, and record the final `seq` of this run."""
        self._worker.close()
        if self._last_event:
            self._write_run(RecorderRun(self._last_event.journal, final_seq=self._last_event.seq))

    def _track_journal(self, event: StatusEvent | VehicleEvent) -> None:
        """Record each new journal UUID. The first status event precedes every vehicle event."""
        if self._last_event is None or self._last_event.journal != event.journal:
            self._write_run(RecorderRun(event.journal))
        self._last_event = event

    def _write_run(self, run: RecorderRun) -> None:
        try:
            self._recorder_state.write_run(run)
        except StateError as error:
            log.error("%s; give 'edgerecog teach' passage IDs instead of seq numbers", error)

    def _store_passage(self, event: VehicleEvent, passage: Passage, recognizer: Recognizer) -> None:
        with self._recorder_state.mark_busy():
            record_passage(self._store, event, passage, recognizer, get_thread_detector(), time.time())

    def _prune_store(self) -> None:
        self._store.prune(self._max_count, self._max_age_days, time.time())
