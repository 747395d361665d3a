"""Locations of the state directory and of the files in it."""

import os
from pathlib import Path

from edgerecog.config.settings import Settings

# These two must match the systemd units in deploy/.
SERVICE_SETTINGS_DIRECTORY = Path("/etc/edgerecog")
SERVICE_STATE_DIRECTORY = Path("/var/lib/edgerecog")

# Files in the state directory.
JOURNAL_FILE_NAME = "journal.sqlite"
PASSAGE_STORE_FILE_NAME = "passages.sqlite"
OVERLAY_FILE_NAME = "taught.gallery"


def get_journal_path(settings: Settings) -> Path:
    """Return the configured journal path, or the default one in the state directory."""
    return settings.events.journal or get_state_directory(settings) / JOURNAL_FILE_NAME


def get_state_directory(settings: Settings) -> Path:
    """Return the state directory, without creating it.

    In order of precedence it is the `state` setting, systemd's `STATE_DIRECTORY`, or `edgerecog/GATE` in the
    user's XDG state directory.
    """
    configured_directory = settings.state or os.environ.get("STATE_DIRECTORY")
    if configured_directory:
        return Path(configured_directory)
    xdg_state_directory = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return Path(xdg_state_directory, "edgerecog", settings.gate)
