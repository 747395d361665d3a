"""Builds a .deb from our wheel and its dependencies, which installs with no network."""

import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path
from string import Template

from click.shell_completion import get_completion_class

from edgerecog.cli import main
from tools.packaging.copyright_file import build_copyright_text
from tools.packaging.page_size import find_misaligned_libraries

CHECKOUT = Path(__file__).resolve().parents[2]
VERSION = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
MIRROR = "http://deb.debian.org/debian"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
PYTHON_VERSIONS = {"bookworm": "3.11", "trixie": "3.13"}
RELEASES = {"bookworm": 12, "trixie": 13}
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
INSTALL_PREFIX = "usr/lib/edgerecog"
LAUNCHER = f"#!/{INSTALL_PREFIX}/bin/python -I\nfrom edgerecog.cli import main\n\nmain()\n"
COMPLETIONS = {
    "bash": "usr/share/bash-completion/completions/edgerecog",
    "fish": "usr/share/fish/vendor_completions.d/edgerecog.fish",
    "zsh": "usr/share/zsh/vendor-completions/_edgerecog",
}


@dataclass(frozen=True)
class Target:
    suite: str
    architecture: str

    @property
    def python(self) -> str:
        return PYTHON_VERSIONS[self.suite]

    @property
    def machine(self) -> str:
        return MACHINES[self.architecture]


def build_package(target: Target, wheel: Path | str, output: Path) -> Path:
    """Return the package, in the directory `output`. `wheel` may be a git URL for a native build."""
    version = f"{VERSION}+deb{RELEASES[target.suite]}"
    package = output / f"edgerecog_{version}_{target.architecture}.deb"
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "tree")
        site_packages = _create_environment(tree, target)
        _install_wheels(site_packages, target, wheel)
        _copy_systemd_bindings(site_packages, target, Path(scratch))
        if target.architecture == "arm64":
            _require_16_kb_alignment(site_packages)
        _write_text(tree / "usr/share/doc/edgerecog/copyright", build_copyright_text(site_packages))
        _add_system_files(tree)
        _write_control_files(tree, target, version)
        _run_command("chmod", "-R", "u=rwX,go=rX", tree)
        _run_command("dpkg-deb", "--root-owner-group", "-Zzstd", "-z6", "--build", tree, package)
    return package


def _run_command(*command: object, cwd: Path | None = None) -> None:
    subprocess.run(list(map(str, command)), cwd=cwd, check=True, stdout=subprocess.DEVNULL)


def _write_text(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def _create_environment(tree: Path, target: Target) -> Path:
    """Write a virtual environment, since the target's Python cannot run here. Return its site-packages."""
    _write_text(
        tree / INSTALL_PREFIX / "pyvenv.cfg", "home = /usr/bin\ninclude-system-site-packages = false\n"
    )
    (tree / INSTALL_PREFIX / "bin").mkdir()
    (tree / INSTALL_PREFIX / "bin/python").symlink_to(f"/usr/bin/python{target.python}")
    _write_text(tree / "usr/bin/edgerecog", LAUNCHER)
    (tree / "usr/bin/edgerecog").chmod(0o755)
    return tree / INSTALL_PREFIX / f"lib/python{target.python}/site-packages"


def _install_wheels(site_packages: Path, target: Target, wheel: Path | str) -> None:
    _run_command(
        *(sys.executable, "-m", "uv", "--quiet", "pip", "install", "--python", sys.executable),
        *("--python-version", target.python, "--python-platform", f"{target.machine}-manylinux_2_36"),
        *("--constraint", CHECKOUT / "tools/requirements.lock", "--only-binary", ":all:"),
        *("--no-binary", "edgerecog") if isinstance(wheel, str) else (),
        *("--link-mode", "copy", "--target", site_packages, wheel),
    )
    for unused in [site_packages / "bin", *site_packages.glob("numpy/**/tests")]:
        shutil.rmtree(unused)
    for record in site_packages.glob("edgerecog-*.dist-info/*.json"):  # They name the build directory.
        record.unlink()


def _copy_systemd_bindings(site_packages: Path, target: Target, scratch: Path) -> None:
    """Bundle Debian's python3-systemd, which has no wheel and which a minimal system lacks."""
    _write_text(scratch / "sources.list", f"deb [signed-by={KEYRING}] {MIRROR} {target.suite} main\n")
    (scratch / "lists/partial").mkdir(parents=True)
    settings = {
        "APT::Architecture": target.architecture,
        "APT::Architectures": target.architecture,
        "APT::Sandbox::User": "root",  # Only we can write to the temporary directory.
        "Acquire::Languages": "none",
        "Dir::Cache": scratch,
        "Dir::Etc::SourceList": scratch / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": scratch / "lists",
        "Dir::State::Status": "/dev/null",
    }
    apt = ["apt-get", "-qq", *(f"--option={name}={value}" for name, value in settings.items())]
    _run_command(*apt, "update", "--error-on=any")
    _run_command(*apt, "download", "python3-systemd", cwd=scratch)
    unpacked = scratch / "bindings"
    _run_command("dpkg-deb", "--extract", *scratch.glob("python3-systemd_*.deb"), unpacked)
    shutil.copytree(unpacked / "usr/lib/python3/dist-packages/systemd", site_packages / "systemd")
    shutil.copy(unpacked / "usr/share/doc/python3-systemd/copyright", site_packages / "systemd")


def _require_16_kb_alignment(site_packages: Path) -> None:
    misaligned = [path.name for path in find_misaligned_libraries(site_packages)]
    if misaligned:
        raise RuntimeError(f"these libraries cannot load with a Pi 5's 16 KB pages: {misaligned}")


def _add_system_files(tree: Path) -> None:
    destinations = {
        "deploy/*.service": "usr/lib/systemd/system",
        "deploy/gate.toml": "usr/share/edgerecog",
        "docs/*.md": "usr/share/doc/edgerecog",
    }
    for pattern, directory in destinations.items():
        for file in CHECKOUT.glob(pattern):
            _write_text(tree / directory / file.name, file.read_text())
    _write_text(
        tree / "usr/lib/sysusers.d/edgerecog.conf", (CHECKOUT / "deploy/edgerecog.sysusers").read_text()
    )
    for shell, path in COMPLETIONS.items():
        completion_class = get_completion_class(shell)
        assert completion_class
        _write_text(tree / path, completion_class(main, {}, "edgerecog", "_EDGERECOG_COMPLETE").source())


def _write_control_files(tree: Path, target: Target, version: str) -> None:
    size_kb = sum(file.lstat().st_size for file in tree.rglob("*")) // 1024
    control = shutil.copytree(CHECKOUT / "deploy/debian", tree / "DEBIAN") / "control"
    fields = {"version": version, "architecture": target.architecture, "python": target.python}
    control.write_text(Template(control.read_text()).substitute(fields, size_kb=size_kb))
