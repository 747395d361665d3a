"""The real bridge, between a simulated gate and real Mosquitto."""

import json
import re
import signal
import ssl
import subprocess

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from edgerecog.errors import BrokerRefusalError, SettingsError
from edgerecog.events.checkpoint import Checkpoint
from edgerecog.events.mqtt.broker import Connection, parse_broker
from edgerecog.events.mqtt.client_id import load_client_id
from edgerecog.events.mqtt.topics import sanitize_topic_level, validate_prefix
from tests.markers import needs_mosquitto
from tools.reliability.home_assistant import load_documented_automations
from tools.testing.brokers import Consumer, Mosquitto, RunningBridge, SimulatedGate
from tools.testing.harness import DEFAULT_TIMEOUT_S, wait_until

SPECIAL_CHARACTER_LABEL = 'Škoda "Fabia" {{ 1 + 1 }} #/+'


def list_unique_seqs(consumer):
    return list(dict.fromkeys(event["seq"] for event in consumer.list_vehicle_events()))


def render_template(template, payload):
    return ImmutableSandboxedEnvironment().from_string(template).render(value_json=payload)


@needs_mosquitto
def test_bridge_discovery_describes_entities_that_fire_only_on_live_events(run_directory):
    with (
        Mosquitto(run_directory) as broker,
        SimulatedGate(run_directory, "Süd #1") as gate,
        RunningBridge(run_directory, gate, broker.url) as bridge,
    ):
        with Consumer(broker.port) as first_consumer:
            wait_until(lambda: first_consumer.list_payloads("status"))
        with Consumer(broker.port) as consumer:
            gate.add_passages(SPECIAL_CHARACTER_LABEL, None)
            wait_until(lambda: len(consumer.list_vehicle_events()) == 2)
            bridge.kill()
            wait_until(lambda: consumer.list_payloads("availability") == [b"online", b"offline"])
    topics = dict(consumer.messages)
    entities = {
        re.fullmatch(r"homeassistant/\w+/[\w-]+/([\w-]+)/config", topic, re.ASCII)[1]: json.loads(payload)
        for topic, payload in topics.items()
        if topic.endswith("/config")
    }
    assert len({entity["unique_id"] for entity in entities.values()}) == 6
    for entity in (entities[name] for name in ("vehicle", "model", "color", "camera")):
        assert {entity["state_topic"], entity["availability_topic"]} <= topics.keys()
        assert entity["device"]["name"] == "Süd #1"
    recognized_event, unknown_event = consumer.list_vehicle_events()
    event = json.loads(
        render_template(entities["vehicle"]["value_template"], recognized_event | {"replayed": False})
    )
    assert event["label"] == SPECIAL_CHARACTER_LABEL
    assert event["event_type"] in entities["vehicle"]["event_types"]
    assert (
        render_template(entities["vehicle"]["value_template"], recognized_event | {"replayed": True}) == "{}"
    )
    assert render_template(entities["model"]["value_template"], recognized_event) == SPECIAL_CHARACTER_LABEL
    assert render_template(entities["model"]["value_template"], unknown_event) == "Unknown model"
    assert (
        render_template(entities["camera"]["value_template"], json.loads(consumer.list_payloads("status")[0]))
        == "ON"
    )


@needs_mosquitto
def test_bridge_broker_killed_loses_nothing_and_marks_events_replayed(run_directory):
    with (
        Mosquitto(run_directory) as broker,
        SimulatedGate(run_directory) as gate,
        RunningBridge(run_directory, gate, broker.url),
    ):
        with Consumer(broker.port) as first_consumer:
            wait_until(lambda: first_consumer.list_payloads("status"))
            gate.add_passages("Alder", "Birch")
            wait_until(lambda: list_unique_seqs(first_consumer) == [1, 2])
        broker.kill()
        gate.add_passages(*["Cedar"] * 2500)  # Overflows the socket queues, which forces a replay.
        wait_until(lambda: len(gate.published_events) == 2502)
        broker.start()
        with Consumer(broker.port) as second_consumer:
            wait_until(lambda: len(second_consumer.list_payloads("vehicle")) >= 2502)
    assert [event["id"] for event in second_consumer.list_vehicle_events()] == [
        event.id for event in gate.published_events
    ]
    assert all(event["replayed"] for event in second_consumer.list_vehicle_events())


@needs_mosquitto
@pytest.mark.parametrize(
    ("stop_signal", "expected_seqs"), [(signal.SIGTERM, [1, 2, 3]), (signal.SIGKILL, [1, 1, 2, 3])]
)
def test_bridge_restarted_resumes_from_checkpoint(run_directory, stop_signal, expected_seqs):
    with (
        Mosquitto(run_directory) as broker,
        Consumer(broker.port) as consumer,
        SimulatedGate(run_directory) as gate,
    ):
        with RunningBridge(run_directory, gate, broker.url) as bridge:
            wait_until(lambda: consumer.list_payloads("status"))
            gate.add_passages("Alder")
            wait_until(lambda: json.loads(consumer.list_payloads("status")[-1])["seq"] == 1)
            bridge.send_signal(stop_signal)
            assert bridge.wait(DEFAULT_TIMEOUT_S) == (0 if stop_signal == signal.SIGTERM else -stop_signal)
        wait_until(lambda: consumer.list_payloads("availability")[-1] == b"offline")
        gate.add_passages("Birch", None)
        with RunningBridge(run_directory, gate, broker.url):
            wait_until(lambda: 3 in list_unique_seqs(consumer))
    assert [event["seq"] for event in consumer.list_vehicle_events()] == expected_seqs


@needs_mosquitto
def test_bridge_events_aged_out_publishes_gap(run_directory):
    with (
        Mosquitto(run_directory) as broker,
        Consumer(broker.port) as consumer,
        SimulatedGate(run_directory, max_events=2) as gate,
    ):
        gate.add_passages(*["Alder"] * 5)
        with RunningBridge(run_directory, gate, broker.url, "--since", 0):
            wait_until(lambda: list_unique_seqs(consumer) == [4, 5])
    assert [(gap["first"], gap["last"]) for gap in map(json.loads, consumer.list_payloads("gap"))] == [(1, 3)]


@needs_mosquitto
def test_bridge_tls_password_and_acl_failures_report_cause_without_password(run_directory):
    openssl_command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=broker"
    openssl_command += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    subprocess.run(openssl_command.split(), cwd=run_directory, check=True, capture_output=True)
    subprocess.run(["mosquitto_passwd", "-c", "-b", run_directory / "users", "gate", "p@ss/w0rd"], check=True)
    (run_directory / "rules").write_text("user gate\ntopic edgerecog/#\n")
    (run_directory / "password").write_text("p@ss/w0rd\n")
    files = {"certfile": "ca.pem", "keyfile": "key.pem", "password_file": "users", "acl_file": "rules"}
    with (
        Mosquitto(run_directory, *(f"{key} {run_directory / name}" for key, name in files.items())) as broker,
        Consumer(broker.port, ("gate", "p@ss/w0rd"), run_directory / "ca.pem") as consumer,
        SimulatedGate(run_directory) as gate,
    ):
        address = f"127.0.0.1:{broker.port}"
        ca_options = ("--ca", run_directory / "ca.pem")
        login_arguments = f"mqtts://gate@{address}", "--password-file", run_directory / "password"
        for arguments, expected_error in [
            ((f"mqtts://gate:w0rd@{address}", *ca_options), "refused the login"),
            (login_arguments, "is not trusted"),
            ((*login_arguments, *ca_options, "--topic", "elsewhere"), "refused"),
        ]:
            with RunningBridge(run_directory, gate, *arguments) as refused_bridge:
                assert refused_bridge.wait(DEFAULT_TIMEOUT_S) == 1
            assert expected_error in refused_bridge.log
            assert "w0rd" not in refused_bridge.log
        gate.add_passages("Alder")
        with RunningBridge(run_directory, gate, *login_arguments, *ca_options, "--since", 0) as bridge:
            wait_until(lambda: list_unique_seqs(consumer) == [1])
    assert "Home Assistant will not find this gate" in bridge.log


@pytest.mark.parametrize(
    "url",
    [
        "broker",
        "http://broker",
        "mqtt://",
        "mqtt://me:s3cret/x@broker",
        "mqtt://:s3cret@broker",
        "mqtt://a..b",
    ],
)
def test_parse_broker_invalid_url_raises_without_password(url):
    with pytest.raises(SettingsError) as caught:
        parse_broker(url)
    assert "s3cret" not in str(caught.value)


def test_parse_broker_certificate_without_tls_raises(tmp_path):
    with pytest.raises(SettingsError, match="not encrypted"):
        parse_broker("mqtt://broker", ca=tmp_path / "ca.pem")


def test_sanitize_topic_level_special_characters_give_distinct_single_levels():
    levels = {sanitize_topic_level(name) for name in ("a b", "a_b", "a/b", "a+b", "a#b", "")}
    assert len(levels) == 6
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]+", level) for level in levels)
    with pytest.raises(SettingsError):
        validate_prefix("site/#")


def test_checkpoint_corrupt_file_restarts_at_seq_zero(tmp_path):
    (tmp_path / "checkpoint.json").write_text("{")
    assert Checkpoint(tmp_path / "checkpoint.json").offset.seq == 0


@needs_mosquitto
def test_bridge_after_restarts_retains_last_model_and_fires_no_event(run_directory):
    def assert_new_subscriber_gets_last_model():
        with Consumer(broker.port) as consumer:
            wait_until(
                lambda: consumer.list_payloads("last_vehicle") and len(consumer.list_payloads("config")) == 6
            )
        (sensor,) = (
            entity
            for entity in map(json.loads, consumer.list_payloads("config"))
            if "model" in entity["name"]
        )
        payload = json.loads(dict(consumer.messages)[sensor["state_topic"]])
        assert render_template(sensor["value_template"], payload) == "Birch"
        assert payload["replayed"]
        assert consumer.list_vehicle_events() == []

    with Mosquitto(run_directory) as broker, SimulatedGate(run_directory) as gate:
        with RunningBridge(run_directory, gate, broker.url):
            with Consumer(broker.port) as first_consumer:
                wait_until(lambda: first_consumer.list_payloads("status"))
                gate.add_passages("Alder", "Birch")
                wait_until(lambda: list_unique_seqs(first_consumer) == [1, 2])
            assert_new_subscriber_gets_last_model()
        broker.kill()
        broker.start()
        with RunningBridge(run_directory, gate, broker.url):
            assert_new_subscriber_gets_last_model()


def test_load_client_id_on_another_host_is_unchanged_and_differs_between_bridges(tmp_path, monkeypatch):
    client_id = load_client_id(tmp_path / "a" / "mqtt.seed", "edgerecog/gate")
    monkeypatch.setattr("uuid.getnode", lambda: 1)
    monkeypatch.setattr("socket.gethostname", lambda: "renamed")
    assert load_client_id(tmp_path / "a" / "mqtt.seed", "edgerecog/gate") == client_id
    assert load_client_id(tmp_path / "b" / "mqtt.seed", "edgerecog/gate") != client_id
    assert load_client_id(tmp_path / "a" / "mqtt.seed", "edgerecog/north") != client_id


@needs_mosquitto
def test_connection_private_ca_with_strict_default_flags_verifies_chain_and_host(run_directory, monkeypatch):
    create_default_context = ssl.create_default_context

    def create_strict_context(**options):
        """Use the default flags of Python 3.13."""
        context = create_default_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict_context)
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for arguments in (
        f"req -new -x509 -extensions v3_ca {new_key} -subj /CN=authority -keyout ca.key -out ca.crt",
        f"req -new {new_key} -subj /CN=localhost -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt",
    ):
        subprocess.run(["openssl", *arguments.split()], cwd=run_directory, check=True, capture_output=True)
    settings = (
        f"certfile {run_directory}/server.crt",
        f"keyfile {run_directory}/server.key",
        "allow_anonymous true",
    )
    with Mosquitto(run_directory, *settings) as broker:

        def connect(host, ca):
            Connection(parse_broker(f"mqtts://{host}:{broker.port}", ca=ca), "test", "will", b"").close()

        connect("localhost", run_directory / "ca.crt")
        for host, ca in (("127.0.0.1", run_directory / "ca.crt"), ("localhost", None)):
            with pytest.raises(BrokerRefusalError, match="is not trusted"):
                connect(host, ca)


@needs_mosquitto
def test_bridge_after_restarts_retains_picture_color_mismatch_and_last_seen(run_directory):
    def assert_new_subscriber_gets_state():
        with Consumer(broker.port) as consumer:
            wait_until(
                lambda: consumer.list_payloads("picture") and consumer.list_payloads("last_verification")
            )
            wait_until(lambda: any("/last_seen/" in topic for topic, _ in consumer.messages))
        payloads = dict(consumer.messages)
        entities = {entity["name"]: entity for entity in map(json.loads, consumer.list_payloads("config"))}

        def render_state(name):
            entity = entities[name]
            return render_template(entity["value_template"], json.loads(payloads[entity["state_topic"]]))

        assert payloads[entities["Last picture"]["image_topic"]] == b"jpeg"
        assert render_state("Last color") == "None"
        assert render_state("Mismatch") == "ON"
        assert render_state(f"{SPECIAL_CHARACTER_LABEL} last seen") == gate.published_events[0].time
        assert consumer.list_payloads("vehicle") == consumer.list_payloads("verification") == []

    with Mosquitto(run_directory) as broker, SimulatedGate(run_directory) as gate:
        with RunningBridge(run_directory, gate, broker.url, "--pictures"):
            with Consumer(broker.port) as live_consumer:
                wait_until(lambda: live_consumer.list_payloads("status"))
                wait_until(lambda: list(run_directory.glob("verification-mqtt-*.json")))
                gate.add_passages(SPECIAL_CHARACTER_LABEL, particular=True, color="gray")
                gate.add_verifications("match", "mismatch")
                gate.add_passage_with_picture("Birch", b"jpeg")
                wait_until(lambda: len(live_consumer.list_payloads("verification")) == 2)
                wait_until(lambda: list_unique_seqs(live_consumer) == [1, 2])
            assert_new_subscriber_gets_state()
        broker.kill()
        broker.start()
        with RunningBridge(run_directory, gate, broker.url, "--pictures"):
            assert_new_subscriber_gets_state()
    match, mismatch = map(json.loads, live_consumer.list_payloads("verification"))
    (automation,) = (item for item in load_documented_automations() if "credential" in item["alias"])
    condition = ImmutableSandboxedEnvironment().from_string(automation["conditions"][0]["value_template"])
    payloads = [match | {"replayed": False}, mismatch | {"replayed": False}, mismatch | {"replayed": True}]
    results = [condition.render(trigger={"payload_json": payload}) for payload in payloads]
    assert results == ["False", "True", "False"]
