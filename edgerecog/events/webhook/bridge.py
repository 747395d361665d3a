"""Post a gate's events to an HTTP endpoint, at least once and in order."""

import base64
import logging
import random
from http import HTTPStatus

import msgspec

from edgerecog.errors import DeliveryError, WebhookError
from edgerecog.events.bridge import Bridge
from edgerecog.events.feed import EventFeed, TopicMessage
from edgerecog.events.schema import Gap, VehicleEvent
from edgerecog.events.webhook.receiver import Receiver

log = logging.getLogger(__name__)

MIN_RETRY_DELAY_S = 0.25
MAX_RETRY_DELAY_S = 60.0
MAX_RETRY_AFTER_S = 3600.0  # The limit of a delay that the receiver requests.
MAX_DOUBLING_COUNT = 16  # Keeps the power finite in an outage of any length.


def compute_retry_delay(failure_count: int, retry_after_s: float = 0.0) -> float:
    """Return an exponential back-off in seconds, with up to 25% of jitter, and at least `retry_after_s`."""
    doubling_count = min(failure_count - 1, MAX_DOUBLING_COUNT)
    backoff_s = min(MIN_RETRY_DELAY_S * 2**doubling_count, MAX_RETRY_DELAY_S)
    return max(backoff_s * random.uniform(0.75, 1), min(retry_after_s, MAX_RETRY_AFTER_S))


class WebhookBridge(Bridge):
    """Post each event and gap of `feed` to `receiver`. With `has_pictures`, a vehicle's JPEG is included."""

    def __init__(self, feed: EventFeed, receiver: Receiver, has_pictures: bool) -> None:
        super().__init__(feed)
        self._receiver = receiver
        self._has_pictures = has_pictures

    def _send_message(self, item: TopicMessage) -> None:
        jpeg = None
        if self._has_pictures and isinstance(item.message, VehicleEvent):
            jpeg = self._feed.fetch_picture(item.message)
        try:
            self._post_message(item, jpeg)
        except WebhookError as error:
            if jpeg is None or error.status != HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                raise
            log.warning("%s; sending the event without its picture of %d bytes", error, len(jpeg))
            self._post_message(item, None)

    def _post_message(self, item: TopicMessage, jpeg: bytes | None) -> None:
        message = self._mark_if_delayed(item).message
        payload = msgspec.to_builtins(message)
        if isinstance(message, Gap):
            payload["topic"] = item.topic
            message_id = f"gap_{message.journal}_{message.first}_{message.last}"
        else:
            message_id = message.event_id
        if jpeg is not None:
            payload["picture_base64"] = base64.b64encode(jpeg).decode()
        self._receiver.post_body(message_id, msgspec.json.encode(payload))

    def _prepare_retry(self, error: DeliveryError, failure_count: int) -> float:
        retry_after_s = error.retry_after_s if isinstance(error, WebhookError) else 0.0
        return compute_retry_delay(failure_count, retry_after_s)
