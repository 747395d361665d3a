"""The gate's ZeroMQ sockets: XPUB for events and ROUTER for requests. No call blocks on a peer."""

import contextlib
from collections.abc import Callable, Collection
from concurrent.futures import Future
from socket import SOCK_DGRAM, SOCK_NONBLOCK, socketpair

import msgspec
import zmq

from edgerecog.errors import SettingsError
from edgerecog.events.endpoints import Endpoints, is_local, require_unused_endpoint
from edgerecog.events.keys import KeyPair, Socket, ZapAuthenticator
from edgerecog.events.schema import MAX_REQUEST_BYTES, ErrorResponse, Event, Request, Response

# For each subscriber. Further events are dropped, and the subscriber requests them from the journal.
MAX_QUEUED_EVENTS = 1000
# For each client and direction, which bounds the memory used by a client that never reads.
MAX_QUEUED_REQUESTS = 4
MAX_MESSAGE_BYTES = 16 * MAX_REQUEST_BYTES  # libzmq disconnects a peer that sends a larger message.
LINGER_MS = 500  # Time to send the last events, within the daemon's documented shutdown time of 2 s.

# A subscription to any prefix of these topics, such as the empty one, receives them. Consumers that
# subscribe to every topic expect no others, so an opt-in topic is sent only to sockets that name it in full.
DEFAULT_TOPICS = (b"vehicle", b"status")
OPT_IN_TOPICS = (b"verification",)

# The first byte of the message that XPUB receives when a peer subscribes or unsubscribes.
_SUBSCRIBE_PREFIX = b"\x01"
_UNSUBSCRIBE_PREFIX = b"\x00"

RequestHandler = Callable[[Request], Response | Future[Response]]


def require_keys(endpoints: Endpoints, key_pair: KeyPair | None, client_keys: Collection[bytes]) -> None:
    """Raise `SettingsError` if a remote endpoint has no CURVE keys, or if the keys are incomplete."""
    for endpoint in (endpoints.publish, endpoints.requests):
        if not key_pair and not is_local(endpoint):
            raise SettingsError(
                f"{endpoint} can be reached from other machines, so it needs CURVE: create keys with "
                "'edgerecog keys', and set 'key' and 'clients' in [events]"
            )
    if bool(key_pair) != bool(client_keys):
        raise SettingsError("CURVE needs both 'key' and 'clients' in [events]")


class Publisher:
    """Publish events and serve requests from the caller's poll loop.

    With `key_pair`, both sockets use CURVE and accept only `client_keys`. The constructor binds the sockets,
    and raises `SettingsError` if it cannot.
    """

    def __init__(
        self, endpoints: Endpoints, key_pair: KeyPair | None = None, client_keys: Collection[bytes] = ()
    ) -> None:
        require_keys(endpoints, key_pair, client_keys)
        self._context: zmq.Context[Socket] = zmq.Context()
        self._context.setsockopt(zmq.MAXMSGSIZE, MAX_MESSAGE_BYTES)
        self._context.setsockopt(zmq.TCP_KEEPALIVE, 1)
        self._authenticator = ZapAuthenticator(self._context, client_keys) if key_pair else None

        self._event_socket = self._context.socket(zmq.XPUB)
        self._event_socket.setsockopt(zmq.XPUB_MANUAL, 1)  # `_apply_subscription` chooses each peer's topics.
        self._event_socket.set_hwm(MAX_QUEUED_EVENTS)
        self._request_socket = self._context.socket(zmq.ROUTER)
        self._request_socket.set_hwm(MAX_QUEUED_REQUESTS)
        self._request_decoder = msgspec.msgpack.Decoder(Request)
        self._deferred_responses: list[tuple[list[bytes], Future[Response]]] = []
        # Other threads complete the futures, and must not use a ZeroMQ socket to end the caller's poll.
        self._wakeup_reader, self._wakeup_writer = socketpair(type=SOCK_DGRAM | SOCK_NONBLOCK)

        self._bind_socket(self._event_socket, endpoints.publish, key_pair)
        self._bind_socket(self._request_socket, endpoints.requests, key_pair)

    @property
    def sockets(self) -> list[Socket | int]:
        """The sockets and file descriptors to poll. Call `serve` when one of them is readable."""
        sockets: list[Socket | int] = [self._event_socket, self._request_socket, self._wakeup_reader.fileno()]
        if self._authenticator:
            sockets.append(self._authenticator.socket)
        return sockets

    def publish(self, event: Event) -> None:
        """Send `event` as two frames: the topic, and the MessagePack body."""
        topic = str(event.__struct_config__.tag).encode()
        self._event_socket.send_multipart([topic, msgspec.msgpack.encode(event)])

    def serve(self, readable: Collection[object], handle_request: RequestHandler) -> bool:
        """Process one message from each socket in `readable`, and return whether a client has subscribed.

        The limit of one message for each call prevents a peer from starving the caller's loop. If
        `handle_request` returns a future, its completion ends the poll, and the next call sends its result.
        """
        if self._authenticator and self._authenticator.socket in readable:
            self._authenticator.handle_request()
        if self._request_socket in readable:
            self._serve_request(handle_request)
        if self._wakeup_reader.fileno() in readable:
            self._wakeup_reader.recv(1)
        self._send_deferred_responses()
        return self._event_socket in readable and self._apply_subscription()

    def close(self) -> None:
        """Close the sockets, waiting at most `LINGER_MS` for queued events to be sent."""
        self._send_deferred_responses()
        self._context.destroy(LINGER_MS)
        self._wakeup_writer.close()
        self._wakeup_reader.close()

    def wake_poll(self) -> None:
        """Make one of `sockets` readable. Any thread may call this, even after `close`."""
        with contextlib.suppress(OSError):  # If the buffer is full, a wake-up is already pending.
            self._wakeup_writer.send(b"\0")

    def _apply_subscription(self) -> bool:
        """Apply one peer's change of subscription, and return whether it has subscribed."""
        message = self._event_socket.recv()
        action = message[:1]
        prefix = message[1:]
        if action == _SUBSCRIBE_PREFIX:
            for topic in DEFAULT_TOPICS + OPT_IN_TOPICS:
                if topic == prefix or (topic in DEFAULT_TOPICS and topic.startswith(prefix)):
                    self._event_socket.subscribe(topic)
        elif action == _UNSUBSCRIBE_PREFIX and prefix in OPT_IN_TOPICS:
            # The peer's own socket filters the default topics, which it may still match by another prefix.
            self._event_socket.unsubscribe(prefix)
        return action == _SUBSCRIBE_PREFIX

    def _serve_request(self, handle_request: RequestHandler) -> None:
        try:
            message = self._request_socket.recv_multipart(zmq.NOBLOCK)
        except zmq.Again:  # The peer disconnected after the poll.
            return
        if b"" not in message[:-1]:  # No empty frame ends a REQ envelope.
            return
        body_index = message.index(b"") + 1
        envelope = message[:body_index]
        frames = message[body_index:]
        try:
            if len(frames) > 1 or len(frames[0]) > MAX_REQUEST_BYTES:
                raise ValueError(f"the limit is one frame of {MAX_REQUEST_BYTES} bytes")
            request = self._request_decoder.decode(frames[0])
        except (ValueError, RecursionError) as error:
            response: Response | Future[Response] = ErrorResponse(error=f"not a request: {error}")
        else:
            response = handle_request(request)
        if isinstance(response, Future):
            self._deferred_responses.append((envelope, response))
            response.add_done_callback(lambda _: self.wake_poll())
        else:
            self._send_response(envelope, response)

    def _send_deferred_responses(self) -> None:
        for envelope, future in [item for item in self._deferred_responses if item[1].done()]:
            self._deferred_responses.remove((envelope, future))
            self._send_response(envelope, future.result())

    def _send_response(self, envelope: list[bytes], response: Response) -> None:
        """Send `response`. libzmq drops it if the client has disconnected or its queue is full."""
        self._request_socket.send_multipart([*envelope, msgspec.msgpack.encode(response)])

    def _bind_socket(self, socket: Socket, endpoint: str, key_pair: KeyPair | None) -> None:
        if key_pair:
            socket.curve_server = True
            socket.curve_secretkey = key_pair.secret
        socket.ipv6 = "[" in endpoint
        try:
            require_unused_endpoint(endpoint)
            socket.bind(endpoint)
        except (OSError, zmq.ZMQError) as error:
            self.close()
            reason = zmq.strerror(error.errno or 0) if isinstance(error, zmq.ZMQError) else error.strerror
            remedy = "choose another endpoint with --publish, or in [events]"
            if endpoint.startswith("tcp"):
                remedy = f"a gate binds its publish port and the next port, so {remedy}"
            raise SettingsError(f"cannot listen on {endpoint}: {reason}; {remedy}") from error
