"""A video decoder that survives damaged packets, and uses hardware where it opens."""

from collections.abc import Callable

import av

from edgerecog.capture.stream import Packet, StreamInfo, get_time
from edgerecog.errors import CameraError

HARDWARE_DECODERS = {"h264": "h264_v4l2m2m", "hevc": "hevc_v4l2m2m"}
MAX_HARDWARE_DELAY_PACKETS = 25  # A hardware decoder that returns no frame for this many is abandoned.
MAX_SINGLE_THREAD_PIXELS = (
    1280 * 720
)  # One Pi core cannot decode 1080p. A second thread adds a frame of delay.


class PacketDecoder:
    """Decodes packets in order. `on_damage` receives the time of each one that is damaged."""

    def __init__(self, info: StreamInfo, use_hardware: bool, on_damage: Callable[[float], None]) -> None:
        self._info = info
        self._on_damage = on_damage
        self._packets_since_frame = 0
        hardware_decoder = self._open_hardware_decoder() if use_hardware else None
        self.is_hardware = hardware_decoder is not None
        self._decoder = hardware_decoder or self._open_software_decoder()

    def decode_packet(self, packet: Packet | None) -> list[av.VideoFrame]:
        """Return the intact frames that `packet` completes, in display order. None drains the decoder."""
        self._packets_since_frame += 1
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError:
            frames = []
            if packet is not None:
                self._on_damage(get_time(packet))
        if frames:
            self._packets_since_frame = 0
        elif self.is_hardware and self._packets_since_frame > MAX_HARDWARE_DELAY_PACKETS:
            self.is_hardware = False
            self._decoder = self._open_software_decoder()

        intact_frames = []
        for frame in frames:
            if frame.decode_error_flags:
                self._on_damage(get_time(frame))
            else:
                intact_frames.append(frame)
        return intact_frames

    def reset(self) -> None:
        """Discard the reference frames and delayed output. The next packet must be a key frame."""
        if not self.is_hardware:  # V4L2 decoders cannot be flushed, and resynchronize at a key frame.
            self._decoder.flush_buffers()

    def _open_hardware_decoder(self) -> av.VideoCodecContext | None:
        codec_name = HARDWARE_DECODERS.get(self._info.codec_name)
        if codec_name not in av.codecs_available:
            return None
        try:
            return self._info.create_decoder({}, codec_name=codec_name)
        except av.FFmpegError:
            return None

    def _open_software_decoder(self) -> av.VideoCodecContext:
        info = self._info
        is_large = info.width_px * info.height_px > MAX_SINGLE_THREAD_PIXELS
        try:
            if info.is_intra_only:
                return info.create_decoder({"err_detect": "+explode"})
            return info.create_decoder({}, thread_count=2 if is_large else 1)
        except av.FFmpegError as error:
            raise CameraError(f"its {info.codec_name} stream cannot be decoded: {error.strerror}") from None
