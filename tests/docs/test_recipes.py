"""The code of docs/recipes.md, against a real gate and a real bridge."""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import yaml
from jinja2 import StrictUndefined
from jinja2.sandbox import ImmutableSandboxedEnvironment
from paho.mqtt.client import topic_matches_sub

from edgerecog import Subscriber, synthetic
from edgerecog.config.defaults import DEFAULT_PUBLISH_ENDPOINT
from tests.markers import needs_mosquitto
from tools.testing.brokers import Consumer, Mosquitto, RunningBridge, SimulatedGate
from tools.testing.harness import DEFAULT_TIMEOUT_S, wait_until
from tools.testing.web_client import start_gate_with_page

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
BARRIER, PLATES, AUTOMATION = re.findall(r"```\w+\n(.*?)```", PAGE, re.S)


def run_example(program, endpoint, *lines):
    assert program.count(DEFAULT_PUBLISH_ENDPOINT) == 1
    command = [sys.executable, "-c", program.replace(DEFAULT_PUBLISH_ENDPOINT, endpoint)]
    return subprocess.check_output(
        command, input="\n".join(lines), text=True, timeout=DEFAULT_TIMEOUT_S
    ).splitlines()


def test_barrier_and_plate_examples_verify_the_current_vehicle(run_directory):
    with (
        start_gate_with_page(run_directory) as gate,
        Subscriber(endpoint := gate.daemon.endpoint) as subscriber,
    ):
        gate.park_vehicle(0, 20)
        wait_until(lambda: gate.daemon.vehicle_events)
        assert run_example(BARRIER, endpoint, "0041", "0041", "9999") == [
            "open enrolled",
            "open match",
            "shut invalid",
        ]
        assert run_example(PLATES, endpoint, "AB123CD", "", "AB123CD") == []
        gate.camera.show(synthetic.render_frames(synthetic.draw_road(), [], 1))
        wait_until(lambda: subscriber.now().vehicle is None)
        gate.park_vehicle(3, 21)
        wait_until(lambda: gate.daemon.vehicle_events[1:])
        assert run_example(BARRIER, endpoint, "0041") == ["shut mismatch"]
        assert run_example(PLATES, endpoint, "AB123CD") == ["AB123CD is not on its usual vehicle: lines"]
    assert run_example(BARRIER, endpoint, "0041") == ["shut error"]


@needs_mosquitto
def test_home_assistant_example_notifies_only_for_live_events(run_directory):
    with (
        Mosquitto(run_directory) as broker,
        Consumer(broker.port) as consumer,
        SimulatedGate(run_directory) as gate,
    ):
        gate.add_passages("Replayed")
        wait_until(lambda: gate.published_events)
        with RunningBridge(run_directory, gate, broker.url, "--since", 0):
            wait_until(lambda: consumer.list_payloads("status"))
            gate.add_passages("Alder", None)
            wait_until(lambda: len(consumer.list_vehicle_events()) == 3)
    automation, jinja = yaml.safe_load(AUTOMATION), ImmutableSandboxedEnvironment(undefined=StrictUndefined)
    condition = jinja.from_string(automation["conditions"][0]["value_template"])
    message = jinja.from_string(automation["actions"][0]["data"]["message"])
    triggers = [
        SimpleNamespace(payload_json=json.loads(payload))
        for topic, payload in consumer.messages
        if topic_matches_sub(automation["triggers"][0]["topic"], topic)
    ]
    notices = [
        message.render(trigger=trigger) for trigger in triggers if condition.render(trigger=trigger) == "True"
    ]
    assert notices == ["Alder is at north", "An unknown vehicle is at north"]
