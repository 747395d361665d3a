"""The schema of the settings file, with types, ranges and defaults. docs/settings.md describes each key."""

import os
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from edgerecog.config.defaults import (
    DEFAULT_CREDENTIAL_KEEP_DAYS,
    DEFAULT_DEADLINE_S,
    DEFAULT_DISCOVERY_PREFIX,
    DEFAULT_FALSE_ACCEPT_RATE,
    DEFAULT_MAX_EVENTS,
    DEFAULT_MQTT_TOPIC,
    DEFAULT_PUBLISH_ENDPOINT,
    DEFAULT_SHUTTER_MS,
)

Fraction = Annotated[float, Meta(ge=0, le=1)]
# The (x, y) vertices of a polygon, as fractions of the image's width and height.
Corners = Annotated[tuple[tuple[Fraction, Fraction], ...], Meta(min_length=3, max_length=100)]


class SettingsTable(Struct, frozen=True, kw_only=True):
    """The base class of every TOML table. A subclass's field names are the table's keys."""


class CameraSettings(SettingsTable, frozen=True):
    """[camera]: the frame source, its geometry and TLS trust, and what to request from a local camera."""

    source: str | tuple[str, ...] | None = None
    password: str | None = None
    ca: Path | None = None
    fingerprint: str | None = None
    rotation: int = 0
    aspect_ratio: str | float | None = None
    clock: str = "stream"
    hardware_decoding: bool = True
    width: Annotated[int, Meta(ge=128, le=4096, multiple_of=2)] = 1280
    height: Annotated[int, Meta(ge=96, le=2304, multiple_of=2)] = 720
    shutter_ms: Annotated[float, Meta(ge=0.1, le=66)] = DEFAULT_SHUTTER_MS
    focus_m: Annotated[float, Meta(ge=0.1)] | None = None
    sensor_mode: str | None = None

    def __repr__(self) -> str:
        return "CameraSettings(...)"  # Both `source` and `password` may contain the password.


class PassageSettings(SettingsTable, frozen=True):
    """[passages]: the region of interest, the decision deadline and the acceptance threshold."""

    lane: Corners | None = None
    deadline_s: Annotated[float, Meta(ge=0.5, le=60)] = DEFAULT_DEADLINE_S
    false_accept_rate: Annotated[float, Meta(ge=0.0001, le=0.5)] = DEFAULT_FALSE_ACCEPT_RATE


class EventSettings(SettingsTable, frozen=True):
    """[events]: the ZeroMQ endpoints, the journal and the CURVE key files. `keep` counts events."""

    publish: str = field(
        default_factory=lambda: os.environ.get("EDGERECOG_PUBLISH", DEFAULT_PUBLISH_ENDPOINT)
    )
    requests: str | None = None
    journal: Path | None = None
    keep: Annotated[int, Meta(ge=1, le=10_000_000)] = DEFAULT_MAX_EVENTS
    key: Path | None = None
    clients: tuple[Path, ...] = ()


class SnapshotSettings(SettingsTable, frozen=True):
    """[snapshots]: the output directory and the retention limits. `keep` counts files."""

    folder: Path | None = None
    keep: Annotated[int, Meta(ge=1, le=100_000)] = 1000
    keep_days: Annotated[float, Meta(gt=0, le=3650)] = 7


class WebSettings(SettingsTable, frozen=True):
    """[web]: the HTTP server for the setup page and the metrics."""

    listen: str | None = None
    page: bool = True
    api: bool | None = None  # None serves /api/v1 if the page is served.
    hosts: tuple[str, ...] = ()

    @property
    def serves_api(self) -> bool:
        """Whether /api/v1 is served."""
        return bool(self.listen) and (self.page if self.api is None else self.api)


class TeachingSettings(SettingsTable, frozen=True):
    """[teaching]: the recording of passages for on-device enrollment. `keep` counts passages."""

    keep_passages: bool | None = None  # None enables recording if the setup page is served.
    keep: Annotated[int, Meta(ge=1, le=1000)] = 200
    keep_days: Annotated[float, Meta(gt=0, le=3650)] = 7


class VerificationSettings(SettingsTable, frozen=True):
    """[verification]: who may enroll a credential's vehicle, and how long an unused credential is kept."""

    enroll_on_first_use: bool = True
    require_token: bool = False
    keep_days: Annotated[float, Meta(gt=0, le=3650)] = DEFAULT_CREDENTIAL_KEEP_DAYS


class MqttSettings(SettingsTable, frozen=True):
    """[mqtt]: the broker, TLS files and topic prefixes of the MQTT bridge."""

    broker: str | None = None
    password: str | None = None
    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None
    topic: str = DEFAULT_MQTT_TOPIC
    discovery: str = DEFAULT_DISCOVERY_PREFIX
    pictures: bool = False
    client_key: Path | None = None

    def __repr__(self) -> str:
        return "MqttSettings(...)"  # Both `broker` and `password` may contain the password.


class WebhookSettings(SettingsTable, frozen=True):
    """[webhook]: the URL, the secrets and the content of the webhook bridge's requests."""

    url: str | None = None
    secret: str | None = None
    authorization: str | None = None
    ca: Path | None = None
    topics: Annotated[tuple[Literal["vehicle", "verification"], ...], Meta(min_length=1)] = (
        "vehicle",
        "verification",
    )
    pictures: bool = False
    client_key: Path | None = None

    def __repr__(self) -> str:
        return "WebhookSettings(...)"  # `url`, `secret` and `authorization` may each contain a secret.


class Settings(SettingsTable, frozen=True):
    """The whole settings file. `gate` is the name that events carry, and `state` is the state directory."""

    gate: str = field(default_factory=lambda: os.environ.get("EDGERECOG_GATE", "gate"))
    gallery: Path | None = None
    state: Path | None = None
    camera: CameraSettings = CameraSettings()
    passages: PassageSettings = PassageSettings()
    events: EventSettings = field(default_factory=EventSettings)
    snapshots: SnapshotSettings = SnapshotSettings()
    web: WebSettings = WebSettings()
    teaching: TeachingSettings = TeachingSettings()
    verification: VerificationSettings = VerificationSettings()
    mqtt: MqttSettings = MqttSettings()
    webhook: WebhookSettings = WebhookSettings()
