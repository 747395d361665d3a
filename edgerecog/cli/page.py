"""The `edgerecog page` command."""

import sys
from pathlib import Path

import click
import segno

from edgerecog.cli import options
from edgerecog.config.loader import load_settings
from edgerecog.config.paths import get_state_directory
from edgerecog.config.token import create_token, read_token
from edgerecog.errors import SettingsError
from edgerecog.web.address import parse_address


@click.command(
    epilog="""\b
Examples:
  sudo edgerecog page --config /etc/edgerecog/gate.toml
  edgerecog page --web 127.0.0.1:8080"""
)
@options.config
@options.state
@options.web
@click.option("--new-token", is_flag=True, help="Replace the token, which invalidates every earlier link.")
def page(config: Path | None, state: Path | None, web: str | None, new_token: bool) -> None:
    """Print the link that opens the set-up page, and a QR code of it for a phone."""
    settings = load_settings(config, {"state": state, "web.listen": web})
    if not settings.web.listen:
        raise SettingsError("the page is off; pass the same --config or --web as to 'edgerecog run'")
    address = parse_address(settings.web.listen)
    state_directory = get_state_directory(settings)
    token = read_token(state_directory)
    if not token:
        raise SettingsError(
            f"state directory {state_directory} has no token yet; "
            "start the gate with its page on, then try again"
        )
    if new_token:
        token = create_token(state_directory)
    link = f"{address.url}#token={token}"
    if sys.stdout.isatty() and not address.ip.is_loopback:
        segno.make(link).terminal(compact=True)
    click.echo(link)
