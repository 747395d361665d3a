"""The options and the set-up that the `mqtt` and `webhook` commands share."""

import contextlib
import hashlib
import logging
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import click

from edgerecog.cli import options
from edgerecog.config.credentials import read_credential
from edgerecog.config.loader import load_settings
from edgerecog.config.paths import get_state_directory
from edgerecog.config.settings import Settings
from edgerecog.errors import SettingsError
from edgerecog.events.checkpoint import Checkpoint, JournalOffset
from edgerecog.events.feed import EventFeed, TopicReader
from edgerecog.events.schema import JournalledEvent, Topic
from edgerecog.events.subscriber import Subscriber

log = logging.getLogger(__name__)

SECRET_FILE = click.File(encoding="utf-8-sig")


def add_bridge_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add ENDPOINT, and the options of every bridge, to a click command."""
    for option in (
        click.option("--gate-key", type=options.FILE, help="The gate's .key file, for CURVE."),
        click.option(
            "--key", "client_key", type=options.FILE, help="This client's .key_secret file, for CURVE."
        ),
        click.option(
            "--since",
            type=click.IntRange(min=0),
            metavar="SEQ",
            help="Send the vehicle events after this one. With 0, also send every verification.",
        ),
        click.option("--pictures/--no-pictures", default=None, help="Also send each vehicle's picture."),
        click.option("--ca", type=options.FILE, help="The server's CA certificate, if the CA is private."),
        options.state,
        options.config,
        click.argument("endpoint", required=False),
    ):
        command = option(command)
    return command


def load_bridge_settings(table_name: str, arguments: dict[str, Any], *key_names: str) -> Settings:
    """Load the settings. The shared options, and those in `key_names`, override keys of [`table_name`]."""
    overrides = {"state": arguments["state"], "events.publish": arguments["endpoint"]}
    for name in ("ca", "pictures", "client_key", *key_names):
        overrides[f"{table_name}.{name}"] = arguments[name]
    settings = load_settings(arguments["config"], overrides)
    if settings.events.key and not getattr(settings, table_name).client_key:
        raise SettingsError(
            f"this gate uses CURVE; set 'client_key' in [{table_name}] to the .key_secret file of a listed "
            "client"
        )
    return settings


def read_secret(file: TextIO | None, setting: str | None, credential_name: str) -> str | None:
    """Return the secret from `file`, the settings or the systemd credential, in that order."""
    if file is None:
        return read_credential(credential_name) if setting is None else setting
    try:
        return file.read().rstrip("\r\n")
    except UnicodeDecodeError:
        raise SettingsError(f"{file.name}: not UTF-8 text; save it again with the encoding UTF-8") from None


def get_checkpoint_path(settings: Settings, bridge_name: str, destination: str) -> Path:
    """Return the path of the vehicle checkpoint. Each pair of a gate and a `destination` has its own."""
    route_hash = hashlib.sha256(f"{settings.events.publish} {destination}".encode()).hexdigest()[:12]
    return get_state_directory(settings) / f"{bridge_name}-{route_hash}.json"


@contextlib.contextmanager
def open_feed(
    settings: Settings,
    topics: Iterable[Topic],
    checkpoint_path: Path,
    client_key: Path | None,
    arguments: dict[str, Any],
) -> Iterator[EventFeed]:
    """Subscribe to `topics` from their checkpoints. SIGTERM and SIGINT exit the process with status 0."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    events = settings.events
    since = arguments["since"]
    readers = {}
    for topic in dict.fromkeys(topics):
        is_vehicle_topic = topic == "vehicle"
        path = (
            checkpoint_path
            if is_vehicle_topic
            else checkpoint_path.with_name(f"{topic}-{checkpoint_path.name}")
        )
        checkpoint = Checkpoint(path)
        if since == 0 or (since is not None and is_vehicle_topic):
            checkpoint.save(JournalOffset(None, since))
        offset = checkpoint.offset
        subscriber = Subscriber[JournalledEvent](
            _replace_wildcard_host(events.publish),
            topic=topic,
            since=offset.seq if offset else None,
            journal=offset.journal if offset else None,
            since_id=offset.id if offset else None,
            requests=events.requests and _replace_wildcard_host(events.requests),
            key=client_key,
            gate_key=arguments["gate_key"] or events.key,
        )
        readers[topic] = TopicReader(subscriber, checkpoint)
    log.info("waiting for the gate at %s", events.publish)
    with EventFeed(readers) as feed:
        try:
            yield feed
        except KeyboardInterrupt:
            # The bridge has stored its checkpoints. If the signal interrupted the creation of a socket,
            # closing its ZeroMQ context would block indefinitely.
            os._exit(0)


def _replace_wildcard_host(endpoint: str) -> str:
    """Convert an endpoint that the gate binds to one that a local client can connect to."""
    return endpoint.replace("//*:", "//127.0.0.1:")
