"""Build vehicle and status events, and publish them."""

import logging
import os
import time

from edgerecog.capture.camera import CameraHealth, CaptureStatistics
from edgerecog.enrollment.gallery_watcher import GalleryWatcher
from edgerecog.events.journal import Journal
from edgerecog.events.publisher import Publisher
from edgerecog.events.schema import (
    HEARTBEAT_INTERVAL_S,
    JournalPosition,
    StatusEvent,
    VehicleEvent,
    format_utc_time,
)
from edgerecog.pipeline.passage import Passage
from edgerecog.service.systemd import SystemdNotifier

log = logging.getLogger(__name__)


class EventReporter:
    """Send each event to the journal (vehicle events only), the socket and the log, in that order."""

    def __init__(
        self,
        gate_name: str,
        journal: Journal,
        verification_journal: Journal,
        publisher: Publisher,
        notifier: SystemdNotifier,
    ) -> None:
        self._gate_name = gate_name
        self._journal = journal
        self._verification_journal = verification_journal
        self._publisher = publisher
        self._notifier = notifier
        self._published_state: tuple[object, ...] = ()
        self._next_heartbeat_at_s = 0.0

    def publish_vehicle(self, passage: Passage, picture_path: str | None) -> VehicleEvent:
        """Journal and publish the event for a decided passage, and return it with its sequence number."""
        verdict = passage.verdict
        event = self._journal.append(
            VehicleEvent(
                gate=self._gate_name,
                journal="",  # `Journal.append` assigns `journal` and `seq`.
                seq=0,
                time=format_utc_time(passage.unix_s),
                id=passage.id,
                direction=passage.direction,
                outcome=verdict.outcome,
                label=verdict.label,
                confidence=verdict.confidence,
                candidates=verdict.candidates,
                box=verdict.box,
                plate=verdict.plate,
                color=verdict.color,
                particular=verdict.particular,
                looks=passage.frame_count,
                picture=picture_path,
                position_s=None if passage.position_s is None else round(passage.position_s, 3),
                recording=passage.recording and os.fsencode(passage.recording).decode(errors="replace"),
            )
        )
        self._publisher.publish(event)
        log_fields = {
            f"EDGERECOG_{name.upper()}": getattr(event, name) or ""
            for name in ("gate", "seq", "id", "outcome", "label")
        }
        result = event.label or event.outcome
        log.info("vehicle %d: %s, %s", event.seq, result, event.direction, extra=log_fields)
        return event

    def publish_status(
        self,
        health: CameraHealth,
        statistics: CaptureStatistics,
        gallery_watcher: GalleryWatcher,
        now_s: float,
        force: bool,
    ) -> StatusEvent | None:
        """Publish and return a status event if the state has changed, a heartbeat is due or `force` is set.

        Otherwise return None. `now_s` is monotonic time. Each heartbeat also retries failed journal writes.
        """
        journal = self._journal
        verifications = self._verification_journal
        is_heartbeat_due = now_s >= self._next_heartbeat_at_s
        if is_heartbeat_due:
            journal.retry_unsaved_events()
            verifications.retry_unsaved_events()
        journal_error = journal.error or verifications.error
        state = health, gallery_watcher.label_count, gallery_watcher.error, journal_error
        has_changed = state != self._published_state
        if not (has_changed or is_heartbeat_due or force):
            return None

        status = StatusEvent(
            gate=self._gate_name,
            journal=journal.uuid,
            seq=journal.last_seq,
            previous_id=journal.last_id,
            time=format_utc_time(time.time()),
            journalled=journal_error is None,
            camera=health.state,
            reason=health.reason,
            lagging=health.is_lagging,
            lag_s=round(statistics.lag_s, 3),
            dropped_frames=statistics.dropped_frame_count,
            damaged_frames=statistics.damaged_frame_count,
            labels=gallery_watcher.label_count,
            gallery_error=gallery_watcher.error,
            journal_error=journal_error,
            verifications=JournalPosition(
                journal=verifications.uuid, seq=verifications.last_seq, previous_id=verifications.last_id
            ),
        )
        self._publisher.publish(status)
        if has_changed:
            summary = status.format_summary()
            self._notifier.notify_status(summary)
            log.info(
                "%s", summary, extra={"EDGERECOG_GATE": self._gate_name, "EDGERECOG_CAMERA": health.state}
            )
        self._published_state = state
        self._next_heartbeat_at_s = now_s + HEARTBEAT_INTERVAL_S
        return status
