"""Installs a package as in docs/install.md on an offline system, then upgrades, removes and purges it."""

import json
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tools.packaging.debian_package import INSTALL_PREFIX, Target
from tools.packaging.root_filesystems import start_fresh_system

CONFIG, STATE = "/etc/edgerecog/gate.toml", "/var/lib/edgerecog/gate"
UNITS = "edgerecog edgerecog-mqtt"
COMMAND_TIMEOUT_S = {"amd64": 120, "arm64": 1800}
BROKER_CONFIG = "listener 1883 127.0.0.1\nallow_anonymous true\nlog_dest none\n"
# A vehicle stands at the gate. A flickering corner keeps the
# pipeline active, even at qemu's one frame in seconds.
# Another vehicle of the same design replaces it once the file named by the argument exists.
CAMERA_SCRIPT = """
import os, signal, sys, time
from edgerecog import synthetic
from tools.testing.cameras import MjpegCamera
def render_images(seed):
    standing = synthetic.animate_passage(synthetic.draw_vehicle(design=1, seed=seed), -2, wait_s=9)
    images = list(synthetic.render_frames(synthetic.draw_road(), [standing], 1))
    for index, image in enumerate(images):
        image[:60, :60] = 25 * index
    return images
camera = MjpegCamera(render_images(10), port=8000)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.1)
camera.show(render_images(11))
signal.pause()
"""
SETTINGS_EDITS = (
    's|^source = .*|source = "http://127.0.0.1:8000/video"|',
    "s|^#listen =|listen =|",
    's|^#broker = .*|broker = "mqtt://127.0.0.1"|',
)
FETCH_SCRIPT = "from urllib.request import *; print(urlopen('http://127.0.0.1:8080/{}').read().decode())"
COMPLETION_SCRIPT = (
    ". /usr/share/bash-completion/completions/edgerecog; COMP_WORDS=(edgerecog tea); COMP_CWORD=1; "
    "_edgerecog_completion edgerecog; echo $COMPREPLY"
)


def run_lifecycle_test(target: Target, package: Path, directory: Path) -> dict[str, object]:
    """Return the observations that differ from `get_expected_results`; none if the package works."""
    mounts = {
        _build_earlier_package(package, target, directory): "/mnt/earlier.deb",
        package.resolve(): "/mnt/later.deb",
    }
    broker = directory / "mosquitto.conf"
    broker.write_text(BROKER_CONFIG)
    next_vehicle_flag = directory / "next-vehicle"
    with (
        start_fresh_system(target, mounts) as system,
        system.run_in_network_namespace(sys.executable, "-c", CAMERA_SCRIPT, next_vehicle_flag),
        system.run_in_network_namespace("mosquitto", "-c", broker),
    ):
        run = partial(system.run, timeout_s=COMMAND_TIMEOUT_S[target.architecture])
        observed = _install_package(run) | _upgrade_package(run, next_vehicle_flag) | _remove_package(run)
    return {
        name: observed[name]
        for name, value in get_expected_results(target).items()
        if observed[name] != value
    }


def get_expected_results(target: Target) -> dict[str, object]:
    return {
        "settings": "root:edgerecog 640",
        "before_enabling": "inactive",
        "machine": target.machine,
        "user": "edgerecog",
        "health": "ok",
        "page": True,
        "bridged": True,
        "completion": "teach",
        "copyright_names_x264": True,
        "after_upgrade": ["active", "active"],
        "events": [(1, None), (2, "Alder")],
        "left_by_earlier": "",
        "changed_by_upgrade": False,
        "running_after_removal": "",
        "left_by_removal": "",
        "changed_by_removal": False,
        "left_by_purge": [f"{STATE}/journal.sqlite", f"{STATE}/taught.gallery"],
    }


def _build_earlier_package(package: Path, target: Target, directory: Path) -> Path:
    """Repack `package` with a lower version, different example settings, and an obsolete module."""
    tree = directory / "earlier"
    subprocess.run(["dpkg-deb", "--raw-extract", package, tree], check=True)
    control = tree / "DEBIAN/control"
    example = tree / "usr/share/edgerecog/gate.toml"
    control.write_text(re.sub(r"(?m)^(Version: .*)", r"\1~earlier", control.read_text()))
    example.write_text(example.read_text() + "# Of an earlier release.\n")
    (tree / INSTALL_PREFIX / f"lib/python{target.python}/site-packages/edgerecog/obsolete.py").write_text(
        "pass\n"
    )
    earlier = directory / "earlier.deb"
    subprocess.run(["dpkg-deb", "-Znone", "--build", tree, earlier], check=True, stdout=subprocess.DEVNULL)
    return earlier


def _install_package(run: Callable[[str], str]) -> dict[str, Any]:
    run("apt-get install -y /mnt/earlier.deb")
    observed: dict[str, Any] = {"before_enabling": run("systemctl is-active edgerecog || true")}
    run(f"sed -i -e '{'; '.join(SETTINGS_EDITS)}' {CONFIG}")
    run(f"cd /root && runuser -u edgerecog -- edgerecog doctor --config {CONFIG}")
    run(f"systemctl enable --now {UNITS}")
    _wait_for_output(run, "journalctl --quiet EDGERECOG_SEQ=1")
    _wait_for_output(run, f"edgerecog teach list --config {CONFIG}")
    _wait_for_output(run, "journalctl --quiet --unit=edgerecog-mqtt --grep='publishing under edgerecog/gate'")
    run(f"edgerecog teach name Alder 1 --config {CONFIG}")
    link = run(f"edgerecog page --config {CONFIG}")
    return observed | {
        "settings": run(f"stat -c '%U:%G %a' {CONFIG}"),
        "machine": run(f"/{INSTALL_PREFIX}/bin/python -c 'import platform; print(platform.machine())'"),
        "user": run("ps -o user:20= $(systemctl show --value --property=MainPID edgerecog)"),
        "health": run(f'python3 -c "{FETCH_SCRIPT.format("healthz")}"'),
        "page": "#token=" in link and "<nav>" in run(f'python3 -c "{FETCH_SCRIPT.format("")}"'),
        "bridged": run(f"cat {STATE}/mqtt-*.json") != "",
        "copyright_names_x264": "Bundles x264" in run("grep Bundles /usr/share/doc/edgerecog/copyright"),
        "completion": run(f"bash -c '{COMPLETION_SCRIPT}'"),
    }


def _upgrade_package(run: Callable[[str], str], next_vehicle_flag: Path) -> dict[str, Any]:
    checksum_command = f"sha256sum {CONFIG} {STATE}/taught.gallery {STATE}/web-token"
    before = run(checksum_command)
    run("apt-get install -y /mnt/later.deb")
    next_vehicle_flag.touch()
    _wait_for_output(run, "journalctl --quiet EDGERECOG_SEQ=2")
    events = map(json.loads, run("edgerecog listen --since 0 --once --json").splitlines())
    return {
        "after_upgrade": run(f"systemctl is-active {UNITS} || true").split(),
        "events": [(event["seq"], event["label"]) for event in events if event["type"] == "vehicle"],
        "left_by_earlier": run(f"find /{INSTALL_PREFIX} -name 'obsolete*'"),
        "changed_by_upgrade": run(checksum_command) != before,
    }


def _remove_package(run: Callable[[str], str]) -> dict[str, Any]:
    checksum_command = f"sha256sum {CONFIG} {STATE}/taught.gallery"
    before = run(checksum_command)
    run("apt-get remove -y edgerecog")
    observed = {
        "running_after_removal": run("pgrep --list-full --uid edgerecog || true"),
        "left_by_removal": run("find /usr -name '*edgerecog*'"),
        "changed_by_removal": run(checksum_command) != before,
    }
    run("dpkg --purge edgerecog")
    left = run(f"find /etc -name '*edgerecog*'; ls {STATE}/journal.sqlite {STATE}/taught.gallery")
    return observed | {"left_by_purge": left.split()}


def _wait_for_output(run: Callable[[str], str], command: str) -> None:
    """Repeat `command` until it prints something."""
    run(f'until [ -n "$({command})" ]; do sleep 1; done')
