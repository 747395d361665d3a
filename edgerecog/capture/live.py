"""Decodes a camera's packets as they arrive, and sheds them when it falls behind."""

import math
import time
from typing import NamedTuple

from edgerecog.arrays import BgrImage
from edgerecog.capture.frame import FrameRequest
from edgerecog.capture.freeze import FreezeDetector
from edgerecog.capture.protocol import Progress
from edgerecog.capture.receiver import PacketReceiver
from edgerecog.capture.selection import FrameSelector
from edgerecog.capture.source import Source
from edgerecog.capture.stream import get_time
from edgerecog.errors import CameraError

MAX_SKIP_S = 4.2  # Covers the usual key-frame intervals of 1 to 4 s.
MAX_QUEUE_LAG_S = 1.5  # Older packets are dropped as soon as a newer key frame has arrived.
MAX_QUEUE_SPAN_S = 30.0  # They are dropped even without one beyond this, which bounds memory.
REPLAY_TIMEOUT_S = 1.5  # How long a replay may hold back the newest frame.
PROGRESS_INTERVAL_S = 1.0
NO_FRAME_TIMEOUT_S = 6.0
REOPEN_FROZEN_S = 30.0  # A frozen image may be a very still scene, so frames flow between attempts.


class LiveImage(NamedTuple):
    image: BgrImage
    captured_at_s: float
    is_frozen: bool


class LiveStream:
    """One connection. Call `read_image` whenever `receiver` is readable or `has_work` is true."""

    def __init__(self, source: Source, freeze_detector: FreezeDetector) -> None:
        self.receiver = PacketReceiver(source)
        self._source = source
        self._selector: FrameSelector | None = None
        self._freeze_detector = freeze_detector
        self._needs_key_frame = True
        self._has_delivered = False
        self._wake_count = 0
        self._replay_until_s = -math.inf
        self._dropped_frame_count = 0
        self._damaged_frame_count = 0
        self._reported_quiet_until_s = -math.inf
        self._reported_at_s = -math.inf
        self._has_new_packets = False
        self._opened_at_s = time.monotonic()
        self._observed_at_s = self._opened_at_s

    def close(self) -> None:
        self.receiver.close()

    def has_work(self, request: FrameRequest | None) -> bool:
        """Return whether `read_image` can proceed without another packet."""
        if self._selector is None:
            return False
        if request is not None:
            return self._selector.has_input or (self._selector.is_skipping and not request.is_idle)
        return bool(self._selector.queue) and self._can_discard(self._selector)

    def read_image(self, request: FrameRequest | None) -> LiveImage | None:
        """Return the requested image, if the packets received so far contain it.

        Without a request, one frame is decoded and discarded, so that the next request gets a current one.
        Raises CameraError when the connection ends.
        """
        error = self.receiver.error
        selector = self._queue_received_packets()
        if error:
            raise error
        if selector is None:
            return None
        self._shed_packets(selector)
        if request is None:
            if selector.queue and self._can_discard(selector):
                selector.discard_next_packet()
            self._observed_at_s = time.monotonic()
            return None

        self.receiver.snapshot_interval_s = request.interval_s
        frame = selector.select_frame(request)
        self._update_replay_state(selector)
        if frame is None:
            return None
        image = selector.converter.convert_frame(frame)
        self._has_delivered = True
        self._observed_at_s = time.monotonic()
        captured_at_s = get_time(frame) + self.receiver.clock.offset_s
        return LiveImage(image, captured_at_s, self._check_frozen(selector, image, captured_at_s))

    def take_progress(self) -> Progress | None:
        """Return a report if there is news, or if packets have arrived and one is due."""
        selector = self._selector
        if selector is None:
            return None
        now_s = time.monotonic()
        quiet_until_s = None
        if selector.quiet_until_s > self._reported_quiet_until_s:
            self._reported_quiet_until_s = selector.quiet_until_s
            self._observed_at_s = now_s
            quiet_until_s = selector.quiet_until_s + self.receiver.clock.offset_s
        elif not self._has_new_packets or now_s - self._reported_at_s < PROGRESS_INTERVAL_S:
            return None

        waiting_reason = None
        if now_s - self._observed_at_s > NO_FRAME_TIMEOUT_S:
            waiting_reason = "its packets cannot be decoded"
            if self._needs_key_frame:
                waiting_reason = "waiting for a key frame; shorten its key-frame interval to about 2 s"
        progress = Progress(
            quiet_until_s, self._dropped_frame_count, self._damaged_frame_count, waiting_reason
        )
        self._dropped_frame_count = 0
        self._damaged_frame_count = 0
        self._has_new_packets = False
        self._reported_at_s = now_s
        return progress

    def _queue_received_packets(self) -> FrameSelector | None:
        receiver = self.receiver
        receiver.clear_event()
        if receiver.info is None:
            return None
        if self._selector is None:
            source = self._source
            self._selector = FrameSelector(
                receiver.info, source.geometry, MAX_SKIP_S, self._count_damage, source.use_hardware_decoder
            )
        queue = self._selector.queue
        while receiver.packets:
            packet = receiver.packets.popleft()
            self._has_new_packets = True
            if receiver.info.is_intra_only:
                queue.clear()
            if packet.is_keyframe or receiver.info.is_intra_only:
                self._needs_key_frame = False
            if not self._needs_key_frame:
                queue.append(packet)
        return self._selector

    def _shed_packets(self, selector: FrameSelector) -> None:
        queue = selector.queue
        now_s = time.monotonic()
        if not queue or now_s < self._replay_until_s:
            return
        if now_s - (get_time(queue[0]) + self.receiver.clock.offset_s) <= MAX_QUEUE_LAG_S:
            return
        drop_count = max((index for index, packet in enumerate(queue) if packet.is_keyframe), default=0)
        if get_time(queue[-1]) - get_time(queue[drop_count]) > MAX_QUEUE_SPAN_S:
            drop_count = len(queue)
            self._needs_key_frame = True
        if drop_count:
            selector.drop_packets(drop_count)
            if self._has_delivered:  # A server may begin with a cached group of pictures.
                self._dropped_frame_count += drop_count

    def _can_discard(self, selector: FrameSelector) -> bool:
        is_replaying = time.monotonic() < self._replay_until_s
        return not (selector.is_skipping or selector.is_intra_only or is_replaying)

    def _update_replay_state(self, selector: FrameSelector) -> None:
        if selector.wake_count != self._wake_count:
            self._wake_count = selector.wake_count
            self._replay_until_s = time.monotonic() + REPLAY_TIMEOUT_S
        if not selector.has_input:
            self._replay_until_s = -math.inf

    def _check_frozen(self, selector: FrameSelector, image: BgrImage, captured_at_s: float) -> bool:
        is_frozen = self._freeze_detector.update(image, captured_at_s, selector.key_frame_count)
        # With long key-frame intervals, reconnecting would blind the gate until the next one.
        can_reopen = (
            selector.key_interval_s <= MAX_SKIP_S and captured_at_s - self._opened_at_s > REOPEN_FROZEN_S
        )
        if is_frozen and can_reopen:
            raise CameraError("its picture is frozen")
        return is_frozen

    def _count_damage(self, time_s: float) -> None:
        self._damaged_frame_count += 1
