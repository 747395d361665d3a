"""Re-extract the match data of a gallery from its thumbnails when the descriptor version changes.

The gallery's file is not changed, since it may be read-only or shared with another release. The result is
cached instead, so that each gallery is re-extracted only once.
"""

import hashlib
import io
import logging
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgerecog.arrays import UInt8Array
from edgerecog.cache import get_user_cache_directory
from edgerecog.files import chown_to_parent_owner, write_file_atomically
from edgerecog.gallery import Entry, Gallery
from edgerecog.kernels.layout import DESCRIPTOR_VERSION, HISTOGRAM_BINS, PACKED_VIEWS_BYTES
from edgerecog.parallel import parallel_map
from edgerecog.recognition.templates import recreate_template

log = logging.getLogger(__name__)

CACHE_DIRECTORY_NAME = "refitted"
MAX_CACHE_FILES = 8


def migrate_gallery(gallery: Gallery, state_directory: Path | None = None) -> Gallery:
    """Return `gallery` with match data of the current descriptor version.

    The cache is in `state_directory`, or else in the user's cache directory. If it cannot be written,
    that is logged, and the next call re-extracts again.
    """
    if gallery.descriptor_version == DESCRIPTOR_VERSION:
        return gallery
    cache_directory = (state_directory or get_user_cache_directory()) / CACHE_DIRECTORY_NAME
    cache_path = cache_directory / f"{_compute_cache_key(gallery.entries)}.npz"
    rows = _read_cache_file(cache_path)
    if rows is None:
        log.warning(
            "refitting a gallery of %d entries from descriptor version %r to %r",
            len(gallery),
            gallery.descriptor_version,
            DESCRIPTOR_VERSION,
        )
        rows = np.empty((len(gallery), PACKED_VIEWS_BYTES + HISTOGRAM_BINS), np.uint8)
        templates = parallel_map(recreate_template, gallery.entries, "Refitting")
        for row, template in zip(rows, templates, strict=True):
            row[:] = np.concatenate([template.descriptor, template.histogram])
        _write_cache_file(cache_path, rows)
    return replace(
        gallery,
        descriptors=rows[:, :PACKED_VIEWS_BYTES],
        histograms=np.ascontiguousarray(rows[:, PACKED_VIEWS_BYTES:]),
        descriptor_version=DESCRIPTOR_VERSION,
    )


def _compute_cache_key(entries: Sequence[Entry]) -> str:
    """Return a hash of all that determines the match data of `entries`."""
    digest = hashlib.sha256(DESCRIPTOR_VERSION.encode())
    for entry in entries:
        crc = zlib.crc32(entry.thumbnail) if isinstance(entry.thumbnail, bytes) else entry.thumbnail.crc
        digest.update(repr((entry.digest, entry.cropped, entry.corners, crc)).encode())
    return digest.hexdigest()


def _read_cache_file(path: Path) -> UInt8Array | None:
    """Return the cached rows, or None if the file is missing or damaged. The ZIP format has a CRC."""
    try:
        with zipfile.ZipFile(path) as archive:
            rows: UInt8Array = np.load(io.BytesIO(archive.read("rows.npy")))
    except (OSError, KeyError, EOFError, zipfile.BadZipFile):
        return None
    return rows


def _write_cache_file(path: Path, rows: UInt8Array) -> None:
    """Write `rows` to `path`, and delete all but the newest `MAX_CACHE_FILES` files beside it."""
    buffer = io.BytesIO()
    np.savez(buffer, rows=rows)
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        chown_to_parent_owner(path.parent)
        write_file_atomically(path, buffer.getvalue(), private=True)
        cache_paths = sorted(path.parent.glob("*.npz"), key=lambda other: other.stat().st_mtime_ns)
        for stale_path in cache_paths[:-MAX_CACHE_FILES]:
            stale_path.unlink()
    except OSError as error:
        log.warning(
            "%s: %s; run 'edgerecog gallery refit' to save the refitted gallery", path.parent, error.strerror
        )
