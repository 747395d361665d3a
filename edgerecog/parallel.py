"""Run batch jobs on a thread pool. Image decoding, the networks and the kernels all release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

ProgressCallback = Callable[[Iterable[Any], int, str], Iterable[Any]]
"""Takes the results, their count and a title, and yields the same results while it reports progress."""


def no_progress(results: Iterable[Any], count: int, title: str) -> Iterable[Any]:
    """Return `results` unchanged. This is the default `ProgressCallback`."""
    return results


def parallel_map(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    title: str,
    progress: ProgressCallback = no_progress,
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items` in order, using one thread for each available core.

    Jobs that have not started are canceled if the caller stops iterating.
    """
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        yield from progress(pool.map(function, items), len(items), title)
    finally:
        pool.shutdown(cancel_futures=True)
