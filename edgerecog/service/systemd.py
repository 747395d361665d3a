"""The sd_notify protocol, and structured logging to journald."""

import logging
import os
import sys

from edgerecog.errors import SettingsError


class SystemdNotifier:
    """Send service state to systemd. Without `NOTIFY_SOCKET` in the environment, each method is a no-op.

    If standard error is connected to journald, construction replaces the root log handlers with one that
    preserves the `EDGERECOG_*` fields. Raises `SettingsError` under systemd if systemd-python is missing.
    """

    def __init__(self) -> None:
        self._sd_notify = None
        if "NOTIFY_SOCKET" not in os.environ:
            return
        try:
            from systemd import daemon, journal
        except ImportError as error:
            raise SettingsError(
                "running under systemd needs systemd-python; install edgerecog with its 'systemd' extra"
            ) from error
        self._sd_notify = daemon.notify
        stderr_status = os.fstat(sys.stderr.fileno())
        if os.environ.get("JOURNAL_STREAM") == f"{stderr_status.st_dev}:{stderr_status.st_ino}":
            logging.getLogger().handlers = [journal.JournalHandler(SYSLOG_IDENTIFIER="edgerecog")]

    def notify_ready(self) -> None:
        """Report that startup is complete."""
        self._send_notification("READY=1")

    def notify_watchdog(self) -> None:
        """Reset the watchdog timer."""
        self._send_notification("WATCHDOG=1")

    def notify_status(self, text: str) -> None:
        """Set the line that `systemctl status` shows. Newlines, which separate fields, become spaces."""
        self._send_notification("STATUS=" + " ".join(text.split()))

    def notify_stopping(self) -> None:
        """Report that shutdown has begun."""
        self._send_notification("STOPPING=1")

    def _send_notification(self, message: str) -> None:
        if self._sd_notify:
            self._sd_notify(message)
