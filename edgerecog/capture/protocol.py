"""The messages between the daemon and its capture process, one pickle per datagram."""

from dataclasses import dataclass

from edgerecog.capture.frame import MAX_PIXELS, FrameRequest

SHARED_BYTES = MAX_PIXELS * 3  # Only the pages that an image touches take memory.
MAX_MESSAGE_BYTES = 65536


@dataclass(frozen=True, slots=True)
class Request:
    """Permits one response, or replaces the request that is outstanding.

    It is void unless `response_count` equals the number of responses sent. Otherwise it crossed one in
    transit, and the shared memory is in use.
    """

    frame_request: FrameRequest
    response_count: int


@dataclass(frozen=True, slots=True)
class FrameReady:
    """A response: the image is at the start of the shared memory. The other fields are those of `Frame`."""

    shape: tuple[int, ...]
    time_s: float
    unix_s: float
    captured_at_s: float | None
    """On the monotonic clock; None for a recording that is not paced."""
    position_s: float | None = None
    recording: str | None = None
    outage_s: float | None = None
    """None for a camera, whose outages can outlast the process."""
    is_frozen: bool = False


@dataclass(frozen=True, slots=True)
class CaptureFailed:
    """A response: the source gives no frames. The next request opens it again."""

    reason: str
    is_authentication_failure: bool = False


@dataclass(frozen=True, slots=True)
class EndOfStream:
    """A response: the recordings have no more frames."""


@dataclass(frozen=True, slots=True)
class Progress:
    """A notification that the process is working. The counts are since the previous one."""

    quiet_until_s: float | None = None
    """The monotonic time up to which nothing has moved since the last frame."""
    dropped_frame_count: int = 0
    damaged_frame_count: int = 0
    waiting_reason: str | None = None
    """Why packets arrive but no frames result."""


@dataclass(frozen=True, slots=True)
class RecordingWarning:
    """A notification about damage to a recording."""

    message: str


Response = FrameReady | CaptureFailed | EndOfStream
Message = Response | Progress | RecordingWarning
