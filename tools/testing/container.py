"""Boot real systemd in a temporary systemd-nspawn container."""

import os
import shutil
import signal
import subprocess
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from tools.testing.harness import list_process_tree, wait_until

CHECKOUT = Path(__file__).parents[2]
ROOT = Path("/var/tmp/edgerecog-root")  # Created by .ci/run.
PYTHON_PATH = "PYTHONPATH=/opt/checkout:/opt/packages"
LAUNCHER_SCRIPT = f'#!/bin/sh\n{PYTHON_PATH} exec python3 -m edgerecog "$@"\n'


def is_available() -> bool:
    """Return whether this process is root, and nspawn, systemd-python and the root file system exist."""
    return all((os.geteuid() == 0, shutil.which("systemd-nspawn"), find_spec("systemd"), ROOT.is_dir()))


def build_checkout_mounts(directory: Path, settings_directory: Path) -> dict[Path, str]:
    """Return the mounts that install this checkout as docs/service.md describes, keyed by host path.

    `settings_directory` becomes /etc/edgerecog. The launcher script is written to `directory`.
    """
    launcher = directory / "launcher"
    launcher.write_text(LAUNCHER_SCRIPT)
    launcher.chmod(0o755)
    return {
        CHECKOUT: "/opt/checkout",
        Path(sysconfig.get_path("purelib")): "/opt/packages",
        launcher: "/usr/local/bin/edgerecog",
        settings_directory: "/etc/edgerecog",
        CHECKOUT / "deploy/edgerecog.sysusers": "/usr/lib/sysusers.d/edgerecog.conf",
    } | {unit: f"/etc/systemd/system/{unit.name}" for unit in CHECKOUT.glob("deploy/*.service")}


class Container:
    """A booted container whose only network is its own loopback interface.

    Changes go to a temporary overlay of `root`. `mounts` maps host paths to read-only container paths.
    """

    def __init__(self, mounts: dict[Path, str], root: Path = ROOT, *nspawn_options: str) -> None:
        hierarchy = next(
            Path(line.split()[1])
            for line in Path("/proc/mounts").read_text().splitlines()
            if " cgroup2 " in line
        )
        self._cgroup = hierarchy / f"edgerecog-test-{os.getpid()}"
        self._cgroup.mkdir()
        nspawn_command = (
            "systemd-nspawn --quiet --boot --register=no --keep-unit --private-network --volatile=overlay"
        )
        self._nspawn = subprocess.Popen(
            [
                "sh",
                "-c",
                'echo $$ > "$0/cgroup.procs" && exec "$@"',
                str(self._cgroup),
                *nspawn_command.split(),
            ]
            + ["--console=passive", f"--directory={root}", *nspawn_options]
            + [f"--bind-ro={host_path}:{container_path}" for host_path, container_path in mounts.items()],
            env={"PATH": os.environ["PATH"], "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )

    def __enter__(self) -> Self:
        try:
            self._init_pid = wait_until(self._find_init_pid)
            wait_until(lambda: self.run("systemctl is-system-running || true") in ("running", "degraded"))
            self.run("systemd-sysusers")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        init_pid = self._find_init_pid() if self._nspawn.poll() is None else None
        if init_pid:
            os.kill(init_pid, signal.SIGKILL)
        else:
            self._nspawn.terminate()
        self._nspawn.wait()
        wait_until(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text())
        # On a host with both cgroup v1 and v2, nspawn also creates one with this name in v1.
        for cgroup_root in (self._cgroup, Path("/sys/fs/cgroup/systemd", self._cgroup.name)):
            for group, _, _ in os.walk(cgroup_root, topdown=False):
                Path(group).rmdir()

    def run(self, command: str, timeout_s: float = 120) -> str:
        """Run a shell command in the container and return its output. Raises `RuntimeError` if it fails."""
        arguments = ["nsenter", f"--target={self._init_pid}", "--all", "sh", "-c", command]
        environment = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
        result = subprocess.run(arguments, capture_output=True, text=True, env=environment, timeout=timeout_s)
        if result.returncode:
            raise RuntimeError(f"{command}: {result.stdout}{result.stderr}")
        return result.stdout.strip()

    @contextmanager
    def run_in_network_namespace(self, *command: object) -> Iterator[None]:
        """Run a host program in the container's network namespace for the duration of the context."""
        arguments = ["nsenter", f"--target={self._init_pid}", "--net", *map(str, command)]
        with subprocess.Popen(arguments, cwd=CHECKOUT) as program:
            try:
                yield
            finally:
                program.kill()

    def get_unit_property(self, unit: str, name: str) -> str:
        """Return the property `name` of a systemd unit."""
        return self.run(f"systemctl show --value --property={name} {unit}")

    def measure_exposure(self, unit: str) -> float:
        """Return the overall exposure level from `systemd-analyze security`, from 0 (best) to 10."""
        report = self.run(f"systemd-analyze security {unit}")
        return float(report.rpartition(": ")[2].split()[0])

    def _find_init_pid(self) -> int | None:
        if self._nspawn.poll() is not None:
            raise RuntimeError(f"systemd-nspawn exited with status {self._nspawn.returncode}")
        try:
            return next(
                pid
                for pid in list_process_tree(self._nspawn.pid)
                if Path(f"/proc/{pid}/comm").read_text() == "systemd\n"
            )
        except (StopIteration, OSError):
            return None
