"""Receives a camera's packets on a thread, so that they never wait in a socket for the decoder."""

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Iterator

import av
from av.container import InputContainer

from edgerecog.capture import network, rpicam
from edgerecog.capture.source import Source
from edgerecog.capture.stream import Packet, StreamInfo, Timeline, select_video_stream, set_time
from edgerecog.capture.timing import ArrivalClock, StreamClock
from edgerecog.capture.v4l2 import open_v4l2_camera
from edgerecog.errors import CameraError

MIN_SNAPSHOT_INTERVAL_S = 0.1
MAX_INTRA_PACKETS = 3  # Only the newest is decoded, and a raw frame is megabytes.
UNTIMED_FORMATS = ("mpjpeg", "mjpeg", "image2", "h264", "hevc")  # FFmpeg invents their timestamps.


class PacketReceiver:
    """One connection to a camera. `fileno` becomes readable when `packets` or `error` changes."""

    def __init__(self, source: Source) -> None:
        self.info: StreamInfo | None = None
        self.packets: deque[Packet] = deque()
        """Stamped with stream time, to which `clock.offset_s` is added for monotonic time."""
        self.error: Exception | None = None
        self.clock = StreamClock()
        self.snapshot_interval_s = 0.0
        self._source = source
        self._event_fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def fileno(self) -> int:
        return self._event_fd

    def clear_event(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self._event_fd)

    def close(self) -> None:
        """Disconnect. This blocks until the next packet arrives or the read times out."""
        self._stop.set()
        self._thread.join()
        os.close(self._event_fd)

    def _run(self) -> None:
        try:
            with contextlib.ExitStack() as stack:
                self._receive_packets(stack)
            self.error = CameraError("the stream ended")
        except av.FFmpegError as error:
            self.error = CameraError(network.explain_error(error))
        except Exception as error:  # The capture loop raises it again.
            self.error = error
        os.eventfd_write(self._event_fd, 1)

    def _receive_packets(self, stack: contextlib.ExitStack) -> None:
        source = self._source
        if source.kind == "rpicam":
            self._set_info(rpicam.build_stream_info(source.device))
            self._forward_packets(stack.enter_context(contextlib.closing(rpicam.read_packets(source))), None)
        elif source.kind == "v4l2":
            self._forward_container(stack.enter_context(open_v4l2_camera(source)))
        else:
            camera = network.NetworkCamera(source, stack)
            requested_at_s = time.monotonic()
            with camera.open_container() as container:
                packet_count = self._forward_container(container)
            if packet_count == 1 and source.name.startswith("http"):
                self._poll_snapshots(camera, requested_at_s)

    def _forward_container(self, container: InputContainer) -> int:
        stream = select_video_stream(container)
        self._set_info(StreamInfo.from_stream(stream))
        format_name = container.format.name
        is_untimed = (
            self._source.use_arrival_time or format_name in UNTIMED_FORMATS or format_name.endswith("_pipe")
        )
        return self._forward_packets(container.demux(stream), None if is_untimed else Timeline(stream))

    def _forward_packets(self, packets: Iterator[Packet], timeline: Timeline | None) -> int:
        """Queue `packets` until they end or `close` is called, and return their count."""
        arrival_clock = ArrivalClock()
        packet_count = 0
        read_started_at_s = time.monotonic()
        for packet in packets:
            arrived_at_s = time.monotonic()
            if self._stop.is_set():
                break
            if (
                self._source.kind == "network"
                and arrived_at_s - read_started_at_s > 0.99 * network.READ_TIMEOUT_S
            ):
                raise CameraError("it stopped answering")  # At a timeout, FFmpeg flushes what it had parsed.
            read_started_at_s = arrived_at_s
            if packet.size:
                time_s = timeline.advance(packet) if timeline else arrival_clock.stamp_packet(arrived_at_s)
                self._queue_packet(packet, time_s, arrived_at_s)
                packet_count += 1
        return packet_count

    def _poll_snapshots(self, camera: network.NetworkCamera, requested_at_s: float) -> None:
        """Request a URL that serves one image per request, at the interval that the consumer needs."""
        while True:
            interval_s = max(self.snapshot_interval_s, MIN_SNAPSHOT_INTERVAL_S)
            if self._stop.wait(requested_at_s + interval_s - time.monotonic()):
                return
            requested_at_s = time.monotonic()
            with camera.open_container() as container:
                packet = next(container.demux(select_video_stream(container)))
            if not packet.size:
                raise CameraError("it sent an empty image")
            self._queue_packet(packet, requested_at_s, requested_at_s)

    def _set_info(self, info: StreamInfo) -> None:
        if info.is_intra_only:
            self.packets = deque(maxlen=MAX_INTRA_PACKETS)
        self.info = info

    def _queue_packet(self, packet: Packet, time_s: float, arrived_at_s: float) -> None:
        self.clock.observe_packet(time_s, arrived_at_s)
        if self.clock.is_persistently_late:
            raise CameraError(
                "its packets arrive ever later than their timestamps; lower its bit rate or improve the "
                'network, or, if its clock runs slow, set clock = "arrival" in [camera]'
            )
        set_time(packet, time_s)
        self.packets.append(packet)
        os.eventfd_write(self._event_fd, 1)
