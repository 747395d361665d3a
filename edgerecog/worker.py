"""A background thread for slow work that must stay off the daemon's main loop."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

from edgerecog.errors import EdgerecogError

log = logging.getLogger(__name__)

Job = Callable[[], object]


class BackgroundWorker:
    """Runs jobs in order on one thread. An exception in a job is logged and does not end the thread.

    `maintenance` runs at the start, after each job, and every `maintenance_interval_s` while idle.
    A full queue applies backpressure, so a producer that outruns the worker loses no job. Callers stop
    waiting once a single job has run for `stall_timeout_s`, so a hung disk cannot hang the daemon.
    """

    def __init__(
        self,
        name: str,
        maintenance: Job,
        maintenance_interval_s: float = 600.0,
        max_pending_jobs: int = 8,
        stall_timeout_s: float = 5.0,
    ) -> None:
        self._name = name
        self._maintenance = maintenance
        self._maintenance_interval_s = maintenance_interval_s
        self._max_pending_jobs = max_pending_jobs
        self._stall_timeout_s = stall_timeout_s
        self._pending_jobs = deque[Job]()  # The running job stays at index 0 until it ends.
        self._condition = threading.Condition()
        self._progressed_at_s = time.monotonic()
        self._is_closing = False
        self._has_exited = False
        threading.Thread(target=self._run_loop, name=name, daemon=True).start()

    def submit(self, job: Job) -> bool:
        """Queue `job`, waiting while the queue is full. Return False if it was dropped due to a stall."""
        with self._condition:
            if not self._wait_until(lambda: len(self._pending_jobs) < self._max_pending_jobs):
                return False
            if not self._pending_jobs:
                self._progressed_at_s = time.monotonic()
            self._pending_jobs.append(job)
            self._condition.notify_all()
            return True

    def close(self) -> None:
        """Finish every pending job, unless the worker stalls, and end the thread."""
        with self._condition:
            if not self._pending_jobs:
                self._progressed_at_s = time.monotonic()
            self._is_closing = True
            self._condition.notify_all()
            if not self._wait_until(lambda: self._has_exited):
                log.warning("%s: stalled; %d pending jobs are dropped", self._name, len(self._pending_jobs))

    def _wait_until(self, predicate: Callable[[], bool]) -> bool:
        """Wait on the held condition for `predicate`. Return False if the worker stalls first."""
        while not predicate():
            remaining_s = self._progressed_at_s + self._stall_timeout_s - time.monotonic()
            if remaining_s <= 0:
                return False
            self._condition.wait(remaining_s)
        return True

    def _run_loop(self) -> None:
        while True:
            self._run_job(self._maintenance)
            with self._condition:
                self._condition.wait_for(
                    lambda: self._pending_jobs or self._is_closing, self._maintenance_interval_s
                )
                if self._is_closing and not self._pending_jobs:
                    self._has_exited = True
                    self._condition.notify_all()
                    return
            if self._pending_jobs:
                self._run_job(self._pending_jobs[0])
                with self._condition:
                    self._pending_jobs.popleft()
                    self._progressed_at_s = time.monotonic()
                    self._condition.notify_all()

    def _run_job(self, job: Job) -> None:
        try:
            job()
        except EdgerecogError as error:
            log.error("%s: %s", self._name, error)
        except Exception:
            log.exception("%s: unexpected exception in a job; the worker continues", self._name)
