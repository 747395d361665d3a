"""Install the aarch64 wheel, and run it under qemu with Debian's arm64 Python, which .ci/run unpacks."""

import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
SYSROOT = Path("/var/tmp/edgerecog-arm64")
QEMU = "qemu-aarch64-static"


def is_available() -> bool:
    """Return whether qemu, lld and the arm64 Python are installed."""
    return bool(shutil.which(QEMU) and shutil.which("ld.lld") and SYSROOT.is_dir())


def install_packages(directory: Path) -> Path:
    """Build the aarch64 wheel from the sdist, install it with its test dependencies, and return the path."""
    subprocess.run(["make", "--silent", "wheel-arm64", f"DIST={directory}"], cwd=CHECKOUT, check=True)
    (wheel,) = directory.glob("edgerecog-*-py3-none-manylinux*_aarch64.whl")
    packages = directory / "packages"
    command = [
        *(sys.executable, "-m", "uv", "--quiet", "pip", "install", "--python", sys.executable),
        # Debian 12's Python and C library. A dependency with no wheel for them fails here.
        *(
            "--python-version",
            "3.11",
            "--python-platform",
            "aarch64-manylinux_2_36",
            "--only-binary",
            ":all:",
        ),
        *("--target", str(packages), "--constraint", str(CHECKOUT / "tools/requirements.lock")),
        *(f"{wheel}[tune]", "pytest", "hypothesis"),
    ]
    subprocess.run(command, check=True)
    return packages


def build_python_command(cpu: str, packages: Path, *qemu_options: object) -> list[str]:
    """Return the command that starts Python on the emulated `cpu`, with `packages` on its path."""
    environment = {"PYTHONHOME": SYSROOT / "usr", "PYTHONPATH": packages, "OMP_NUM_THREADS": 1}
    return [
        *("env", "-i", *(f"{name}={value}" for name, value in environment.items())),
        *(str(shutil.which(QEMU)), "-cpu", cpu, "-L", str(SYSROOT), *map(str, qemu_options)),
        *(str(SYSROOT / "usr/bin/python3"), "-P"),
    ]
