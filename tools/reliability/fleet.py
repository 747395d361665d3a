"""Count lost and duplicate MQTT events from simulated gates and real bridges while the broker is killed.

python -m tools.reliability.fleet
"""

import json
import random
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click

from tools.testing.brokers import Consumer, Mosquitto, RunningBridge, SimulatedGate
from tools.testing.harness import wait_until

BROKER_UPTIME_S = 10.0  # Long enough for every bridge to reconnect and resume sending.
BROKER_DOWNTIME_S = 2.0
CYCLE_S = BROKER_UPTIME_S + BROKER_DOWNTIME_S


def measure_fleet_delivery(
    directory: Path, gate_count: int, event_count: int, kill_count: int
) -> dict[str, int]:
    """Send `event_count` events through `kill_count` broker outages, and return the delivery counts."""
    with ExitStack() as resources:
        broker = resources.enter_context(Mosquitto(directory))
        consumer = resources.enter_context(Consumer(broker.port))
        gates = [
            resources.enter_context(SimulatedGate(directory, f"gate-{index}")) for index in range(gate_count)
        ]
        for started_count, gate in enumerate(gates, 1):
            resources.enter_context(RunningBridge(directory, gate, broker.url))
            _wait_for_status_count(consumer, started_count)
        message_counts_at_kills = _send_through_outages(gates, broker, consumer, event_count, kill_count)
        wait_until(lambda: sum(len(gate.published_events) for gate in gates) == event_count)
        _wait_until_idle(consumer)

    sent_ids = {(event.gate, event.seq): event.id for gate in gates for event in gate.published_events}
    received = [((event["gate"], event["seq"]), event["id"]) for event in consumer.list_vehicle_events()]
    received_keys = {key for key, _ in received}
    return {
        "gates": gate_count,
        "events": len(sent_ids),
        "kills": len(message_counts_at_kills),
        "kills_with_traffic_before": len(set(message_counts_at_kills)),
        "lost": len(sent_ids.keys() - received_keys),
        "duplicates": len(received) - len(received_keys),
        "with_another_id": sum(sent_ids[key] != event_id for key, event_id in received),
    }


def _send_through_outages(
    gates: list[SimulatedGate], broker: Mosquitto, consumer: Consumer, event_count: int, kill_count: int
) -> list[int]:
    """Send events at a constant rate, and return the consumer's message count at each kill of the broker."""
    rng = random.Random(0)
    started_at_s = time.monotonic()
    interval_s = (kill_count * CYCLE_S + BROKER_UPTIME_S) / event_count
    is_broker_up = True
    message_counts_at_kills: list[int] = []
    for index in range(event_count):
        elapsed_s = index * interval_s
        time.sleep(max(0, started_at_s + elapsed_s - time.monotonic()))
        rng.choice(gates).add_passages(rng.choice(["Alder", "Birch", None]))

        is_downtime = elapsed_s % CYCLE_S >= BROKER_UPTIME_S
        if is_broker_up and is_downtime and len(message_counts_at_kills) < kill_count:
            broker.kill()
            is_broker_up = False
            message_counts_at_kills.append(len(consumer.messages))
        elif not is_broker_up and not is_downtime:
            broker.start()
            is_broker_up = True
    return message_counts_at_kills


def _wait_for_status_count(consumer: Consumer, status_count: int) -> None:
    wait_until(lambda: len(consumer.list_payloads("status")) >= status_count)


def _wait_until_idle(consumer: Consumer) -> None:
    """Block until `consumer` has received no message for `BROKER_UPTIME_S`."""
    while True:
        message_count = len(consumer.messages)
        time.sleep(BROKER_UPTIME_S)
        if len(consumer.messages) == message_count:
            return


@click.command(help=__doc__)
@click.option("--gates", "gate_count", default=50, show_default=True)
@click.option("--events", "event_count", default=10_000, show_default=True)
@click.option("--kills", "kill_count", default=5, show_default=True)
def main(gate_count: int, event_count: int, kill_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        result = measure_fleet_delivery(Path(directory), gate_count, event_count, kill_count)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
