"""Start a real daemon with its page and a synthetic camera, and access it over HTTP or in a browser."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Page, sync_playwright
from werkzeug.datastructures import FileStorage, MultiDict
from werkzeug.test import encode_multipart

from edgerecog import synthetic
from edgerecog.config.token import read_token
from tools.testing.cameras import MjpegCamera
from tools.testing.harness import DEFAULT_TIMEOUT_S, RunningDaemon, find_free_port, wait_until

PHONE = {"viewport": {"width": 390, "height": 780}, "is_mobile": True, "has_touch": True}


@dataclass
class GateWithPage:
    """A running daemon, its camera, its state directory and the port of its page."""

    daemon: RunningDaemon
    camera: MjpegCamera
    state: Path
    port: int

    @property
    def link(self) -> str:
        """The URL of the page, with the current token."""
        return f"http://127.0.0.1:{self.port}/#token={read_token(self.state)}"

    def send_request(self, path: str, body: object = None, **headers: str) -> tuple[int, bytes]:
        """Send an authorized GET, or a POST if there is a `body`. Return the status and the response body.

        An underscore in a header name stands for a hyphen. A header whose value is "" is omitted.
        """
        headers = {"Authorization": f"Bearer {read_token(self.state)}"} | headers
        headers = {name.replace("_", "-"): value for name, value in headers.items() if value}
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection = HTTPConnection("127.0.0.1", self.port, timeout=DEFAULT_TIMEOUT_S)
        try:
            connection.request("GET" if body is None else "POST", path, content, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def call_api(self, path: str, body: object = None) -> Any:
        """Request `/api/{path}`, and return the decoded JSON response."""
        _, content = self.send_request(f"/api/{path}", body)
        return json.loads(content)

    def upload_photos(self, label: str, *photos: FileStorage) -> tuple[int, Any]:
        """Upload `photos` under `label`. Return the status and the decoded JSON response."""
        boundary, body = encode_multipart(MultiDict({"label": label, "photos": list(photos)}))
        content_type = f"multipart/form-data; boundary={boundary}"
        status, content = self.send_request("/api/upload", body, Content_Type=content_type)
        return status, json.loads(content)

    def play_passage(self, design: int, seed: int) -> dict[str, Any]:
        """Play one vehicle's passage. Return its event once it is stored and the vehicle has left."""
        earlier_event_count = len(self.daemon.vehicle_events)
        sprite = synthetic.animate_passage(synthetic.draw_vehicle(design, seed), 0, wait_s=2)
        images = list(synthetic.render_frames(synthetic.draw_road(), [sprite], 5.5))
        self.camera.show(images[-8:], first=images)
        event = wait_until(lambda: self.daemon.vehicle_events[earlier_event_count:])[0]

        def is_passage_stored() -> bool:
            return any(record["event"]["id"] == event["id"] for record in self.call_api("passages")["recent"])

        def is_view_empty() -> bool:
            preview = self.call_api("view")["view"]
            return preview is not None and not preview["vehicles"]

        wait_until(is_passage_stored)
        wait_until(is_view_empty)
        return event

    def park_vehicle(self, design: int, seed: int) -> None:
        """Make the camera show a stationary vehicle until it is given other frames."""
        sprite = synthetic.animate_passage(synthetic.draw_vehicle(design, seed), -2, wait_s=9)
        self.camera.show(synthetic.render_frames(synthetic.draw_road(), [sprite], 1))


@contextmanager
def start_gate_with_page(directory: Path, *arguments: object) -> Iterator[GateWithPage]:
    """Run a daemon in `directory` with extra command-line `arguments`. Its camera shows an empty road."""
    port = find_free_port()
    state_directory = directory / "state"
    with MjpegCamera(synthetic.render_frames(synthetic.draw_road(), [], 1)) as camera:
        options = ("--source", camera.url, "--web", f"127.0.0.1:{port}", "--state", state_directory)
        with RunningDaemon(directory, *options, *arguments) as daemon:
            daemon.wait_for_status(camera="up")
            yield GateWithPage(daemon, camera, state_directory, port)


@contextmanager
def launch_browser() -> Iterator[Browser]:
    """Launch headless Chromium, which can resolve only the loopback address."""
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        yield chromium
        chromium.close()


@contextmanager
def open_browser(**page_options: Any) -> Iterator[Page]:
    """Open one page in a browser of its own."""
    with launch_browser() as browser:
        page = browser.new_page(**page_options)
        page.set_default_timeout(DEFAULT_TIMEOUT_S * 1000)
        yield page
