"""Check the MQTT bridge and the documented automations against a real Home Assistant and Mosquitto.

unshare --net sh -c 'ip link set lo up && python -m tools.reliability.home_assistant PYTHON'

PYTHON is an interpreter that has the packages homeassistant and paho-mqtt. The network namespace must have
only the loopback interface, so that Home Assistant can neither discover nor contact another host.
"""

import json
import re
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import yaml

from tools.testing.brokers import Mosquitto, RunningBridge, SimulatedGate
from tools.testing.harness import wait_until

CHECKOUT = Path(__file__).parents[2]
JPEG = b"\xff\xd8 the picture \xff\xd9"
EXPECTED_STATES = {
    "binary_sensor.north_camera": "on",
    "binary_sensor.north_mismatch": "on",
    "image.north_last_picture": JPEG.hex(),
    "sensor.north_last_color": "green",
    "sensor.north_last_model": "Birch",
}
EXPECTED_NOTIFICATION_COUNT = 3  # Two vehicles and one mismatch.

Report = dict[str, Any]
ReportReader = Callable[[], Report]


def load_documented_automations() -> list[dict[str, Any]]:
    """Return each Home Assistant automation in the docs."""
    text = "".join(path.read_text() for path in sorted((CHECKOUT / "docs").glob("*.md")))
    return [yaml.safe_load(block) for block in re.findall(r"```yaml\n(alias:.*?)```", text, re.S)]


def check_home_assistant(directory: Path, python: str) -> Report:
    """Return the states before and after restarts. Raises if one of them is not as documented."""
    (directory / "automations.json").write_text(json.dumps(load_documented_automations()))
    with Mosquitto(directory) as broker, SimulatedGate(directory) as gate:
        with RunningBridge(directory, gate, broker.url, "--pictures"):
            with _run_home_assistant(python, directory, broker.port) as read_report:
                _wait_for_states(read_report, {"binary_sensor.north_camera": "on"})
                gate.add_passages("My gray Punto", particular=True, color="gray")
                gate.add_verifications("match", "mismatch")
                gate.add_passage_with_picture("Birch", JPEG, color="green")
                wait_until(lambda: len(read_report()["notifications"]) == EXPECTED_NOTIFICATION_COUNT)
                last_seen = gate.published_events[0].time.partition(".")[0] + "+00:00"
                expected_states = EXPECTED_STATES | {"sensor.north_my_gray_punto_last_seen": last_seen}
                live_report = _wait_for_states(read_report, expected_states)
            with _run_home_assistant(python, directory, broker.port) as read_report:
                restart_reports = [_wait_for_states(read_report, live_report["states"])]

        broker.kill()  # It has no persistence, so the bridge must restore every retained message.
        broker.start()
        with (
            RunningBridge(directory, gate, broker.url, "--pictures"),
            _run_home_assistant(python, directory, broker.port) as read_report,
        ):
            restart_reports.append(_wait_for_states(read_report, live_report["states"]))

    assert live_report["states"]["event.north_vehicle"].startswith("recognized"), live_report
    assert live_report["states"]["event.north_verification"].startswith("mismatch"), live_report
    assert not any(report["notifications"] for report in restart_reports), restart_reports
    return live_report | {"restarts_with_same_states": len(restart_reports)}


@contextmanager
def _run_home_assistant(python: str, directory: Path, broker_port: int) -> Iterator[ReportReader]:
    command = [
        python,
        "-I",
        str(CHECKOUT / "tools/testing/home_assistant_host.py"),
        str(directory),
        str(broker_port),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def read_report() -> Report:
            assert process.stdin and process.stdout
            print(file=process.stdin, flush=True)
            return dict(json.loads(process.stdout.readline()))

        yield read_report


def _wait_for_states(read_report: ReportReader, expected_states: dict[str, str]) -> Report:
    try:
        wait_until(lambda: expected_states.items() <= read_report()["states"].items())
    except TimeoutError:
        raise click.ClickException(f"expected {expected_states}, got {read_report()['states']}") from None
    return read_report()


@click.command(help=__doc__)
@click.argument("python", type=click.Path(exists=True, dir_okay=False))
def main(python: str) -> None:
    """Run the check, and print the states as JSON."""
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"]:
        raise click.UsageError(f"expected only the interface 'lo', got {interfaces}; use unshare --net")
    with tempfile.TemporaryDirectory() as directory:
        click.echo(json.dumps(check_home_assistant(Path(directory), python), indent=1))


if __name__ == "__main__":
    main()
