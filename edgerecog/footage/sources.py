"""Sort the paths that a user gives into photos, recordings and passage stores, and load their vehicles."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgerecog.capture.source import VIDEO_SUFFIX_PATTERN
from edgerecog.config.paths import PASSAGE_STORE_FILE_NAME
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.enrollment.builder import enroll_image
from edgerecog.enrollment.passage_store import PassageStore
from edgerecog.errors import PhotoError, SettingsError
from edgerecog.footage.recordings import ScanOptions, scan_recordings
from edgerecog.footage.vehicle import UNLABELED, FootageVehicle
from edgerecog.gallery.model import MAX_ENTRIES
from edgerecog.imaging.photo_files import find_photos
from edgerecog.imaging.photos import read_photo
from edgerecog.parallel import ProgressCallback, no_progress, parallel_map
from edgerecog.recognition.templates import Template

log = logging.getLogger(__name__)


@dataclass
class Sources:
    """Distinct input files by kind. `photos` maps each path to the name that its gallery entry stores."""

    photos: dict[Path, str] = field(default_factory=dict)
    recordings: list[Path] = field(default_factory=list)
    stores: list[Path] = field(default_factory=list)

    @property
    def paths(self) -> list[Path]:
        """Every file."""
        return [*self.photos, *self.recordings, *self.stores]


def find_sources(paths: Sequence[Path], with_photos: bool) -> Sources:
    """Return the files that `paths` name. Raises `SettingsError` for a directory that holds none.

    A directory with a passage store stands for that store; any other is searched recursively. A file without
    a video suffix is a photo if `with_photos`. Otherwise it is a recording, unless a directory holds it.
    """
    sources = Sources()
    seen_paths: set[Path] = set()
    for path in paths:
        for file in _list_files(path, with_photos):
            if file.resolve() in seen_paths:
                continue
            seen_paths.add(file.resolve())
            if file.name == PASSAGE_STORE_FILE_NAME:
                sources.stores.append(file)
            elif with_photos and not _has_video_suffix(file):
                sources.photos[file] = file.name if file == path else str(file.relative_to(path))
            else:
                sources.recordings.append(file)
    if len(sources.photos) > MAX_ENTRIES:
        raise SettingsError(f"{len(sources.photos)} photos are over the limit of {MAX_ENTRIES}")
    return sources


def load_vehicles(
    sources: Sources, options: ScanOptions, progress: ProgressCallback = no_progress
) -> tuple[list[FootageVehicle], int]:
    """Return the vehicles in `sources`, and the number of unreadable recordings. Skipped files are logged."""
    vehicles = _load_photo_vehicles(sources.photos, progress) if sources.photos else []
    for store_path in sources.stores:
        vehicles += _load_stored_vehicles(store_path)
    recorded_vehicles, unreadable_count = scan_recordings(sources.recordings, options, progress)
    return vehicles + recorded_vehicles, unreadable_count


def _has_video_suffix(path: Path) -> bool:
    return VIDEO_SUFFIX_PATTERN.fullmatch(path.suffix) is not None


def _list_files(path: Path, with_photos: bool) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = find_photos(path)
    if path / PASSAGE_STORE_FILE_NAME in files:
        return [path / PASSAGE_STORE_FILE_NAME]
    files = [file for file in files if with_photos or _has_video_suffix(file)]
    if not files:
        kinds = "photos, video files" if with_photos else "video files"
        raise SettingsError(f"{path}: the directory contains no {kinds} or {PASSAGE_STORE_FILE_NAME}")
    return files


def _load_photo_vehicles(name_by_path: dict[Path, str], progress: ProgressCallback) -> list[FootageVehicle]:
    def load_vehicle(path: Path) -> FootageVehicle | str:
        """Return the photo's vehicle, or the reason why it is skipped."""
        try:
            image = read_photo(path).picture
        except PhotoError as error:
            return str(error)
        template = enroll_image(image, UNLABELED, name_by_path[path], False, get_thread_detector())
        return FootageVehicle(template, str(path)) if template else f"{path}: no vehicle found"

    results = list(parallel_map(load_vehicle, list(name_by_path), "Reading photos", progress))
    for result in results:
        if isinstance(result, str):
            log.warning("skipped %s", result)
    return [result for result in results if not isinstance(result, str)]


def _load_stored_vehicles(store_path: Path) -> list[FootageVehicle]:
    store = PassageStore(store_path.parent)
    events = [record.event for record in reversed(store.list_passages())]
    gallery = store.load_templates([event.id for event in events])
    return [
        FootageVehicle(
            Template(entry._replace(label=UNLABELED), descriptor, histogram),
            str(store_path),
            time=event.time,
            passage_id=event.id,
        )
        for event, entry, descriptor, histogram in zip(
            events, gallery.entries, gallery.descriptors, gallery.histograms, strict=True
        )
    ]
