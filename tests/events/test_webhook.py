"""The real webhook bridge, between a simulated gate and a receiver on loopback."""

import base64
import json
import re
import socket
import ssl
import subprocess
import time
from pathlib import Path

import pytest
from standardwebhooks.webhooks import Webhook

from edgerecog.errors import SettingsError, WebhookError
from edgerecog.events.webhook import receiver
from edgerecog.events.webhook.bridge import MAX_RETRY_AFTER_S, MAX_RETRY_DELAY_S, compute_retry_delay
from edgerecog.events.webhook.receiver import Receiver
from edgerecog.events.webhook.signature import build_signature_headers, generate_secret, parse_secret
from tools.reliability.webhooks import measure_webhook_delivery
from tools.testing.brokers import BridgeProcess, SimulatedGate
from tools.testing.harness import find_free_port, wait_until
from tools.testing.webhooks import TEST_SECRET, WebhookServer

KEY = parse_secret(TEST_SECRET)


def start_bridge(directory, gate, url, *arguments, extra_settings=""):
    config_path = directory / "gate.toml"
    config_path.write_text(f"[webhook]\nurl = '{url}'\nsecret = '{TEST_SECRET}'\n{extra_settings}")
    return BridgeProcess("webhook", directory, gate.endpoint, "--config", config_path, *arguments)


def wait_for_checkpoints(directory):
    wait_until(lambda: len(list(directory.glob("*webhook-*.json"))) == 2)


def test_bridge_receiver_and_bridge_killed_loses_and_reorders_nothing(run_directory):
    counts = measure_webhook_delivery(run_directory, event_count=600, kill_count=2)
    assert (counts["events"], counts["lost"], counts["out_of_order"]) == (600, 0, 0)


def test_bridge_live_events_are_signed_with_generated_secret_and_load_no_opencv(run_directory, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    with WebhookServer() as server, SimulatedGate(run_directory) as gate:
        url = server.url.replace("//", "//gate:p%40ss@") + "?token=s3cret"
        with BridgeProcess("webhook", run_directory, gate.endpoint, "--url", url) as bridge:
            wait_for_checkpoints(run_directory)
            server.secret = (run_directory / "webhook-secret").read_text().strip()
            gate.add_passage_with_picture('Škoda "Fabia"', b"jpeg")
            wait_until(lambda: server.requests)
            gate.add_verifications("mismatch")
            wait_until(lambda: len(server.requests) == 2)
    vehicle, verification = server.list_payloads()
    assert (vehicle["label"], verification["result"]) == ('Škoda "Fabia"', "mismatch")
    assert "picture_base64" not in vehicle
    for request, event in zip(server.requests, gate.published_events, strict=True):
        assert request.headers["webhook-id"] == request.headers["idempotency-key"] == event.event_id
        assert request.headers["authorization"] == f"Basic {base64.b64encode(b'gate:p@ss').decode()}"
        assert request.path == "/hook?token=s3cret"
        assert not request.payload["replayed"]
    assert (run_directory / "webhook-secret").stat().st_mode & 0o777 == 0o600
    imported_modules = {line.rpartition("|")[2].strip() for line in bridge.log.splitlines()}
    assert imported_modules & {"urllib3", "cv2"} == {"urllib3"}
    assert not any(secret in bridge.log for secret in ("s3cret", "p%40ss", server.secret))


def test_bridge_failed_responses_are_retried_in_order_with_same_id(run_directory):
    responses = [(503, {"Retry-After": "1"}), (302, {"Location": "/elsewhere"}), (400, {})]
    attempt_times_s = []

    def respond(request):
        attempt_times_s.append(time.monotonic())
        return responses.pop(0) if responses else (200, {})

    with (
        WebhookServer(respond) as server,
        SimulatedGate(run_directory) as gate,
        start_bridge(run_directory, gate, server.url) as bridge,
    ):
        wait_for_checkpoints(run_directory)
        gate.add_passages("Alder", "Birch")
        wait_until(lambda: len(server.requests) == 5)
    first_id, second_id = (event.id for event in gate.published_events)
    assert [request.headers["webhook-id"] for request in server.requests] == [*[first_id] * 4, second_id]
    assert {request.path for request in server.requests} == {"/hook"}
    assert all(payload["replayed"] for payload in server.list_payloads()[1:])
    assert attempt_times_s[1] - attempt_times_s[0] >= 1
    assert "status 302, a redirect" in bridge.log


def test_bridge_url_corrected_after_outage_sends_queued_events_and_gap(run_directory):
    with SimulatedGate(run_directory, max_events=2) as gate, WebhookServer() as server:
        with start_bridge(run_directory, gate, f"http://127.0.0.1:{find_free_port()}/"):
            wait_for_checkpoints(run_directory)
            gate.add_passages("Alder", "Birch", "Cedar")
            gate.add_verifications("match")
        wait_until(lambda: len(gate.published_events) == 4)
        with start_bridge(run_directory, gate, server.url, extra_settings="topics = ['vehicle']"):
            wait_until(lambda: len(server.requests) == 3)
    gap, *events = server.list_payloads()
    assert (gap["type"], gap["topic"], gap["first"], gap["last"]) == ("gap", "vehicle", 1, 1)
    assert [event["label"] for event in events] == ["Birch", "Cedar"]


def test_bridge_with_pictures_attaches_jpeg_unless_refused_as_too_large(run_directory):
    def respond(request):
        return (413 if int(request.headers["content-length"]) > 2000 else 204), {}

    with WebhookServer(respond) as server, SimulatedGate(run_directory) as gate:
        gate.add_passage_with_picture("Alder", b"small")
        gate.add_passage_with_picture("Birch", bytes(3000))
        gate.add_passages("Cedar")
        with start_bridge(run_directory, gate, server.url, "--pictures", "--since", 0):
            wait_until(lambda: len(server.requests) == 4)
    received = [
        (payload["label"], base64.b64decode(payload.get("picture_base64", "")))
        for payload in server.list_payloads()
    ]
    assert received == [("Alder", b"small"), ("Birch", bytes(3000)), ("Birch", b""), ("Cedar", b"")]


def test_documented_receiver_handles_signed_event_once(monkeypatch, capsys):
    monkeypatch.setenv("WEBHOOK_SECRET", TEST_SECRET)
    document = (Path(__file__).parents[2] / "docs/webhooks.md").read_text()
    module = {"__name__": "receiver"}
    exec(re.search(r"```python\n(.*?)```", document, re.S)[1], module)
    client = module["app"].test_client()
    body = b'{"type": "vehicle", "label": "Alder"}'
    headers = build_signature_headers(KEY, "id", time.time(), body)
    responses = [client.post("/hooks/gate", data=data, headers=headers) for data in (body + b" ", body, body)]
    assert [response.status_code for response in responses] == [401, 204, 204]
    assert capsys.readouterr().out == "vehicle Alder\n"


def test_receiver_private_ca_is_trusted_only_when_configured(tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=receiver"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    with WebhookServer(tls_context=context) as server:
        for url, ca in [
            (server.url, None),
            (server.url.replace("127.0.0.1", "localhost"), tmp_path / "ca.pem"),
        ]:
            with pytest.raises(WebhookError, match="not trusted"):
                Receiver(url, KEY, ca).post_body("id", b"{}")
        Receiver(server.url, KEY, tmp_path / "ca.pem", "Bearer abc").post_body("id", b"{}")
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer abc"]


def test_receiver_silent_or_closed_port_raises_cause_without_path(monkeypatch):
    monkeypatch.setattr(receiver, "REQUEST_TIMEOUT_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        for port, cause in [(silent_server.getsockname()[1], "no response"), (find_free_port(), "refused")]:
            with pytest.raises(WebhookError, match=cause) as caught:
                Receiver(f"http://127.0.0.1:{port}/s3cret", KEY).post_body("id", b"{}")
            assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("url", ["host/s3cret", "ftp://host/s3cret", "http:///s3cret", "http://host:s3cret/"])
def test_receiver_invalid_url_raises_without_url(url):
    with pytest.raises(SettingsError, match="invalid webhook URL") as caught:
        Receiver(url, KEY)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("text", ["", "a.b", "Škoda 自動車\n", "x" * 100_000], ids=len)
def test_signature_of_any_body_passes_reference_library(text):
    secret = generate_secret()
    body = json.dumps({"label": text}, ensure_ascii=False).encode()
    headers = build_signature_headers(parse_secret(f" {secret}\r\n"), "id", time.time(), body)
    assert Webhook(secret).verify(body, headers) == {"label": text}


@pytest.mark.parametrize("secret", ["", "s3cret", "whsec_s3cret", "whsec_s3cret!" + "a" * 40])
def test_parse_secret_short_or_malformed_raises_without_secret(secret):
    with pytest.raises(SettingsError) as caught:
        parse_secret(secret)
    assert "s3cret" not in str(caught.value)


def test_retry_delay_grows_and_is_bounded():
    assert compute_retry_delay(1) < compute_retry_delay(2) < compute_retry_delay(3)
    assert MAX_RETRY_DELAY_S / 2 < compute_retry_delay(10**6) <= MAX_RETRY_DELAY_S
    assert compute_retry_delay(1, retry_after_s=1e9) == MAX_RETRY_AFTER_S
