"""Run the shipped units under real systemd, in a container."""

import os
import shutil
import time
from pathlib import Path
from typing import Any

from tools.testing.container import PYTHON_PATH, Container, build_checkout_mounts
from tools.testing.harness import build_synthetic_gallery, wait_until

UNIT = "edgerecog.service"
# Runs inside the container, in single quotes, and serves a stationary synthetic vehicle.
CAMERA_SCRIPT = """
import signal
from edgerecog import synthetic
from tools.testing.cameras import MjpegCamera
sprite = synthetic.animate_passage(synthetic.draw_vehicle(design=1, seed=10), -2, wait_s=9)
MjpegCamera(synthetic.render_frames(synthetic.draw_road(), [sprite], 1), port=8080)
signal.pause()
"""


def run_under_systemd(directory: Path, watchdog_timeout_s: int | None = None) -> dict[str, Any]:
    """Start, reload, stop and block the service, and return what systemd reported.

    `watchdog_timeout_s` replaces the unit's `WatchdogSec`, to shorten the run.
    """
    settings_directory = _write_settings(directory)
    observations: dict[str, Any] = {}
    with Container(build_checkout_mounts(directory, settings_directory)) as container:
        container.run(f"systemd-run --setenv={PYTHON_PATH} python3 -c '{CAMERA_SCRIPT}'")
        container.run(
            "systemd-analyze verify --recursive-errors=no edgerecog.service edgerecog@north.service"
        )
        container.run("echo s3cret > /run/password && mkdir /run/systemd/system/edgerecog@.service.d")
        credential = "[Service]\\nLoadCredential=camera-password:/run/password\\n"
        container.run(f"printf '{credential}' > /run/systemd/system/edgerecog@.service.d/password.conf")
        container.run(f"systemctl daemon-reload && systemctl start {UNIT}")  # Blocks until ready.
        observations["exposure"] = max(map(container.measure_exposure, (UNIT, "edgerecog@north.service")))
        observations["user"] = container.run(f"ps -o user:20= {container.get_unit_property(UNIT, 'MainPID')}")
        label_query = "journalctl --output=cat --output-fields=EDGERECOG_LABEL EDGERECOG_SEQ=1"
        observations["journal_field_label"] = wait_until(lambda: container.run(label_query))
        observations["status_text"] = container.get_unit_property(UNIT, "StatusText")
        container.run(f"systemctl reload {UNIT} && systemctl stop {UNIT}")
        observations["stop_result"] = container.get_unit_property(UNIT, "Result")

        container.run("systemctl start edgerecog@north edgerecog@south")
        wait_until(
            lambda: "refused the connection" in container.get_unit_property("edgerecog@north", "StatusText")
        )
        container.run("systemctl stop edgerecog@north edgerecog@south")
        observations |= _block_main_loop(container, settings_directory / "gate.toml", watchdog_timeout_s)
        observations["lane_journals"] = container.run(
            "cd /var/lib/edgerecog && dirname */journal.sqlite"
        ).split()
        observations["log"] = container.run("journalctl --output=cat --unit='edgerecog*'")
    return observations


def _write_settings(directory: Path) -> Path:
    settings_directory = directory / "etc"
    settings_directory.mkdir()
    shutil.copyfile(build_synthetic_gallery(directory, range(3)), settings_directory / "cars.gallery")
    (settings_directory / "gate.toml").write_text(
        "gallery = 'cars.gallery'\n[camera]\nsource = 'http://127.0.0.1:8080/video'"
    )
    for lane in ("north", "south"):
        (settings_directory / f"{lane}.toml").write_text(
            "[camera]\nsource = 'rtsp://viewer@127.0.0.1/absent'"
        )
    return settings_directory


def _block_main_loop(
    container: Container, config_path: Path, watchdog_timeout_s: int | None
) -> dict[str, int]:
    """Return the number of restarts while the main loop is healthy, and after it has been blocked."""
    if watchdog_timeout_s:
        drop_in_directory = f"/run/systemd/system/{UNIT}.d"
        drop_in = f"[Service]\\nWatchdogSec={watchdog_timeout_s}\\n"
        container.run(f"mkdir {drop_in_directory} && printf '{drop_in}' > {drop_in_directory}/short.conf")
    container.run(f"systemctl daemon-reload && systemctl start {UNIT}")
    time.sleep(1.2 * float(container.get_unit_property(UNIT, "WatchdogUSec").removesuffix("s")))
    healthy_restart_count = int(container.get_unit_property(UNIT, "NRestarts"))
    # A reload now blocks the main loop on a FIFO, while the process and its other threads keep running.
    backup_path = config_path.rename(config_path.with_suffix(".backup"))
    os.mkfifo(config_path)
    container.run(f"systemctl reload {UNIT}")
    wait_until(lambda: container.get_unit_property(UNIT, "ActiveState") != "active")
    backup_path.replace(config_path)
    blocked_restart_count = wait_until(
        lambda: int(container.get_unit_property(UNIT, "NRestarts")) - healthy_restart_count
    )
    wait_until(lambda: container.get_unit_property(UNIT, "ActiveState") == "active")
    return {"restarts_while_healthy": healthy_restart_count, "restarts_while_blocked": blocked_restart_count}
