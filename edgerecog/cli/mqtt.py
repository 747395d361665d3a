"""The `edgerecog mqtt` command."""

import math
from datetime import timedelta
from typing import Any, TextIO, get_args

import click

from edgerecog.cli import bridges
from edgerecog.config.settings import MqttSettings
from edgerecog.errors import SettingsError
from edgerecog.events.mqtt.bridge import MqttBridge, MqttOptions
from edgerecog.events.mqtt.broker import Broker, parse_broker
from edgerecog.events.mqtt.topics import validate_prefix
from edgerecog.events.schema import Topic

PASSWORD_CREDENTIAL = "mqtt-password"


@click.command(
    epilog="""\b
Examples:
  edgerecog mqtt --broker mqtt://localhost
  edgerecog mqtt --broker mqtts://gate@broker.example --password-file secret.txt
  edgerecog mqtt --config /etc/edgerecog/gate.toml"""
)
@click.option("--broker", metavar="URL", help="mqtt://USER@HOST:PORT, or mqtts:// for TLS.")
@click.option("--password-file", type=bridges.SECRET_FILE, help="A file with the password.")
@click.option("--topic", metavar="PREFIX", help="The prefix of every topic. [default: edgerecog]")
@bridges.add_bridge_options
def mqtt(password_file: TextIO | None, **arguments: Any) -> None:
    """Send a gate's events to an MQTT broker, and announce the gate to Home Assistant.

    ENDPOINT is the gate's event endpoint, and defaults to the one in the settings. After an outage of the
    broker or of the bridge, missed events are read from the gate's journal.
    """
    settings = bridges.load_bridge_settings("mqtt", arguments, "broker", "topic")
    broker = _build_broker(settings.mqtt, password_file)
    topic_prefix = validate_prefix(settings.mqtt.topic)
    checkpoint_path = bridges.get_checkpoint_path(settings, "mqtt", f"{broker} {topic_prefix}")
    picture_expiry_s = math.ceil(timedelta(days=settings.snapshots.keep_days).total_seconds())
    options = MqttOptions(
        topic_prefix,
        discovery_prefix=validate_prefix(settings.mqtt.discovery) if settings.mqtt.discovery else None,
        seed_path=checkpoint_path.with_suffix(".seed"),
        picture_expiry_s=picture_expiry_s if settings.mqtt.pictures else None,
    )
    client_key = settings.mqtt.client_key
    with bridges.open_feed(settings, get_args(Topic), checkpoint_path, client_key, arguments) as feed:
        MqttBridge(feed, broker, options).run()


def _build_broker(settings: MqttSettings, password_file: TextIO | None) -> Broker:
    if not settings.broker:
        raise SettingsError("no broker is configured; pass --broker, or set 'broker' in [mqtt]")
    password = bridges.read_secret(password_file, settings.password, PASSWORD_CREDENTIAL)
    return parse_broker(settings.broker, password, settings.ca, settings.certificate, settings.key)
