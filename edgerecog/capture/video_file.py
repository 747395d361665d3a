"""Demuxes one video file, and reports where it is damaged or truncated."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import av

from edgerecog.capture.integrity import may_be_damaged
from edgerecog.capture.stream import Packet, StreamInfo, Timeline, select_video_stream, set_time
from edgerecog.errors import CameraError

MAX_CONSECUTIVE_DEMUX_ERRORS = 1000
DAMAGE_WARNING_INTERVAL_S = 2.0
MIN_MISSING_S = 1.0  # A shorter gap, or shortfall from the declared duration, is not reported.
MIN_MISSING_PERIODS = 5
MIN_CREATION_YEAR = 1980  # An earlier creation time is the epoch of a recorder that has no clock.


class VideoFile:
    """An open video file. Raises CameraError, whose message omits the path, if it is unreadable."""

    def __init__(self, path: Path, on_warning: Callable[[str], None]) -> None:
        self.path = path
        self.end_s = 0.0
        """The end of the last frame that has been demuxed."""
        self._on_warning = on_warning
        self._damaged_at_s = -math.inf
        try:
            self._container = av.open(f"file:{path}", "r", options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise CameraError(_explain_open_error(path, error)) from None
        with contextlib.ExitStack() as stack:
            stack.callback(self.close)
            self._stream = select_video_stream(self._container)
            self.info = StreamInfo.from_stream(self._stream)
            stack.pop_all()

    @property
    def duration_s(self) -> float:
        """The container's duration, which FFmpeg may have estimated, or zero if it is unknown."""
        return (self._container.duration or 0) / av.time_base

    def close(self) -> None:
        self._container.close()

    def read_packets(self) -> Iterator[Packet]:
        """Yield the packets, stamped with their positions. Those that may be damaged have `is_corrupt`."""
        timeline = Timeline(self._stream)
        min_gap_s = max(MIN_MISSING_S, MIN_MISSING_PERIODS * timeline.period_s)
        packet_count = 0
        for packet in self._demux():
            position_s = timeline.advance(packet)
            if packet_count and position_s - self.end_s > min_gap_s:
                self._warn(f"no frames from {format_position(self.end_s)} to {format_position(position_s)}")
            if packet.is_corrupt:
                self.report_damage(position_s)
            elif may_be_damaged(packet, self.info):
                packet.is_corrupt = True
            packet_count += 1
            self.end_s = max(self.end_s, position_s + timeline.period_s)
            set_time(packet, position_s)
            yield packet

        duration_s = self._get_declared_duration()
        has_every_frame = 0 < self._stream.frames <= packet_count
        if packet_count and not has_every_frame and duration_s - self.end_s > min_gap_s:
            self._warn(
                f"the file is cut short: it ends at {format_position(self.end_s)}, "
                f"but its header declares {format_position(duration_s)}"
            )

    def report_damage(self, position_s: float) -> None:
        """Warn once for each run of damaged frames."""
        if abs(position_s - self._damaged_at_s) > DAMAGE_WARNING_INTERVAL_S:
            self._warn(
                f"damaged video at {format_position(position_s)}; continuing with the next intact frame"
            )
        self._damaged_at_s = position_s

    def get_creation_time(self) -> float | None:
        """Return the creation time in the file's metadata as a Unix time, or None if there is none."""
        for metadata in (self._container.metadata, self._stream.metadata):
            with contextlib.suppress(ValueError):
                created = datetime.fromisoformat(metadata.get("creation_time", ""))
                if created.year >= MIN_CREATION_YEAR:
                    return created.replace(tzinfo=created.tzinfo or UTC).timestamp()
        return None

    def estimate_start_time(self) -> float:
        """Return the Unix time of the first frame, given that the recorder last wrote the file at its end."""
        return self.path.stat().st_mtime - self.duration_s

    def _demux(self) -> Iterator[Packet]:
        error_count = 0
        while error_count < MAX_CONSECUTIVE_DEMUX_ERRORS:
            try:
                for packet in self._container.demux(self._stream):
                    if packet.size:
                        error_count = 0
                        yield packet
                return
            except av.FFmpegError:
                error_count += 1
                self.report_damage(self.end_s)
        self._warn(f"the rest of the file, from {format_position(self.end_s)}, cannot be read")

    def _get_declared_duration(self) -> float:
        """Return the duration of the video stream according to the header, or zero if there is none."""
        stream = self._stream
        if self._container.format.name == "avi" and stream.time_base:
            return float(stream.frames * stream.time_base)  # FFmpeg scales `duration` to the file's size.
        if stream.duration and stream.time_base:
            return float(stream.duration * stream.time_base)
        tag = re.fullmatch(r"(\d+):(\d+):(\d+(?:\.\d+)?)", stream.metadata.get("DURATION", ""))
        if tag:
            start_s = float((stream.start_time or 0) * (stream.time_base or 0))
            return int(tag[1]) * 3600 + int(tag[2]) * 60 + float(tag[3]) - start_s
        has_other_streams = len(self._container.streams) > 1  # Their duration may be longer.
        return 0.0 if has_other_streams else self.duration_s

    def _warn(self, message: str) -> None:
        self._on_warning(f"{self.path}: {message}")


def format_position(position_s: float) -> str:
    """Format a position as "83.2 s (0:01:23)"."""
    minutes, seconds = divmod(int(max(position_s, 0)), 60)
    return f"{max(position_s, 0):.1f} s ({minutes // 60}:{minutes % 60:02}:{seconds:02})"


def _explain_open_error(path: Path, error: av.FFmpegError) -> str:
    try:
        with path.open("rb") as file:
            header = file.read(8)
    except OSError as os_error:
        return str(os_error.strerror)
    if not header:
        return "the file is empty"
    if header[4:] == b"ftyp":
        return "the MP4 file is cut short or damaged: its index (the moov atom) is missing or unreadable"
    return f"it is not a video that FFmpeg can read ({error.strerror})"
