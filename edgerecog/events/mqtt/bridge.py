"""Forward a gate's events to an MQTT broker, at least once and in order."""

import logging
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from edgerecog.errors import BrokerRefusalError, DeliveryError
from edgerecog.events.bridge import Bridge, UncommittedMessage, mark_replayed
from edgerecog.events.feed import POLL_INTERVAL_S, EventFeed, TopicMessage
from edgerecog.events.mqtt.broker import Broker, Connection
from edgerecog.events.mqtt.client_id import load_client_id
from edgerecog.events.mqtt.discovery import build_discovery_messages
from edgerecog.events.mqtt.topics import GAP_SUBTOPICS, get_last_seen_subtopic, sanitize_topic_level
from edgerecog.events.schema import Event, Gap, JournalledEvent, StatusEvent, Topic, VehicleEvent

log = logging.getLogger(__name__)

RECONNECT_DELAY_S = 1.0
HEARTBEAT_TIMEOUT_S = 15.0  # After three missed heartbeats, the gate's availability is "offline".
RESEND_DELAY_S = 5.0  # After an outage, this lets the broker's other clients reconnect before the resend.


@dataclass(frozen=True, slots=True)
class MqttOptions:
    """What a bridge publishes, and where.

    Attributes:
        discovery_prefix: Home Assistant's prefix. None disables discovery.
        seed_path: The file with the random seed of the client ID.
        picture_expiry_s: How long the broker retains the last picture. None disables pictures.
    """

    topic_prefix: str
    discovery_prefix: str | None
    seed_path: Path
    picture_expiry_s: int | None


class MqttBridge(Bridge):
    """Publish the messages of `feed`, and the gate's retained state, under `options.topic_prefix`/GATE.

    `run` raises `BrokerRefusalError` if the broker refuses the bridge before the first successful delivery.
    Every other broker failure is retried.
    """

    # A broker acknowledges a message before it has stored or forwarded it. A message therefore stays
    # uncommitted for this long, and is sent again if the connection fails in that time.
    COMMIT_DELAY_S = 120.0

    def __init__(self, feed: EventFeed, broker: Broker, options: MqttOptions) -> None:
        super().__init__(feed)
        self._broker = broker
        self._options = options
        self._discovery_prefix = options.discovery_prefix

        self._gate_name: str | None = None
        self._status: StatusEvent | None = None
        self._last_received_at_s = time.monotonic()
        self._last_events: dict[str, JournalledEvent] = {}  # By retained subtopic.
        self._particular_labels: dict[str, str] = {}  # By retained subtopic.
        self._restored_topics: set[Topic] = set()

        self._connection: Connection | None = None
        self._has_connected = False
        self._retained_values: dict[str, object] = {}  # As last published, by topic.
        self._is_discovery_current = False

    @property
    def _root_topic(self) -> str:
        return f"{self._options.topic_prefix}/{sanitize_topic_level(self._gate_name or '')}"

    def _handle_message(self, topic: Topic, message: Event | Gap) -> None:
        self._last_received_at_s = time.monotonic()
        # Only a status event renames the gate, because a replayed event may carry an earlier name.
        is_renamed = isinstance(message, StatusEvent) and message.gate != self._gate_name
        if self._gate_name is None or is_renamed:
            self._disconnect()
            self._gate_name = message.gate

        if isinstance(message, StatusEvent):
            if topic == "vehicle":
                self._status = message
            if topic not in self._restored_topics:  # The broker may have lost its retained messages.
                self._restored_topics.add(topic)
                for event in self._feed.fetch_recent_events(topic, message):
                    self._record_event(topic, event)
        elif not isinstance(message, Gap):
            self._record_event(topic, message)
        super()._handle_message(topic, message)

    def _record_event(self, topic: Topic, event: JournalledEvent) -> None:
        # The broker sends a retained event to each new subscriber, which must not treat it as live.
        event = replace(event, replayed=True)
        self._last_events[f"last_{topic}"] = event
        if isinstance(event, VehicleEvent) and event.particular and event.label:
            subtopic = get_last_seen_subtopic(event.label)
            self._last_events[subtopic] = event
            if self._particular_labels.get(subtopic) != event.label:
                self._particular_labels[subtopic] = event.label
                self._is_discovery_current = False

    def _send_message(self, item: TopicMessage) -> None:
        connection = self._synchronize_state()
        if not self._feed.has_backlog:
            self._publish_picture(connection)  # An automation that the event triggers finds its picture.
        self._publish_message(connection, self._mark_if_delayed(item))

    def _prepare_retry(self, error: DeliveryError, failure_count: int) -> float:
        if isinstance(error, BrokerRefusalError) and not self._has_connected:
            raise error
        self._disconnect()
        return RECONNECT_DELAY_S

    def _run_maintenance(self) -> None:
        if self._gate_name is not None:
            self._call_with_retries(lambda: self._publish_picture(self._synchronize_state()))
            self._has_connected = True
            super()._run_maintenance()

    def _close(self) -> None:
        if self._connection:
            super()._close()
            self._connection.close()

    def _synchronize_state(self) -> Connection:
        """Return a live connection on which the discovery messages and the retained state are current."""
        connection = self._connection or self._connect()
        connection.run_network_loop()
        if not self._publish_discovery(connection):
            self._disconnect()
            return self._synchronize_state()
        self._publish_retained_state(connection)
        return connection

    def _connect(self) -> Connection:
        """Connect, publish the discovery messages and the retained state, and resend uncommitted messages."""
        # With a stable client ID, the broker sends a half-open connection's will before this one's "online".
        client_id = load_client_id(self._options.seed_path, self._root_topic)
        connection = Connection(self._broker, client_id, f"{self._root_topic}/availability", b"offline")
        self._retained_values.clear()
        self._is_discovery_current = False
        if not self._publish_discovery(connection):
            connection.close()
            return self._connect()
        log.info("connected to %s; publishing under %s", self._broker, self._root_topic)
        self._publish_retained_state(connection)

        resend_at_s = time.monotonic() + (RESEND_DELAY_S if self._last_error else 0)
        while time.monotonic() < resend_at_s:
            connection.run_network_loop(POLL_INTERVAL_S)
        items = [uncommitted.item for uncommitted in self._uncommitted]
        for item in items:
            self._publish_message(connection, mark_replayed(item))
        self._uncommitted = deque(UncommittedMessage(time.monotonic(), item) for item in items)
        self._connection = connection
        return connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _publish_discovery(self, connection: Connection) -> bool:
        """Publish the new or changed entities. If the broker refuses, disable discovery and return False.

        The caller must then reconnect, because some brokers close the connection after a refusal.
        """
        if self._is_discovery_current or not self._discovery_prefix or self._gate_name is None:
            return True
        entities = build_discovery_messages(
            self._discovery_prefix,
            self._gate_name,
            self._root_topic,
            has_pictures=self._options.picture_expiry_s is not None,
            particular_labels=self._particular_labels.values(),
        )
        try:
            for topic, entity in entities.items():
                self._publish_if_changed(connection, topic, entity, entity)
        except BrokerRefusalError as error:
            log.warning(
                "%s; Home Assistant will not find this gate. Allow the topic, then restart the bridge", error
            )
            self._discovery_prefix = None
            return False
        self._is_discovery_current = True
        return True

    def _publish_retained_state(self, connection: Connection) -> None:
        """Publish the availability, the status and the last events, each only if it has changed.

        Retaining every heartbeat would wear out the broker's disk.
        """
        root_topic = self._root_topic
        has_heartbeat = time.monotonic() - self._last_received_at_s < HEARTBEAT_TIMEOUT_S
        # During a backlog the bridge has not been reading, so missing heartbeats are inconclusive.
        availability = b"online" if has_heartbeat or self._feed.has_backlog else b"offline"
        self._publish_if_changed(
            connection, f"{root_topic}/availability", availability, msgspec.Raw(availability)
        )
        if self._status:
            stable_status = replace(self._status, time="", lag_s=0.0)
            self._publish_if_changed(connection, f"{root_topic}/status", stable_status, self._status)
        for subtopic, event in self._last_events.items():
            self._publish_if_changed(connection, f"{root_topic}/{subtopic}", event.event_id, event)

    def _publish_picture(self, connection: Connection) -> None:
        """Retain the last vehicle's JPEG. If it has none, delete the retained one, which shows another."""
        event = self._last_events.get("last_vehicle")
        topic = f"{self._root_topic}/picture"
        expiry_s = self._options.picture_expiry_s
        if expiry_s is None or not isinstance(event, VehicleEvent):
            return
        if self._retained_values.get(topic) != event.id:
            jpeg = self._feed.fetch_picture(event) or b""
            connection.publish(topic, jpeg, retain=True, expiry_s=expiry_s)
            self._retained_values[topic] = event.id

    def _publish_if_changed(self, connection: Connection, topic: str, key: object, payload: object) -> None:
        """Retain `payload` as JSON, unless `key` is the same as at the last call for `topic`."""
        if self._retained_values.get(topic) != key:
            connection.publish(topic, msgspec.json.encode(payload), retain=True)
            self._retained_values[topic] = key

    def _publish_message(self, connection: Connection, item: TopicMessage) -> None:
        subtopic = GAP_SUBTOPICS[item.topic] if isinstance(item.message, Gap) else item.topic
        connection.publish(f"{self._root_topic}/{subtopic}", msgspec.json.encode(item.message))
