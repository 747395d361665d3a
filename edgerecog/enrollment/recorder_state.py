"""Share the passage recorder's journal UUID and busy state with other processes.

An event is published before its passage is stored, so a reader must be able to wait for the passage.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from edgerecog.errors import StateError
from edgerecog.files import chown_to_parent_owner, make_directory, read_optional_file, write_state_file

HANDOFF_TIMEOUT_S = 2.0  # From publishing an event until the recorder's thread takes the lock.
STORAGE_TIMEOUT_S = 60.0
POLL_INTERVAL_S = 0.05


class RecorderRun(msgspec.Struct, frozen=True):
    """The daemon's latest run. `final_seq` is None until the run has ended cleanly."""

    journal: str
    final_seq: int | None = None


class RecorderState:
    """The files `recorder.json` and `recorder.lock` in a state directory."""

    def __init__(self, state_directory: Path) -> None:
        self._run_path = state_directory / "recorder.json"
        self._lock_path = state_directory / "recorder.lock"

    def write_run(self, run: RecorderRun) -> None:
        """Replace the stored run. Raises `StateError`."""
        write_state_file(self._run_path, msgspec.json.encode(run))

    def read_run(self) -> RecorderRun | None:
        """Return the stored run, or None if there is none. Raises `StateError`."""
        content = read_optional_file(self._run_path)
        try:
            return None if content is None else msgspec.json.decode(content, type=RecorderRun)
        except ValueError as error:
            raise StateError(f"{self._run_path} is damaged; delete it") from error

    @contextmanager
    def mark_busy(self) -> Iterator[None]:
        """Hold the lock that makes `wait_until` keep waiting. The kernel releases it after a crash."""
        make_directory(self._lock_path.parent)
        with os.fdopen(os.open(self._lock_path, os.O_RDONLY | os.O_CREAT, 0o600), "rb") as lock_file:
            chown_to_parent_owner(self._lock_path)
            fcntl.flock(lock_file, fcntl.LOCK_SH)
            yield

    def wait_until(self, is_stored: Callable[[], bool]) -> None:
        """Return when `is_stored()` is true, or when the recorder has nothing left to store.

        Raises `StateError` after `STORAGE_TIMEOUT_S`.
        """
        started_at_s = time.monotonic()
        busy_at_s = started_at_s
        while not is_stored():
            run = self.read_run()
            now_s = time.monotonic()
            if self._is_busy():
                busy_at_s = now_s
            elif run is None or run.final_seq is not None or now_s - busy_at_s > HANDOFF_TIMEOUT_S:
                return
            if now_s - started_at_s > STORAGE_TIMEOUT_S:
                raise StateError(f"the passage was not stored within {STORAGE_TIMEOUT_S:g} s; try again")
            time.sleep(POLL_INTERVAL_S)

    def _is_busy(self) -> bool:
        try:
            with self._lock_path.open("rb") as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        except OSError as error:
            raise StateError(f"{self._lock_path}: {error.strerror}") from error
        return False
