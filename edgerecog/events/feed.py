"""A bridge's input: the messages of one or more of a gate's topics, each resumed from its own checkpoint."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Self

import zmq

from edgerecog.errors import RequestError
from edgerecog.events.checkpoint import Checkpoint, JournalOffset
from edgerecog.events.schema import (
    Event,
    Gap,
    JournalledEvent,
    StatusEvent,
    Topic,
    VehicleEvent,
    get_previous_seq,
)
from edgerecog.events.subscriber import Subscriber

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.5
MAX_LIVE_DELAY_S = 2.0  # An event that may have been queued for longer is part of a backlog.


class TopicMessage(NamedTuple):
    """An event or a gap, and the topic whose journal it belongs to."""

    topic: Topic
    message: JournalledEvent | Gap


class TopicReader(NamedTuple):
    """A subscriber to one topic, and the checkpoint from which it was started."""

    subscriber: Subscriber[JournalledEvent]
    checkpoint: Checkpoint


class EventFeed:
    """Yield each topic's messages in order, and store how far they have been delivered.

    While the caller reads nothing, the gate's journals act as the queue. The feed owns the subscribers.
    """

    def __init__(self, readers: Mapping[Topic, TopicReader]) -> None:
        self._readers = readers
        self._has_backlog = False
        self._drained_at_s = time.monotonic()  # When no message was last queued.
        self._last_event_at_s = -math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for reader in self._readers.values():
            reader.subscriber.close()

    @property
    def has_backlog(self) -> bool:
        """Whether the current message may have been delayed. `POLL_INTERVAL_S` without an event clears it."""
        if time.monotonic() - self._drained_at_s > MAX_LIVE_DELAY_S:
            self._has_backlog = True
        return self._has_backlog

    def mark_backlog(self) -> None:
        """Set `has_backlog`, because a delivery has failed."""
        self._has_backlog = True

    def read_messages(self) -> Iterator[tuple[Topic, Event | Gap]]:
        """Wait up to `POLL_INTERVAL_S`, then yield each topic's next message after any that were missed."""
        sockets = [reader.subscriber.event_socket for reader in self._readers.values()]
        readable = zmq.select(sockets, [], [], 0)[0]
        if not readable:
            readable = zmq.select(sockets, [], [], POLL_INTERVAL_S)[0]
            self._drained_at_s = time.monotonic()
            if self._drained_at_s - self._last_event_at_s >= POLL_INTERVAL_S:
                self._has_backlog = False

        for topic, (subscriber, checkpoint) in self._readers.items():
            if subscriber.event_socket not in readable:
                continue
            for message in subscriber.receive_messages():
                if checkpoint.offset is None and not isinstance(message, Gap):
                    previous_seq = get_previous_seq(message)
                    checkpoint.save(JournalOffset(message.journal, previous_seq, message.previous_id))
                yield topic, message
                if not isinstance(message, StatusEvent):
                    self._last_event_at_s = time.monotonic()

    def commit_messages(self, messages: Iterable[TopicMessage]) -> None:
        """Advance each topic's checkpoint past its last message in `messages`."""
        for topic, message in dict(messages).items():
            if isinstance(message, Gap):
                offset = JournalOffset(message.journal, message.last)
            else:
                offset = JournalOffset(message.journal, message.seq, message.event_id)
            self._readers[topic].checkpoint.save(offset)

    def fetch_recent_events(self, topic: Topic, status: StatusEvent) -> list[JournalledEvent]:
        """Return the newest events of `topic` before `status`. A failed request is logged, and gives none."""
        try:
            return self._readers[topic].subscriber.fetch_recent_events(status)
        except RequestError as error:
            log.warning("cannot read the last %s events: %s", topic, error)
            return []

    def fetch_picture(self, event: VehicleEvent) -> bytes | None:
        """Return the JPEG of `event`, or None. A failed request is only logged, so it blocks no event."""
        if event.picture is None:
            return None
        try:
            return self._readers["vehicle"].subscriber.fetch_picture(event.id)
        except RequestError as error:
            log.warning("the picture of vehicle %d is skipped: %s", event.seq, error)
            return None
