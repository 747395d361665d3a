"""The publisher, the journal and the subscriber together, over real sockets."""

import contextlib
import itertools
import threading

import msgpack
import pytest
import zmq
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edgerecog.errors import RequestError, SettingsError
from edgerecog.events.endpoints import is_local, parse_endpoints
from edgerecog.events.journal import Journal
from edgerecog.events.keys import create_key_files, read_key_pair, read_public_key
from edgerecog.events.publisher import Publisher
from edgerecog.events.schema import Gap, ReplayRequest, StateResponse, StatusEvent, VehicleEvent
from edgerecog.events.subscriber import Subscriber
from tests.events.samples import make_vehicle_event
from tools.testing.harness import DEFAULT_TIMEOUT_S, find_free_port


@contextlib.contextmanager
def run_gate(
    endpoints,
    stored_count=0,
    publish_flags=(),
    max_events=10_000,
    key_pair=None,
    client_keys=(),
    journal_path=None,
):
    """Serve a journal of `stored_count` events on a thread.

    At the first subscription, one more event is journalled for each of `publish_flags`. It is published only
    if its flag is true, which simulates a dropped message.
    """
    publisher = Publisher(endpoints, key_pair, client_keys)
    stop_event = threading.Event()

    def run_loop():
        journal = Journal(journal_path, max_events)
        pending_flags = iter(publish_flags)

        def handle_request(request):
            if isinstance(request, ReplayRequest):
                return journal.replay(request.since, request.limit)
            return StateResponse(gate="north", camera="up", vehicle=None, match=None)

        def publish_status():
            publisher.publish(
                StatusEvent(gate="north", journal=journal.uuid, seq=journal.last_seq, time="", camera="up")
            )

        for _ in range(stored_count):
            journal.append(make_vehicle_event())
        while not stop_event.is_set():
            readable = zmq.select(publisher.sockets, [], [], 0.05)[0]
            if publisher.serve(readable, handle_request):
                publish_status()
                for is_published in pending_flags:
                    event = journal.append(make_vehicle_event())
                    if is_published:
                        publisher.publish(event)
            elif not readable:
                publish_status()
        journal.close()

    thread = threading.Thread(target=run_loop)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
        publisher.close()


@pytest.fixture
def endpoints(tmp_path_factory):
    return parse_endpoints(f"ipc://{tmp_path_factory.mktemp('ipc')}/events")


def receive_messages(subscriber, count):
    """Return the next `count` vehicle events and gaps."""
    messages = (
        message for message in subscriber.messages(DEFAULT_TIMEOUT_S) if not isinstance(message, StatusEvent)
    )
    return list(itertools.islice(messages, count))


@contextlib.contextmanager
def connect_raw_socket(socket_type, endpoint):
    with zmq.Context() as context, context.socket(socket_type) as socket:
        socket.rcvtimeo = round(DEFAULT_TIMEOUT_S * 1000)
        socket.linger = 0
        socket.connect(endpoint)
        yield socket


def test_publisher_raw_subscriber_receives_topic_and_map(endpoints):
    with run_gate(endpoints, publish_flags=[True]), connect_raw_socket(zmq.SUB, endpoints.publish) as socket:
        socket.subscribe("vehicle")
        topic, body = socket.recv_multipart()
    event = msgpack.unpackb(body)
    assert topic == b"vehicle"
    assert {"type": "vehicle", "schema": 1, "gate": "north", "seq": 1}.items() <= event.items()
    assert event["candidates"] == [{"label": "Škoda Fabia", "confidence": 0.9}]


@settings(derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck))
@given(stored_count=st.integers(0, 5), publish_flags=st.lists(st.booleans(), min_size=1, max_size=12))
def test_subscriber_with_dropped_messages_yields_each_event_once_in_order(
    endpoints, stored_count, publish_flags
):
    with (
        run_gate(endpoints, stored_count, publish_flags),
        Subscriber(endpoints.publish, since=0) as subscriber,
    ):
        events = receive_messages(subscriber, stored_count + len(publish_flags))
    assert [event.seq for event in events] == list(range(1, stored_count + len(publish_flags) + 1))
    assert all(
        event.replayed
        for event, is_published in zip(events[stored_count:], publish_flags, strict=True)
        if not is_published
    )


def test_subscriber_without_since_starts_at_next_event(endpoints):
    with (
        run_gate(endpoints, stored_count=5, publish_flags=[True]),
        Subscriber(endpoints.publish) as subscriber,
    ):
        event = next(iter(subscriber))
    assert (event.seq, event.replayed) == (6, False)


def test_subscriber_not_reading_blocks_no_other_and_loses_nothing(endpoints):
    with (
        run_gate(endpoints, publish_flags=[True] * 6000),
        Subscriber(endpoints.publish, since=0) as slow_subscriber,
    ):
        with Subscriber(endpoints.publish, since=0) as fast_subscriber:
            assert receive_messages(fast_subscriber, 6000)[-1].seq == 6000
        assert [event.seq for event in receive_messages(slow_subscriber, 6000)] == list(range(1, 6001))


def test_subscriber_events_aged_out_yields_gap(endpoints):
    with (
        run_gate(endpoints, stored_count=10, max_events=2),
        Subscriber(endpoints.publish, since=3) as subscriber,
    ):
        gap, *events = receive_messages(subscriber, 3)
    assert isinstance(gap, Gap)
    assert (gap.first, gap.last, [event.seq for event in events]) == (4, 8, [9, 10])


def test_subscriber_new_journal_reads_from_its_start(endpoints):
    with Subscriber(endpoints.publish, since=2, journal="previous-uuid") as subscriber:
        with run_gate(endpoints, stored_count=3):
            assert [event.seq for event in receive_messages(subscriber, 3)] == [1, 2, 3]
        with run_gate(endpoints, stored_count=1):
            assert [(type(event), event.seq) for event in receive_messages(subscriber, 1)] == [
                (VehicleEvent, 1)
            ]


def test_publisher_ipc_path_in_use_raises_and_preserves_it(endpoints, tmp_path):
    with run_gate(endpoints, stored_count=1):
        with pytest.raises(SettingsError, match="in use"):
            Publisher(endpoints)
        with Subscriber(endpoints.publish, since=0) as subscriber:
            assert receive_messages(subscriber, 1)[0].seq == 1
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(SettingsError, match="is not a socket"):
        Publisher(parse_endpoints(f"ipc://{tmp_path}/notes"))
    assert (tmp_path / "notes").read_text() == "mine"


MSGPACK_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(),
    st.lists,
)
REQUEST_MAPS = st.fixed_dictionaries(
    {"ask": st.sampled_from(["replay", "now"]) | MSGPACK_VALUES},
    optional=dict.fromkeys(("since", "limit", "label"), MSGPACK_VALUES),
)


def test_publisher_arbitrary_request_always_responds(endpoints):
    @settings(derandomize=True, deadline=None, max_examples=400, suppress_health_check=list(HealthCheck))
    @given(REQUEST_MAPS.map(msgpack.packb) | st.binary(), st.integers(0, 60), st.none() | st.integers(0, 255))
    def check_request(request, index, corrupt_byte):
        if corrupt_byte is not None:
            request = request[:index] + bytes([corrupt_byte]) + request[index + 1 :]
        socket.send(request)
        assert msgpack.unpackb(socket.recv())["type"] in ("replay", "now", "error")

    with run_gate(endpoints, stored_count=3), connect_raw_socket(zmq.REQ, endpoints.requests) as socket:
        check_request()


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        ([msgpack.packb({"ask": "replay", "since": 0, "limit": 1001})], "<= 1000"),
        ([msgpack.packb({"ask": "replay", "snice": 0})], "snice"),
        ([msgpack.packb({"ask": "now", "label": "x" * 5000})], "4096 bytes"),
        ([b"\x82\xa1x" + b"\x91" * 4000], "not a request"),
        ([b"two", b"frames"], "one frame"),
    ],
)
def test_publisher_invalid_request_error_names_cause(endpoints, frames, cause):
    with run_gate(endpoints), connect_raw_socket(zmq.REQ, endpoints.requests) as socket:
        socket.send_multipart(frames)
        assert cause in msgpack.unpackb(socket.recv())["error"]


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]", "eth0", "127.0.0.1.example"])
def test_publisher_remote_endpoint_without_keys_raises(host):
    for endpoints in (
        parse_endpoints(f"tcp://{host}:5556"),
        parse_endpoints("ipc://x", f"tcp://{host}:5557"),
    ):
        with pytest.raises(SettingsError, match="edgerecog keys"):
            Publisher(endpoints)


def test_parse_endpoints_defaults_are_local():
    assert is_local(parse_endpoints().publish)
    assert is_local(parse_endpoints().requests)
    assert parse_endpoints("tcp://localhost:7000").requests == "tcp://127.0.0.1:7001"


def test_publisher_with_curve_serves_only_listed_clients(tmp_path, monkeypatch):
    gate_public_path, gate_secret_path = create_key_files(tmp_path / "gate")
    listed_public_path, listed_secret_path = create_key_files(tmp_path / "listed")
    _, unlisted_secret_path = create_key_files(tmp_path / "unlisted")
    key_pair = read_key_pair(gate_secret_path)
    endpoints = parse_endpoints(f"tcp://127.0.0.1:{find_free_port()}", f"tcp://127.0.0.1:{find_free_port()}")

    def create_subscriber(secret_path):
        return Subscriber(
            endpoints.publish,
            since=0,
            requests=endpoints.requests,
            key=secret_path,
            gate_key=gate_public_path if secret_path else None,
        )

    with run_gate(endpoints, 1, [True], key_pair=key_pair, client_keys=[read_public_key(listed_public_path)]):
        with create_subscriber(listed_secret_path) as subscriber:
            assert [event.seq for event in receive_messages(subscriber, 2)] == [1, 2]
        monkeypatch.setattr("edgerecog.events.subscriber.REQUEST_TIMEOUT_S", 0.5)
        for secret_path in (unlisted_secret_path, None):
            with create_subscriber(secret_path) as subscriber:
                assert list(subscriber.messages(0.5)) == []
                with pytest.raises(RequestError):
                    subscriber.now()


def test_create_key_files_secret_is_private_and_never_overwritten(tmp_path):
    public_path, secret_path = create_key_files(tmp_path / "gate")
    assert secret_path.stat().st_mode & 0o077 == 0
    with pytest.raises(SettingsError, match="exist"):
        create_key_files(tmp_path / "gate")
    with pytest.raises(SettingsError, match="no secret key"):
        read_key_pair(public_path)
    public_path.write_text('public-key = "short"')
    with pytest.raises(SettingsError, match="not a key file"):
        read_public_key(public_path)
