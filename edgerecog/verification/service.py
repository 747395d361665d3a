"""Serve verification requests inside the daemon without blocking its main loop.

The main loop selects each request's vehicle, one worker thread compares it and uses the store, and the main
loop then journals and publishes the result.
"""

import logging
import os
import queue
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from threading import BoundedSemaphore

from edgerecog.arrays import BgrImage
from edgerecog.config.settings import VerificationSettings
from edgerecog.errors import EdgerecogError, RequestError
from edgerecog.events.schema import (
    ApproveRequest,
    ChangeResponse,
    EraseRequest,
    ErrorResponse,
    Response,
    VerificationEvent,
    VerificationReason,
    VerificationRequest,
    VerifyRequest,
)
from edgerecog.verification.credentials import normalize_credential
from edgerecog.verification.sample import VehicleSample, extract_sample
from edgerecog.verification.selection import GateState, PassageSelector
from edgerecog.verification.store import MAX_DELETIONS, CredentialStore
from edgerecog.verification.verifier import Verification, Verifier

log = logging.getLogger(__name__)

MAX_OPEN_REQUESTS = 64
EXPIRY_INTERVAL_S = 3600.0
STILL_TIMEOUT_S = 30.0
STOPPING_MESSAGE = "the gate is stopping"

# Journals and publishes a result, given the passage's ID.
ResultPublisher = Callable[[Verification, str | None], VerificationEvent]


@dataclass(frozen=True, eq=False)
class _WaitingRequest:
    request: VerifyRequest
    requested_at_s: float
    response: Future[Response]


class VerificationService:
    """Only `verify_image` and `store` may be used from a thread other than the main loop's.

    The main loop polls `fileno`, and calls `update` on every iteration. `is_valid_token` authorizes changes.
    `settings` may be replaced at any time.
    """

    def __init__(
        self,
        store: CredentialStore,
        settings: VerificationSettings,
        publish_result: ResultPublisher,
        is_valid_token: Callable[[str], bool],
    ) -> None:
        self.store = store
        self.settings = settings
        self._publish_result = publish_result
        self._is_valid_token = is_valid_token
        self._selector = PassageSelector()
        self._waiting: list[_WaitingRequest] = []  # In order of arrival.
        self._request_slots = BoundedSemaphore(MAX_OPEN_REQUESTS)
        self._worker = ThreadPoolExecutor(1, "verification")
        self._main_loop_tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._wakeup_fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._next_expiry_at_s = 0.0

    def fileno(self) -> int:
        """Return a file descriptor that is readable while `update` has a result to publish."""
        return self._wakeup_fd

    def limit_timeout_ms(self, timeout_ms: int) -> int:
        """Return `timeout_ms`, shortened so that it ends when the first waiting request times out."""
        now_s = time.monotonic()
        remaining_s = [waiting.requested_at_s + waiting.request.wait_s - now_s for waiting in self._waiting]
        return min([timeout_ms, *(max(0, int(seconds * 1000) + 1) for seconds in remaining_s)])

    def update(self, state: GateState) -> None:
        """Record what the camera shows, dispatch the requests that it answers, and publish results."""
        now_s = time.monotonic()
        self._selector.update_state(state, now_s)
        self._dispatch_requests(now_s)
        self._run_main_loop_tasks()
        if now_s >= self._next_expiry_at_s:
            self._next_expiry_at_s = now_s + EXPIRY_INTERVAL_S
            if self.store.path.exists():
                self._worker.submit(_run_logged, self._delete_expired)

    def handle_request(self, request: VerificationRequest) -> Response | Future[Response]:
        """Return an error at once, or else a future that a later `update` completes."""
        try:
            self._authorize_request(request)
            if isinstance(request, VerifyRequest):
                normalize_credential(request.credential)
            response = self._open_response()
        except EdgerecogError as error:
            return ErrorResponse(error=str(error))
        if isinstance(request, VerifyRequest):
            now_s = time.monotonic()
            self._waiting.append(_WaitingRequest(request, now_s, response))
            self._dispatch_requests(now_s)
        else:
            self._submit_job(response, partial(self._change_record, request, response))
        return response

    def verify_image(self, credential: str, image: BgrImage) -> VerificationEvent:
        """Verify the nearest vehicle in a still, and return the event. Raises `EdgerecogError`."""
        normalize_credential(credential)
        sample = extract_sample(image)
        response = self._open_response()
        self._submit_job(response, partial(self._verify_sample, credential, sample, None, None, response))
        try:
            result = response.result(STILL_TIMEOUT_S)
        except TimeoutError as error:
            raise RequestError(f"the gate did not verify the image within {STILL_TIMEOUT_S:g} s") from error
        if isinstance(result, ErrorResponse):
            raise RequestError(result.error)
        assert isinstance(result, VerificationEvent)
        return result

    def close(self) -> None:
        """Refuse the requests that have not started, and finish and publish the one that has."""
        for waiting in self._waiting:
            waiting.response.set_result(ErrorResponse(error=STOPPING_MESSAGE))
        self._worker.shutdown(cancel_futures=True)
        self._run_main_loop_tasks()
        os.close(self._wakeup_fd)

    def _authorize_request(self, request: VerificationRequest) -> None:
        needs_token = self.settings.require_token or not isinstance(request, VerifyRequest)
        if needs_token and not self._is_valid_token(request.token or ""):
            raise RequestError(
                "this request needs the gate's 'token', which 'edgerecog credential token' prints"
            )

    def _open_response(self) -> Future[Response]:
        if not self._request_slots.acquire(blocking=False):
            raise RequestError(f"{MAX_OPEN_REQUESTS} verification requests are already open; try again later")
        response: Future[Response] = Future()
        response.add_done_callback(lambda _: self._request_slots.release())
        return response

    def _dispatch_requests(self, now_s: float) -> None:
        for waiting in list(self._waiting):
            request = waiting.request
            sample = self._selector.claim_sample(request, waiting.requested_at_s, now_s)
            if sample is None and now_s < waiting.requested_at_s + request.wait_s:
                continue
            self._waiting.remove(waiting)
            passage_id = sample.source if sample else None
            reason = None if sample else self._explain_absence(request)
            job = partial(
                self._verify_sample, request.credential, sample, passage_id, reason, waiting.response
            )
            self._submit_job(waiting.response, job)

    def _explain_absence(self, request: VerifyRequest) -> VerificationReason | None:
        state = self._selector.state
        if not state.is_camera_up:
            return "camera_down"
        return "passage_used" if state.sample and request.id is None else None

    def _submit_job(self, response: Future[Response], job: Callable[[], None]) -> None:
        """Run `job` on the worker. If it fails or never starts, complete `response` with an error."""

        def report_failure(job_future: Future[None]) -> None:
            error = RequestError(STOPPING_MESSAGE) if job_future.cancelled() else job_future.exception()
            if error is None:
                return
            if not isinstance(error, EdgerecogError):
                log.error("verification failed", exc_info=error)
                error = RequestError("verification failed; see the gate's log")
            self._call_in_main_loop(partial(response.set_result, ErrorResponse(error=str(error))))

        try:
            self._worker.submit(job).add_done_callback(report_failure)
        except RuntimeError:  # `close` has shut the worker down.
            response.set_result(ErrorResponse(error=STOPPING_MESSAGE))

    def _verify_sample(
        self,
        credential: str | int,
        sample: VehicleSample | None,
        passage_id: str | None,
        absence_reason: VerificationReason | None,
        response: Future[Response],
    ) -> None:
        verifier = Verifier(self.store, self.settings.enroll_on_first_use)
        verification = verifier.verify_sample(credential, sample, absence_reason)
        self._call_in_main_loop(lambda: response.set_result(self._publish_result(verification, passage_id)))
        _run_logged(verification.update_store)

    def _change_record(self, request: ApproveRequest | EraseRequest, response: Future[Response]) -> None:
        record = self.store.get_record(request.credential, request.record_id)
        vehicle_count = 0
        if isinstance(request, ApproveRequest):
            vehicle_count = self.store.approve_refusal(record.id, request.verification_id)
        else:
            self.store.erase_record(record.id)
        log.info("credential record %s was changed by request; it has %d vehicles", record.id, vehicle_count)
        self._call_in_main_loop(partial(response.set_result, ChangeResponse(vehicles=vehicle_count)))

    def _delete_expired(self) -> None:
        if self.store.delete_expired(self.settings.keep_days) == MAX_DELETIONS:
            self._next_expiry_at_s = 0.0

    def _call_in_main_loop(self, task: Callable[[], None]) -> None:
        self._main_loop_tasks.put(task)
        os.eventfd_write(self._wakeup_fd, 1)

    def _run_main_loop_tasks(self) -> None:
        try:
            task_count = os.eventfd_read(self._wakeup_fd)
        except BlockingIOError:
            return
        for _ in range(task_count):
            self._main_loop_tasks.get_nowait()()


def _run_logged(job: Callable[[], None]) -> None:
    """Run a job for which no client waits, and log its failure."""
    try:
        job()
    except EdgerecogError as error:
        log.error("%s", error)
    except Exception:
        log.exception("updating the credential store failed")
