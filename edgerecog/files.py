"""Atomic, durable file writes, and state files that root can write on the service's behalf."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from edgerecog.errors import StateError

MAX_TEMPORARY_STEM_LENGTH = 48  # At 4 bytes a character, the temporary name stays within 255 bytes.


def make_directory(directory: Path) -> None:
    """Create a private state directory and its parents, unless it exists. Raises `StateError`."""
    try:
        directory.mkdir(mode=0o700, parents=True)
        chown_to_parent_owner(directory)
        sync_directory(directory.parent)
    except FileExistsError:
        pass
    except OSError as error:
        raise StateError(f"{directory}: {error.strerror}; set 'state' to another directory") from error


def chown_to_parent_owner(path: Path) -> None:
    """If running as root, give `path` the owner of its directory, so that the service can modify it."""
    if os.geteuid() == 0:
        parent_status = path.absolute().parent.stat()
        os.chown(path, parent_status.st_uid, parent_status.st_gid, follow_symlinks=False)


def read_optional_file(path: Path) -> bytes | None:
    """Return the content of a state file, or None if it does not exist. Raises `StateError`."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StateError(f"{path}: {error.strerror}; run this as the gate's user, or with sudo") from error


def write_state_file(path: Path, content: bytes) -> None:
    """Write a private state file atomically, creating its directory. Raises `StateError`."""
    make_directory(path.parent)
    try:
        write_file_atomically(path, content, private=True)
    except OSError as error:
        raise StateError(f"{path}: cannot be written: {error.strerror}") from error


def write_file_atomically(
    path: Path, content: bytes | Callable[[BinaryIO], object], *, private: bool = False
) -> None:
    """Replace `path` so that an exception or a power failure leaves either the old or the new content.

    `content` is the bytes, or a function that writes them to a stream. Raises `OSError`.

    A `private` file gets mode 0600 and, if root writes it, its directory's owner; a symbolic link at `path`
    is replaced, never followed. Any other file is a user's output: a symbolic link is followed, an existing
    file keeps its mode and owner, and a device or pipe is written directly.
    """
    write_content = content if callable(content) else lambda stream: stream.write(content)
    if not private:
        if path.exists() and not path.is_file():
            with path.open("wb") as stream:
                write_content(stream)
            return
        path = Path(os.path.realpath(path))

    temporary_path = path.with_name(f".{path.name[:MAX_TEMPORARY_STEM_LENGTH]}.{os.urandom(4).hex()}.part")
    descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            if private:
                chown_to_parent_owner(temporary_path)
            else:
                _copy_permissions(path, descriptor)
            write_content(stream)
            stream.flush()
            os.fsync(descriptor)
        rename_durably(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def rename_durably(source: Path, destination: Path) -> None:
    """Rename `source` over `destination`, and sync the directory of each. Raises `OSError`."""
    source.replace(destination)
    sync_directory(destination.parent)
    if source.parent != destination.parent:
        sync_directory(source.parent)


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory`, so that a rename, link or unlink in it survives a power failure."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _copy_permissions(source: Path, descriptor: int) -> None:
    """Give the open file the mode, group and owner of `source`, as far as this user may."""
    with suppress(FileNotFoundError, PermissionError):
        status = source.stat()
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
        # Any member may set the group, but only root the owner, so the group is set first.
        os.fchown(descriptor, -1, status.st_gid)
        os.fchown(descriptor, status.st_uid, -1)
