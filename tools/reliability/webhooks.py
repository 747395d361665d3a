"""Count lost, duplicate and reordered webhooks while the receiver and the bridge are killed in turn.

python -m tools.reliability.webhooks [--count 10000] [--kills 10]
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click

from tools.testing.brokers import BridgeProcess, SimulatedGate
from tools.testing.harness import find_free_port, wait_until
from tools.testing.webhooks import TEST_SECRET

VERIFICATION_FRACTION = 0.2
OUTAGE_S = 0.3


def measure_webhook_delivery(directory: Path, event_count: int, kill_count: int) -> dict[str, int]:
    """Publish `event_count` events, kill each process `kill_count` times, and return the delivery counts.

    The events are published in one batch for each kill. A kill follows the first delivery of an event of
    its batch, and the rest of the batch is published during the outage.
    """
    rng = random.Random(0)
    port = find_free_port()
    log_path = directory / "received.jsonl"
    log_path.touch()
    secret_path = directory / "secret"
    secret_path.write_text(TEST_SECRET)
    options = ("--url", f"http://127.0.0.1:{port}/", "--secret-file", secret_path)

    with SimulatedGate(directory) as gate:

        def start_receiver() -> subprocess.Popen[str]:
            return subprocess.Popen(
                [sys.executable, "-m", "tools.testing.webhooks", str(port), log_path], text=True
            )

        def start_bridge() -> subprocess.Popen[str]:
            return BridgeProcess("webhook", directory, gate.endpoint, *options)

        def publish_events(count: int) -> None:
            expected_count = len(gate.published_events) + count
            for _ in range(count):
                if rng.random() < VERIFICATION_FRACTION:
                    gate.add_verifications("match")
                else:
                    gate.add_passages("Alder")
            wait_until(lambda: len(gate.published_events) == expected_count)

        processes = {start: start() for start in (start_receiver, start_bridge)}
        busy_kill_count = 0
        try:
            wait_until(lambda: len(list(directory.glob("*webhook-*.json"))) == 2)  # Both checkpoints exist.
            batch_size = event_count // (2 * kill_count)
            for start in [start_receiver, start_bridge] * kill_count:
                _wait_for_delivery(gate, log_path)
                log_bytes = log_path.stat().st_size
                publish_events(batch_size // 2)
                _wait_for_growth(log_path, log_bytes)
                with processes[start] as process:
                    process.kill()
                busy_kill_count += _count_missing_events(gate, log_path) > 0
                publish_events(batch_size - batch_size // 2)
                time.sleep(OUTAGE_S)
                processes[start] = start()
            publish_events(event_count - len(gate.published_events))
            _wait_for_delivery(gate, log_path)
        finally:
            for process in processes.values():
                with process:
                    process.terminate()

    records = _read_records(log_path)
    return {
        "events": len(gate.published_events),
        "kills_of_each": kill_count,
        "kills_with_events_in_flight": busy_kill_count,
        "lost": _count_missing_events(gate, log_path),
        "duplicates": len(records) - len(set(records)),
        "out_of_order": _count_reordered_records(records),
    }


def _read_records(log_path: Path) -> list[tuple[str, str, int]]:
    """Return the `webhook-id`, `type` and `seq` of each received message."""
    lines = log_path.read_text().split("\n")[:-1]  # The last part is empty, or is still being written.
    return [tuple(json.loads(line)) for line in lines]


def _count_missing_events(gate: SimulatedGate, log_path: Path) -> int:
    received_ids = {message_id for message_id, _, _ in _read_records(log_path)}
    return sum(event.event_id not in received_ids for event in gate.published_events)


def _wait_for_growth(path: Path, size_bytes: int) -> None:
    wait_until(lambda: path.stat().st_size > size_bytes)


def _wait_for_delivery(gate: SimulatedGate, log_path: Path) -> None:
    """Block until every published event is received. After a timeout the missing ones count as lost."""
    with suppress(TimeoutError):
        wait_until(lambda: _count_missing_events(gate, log_path) == 0)


def _count_reordered_records(records: list[tuple[str, str, int]]) -> int:
    """Return the number of first deliveries whose `seq` does not follow the previous one of their topic."""
    last_seqs: dict[str, int] = {}
    reordered_count = 0
    for _, topic, seq in dict.fromkeys(records):
        reordered_count += seq != last_seqs.get(topic, 0) + 1
        last_seqs[topic] = seq
    return reordered_count


@click.command(help=__doc__)
@click.option("--count", type=click.IntRange(min=100), default=10_000, help="The number of events.")
@click.option("--kills", type=click.IntRange(1, 25), default=10, help="The number of kills of each process.")
def main(count: int, kills: int) -> None:
    """Run the measurement, and print its result as JSON."""
    with tempfile.TemporaryDirectory() as directory:
        click.echo(json.dumps(measure_webhook_delivery(Path(directory), count, kills), indent=1))


if __name__ == "__main__":
    main()
