"""Convert POSIX signals to flags that the main loop reads.

This module imports only the standard library, so the handlers can be installed before the slow imports.
"""

import contextlib
import os
import signal
from types import FrameType


class SignalHandler:
    """Handle SIGTERM and SIGINT (stop) and SIGHUP (reload). Construction installs the handlers.

    Until `enable_graceful_shutdown` is called there is nothing to clean up, so a stop signal raises
    `SystemExit(0)` and interrupts a slow startup.
    """

    def __init__(self) -> None:
        self.is_stop_requested = False
        self._is_reload_requested = False
        self._is_shutdown_graceful = False
        self._read_fd, write_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(write_fd, warn_on_full_buffer=False)
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(signal_number, self._handle_signal)

    def enable_graceful_shutdown(self) -> None:
        """Make later stop signals set `is_stop_requested` instead of exiting."""
        self._is_shutdown_graceful = True

    def fileno(self) -> int:
        """Return the file descriptor that becomes readable when a signal arrives."""
        return self._read_fd

    def drain_wakeup_pipe(self) -> None:
        """Discard the pending bytes of `fileno()`, so that the next poll blocks."""
        with contextlib.suppress(BlockingIOError):
            os.read(self._read_fd, 4096)

    def consume_reload_request(self) -> bool:
        """Return whether SIGHUP has arrived since the last call."""
        if not self._is_reload_requested:
            return False
        self._is_reload_requested = False
        return True

    def _handle_signal(self, signal_number: int, _frame: FrameType | None) -> None:
        if signal_number == signal.SIGHUP:
            self._is_reload_requested = True
        elif self._is_shutdown_graceful:
            self.is_stop_requested = True
        else:
            raise SystemExit(0)
