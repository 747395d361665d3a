"""How much memory this process can still allocate, and reservations of it for large jobs."""

import contextlib
import math
import resource
import threading
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

HEADROOM_BYTES = 48_000_000  # Left for the rest of the process, and for jobs below `MIN_RESERVED_BYTES`.
MIN_RESERVED_BYTES = 8_000_000

# By the controller's name in /proc/self/cgroup (version 2 has none): the mount point, the files of the limit
# and of the usage, and the prefix of the keys in memory.stat that include descendants.
CGROUP_LAYOUTS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}

_condition = threading.Condition()
_reservations_bytes: list[int] = []


def get_available_bytes(root: Path = Path("/")) -> float:
    """Return the least of the system's available memory and the room under cgroup and resource limits.

    `root` is the directory that holds proc/ and sys/. A source that cannot be read sets no bound.
    """
    bounds = [_read_counters(root / "proc/meminfo").get("MemAvailable", math.inf) * 1024]
    usage_kib = _read_counters(root / "proc/self/status")
    for kind, key in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        limit_bytes, _ = resource.getrlimit(kind)
        if limit_bytes != resource.RLIM_INFINITY:
            bounds.append(limit_bytes - usage_kib.get(key, 0) * 1024)
    return min([*bounds, *_read_cgroup_bounds(root)])


@contextlib.contextmanager
def reserve_memory(size_bytes: int) -> Iterator[None]:
    """Wait until `size_bytes` fit beside other threads' reservations, and hold them for the block.

    Raises `MemoryError` if they do not fit even alone. Reservations must not be nested.
    """
    if size_bytes < MIN_RESERVED_BYTES:
        yield
        return
    with _condition:
        while True:
            usable_bytes = max(get_available_bytes() - HEADROOM_BYTES, 0)
            if size_bytes + sum(_reservations_bytes) <= usable_bytes:
                break
            if not _reservations_bytes:
                raise MemoryError(
                    f"needs {size_bytes / 1e6:.0f} MB of memory, and {usable_bytes / 1e6:.0f} MB are free"
                )
            _condition.wait()
        _reservations_bytes.append(size_bytes)
    try:
        yield
    finally:
        with _condition:
            _reservations_bytes.remove(size_bytes)
            _condition.notify_all()


def _read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []


def _read_counters(path: Path) -> dict[str, int]:
    """Parse the lines of the form `name[:] integer [unit]`."""
    rows = map(str.split, _read_lines(path))
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def _read_cgroup_bounds(root: Path) -> Iterator[int]:
    """Yield the unused bytes of this process's cgroup and of each ancestor. Page cache counts as unused."""
    for line in _read_lines(root / "proc/self/cgroup"):
        _, controller, name = line.split(":", 2)
        if controller not in CGROUP_LAYOUTS:
            continue
        mount_point, limit_name, usage_name, prefix = CGROUP_LAYOUTS[controller]
        cgroup = PurePosixPath(name.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            directory = root / mount_point / ancestor
            try:
                limit_bytes = int((directory / limit_name).read_text())
                usage_bytes = int((directory / usage_name).read_text())
            except (OSError, ValueError):  # No controller here, or a limit of "max".
                continue
            counters = _read_counters(directory / "memory.stat")
            cache_bytes = sum(counters.get(prefix + key, 0) for key in ("active_file", "inactive_file"))
            yield limit_bytes - usage_bytes + cache_bytes
