"""Reload the base gallery and the overlay when their files change, without blocking the frame loop."""

import logging
import threading
from enum import Enum, auto
from pathlib import Path

from edgerecog.config.paths import OVERLAY_FILE_NAME
from edgerecog.enrollment.overlay_editor import open_overlay
from edgerecog.errors import EdgerecogError, GalleryError
from edgerecog.gallery import Gallery, open_gallery
from edgerecog.gallery.overlay import apply_overlay
from edgerecog.recognition.migration import migrate_gallery
from edgerecog.recognition.recognizer import Recognizer

log = logging.getLogger(__name__)

FileSignature = tuple[int, ...]  # Inode, size, mtime and ctime; empty if the file is missing.


class _Layer(Enum):
    BASE = auto()
    OVERLAY = auto()


def open_base_gallery(path: Path) -> Gallery:
    """Open the gallery of a gate. Raises `GalleryError` if its entries cannot match camera frames."""
    gallery = open_gallery(path)
    if gallery.cropped:
        raise GalleryError(
            f"{path}: a gallery built with --cropped cannot match camera frames; "
            "build it from whole photos, without --cropped"
        )
    return gallery


class GalleryWatcher:
    """Keep a recognizer up to date with the base gallery file and the overlay file.

    Attributes:
        base: The last base gallery that loaded successfully.
        overlay: The last overlay that loaded successfully.
        recognizer: The recognizer for `overlay` applied to `base`.
        label_count: The number of labels in that combined gallery.
        generation: A counter that increases whenever `recognizer` is replaced or reconfigured.
    """

    def __init__(self, base_path: Path | None, false_accept_rate: float, state_directory: Path) -> None:
        self._base_path = base_path
        self._false_accept_rate = false_accept_rate
        self._state_directory = state_directory
        self._overlay_path = state_directory / OVERLAY_FILE_NAME
        self._load_thread: threading.Thread | None = None
        self._load_lock = threading.Lock()
        self._polled_signatures = self._read_signatures()
        # The signature of each layer's last load attempt, whether or not it succeeded.
        self._attempted_signatures = dict(self._polled_signatures)
        self._errors: dict[_Layer, str | None] = dict.fromkeys(_Layer)
        self.generation = 0
        self._activate_galleries(self._load_base(), open_overlay(state_directory))
        if self.overlay.entries or self.overlay.relabels or self.overlay.hidden_digests:
            log.info("also using what this gate was taught, from %s", self._overlay_path)

    @property
    def error(self) -> str | None:
        """Why the latest base gallery or overlay failed to load, or None if both loaded."""
        return self._errors[_Layer.BASE] or self._errors[_Layer.OVERLAY]

    def reconfigure(self, base_path: Path | None, false_accept_rate: float) -> None:
        """Apply `false_accept_rate` now, and load `base_path` at the next poll, changed or not."""
        self._base_path = base_path
        self._false_accept_rate = false_accept_rate
        self.recognizer.false_accept_rate = false_accept_rate
        self.generation += 1
        self._polled_signatures = self._read_signatures()
        self._attempted_signatures.pop(_Layer.BASE, None)

    def poll(self) -> None:
        """Start loading a changed file on a background thread, unless a load is already running.

        A file must have the same signature at two consecutive polls, so that a partial copy is not loaded.
        """
        previous_signatures = self._polled_signatures
        self._polled_signatures = self._read_signatures()
        if self._load_thread and self._load_thread.is_alive():
            return
        for layer, signature in self._polled_signatures.items():
            is_stable = signature == previous_signatures[layer]
            if is_stable and signature != self._attempted_signatures.get(layer):
                self._attempted_signatures[layer] = signature
                self._load_thread = threading.Thread(
                    target=self._reload_layer, args=(layer,), name="gallery", daemon=True
                )
                self._load_thread.start()
                return

    def reload_overlay(self) -> None:
        """Reload the overlay immediately, on the calling thread."""
        self._attempted_signatures[_Layer.OVERLAY] = _read_signature(self._overlay_path)
        self._reload_layer(_Layer.OVERLAY)

    def _reload_layer(self, layer: _Layer) -> None:
        with self._load_lock:
            try:
                if layer is _Layer.BASE:
                    self._activate_galleries(self._load_base(), self.overlay)
                else:
                    self._activate_galleries(self.base, open_overlay(self._state_directory))
            except EdgerecogError as error:
                self._errors[layer] = str(error)
                log.error("%s; the old gallery stays in use", error)
            except Exception as error:  # Such as MemoryError; the status event must still report it.
                self._errors[layer] = f"unexpected error while loading the gallery: {error!r}"
                log.exception("unexpected error while loading the gallery; the old gallery stays in use")
            else:
                self._errors[layer] = None
                path = self._base_path if layer is _Layer.BASE else self._overlay_path
                log.info("now using %s; label count: %d", path or "no gallery", self.label_count)

    def _load_base(self) -> Gallery:
        if self._base_path is None:
            return Gallery()
        return migrate_gallery(open_base_gallery(self._base_path), self._state_directory)

    def _activate_galleries(self, base: Gallery, overlay: Gallery) -> None:
        combined = apply_overlay(base, overlay)
        self.recognizer = Recognizer(combined, false_accept_rate=self._false_accept_rate)
        # `reconfigure` may have changed the rate while the recognizer was being built.
        self.recognizer.false_accept_rate = self._false_accept_rate
        self.base = base
        self.overlay = overlay
        self.label_count = len(combined.labels)
        self.generation += 1

    def _read_signatures(self) -> dict[_Layer, FileSignature]:
        return {
            _Layer.BASE: _read_signature(self._base_path),
            _Layer.OVERLAY: _read_signature(self._overlay_path),
        }


def _read_signature(path: Path | None) -> FileSignature:
    if path is None:
        return ()
    try:
        status = path.stat()
    except OSError:
        return ()
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
