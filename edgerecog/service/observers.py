"""Start the optional observers: the passage recorder and the web server."""

from contextlib import ExitStack

from edgerecog.config.paths import PASSAGE_STORE_FILE_NAME, get_state_directory
from edgerecog.config.settings import Settings
from edgerecog.enrollment.gallery_watcher import GalleryWatcher
from edgerecog.pipeline.lane_store import LaneStore
from edgerecog.pipeline.observer import Observer
from edgerecog.service.snapshots import SnapshotWriter
from edgerecog.verification.service import VerificationService


def start_observers(
    settings: Settings,
    gallery_watcher: GalleryWatcher,
    lane_store: LaneStore,
    verification: VerificationService,
    snapshots: SnapshotWriter,
    resources: ExitStack,
) -> list[Observer]:
    """Start and return the observers that `settings` enables. Closing `resources` stops them.

    The module of a disabled observer is not imported.
    """
    observers: list[Observer] = []
    state_directory = get_state_directory(settings)
    teaching = settings.teaching
    is_recording = teaching.keep_passages
    if is_recording is None:
        is_recording = bool(settings.web.listen and settings.web.page)

    # When recording is disabled, the recorder still deletes expired passages from an existing store.
    if is_recording or (state_directory / PASSAGE_STORE_FILE_NAME).exists():
        from edgerecog.enrollment.passage_recorder import PassageRecorder

        recorder = PassageRecorder(
            state_directory, gallery_watcher, teaching.keep, teaching.keep_days, is_recording
        )
        resources.callback(recorder.close)
        observers.append(recorder)
    if settings.web.listen:
        from edgerecog.web.server import WebServer

        server = WebServer(settings, gallery_watcher, lane_store, verification, snapshots.request_picture)
        resources.callback(server.close)
        observers.extend(server.observers)
    return observers
