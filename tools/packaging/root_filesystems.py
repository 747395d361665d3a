"""Minimal Debian systems to install into. Each is made once, which needs root and the network."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.packaging.debian_package import MIRROR, Target
from tools.testing.container import ROOT, Container

ARM_PACKAGES = "--no-install-recommends python3:arm64 libstdc++6:arm64 libsystemd0:arm64"
QEMU = "/usr/local/bin/qemu"
# An ELF file's header up to its machine, which is 0xb7 for aarch64, and the bits of it that count.
AARCH64_BINFMT_PATTERN = (
    r"\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00"
    r":\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff"
)
# qemu writes the code that it runs, and runs it a hundred times slower.
QEMU_UNIT_OVERRIDES = r"[Service]\nMemoryDenyWriteExecute=no\nWatchdogSec=600\nTimeoutSec=600\n"


@contextmanager
def start_fresh_system(target: Target, mounts: dict[Path, str]) -> Iterator[Container]:
    """For arm64, systemd and dpkg are this machine's, and Python and all that it loads run under qemu."""
    if target.architecture == "amd64":
        with Container(mounts, _get_root_filesystem(target)) as container:
            yield container
        return
    qemu = {Path(shutil.which("qemu-aarch64-static") or "qemu-aarch64-static"): QEMU}
    # With users of its own, the container has its own table of executable formats (Linux 6.7).
    with Container(mounts | qemu, _get_root_filesystem(target), "--private-users=identity") as container:
        container.run("mkdir /run/formats && mount -t binfmt_misc none /run/formats")
        container.run(f"printf %s ':arm:M::{AARCH64_BINFMT_PATTERN}:{QEMU}:F' > /run/formats/register")
        container.run(f"DEBIAN_FRONTEND=noninteractive apt-get install -y {ARM_PACKAGES}", timeout_s=1800)
        container.run("mkdir -p /run/systemd/system/service.d")
        container.run(f"printf '{QEMU_UNIT_OVERRIDES}' > /run/systemd/system/service.d/qemu.conf")
        yield container


def _get_root_filesystem(target: Target) -> Path:
    if target == Target("bookworm", "amd64"):
        return ROOT
    root = ROOT.with_name(f"{ROOT.name}-{target.suite}-{target.architecture}")
    if not root.is_dir():
        partial = root.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        is_native = target.architecture == "amd64"
        include = "--include=dbus,procps,systemd" + (",python3" if is_native else "")
        commands = [["debootstrap", "--variant=minbase", include, target.suite, partial, MIRROR]]
        if not is_native:
            download_command = f"apt-get install -y --download-only {ARM_PACKAGES}"
            commands += [
                [
                    "chroot",
                    partial,
                    "sh",
                    "-c",
                    f"dpkg --add-architecture arm64 && apt-get update && {download_command}",
                ]
            ]
        for command in commands:
            subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        partial.rename(root)
    return root
