"""The `edgerecog webhook` command."""

import logging
from pathlib import Path
from typing import Any, TextIO

import click

from edgerecog.cli import bridges
from edgerecog.config.paths import get_state_directory
from edgerecog.errors import SettingsError
from edgerecog.events.webhook.bridge import WebhookBridge
from edgerecog.events.webhook.receiver import Receiver
from edgerecog.events.webhook.signature import generate_secret, parse_secret
from edgerecog.files import read_optional_file, write_state_file

log = logging.getLogger(__name__)

SECRET_NAME = "webhook-secret"  # Of the systemd credential, and of the generated file.


@click.command(
    epilog="""\b
Examples:
  edgerecog webhook --url http://127.0.0.1:8000/vehicles
  edgerecog webhook --url https://parking.example/hook --secret-file secret.txt --pictures
  edgerecog webhook --config /etc/edgerecog/gate.toml"""
)
@click.option("--url", metavar="URL", help="The http:// or https:// URL to post to.")
@click.option(
    "--secret-file",
    type=bridges.SECRET_FILE,
    help="A file with the signing secret. [default: one that is generated in the state directory]",
)
@bridges.add_bridge_options
def webhook(secret_file: TextIO | None, **arguments: Any) -> None:
    """Post a gate's events to a URL, in order and signed.

    ENDPOINT is the gate's event endpoint, and defaults to the one in the settings. After an outage of the
    receiver or of the bridge, missed events are read from the gate's journal.
    """
    settings = bridges.load_bridge_settings("webhook", arguments, "url")
    table = settings.webhook
    if not table.url:
        raise SettingsError("no webhook is configured; pass --url, or set 'url' in [webhook]")
    secret = bridges.read_secret(secret_file, table.secret, SECRET_NAME)
    if secret is None:
        secret = _load_generated_secret(get_state_directory(settings) / SECRET_NAME)
    receiver = Receiver(table.url, parse_secret(secret), table.ca, table.authorization)
    log.info("posting to %s%s", receiver, "" if receiver.is_encrypted else ", without encryption")

    # A settings file's checkpoint does not depend on its URL, so a corrected URL gets the queued events.
    destination = arguments["url"] or str(arguments["config"].resolve())
    checkpoint_path = bridges.get_checkpoint_path(settings, "webhook", destination)
    with bridges.open_feed(settings, table.topics, checkpoint_path, table.client_key, arguments) as feed:
        WebhookBridge(feed, receiver, table.pictures).run()


def _load_generated_secret(path: Path) -> str:
    """Return the secret in `path`, which is generated on first use."""
    content = read_optional_file(path)
    if content is None:
        content = f"{generate_secret()}\n".encode()
        write_state_file(path, content)
    log.info("signing with the secret in %s", path)
    return content.decode("utf-8-sig", errors="replace")
