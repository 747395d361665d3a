"""Run the real daemon in a subprocess, and measure the resources of its process tree."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import cv2

from edgerecog import synthetic
from edgerecog.enrollment.builder import build_gallery

T = TypeVar("T")
COMMAND = (sys.executable, "-m", "edgerecog")
DEFAULT_TIMEOUT_S = 60.0  # Long enough that only a failure, and not machine load, causes a timeout.
# Captures a mapping's file region (offset, device and inode), resident kB and anonymous kB.
_SMAPS_ENTRY_PATTERN = re.compile(r"^\S+ \S+ (\S+ \S+ \d+).*?^Rss: +(\d+).*?^Anonymous: +(\d+)", re.M | re.S)


def wait_until(condition: Callable[[], T | None], timeout_s: float = DEFAULT_TIMEOUT_S) -> T:
    """Poll `condition` until its result is truthy, and return that result. Raises `TimeoutError`."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"the condition is still false after {timeout_s} s")
        time.sleep(0.02)
    return result


def find_free_port() -> int:
    """Return a loopback TCP port that is currently unused."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def build_synthetic_gallery(directory: Path, designs: range, photos_per_design: int = 3) -> Path:
    """Build a gallery with the labels "design N" for N in `designs`, and return its path."""
    for design in designs:
        label_directory = directory / "photos" / f"design {design}"
        label_directory.mkdir(parents=True)
        for seed in range(photos_per_design):
            cv2.imwrite(str(label_directory / f"{seed}.jpg"), synthetic.render_photo(design, seed))
    build_gallery(directory / "photos", directory / "synthetic.gallery")
    return directory / "synthetic.gallery"


class RunningDaemon:
    """An `edgerecog run --json` process whose sockets and state are in `directory`.

    A reader thread appends each printed event to `events`. Leaving the context sends SIGTERM and waits.
    """

    def __init__(
        self, directory: Path, *arguments: object, environment: dict[str, str] | None = None
    ) -> None:
        self.endpoint = f"ipc://{directory}/events"
        self.events: list[dict[str, Any]] = []
        self._log_file = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the daemon.
        self.process = subprocess.Popen(
            [*COMMAND, "run", "--json", "--publish", self.endpoint, *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=self._log_file,
            env=os.environ | {"XDG_STATE_HOME": str(directory)} | (environment or {}),
        )
        self._reader_thread = threading.Thread(target=self._read_events, daemon=True)
        self._reader_thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.terminate()
        self.wait_for_exit()
        if exception[0]:
            print(self.log_text, file=sys.stderr)
        self._log_file.close()

    def wait_for_exit(self, timeout_s: float = DEFAULT_TIMEOUT_S) -> int:
        """Wait for the daemon to exit and return its exit code. On a timeout, kill it and raise."""
        try:
            self.process.wait(timeout_s)
        finally:
            self.process.kill()
        self._reader_thread.join()
        return self.process.returncode

    @property
    def log_text(self) -> str:
        """The daemon's standard error so far."""
        return os.pread(self._log_file.fileno(), 1 << 24, 0).decode()

    @property
    def vehicle_events(self) -> list[dict[str, Any]]:
        """The vehicle events printed so far."""
        return [event for event in self.events if event["type"] == "vehicle"]

    def wait_for_status(self, timeout_s: float = DEFAULT_TIMEOUT_S, **fields: object) -> dict[str, Any]:
        """Block until the latest status event has the values in `fields`, and return it."""

        def get_matching_status() -> dict[str, Any] | None:
            status = next((event for event in reversed(self.events) if event["type"] == "status"), None)
            return status if status and fields.items() <= status.items() else None

        return wait_until(get_matching_status, timeout_s)

    def _read_events(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                self.events.append(json.loads(line))


def list_process_tree(pid: int) -> list[int]:
    """Return `pid`, followed by the IDs of its descendants."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(member for child in children for member in list_process_tree(int(child)))]


def measure_memory_mb(pids: list[int]) -> float:
    """Return the total proportional set size (PSS) that the processes would have if they ran alone.

    The kernel's PSS is lower, because they also share pages with the measuring process.
    """
    anonymous_kb = 0
    mapped_kb: dict[str, int] = {}  # By file region, so that a shared mapping is counted once.
    for pid in pids:
        smaps = Path(f"/proc/{pid}/smaps").read_text()
        for file_region, resident, anonymous in _SMAPS_ENTRY_PATTERN.findall(smaps):
            anonymous_kb += int(anonymous)
            mapped_kb[file_region] = max(mapped_kb.get(file_region, 0), int(resident) - int(anonymous))
    return (anonymous_kb + sum(mapped_kb.values())) / 1024


def count_process_resources(pids: list[int], resource: Literal["fd", "task"]) -> int:
    """Return the total number of open file descriptors ("fd") or threads ("task") of the processes."""
    return sum(len(list(Path(f"/proc/{pid}/{resource}").iterdir())) for pid in pids)


def measure_cpu_s(pids: list[int]) -> float:
    """Return the total CPU time of the processes' running threads, in seconds."""
    schedstat_paths = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in schedstat_paths) / 1e9
