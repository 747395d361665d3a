"""Options for scanning recordings, which `search` and `gallery discover` share."""

from pathlib import Path

import click

from edgerecog.config.loader import load_settings
from edgerecog.footage.recordings import ScanOptions
from edgerecog.pipeline.lane import build_lane
from edgerecog.service.factories import build_geometry

no_cache = click.option(
    "--no-cache", is_flag=True, help="Neither read nor write the cache of scanned recordings."
)


def load_scan_options(config: Path | None, no_cache: bool) -> ScanOptions:
    """Return the rotation, aspect ratio and lane of the settings file `config`, or else the defaults."""
    settings = load_settings(config, {})
    return ScanOptions(build_geometry(settings.camera), build_lane(settings.passages.lane), not no_cache)
