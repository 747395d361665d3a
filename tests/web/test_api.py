"""/api/v1 on a real daemon, its OpenAPI description, and the Frigate program of docs/http-api.md."""

import json
import os
import re
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import urllib3
from flask import Flask, abort, request
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate
from paho.mqtt.publish import single as publish_message
from werkzeug.serving import make_server

from edgerecog import Subscriber, synthetic
from edgerecog.config.token import read_token
from tests.markers import needs_mosquitto
from tools.testing.brokers import Mosquitto
from tools.testing.harness import (
    COMMAND,
    DEFAULT_TIMEOUT_S,
    RunningDaemon,
    build_synthetic_gallery,
    find_free_port,
    wait_until,
)
from tools.testing.web_client import start_gate_with_page

DOCUMENT = (Path(__file__).parents[2] / "docs/http-api.md").read_text()
EMPTY_ROAD = cv2.imencode(".jpg", synthetic.draw_road())[1].tobytes()


def encode_photo(design, seed, scale=1):
    image = cv2.resize(synthetic.render_photo(design, seed), None, fx=scale, fy=scale)
    return cv2.imencode(".jpg", image)[1].tobytes()


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    """A daemon with no camera and no page."""
    directory = tmp_path_factory.mktemp("api")
    gallery = build_synthetic_gallery(directory, range(3))
    address = f"127.0.0.1:{find_free_port()}"
    (directory / "gate.toml").write_text(
        f"state = '.'\n[web]\nlisten = '{address}'\npage = false\napi = true"
    )
    with RunningDaemon(directory, "--config", directory / "gate.toml", "--gallery", gallery) as daemon:
        daemon.wait_for_status(camera="none")
        url = f"http://{address}"
        description = urllib3.request("GET", f"{url}/api/v1/openapi.json", timeout=DEFAULT_TIMEOUT_S).json()
        yield SimpleNamespace(
            daemon=daemon, url=url, token=read_token(directory), description=description, directory=directory
        )


def call_api(gate, method, path, headers=(), **content):
    """Return the status and the JSON response, after checking both against the OpenAPI description."""
    headers = {"Authorization": f"Bearer {gate.token}", **dict(headers)}
    url = gate.url + path.replace("{id}", str(uuid.uuid4()))
    response = urllib3.request(method, url, headers=headers, timeout=DEFAULT_TIMEOUT_S, **content)
    operation = gate.description["paths"][path.partition("?")[0]][method.lower()]
    schema = operation["responses"][str(response.status)]["content"][response.headers["Content-Type"]][
        "schema"
    ]
    schema = schema | {"components": gate.description["components"], "unevaluatedProperties": False}
    Draft202012Validator(schema).validate(response.json())
    return response.status, response.json()


def test_openapi_description_is_valid_and_lists_documented_routes(gate):
    validate(gate.description)
    documented_paths = set(re.findall(r"^\| `\w+ (/api/v1/\S+)`", DOCUMENT, re.M))
    described_paths = {path.replace("{id}", "ID") for path in gate.description["paths"]}
    assert documented_paths == described_paths | {"/api/v1/openapi.json"}


def test_daemon_without_camera_is_healthy(gate):
    response = urllib3.request("GET", f"{gate.url}/healthz", timeout=DEFAULT_TIMEOUT_S)
    assert (response.status, response.data) == (200, b"ok\n")
    with Subscriber(gate.daemon.endpoint) as subscriber:
        assert (subscriber.now().camera, subscriber.now().vehicle) == ("none", None)


def test_identify_as_form_or_raw_body_equals_command(gate):
    photo = encode_photo(1, 20, scale=6)  # Large enough to be reduced, so that the boxes must be scaled back.
    (gate.directory / "car.jpg").write_bytes(photo)
    command = [*COMMAND, "identify", "--json", "--gallery", "synthetic.gallery", "car.jpg"]
    expected = json.loads(subprocess.check_output(command, cwd=gate.directory))
    del expected["file"]
    assert expected["label"] == "design 1"
    bodies = [
        {"fields": {"image": ("car.jpg", photo)}},
        {"body": photo, "headers": {"Content-Type": "image/jpeg"}},
        {"body": photo, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        {"body": iter([photo[:100], photo[100:]])},
    ]
    with ThreadPoolExecutor(len(bodies)) as executor:
        responses = executor.map(lambda body: call_api(gate, "POST", "/api/v1/identify", **body), bodies)
    assert list(responses) == [(200, expected)] * len(bodies)
    assert call_api(gate, "POST", "/api/v1/identify", body=EMPTY_ROAD)[1]["outcome"] == "no_vehicle"


def test_verify_enrolls_then_compares_and_publishes(gate):
    def verify(**content):
        status, event = call_api(gate, "POST", "/api/v1/verify", **content)
        assert status == 200, event
        return event

    events = [
        verify(fields={"credential": "ŠK123CD", "image": ("car.jpg", encode_photo(0, 20))}),
        verify(body=encode_photo(0, 20), headers={"X-Credential": "ŠK123CD".encode()}),
        verify(fields={"credential": "ŠK123CD", "image": ("car.jpg", encode_photo(2, 21))}),
        verify(fields={"credential": "ŠK123CD", "image": ("road.jpg", EMPTY_ROAD)}),
    ]
    assert [event["result"] for event in events] == ["enrolled", "match", "mismatch", "no_vehicle"]
    with Subscriber(gate.daemon.endpoint, topic="verification", since=0) as subscriber:
        replayed_ids = [event.verification_id for _, event in zip(events, subscriber, strict=False)]
    assert replayed_ids == [event["verification_id"] for event in events]


@pytest.mark.parametrize(
    ("path", "content", "expected_status", "expected_error"),
    [
        ("identify", {"body": b""}, 400, "not a photo"),
        ("identify", {"body": b"text"}, 400, "not a photo"),
        ("identify", {"fields": {"image": "car.jpg"}}, 400, "exactly one file"),
        ("identify", {"body": b"text", "headers": {"Authorization": "Bearer wrong"}}, 401, "token"),
        ("identify", {"headers": {"Authorization": "", "Content-Length": "100000"}}, 401, "token"),
        ("identify", {"body": b"text", "headers": {"Origin": "http://other.example"}}, 403, "other sites"),
        ("verify?credential=AB123CD", {"body": EMPTY_ROAD}, 400, "not read from the URL"),
        ("verify", {"body": EMPTY_ROAD, "headers": {"X-Credential": ""}}, 400, "credential"),
        ("verify", {"body": EMPTY_ROAD, "headers": {"X-Credential": b"\xff"}}, 400, "UTF-8"),
        ("verify", {"body": b"text", "headers": {"Authorization": ""}}, 401, "token"),
    ],
)
def test_still_invalid_request_names_cause(gate, path, content, expected_status, expected_error):
    status, response = call_api(gate, "POST", f"/api/v1/{path}", **content)
    assert status == expected_status
    assert expected_error in response["error"]


def test_picture_of_unknown_id_or_without_token_is_refused(gate):
    assert call_api(gate, "GET", "/api/v1/pictures/{id}")[0] == 404
    assert call_api(gate, "GET", "/api/v1/pictures/{id}", {"Authorization": ""})[0] == 401


def test_picture_requested_on_event_arrival_is_served_by_socket_and_http(run_directory):
    (run_directory / "gate.toml").write_text("[snapshots]\nfolder = 'snapshots'")
    with (
        start_gate_with_page(run_directory, "--config", run_directory / "gate.toml") as gate,
        Subscriber(gate.daemon.endpoint, since=0) as subscriber,
        ThreadPoolExecutor(1) as executor,
    ):
        gate.park_vehicle(0, 20)
        event = next(message for message in subscriber.messages(DEFAULT_TIMEOUT_S) if hasattr(message, "id"))
        http_response = executor.submit(gate.send_request, event.picture)
        jpeg = subscriber.fetch_picture(event.id)
        assert jpeg == (run_directory / "snapshots" / f"passage-{event.id}.jpg").read_bytes()
        assert http_response.result() == (200, jpeg)
    x0, y0, x1, y1 = event.box
    assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).shape == (y1 - y0, x1 - x0, 3)


@needs_mosquitto
def test_frigate_example_sets_sub_label_of_recognized_car(gate, tmp_path):
    snapshots = {"1607123955.475377-mxklsc": encode_photo(1, 20), "1607123999.5-empty": EMPTY_ROAD}
    car_id, empty_id = snapshots
    requested_ids = []
    sub_labels = {}
    frigate = Flask("frigate")

    @frigate.get("/api/events/<event_id>/snapshot.jpg")
    def get_snapshot(event_id):
        requested_ids.append(event_id)
        return abort(404) if len(requested_ids) == 1 else snapshots[event_id]

    @frigate.post("/api/events/<event_id>/sub_label")
    def set_sub_label(event_id):
        sub_labels[event_id] = request.get_json()
        return {"success": True}

    def publish_change(change_type, event_id, retain=False, **fields):
        tracked = {"id": event_id, "label": "car", "sub_label": None, "has_snapshot": True} | fields
        payload = json.dumps({"type": change_type, "before": tracked, "after": tracked})
        publish_message("frigate/events", payload, 1, retain, "127.0.0.1", broker.port)

    server = make_server("127.0.0.1", 0, frigate)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with Mosquitto(tmp_path) as broker:
        program = re.search(r"```python\n(.*?)```", DOCUMENT, re.S)[1]
        program = program.replace("http://127.0.0.1:8080", gate.url).replace(", 1883)", f", {broker.port})")
        program = program.replace(':5000"', f':{server.server_port}"')
        environment = os.environ | {"EDGERECOG_TOKEN": gate.token}
        publish_change("end", empty_id, retain=True)  # Its delivery shows that the program has subscribed.
        with subprocess.Popen([sys.executable, "-c", program], env=environment) as process:
            try:
                wait_until(lambda: requested_ids)
                publish_change("update", "moving")
                publish_change("end", "person", label="person")
                publish_change("end", "named", sub_label=["Visitor", 0.9])
                publish_change("end", car_id)
                wait_until(lambda: sub_labels)
            finally:
                process.terminate()
                server.shutdown()
    assert requested_ids == [empty_id, empty_id, car_id]
    assert sub_labels.keys() == {car_id}
    assert sub_labels[car_id]["subLabel"] == "design 1"
    assert 0 < sub_labels[car_id]["subLabelScore"] <= 1
