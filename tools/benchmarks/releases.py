"""Run this checkout and the baseline release in processes of their own, and measure their CPU time."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from edgerecog.profiling import read_process_cpu_time

BASELINE_PYTHON = Path("build/baseline/bin/python")  # `make baseline` installs commit b077501 here.
PHOTO_WORKER_PATH = Path(__file__).with_name("photo_worker.py")
MAX_ERROR_CHARACTERS = 2000

PhotoTimer = Callable[[Sequence[Path]], list[float]]


@dataclass(frozen=True)
class CommandCost:
    """`cpu_s` and `peak_mb` include the command's child processes, and `own_cpu_s` does not."""

    cpu_s: float
    own_cpu_s: float
    wall_s: float
    peak_mb: float


@dataclass(frozen=True)
class Release:
    """The edgerecog that is installed for the interpreter `python`."""

    python: Path

    def run_command(self, *arguments: object) -> CommandCost:
        """Run an edgerecog command to its end. Raises `ClickException` if it fails."""
        # -P keeps this checkout, which is the working directory, from shadowing the installed package.
        command = [str(self.python), "-P", "-m", "edgerecog", *map(str, arguments)]
        start_s = time.perf_counter()
        with tempfile.TemporaryFile("w+") as log:
            child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            own_cpu_s = read_process_cpu_time(child.pid)
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
            if child.returncode:
                log.seek(0)
                raise click.ClickException(
                    f"{' '.join(command)} failed:\n{log.read()[-MAX_ERROR_CHARACTERS:]}"
                )
        wall_s = time.perf_counter() - start_s
        return CommandCost(usage.ru_utime + usage.ru_stime, own_cpu_s, wall_s, usage.ru_maxrss / 1024)

    def start_photo_worker(self, gallery_path: Path) -> AbstractContextManager[PhotoTimer]:
        """Call `open_photo_worker` with this release's interpreter."""
        return open_photo_worker([str(self.python), "-P"], gallery_path)


CHECKOUT = Release(Path(sys.executable))


@contextmanager
def open_photo_worker(python_command: Sequence[str], gallery_path: Path) -> Iterator[PhotoTimer]:
    """Start photo_worker.py, and yield a function that returns the CPU seconds of each photo."""
    command = [*python_command, str(PHOTO_WORKER_PATH), str(gallery_path)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as worker:

        def time_photos(paths: Sequence[Path]) -> list[float]:
            assert worker.stdin and worker.stdout
            print(json.dumps(list(map(str, paths))), file=worker.stdin, flush=True)
            return json.loads(worker.stdout.readline())

        yield time_photos
