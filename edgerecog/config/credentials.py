"""Read secrets that systemd passes with LoadCredential."""

import os
from pathlib import Path

from edgerecog.errors import SettingsError


def read_credential(name: str) -> str | None:
    """Return the credential `name` without trailing newlines, or None if it was not passed.

    Raises `SettingsError` if the file is unreadable or is not UTF-8.
    """
    directory = os.environ.get("CREDENTIALS_DIRECTORY")
    if not directory:
        return None
    path = Path(directory, name)
    try:
        return path.read_text("utf-8-sig").rstrip("\n")
    except FileNotFoundError:
        return None
    except (OSError, UnicodeDecodeError):
        raise SettingsError(f"{path}: a password must be readable UTF-8 text") from None
