"""The `edgerecog doctor` command."""

from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec

from edgerecog.cli.options import as_json
from edgerecog.cli.run import add_settings_options, collect_overrides
from edgerecog.config.loader import load_settings
from edgerecog.service.diagnostics import run_diagnostics


@click.command(epilog="Example: sudo -u edgerecog edgerecog doctor --config /etc/edgerecog/gate.toml")
@add_settings_options
@as_json
def doctor(config: Path | None, as_json: bool, **options: Any) -> None:
    """Check the kernels, settings, gallery, camera and permissions, and say how to fix each."""
    read_settings = partial(load_settings, config, collect_overrides(options))
    all_passed = True
    for diagnostic in run_diagnostics(read_settings, config):
        all_passed &= diagnostic.ok
        result = "ok" if diagnostic.ok else "FIX"
        line = f"{result:4}{diagnostic.check:13}{diagnostic.detail}"
        click.echo(msgspec.json.encode(diagnostic) if as_json else line)
    if not all_passed:
        raise SystemExit(1)
