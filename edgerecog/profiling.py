"""Measure the CPU time of named stages in the production code path, and of other processes."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_stage_times_s: ContextVar[defaultdict[str, float] | None] = ContextVar("stage_times_s", default=None)


@contextmanager
def collect_stage_times() -> Iterator[defaultdict[str, float]]:
    """Yield a mapping from stage name to CPU seconds, summed over this thread's `time_stage` blocks."""
    times_s: defaultdict[str, float] = defaultdict(float)
    token = _stage_times_s.set(times_s)
    try:
        yield times_s
    finally:
        _stage_times_s.reset(token)


@contextmanager
def time_stage(name: str) -> Iterator[None]:
    """Add the block's CPU time to the stage `name`. Outside `collect_stage_times`, do nothing."""
    times_s = _stage_times_s.get()
    if times_s is None:
        yield
        return
    start_s = time.process_time()
    yield
    times_s[name] += time.process_time() - start_s


def read_process_cpu_time(pid: int) -> float:
    """Return the user and system seconds of all threads of the process `pid`, without its children."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    user_ticks, system_ticks = map(int, fields[11:13])
    return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")
