"""Send the daemon SIGKILL at random times, while subscribers reconnect and the gallery is being replaced."""

import random
import signal
import sqlite3
import subprocess
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import msgpack

from edgerecog import synthetic
from edgerecog.events.schema import StatusEvent, VehicleEvent
from edgerecog.events.subscriber import Subscriber
from edgerecog.gallery import open_gallery
from tools.testing.cameras import MjpegCamera
from tools.testing.harness import COMMAND, RunningDaemon, build_synthetic_gallery, wait_until

SUBSCRIBER_COUNT = 3


class IntermittentSubscriber(threading.Thread):
    """A thread that subscribes and disconnects for random intervals, resuming after its last event."""

    def __init__(self, endpoint: str, seed: int) -> None:
        super().__init__(daemon=True)
        self.received_events: list[tuple[int, str]] = []  # The seq and ID of each event.
        self.subscription_count = 0
        self.is_stop_requested = False
        self._endpoint = endpoint
        self._rng = random.Random(seed)

    @property
    def last_seq(self) -> int:
        """The sequence number of the last event received, or 0."""
        return self.received_events[-1][0] if self.received_events else 0

    def wait_for_seq(self, seq: int) -> None:
        """Block until at least one event has been received, and `last_seq` has reached `seq`."""
        wait_until(lambda: self.received_events and self.last_seq >= seq)

    def run(self) -> None:
        """Receive events until `is_stop_requested` is set."""
        while not self.is_stop_requested:
            with Subscriber(self._endpoint, since=self.last_seq) as subscriber:
                for message in subscriber.messages(self._rng.uniform(0.3, 3)):
                    if isinstance(message, VehicleEvent):
                        self.received_events.append((message.seq, message.id))
                    elif not isinstance(message, StatusEvent):
                        self.received_events.append((message.last, "a gap"))
            self.subscription_count += 1
            time.sleep(self._rng.uniform(0, 1.5))


def measure_kill_recovery(directory: Path, kill_count: int) -> dict[str, Any]:
    """Kill the daemon `kill_count` times. Return event counts, and the inconsistencies in `faults`.

    Every second kill is timed from a write to the journal, so that many of them interrupt a commit.
    """
    rng = random.Random(1)
    gallery_path = build_synthetic_gallery(directory, range(4))
    sprites = [
        synthetic.animate_passage(synthetic.draw_vehicle(design, seed=10), 2.5 * design - 0.3, wait_s=0.2)
        for design in range(4)
    ]
    journal_path = directory / "edgerecog/gate/journal.sqlite"
    subscribers = [
        IntermittentSubscriber(f"ipc://{directory}/events", seed) for seed in range(SUBSCRIBER_COUNT)
    ]
    published: set[tuple[int, str]] = set()
    faults: list[str] = []
    for client in subscribers:
        client.start()
    with MjpegCamera(synthetic.render_frames(synthetic.draw_road(), sprites, 10), fps=20) as camera:
        for kill_index in range(kill_count):
            with RunningDaemon(directory, "--gallery", gallery_path, "--source", camera.url) as daemon:
                if kill_index % 2:
                    _wait_for_write(daemon, Path(f"{journal_path}-journal"))
                    time.sleep(10 ** rng.uniform(-3.5, 0.5))
                else:
                    _kill_gallery_build(directory, gallery_path, delay_s=rng.uniform(0, 2))
                daemon.process.kill()
                if daemon.wait_for_exit() != -signal.SIGKILL:
                    faults.append(f"run {kill_index} exited before the kill: {daemon.log_text}")
            published |= {(event["seq"], event["id"]) for event in daemon.vehicle_events}
            open_gallery(gallery_path)
    with RunningDaemon(directory, "--source", "/dev/v4l/by-id/absent") as daemon:
        last_seq = daemon.wait_for_status(camera="down")["seq"]
        for client in subscribers:
            client.wait_for_seq(last_seq)
            client.is_stop_requested = True
    stored = _read_journal(journal_path, faults)
    faults += [f"published but not journalled: {event}" for event in published - set(stored)]
    faults += [
        f"subscriber {index} differs from the journal"
        for index, client in enumerate(subscribers)
        if client.received_events != stored
    ]
    subscription_count = sum(client.subscription_count for client in subscribers)
    return {
        "kills": kill_count,
        "journalled": len(stored),
        "killed_before_printing": len(stored) - len(published),
        "subscriptions": subscription_count,
        "faults": faults,
    }


def _wait_for_write(daemon: RunningDaemon, path: Path) -> None:
    daemon.wait_for_status()
    wait_until(path.exists)
    initial_mtime_ns = path.stat().st_mtime_ns
    deadline_s = time.monotonic() + 10
    while path.stat().st_mtime_ns == initial_mtime_ns and time.monotonic() < deadline_s:
        time.sleep(0.0003)


def _kill_gallery_build(directory: Path, gallery_path: Path, delay_s: float) -> None:
    command = [*COMMAND, "gallery", "build", str(directory / "photos"), "-o", str(gallery_path)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as build:
        time.sleep(delay_s)
        build.kill()


def _read_journal(path: Path, faults: list[str]) -> list[tuple[int, str]]:
    """Return the seq and ID of each stored event, and append any corruption or gap to `faults`."""
    with closing(sqlite3.connect(path)) as database:
        is_intact = database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        if not is_intact or any(path.parent.glob("*damaged*")):
            faults.append("the journal is damaged")
        rows = database.execute("SELECT seq, body FROM events ORDER BY seq").fetchall()
    if [seq for seq, _ in rows] != list(range(1, len(rows) + 1)):
        faults.append("the journal has a gap")
    return [(seq, msgpack.unpackb(body)["id"]) for seq, body in rows]
