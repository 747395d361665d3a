"""Read and write the gallery file: a header, an index, the match data and the thumbnails, in that order."""

import fcntl
import os
import stat
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO

import msgspec
import numpy as np

from edgerecog.errors import GalleryError
from edgerecog.files import write_file_atomically
from edgerecog.gallery.model import MAX_ENTRIES, Entry, Gallery, StoredThumbnail, validate_label
from edgerecog.kernels.layout import DESCRIPTOR_VERSION, HISTOGRAM_BINS, PACKED_VIEWS_BYTES

MAGIC = b"\x89ERGAL\r\n"  # The high bit and the line ending detect a transfer in text mode.
FORMAT_VERSION = 1
# Magic, format version, CRC-32, then the sizes of the index, the match data and the thumbnails.
HEADER = struct.Struct("<8sIIQQQ")
MAX_INDEX_BYTES = MAX_ENTRIES * 2048  # Fits the longest label and source name at 4 bytes per character.
MAX_MATCH_DATA_BYTES = MAX_ENTRIES * 4096
MAX_STORED_THUMBNAIL_BYTES = 1 << 20
DIVISOR_TUNING_KEYS = ("w", "cap_px")  # The matcher divides by these parameters.
CORNER_VALUE_COUNT = 8  # x and y of four corners.

UInt32 = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]
BoundedFloat = Annotated[float, msgspec.Meta(ge=-1e4, le=1e4)]


class IndexRow(msgspec.Struct, array_like=True, gc=False):
    """One entry in the index. It is stored as an array, so the field order is part of the format."""

    label: str
    source: str
    digest: bytes
    cropped: bool
    corners: tuple[BoundedFloat, ...]
    thumbnail_bytes: Annotated[int, msgspec.Meta(gt=0, le=MAX_STORED_THUMBNAIL_BYTES)]
    thumbnail_crc: UInt32


class Index(msgspec.Struct, rename={"descriptor_version": "recipe", "descriptor_bytes": "shape_bytes"}):
    """The index section. Its encoded field names are part of the format."""

    descriptor_version: str
    descriptor_bytes: UInt32
    histogram_bytes: UInt32
    tuning: dict[str, BoundedFloat]
    entries: Annotated[list[IndexRow], msgspec.Meta(max_length=MAX_ENTRIES)]
    relabels: dict[str, str | None] = {}
    hidden_digests: list[bytes] = []
    particular_marks: dict[str, bool] = {}


def open_gallery(path: str | os.PathLike[str]) -> Gallery:
    """Read and validate the gallery at `path`. Thumbnails are read and checked only on demand.

    Raises `GalleryError`, which names the file and the cause.
    """
    path = Path(path)
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise GalleryError("not a gallery file; create one with 'edgerecog gallery build'")
        with path.open("rb") as stream:
            return _read_gallery(stream, path.absolute())
    except OSError as error:
        raise GalleryError(f"{path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise GalleryError(f"{path}: the gallery's index is not valid: {error}") from error
    except GalleryError as error:
        raise GalleryError(f"{path}: {error}") from None


def _read_gallery(stream: BinaryIO, path: Path) -> Gallery:
    encoded_index, match_data, thumbnail_bytes = _read_sections(stream)
    index = msgspec.msgpack.decode(encoded_index, type=Index)
    _validate_index(index, len(match_data), thumbnail_bytes)

    entries = []
    offset = HEADER.size + len(encoded_index) + len(match_data)
    for row in index.entries:
        thumbnail = StoredThumbnail(path, offset, row.thumbnail_bytes, row.thumbnail_crc)
        entries.append(Entry(row.label, row.source, row.digest, row.cropped, row.corners, thumbnail))
        offset += row.thumbnail_bytes

    histogram_offset = len(entries) * index.descriptor_bytes
    descriptors, histograms = np.split(np.frombuffer(match_data, np.uint8), [histogram_offset])
    return Gallery(
        tuple(entries),
        descriptors.reshape(len(entries), index.descriptor_bytes),
        histograms.reshape(len(entries), index.histogram_bytes),
        index.descriptor_version,
        index.tuning,
        index.relabels,
        frozenset(index.hidden_digests),
        index.particular_marks,
    )


def _read_sections(stream: BinaryIO) -> tuple[bytes, bytes, int]:
    """Check the header and the CRC. Return the encoded index, the match data and the thumbnails' size."""
    header = stream.read(HEADER.size)
    if not header.startswith(MAGIC):
        raise GalleryError("not an edgerecog gallery; create one with 'edgerecog gallery build'")
    # A partial header is padded, so that the size check below reports it as truncated.
    fields = HEADER.unpack(header.ljust(HEADER.size, b"\0"))
    _, version, expected_crc, index_bytes, match_data_bytes, thumbnail_bytes = fields
    if len(header) == HEADER.size and version != FORMAT_VERSION:
        raise GalleryError(f"gallery format {version} is not supported by this release; upgrade edgerecog")

    file_bytes = os.fstat(stream.fileno()).st_size
    expected_bytes = HEADER.size + index_bytes + match_data_bytes + thumbnail_bytes
    if file_bytes < expected_bytes:
        raise GalleryError(f"the gallery is truncated at {file_bytes} bytes; copy it again")
    if index_bytes > MAX_INDEX_BYTES or match_data_bytes > MAX_MATCH_DATA_BYTES:
        raise GalleryError(f"the gallery is over the limit of {MAX_ENTRIES} entries")

    encoded_index = stream.read(index_bytes)
    match_data = stream.read(match_data_bytes)
    if file_bytes > expected_bytes or _compute_crc(encoded_index, match_data) != expected_crc:
        raise GalleryError("the gallery is damaged (wrong size or checksum); copy or build it again")
    return encoded_index, match_data, thumbnail_bytes


def _compute_crc(encoded_index: bytes, match_data: bytes) -> int:
    return zlib.crc32(match_data, zlib.crc32(encoded_index))


def _validate_index(index: Index, match_data_bytes: int, thumbnail_bytes: int) -> None:
    """Raise `GalleryError` unless `index` agrees with the section sizes and its values are in range."""
    rows = index.entries
    record_sizes = (index.descriptor_bytes, index.histogram_bytes)
    is_current_version = index.descriptor_version == DESCRIPTOR_VERSION
    if (
        match_data_bytes != len(rows) * sum(record_sizes)
        or thumbnail_bytes != sum(row.thumbnail_bytes for row in rows)
        or (is_current_version and record_sizes != (PACKED_VIEWS_BYTES, HISTOGRAM_BINS))
        or not all(map(_has_valid_corners, rows))
        or len({row.cropped for row in rows}) > 1
    ):
        raise GalleryError("the gallery's index is inconsistent with its contents; build it again")
    for key in DIVISOR_TUNING_KEYS:
        if index.tuning.get(key, 1) < 1:
            raise GalleryError(
                f"tuning parameter {key!r} must be at least 1, got {index.tuning[key]:g}; "
                "build the gallery again"
            )
    for label in {row.label for row in rows} | {*index.relabels, *index.relabels.values()}:
        if label is not None and validate_label(label) != label:
            raise GalleryError(f"label {label!r} is not trimmed and in NFC; build the gallery again")


def _has_valid_corners(row: IndexRow) -> bool:
    """Return whether `row` has four plate corners. Only a cropped photo may have none."""
    return len(row.corners) == CORNER_VALUE_COUNT or (row.cropped and not row.corners)


def write_gallery(gallery: Gallery, stream: BinaryIO) -> None:
    """Serialize `gallery` to `stream`. Raises `GalleryError` if a stored thumbnail cannot be read."""
    index = Index(
        descriptor_version=gallery.descriptor_version,
        descriptor_bytes=gallery.descriptors.shape[1],
        histogram_bytes=gallery.histograms.shape[1],
        tuning=dict(gallery.tuning),
        entries=[_build_index_row(entry) for entry in gallery.entries],
        relabels=dict(gallery.relabels),
        hidden_digests=sorted(gallery.hidden_digests),
        particular_marks=dict(gallery.particular_marks),
    )
    encoded_index = msgspec.msgpack.encode(index)
    match_data = gallery.descriptors.tobytes() + gallery.histograms.tobytes()
    thumbnail_bytes = sum(row.thumbnail_bytes for row in index.entries)
    crc = _compute_crc(encoded_index, match_data)
    header = HEADER.pack(MAGIC, FORMAT_VERSION, crc, len(encoded_index), len(match_data), thumbnail_bytes)
    stream.writelines([header, encoded_index, match_data])
    stream.writelines(entry.read_thumbnail() for entry in gallery.entries)


def _build_index_row(entry: Entry) -> IndexRow:
    if isinstance(entry.thumbnail, bytes):
        size = len(entry.thumbnail)
        crc = zlib.crc32(entry.thumbnail)
    else:
        size = entry.thumbnail.size
        crc = entry.thumbnail.crc
    return IndexRow(entry.label, entry.source, entry.digest, entry.cropped, entry.corners, size, crc)


def require_replaceable(path: str | os.PathLike[str]) -> None:
    """Raise `GalleryError` if `path` cannot be written, or names an existing file that is not a gallery.

    This stops a mistyped `-o` from overwriting a photo or a settings file.
    """
    path = Path(path)
    directory = path.resolve().parent
    if not directory.is_dir():
        raise GalleryError(f"{path}: output directory {directory} does not exist")
    if not os.access(directory, os.W_OK | os.X_OK):
        raise GalleryError(
            f"{path}: output directory {directory} cannot be written; choose another, or use sudo"
        )
    try:
        if path.exists() and not _is_gallery_file(path):
            raise GalleryError(f"{path}: exists and is not a gallery; remove it or choose another name")
    except OSError as error:
        raise GalleryError(f"{path}: {error.strerror}") from error


def _is_gallery_file(path: Path) -> bool:
    """Return whether `path` is a regular file that starts like a gallery. An empty file qualifies."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return MAGIC.startswith(stream.read(len(MAGIC)))


def save_gallery(gallery: Gallery, path: str | os.PathLike[str]) -> None:
    """Write `gallery` atomically, so that an error or a power failure leaves the old file intact.

    Raises `GalleryError`.
    """
    require_replaceable(path)
    try:
        write_file_atomically(Path(path), lambda stream: write_gallery(gallery, stream))
    except OSError as error:
        raise GalleryError(f"{path}: cannot be written: {error.strerror}") from error


@contextmanager
def lock_gallery(path: str | os.PathLike[str]) -> Iterator[None]:
    """Hold an exclusive lock across a read-modify-write of `path`, so that no concurrent update is lost.

    The lock is on the parent directory, because saving replaces the file's inode.
    """
    directory = Path(path).resolve().parent
    try:
        directory_fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise GalleryError(f"{directory}: {error.strerror}") from error
    try:
        fcntl.flock(directory_fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(directory_fd)
