"""Save a redacted JPEG of each passage, serve it by its ID, and delete it when it expires."""

import contextlib
import logging
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2

from edgerecog.config.settings import SnapshotSettings
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.errors import SettingsError
from edgerecog.events.schema import (
    PICTURE_PATH_PREFIX,
    ErrorResponse,
    PictureResponse,
    Response,
    VehicleEvent,
)
from edgerecog.files import write_file_atomically
from edgerecog.imaging.redaction import redact_image
from edgerecog.pipeline.observer import Observer
from edgerecog.pipeline.passage import Passage
from edgerecog.worker import BackgroundWorker

log = logging.getLogger(__name__)

SECONDS_PER_DAY = 86_400
JPEG_QUALITY = 85
PRUNE_INTERVAL_S = 10.0
# Only matching files are deleted, because the directory may contain the user's own files.
SNAPSHOT_FILE_PATTERN = "passage-????????-????-????-????-????????????.jpg"
PASSAGE_ID_PATTERN = re.compile(r"[0-9a-f-]{36}")
MAX_PENDING_REQUESTS = 32


class _SnapshotFile(NamedTuple):
    written_at_unix_s: float
    path: Path


def create_snapshot_directory(settings: SnapshotSettings) -> None:
    """Create the directory that `settings` names, if any. Raises `SettingsError`."""
    if settings.folder is None:
        return
    try:
        settings.folder.mkdir(mode=0o750, parents=True, exist_ok=True)
    except OSError as error:
        raise SettingsError(
            f"cannot create {settings.folder}: {error.strerror}; change 'folder' in [snapshots]"
        ) from error


def _get_snapshot_path(directory: Path, passage_id: str) -> Path:
    return directory / f"passage-{passage_id}.jpg"


def _encode_snapshot(passage: Passage) -> bytes:
    """Return the JPEG of the vehicle's box in the passage's best frame, with every plate redacted."""
    x0, y0, x1, y1 = passage.detection.vehicle_box
    detections = get_thread_detector().detect_plates(passage.image)
    redacted = redact_image(passage.image, detections, passage.detection)
    _, jpeg = cv2.imencode(".jpg", redacted[y0:y1, x0:x1], [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return jpeg.tobytes()


class SnapshotWriter(Observer):
    """An observer that redacts, writes and prunes snapshots on a background worker.

    An event is published before its picture is ready, so `request_picture` defers its response until then.
    Only the worker's thread accesses `_settings` and `_files`. `clock` returns Unix time in seconds.
    """

    def __init__(self, settings: SnapshotSettings, clock: Callable[[], float] = time.time) -> None:
        create_snapshot_directory(settings)
        self._clock = clock
        self._settings = SnapshotSettings()
        self._files = deque[_SnapshotFile]()  # Oldest first.
        self._directory: Path | None = None  # That of `_settings`, without waiting for the worker.
        self._pending_pictures: dict[str, Future[bytes | None]] = {}  # By passage ID.
        self._request_slots = threading.BoundedSemaphore(MAX_PENDING_REQUESTS)
        self._reader = ThreadPoolExecutor(1, "snapshot-reader")
        self._worker = BackgroundWorker("snapshots", self._prune_snapshots, PRUNE_INTERVAL_S)
        self.configure(settings)

    def configure(self, settings: SnapshotSettings) -> None:
        """Apply `settings` after the pending snapshots. Call `create_snapshot_directory` first."""
        if self._worker.submit(partial(self._apply_settings, settings)):
            self._directory = settings.folder
        else:
            log.warning("[snapshots] is not reloaded because a write has stalled; reload again later")

    def reserve_picture(self, passage_id: str) -> str | None:
        """Return the `picture` key of a passage's event, or None if snapshots are disabled.

        Call this before the event is published, and `on_vehicle` afterwards.
        """
        if self._directory is None:
            return None
        self._pending_pictures[passage_id] = Future()
        return PICTURE_PATH_PREFIX + passage_id

    def on_vehicle(self, event: VehicleEvent, passage: Passage) -> None:
        """Queue the passage's snapshot. It is skipped, with a warning, if the worker has stalled."""
        if not self._worker.submit(partial(self._create_snapshot, event.id, passage)):
            self._complete_picture(event.id, None)
            log.warning("the snapshot of vehicle %d is skipped because a write has stalled", event.seq)

    def request_picture(self, passage_id: str) -> Future[Response] | ErrorResponse:
        """Return the future response with a passage's JPEG. Any thread may call this, and it never blocks."""
        if not self._request_slots.acquire(blocking=False):
            return ErrorResponse(error=f"{MAX_PENDING_REQUESTS} picture requests are pending; retry later")
        response = Future[Response]()

        def complete_response(picture: Future[bytes | None]) -> None:
            self._request_slots.release()
            response.set_result(PictureResponse(jpeg=picture.result()))

        picture = self._pending_pictures.get(passage_id) or self._reader.submit(
            self._read_snapshot, passage_id
        )
        picture.add_done_callback(complete_response)
        return response

    def close(self) -> None:
        """Write the pending snapshots and stop the threads."""
        self._worker.close()
        self._reader.shutdown(wait=False)

    def _read_snapshot(self, passage_id: str) -> bytes | None:
        directory = self._directory
        if directory is None or not PASSAGE_ID_PATTERN.fullmatch(passage_id):
            return None
        try:
            return _get_snapshot_path(directory, passage_id).read_bytes()
        except OSError:  # It has expired, or was never written.
            return None

    def _complete_picture(self, passage_id: str, jpeg: bytes | None) -> None:
        picture = self._pending_pictures.pop(passage_id, None)
        if picture is not None:
            picture.set_result(jpeg)

    def _apply_settings(self, settings: SnapshotSettings) -> None:
        files = []
        paths = settings.folder.glob(SNAPSHOT_FILE_PATTERN) if settings.folder else ()
        for path in paths:
            with contextlib.suppress(OSError):  # The user may delete a snapshot at any time.
                files.append(_SnapshotFile(path.stat().st_mtime, path))
        self._files = deque(sorted(files))
        self._settings = settings

    def _create_snapshot(self, passage_id: str, passage: Passage) -> None:
        jpeg = None
        try:
            if self._settings.folder is not None:
                jpeg = _encode_snapshot(passage)
                self._write_snapshot(_get_snapshot_path(self._settings.folder, passage_id), jpeg)
        finally:
            self._complete_picture(passage_id, jpeg)

    def _write_snapshot(self, path: Path, jpeg: bytes) -> None:
        self._prune_snapshots(reserved_count=1)
        try:
            write_file_atomically(path, jpeg)
        except OSError as error:
            log.warning("%s: %s; this snapshot is skipped", path, error.strerror)
        else:
            self._files.append(_SnapshotFile(self._clock(), path))

    def _prune_snapshots(self, reserved_count: int = 0) -> None:
        """Delete snapshots older than `keep_days`, and the oldest until `reserved_count` more fit."""
        max_count = self._settings.keep - reserved_count
        cutoff_s = self._clock() - self._settings.keep_days * SECONDS_PER_DAY
        while self._files and (len(self._files) > max_count or self._files[0].written_at_unix_s < cutoff_s):
            with contextlib.suppress(OSError):
                self._files.popleft().path.unlink()
