"""MQTT topic names."""

import re
import zlib

from edgerecog.errors import SettingsError
from edgerecog.events.schema import Topic
from edgerecog.labels import normalize_label

GAP_SUBTOPICS: dict[Topic, str] = {"vehicle": "gap", "verification": "verification_gap"}


def validate_prefix(prefix: str) -> str:
    """Return `prefix` if it is 1 to 8 topic levels without wildcards. Otherwise raise `SettingsError`."""
    if not re.fullmatch(r"[\w.-]{1,64}(/[\w.-]{1,64}){0,7}", prefix):
        raise SettingsError(
            f"invalid topic prefix {prefix[:80]!r}; use letters, digits, dots and hyphens, joined by /"
        )
    return prefix


def sanitize_topic_level(name: str) -> str:
    """Convert `name` to one topic level that is also a valid Home Assistant discovery ID.

    A name that has to be changed gets its CRC-32 as a suffix, so that different names stay different.
    """
    sanitized = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64]
    return name if name and sanitized == name else f"{sanitized}-{zlib.crc32(name.encode()):08x}"


def get_last_seen_subtopic(label: str) -> str:
    """Return the two topic levels under which the last event of a particular vehicle is retained."""
    return f"last_seen/{sanitize_topic_level(normalize_label(label))}"
