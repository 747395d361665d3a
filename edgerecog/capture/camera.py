"""A source of frames that never blocks its caller, reports its health, and reconnects by itself."""

import logging
import math
import select
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from edgerecog.capture.frame import Frame, FrameRequest, measure_outage
from edgerecog.capture.process import CaptureProcess
from edgerecog.capture.protocol import CaptureFailed, EndOfStream, FrameReady, Message, Progress
from edgerecog.capture.source import Source
from edgerecog.errors import CameraError

log = logging.getLogger(__name__)

START_TIMEOUT_S = 60  # For the process to load its libraries, on a slow card or a starved CPU.
HANG_TIMEOUT_S = 12  # Above the stream's own timeouts, and within the 15 s promised for `down`.
POLL_TIMEOUT_S = 0.5
MIN_RETRY_DELAY_S = 0.25
MAX_RETRY_DELAY_S = 2.0
# Cameras lock an address out after about five refused passwords in half an hour.
MIN_AUTHENTICATION_RETRY_DELAY_S = 300.0
MAX_AUTHENTICATION_RETRY_DELAY_S = 1800.0
MAX_LAG_S = 1.5
LAG_HOLD_S = 10.0  # The camera counts as lagging for this long after the last sign of it.
MIN_TIME_STEP_S = 1e-3
LAGGING_REASON = "frames are late or dropped; use a smaller stream, a lower frame rate, or more CPU"


@dataclass(frozen=True, slots=True)
class CameraHealth:
    state: Literal["starting", "up", "down", "none"]
    reason: str | None = None
    is_lagging: bool = False


@dataclass(slots=True)
class CaptureStatistics:
    lag_s: float = 0.0
    """The age of the latest frame when the caller had finished with it."""
    dropped_frame_count: int = 0
    damaged_frame_count: int = 0


def _get_initial_health(source: Source) -> CameraHealth:
    if source.kind == "none":
        return CameraHealth("none", "no source is configured; serving still images over HTTP")
    return CameraHealth("starting")


class Camera:
    """Call `request_frame`, poll `fileno` with a timeout, call `read_frame`, and repeat."""

    def __init__(self, source: Source, clock: Callable[[], float] = time.monotonic) -> None:
        self.source = source
        self.health = _get_initial_health(source)
        self.statistics = CaptureStatistics()
        self.has_ended = False
        self._clock = clock
        self._process: CaptureProcess | None = None
        self._request: FrameRequest | None = None
        self._timeout_at_s = math.inf
        self._retry_at_s = -math.inf
        self._retry_delay_s = MIN_RETRY_DELAY_S
        self._authentication_retry_delay_s = MIN_AUTHENTICATION_RETRY_DELAY_S
        self._frame_time_s = -math.inf
        self._observed_until_s = -math.inf
        self._lagging_until_s = -math.inf
        self._is_frame_in_use = False

    def fileno(self) -> int | None:
        return self._process.fileno() if self._process else None

    def get_frame_age(self) -> float:
        """Return the seconds since the last frame, or since the last probe that found no motion.

        This is zero for a recording that is read as fast as possible.
        """
        return max(self._clock() - self._observed_until_s, 0.0) if self.source.is_paced else 0.0

    def request_frame(self, request: FrameRequest) -> None:
        """Request the next frame or update the outstanding request. The last image becomes invalid."""
        now_s = self._clock()
        if self._is_frame_in_use:
            self._is_frame_in_use = False
            self._record_lag()
        if request == self._request or now_s < self._retry_at_s or self.source.kind == "none":
            return
        if self._process is None:
            self._process = CaptureProcess(self.source)
            self._timeout_at_s = now_s + START_TIMEOUT_S
        elif self._request is None:
            self._timeout_at_s = now_s + HANG_TIMEOUT_S
        self._process.send_request(request)
        self._request = request

    def read_frame(self) -> Frame | None:
        """Return the requested frame if it is ready. Raises CameraError only for a recording."""
        while self._process and (message := self._receive_message(self._process)):
            if isinstance(message, FrameReady):
                return self._accept_frame(message)
            if isinstance(message, CaptureFailed):
                self._handle_failure(message)
            elif isinstance(message, EndOfStream):
                self._request = None
                self.has_ended = True
            elif isinstance(message, Progress):
                self._record_progress(message)
            else:
                log.warning("%s", message.message)
        return None

    def read_frames(self, request: FrameRequest) -> Iterator[Frame]:
        """Yield the requested frames, blocking for each. Raises `CameraError` once the camera is down."""
        while not self.has_ended:
            self.request_frame(request)
            descriptor = self.fileno()
            select.select([] if descriptor is None else [descriptor], [], [], POLL_TIMEOUT_S)
            frame = self.read_frame()
            if self.health.state == "down":
                raise CameraError(f"{self.health.reason}; check the camera, and [camera] in the settings")
            if frame:
                yield frame

    def read_cpu_time(self) -> float:
        """Return the CPU seconds that the current capture process has used, or 0 if there is none."""
        return self._process.read_cpu_time() if self._process else 0.0

    def reconfigure(self, source: Source) -> None:
        """Switch to `source` if it differs, and end any back-off."""
        if source != self.source:
            self.close()
            self.source = source
            self.health = _get_initial_health(source)
        self._retry_at_s = -math.inf

    def close(self) -> None:
        if self._process:
            self._process.kill()
        self._process = None
        self._request = None

    def _receive_message(self, process: CaptureProcess) -> Message | None:
        try:
            message = process.receive_message()
        except EOFError:
            self.close()
            return CaptureFailed("the capture process died")
        if message:
            self._timeout_at_s = self._clock() + HANG_TIMEOUT_S
        elif self._request and self._clock() > self._timeout_at_s:
            self.close()
            return CaptureFailed(f"it sent no picture for {HANG_TIMEOUT_S} s")
        return message

    def _accept_frame(self, ready: FrameReady) -> Frame:
        assert self._process and self._request
        time_s = max(ready.time_s, self._frame_time_s + MIN_TIME_STEP_S)
        outage_s = ready.outage_s
        if outage_s is None:
            is_first_frame = self._frame_time_s == -math.inf
            outage_s = (
                0.0 if is_first_frame else measure_outage(time_s - self._observed_until_s, self._request)
            )
        if ready.captured_at_s is not None:
            self._observed_until_s = max(self._observed_until_s, ready.captured_at_s)
            self._is_frame_in_use = True
        self._frame_time_s = time_s
        self._request = None
        self._retry_delay_s = MIN_RETRY_DELAY_S
        self._authentication_retry_delay_s = MIN_AUTHENTICATION_RETRY_DELAY_S
        if ready.is_frozen:
            self.health = CameraHealth("down", f"{self.source.name}: its picture is frozen")
        else:
            self._mark_up()
        image = self._process.get_image(ready.shape)
        return Frame(image, time_s, ready.unix_s, ready.position_s, ready.recording, outage_s)

    def _record_progress(self, progress: Progress) -> None:
        self.statistics.dropped_frame_count += progress.dropped_frame_count
        self.statistics.damaged_frame_count += progress.damaged_frame_count
        if progress.dropped_frame_count:
            self._lagging_until_s = self._clock() + LAG_HOLD_S
        if progress.quiet_until_s is not None:
            self._observed_until_s = max(self._observed_until_s, progress.quiet_until_s)
            self._record_lag()
        if progress.waiting_reason:
            self.health = CameraHealth("down", f"{self.source.name}: {progress.waiting_reason}")
        elif self.health.state == "up":
            self._mark_up()

    def _record_lag(self) -> None:
        self.statistics.lag_s = self.get_frame_age()
        if self.statistics.lag_s > MAX_LAG_S:
            self._lagging_until_s = self._clock() + LAG_HOLD_S
        if self.health.state == "up":
            self._mark_up()

    def _mark_up(self) -> None:
        if self._clock() < self._lagging_until_s:
            self.health = CameraHealth("up", f"{self.source.name}: {LAGGING_REASON}", is_lagging=True)
        else:
            self.health = CameraHealth("up")

    def _handle_failure(self, failure: CaptureFailed) -> None:
        self._request = None
        if self.source.kind == "file":
            is_named = self._process is not None  # The reader's own errors name the file.
            raise CameraError(failure.reason if is_named else f"{self.source.name}: {failure.reason}")

        reason = f"{self.source.name}: {failure.reason}"
        if failure.is_authentication_failure:
            delay_s = self._authentication_retry_delay_s
            self._authentication_retry_delay_s = min(2 * delay_s, MAX_AUTHENTICATION_RETRY_DELAY_S)
            reason += f"; the next attempt is in {delay_s / 60:.0f} minutes, or at a reload"
        else:
            delay_s = self._retry_delay_s
            self._retry_delay_s = min(2 * delay_s, MAX_RETRY_DELAY_S)
        self.health = CameraHealth("down", reason)
        self._retry_at_s = self._clock() + delay_s
