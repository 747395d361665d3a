"""A private, bounded cache of files in the user's cache directory."""

import hashlib
import logging
import os
import time
from contextlib import suppress
from pathlib import Path

from edgerecog.files import write_file_atomically

log = logging.getLogger(__name__)

SECONDS_PER_DAY = 86_400
CHECKSUM_BYTES = 32


def get_user_cache_directory() -> Path:
    """Return `edgerecog` in the XDG cache directory, without creating it."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edgerecog"


class FileCache:
    """Byte strings by key, in the subdirectory `name`. A cache that fails costs only time, so nothing raises.

    Construction deletes the files that were not used for `max_age_days`, and then the least recently
    used ones beyond `max_bytes`. Call `prune_files` to do so again after writing.
    """

    def __init__(self, name: str, max_bytes: int, max_age_days: float) -> None:
        self.directory = get_user_cache_directory() / name
        self._max_bytes = max_bytes
        self._max_age_s = max_age_days * SECONDS_PER_DAY
        self._has_warned = False
        self.prune_files()

    def read_file(self, key: str) -> bytes | None:
        """Return the content for `key`, or None if it is missing or fails its checksum."""
        path = self._get_path(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        content = stored[CHECKSUM_BYTES:]
        return content if hashlib.sha256(content).digest() == stored[:CHECKSUM_BYTES] else None

    def write_file(self, key: str, content: bytes) -> None:
        """Store `content` for `key`, with mode 0600. The first failure is logged."""
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_file_atomically(
                self._get_path(key), hashlib.sha256(content).digest() + content, private=True
            )
        except OSError as error:
            if not self._has_warned:
                log.warning("the cache %s cannot be written: %s", self.directory, error.strerror)
            self._has_warned = True

    def prune_files(self) -> None:
        """Enforce `max_age_days` and `max_bytes`."""
        with suppress(OSError):  # The directory does not exist yet, or another process is pruning it.
            statuses = {path: path.stat() for path in self.directory.iterdir()}
            total_bytes = 0
            for path, status in sorted(statuses.items(), key=lambda item: -item[1].st_mtime_ns):
                total_bytes += status.st_size
                if total_bytes > self._max_bytes or time.time() - status.st_mtime > self._max_age_s:
                    path.unlink()

    def _get_path(self, key: str) -> Path:
        return self.directory / hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()
