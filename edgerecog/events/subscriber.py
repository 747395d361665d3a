"""The client of a gate: it receives each event of a topic once and in order, and sends requests."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Self, TypeVar, cast, get_args

import msgspec
import zmq
from msgspec.structs import asdict, replace

from edgerecog.config.defaults import DEFAULT_PUBLISH_ENDPOINT
from edgerecog.errors import RequestError, SettingsError
from edgerecog.events.endpoints import parse_endpoints
from edgerecog.events.keys import Socket, read_key_pair, read_public_key
from edgerecog.events.schema import (
    DEFAULT_VERIFY_WAIT_S,
    MAX_REPLAY_EVENTS,
    MAX_VERIFY_WINDOW_S,
    ApproveRequest,
    ChangeResponse,
    EraseRequest,
    ErrorResponse,
    Event,
    Gap,
    JournalledEvent,
    PictureRequest,
    PictureResponse,
    ReplayRequest,
    ReplayResponse,
    Request,
    Response,
    StateRequest,
    StateResponse,
    StatusEvent,
    Topic,
    VehicleEvent,
    VerificationEvent,
    VerifyRequest,
    get_previous_seq,
)

log = logging.getLogger(__name__)

# A gate responds between two frames. The timeout allows for a slow network and a loaded board.
REQUEST_TIMEOUT_S = 3.0
# A gate that loses power does not close its connections, and a SUB socket sends nothing that would fail.
TCP_KEEPALIVE_INTERVAL_S = 5

_decode_event = msgspec.msgpack.Decoder(Event).decode

if TYPE_CHECKING:  # Before Python 3.13, only a type checker's TypeVar has a default.
    import typing_extensions

    EventT = typing_extensions.TypeVar("EventT", bound=JournalledEvent, default=VehicleEvent)
else:
    EventT = TypeVar("EventT")
ResponseT = TypeVar("ResponseT", bound=Response)


class Subscriber(Generic[EventT]):
    """A connection to one gate. Iterating yields the events of `topic`; `messages()` adds status and gaps.

    With `topic="verification"` the type is `Subscriber[VerificationEvent]`, and the `journal`, `seq` and
    `previous_id` of each status event are those of the verification journal.

    Missed events are detected by their sequence numbers, and requested from the gate's journal. `since=0`
    starts at the oldest retained event, and None at the next new one. To resume, pass the `seq`, `journal`
    and `event_id` of the last handled event as `since`, `journal` and `since_id`.

    `requests` overrides the request endpoint. For CURVE, `key` is this client's .key_secret file and
    `gate_key` is the gate's .key file. An instance is not thread-safe.
    """

    def __init__(
        self,
        endpoint: str = DEFAULT_PUBLISH_ENDPOINT,
        *,
        topic: Topic = "vehicle",
        since: int | None = None,
        journal: str | None = None,
        since_id: str | None = None,
        requests: str | None = None,
        key: Path | str | None = None,
        gate_key: Path | str | None = None,
    ) -> None:
        self._endpoints = parse_endpoints(endpoint, requests)
        if topic not in get_args(Topic):
            raise SettingsError(f"topic must be 'vehicle' or 'verification', got {topic!r}")
        self._topic = topic
        if bool(key) != bool(gate_key):
            raise SettingsError("CURVE needs both this client's secret key and the gate's public key")
        self._key_pair = read_key_pair(Path(key)) if key else None
        self._gate_public_key = read_public_key(Path(gate_key)) if gate_key else None

        self._since = since
        self._since_id = since_id
        self._delivered_seqs: dict[str, int] = {}  # The last seq yielded or skipped, by journal UUID.
        self._recent_ids: dict[tuple[str, int], str] = {}  # Event IDs by journal UUID and seq, oldest first.
        if journal and since is not None:
            self._delivered_seqs[journal] = since
            self._record_id(journal, since, since_id)

        self._context: zmq.Context[Socket] = zmq.Context()
        self._event_socket = self._connect_socket(zmq.SUB, self._endpoints.publish)
        if topic == "vehicle":
            self._event_socket.subscribe(b"")
        else:
            self._event_socket.subscribe(topic)
            self._event_socket.subscribe(b"status")
        self._request_socket: Socket | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[EventT]:
        """Yield the topic's events indefinitely, and log a warning for each gap."""
        for message in self.messages():
            if isinstance(message, Gap):
                log.warning("events %d to %d of %s are lost", message.first, message.last, message.gate)
            elif not isinstance(message, StatusEvent):
                yield message

    def messages(self, timeout_s: float | None = None) -> Iterator[EventT | StatusEvent | Gap]:
        """Yield the topic's events, status events and gaps, for `timeout_s` seconds or indefinitely.

        A later call continues from the same position.
        """
        deadline_s = None if timeout_s is None else time.monotonic() + timeout_s
        while deadline_s is None or time.monotonic() < deadline_s:
            remaining_ms = None
            if deadline_s is not None:
                remaining_ms = max(0, round((deadline_s - time.monotonic()) * 1000))
            if self._event_socket.poll(remaining_ms):
                yield from self.receive_messages()

    @property
    def event_socket(self) -> Socket:
        """The socket to poll for a loop that serves several subscribers. Do not read from it."""
        return self._event_socket

    def receive_messages(self) -> Iterator[EventT | StatusEvent | Gap]:
        """Block for one event on `event_socket`, and yield it after the missed events and gaps before it."""
        try:
            event = _decode_event(self._event_socket.recv_multipart()[-1])
        except ValueError as error:
            log.warning("%s sent a message that is not an event: %s", self._endpoints.publish, error)
            return
        if self._topic == "verification" and isinstance(event, StatusEvent):
            if event.verifications is None:
                log.warning("%s does not verify credentials; upgrade its edgerecog", event.gate)
                return
            event = replace(event, **asdict(event.verifications))
        yield from cast(Iterator[EventT | StatusEvent | Gap], self._deliver_in_order(event))

    def has_reached(self, status: StatusEvent) -> bool:
        """Return whether every event before `status` has been yielded or reported as a gap."""
        delivered_seq = self._delivered_seqs.get(status.journal, 0)
        return delivered_seq >= status.seq and not self._contradicts_history(status)

    def fetch_recent_events(self, status: StatusEvent) -> list[EventT]:
        """Return up to `MAX_REPLAY_EVENTS` events before `status`, oldest first. Raises `RequestError`."""
        events = self._request_replay(since=max(0, status.seq - MAX_REPLAY_EVENTS))
        return [cast(EventT, event) for event in events if event.seq <= status.seq]

    def fetch_picture(self, id: str) -> bytes | None:
        """Return the redacted JPEG of the vehicle event `id`, or None if the gate has none.

        The gate responds as soon as the picture is ready. Raises `RequestError`.
        """
        return self._send_request(PictureRequest(id=id), PictureResponse).jpeg

    def now(self, label: str | None = None) -> StateResponse:
        """Return the camera's state, the vehicle at the gate, and whether that vehicle matches `label`.

        Raises `RequestError` if the gate does not respond within `REQUEST_TIMEOUT_S`.
        """
        return self._send_request(StateRequest(label=label), StateResponse)

    def verify(
        self,
        credential: str | int,
        *,
        wait_s: float = DEFAULT_VERIFY_WAIT_S,
        look_back_s: float = 0.0,
        exclusive: bool = False,
        id: str | None = None,
        token: str | None = None,
    ) -> VerificationEvent:
        """Compare the vehicle at the gate with the templates of `credential`, a badge number or a plate.

        If no vehicle is there, the gate uses one that left at most `look_back_s` ago, or waits up to `wait_s`
        for one. `exclusive` skips a passage that an earlier request used, and `id` selects one passage.
        Raises `RequestError` if the gate refuses the request or does not respond.
        """
        request = VerifyRequest(
            credential=credential,
            wait_s=wait_s,
            look_back_s=look_back_s,
            exclusive=exclusive,
            id=id,
            token=token,
        )
        return self._send_request(request, VerificationEvent, max(0.0, min(wait_s, MAX_VERIFY_WINDOW_S)))

    def approve(self, credential: str | int, token: str, verification_id: str | None = None) -> int:
        """Accept the last vehicle that was refused for `credential`, or the one of `verification_id`.

        `token` is the gate's token. Returns the credential's number of vehicles. Raises `RequestError`.
        """
        request = ApproveRequest(credential=credential, token=token, verification_id=verification_id)
        return self._send_request(request, ChangeResponse).vehicles

    def erase(self, credential: str | int, token: str) -> None:
        """Delete the record of `credential`. `token` is the gate's token. Raises `RequestError`."""
        self._send_request(EraseRequest(credential=credential, token=token), ChangeResponse)

    def close(self) -> None:
        """Close the sockets without waiting."""
        self._context.destroy(0)

    def _deliver_in_order(self, event: Event) -> Iterator[Event | Gap]:
        """Yield the missed events and gaps that precede `event`, and then `event` unless it is a repeat."""
        previous_seq = get_previous_seq(event)
        if event.journal not in self._delivered_seqs:
            self._delivered_seqs[event.journal] = self._choose_start_seq(event)
        is_caught_up = False
        try:
            if self._contradicts_history(event):
                self._rewind_to_common_event(event)
            yield from self._replay_missed_events(event)
            is_caught_up = self._delivered_seqs[event.journal] == previous_seq
        except RequestError as error:  # The next event or heartbeat triggers a retry.
            log.warning("cannot catch up yet: %s", error)
        if is_caught_up:
            self._record_id(event.journal, previous_seq, event.previous_id)
        if isinstance(event, StatusEvent):
            yield event
        elif is_caught_up:
            self._mark_delivered(event)
            yield event

    def _mark_delivered(self, event: JournalledEvent) -> None:
        self._delivered_seqs[event.journal] = event.seq
        self._record_id(event.journal, event.seq, event.event_id)

    def _record_id(self, journal: str, seq: int, event_id: str | None) -> None:
        if event_id is not None:
            self._recent_ids[journal, seq] = event_id
        if len(self._recent_ids) > MAX_REPLAY_EVENTS:
            del self._recent_ids[next(iter(self._recent_ids))]

    def _contradicts_history(self, event: Event) -> bool:
        """Return whether `event` shows that the gate has reused a seq that was already delivered."""
        delivered_seq = self._delivered_seqs.get(event.journal, 0)
        delivered_id = self._recent_ids.get((event.journal, delivered_seq))
        previous_seq = get_previous_seq(event)
        if previous_seq < delivered_seq:
            return isinstance(event, StatusEvent) or event.event_id != delivered_id
        if previous_seq > delivered_seq or delivered_id is None or event.previous_id is None:
            return False
        return event.previous_id != delivered_id

    def _rewind_to_common_event(self, event: Event) -> None:
        """Move back to the last delivered event that the journal still has, or else to its start."""
        known_ids = {
            seq: event_id for (journal, seq), event_id in self._recent_ids.items() if journal == event.journal
        }
        stored_events = self._request_replay(since=max(0, min(known_ids, default=0) - 1))
        common_seq = max(
            (stored.seq for stored in stored_events if known_ids.get(stored.seq) == stored.event_id),
            default=0,
        )
        log.warning("%s was restored from a backup; replaying events after seq %d", event.gate, common_seq)
        self._delivered_seqs[event.journal] = common_seq
        for seq in known_ids:
            if seq > common_seq:
                del self._recent_ids[event.journal, seq]

    def _choose_start_seq(self, event: Event) -> int:
        """Return the seq after which delivery starts, given the first event received from a journal."""
        is_first_journal = not self._delivered_seqs
        if is_first_journal:
            if self._since is None:
                return get_previous_seq(event)
            if self._since <= event.seq:
                self._record_id(event.journal, self._since, self._since_id)
                return self._since
        log.warning("%s has a new journal, %s; reading it from its start", event.gate, event.journal)
        return 0

    def _replay_missed_events(self, event: Event) -> Iterator[JournalledEvent | Gap]:
        """Yield the undelivered events that precede `event`, with a gap for each missing range."""
        journal = event.journal
        last_seq = get_previous_seq(event)
        while self._delivered_seqs[journal] < last_seq:
            stored_events = self._request_replay(since=self._delivered_seqs[journal])
            # If the gate has switched to another journal meanwhile, the rest of this one is lost.
            missed_events = [
                stored for stored in stored_events if stored.journal == journal and stored.seq <= last_seq
            ]
            if not missed_events:
                yield from self._skip_to_seq(last_seq, event)
            elif self._contradicts_history(missed_events[0]):
                self._rewind_to_common_event(event)
            else:
                for missed_event in missed_events:
                    yield from self._skip_to_seq(missed_event.seq - 1, event)
                    self._mark_delivered(missed_event)
                    yield missed_event

    def _skip_to_seq(self, seq: int, event: Event) -> Iterator[Gap]:
        """Advance to `seq` in the journal of `event`, and yield a gap if that skips any events."""
        first_seq = self._delivered_seqs[event.journal] + 1
        if first_seq <= seq:
            self._delivered_seqs[event.journal] = seq
            yield Gap(gate=event.gate, journal=event.journal, first=first_seq, last=seq)

    def _request_replay(self, since: int, limit: int = MAX_REPLAY_EVENTS) -> list[JournalledEvent]:
        request = ReplayRequest(since=since, limit=limit, topic=self._topic)
        return self._send_request(request, ReplayResponse).events

    def _send_request(self, request: Request, response_type: type[ResponseT], wait_s: float = 0) -> ResponseT:
        """Return the response to `request`, which the gate may delay by `wait_s`."""
        timeout_s = REQUEST_TIMEOUT_S + wait_s
        endpoint = self._endpoints.requests
        if self._request_socket is None:
            self._request_socket = self._connect_socket(zmq.REQ, endpoint)
        self._request_socket.send(msgspec.msgpack.encode(request))
        if not self._request_socket.poll(round(timeout_s * 1000)):
            # Discard the socket, so that a late response is not paired with the next request.
            self._request_socket.close(0)
            self._request_socket = None
            raise RequestError(
                f"{endpoint} did not respond within {timeout_s:g} s; check that the gate is running "
                "and accepts these keys"
            )
        response: Response = msgspec.msgpack.Decoder(Response).decode(self._request_socket.recv())
        if isinstance(response, ErrorResponse):
            raise RequestError(f"{endpoint} refused the request: {response.error}")
        assert isinstance(response, response_type)
        return response

    def _connect_socket(self, socket_type: int, endpoint: str) -> Socket:
        socket = self._context.socket(socket_type)
        socket.ipv6 = "[" in endpoint
        socket.tcp_keepalive = 1
        socket.tcp_keepalive_idle = TCP_KEEPALIVE_INTERVAL_S
        socket.tcp_keepalive_intvl = TCP_KEEPALIVE_INTERVAL_S
        if self._key_pair and self._gate_public_key:
            socket.curve_serverkey = self._gate_public_key
            socket.curve_publickey = self._key_pair.public
            socket.curve_secretkey = self._key_pair.secret
        try:
            socket.connect(endpoint)
        except zmq.ZMQError as error:
            raise SettingsError(f"cannot connect to {endpoint}; specify the gate's host and port") from error
        return socket
