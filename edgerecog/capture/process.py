"""The daemon's end of one capture process."""

import contextlib
import mmap
import os
import pickle
import signal
import socket
import subprocess
import sys

import numpy as np

from edgerecog.arrays import BgrImage
from edgerecog.capture.frame import FrameRequest
from edgerecog.capture.protocol import MAX_MESSAGE_BYTES, SHARED_BYTES, Message, Request, Response
from edgerecog.capture.source import Source
from edgerecog.profiling import read_process_cpu_time

REAP_TIMEOUT_S = 0.5  # A process that is stuck in a device driver outlives SIGKILL.


class CaptureProcess:
    """The source is passed in private memory, so its password is in no argument or environment."""

    def __init__(self, source: Source) -> None:
        self._response_count = 0
        self._socket, child_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with child_socket, os.fdopen(os.memfd_create("frame"), "r+b") as memory_file:
            memory_file.truncate(SHARED_BYTES)
            self._shared_memory = mmap.mmap(memory_file.fileno(), SHARED_BYTES)
            pickle.dump(source, self._shared_memory)  # Thousands of paths would not fit in a datagram.
            inherited_fds = (child_socket.fileno(), memory_file.fileno())
            self._child = subprocess.Popen(
                [sys.executable, "-u", "-P", "-m", "edgerecog.capture.worker", *map(str, inherited_fds)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=inherited_fds,
                start_new_session=True,
            )

    def fileno(self) -> int:
        return self._socket.fileno()

    def read_cpu_time(self) -> float:
        """Return the CPU seconds that the process has used."""
        return read_process_cpu_time(self._child.pid)

    def send_request(self, request: FrameRequest) -> None:
        with contextlib.suppress(ConnectionError, BlockingIOError):  # `receive_message` reports a death.
            self._socket.send(pickle.dumps(Request(request, self._response_count)), socket.MSG_DONTWAIT)

    def receive_message(self) -> Message | None:
        """Return the next message, or None if there is none yet. Raises EOFError if the process has died."""
        try:
            message: Message = pickle.loads(self._socket.recv(MAX_MESSAGE_BYTES, socket.MSG_DONTWAIT))
        except BlockingIOError:
            return None
        except ConnectionError as error:
            raise EOFError from error
        if isinstance(message, Response):
            self._response_count += 1
        return message

    def get_image(self, shape: tuple[int, ...]) -> BgrImage:
        """Return a view of the shared memory, which is valid until the next request."""
        return np.ndarray(shape, np.uint8, self._shared_memory)

    def kill(self) -> None:
        self._socket.close()
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait(REAP_TIMEOUT_S)
