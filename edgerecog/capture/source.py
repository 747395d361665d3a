"""Parses the `source` setting, and names a camera without its password."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

from edgerecog.config.defaults import DEFAULT_SHUTTER_MS
from edgerecog.errors import SettingsError

URL_SCHEMES = ("rtsp", "rtsps", "http", "https")
DEVICE_FPS = 15  # The pipeline never requests frames faster than this.
VIDEO_SUFFIX_PATTERN = re.compile(
    r"\.(3gp|asf|avi|dav|flv|h?26[45]|hevc|m2ts|m4v|mjpe?g|mkv|mov|mp4|mpe?g|mts|ogv|ts|webm|wmv)",
    re.IGNORECASE,
)

# The password extends to the last @, so that one typed without percent-encoding stays whole and hidden.
_URL_PATTERN = re.compile(
    r"(?P<scheme>\w+)://(?:(?P<user>[^:/]*)(?::(?P<password>.*))?@)?"
    r"(?P<host>(?:[\w.-]+|\[[\w:.%]+\])(?::(?P<port>\d{1,5}))?)(?P<path>[/?].*)?",
    re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class Geometry:
    """Corrections for what the stream's own metadata does not say."""

    rotation_deg: int = 0
    """Clockwise, applied after any rotation in the metadata."""
    aspect_ratio: float | None = None
    """The true width / height of the image before any rotation. It overrides the metadata."""


@dataclass(frozen=True, slots=True)
class TlsTrust:
    """What verifies an rtsps:// or https:// camera. With neither field set, the system's CAs do."""

    ca_file: Path | None = None
    fingerprint: bytes | None = None
    """The SHA-256 digest of the pinned certificate."""


@dataclass(frozen=True, slots=True)
class DeviceOptions:
    """What is requested from a V4L2 camera (the size only) or a Pi camera."""

    width_px: int = 1280
    height_px: int = 720
    shutter_ms: float = DEFAULT_SHUTTER_MS
    focus_m: float | None = None
    sensor_mode: str | None = None


@dataclass(frozen=True, slots=True)
class Source:
    """A camera, or a sequence of recordings. `name` is safe to show; `address` may hold a password."""

    kind: Literal["file", "network", "v4l2", "rpicam", "none"]
    name: str
    address: str = field(default="", repr=False)
    paths: tuple[Path, ...] = ()
    geometry: Geometry = Geometry()
    trust: TlsTrust = TlsTrust()
    device: DeviceOptions = DeviceOptions()
    use_arrival_time: bool = False
    use_hardware_decoder: bool = True
    start_unix_s: float | None = None
    is_realtime: bool = False

    @property
    def is_paced(self) -> bool:
        """Whether frames arrive in real time, rather than on request."""
        return self.kind != "file" or self.is_realtime


NO_SOURCE = Source("none", "no camera")  # For a daemon that only serves requests.


def parse_source(setting: str | Sequence[str], password: str | None = None) -> Source:
    """Parse a URL, a /dev path or device number, `rpicam[:N]`, or video files and directories."""
    entries = [setting] if isinstance(setting, str) else list(setting)
    entries = [entry.strip() for entry in entries]
    if len(entries) == 1:
        camera = _parse_camera(entries[0], password)
        if camera:
            return camera
    elif any("://" in entry for entry in entries):
        raise SettingsError(
            "several sources must all be video files or directories; run one daemon per camera"
        )

    paths = tuple(path for entry in entries for path in _find_recordings(entry))
    name = entries[0] if len(entries) == 1 else f"{len(paths)} recordings"
    return Source("file", name, paths=paths)


def parse_aspect_ratio(text: str) -> float:
    """Parse "16:9", "16/9" or "1.78" as width / height."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:[:/x×]\s*(\d+(?:\.\d+)?)\s*)?", text)
    height = float(match[2] or 1) if match else 0
    if not match or not height or not 0.2 <= float(match[1]) / height <= 5:
        raise SettingsError(
            f"'aspect_ratio' in [camera] must be WIDTH:HEIGHT from 1:5 to 5:1, such as \"16:9\", got {text!r}"
        )
    return float(match[1]) / height


def parse_fingerprint(text: str) -> bytes:
    """Parse a SHA-256 fingerprint as browsers, OpenSSL or our own error message print it."""
    digits = re.sub(r"^\s*sha-?256( fingerprint)?\s*[=:]|[\s:]", "", text, flags=re.IGNORECASE)
    if not re.fullmatch(r"[0-9a-fA-F]{64}", digits):
        raise SettingsError(
            f"'fingerprint' in [camera] must be a SHA-256 digest of 64 hex digits, got {text!r}"
        )
    return bytes.fromhex(digits)


def _parse_camera(text: str, password: str | None) -> Source | None:
    if "://" in text:
        return _parse_url(text, password)
    match = re.fullmatch(r"rpicam(?::(\d+))?", text)
    if match:
        return Source("rpicam", text, match[1] or "0")
    if text.isdecimal() and not Path(text).is_dir():
        text = f"/dev/video{text}"
    if text.startswith("/dev/") and not Path(text).is_file() and not text.startswith("/dev/shm/"):
        return Source("v4l2", text, text)
    return None


def _parse_url(url: str, password: str | None) -> Source:
    parts = _URL_PATTERN.fullmatch(url)
    if not parts or parts["scheme"].lower() not in URL_SCHEMES or int(parts["port"] or 0) > 65535:
        raise SettingsError(
            "the camera's URL must be SCHEME://[USER[:PASSWORD]@]HOST[:PORT]/PATH, "
            f"where SCHEME is one of {', '.join(URL_SCHEMES)}"
        )
    scheme = parts["scheme"].lower()
    host = parts["host"]
    user = parts["user"]
    if password is not None and user is None:
        raise SettingsError(f"the camera has a password but no user; write {scheme}://USER@{host}/...")
    if password is None:
        password = unquote(parts["password"] or "")
    credentials = "" if user is None else f"{quote(unquote(user), safe='')}:{quote(password, safe='')}@"
    # The name omits the path, because some cameras take their password there.
    return Source("network", f"{scheme}://{host}", f"{scheme}://{credentials}{host}{parts['path'] or ''}")


def _find_recordings(text: str) -> list[Path]:
    """Return the file `text`, or the video files below the directory `text` in natural order."""
    path = Path(text)
    if path.is_file():
        return [path]
    if not text or not path.is_dir():
        display_name = "the source" if "@" in text or "=" in text else text  # It may be a mistyped URL.
        raise SettingsError(
            f"{display_name}: no such video file; "
            "a camera is rtsp://HOST/PATH, http://HOST/PATH, /dev/video0 or rpicam"
        )
    recordings = [
        file
        for file in path.rglob("*")
        if VIDEO_SUFFIX_PATTERN.fullmatch(file.suffix)
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not recordings:
        raise SettingsError(f"{text}: the directory contains no video files (.mp4, .mkv, .avi, .ts, ...)")
    return sorted(recordings, key=_get_natural_sort_key)


def _get_natural_sort_key(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
