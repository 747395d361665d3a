"""The page's routes, on the real daemon."""

import io
import json
import socket
import subprocess
from contextlib import ExitStack

import cv2
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from werkzeug.datastructures import FileStorage

from edgerecog import synthetic
from edgerecog.errors import SettingsError
from edgerecog.gallery import open_gallery, save_gallery
from edgerecog.web.address import parse_address
from edgerecog.web.server import MAX_UPLOAD_BYTES
from tests.enrollment.samples import build_synthetic_templates
from tools.testing.harness import COMMAND, RunningDaemon, wait_until
from tools.testing.web_client import start_gate_with_page

GET_PATHS = (
    "status",
    "view",
    "passages",
    "passages/x/picture",
    "passages/x/explanation",
    "history",
    "history.csv",
    "entries",
    "entries/00/picture",
    "labels",
    "download/whole",
)
POST_PATHS = (
    "lane",
    "teach",
    "upload",
    "rename",
    "delete",
    "restore",
    "undo",
    "forget",
    "remove-entry",
    "restore-entries",
)
API_REQUESTS = [(f"/api/{name}", None) for name in GET_PATHS] + [(f"/api/{name}", {}) for name in POST_PATHS]


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    directory = tmp_path_factory.mktemp("web")
    save_gallery(build_synthetic_templates("Alder", 0), directory / "fleet.gallery")
    (directory / "gate.toml").write_text("gallery = 'fleet.gallery'\n[web]\nhosts = ['gate.example']")
    with start_gate_with_page(directory, "--config", directory / "gate.toml") as gate:
        yield gate


def create_upload(design, name="rear.jpg"):
    return FileStorage(io.BytesIO(cv2.imencode(".jpg", synthetic.render_photo(design, 0))[1]), name)


def get_labels(gate):
    return [row["label"] for row in gate.call_api("labels")["labels"]]


@pytest.mark.parametrize("token", ["", "Bearer", "Bearer wrong", "Bearer é"])
def test_api_invalid_token_returns_401(gate, token):
    assert {gate.send_request(path, body, Authorization=token)[0] for path, body in API_REQUESTS} == {401}


def test_upload_missing_token_is_rejected_before_body(gate):
    for size_header in ({"Content_Length": "1000000"}, {"Transfer_Encoding": "chunked"}):
        status, content = gate.send_request("/api/upload", b"", Authorization="", **size_header)
        assert status == 401
        assert b"needs the gate's token" in content


def test_routes_unknown_host_returns_403(gate):
    other_requests = [(path, None) for path in ("/", "/static/main.js", "/metrics", "/healthz", "/absent")]
    for host in ("other.example", "127.0.0.1.other.example"):
        assert {
            gate.send_request(path, body, Host=host)[0] for path, body in API_REQUESTS + other_requests
        } == {403}
    assert gate.send_request("/api/labels", Host="localhost@other.example")[0] in (400, 403)
    assert gate.send_request("/api/labels", Host="localhost:9000")[0] == 200
    assert gate.send_request("/api/labels", Host="gate.example", Origin="https://gate.example")[0] == 200


@pytest.mark.parametrize(
    "headers", [{"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec_Fetch_Site": "cross-site"}]
)
def test_api_cross_origin_request_with_token_returns_403(gate, headers):
    assert {gate.send_request(path, body, **headers)[0] for path, body in API_REQUESTS} == {403}


def test_page_command_new_token_invalidates_private_old_token(gate):
    old_link = gate.link
    assert (gate.state / "web-token").stat().st_mode & 0o077 == 0
    command = [*COMMAND, "page", "--web", f"127.0.0.1:{gate.port}", "--state", gate.state, "--new-token"]
    assert subprocess.check_output(command, text=True).strip() == gate.link != old_link
    assert gate.send_request("/api/labels", Authorization=f"Bearer {old_link.partition('=')[2]}")[0] == 401
    assert old_link.partition("=")[2] not in gate.daemon.log_text


def test_metrics_without_token_omit_labels_and_require_loopback(gate):
    assert gate.play_passage(0, 20)["label"] == "Alder"
    status, text = gate.send_request("/metrics", Authorization="")
    samples = [
        sample for family in text_string_to_metric_families(text.decode()) for sample in family.samples
    ]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert status == 200
    assert all(sample.name.startswith("edgerecog_") for sample in samples)
    assert values["edgerecog_vehicles_total", "recognized"] >= 1
    assert values["edgerecog_camera_up",] == 1
    assert b"Alder" not in text
    assert gate.send_request("/healthz", Authorization="") == (200, b"ok\n")
    for proxy_headers in ({"Host": "gate.example"}, {"X_Forwarded_For": "192.0.2.1"}):
        assert gate.send_request("/metrics", Authorization="", **proxy_headers)[0] == 401
        assert gate.send_request("/metrics", **proxy_headers)[0] == 200


def test_upload_unusable_photos_are_skipped_and_reported(gate):
    huge = io.BytesIO()
    Image.new("1", (9000, 8000)).save(huge, "PNG")
    huge.seek(0)
    unusable = FileStorage(io.BytesIO(b"text"), "notes.txt"), FileStorage(huge, "huge.png")
    status, response = gate.upload_photos("Birch", create_upload(1), *unusable)
    assert (status, get_labels(gate)) == (200, ["Alder", "Birch"])
    assert response["skipped"][0].startswith("notes.txt: not a photo")
    assert "over the limit of 64 megapixels" in response["skipped"][1]
    gate.call_api("undo", {})
    assert get_labels(gate) == ["Alder"]


def test_api_oversized_or_malformed_input_changes_nothing(gate):
    assert gate.upload_photos("Birch", *(create_upload(1) for _ in range(21)))[0] == 400
    assert gate.upload_photos("", create_upload(1))[0] == 400
    assert gate.send_request("/api/upload", b"", Content_Length=str(MAX_UPLOAD_BYTES + 1))[0] == 413
    assert gate.send_request("/api/teach", {"label": "x" * 20_000, "ids": ["x"]})[0] == 413
    for path, body in [
        ("teach", {"label": "x", "ids": ["absent"]}),
        ("teach", b"\xff"),
        ("rename", {"label": "Alder", "to": "a\0b"}),
        ("delete", {"label": 3}),
        ("lane", {"lane": [[0, 0], [2, 0], [1, 1]]}),
        ("lane", {"lane": [[0, 0], [0.5, 0.5], [1, 1]]}),
    ]:
        status, response = gate.send_request(f"/api/{path}", body)
        assert status == 400
        assert json.loads(response)["error"]
    assert (get_labels(gate), gate.call_api("view")["lane"]) == (["Alder"], None)


def test_server_stalled_clients_block_neither_pipeline_nor_page(gate):
    request = (
        f"GET /api/view HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {gate.link.partition('=')[2]}"
    )
    with ExitStack() as stack:
        for payload in [request[:20], f"{request}\r\n\r\n" * 100] * 5:
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", gate.port)))
            connection.sendall(payload.encode())
        assert gate.play_passage(0, 21)["label"] == "Alder"


def test_overlay_and_lane_new_gallery_and_restart_without_page_persist(run_directory, two_vehicles):
    base_path = run_directory / "fleet.gallery"
    save_gallery(build_synthetic_templates("Damson", 3), base_path)
    with start_gate_with_page(run_directory, "--gallery", base_path) as gate:
        gate.upload_photos("Cedar", create_upload(2))
        save_gallery(build_synthetic_templates("Alder", 0), base_path)
        wait_until(lambda: get_labels(gate) == ["Alder", "Cedar"])
        (run_directory / "download.gallery").write_bytes(gate.send_request("/api/download/whole")[1])
        assert open_gallery(run_directory / "download.gallery").labels == ("Alder", "Cedar")
        gate.call_api("lane", {"lane": [[0.1, 0], [1, 0], [1, 1], [0.1, 1]]})
    assert gate.daemon.process.returncode == 0
    arguments = "--source", two_vehicles, "--gallery", base_path, "--state", gate.state
    with RunningDaemon(run_directory, *arguments, environment={"PYTHONPROFILEIMPORTTIME": "1"}) as daemon:
        daemon.wait_for_exit()
        log = daemon.log_text
    assert [event["label"] for event in daemon.vehicle_events] == ["Alder", "Cedar"]
    assert "using the lane that was drawn" in log
    assert "edgerecog.service.daemon" in log
    assert not [name for name in ("edgerecog.web", "flask", "waitress", "prometheus", "paho") if name in log]


def test_metrics_only_mode_stores_no_images_and_reports_camera_down(run_directory):
    (run_directory / "gate.toml").write_text("[web]\npage = false")
    with start_gate_with_page(run_directory, "--config", run_directory / "gate.toml") as gate:
        gate.park_vehicle(0, 20)
        wait_until(lambda: gate.daemon.vehicle_events)
        assert [gate.send_request(path)[0] for path in ("/metrics", "/", "/api/view")] == [200, 404, 404]
        gate.camera.__exit__()
        wait_until(lambda: gate.send_request("/healthz") == (503, b"camera down\n"))
    assert not (gate.state / "passages.sqlite").exists()


@pytest.mark.parametrize("listen", ["8080", "gate.local:80", "127.0.0.1", "127.0.0.1:70000", ":80"])
def test_parse_address_invalid_listen_raises(listen):
    with pytest.raises(SettingsError, match="write IP:PORT"):
        parse_address(listen)


def test_accepts_host_ip_literal_requires_non_loopback_listener():
    assert parse_address("0.0.0.0:80").accepts_host("192.0.2.7")
    assert not parse_address("0.0.0.0:80").accepts_host("other.example")
    assert not parse_address("[::1]:80").accepts_host("192.0.2.7")


def test_teach_route_on_receipt_of_event_waits_for_storage(run_directory):
    with start_gate_with_page(run_directory) as gate:
        gate.park_vehicle(0, 20)
        event = wait_until(lambda: gate.daemon.vehicle_events)[0]
        response = gate.call_api("teach", {"label": "Alder", "ids": [event["id"]]})
    assert response["done"] == "taught “Alder” from 1 picture"


def test_teach_name_after_two_runs_on_a_recording_refuses_repeated_seq(run_directory, two_vehicles):
    (run_directory / "gate.toml").write_text("state = 'state'\n[teaching]\nkeep_passages = true")
    passage_ids = []
    for _ in range(2):
        with RunningDaemon(
            run_directory, "--config", run_directory / "gate.toml", "--source", two_vehicles
        ) as daemon:
            daemon.wait_for_exit()
        passage_ids.append(daemon.vehicle_events[1]["id"])
    command = [*COMMAND, "teach", "name", "--config", run_directory / "gate.toml", "Cedar"]
    result = subprocess.run([*command, "2"], capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert all(passage_id in result.stderr for passage_id in passage_ids)
    assert "from 1 picture" in subprocess.check_output([*command, passage_ids[0]], text=True)
