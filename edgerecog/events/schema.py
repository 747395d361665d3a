"""The messages that a gate sends and receives, as docs/events.md describes them.

Field names and tags are the keys and values on the wire and in the journal, so they must not be renamed.
"""

from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from edgerecog.arrays import Box
from edgerecog.colors import Color
from edgerecog.recognition.verdict import Candidate, Outcome

SCHEMA_VERSION = 1  # Incremented only if a field is removed or changes its meaning.
MAX_REPLAY_EVENTS = 1000  # In one response, which then blocks the daemon for a few milliseconds at most.
MAX_REQUEST_BYTES = 4096
HEARTBEAT_INTERVAL_S = 5.0
PICTURE_PATH_PREFIX = "/api/v1/pictures/"
DEFAULT_VERIFY_WAIT_S = 2.0
MAX_VERIFY_WINDOW_S = 30.0  # The limit of both `wait_s` and `look_back_s`.

Direction = Literal["away", "toward", "still"]
CameraState = Literal["starting", "up", "down", "none"]
Topic = Literal["vehicle", "verification"]  # Each has its own journal and sequence numbers.
VerificationResult = Literal["match", "mismatch", "enrolled", "inconclusive", "no_vehicle"]
VerificationReason = Literal[
    "lines", "color", "lighting", "low_quality", "not_enrolled", "store_full", "camera_down", "passage_used"
]
WindowSeconds = Annotated[float, Meta(ge=0, le=MAX_VERIFY_WINDOW_S)]


def format_utc_time(unix_s: float) -> str:
    """Format a Unix time as RFC 3339 in UTC, with millisecond precision."""
    return datetime.fromtimestamp(unix_s, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def format_verification(
    result: VerificationResult, reason: VerificationReason | None, score: float | None
) -> str:
    """Return one line of text, such as "mismatch (color), score 0.02"."""
    summary = f"{result} ({reason})" if reason else result
    return summary if score is None else f"{summary}, score {score:.2f}"


class _Message(Struct, frozen=True, kw_only=True, tag_field="type"):
    """A message that a consumer receives. The key `type` identifies the subclass."""


class _Event(_Message, frozen=True, kw_only=True):
    """The fields that all events share."""

    schema: int = SCHEMA_VERSION
    gate: str
    journal: str  # The journal's UUID.
    seq: int
    time: str  # RFC 3339, in UTC.
    journalled: bool = True  # False while the journal cannot be written to disk.
    previous_id: str | None = None  # The `event_id` of the journal's preceding event, if it is known.


class VehicleEvent(_Event, frozen=True, kw_only=True, tag="vehicle"):
    """The recognition result for one passage. Each vehicle event has the next `seq`."""

    id: str
    direction: Direction
    outcome: Outcome
    label: str | None
    confidence: float
    candidates: tuple[Candidate, ...]
    box: Box | None  # The vehicle's (x0, y0, x1, y1), in pixels of the best frame.
    plate: Box | None
    looks: int  # The number of frames whose scores were fused.
    color: Color | None = None
    particular: bool = False  # `label` is marked as one particular vehicle, and was verified as that vehicle.
    position_s: float | None = None  # The offset in `recording` of the frame that `box` is from.
    recording: str | None = None  # The video file's path. Both are None for a camera.
    picture: str | None = None  # The HTTP path of the passage's redacted JPEG, if snapshots are enabled.
    replayed: bool = False

    @property
    def event_id(self) -> str:
        """The UUID that no other event has."""
        return self.id


class VerificationEvent(_Event, frozen=True, kw_only=True, tag="verification"):
    """The result of comparing a vehicle with one credential's templates. It never holds the credential."""

    verification_id: str
    id: str | None  # The passage's ID. None if there is no vehicle, and for a still image.
    result: VerificationResult
    score: float | None = None  # From 0 to 1. None if nothing was compared.
    reason: VerificationReason | None = None
    record_id: str | None = None  # The random ID of the credential's record, if it has one.
    color: Color | None = None
    expected_color: Color | None = None
    replayed: bool = False

    @property
    def event_id(self) -> str:
        """The UUID that no other event has."""
        return self.verification_id

    def format_summary(self) -> str:
        """Return the result as one line of text."""
        return format_verification(self.result, self.reason, self.score)


class JournalPosition(Struct, frozen=True, kw_only=True):
    """A journal's UUID, and the `seq` and `event_id` of its last event."""

    journal: str
    seq: int
    previous_id: str | None


class StatusEvent(_Event, frozen=True, kw_only=True, tag="status"):
    """The gate's state, sent on each change and as a heartbeat. `seq` is that of the last vehicle event."""

    camera: CameraState
    reason: str | None = None
    lagging: bool = False  # Frames are late or dropped, though `camera` is "up".
    lag_s: float = 0.0
    dropped_frames: int = 0
    damaged_frames: int = 0
    labels: int = 0  # The number of labels in the gallery.
    gallery_error: str | None = None
    journal_error: str | None = None
    verifications: JournalPosition | None = None

    def format_summary(self) -> str:
        """Return the state as one line of text, such as "camera up, 24 labels"."""
        parts = (
            f"camera {self.camera} ({self.reason})" if self.reason else f"camera {self.camera}",
            "1 label" if self.labels == 1 else f"{self.labels} labels",
            self.gallery_error and f"new gallery refused ({self.gallery_error})",
            self.journal_error and f"events are not journalled ({self.journal_error})",
        )
        return ", ".join(filter(None, parts))


class Gap(_Message, frozen=True, kw_only=True, tag="gap"):
    """A subscriber's notice that the events with seq `first` to `last`, inclusive, are not in the journal."""

    gate: str
    journal: str
    first: int
    last: int


class _Request(Struct, frozen=True, kw_only=True, tag_field="ask", forbid_unknown_fields=True):
    """A message that a client sends. The key `ask` identifies the subclass."""


class ReplayRequest(_Request, frozen=True, kw_only=True, tag="replay", omit_defaults=True):
    """A request for at most `limit` events of `topic` with a seq greater than `since`.

    Defaults are not encoded, because a gate without verification rejects the key `topic`.
    """

    since: Annotated[int, Meta(ge=0, le=2**62)]
    limit: Annotated[int, Meta(ge=1, le=MAX_REPLAY_EVENTS)] = MAX_REPLAY_EVENTS
    topic: Topic = "vehicle"


class StateRequest(_Request, frozen=True, kw_only=True, tag="now"):
    """A request for the vehicle that is at the gate now, optionally compared with `label`."""

    label: str | None = None


class PictureRequest(_Request, frozen=True, kw_only=True, tag="picture"):
    """A request for the redacted picture of the vehicle event `id`."""

    id: str


class VerifyRequest(_Request, frozen=True, kw_only=True, tag="verify"):
    """A request to compare the vehicle at the gate with the templates of `credential`.

    docs/verification.md describes how the other fields select the vehicle.
    """

    credential: str | int
    wait_s: WindowSeconds = DEFAULT_VERIFY_WAIT_S
    look_back_s: WindowSeconds = 0.0
    exclusive: bool = False
    id: str | None = None
    token: str | None = None


class _ChangeRequest(_Request, frozen=True, kw_only=True):
    """A request that changes the record of `credential`, or else the record with `record_id`."""

    token: str = ""
    credential: str | int | None = None
    record_id: str | None = None


class ApproveRequest(_ChangeRequest, frozen=True, kw_only=True, tag="approve"):
    """A request to accept the vehicle of the verification `verification_id`, by default the last refused."""

    verification_id: str | None = None


class EraseRequest(_ChangeRequest, frozen=True, kw_only=True, tag="erase"):
    """A request to delete a credential's record and all its templates."""


class ChangeResponse(_Message, frozen=True, kw_only=True, tag="changed"):
    """The response to an approval or an erasure: the number of vehicles that the credential now has."""

    vehicles: int


class PictureResponse(_Message, frozen=True, kw_only=True, tag="picture"):
    """The requested picture. `jpeg` is None if snapshots are disabled, or if that one is not stored."""

    jpeg: bytes | None


class ReplayResponse(_Message, frozen=True, kw_only=True, tag="replay"):
    """The requested events, oldest first. `aged_out` is set if event `since` + 1 is no longer stored."""

    journal: str
    last_seq: int
    aged_out: bool
    events: list[VehicleEvent | VerificationEvent]


class CurrentVehicle(Struct, frozen=True, kw_only=True):
    """The nearest vehicle in the lane. `id` is the ID of its event, which has been published if `settled`."""

    id: str
    settled: bool
    outcome: Outcome
    label: str | None
    confidence: float
    candidates: tuple[Candidate, ...]


class StateResponse(_Message, frozen=True, kw_only=True, tag="now"):
    """The current state of a gate, as `Subscriber.now` returns it.

    `match` is None if the request had no label, there is no vehicle, or the vehicle is not recognized.
    """

    gate: str
    camera: CameraState
    vehicle: CurrentVehicle | None
    match: bool | None


class ErrorResponse(_Message, frozen=True, kw_only=True, tag="error"):
    """The response to a request that is invalid or cannot be served."""

    error: str


JournalledEvent = VehicleEvent | VerificationEvent
Event = JournalledEvent | StatusEvent
VerificationRequest = VerifyRequest | ApproveRequest | EraseRequest
Request = ReplayRequest | StateRequest | PictureRequest | VerificationRequest
Response = (
    ReplayResponse | StateResponse | PictureResponse | VerificationEvent | ChangeResponse | ErrorResponse
)


def get_previous_seq(event: Event) -> int:
    """Return the sequence number of the last journalled event before `event`."""
    return event.seq if isinstance(event, StatusEvent) else event.seq - 1
