"""The checks that `edgerecog doctor` runs.

Each check returns a description of what it verified, or raises an `EdgerecogError` that gives the remedy.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from edgerecog.capture.camera import Camera
from edgerecog.capture.frame import FrameRequest
from edgerecog.config.paths import get_journal_path, get_state_directory
from edgerecog.config.settings import Settings
from edgerecog.detection.geometry_check import GeometryChecker
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.enrollment.gallery_watcher import open_base_gallery
from edgerecog.enrollment.overlay_editor import open_overlay
from edgerecog.errors import CameraError, EdgerecogError, KernelError, SettingsError
from edgerecog.events.publisher import require_keys
from edgerecog.gallery import Gallery
from edgerecog.pipeline.lane_store import LaneStore
from edgerecog.recognition.recognizer import Recognizer
from edgerecog.service.factories import build_source, load_socket_options
from edgerecog.synthetic import render_photo
from edgerecog.web.address import parse_address

FRAME_INTERVAL_S = 0.4
CAMERA_FRAME_COUNT = 3
RECORDING_FRAME_COUNT = 40


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """The result of one check. The field names are the keys of `doctor --json`."""

    check: str
    ok: bool
    detail: str


def run_diagnostics(read_settings: Callable[[], Settings], config_path: Path | None) -> Iterator[Diagnostic]:
    """Yield the result of each check. The checks that need the settings are skipped if those are invalid.

    No check writes a file or binds a socket, so this can run while the daemon does.
    """
    yield _run_check("kernels", _check_kernels)
    settings_diagnostic = _run_check("settings", lambda: _check_settings(read_settings()))
    yield settings_diagnostic
    if settings_diagnostic.ok:
        settings = read_settings()
        yield _run_check("gallery", partial(_check_gallery, settings))
        yield _run_check("camera", partial(_check_camera, settings))
        yield _run_check("permissions", partial(_check_permissions, settings, config_path))


def _run_check(name: str, check: Callable[[], str]) -> Diagnostic:
    try:
        return Diagnostic(name, ok=True, detail=check())
    except EdgerecogError as error:
        return Diagnostic(name, ok=False, detail=str(error))


def _check_kernels() -> str:
    verdict = Recognizer(Gallery()).recognize(render_photo(design=0, seed=0))
    if verdict.outcome == "no_vehicle":
        raise KernelError("the vehicle in a synthetic test image was not detected; reinstall edgerecog")
    return "the kernels load, and the vehicle in a synthetic test image is detected"


def _check_settings(settings: Settings) -> str:
    LaneStore(settings)  # Validates the lane polygon.
    if settings.web.listen:
        parse_address(settings.web.listen, settings.web.hosts)
    options = load_socket_options(settings)
    require_keys(options.endpoints, options.key_pair, options.client_keys)
    detail = f"gate '{settings.gate}' publishes on {options.endpoints.publish}"
    return f"{detail}, with CURVE" if options.key_pair else detail


def _check_gallery(settings: Settings) -> str:
    overlay_label_count = len(open_overlay(get_state_directory(settings)).labels)
    overlay_detail = f"labels taught here: {overlay_label_count}"
    if settings.gallery:
        base_detail = f"{settings.gallery} has {len(open_base_gallery(settings.gallery).labels)} labels"
        return f"{base_detail}; {overlay_detail}" if overlay_label_count else base_detail
    if overlay_label_count or (settings.web.listen and settings.web.page):
        return f"'gallery' is not set; {overlay_detail}"
    raise SettingsError(
        "'gallery' is not set, so every vehicle will be 'unknown'; create one with "
        "'edgerecog gallery build', or teach the gate with --web"
    )


def _check_camera(settings: Settings) -> str:
    """Read a few frames, and check that the vehicles in them, if any, are upright and not squeezed."""
    source = build_source(settings)
    if source.kind == "none":
        return "no source is configured, so the daemon only serves still images over HTTP"
    frame_count = RECORDING_FRAME_COUNT if source.kind == "file" else CAMERA_FRAME_COUNT
    checker = GeometryChecker(PlateDetector(), settings.camera, frame_count)
    detail = ""
    with closing(Camera(source)) as camera:
        request = FrameRequest(FRAME_INTERVAL_S, is_idle=source.kind == "file")
        for frame in islice(camera.read_frames(request), frame_count):
            checker.add_image(frame.image)
            detail = f"{source.name} sends {frame.image.shape[1]}×{frame.image.shape[0]} frames"
    rotation_advice = checker.get_rotation_advice()
    if rotation_advice:
        raise CameraError(f"{detail}. {rotation_advice}")
    aspect_advice = checker.get_aspect_advice()
    return f"{detail}. {aspect_advice}" if aspect_advice else detail


def _check_permissions(settings: Settings, config_path: Path | None) -> str:
    journal_path = get_journal_path(settings)
    _require_writable(journal_path)
    if settings.snapshots.folder:
        _require_writable(settings.snapshots.folder)
    if settings.events.key:
        _require_private(settings.events.key)
    if config_path and _may_contain_password(settings):
        _require_private(config_path)
    return f"the journal can be written to {journal_path}"


def _require_writable(path: Path) -> None:
    """Raise `SettingsError` unless this user can write to `path`, or can create it."""
    candidates = (path, *path.absolute().parents)
    # Unlike Path.exists, os.path.exists returns False inside a directory that this user cannot search.
    existing_path = next(filter(os.path.exists, candidates))
    is_blocked_by_file = existing_path != path and not existing_path.is_dir()
    if is_blocked_by_file or not os.access(existing_path, os.W_OK):
        raise SettingsError(
            f"this user cannot write to {existing_path}; run as the service's user, or chown it"
        )


def _require_private(path: Path) -> None:
    if path.stat().st_mode & stat.S_IROTH:
        raise SettingsError(f"{path} may contain a secret, and is world-readable; run: chmod o-r {path}")


def _may_contain_password(settings: Settings) -> bool:
    has_url_credentials = "@" in f"{settings.camera.source}{settings.mqtt.broker}"
    webhook = settings.webhook  # The path of a webhook's URL is often a secret too.
    secrets = (
        settings.camera.password,
        settings.mqtt.password,
        webhook.url,
        webhook.secret,
        webhook.authorization,
    )
    return any(secrets) or has_url_credentials
