"""Enroll labeled photos, and build or update a gallery file from them."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgerecog.arrays import BgrImage
from edgerecog.detection.plate_detector import PlateDetector, get_thread_detector
from edgerecog.enrollment.thumbnail import encode_redacted_thumbnail
from edgerecog.errors import GalleryError, PhotoError
from edgerecog.gallery import Entry, Gallery, lock_gallery, open_gallery, save_gallery
from edgerecog.gallery.file import require_replaceable
from edgerecog.gallery.model import MAX_ENTRIES, sanitize_source_name, validate_label
from edgerecog.imaging.photo_files import find_labeled_photos
from edgerecog.imaging.photos import read_photo
from edgerecog.labels import normalize_label
from edgerecog.parallel import ProgressCallback, no_progress, parallel_map
from edgerecog.recognition.extraction import extract_features
from edgerecog.recognition.migration import migrate_gallery
from edgerecog.recognition.templates import Template, assemble_gallery, create_template

log = logging.getLogger(__name__)

DIGEST_BYTES = 16


class _EnrollmentJob(NamedTuple):
    label: str
    path: Path
    source: str


def enroll_image(
    image: BgrImage, label: str, source: str, cropped: bool, detector: PlateDetector
) -> Template | None:
    """Return the template of the primary vehicle in `image`, or None if no vehicle is detected.

    `source` is the name stored with the entry. `cropped` means that `image` is already a crop of the rear.
    """
    features = extract_features(image, detector, cropped)
    if features is None:
        return None
    digest = hashlib.sha256(np.ascontiguousarray(image).data).digest()[:DIGEST_BYTES]
    thumbnail, corners = encode_redacted_thumbnail(image, features, cropped, detector)
    entry = Entry(validate_label(label), sanitize_source_name(source), digest, cropped, corners, thumbnail)
    return create_template(entry, image, features)


def _build_source_names(paths: Sequence[Path]) -> list[str]:
    """Return each file name, or the path below the common directory if a camera has repeated the name."""
    name_counts = Counter(path.name for path in paths)
    absolute_paths = [path.absolute() for path in paths]
    common_directory = os.path.commonpath([path.parent for path in absolute_paths])
    return [
        path.name if name_counts[path.name] == 1 else str(path.relative_to(common_directory))
        for path in absolute_paths
    ]


def _require_labels(expected_labels: Iterable[str], actual_labels: Iterable[str]) -> None:
    """Raise `GalleryError` if any of `expected_labels` is invalid or missing from `actual_labels`."""
    actual_keys = set(map(normalize_label, actual_labels))
    stored_labels = set(map(validate_label, expected_labels))
    missing_labels = sorted(label for label in stored_labels if normalize_label(label) not in actual_keys)
    if missing_labels:
        names = ", ".join(map(repr, missing_labels))
        raise GalleryError(f"no usable photo of {names}; add one or omit the label. Nothing was saved")


def enroll_photos(
    paths_by_label: Mapping[str, Sequence[Path]],
    cropped: bool = False,
    progress: ProgressCallback = no_progress,
) -> Gallery:
    """Enroll photo files in parallel, and return them as a gallery.

    An unusable photo is logged and skipped. Raises `GalleryError` if a label ends up with no entry.
    """
    # Report an empty directory before the slow extraction starts.
    _require_labels(paths_by_label, (label for label, paths in paths_by_label.items() if paths))
    jobs = [
        _EnrollmentJob(label, path, source)
        for label, paths in paths_by_label.items()
        if paths  # Another spelling of the label may hold all its photos.
        for path, source in zip(paths, _build_source_names(paths), strict=True)
    ]
    if len(jobs) > MAX_ENTRIES:
        raise GalleryError(f"{len(jobs)} photos are over a gallery's limit of {MAX_ENTRIES}")

    def run_job(job: _EnrollmentJob) -> Template | str:
        """Return the template, or the reason why the photo is skipped."""
        try:
            image = read_photo(job.path).picture
            template = enroll_image(image, job.label, job.source, cropped, get_thread_detector())
        except PhotoError as error:
            return str(error)
        return template or f"{job.path}: no vehicle found"

    # Log only after the last job, so that the warnings do not interrupt the progress bar.
    results = list(parallel_map(run_job, jobs, "Enrolling photos", progress))
    for result in results:
        if isinstance(result, str):
            log.warning("skipped %s", result)
    gallery = assemble_gallery([result for result in results if not isinstance(result, str)])
    _require_labels(paths_by_label, gallery.labels)
    return gallery


def remove_duplicates(gallery: Gallery) -> Gallery:
    """Return `gallery` with only the first of the exact duplicates within each label, and log the rest."""
    first_index_by_key: dict[tuple[str, bytes], int] = {}
    for index, entry in enumerate(gallery.entries):
        first_index = first_index_by_key.setdefault((entry.label, entry.digest), index)
        if first_index != index:
            original = gallery.entries[first_index]
            log.warning("skipped %s/%s: a copy of %s", entry.label, entry.source, original.source)
    return gallery.select_entries(list(first_index_by_key.values()))


def build_gallery(
    photos: str | os.PathLike[str],
    output: str | os.PathLike[str],
    cropped: bool = False,
    progress: ProgressCallback = no_progress,
) -> Gallery:
    """Build a gallery from the directory `photos`, in which each subdirectory is a label, and save it.

    `output` is replaced only if every label gets an entry; otherwise `GalleryError` is raised.
    """
    require_replaceable(output)
    paths_by_label = find_labeled_photos(Path(photos))
    gallery = remove_duplicates(enroll_photos(paths_by_label, cropped, progress))
    with lock_gallery(output):
        save_gallery(gallery, output)
    return gallery


def update_gallery_file(path: Path, transform: Callable[[Gallery], Gallery]) -> Gallery:
    """Read, migrate, transform and save the gallery at `path` under its lock. Return the saved gallery."""
    with lock_gallery(path):
        gallery = migrate_gallery(open_gallery(path))
        save_gallery(transform(gallery), path)
        return open_gallery(path)  # Reopened because the thumbnail offsets have changed.


def add_to_gallery(path: Path, additions: Gallery) -> Gallery:
    """Append `additions`, except exact duplicates, to the gallery at `path`. Return the saved gallery."""
    return update_gallery_file(path, lambda gallery: remove_duplicates(gallery.concatenate(additions)))
