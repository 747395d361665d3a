"""The delivery loop that the MQTT and webhook bridges share: at least once, and in order for each topic."""

import logging
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import ClassVar, NamedTuple, NoReturn

from msgspec.structs import replace

from edgerecog.errors import DeliveryError
from edgerecog.events.feed import POLL_INTERVAL_S, EventFeed, TopicMessage
from edgerecog.events.schema import Event, Gap, StatusEvent, Topic

log = logging.getLogger(__name__)

MAX_UNCOMMITTED_MESSAGES = 10_000  # At this count the older half is committed early.


class UncommittedMessage(NamedTuple):
    """A message that was acknowledged, and that a restarted bridge would send again."""

    acknowledged_at_s: float  # Monotonic clock.
    item: TopicMessage


def mark_replayed(item: TopicMessage) -> TopicMessage:
    """Return `item` with `replayed` set on its event. A gap is returned unchanged."""
    if isinstance(item.message, Gap):
        return item
    return TopicMessage(item.topic, replace(item.message, replayed=True))


class Bridge(ABC):
    """Send each message of `feed` until its destination acknowledges it, then advance the checkpoint."""

    COMMIT_DELAY_S: ClassVar[float] = 0.0  # From an acknowledgment until the checkpoint may pass the message.

    def __init__(self, feed: EventFeed) -> None:
        self._feed = feed
        self._uncommitted: deque[UncommittedMessage] = deque()
        self._last_error: str | None = None  # None unless the latest attempt failed.
        self._next_maintenance_at_s = 0.0

    def run(self) -> NoReturn:
        """Forward messages until interrupted."""
        try:
            while True:
                for topic, message in self._feed.read_messages():
                    self._handle_message(topic, message)
                    self._run_maintenance_if_due()
                self._run_maintenance_if_due()
        finally:
            self._close()

    @abstractmethod
    def _send_message(self, item: TopicMessage) -> None:
        """Make one attempt, and block until it is acknowledged. Raises `DeliveryError`."""

    @abstractmethod
    def _prepare_retry(self, error: DeliveryError, failure_count: int) -> float:
        """Return the seconds to wait after `failure_count` consecutive failures, or raise to end `run`."""

    def _handle_message(self, topic: Topic, message: Event | Gap) -> None:
        if isinstance(message, StatusEvent):
            return
        if isinstance(message, Gap):
            log.warning("%s events %d to %d are not in the journal", topic, message.first, message.last)
        item = TopicMessage(topic, message)
        self._call_with_retries(partial(self._send_message, item))
        self._uncommitted.append(UncommittedMessage(time.monotonic(), item))
        if len(self._uncommitted) >= MAX_UNCOMMITTED_MESSAGES:
            self._commit_checkpoints(self._uncommitted[MAX_UNCOMMITTED_MESSAGES // 2].acknowledged_at_s)

    def _mark_if_delayed(self, item: TopicMessage) -> TopicMessage:
        """Set `replayed` during a backlog. Call it after any slow step, directly before sending."""
        return mark_replayed(item) if self._feed.has_backlog else item

    def _call_with_retries(self, send: Callable[[], None]) -> None:
        failure_count = 0
        while True:
            try:
                send()
            except DeliveryError as error:
                failure_count += 1
                delay_s = self._prepare_retry(error, failure_count)
                if str(error) != self._last_error:
                    log.warning("%s; retrying, and no event is dropped meanwhile", error)
                self._last_error = str(error)
                time.sleep(delay_s)
                self._feed.mark_backlog()
            else:
                if failure_count:
                    log.info("delivery has resumed after %d failed attempts", failure_count)
                self._last_error = None
                return

    def _run_maintenance_if_due(self) -> None:
        """Limit the rate of maintenance, so that a backlog does not cost a disk write for each event."""
        if time.monotonic() >= self._next_maintenance_at_s:
            self._run_maintenance()
            self._next_maintenance_at_s = time.monotonic() + POLL_INTERVAL_S

    def _run_maintenance(self) -> None:
        self._commit_checkpoints(time.monotonic() - self.COMMIT_DELAY_S)

    def _close(self) -> None:
        self._commit_checkpoints(time.monotonic())

    def _commit_checkpoints(self, cutoff_s: float) -> None:
        """Advance the checkpoints past each message acknowledged by `cutoff_s` (monotonic clock)."""
        items = []
        while self._uncommitted and self._uncommitted[0].acknowledged_at_s <= cutoff_s:
            items.append(self._uncommitted.popleft().item)
        self._feed.commit_messages(items)
