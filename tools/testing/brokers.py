"""MQTT test fixtures: a real Mosquitto on loopback, a consumer, a simulated gate and a real bridge."""

import getpass
import json
import os
import queue
import socket
import subprocess
import threading
import time
import uuid
from pathlib import Path
from typing import Any, Self

import zmq
from msgspec.structs import replace
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgerecog.config.defaults import DEFAULT_MAX_EVENTS
from edgerecog.events.endpoints import parse_endpoints
from edgerecog.events.journal import Journal
from edgerecog.events.publisher import Publisher
from edgerecog.events.schema import (
    HEARTBEAT_INTERVAL_S,
    PICTURE_PATH_PREFIX,
    JournalledEvent,
    JournalPosition,
    PictureRequest,
    PictureResponse,
    ReplayRequest,
    Request,
    Response,
    StatusEvent,
    VehicleEvent,
    VerificationEvent,
    VerificationResult,
    format_utc_time,
)
from tools.testing.harness import COMMAND, find_free_port, wait_until


class Mosquitto:
    """A broker process without persistence, so that a kill loses all of its sessions and messages."""

    def __init__(self, directory: Path, *config_lines: str) -> None:
        self.port = find_free_port()
        self._config_path = directory / "mosquitto.conf"
        self.url = f"mqtt://127.0.0.1:{self.port}"
        lines = [f"user {getpass.getuser()}", "log_dest none", f"listener {self.port} 127.0.0.1"]
        lines += [
            "max_queued_messages 0",
            "set_tcp_nodelay true",
            *(config_lines or ["allow_anonymous true"]),
        ]
        self._config_path.write_text("\n".join(lines) + "\n")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def start(self) -> None:
        """Start the broker, and block until it accepts connections."""
        self.process = subprocess.Popen(["mosquitto", "-c", self._config_path])
        wait_until(self._is_listening)

    def kill(self) -> None:
        """Send the broker SIGKILL, and wait for it to exit."""
        self.process.kill()
        self.process.wait()

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Consumer:
    """An MQTT client with a clean session, which subscribes to every topic and reconnects automatically.

    `messages` contains the topic and payload of each received message.
    """

    def __init__(self, port: int, login: tuple[str, str] | None = None, ca: Path | None = None) -> None:
        self.messages: list[tuple[str, bytes]] = []
        subscribed = threading.Event()
        self._client = Client(CallbackAPIVersion.VERSION2)
        self._client.on_connect = lambda client, *_: client.subscribe("#", qos=1)
        self._client.on_subscribe = lambda *_: subscribed.set()
        self._client.on_message = lambda _, __, message: self.messages.append(
            (message.topic, bytes(message.payload))
        )
        self._client.reconnect_delay_set(1, 1)
        if login:
            self._client.username_pw_set(*login)
        if ca:
            self._client.tls_set(str(ca))
        self._client.connect("127.0.0.1", port)
        self._client.loop_start()
        wait_until(subscribed.is_set)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def list_payloads(self, last_level: str) -> list[bytes]:
        """Return the received payloads whose topic ends in `last_level`."""
        return [payload for topic, payload in self.messages if topic.endswith(f"/{last_level}")]

    def list_vehicle_events(self) -> list[dict[str, Any]]:
        """Return the received vehicle events, decoded, including duplicates."""
        return list(map(json.loads, self.list_payloads("vehicle")))


class SimulatedGate:
    """The daemon's real journal and sockets on a thread, without a camera.

    Each event is appended to `published_events` after it has been journalled and published.
    """

    def __init__(
        self,
        directory: Path,
        name: str = "north",
        max_events: int = DEFAULT_MAX_EVENTS,
        journal_path: Path | None = None,
    ) -> None:
        self.name = name
        self.endpoint = f"ipc://{directory}/{journal_path.stem if journal_path else uuid.uuid4().hex[:8]}"
        self._journal_path = journal_path
        self.published_events: list[JournalledEvent] = []
        self._pending_events = queue.SimpleQueue[JournalledEvent]()
        self._pictures: dict[str, bytes] = {}
        self._is_stop_requested = False
        self._publisher = Publisher(parse_endpoints(self.endpoint))
        self._thread = threading.Thread(target=self._run_loop, args=(max_events,))
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_stop_requested = True
        self._thread.join()
        self._publisher.close()

    def add_passages(self, *labels: str | None, **fields: Any) -> None:
        """Queue one vehicle event with `fields` for each label. None produces the outcome "unknown"."""
        for label in labels:
            self._queue_event(replace(make_vehicle_event(self.name, label), **fields))

    def add_passage_with_picture(self, label: str, jpeg: bytes, **fields: Any) -> None:
        """Queue one vehicle event with `fields`, whose picture is `jpeg`."""
        event = make_vehicle_event(self.name, label)
        self._pictures[event.id] = jpeg
        self._queue_event(replace(event, picture=PICTURE_PATH_PREFIX + event.id, **fields))

    def add_verifications(self, *results: VerificationResult) -> None:
        """Queue one verification event for each result."""
        for result in results:
            event = VerificationEvent(
                gate=self.name,
                journal="",
                seq=0,
                time=format_utc_time(time.time()),
                verification_id=str(uuid.uuid4()),
                id=None,
                result=result,
            )
            self._queue_event(event)

    def _queue_event(self, event: JournalledEvent) -> None:
        self._pending_events.put(event)
        self._publisher.wake_poll()

    def _run_loop(self, max_events: int) -> None:
        journals = {
            "vehicle": Journal(self._journal_path, max_events),
            "verification": Journal(None, max_events),
        }
        next_heartbeat_at_s = 0.0

        def handle_request(request: Request) -> Response:
            if isinstance(request, PictureRequest):
                return PictureResponse(jpeg=self._pictures.get(request.id))
            assert isinstance(request, ReplayRequest)
            return journals[request.topic].replay(request.since, request.limit)

        while not self._is_stop_requested:
            readable = zmq.select(self._publisher.sockets, [], [], 0.05)[0]
            subscribed = self._publisher.serve(readable, handle_request)
            while not self._pending_events.empty():
                event = self._pending_events.get()
                event = journals["vehicle" if isinstance(event, VehicleEvent) else "verification"].append(
                    event
                )
                self._publisher.publish(event)
                self.published_events.append(event)
            if subscribed or time.monotonic() > next_heartbeat_at_s:
                next_heartbeat_at_s = time.monotonic() + HEARTBEAT_INTERVAL_S
                self._publish_status(journals["vehicle"], journals["verification"])
        for journal in journals.values():
            journal.close()

    def _publish_status(self, vehicles: Journal, verifications: Journal) -> None:
        status = StatusEvent(
            gate=self.name,
            journal=vehicles.uuid,
            seq=vehicles.last_seq,
            previous_id=vehicles.last_id,
            time=format_utc_time(time.time()),
            camera="up",
            verifications=JournalPosition(
                journal=verifications.uuid, seq=verifications.last_seq, previous_id=verifications.last_id
            ),
        )
        self._publisher.publish(status)


def make_vehicle_event(gate: str, label: str | None) -> VehicleEvent:
    """Return a vehicle event with a new ID, to which a journal has not yet assigned a seq."""
    return VehicleEvent(
        gate=gate,
        journal="",
        seq=0,
        time=format_utc_time(time.time()),
        id=str(uuid.uuid4()),
        direction="away",
        outcome="recognized" if label else "unknown",
        label=label,
        confidence=0.9 if label else 0.1,
        candidates=(),
        box=None,
        plate=None,
        looks=3,
    )


class BridgeProcess(subprocess.Popen[str]):
    """A process of the bridge `command`, with its state in `directory`. On exit, `log` is its stderr."""

    def __init__(self, command: str, directory: Path, endpoint: str, *arguments: object) -> None:
        super().__init__(
            [*COMMAND, command, endpoint, "--state", directory, *map(str, arguments)],
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )

    def __exit__(self, *exception: Any) -> None:
        self.terminate()
        self.log = self.communicate()[1] if self.stderr and not self.stderr.closed else ""


class RunningBridge(BridgeProcess):
    """An `edgerecog mqtt` process between `gate` and the broker at `url`."""

    def __init__(self, directory: Path, gate: SimulatedGate, url: str, *arguments: object) -> None:
        super().__init__("mqtt", directory, gate.endpoint, "--broker", url, *arguments)
