"""Default values that the settings share with the components they configure."""

DEFAULT_PUBLISH_ENDPOINT = "tcp://127.0.0.1:5556"
DEFAULT_MAX_EVENTS = 100_000  # Seven weeks of 2,000 passages a day, in about 56 MB.

DEFAULT_MQTT_TOPIC = "edgerecog"
DEFAULT_DISCOVERY_PREFIX = "homeassistant"

DEFAULT_DEADLINE_S = 3.0  # About the longest delay that a driver accepts at a barrier.

DEFAULT_CREDENTIAL_KEEP_DAYS = 365.0

DEFAULT_FALSE_ACCEPT_RATE = 0.01
DEFAULT_SHUTTER_MS = 7.0  # The Pi camera's longest exposure; docs/placement.md derives it.
