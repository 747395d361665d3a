"""The `edgerecog keys` command."""

from pathlib import Path

import click

from edgerecog.events.keys import create_key_files


@click.command(epilog="Example: edgerecog keys gate office")
@click.argument("names", metavar="NAME...", nargs=-1, required=True, type=click.Path(path_type=Path))
def keys(names: tuple[Path, ...]) -> None:
    """Create CURVE key pairs: one for the gate, and one for each client on another machine."""
    for name in names:
        public_path, secret_path = create_key_files(name)
        click.echo(f"{public_path}: public key; copy it to the other machine")
        click.echo(f"{secret_path}: secret key; keep it only on the machine that uses it")
