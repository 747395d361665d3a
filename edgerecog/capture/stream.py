"""The parameters and timestamps of a demuxed video stream."""

import struct
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self, cast

import av

from edgerecog.capture.frame import MAX_PIXELS
from edgerecog.errors import CameraError

TICKS_PER_S = 1_000_000
TIME_BASE = Fraction(1, TICKS_PER_S)
DEFAULT_FPS = 25
MAX_BACKWARD_STEP_S = 0.5  # A larger step back in decoding timestamps is a restart of the clock.

Packet = av.Packet[Any]
Matrix = tuple[tuple[int, int], tuple[int, int]]
"""Maps a pixel's (x, y) to its displayed (x, y). Its entries are -1, 0 or 1."""

IDENTITY: Matrix = ((1, 0), (0, 1))


@dataclass(frozen=True, slots=True)
class StreamInfo:
    """What a decoder needs from a stream, copied so that it outlives the container."""

    codec_name: str
    is_intra_only: bool
    extradata: bytes | None
    width_px: int
    height_px: int
    pixel_format: str | None
    bits_per_coded_sample: int
    pixel_aspect: float
    display_matrix: Matrix

    @classmethod
    def from_stream(cls, stream: av.VideoStream) -> Self:
        context = stream.codec_context
        if context is None:
            raise CameraError("FFmpeg has no decoder for its video codec; use H.264, H.265 or Motion JPEG")
        require_supported_size(context.width, context.height)
        return cls(
            codec_name=context.name,
            is_intra_only=context.codec.intra_only,
            extradata=context.extradata,
            width_px=context.width,
            height_px=context.height,
            pixel_format=context.pix_fmt,
            bits_per_coded_sample=context.bits_per_coded_sample,
            pixel_aspect=float(stream.sample_aspect_ratio or context.sample_aspect_ratio or 1),
            display_matrix=_parse_display_matrix(context.coded_side_data.get("display_matrix")),
        )

    def create_decoder(
        self, options: dict[str, str], thread_count: int = 1, codec_name: str | None = None
    ) -> av.VideoCodecContext:
        """Open a decoder for packets that carry `set_time` timestamps. Raises av.FFmpegError."""
        decoder = cast(av.VideoCodecContext, av.CodecContext.create(codec_name or self.codec_name, "r"))
        decoder.extradata = self.extradata
        decoder.width = self.width_px
        decoder.height = self.height_px
        decoder.bits_per_coded_sample = self.bits_per_coded_sample
        if self.pixel_format:
            decoder.pix_fmt = self.pixel_format
        decoder.pkt_timebase = TIME_BASE
        decoder.thread_type = "FRAME"
        decoder.thread_count = thread_count
        decoder.options = {**options}
        decoder.open()
        return decoder


class Timeline:
    """Converts a stream's timestamps to seconds from its start, across restarts and missing values."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._time_base_s = float(stream.time_base or TIME_BASE)
        frame_rate = stream.average_rate or stream.guessed_rate
        if stream.container.format.flags & av.format.Flags.no_timestamps.value:
            frame_rate = stream.codec_context.framerate or frame_rate  # The demuxer assumes 25.
        self.period_s = 1 / float(frame_rate or DEFAULT_FPS)
        self._shift_s = -(stream.start_time or 0) * self._time_base_s
        self._decode_time_s: float | None = None

    def advance(self, packet: Packet) -> float:
        """Return the presentation time of `packet`, the next one in decoding order."""
        previous_s = self._decode_time_s
        expected_s = 0.0 if previous_s is None else previous_s + self.period_s
        dts = packet.pts if packet.dts is None else packet.dts
        if dts is None:
            self._decode_time_s = expected_s
            return expected_s

        decode_time_s = dts * self._time_base_s + self._shift_s
        if previous_s is not None and decode_time_s < previous_s - MAX_BACKWARD_STEP_S:
            self._shift_s += expected_s - decode_time_s
            decode_time_s = expected_s
        self._decode_time_s = decode_time_s
        return decode_time_s if packet.pts is None else packet.pts * self._time_base_s + self._shift_s


def select_video_stream(container: av.container.InputContainer) -> av.VideoStream:
    """Return the container's main video stream."""
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream):
        raise CameraError("it has no video stream")
    return stream


def require_supported_size(width_px: int, height_px: int) -> None:
    if width_px * height_px > MAX_PIXELS:
        raise CameraError(f"its {width_px}×{height_px} image is larger than 4K; use a smaller stream")


def set_time(packet: Packet, time_s: float) -> None:
    """Replace the packet's timestamps. The decoder copies them to the frame."""
    packet.time_base = TIME_BASE
    packet.pts = round(time_s * TICKS_PER_S)
    packet.dts = None


def get_time(item: Packet | av.VideoFrame) -> float:
    """Return the time that `set_time` gave to a packet, or to the packet of a frame."""
    return (item.pts or 0) / TICKS_PER_S


def _parse_display_matrix(data: bytes | None) -> Matrix:
    """Round FFmpeg's 3×3 display matrix to a multiple of 90°, with or without a mirror."""
    if not data:
        return IDENTITY
    xx, yx, _, xy, yy = struct.unpack_from("=5i", data)
    if abs(yx) > abs(xx):
        return (0, -1 if xy < 0 else 1), (-1 if yx < 0 else 1, 0)
    return (-1 if xx < 0 else 1, 0), (0, -1 if yy < 0 else 1)
