"""Build the daemon's frame source and socket options from the settings, for `run` and `doctor`."""

import dataclasses
import re

from edgerecog.capture.source import (
    NO_SOURCE,
    DeviceOptions,
    Geometry,
    Source,
    TlsTrust,
    parse_aspect_ratio,
    parse_fingerprint,
    parse_source,
)
from edgerecog.config.credentials import read_credential
from edgerecog.config.settings import CameraSettings, Settings
from edgerecog.errors import SettingsError
from edgerecog.events.endpoints import Endpoints, parse_endpoints
from edgerecog.events.keys import KeyPair, read_key_pair, read_public_key

PASSWORD_CREDENTIAL = "camera-password"
RPICAM_WIDTH_ALIGNMENT_PX = 128  # rpicam-vid pads other widths, by an amount that depends on the board.


@dataclasses.dataclass(frozen=True, slots=True)
class SocketOptions:
    """The publisher's endpoints, its CURVE key pair, and the Z85 public keys of its authorized clients."""

    endpoints: Endpoints
    key_pair: KeyPair | None
    client_keys: list[bytes]


def build_source(settings: Settings, realtime: bool = False, start_unix_s: float | None = None) -> Source:
    """Return the frame source that [camera] describes. Raises `SettingsError`.

    If `password` is not set, it is read from the systemd credential. `realtime` and `start_unix_s` apply
    only to video files.
    """
    camera = settings.camera
    if not camera.source:
        if settings.web.serves_api:
            return NO_SOURCE
        raise SettingsError(
            "no camera is configured; pass --source, or set 'source' in [camera]; to serve only still "
            "images, pass --web"
        )
    password = camera.password if camera.password is not None else read_credential(PASSWORD_CREDENTIAL)
    if camera.clock not in ("stream", "arrival"):
        raise SettingsError(f'\'clock\' in [camera] must be "stream" or "arrival", got {camera.clock!r}')
    source = parse_source(camera.source, password)
    if source.kind == "rpicam" and camera.width % RPICAM_WIDTH_ALIGNMENT_PX:
        raise SettingsError(
            f"'width' in [camera] must be a multiple of {RPICAM_WIDTH_ALIGNMENT_PX} for rpicam, "
            f"such as 1280; got {camera.width}"
        )
    if start_unix_s is not None and source.kind != "file":
        raise SettingsError(f"--start-time applies only to video files, and {source.name} is a camera")
    return dataclasses.replace(
        source,
        geometry=build_geometry(camera),
        trust=_build_tls_trust(camera),
        device=_build_device_options(camera),
        use_arrival_time=camera.clock == "arrival",
        use_hardware_decoder=camera.hardware_decoding,
        start_unix_s=start_unix_s,
        is_realtime=realtime and source.kind == "file",
    )


def build_geometry(camera: CameraSettings) -> Geometry:
    """Return the rotation and aspect ratio that [camera] describes. Raises `SettingsError`."""
    if camera.rotation % 90:
        raise SettingsError(f"'rotation' in [camera] must be 0, 90, 180 or 270, got {camera.rotation}")
    aspect_ratio = None if camera.aspect_ratio is None else parse_aspect_ratio(str(camera.aspect_ratio))
    return Geometry(camera.rotation % 360, aspect_ratio)


def _build_tls_trust(camera: CameraSettings) -> TlsTrust:
    if camera.ca and camera.fingerprint:
        raise SettingsError("'ca' and 'fingerprint' in [camera] are alternatives; set only one")
    return TlsTrust(camera.ca, parse_fingerprint(camera.fingerprint) if camera.fingerprint else None)


def _build_device_options(camera: CameraSettings) -> DeviceOptions:
    sensor_mode = camera.sensor_mode and camera.sensor_mode.strip().replace("x", ":")
    if sensor_mode and not re.fullmatch(r"\d+:\d+(:\d+(:[PU])?)?", sensor_mode):
        raise SettingsError(
            f"'sensor_mode' in [camera] must be WIDTH:HEIGHT[:BITS], e.g. \"2304:1296\"; got {sensor_mode!r}"
        )
    return DeviceOptions(camera.width, camera.height, camera.shutter_ms, camera.focus_m, sensor_mode)


def load_socket_options(settings: Settings) -> SocketOptions:
    """Parse the endpoints and read the key files of [events]. Raises `SettingsError`."""
    events = settings.events
    return SocketOptions(
        key_pair=read_key_pair(events.key) if events.key else None,
        endpoints=parse_endpoints(events.publish, events.requests),
        client_keys=[read_public_key(path) for path in events.clients],
    )
