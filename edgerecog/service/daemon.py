"""The daemon's main loop, which connects the camera, the pipeline, the journal and the sockets.

The loop runs on the main thread and blocks only in `Daemon._poll_inputs`.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import zmq

from edgerecog.capture.camera import Camera, CameraHealth
from edgerecog.capture.frame import FrameRequest
from edgerecog.config.paths import get_journal_path, get_state_directory
from edgerecog.config.settings import Settings
from edgerecog.enrollment.gallery_watcher import GalleryWatcher
from edgerecog.errors import EdgerecogError, JournalError, SettingsError
from edgerecog.events.journal import Journal
from edgerecog.events.publisher import Publisher
from edgerecog.events.schema import (
    CameraState,
    CurrentVehicle,
    ErrorResponse,
    PictureRequest,
    ReplayRequest,
    Request,
    Response,
    StateRequest,
    StateResponse,
)
from edgerecog.labels import normalize_label
from edgerecog.outputs import check_output_is_not_input
from edgerecog.pipeline.annotation import AnnotatedVideoWriter
from edgerecog.pipeline.lane_store import LaneStore
from edgerecog.pipeline.observer import Observer
from edgerecog.pipeline.passage import Passage
from edgerecog.pipeline.pipeline import MAX_FRAME_AGE_S, Pipeline
from edgerecog.pipeline.stays import SavedStay, StayStore
from edgerecog.service.factories import build_source, load_socket_options
from edgerecog.service.observers import start_observers
from edgerecog.service.reporter import EventReporter
from edgerecog.service.signals import SignalHandler
from edgerecog.service.snapshots import SnapshotWriter, create_snapshot_directory
from edgerecog.service.systemd import SystemdNotifier
from edgerecog.service.verification import read_gate_state, start_verification

log = logging.getLogger(__name__)

POLL_TIMEOUT_MS = 500  # Also the resolution of every timer in the loop.
PERIODIC_TASK_INTERVAL_S = 0.5  # Between watchdog notifications, and between polls of the gallery file.
# Before the first frame of a video file, so that subscribers (which retry every 0.1 to 0.2 s) can connect.
FILE_START_DELAY_S = 0.3
FRAME_TIMEOUT_S = 2.0  # With no frame for this long, open passages are decided.
RECENT_EVENT_COUNT = 64  # Covers every passage that can have been open when the stays were last saved.
RESTART_ONLY_SETTINGS = ("gate", "state", "events", "web", "teaching")


class Daemon:
    """Read frames from one source and publish one event for each vehicle.

    The constructor loads the gallery, binds the sockets and opens the journal, and raises `EdgerecogError`
    if one of them fails. `read_settings` is called at construction and on each SIGHUP. With `realtime`, a
    video file is read at its own frame rate. `start_unix_s` overrides its creation time. With
    `annotation_path`, an annotated video is written there.
    """

    def __init__(
        self,
        read_settings: Callable[[], Settings],
        signals: SignalHandler,
        observers: Sequence[Observer] = (),
        realtime: bool = False,
        start_unix_s: float | None = None,
        annotation_path: Path | None = None,
    ) -> None:
        self._read_settings = read_settings
        self._signals = signals
        self._build_source = partial(build_source, realtime=realtime, start_unix_s=start_unix_s)
        self._notifier = SystemdNotifier()
        self._next_periodic_task_at_s = 0.0
        self._last_frame_at_s = 0.0

        settings = read_settings()
        self._settings = settings
        self._camera = Camera(self._build_source(settings))
        self._is_file_source = self._camera.source.kind == "file"
        self._gallery_watcher = GalleryWatcher(
            settings.gallery, settings.passages.false_accept_rate, get_state_directory(settings)
        )
        self._lane_store = LaneStore(settings)
        self._stay_store = None if self._is_file_source else StayStore(get_state_directory(settings))
        check_output_is_not_input(annotation_path, [*self._camera.source.paths, settings.gallery])

        signals.enable_graceful_shutdown()
        with contextlib.ExitStack() as resources:
            socket_options = load_socket_options(settings)
            endpoints = socket_options.endpoints
            self._publisher = Publisher(endpoints, socket_options.key_pair, socket_options.client_keys)
            resources.callback(self._publisher.close)
            journal_path = None if self._is_file_source else get_journal_path(settings)
            self._journal = Journal(journal_path, settings.events.keep)
            resources.callback(self._journal.close)
            self._verification, self._verification_journal = start_verification(
                settings, journal_path, self._publisher, resources
            )
            self._pipeline = Pipeline(
                self._gallery_watcher.recognizer, self._lane_store.lane, saved_stays=self._load_stays()
            )
            self._snapshots = SnapshotWriter(settings.snapshots)
            resources.callback(self._snapshots.close)
            self._observers = [
                *observers,
                *start_observers(
                    settings,
                    self._gallery_watcher,
                    self._lane_store,
                    self._verification,
                    self._snapshots,
                    resources,
                ),
                self._snapshots,
            ]
            if annotation_path:
                video_writer = AnnotatedVideoWriter(annotation_path, self._pipeline)
                resources.callback(video_writer.close)
                self._observers.append(video_writer)
            self._resources = resources.pop_all()
        self._reporter = EventReporter(
            settings.gate, self._journal, self._verification_journal, self._publisher, self._notifier
        )

        log.info("publishing on %s, serving requests on %s", endpoints.publish, endpoints.requests)
        if not self._gallery_watcher.label_count:
            log.warning(
                "the gallery has no labels, so every vehicle is 'unknown'; pass --gallery, or teach the gate "
                "with --web"
            )

    def run(self) -> None:
        """Run until SIGTERM, SIGINT or the end of a video file, then publish open passages and clean up."""
        with self._resources:
            self._notifier.notify_ready()
            try:
                self._run_loop()
            finally:
                self._notifier.notify_stopping()
                self._camera.close()
                self._publish_passages(self._pipeline.flush())
            reason = "the video ended" if self._camera.has_ended else "the daemon stopped"
            self._publish_status(CameraHealth("down", reason))

    def _load_stays(self) -> list[SavedStay]:
        """Return the vehicles that were in the lane, and had been reported, when the daemon last stopped."""
        if self._stay_store is None:
            return []
        recent_events = []
        with contextlib.suppress(JournalError):
            since = max(self._journal.last_seq - RECENT_EVENT_COUNT, 0)
            recent_events = self._journal.replay(since, RECENT_EVENT_COUNT).events
        return self._stay_store.load_stays({event.event_id for event in recent_events})

    def _run_loop(self) -> None:
        first_frame_at_s = time.monotonic() + (FILE_START_DELAY_S if self._is_file_source else 0)
        self._publish_status(self._camera.health)
        while not (self._signals.is_stop_requested or self._camera.has_ended):
            start_delay_ms = round((first_frame_at_s - time.monotonic()) * 1000)
            if start_delay_ms <= 0:
                self._camera.request_frame(self._build_frame_request())
            readable = self._poll_inputs(start_delay_ms if start_delay_ms > 0 else POLL_TIMEOUT_MS)
            self._process_next_frame()
            self._update_verification()
            has_new_subscriber = self._publisher.serve(readable, self._handle_request)
            self._handle_reload_request()
            self._run_periodic_tasks()
            self._publish_status(self._camera.health, force=has_new_subscriber)

    def _build_frame_request(self) -> FrameRequest:
        is_idle = self._pipeline.is_idle and not any(observer.needs_frames for observer in self._observers)
        return FrameRequest(self._pipeline.frame_interval_s, is_idle, self._lane_store.lane.search_bounds)

    def _poll_inputs(self, timeout_ms: int) -> list[object]:
        """Wait for a socket, a signal or a frame, and return the readable sockets and file descriptors."""
        inputs = [
            *self._publisher.sockets,
            self._signals.fileno(),
            self._camera.fileno(),
            self._verification.fileno(),
        ]
        timeout_ms = self._verification.limit_timeout_ms(timeout_ms)
        ready = zmq.zmq_poll([(item, zmq.POLLIN) for item in inputs if item is not None], timeout_ms)
        readable: list[object] = [item for item, _ in ready]
        if self._signals.fileno() in readable:
            self._signals.drain_wakeup_pipe()
        return readable

    def _process_next_frame(self) -> None:
        """Process the pending frame, if there is one. If frames have stopped, decide the open passages."""
        frame = self._camera.read_frame()
        if frame is None:
            if self._camera.source.is_paced and time.monotonic() - self._last_frame_at_s > FRAME_TIMEOUT_S:
                self._publish_passages(self._pipeline.flush())
            return
        self._last_frame_at_s = time.monotonic()
        # Other threads replace the recognizer and the lane; the pipeline receives them between frames.
        self._pipeline.configure(
            self._gallery_watcher.recognizer, self._lane_store.lane, self._settings.passages.deadline_s
        )
        self._publish_passages(self._pipeline.process_frame(frame))
        if self._stay_store:
            self._stay_store.save_stays(self._pipeline.list_stays())
        for observer in self._observers:
            observer.on_frame(frame)

    def _publish_passages(self, passages: list[Passage]) -> None:
        for passage in passages:
            event = self._reporter.publish_vehicle(passage, self._snapshots.reserve_picture(passage.id))
            for observer in self._observers:
                observer.on_vehicle(event, passage)

    def _publish_status(self, health: CameraHealth, force: bool = False) -> None:
        status = self._reporter.publish_status(
            health, self._camera.statistics, self._gallery_watcher, time.monotonic(), force
        )
        if status is not None:
            for observer in self._observers:
                observer.on_status(status)

    def _handle_request(self, request: Request) -> Response | Future[Response]:
        if isinstance(request, PictureRequest):
            return self._snapshots.request_picture(request.id)
        if isinstance(request, ReplayRequest):
            journal = self._journal if request.topic == "vehicle" else self._verification_journal
            try:
                return journal.replay(request.since, request.limit)
            except JournalError as error:
                return ErrorResponse(error=str(error))
        if isinstance(request, StateRequest):
            return self._build_state_response(request)
        return self._verification.handle_request(request)

    def _update_verification(self) -> None:
        camera_state, frame_age_s = self._get_camera_state()
        self._verification.update(read_gate_state(self._pipeline, camera_state == "up", frame_age_s))

    def _get_camera_state(self) -> tuple[CameraState, float]:
        """Return the camera's state, which is "down" if its last frame is too old, and that frame's age."""
        camera_state = self._camera.health.state
        frame_age_s = self._camera.get_frame_age()
        if camera_state == "up" and frame_age_s >= MAX_FRAME_AGE_S:
            camera_state = "down"
        return camera_state, frame_age_s

    def _build_state_response(self, request: StateRequest) -> StateResponse:
        camera_state, frame_age_s = self._get_camera_state()
        vehicle = self._build_current_vehicle(frame_age_s) if camera_state == "up" else None
        match = None
        if vehicle and vehicle.label and request.label:
            match = normalize_label(vehicle.label) == normalize_label(request.label)
        return StateResponse(gate=self._settings.gate, camera=camera_state, vehicle=vehicle, match=match)

    def _build_current_vehicle(self, frame_age_s: float) -> CurrentVehicle | None:
        status = self._pipeline.get_current_vehicle(frame_age_s)
        if status is None:
            return None
        return CurrentVehicle(
            id=status.passage_id,
            settled=status.is_settled,
            outcome=status.verdict.outcome,
            label=status.verdict.label,
            confidence=status.verdict.confidence,
            candidates=status.verdict.candidates,
        )

    def _run_periodic_tasks(self) -> None:
        if time.monotonic() < self._next_periodic_task_at_s:
            return
        self._next_periodic_task_at_s = time.monotonic() + PERIODIC_TASK_INTERVAL_S
        self._notifier.notify_watchdog()  # Only the main loop notifies, so systemd restarts a blocked loop.
        self._gallery_watcher.poll()

    def _handle_reload_request(self) -> None:
        """After SIGHUP, apply the new settings. If they are invalid, reload only the gallery."""
        if not self._signals.consume_reload_request():
            return
        try:
            self._apply_settings(self._read_settings())
        except EdgerecogError as error:
            log.error("%s; the old settings stay in use", error)
            settings = self._settings
            self._gallery_watcher.reconfigure(settings.gallery, settings.passages.false_accept_rate)

    def _apply_settings(self, settings: Settings) -> None:
        """Reconfigure the components. Raises `EdgerecogError` before changing one if a value is invalid."""
        source = self._build_source(settings)
        create_snapshot_directory(settings.snapshots)
        for name in RESTART_ONLY_SETTINGS:
            if getattr(settings, name) != getattr(self._settings, name):
                raise SettingsError(f"a change to '{name}' needs a restart")
        if (source.kind == "file") != self._is_file_source:
            raise SettingsError("a change of 'source' between a camera and a video file needs a restart")

        self._lane_store.apply_settings(settings)
        self._camera.reconfigure(source)
        self._gallery_watcher.reconfigure(settings.gallery, settings.passages.false_accept_rate)
        self._snapshots.configure(settings.snapshots)
        self._verification.settings = settings.verification
        self._settings = settings
        for observer in self._observers:
            observer.on_reload(settings)
        log.info("settings reloaded")
