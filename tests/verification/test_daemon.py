"""Verification by a real daemon without a gallery, over its sockets and its page."""

import contextlib
import json

import msgpack
import pytest
import zmq
from click.testing import CliRunner
from playwright.sync_api import expect

from edgerecog import EdgerecogError, Subscriber, synthetic
from edgerecog.cli import main
from edgerecog.config.token import read_token
from edgerecog.verification.service import MAX_OPEN_REQUESTS
from tests.markers import needs_chromium
from tests.verification.samples import render_parked_frames, write_visit
from tools.testing.harness import DEFAULT_TIMEOUT_S, RunningDaemon, wait_until
from tools.testing.web_client import PHONE, open_browser, start_gate_with_page

EMPTY_FRAMES = list(synthetic.render_frames(synthetic.draw_road(), [], 1))


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    with start_gate_with_page(tmp_path_factory.mktemp("run")) as running_gate:
        yield running_gate


@pytest.fixture
def client(gate):
    with Subscriber(gate.daemon.endpoint) as subscriber:
        yield subscriber


@contextlib.contextmanager
def connect_socket(socket_type, endpoint):
    with zmq.Context() as context, context.socket(socket_type) as socket:
        socket.linger = 0
        socket.rcvtimeo = round(DEFAULT_TIMEOUT_S * 1000)
        socket.connect(endpoint)
        yield socket


def show_vehicle(gate, client, design):
    """Replace the vehicle at the gate, or remove it if `design` is None, and return its passage ID."""
    gate.camera.show(EMPTY_FRAMES)
    wait_until(lambda: (state := client.now()).camera == "up" and state.vehicle is None)
    if design is None:
        return None
    gate.camera.show(render_parked_frames(design))
    return wait_until(lambda: client.now().vehicle).id


def verify_present(client, credential):
    return client.verify(credential, wait_s=20)


def test_verify_waiting_plain_request_blocks_no_client_and_gets_the_next_vehicle(gate, client):
    show_vehicle(gate, client, None)
    with connect_socket(zmq.REQ, f"{gate.daemon.endpoint}.requests") as socket:
        socket.send(msgpack.packb({"ask": "verify", "credential": "EARLY-READER", "wait_s": 30}))
        assert client.verify("other", wait_s=0.1).result == "no_vehicle"
        assert not socket.poll(0)
        passage_id = show_vehicle(gate, client, 0)
        response = msgpack.unpackb(socket.recv())
    assert (response["result"], response["id"], response["color"]) == ("enrolled", passage_id, "gray")
    assert verify_present(client, "EARLY-READER").result == "match"

    show_vehicle(gate, client, None)
    assert client.verify("EARLY-READER", wait_s=0, look_back_s=30).result == "no_vehicle"
    next_id = show_vehicle(gate, client, 2)
    swapped = verify_present(client, "EARLY-READER")
    assert (swapped.result, swapped.id) == ("mismatch", next_id)

    for token in ("", "wrong"):
        for change in (client.approve, client.erase):
            with pytest.raises(EdgerecogError, match="token"):
                change("EARLY-READER", token)
    assert verify_present(client, "EARLY-READER").result == "mismatch"
    assert client.approve("EARLY-READER", read_token(gate.state)) == 2
    assert verify_present(client, "EARLY-READER").result == "match"
    client.erase("EARLY-READER", read_token(gate.state))
    assert verify_present(client, "EARLY-READER").result == "enrolled"

    stored = b"".join(path.read_bytes() for path in gate.state.iterdir() if path.is_file())
    assert b"early-reader" not in (stored + gate.daemon.log_text.encode()).lower()


def test_verify_late_reader_looks_back_once(gate, client):
    passage_id = show_vehicle(gate, client, 1)
    show_vehicle(gate, client, None)
    assert client.verify("late", wait_s=0).result == "no_vehicle"
    assert client.verify("late", wait_s=10, look_back_s=30).id == passage_id
    assert client.verify("later", wait_s=0, look_back_s=30).result == "no_vehicle"


def test_verification_events_reach_only_their_topic_and_replay_after_restart(run_directory):
    arguments = ("--source", "/dev/v4l/by-id/absent", "--state", run_directory / "state")
    with (
        RunningDaemon(run_directory, *arguments) as daemon,
        connect_socket(zmq.SUB, daemon.endpoint) as all_topics,
        Subscriber(daemon.endpoint, topic="verification") as subscriber,
    ):
        all_topics.subscribe(b"")
        all_topics.recv_multipart()
        next(subscriber.messages(DEFAULT_TIMEOUT_S))
        responses = [subscriber.verify(number, wait_s=0) for number in range(2)]
        events = iter(subscriber)
        assert [next(events), next(events)] == responses
        assert [(event.seq, event.reason) for event in responses] == [(1, "camera_down"), (2, "camera_down")]
        daemon.process.terminate()
        statuses = []
        while not statuses or statuses[-1]["reason"] != "the daemon stopped":
            topic, body = all_topics.recv_multipart()
            assert topic == b"status"
            statuses.append(msgpack.unpackb(body))
        assert {status["seq"] for status in statuses} == {0}

    with (
        RunningDaemon(run_directory, *arguments) as daemon,
        Subscriber(daemon.endpoint, topic="verification", since=1) as subscriber,
    ):
        replayed = next(iter(subscriber))
        assert (replayed.verification_id, replayed.replayed) == (responses[1].verification_id, True)
        assert subscriber.verify("next", wait_s=0).seq == 3


def test_verify_require_token_and_open_request_limit_refuse_at_once(run_directory):
    (run_directory / "gate.toml").write_text('state = "."\n[verification]\nrequire_token = true\n')
    (run_directory / "web-token").write_text("secret\n")
    with (
        RunningDaemon(
            run_directory, "--config", run_directory / "gate.toml", "--source", "/dev/v4l/by-id/absent"
        ) as daemon,
        connect_socket(zmq.DEALER, f"{daemon.endpoint}.requests") as socket,
    ):
        request = {"ask": "verify", "credential": "A", "wait_s": 30}
        socket.send_multipart([b"", msgpack.packb(request)])
        assert "token" in msgpack.unpackb(socket.recv_multipart()[-1])["error"]
        for _ in range(MAX_OPEN_REQUESTS + 1):
            socket.send_multipart([b"", msgpack.packb(request | {"token": "secret"})])
        assert "already open" in msgpack.unpackb(socket.recv_multipart()[-1])["error"]


@pytest.mark.parametrize("path", ["credentials/approve", "credentials/erase", "mark"])
def test_routes_without_token_or_from_another_site_are_refused(gate, path):
    assert gate.send_request(f"/api/{path}", {"credential": "A"}, Authorization="")[0] == 401
    assert gate.send_request(f"/api/{path}", {"credential": "A"}, Origin="http://example.com")[0] == 403


@needs_chromium
def test_page_approves_and_erases_a_credential(gate, tmp_path):
    def verify_still(design):
        photo = write_visit(tmp_path / "visit.png", design)
        arguments = ["verify", "--json", "--state", gate.state, "--credential", "PAGE 1", photo]
        return json.loads(CliRunner().invoke(main, list(map(str, arguments))).stdout)["result"]

    assert [verify_still(0), verify_still(2)] == ["enrolled", "mismatch"]
    with open_browser(**PHONE) as page:
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(gate.link)
        page.get_by_role("link", name="Verify").click()
        card = page.locator("#refusals > *").first
        for image in (card.locator(".presented img"), card.locator(".enrolled img")):
            expect(image).not_to_have_js_property("naturalWidth", 0, timeout=DEFAULT_TIMEOUT_S * 1000)
        card.get_by_role("button", name="Approve").click()
        page.get_by_text("the credential has 2 vehicles").wait_for()
        assert verify_still(2) == "match"
        page.locator("#erase-credential input").fill("page1")
        page.locator("#erase-credential input").press("Enter")
        page.get_by_text("the credential is erased").wait_for()
    assert verify_still(2) == "enrolled"
