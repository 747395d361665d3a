"""Reads the frames of video files, in the calling process."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Self

import av

from edgerecog.capture.frame import Frame, FrameRequest, measure_outage
from edgerecog.capture.selection import FrameSelector
from edgerecog.capture.source import Geometry
from edgerecog.capture.stream import get_time
from edgerecog.capture.video_file import VideoFile
from edgerecog.errors import CameraError

log = logging.getLogger(__name__)

MAX_SKIP_S = 12.0  # Covers x264's default of 250 frames between key frames.
MAX_REALTIME_LAG_S = 0.25
MAX_SEGMENT_GAP_S = 1.5  # Creation times are whole seconds, so consecutive segments abut only to within this.


class RecordingReader:
    """Reads `paths` in order as one sequence of frames.

    Args:
        start_unix_s: When the first file starts. It overrides the creation times, but keeps their spacing.
        is_realtime: Return each frame at its own time, and skip those that the caller is too slow for.
        on_warning: Receives a message about damage, truncation, or a file that is skipped.
        on_progress: Called for each packet, also while a quiet interval is being skipped.
        start_position_s: Begin each file at its last key frame before this position.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        geometry: Geometry | None = None,
        start_unix_s: float | None = None,
        is_realtime: bool = False,
        on_warning: Callable[[str], None] = log.warning,
        on_progress: Callable[[], None] = lambda: None,
        start_position_s: float = 0.0,
    ) -> None:
        self._paths = paths
        self._geometry = geometry or Geometry()
        self._start_unix_s = start_unix_s
        self._is_realtime = is_realtime
        self._on_warning = on_warning
        self._on_progress = on_progress
        self._start_position_s = start_position_s
        self._request = FrameRequest()
        self._clock_correction_s: float | None = None
        self._end_unix_s: float | None = None
        self._end_s = 0.0
        self._observed_s = 0.0
        self._monotonic_origin_s: float | None = None
        self._frames = self._read_files()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._frames.close()

    def read_frame(self, request: FrameRequest) -> Frame | None:
        """Return the next requested frame, or None at the end. The caller owns its image.

        Raises CameraError if a file is unreadable, but only after the other files have been read.
        """
        self._request = FrameRequest(request.interval_s) if self._is_realtime else request
        return next(self._frames, None)

    def get_monotonic_time(self, frame: Frame) -> float:
        """Return when `frame` is due on the monotonic clock, with `is_realtime`."""
        if self._monotonic_origin_s is None:
            self._monotonic_origin_s = time.monotonic() - frame.time_s
        return self._monotonic_origin_s + frame.time_s

    def _read_files(self) -> Generator[Frame]:
        unreadable_count = 0
        for path in self._paths:
            try:
                with contextlib.closing(VideoFile(path, self._on_warning)) as recording:
                    yield from self._read_file(recording)
            except CameraError as error:
                if len(self._paths) == 1:
                    raise CameraError(f"{path}: {error}") from None
                unreadable_count += 1
                self._on_warning(f"{path}: {error}; continuing with the next file")
        if unreadable_count:
            raise CameraError(f"{unreadable_count} of {len(self._paths)} video files could not be read")

    def _read_file(self, recording: VideoFile) -> Iterator[Frame]:
        start_unix_s = self._get_start_time(recording)
        offset_s = self._end_s
        if self._end_unix_s is not None and abs(start_unix_s - self._end_unix_s) > MAX_SEGMENT_GAP_S:
            self._observed_s = -math.inf
        selector = FrameSelector(recording.info, self._geometry, MAX_SKIP_S, recording.report_damage)
        frame_count = 0
        try:
            for decoded in self._select_frames(recording, selector, offset_s):
                position_s = get_time(decoded)
                time_s = offset_s + position_s
                observed_s = max(self._observed_s, offset_s + selector.quiet_until_s)
                self._observed_s = time_s
                frame = Frame(
                    image=selector.converter.convert_frame(decoded).copy(),
                    time_s=time_s,
                    unix_s=start_unix_s + position_s,
                    position_s=position_s,
                    recording=str(recording.path),
                    outage_s=measure_outage(time_s - observed_s, self._request),
                )
                if self._is_realtime:
                    self._wait_until(self.get_monotonic_time(frame))
                frame_count += 1
                yield frame
        finally:
            self._observed_s = max(self._observed_s, offset_s + selector.quiet_until_s)
            self._end_s = offset_s + recording.end_s
            self._end_unix_s = start_unix_s + recording.end_s
        if not frame_count:
            raise CameraError("it contains no frame that can be decoded")

    def _select_frames(
        self, recording: VideoFile, selector: FrameSelector, offset_s: float
    ) -> Iterator[av.VideoFrame]:
        def select_queued_frames() -> Iterator[av.VideoFrame]:
            while frame := selector.select_frame(self._request, self._get_earliest_position(offset_s)):
                yield frame

        for packet in recording.read_packets():
            is_before_start = self._start_position_s > 0 and recording.end_s < self._start_position_s
            if is_before_start and packet.is_keyframe:
                selector.queue.clear()
            selector.queue.append(packet)
            self._on_progress()
            if not is_before_start:
                yield from select_queued_frames()
        # No key frame follows to confirm that the buffered packets are static.
        selector.stop_skipping()
        yield from select_queued_frames()
        selector.drain_decoder()
        yield from select_queued_frames()

    def _get_earliest_position(self, offset_s: float) -> float:
        """Return the earliest position that may be returned. An edit list hides the negative ones."""
        if self._monotonic_origin_s is None:
            return 0.0
        return max(0.0, time.monotonic() - self._monotonic_origin_s - offset_s - MAX_REALTIME_LAG_S)

    def _wait_until(self, monotonic_s: float) -> None:
        while time.monotonic() < monotonic_s:
            time.sleep(min(max(monotonic_s - time.monotonic(), 0), 1))
            self._on_progress()

    def _get_start_time(self, recording: VideoFile) -> float:
        created_unix_s = recording.get_creation_time()
        if self._start_unix_s is None:
            return recording.estimate_start_time() if created_unix_s is None else created_unix_s
        if created_unix_s is not None and self._clock_correction_s is not None:
            return created_unix_s + self._clock_correction_s
        start_unix_s = self._start_unix_s if self._end_unix_s is None else self._end_unix_s
        if created_unix_s is not None:
            self._clock_correction_s = start_unix_s - created_unix_s
        return start_unix_s
