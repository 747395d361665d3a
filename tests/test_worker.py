import threading
import time
from functools import partial

from edgerecog.errors import StateError
from edgerecog.worker import BackgroundWorker


def raise_error(error):
    raise error


def test_worker_with_fast_producer_runs_every_job_in_order():
    results = []

    def append_slowly(index):
        time.sleep(0.002)
        results.append(index)

    worker = BackgroundWorker("test", lambda: None, max_pending_jobs=2)
    assert all(worker.submit(partial(append_slowly, index)) for index in range(30))
    worker.close()
    assert results == list(range(30))


def test_worker_after_exceptions_logs_them_and_continues(caplog):
    results = []
    worker = BackgroundWorker("test", partial(raise_error, KeyError("in maintenance")))
    worker.submit(partial(raise_error, ZeroDivisionError("in a job")))
    worker.submit(partial(raise_error, StateError("disk full")))
    worker.submit(partial(results.append, 1))
    worker.close()
    assert results == [1]
    assert all(text in caplog.text for text in ("in maintenance", "in a job", "test: disk full"))


def test_worker_when_idle_repeats_maintenance():
    runs = threading.Semaphore(0)
    worker = BackgroundWorker("test", runs.release, maintenance_interval_s=0.01)
    assert all(runs.acquire(timeout=10) for _ in range(3))
    worker.close()


def test_worker_when_stalled_drops_jobs_and_closes(caplog):
    release = threading.Event()
    worker = BackgroundWorker("test", lambda: None, max_pending_jobs=1, stall_timeout_s=0.05)
    assert worker.submit(release.wait)
    assert not worker.submit(lambda: None)
    worker.close()
    release.set()
    assert "1 pending jobs are dropped" in caplog.text
