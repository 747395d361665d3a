"""The capture process. It is separate because opening or reading a stream can hang forever, or crash."""

import contextlib
import mmap
import os
import pickle
import select
import signal
import socket
import sys
import time
import traceback

import av
import numpy as np

from edgerecog.arrays import BgrImage
from edgerecog.capture.frame import FrameRequest
from edgerecog.capture.freeze import FreezeDetector
from edgerecog.capture.live import PROGRESS_INTERVAL_S, LiveStream
from edgerecog.capture.protocol import (
    MAX_MESSAGE_BYTES,
    SHARED_BYTES,
    CaptureFailed,
    EndOfStream,
    FrameReady,
    Message,
    Progress,
    RecordingWarning,
    Request,
    Response,
)
from edgerecog.capture.recording import RecordingReader
from edgerecog.capture.source import Source
from edgerecog.errors import CameraAuthenticationError, CameraError

ORPHAN_TIMEOUT_S = 60  # The daemon kills a hung process sooner. This ends one whose daemon was itself killed.
POLL_INTERVAL_S = 5


class CaptureWorker:
    """Answers each request from the daemon with one response."""

    def __init__(self, connection: socket.socket, shared_memory: mmap.mmap, source: Source) -> None:
        self._connection = connection
        self._shared_memory = shared_memory
        self._source = source
        self._freeze_detector = FreezeDetector()
        self._request: FrameRequest | None = None
        self._response_count = 0
        self._reported_at_s = 0.0

    def run(self) -> None:
        """Serve until the daemon closes the connection, which raises EOFError or ConnectionError."""
        while True:
            self._wait_for_request()
            self._send(Progress())
            response: Response = EndOfStream()
            try:
                if self._source.kind == "file":
                    self._serve_recordings()
                else:
                    self._serve_camera()
            except CameraError as error:
                response = CaptureFailed(str(error), isinstance(error, CameraAuthenticationError))
            except av.FFmpegError as error:
                response = CaptureFailed(f"a frame could not be converted: {error.strerror}")
            self._wait_for_request()
            self._respond(response)

    def _serve_camera(self) -> None:
        with contextlib.closing(LiveStream(self._source, self._freeze_detector)) as stream:
            while True:
                signal.alarm(ORPHAN_TIMEOUT_S)
                timeout_s = 0 if stream.has_work(self._request) else POLL_INTERVAL_S
                readable, _, _ = select.select(
                    [self._connection.fileno(), stream.receiver.fileno()], [], [], timeout_s
                )
                if self._connection.fileno() in readable:
                    self._receive_request()
                live = stream.read_image(self._request)
                progress = stream.take_progress()
                if progress:
                    self._send(progress)
                if live:
                    shape = self._share_image(live.image)
                    unix_s = time.time() - (time.monotonic() - live.captured_at_s)
                    time_s = live.captured_at_s
                    self._respond(FrameReady(shape, time_s, unix_s, time_s, is_frozen=live.is_frozen))

    def _serve_recordings(self) -> None:
        source = self._source
        with RecordingReader(
            source.paths,
            source.geometry,
            source.start_unix_s,
            source.is_realtime,
            on_warning=lambda message: self._send(RecordingWarning(message)),
            on_progress=self._report_progress,
        ) as reader:
            while frame := reader.read_frame(self._wait_for_request()):
                response = FrameReady(
                    shape=self._share_image(frame.image),
                    time_s=frame.time_s,
                    unix_s=frame.unix_s,
                    captured_at_s=reader.get_monotonic_time(frame) if source.is_realtime else None,
                    position_s=frame.position_s,
                    recording=frame.recording,
                    outage_s=frame.outage_s,
                )
                self._respond(response)

    def _report_progress(self) -> None:
        if time.monotonic() - self._reported_at_s >= PROGRESS_INTERVAL_S:
            self._reported_at_s = time.monotonic()
            signal.alarm(ORPHAN_TIMEOUT_S)
            self._send(Progress())

    def _share_image(self, image: BgrImage) -> tuple[int, ...]:
        np.ndarray(image.shape, np.uint8, self._shared_memory)[:] = image
        return image.shape

    def _wait_for_request(self) -> FrameRequest:
        signal.alarm(0)
        while self._request is None:
            self._receive_request()
        signal.alarm(ORPHAN_TIMEOUT_S)
        return self._request

    def _receive_request(self) -> None:
        request: Request = pickle.loads(self._connection.recv(MAX_MESSAGE_BYTES))
        if request.response_count == self._response_count:
            self._request = request.frame_request

    def _respond(self, response: Response) -> None:
        self._request = None
        self._response_count += 1
        self._send(response)

    def _send(self, message: Message) -> None:
        self._connection.send(pickle.dumps(message))


def main() -> None:
    """Take the descriptors of the socket and of the shared memory, which initially holds the `Source`."""
    connection = socket.socket(fileno=int(sys.argv[1]))
    shared_memory = mmap.mmap(int(sys.argv[2]), SHARED_BYTES)
    try:
        CaptureWorker(connection, shared_memory, pickle.load(shared_memory)).run()
    except (EOFError, ConnectionError):  # The daemon has gone.
        pass
    except Exception as error:  # Its message may contain the URL, and so the password.
        traceback.print_tb(error.__traceback__)
        print(type(error).__name__, file=sys.stderr)
    os.killpg(
        os.getpid(), signal.SIGKILL
    )  # This also ends rpicam-vid, and a thread that is blocked in FFmpeg.


if __name__ == "__main__":
    main()
