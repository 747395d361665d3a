"""Decides which packets to decode, and which decoded frames to return.

While the consumer is idle, packets are buffered and only probed for motion. A key frame that shows no change
discards the buffer. Motion replays it, so the consumer misses no frame that it would otherwise get.
"""

import math
from collections import deque
from collections.abc import Callable

import av

from edgerecog.capture.activity import THRESHOLDS_BY_CODEC, ActivityProbe, is_supported_frame
from edgerecog.capture.codec import PacketDecoder
from edgerecog.capture.conversion import ImageConverter
from edgerecog.capture.frame import MIN_OUTAGE_S, FrameRequest
from edgerecog.capture.source import Geometry
from edgerecog.capture.stream import TICKS_PER_S, Packet, StreamInfo, get_time

PROBE_WINDOW_S = 0.39  # Bounds the delay in noticing motion. Just under 10 frames at 25 per second.
MIN_PROBE_WINDOW_PACKETS = 3
WAKE_HOLD_S = 1.0  # How long every frame is decoded after a probe finds motion.


class FrameSelector:
    """Turns the packets of one stream into the frames that were requested. All times are stream times.

    At most `max_skip_s` of packets are buffered, which bounds the work of a replay.
    """

    def __init__(
        self,
        info: StreamInfo,
        geometry: Geometry,
        max_skip_s: float,
        on_damage: Callable[[float], None],
        use_hardware: bool = False,
    ) -> None:
        self.converter = ImageConverter(info, geometry)
        self.queue: deque[Packet] = deque()
        """Packets that have been neither decoded nor probed."""
        self.is_skipping = False
        self.quiet_until_s = -math.inf
        """The time up to which probes found no motion since the last returned frame."""
        self.key_interval_s = 0.0
        self.key_frame_count = 0
        self.wake_count = 0

        self.is_intra_only = info.is_intra_only
        self._max_skip_s = max_skip_s
        self._decoder = PacketDecoder(info, use_hardware, on_damage)
        self._probe = ActivityProbe(info, self.converter) if info.codec_name in THRESHOLDS_BY_CODEC else None
        self._decoded: deque[av.VideoFrame] = deque()
        self._skipped: list[Packet] = []
        self._window: list[Packet] = []
        self._key_packet: Packet | None = None
        self._reference: av.VideoFrame | None = None
        self._selected_s = -math.inf
        self._earliest_s = -math.inf
        self._newest_s = -math.inf
        self._decode_until_s = -math.inf

    @property
    def has_input(self) -> bool:
        """Whether `select_frame` can proceed without another packet."""
        return bool(self._decoded or self.queue)

    def select_frame(self, request: FrameRequest, earliest_s: float = -math.inf) -> av.VideoFrame | None:
        """Return the next requested frame, not before `earliest_s`, or None once `queue` is exhausted."""
        interval_s = max(request.interval_s - 1 / TICKS_PER_S, 0.5 / TICKS_PER_S)
        due_s = max(self._selected_s + interval_s, earliest_s, self._earliest_s)
        if not request.is_idle:
            self.stop_skipping()
        while self.has_input:
            if self._decoded:
                frame = self._decoded.popleft()
                if get_time(frame) >= due_s:
                    self._selected_s = get_time(frame)
                    self._reference = frame
                    return frame
            elif self.is_skipping or self._start_skipping(request):
                self._skip_packet(request)
            else:
                self._decode_packet(due_s)
        return None

    def discard_next_packet(self) -> None:
        """Decode one queued packet and drop its output, to keep up while no frame is requested."""
        self._decode_packet(due_s=math.inf)
        self._decoded.clear()

    def stop_skipping(self) -> None:
        """Return the buffered packets to the queue, to be decoded in order."""
        if self.is_skipping:
            self.is_skipping = False
            self.wake_count += 1
            self.queue.extendleft(reversed(self._skipped))
            self._skipped = []
            self._window = []
            self._decode_until_s = self._newest_s + WAKE_HOLD_S

    def drop_packets(self, count: int) -> None:
        """Drop the buffer and the first `count` queued packets. A key frame must follow them."""
        self.is_skipping = False
        self._skipped = []
        self._window = []
        self._decoded.clear()
        self._reference = None
        self._decoder.reset()
        for _ in range(count):
            self.queue.popleft()
        if self.queue:
            self._earliest_s = get_time(self.queue[0])

    def drain_decoder(self) -> None:
        """Make the decoder's delayed frames available, at the end of the stream."""
        self._decoded.extend(self._decoder.decode_packet(None))

    def _pop_packet(self) -> Packet:
        packet = self.queue.popleft()
        time_s = get_time(packet)
        if packet.is_keyframe and time_s > self._newest_s:  # A replayed packet is not counted again.
            if self._key_packet is not None:
                self.key_interval_s = time_s - get_time(self._key_packet)
            self._key_packet = packet
            self.key_frame_count += 1
        self._newest_s = max(self._newest_s, time_s)
        return packet

    def _decode_packet(self, due_s: float) -> None:
        packet = self._pop_packet()
        if not self.is_intra_only or get_time(packet) >= due_s or packet.is_corrupt:
            self._decoded.extend(self._decoder.decode_packet(packet))

    def _start_skipping(self, request: FrameRequest) -> bool:
        if not request.is_idle or self._decoder.is_hardware or self._probe is None:
            return False
        if self._key_packet is None or self._reference is None or not is_supported_frame(self._reference):
            return False
        time_s = get_time(self.queue[0])
        since_key_s = time_s - get_time(self._key_packet)
        # Skipping saves work only if a key frame arrives before the buffer is full.
        is_key_frame_near = self.key_interval_s - since_key_s < self._max_skip_s
        is_key_frame_overdue = since_key_s > max(self.key_interval_s, self._max_skip_s)
        is_reference_recent = time_s - self._selected_s <= request.interval_s + MIN_OUTAGE_S
        if time_s <= self._decode_until_s or is_key_frame_overdue:
            return False
        if is_key_frame_near and is_reference_recent:
            self._probe.load_parameter_sets(self._key_packet)
            self.is_skipping = True
        return self.is_skipping

    def _skip_packet(self, request: FrameRequest) -> None:
        """Move one packet to the buffer, and stop skipping unless the scene is provably static."""
        assert self._probe is not None
        previous_s = self._newest_s
        packet = self._pop_packet()
        self._skipped.append(packet)
        follows_gap = self._newest_s - previous_s > MIN_OUTAGE_S
        is_buffer_full = self._newest_s - get_time(self._skipped[0]) > self._max_skip_s
        if packet.is_corrupt or follows_gap or is_buffer_full:
            self.stop_skipping()
        elif packet.is_keyframe:
            self._check_key_frame(self._probe, packet, request)
        else:
            self._window.append(packet)
            self._check_window(self._probe, request)

    def _check_window(self, probe: ActivityProbe, request: FrameRequest) -> None:
        window_s = self._newest_s - max(self.quiet_until_s, self._selected_s)
        if window_s < PROBE_WINDOW_S or len(self._window) < MIN_PROBE_WINDOW_PACKETS:
            return
        if probe.has_motion(self._window, request.region):
            self.stop_skipping()
        else:
            self.quiet_until_s = self._newest_s
            self._window = []

    def _check_key_frame(self, probe: ActivityProbe, packet: Packet, request: FrameRequest) -> None:
        assert self._reference is not None
        frame = probe.decode_packet(packet)
        if frame is None or probe.has_changed(frame, self._reference, request.region):
            self.stop_skipping()
            return
        self._decoder.reset()
        self._skipped = [packet]
        self._window = []
        self.quiet_until_s = get_time(packet)
        self._decoded.append(frame)
