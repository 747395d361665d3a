"""The list of makes and models that names are suggested and completed from, with the user's additions."""

import codecs
import os
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from edgerecog.config.paths import SERVICE_SETTINGS_DIRECTORY
from edgerecog.errors import GalleryError, SettingsError
from edgerecog.gallery.model import validate_label
from edgerecog.labels import unify_spellings

NAMES_FILE_NAME = "model-names.txt"
MAX_NAMES_FILE_BYTES = 1 << 20  # About 50,000 names.


def load_model_names(extra_paths: Sequence[Path] = ()) -> list[str]:
    """Return the distinct names of `extra_paths`, the user's list, the system's list and the shipped one.

    Of equivalent spellings, the first in that order is returned. Raises `SettingsError` for an invalid file.
    """
    config_directory = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))  # noqa: PTH111
    optional_paths = (
        config_directory / "edgerecog" / NAMES_FILE_NAME,
        SERVICE_SETTINGS_DIRECTORY / NAMES_FILE_NAME,
    )
    # Unlike Path.exists, os.path.exists is false where the service's sandbox denies access.
    paths = [*extra_paths, *filter(os.path.exists, optional_paths)]
    names = [name for path in paths for name in _read_names_file(path)]
    shipped_text = (resources.files("edgerecog") / NAMES_FILE_NAME).read_text(encoding="utf-8")
    names += _parse_names(shipped_text, NAMES_FILE_NAME)
    return list(dict.fromkeys(unify_spellings(names).values()))


def _read_names_file(path: Path) -> list[str]:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_NAMES_FILE_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from error
    if len(content) > MAX_NAMES_FILE_BYTES:
        raise SettingsError(f"{path}: a list of names is limited to {MAX_NAMES_FILE_BYTES} bytes")
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return _parse_names(content.decode("utf-16" if is_utf16 else "utf-8-sig"), str(path))
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path}: byte {error.start} is not valid Unicode; save it as UTF-8") from error


def _parse_names(text: str, file_name: str) -> list[str]:
    """Return the name on each line of `text` that is neither blank nor a comment."""
    names = []
    for line_number, line in enumerate(text.splitlines(), 1):
        name = " ".join(line.split())
        if name and not name.startswith("#"):
            try:
                names.append(validate_label(name))
            except GalleryError as error:
                raise SettingsError(f"{file_name}, line {line_number}: {error}") from error
    return names
