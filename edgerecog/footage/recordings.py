"""Find the passages in recordings with the gate's pipeline, on all cores, and cache them.

A long recording is split into segments, so that it too uses several cores. The split depends only on its
duration, so the result does not depend on the number of cores.
"""

import hashlib
import logging
import math
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path

import msgspec
import numpy as np

from edgerecog.cache import FileCache
from edgerecog.capture.frame import FrameRequest
from edgerecog.capture.recording import RecordingReader
from edgerecog.capture.source import Geometry
from edgerecog.capture.video_file import VideoFile
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.enrollment.builder import DIGEST_BYTES
from edgerecog.enrollment.thumbnail import encode_redacted_thumbnail
from edgerecog.errors import CameraError
from edgerecog.events.schema import format_utc_time
from edgerecog.footage.vehicle import UNLABELED, FootageVehicle
from edgerecog.gallery import Entry, Gallery
from edgerecog.gallery.model import sanitize_source_name
from edgerecog.parallel import ProgressCallback, no_progress
from edgerecog.parameters import load_parameters
from edgerecog.pipeline.lane import Lane
from edgerecog.pipeline.passage import Passage
from edgerecog.pipeline.pipeline import Pipeline
from edgerecog.recognition.recognizer import Recognizer
from edgerecog.recognition.templates import Template, create_template

log = logging.getLogger(__name__)

MIN_SEGMENT_S = 60.0
MAX_SEGMENT_COUNT = 16  # Each segment demuxes the file from its start.
# A segment is read from this long before its start, so that a vehicle already in view is reported before
# the start and discarded. It exceeds the pipeline's deadline, and so also suffices after the end.
OVERLAP_S = 8.0
# Adjacent segments may choose different best frames for one passage. Both report this close to the boundary.
BOUNDARY_TOLERANCE_S = 3.0
MAX_DUPLICATE_DISTANCE_S = 1.5
MAX_CACHE_BYTES = 1 << 30  # About 70,000 passages.
MAX_CACHE_AGE_DAYS = 30


@dataclass(frozen=True)
class ScanOptions:
    """The camera's geometry and lane, and whether the cache is read and written."""

    geometry: Geometry = field(default_factory=Geometry)
    lane: Lane = field(default_factory=Lane)
    use_cache: bool = True


@dataclass(frozen=True)
class Segment:
    """The part of the recording at `path` from `start_s` to `end_s`."""

    path: Path
    start_s: float
    end_s: float
    options: ScanOptions


class ScannedPassage(msgspec.Struct, frozen=True):
    """A passage as the cache stores it. The only image is the redacted `thumbnail`."""

    position_s: float
    unix_s: float
    digest: bytes
    corners: tuple[float, ...]
    thumbnail: bytes
    descriptor: bytes
    histogram: bytes


class Scan(msgspec.Struct, frozen=True):
    """The passages of a segment or a recording, in order. A scan with an `error` is not cached."""

    passages: list[ScannedPassage]
    warnings: list[str]
    error: str | None = None


def scan_recordings(
    paths: Sequence[Path], options: ScanOptions, progress: ProgressCallback = no_progress
) -> tuple[list[FootageVehicle], int]:
    """Return the passages of `paths`, and the number of unreadable files. Damage and errors are logged."""
    scan_cache = FileCache("passages", MAX_CACHE_BYTES, MAX_CACHE_AGE_DAYS) if options.use_cache else None
    scans: dict[Path, Scan] = {}
    cache_keys: dict[Path, str] = {}
    segments: list[Segment] = []
    for path in paths:
        try:
            cache_keys[path] = _compute_cache_key(path, options)
            content = scan_cache.read_file(cache_keys[path]) if scan_cache else None
            if content:
                scans[path] = msgspec.msgpack.decode(content, type=Scan)
            else:
                segments += split_recording(path, options)
        except CameraError as error:
            scans[path] = Scan([], [], f"{path}: {error}")

    if segments:
        parts: list[tuple[Segment, Scan]] = []
        for segment, scan in zip(segments, _scan_in_processes(segments, progress), strict=True):
            parts.append((segment, scan))
            if math.isinf(segment.end_s):
                joined = join_scans(parts)
                scans[segment.path] = joined
                parts = []
                if scan_cache and not joined.error:
                    scan_cache.write_file(cache_keys[segment.path], msgspec.msgpack.encode(joined))
        if scan_cache:
            scan_cache.prune_files()

    vehicles = []
    for path in paths:
        scan = scans[path]
        for warning in scan.warnings:
            log.warning("%s", warning)
        if scan.error:
            log.error("skipped %s", scan.error)
        vehicles += [_create_vehicle(passage, path) for passage in scan.passages]
    return vehicles, sum(scan.error is not None for scan in scans.values())


def split_recording(path: Path, options: ScanOptions) -> list[Segment]:
    """Return equal segments that cover the recording. The last is unbounded. Raises `CameraError`."""
    with closing(VideoFile(path, log.warning)) as recording:
        duration_s = recording.duration_s
    count = min(max(int(duration_s / MIN_SEGMENT_S), 1), MAX_SEGMENT_COUNT)
    starts_s = [index * duration_s / count for index in range(count)]
    ends_s = [*starts_s[1:], math.inf]
    return [Segment(path, start_s, end_s, options) for start_s, end_s in zip(starts_s, ends_s, strict=True)]


def scan_segment(segment: Segment) -> Scan:
    """Return the passages whose best frame is within `BOUNDARY_TOLERANCE_S` of `segment`."""
    lane = segment.options.lane
    pipeline = Pipeline(Recognizer(Gallery()), lane)
    scanned: list[ScannedPassage] = []
    warnings: list[str] = []

    def add_passages(passages: Sequence[Passage], start_unix_s: float) -> None:
        for passage in passages:
            position_s = passage.position_s or 0.0
            if segment.start_s - BOUNDARY_TOLERANCE_S <= position_s < segment.end_s + BOUNDARY_TOLERANCE_S:
                scanned.append(_encode_passage(passage, position_s, start_unix_s + position_s))

    reader = RecordingReader(
        [segment.path],
        segment.options.geometry,
        on_warning=warnings.append,
        start_position_s=max(segment.start_s - OVERLAP_S, 0.0),
    )
    start_unix_s = 0.0
    try:
        with reader:
            while frame := reader.read_frame(
                FrameRequest(pipeline.frame_interval_s, pipeline.is_idle, lane.search_bounds)
            ):
                start_unix_s = frame.unix_s - frame.time_s
                add_passages(pipeline.process_frame(frame), start_unix_s)
                if frame.time_s > segment.end_s + OVERLAP_S:
                    break
    except CameraError as error:
        return Scan(scanned, warnings, str(error))
    add_passages(pipeline.flush(), start_unix_s)
    return Scan(sorted(scanned, key=lambda passage: passage.position_s), warnings)


def join_scans(parts: Sequence[tuple[Segment, Scan]]) -> Scan:
    """Join the scans of consecutive segments. A passage that two of them report is included once."""
    passages: list[ScannedPassage] = []
    for segment, scan in parts:
        added = list(scan.passages)
        for earlier in passages:
            if earlier.position_s >= segment.start_s - 2 * BOUNDARY_TOLERANCE_S:
                _remove_duplicate(added, earlier.position_s)
        passages += added
    warnings = dict.fromkeys(warning for _, scan in parts for warning in scan.warnings)
    error = next((scan.error for _, scan in parts if scan.error), None)
    return Scan(sorted(passages, key=lambda passage: passage.position_s), list(warnings), error)


def _remove_duplicate(passages: list[ScannedPassage], position_s: float) -> None:
    """Remove the passage nearest to `position_s`, if it is within `MAX_DUPLICATE_DISTANCE_S`."""
    nearest = min(passages, key=lambda passage: abs(passage.position_s - position_s), default=None)
    if nearest and abs(nearest.position_s - position_s) <= MAX_DUPLICATE_DISTANCE_S:
        passages.remove(nearest)


def _scan_in_processes(segments: Sequence[Segment], progress: ProgressCallback) -> Iterator[Scan]:
    """Yield the scan of each segment, in order. The pipeline holds the GIL too often to use threads."""
    process_count = min(len(os.sched_getaffinity(0)), len(segments))
    pool = ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn"), _initialize_worker)
    try:
        yield from progress(pool.map(scan_segment, segments), len(segments), "Scanning recordings")
    except BrokenProcessPool as error:
        raise CameraError(
            "a scanning process was killed; if memory is short, limit the cores with taskset"
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Exit on Ctrl-C without a traceback.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _compute_cache_key(path: Path, options: ScanOptions) -> str:
    """Return all that determines the scan of `path`. Raises `CameraError` if the file is inaccessible."""
    try:
        status = path.stat()
    except OSError as error:
        raise CameraError(str(error.strerror)) from error
    file_identity = (str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return repr((file_identity, options.geometry, options.lane, _get_software_identity()))


@cache
def _get_software_identity() -> str:
    return repr((version("edgerecog"), load_parameters()))


def _encode_passage(passage: Passage, position_s: float, unix_s: float) -> ScannedPassage:
    features = passage.best_frame.features
    thumbnail, corners = encode_redacted_thumbnail(passage.image, features, False, get_thread_detector())
    digest = hashlib.sha256(thumbnail).digest()[:DIGEST_BYTES]
    entry = Entry(UNLABELED, "", digest, False, corners, thumbnail)
    _, descriptor, histogram = create_template(entry, passage.image, features)
    return ScannedPassage(
        position_s, unix_s, digest, corners, thumbnail, descriptor.tobytes(), histogram.tobytes()
    )


def _create_vehicle(passage: ScannedPassage, path: Path) -> FootageVehicle:
    source = sanitize_source_name(f"{path.name} {passage.position_s:.1f} s")
    entry = Entry(UNLABELED, source, passage.digest, False, passage.corners, passage.thumbnail)
    descriptor = np.frombuffer(passage.descriptor, np.uint8)
    template = Template(entry, descriptor, np.frombuffer(passage.histogram, np.uint8))
    return FootageVehicle(template, str(path), passage.position_s, format_utc_time(passage.unix_s))
