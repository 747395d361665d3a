"""Read and validate the TOML settings file."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from edgerecog.config.paths import SERVICE_SETTINGS_DIRECTORY, SERVICE_STATE_DIRECTORY
from edgerecog.config.settings import Settings, SettingsTable
from edgerecog.errors import SettingsError

MAX_FILE_BYTES = 1 << 20
MIN_SUGGESTION_SIMILARITY = 0.6  # The difflib ratio from which a known key is suggested for an unknown one.

# The gate name is a path component of the default state directory.
_GATE_NAME_PATTERN = re.compile(r"\w[^/\0-\37]{0,63}")
_VALIDATION_ERROR_PATTERN = re.compile(
    r"Expected (?P<expected>.*) - at `\$\.(?:(?P<table>\w+)\.)?(?P<name>\w+).*`"
)
_TYPE_DESCRIPTIONS = {
    "str": "a quoted string",
    "int": "an integer",
    "float": "a number",
    "array": "a list",
    "bool": "true or false",
}


class _Key(NamedTuple):
    table: str  # Empty for a top-level key.
    name: str

    def __str__(self) -> str:
        return f"'{self.name}' in [{self.table}]" if self.table else f"'{self.name}'"


def load_settings(path: Path | None, overrides: dict[str, object] | None = None) -> Settings:
    """Return the settings of the file at `path` (or the defaults), with `overrides` applied.

    `overrides` has dotted keys such as "camera.source"; a value of None is ignored. Paths in the file are
    relative to its directory. Raises `SettingsError`, which names the invalid key.
    """
    document = _read_toml(path) if path else {}
    base_directory = path.parent if path else Path()
    try:
        _validate_keys(document, Settings, table_name="")
        _apply_overrides(document, overrides or {})
        if path and _is_service_file_outside_systemd(path):
            # A command that is run from a shell must use the same state directory as the service.
            document.setdefault("state", SERVICE_STATE_DIRECTORY / path.stem)
        settings = msgspec.convert(
            document, Settings, dec_hook=lambda _, value: _decode_path(base_directory, value)
        )
        _validate_gate_name(settings.gate)
    except ValueError as error:
        message = _format_validation_error(error)
        raise SettingsError(f"{path}: {message}" if path else message) from None
    return settings


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise SettingsError(f"{path}: larger than 1 MB, the limit for a settings file")
        return tomllib.loads(content.decode(json.detect_encoding(content)))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise SettingsError(f"{path}: not UTF-8 text; save it again with the encoding UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(
            f"{path}: {error}; a string needs straight quotes, and 'single' quotes if it contains a backslash"
        ) from None


def _apply_overrides(document: dict[str, Any], overrides: dict[str, object]) -> None:
    for dotted_key, value in overrides.items():
        if value is None:
            continue
        table_name, _, name = dotted_key.rpartition(".")
        table = document.setdefault(table_name, {}) if table_name else document
        table[name] = value


def _is_service_file_outside_systemd(path: Path) -> bool:
    return path.absolute().parent == SERVICE_SETTINGS_DIRECTORY and "STATE_DIRECTORY" not in os.environ


def _decode_path(base_directory: Path, value: object) -> Path:
    """Convert a string from the file to a path. A `Path` comes from the command line, and is unchanged."""
    if isinstance(value, Path):
        return value
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("Expected a file path in quotes")
    # Unlike os.path.expanduser, Path.expanduser raises for an unknown user.
    return base_directory / os.path.expanduser(value)  # noqa: PTH111


def _validate_gate_name(name: str) -> None:
    if not _GATE_NAME_PATTERN.fullmatch(name):
        raise ValueError(
            "'gate' must start with a letter or digit, and have at most 64 characters and no /; "
            f"got {name[:80]!r}"
        )


def _validate_keys(table: dict[str, Any], schema: type[SettingsTable], table_name: str) -> None:
    """Raise `ValueError` if `table`, or a table nested in it, has a key that `schema` does not define."""
    for name, value in table.items():
        if name not in schema.__struct_fields__:
            key = _Key(table_name, name)
            raise ValueError(f"unknown key {key}; {_suggest_key(key)}")
        field_type = schema.__annotations__[name]
        if isinstance(field_type, type) and issubclass(field_type, SettingsTable):
            if not isinstance(value, dict):
                raise ValueError(f"'{name}' is a table; write [{name}] on its own line, and its keys below")
            _validate_keys(value, field_type, name)


def _list_known_keys() -> list[_Key]:
    keys = [_Key("", name) for name in Settings.__struct_fields__]
    for table_name, field_type in Settings.__annotations__.items():
        keys += [_Key(table_name, name) for name in getattr(field_type, "__struct_fields__", ())]
    return keys


def _suggest_key(unknown_key: _Key) -> str:
    """Return a hint that names the most similar known key, or lists the table's keys if none is similar."""
    import difflib

    def compute_similarity(key: _Key) -> float:
        return difflib.SequenceMatcher(None, unknown_key.name.lower(), key.name).ratio()

    known_keys = _list_known_keys()
    best_key = max(known_keys, key=lambda key: (compute_similarity(key), key.table == unknown_key.table))
    if compute_similarity(best_key) < MIN_SUGGESTION_SIMILARITY:
        return "the keys here are " + ", ".join(
            key.name for key in known_keys if key.table == unknown_key.table
        )
    if best_key.table == unknown_key.table:
        return f"did you mean '{best_key.name}'?"
    if best_key.table:
        return f"did you mean {best_key}?"
    return f"did you mean {best_key}, above the first table?"


def _format_validation_error(error: ValueError) -> str:
    """Restate a msgspec error such as "Expected `int` >= 1 - at `$.events.keep`" in terms of TOML.

    The message omits the invalid value, which may be a password.
    """
    match = _VALIDATION_ERROR_PATTERN.fullmatch(str(error))
    if not match:
        return str(error)
    expected = re.sub(
        r"`([\w |]+?)(?: \| null)?`",
        lambda types: " or ".join(_TYPE_DESCRIPTIONS.get(name, name) for name in types[1].split(" | ")),
        match["expected"],
    )
    key = _Key(match["table"] or "", match["name"])
    if key.name == "lane":
        return f"{key} must be {expected}; corners are [x, y] in fractions of the image, from 0 to 1"
    return f"{key} must be {expected}"
