"""The commands that process no image do their work without loading OpenCV."""

import re
import subprocess

import pytest

from edgerecog.config.token import create_token
from tests.markers import needs_mosquitto
from tools.testing.brokers import Consumer, Mosquitto, RunningBridge, SimulatedGate
from tools.testing.harness import COMMAND, DEFAULT_TIMEOUT_S, wait_until


@pytest.fixture(autouse=True)
def log_imports(monkeypatch):
    """Make each Python subprocess report every module that it imports on standard error."""
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")


def parse_imported_packages(log):
    return set(re.findall(r"^import time: .*\| +(\w+)", log, re.MULTILINE))


def run_command(*arguments):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=DEFAULT_TIMEOUT_S)


def test_import_log_command_using_opencv_lists_cv2():
    assert "cv2" in parse_imported_packages(run_command("doctor", "--help").stderr)


def test_page_printing_link_does_not_import_opencv(tmp_path):
    token = create_token(tmp_path)
    result = run_command("page", "--state", tmp_path, "--web", "127.0.0.1:8080")
    assert token in result.stdout
    assert parse_imported_packages(result.stderr) & {"segno", "cv2"} == {"segno"}


def test_listen_replaying_event_does_not_import_opencv(run_directory):
    with SimulatedGate(run_directory) as gate:
        gate.add_passages("Alder")
        wait_until(lambda: gate.published_events)
        result = run_command("listen", gate.endpoint, "--since", 0, "--once")
    assert "recognized Alder" in result.stdout
    assert parse_imported_packages(result.stderr) & {"zmq", "cv2"} == {"zmq"}


@needs_mosquitto
def test_mqtt_forwarding_event_does_not_import_opencv(run_directory):
    with (
        Mosquitto(run_directory) as broker,
        Consumer(broker.port) as consumer,
        SimulatedGate(run_directory) as gate,
    ):
        gate.add_passages("Alder")
        with RunningBridge(run_directory, gate, broker.url, "--since", 0) as bridge:
            wait_until(consumer.list_vehicle_events)
    assert parse_imported_packages(bridge.log) & {"paho", "cv2"} == {"paho"}
