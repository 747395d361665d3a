"""The page's history through HTTP: python -m tools.benchmarks.history [--count EVENTS]...

A real daemon serves a journal of synthetic events. A synthetic vehicle passes while the export is repeated,
which shows whether the export delays the frame loop or a journal write.
"""

import itertools
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
from prometheus_client.parser import text_string_to_metric_families

from edgerecog.config.paths import JOURNAL_FILE_NAME
from edgerecog.profiling import read_process_cpu_time
from tools.testing.harness import measure_cpu_s
from tools.testing.journals import LABELS, generate_events, write_journal
from tools.testing.web_client import GateWithPage, start_gate_with_page

DURATION_S = 50 * 86_400
REPEAT_COUNT = 9
HISTORY_PATH = "/api/history?zone=Europe/Berlin"
EXPORT_PATH = "/api/history.csv?zone=Europe/Berlin"


def time_requests(gate: GateWithPage, paths: list[str]) -> str:
    """Return the median wall time of the requests, and the median CPU time of the daemon's main process."""
    wall_times_s = []
    cpu_times_s = []
    for path in paths:
        start_cpu_s = measure_cpu_s([gate.daemon.process.pid])
        started_at_s = time.perf_counter()
        status, content = gate.send_request(path)
        wall_times_s.append(time.perf_counter() - started_at_s)
        cpu_times_s.append(measure_cpu_s([gate.daemon.process.pid]) - start_cpu_s)
        if status != 200:
            raise click.ClickException(f"{path} returned {status}: {content!r}")
    wall_ms = 1000 * statistics.median(wall_times_s)
    cpu_ms = 1000 * statistics.median(cpu_times_s)
    return f"{wall_ms:.0f} ms ({cpu_ms:.0f} ms of CPU)"


def time_startup(gate: GateWithPage) -> str:
    """Return the main process's CPU time until the index is built, including that of threads that ended."""
    time_requests(gate, [HISTORY_PATH])
    return f"{1000 * read_process_cpu_time(gate.daemon.process.pid):.0f} ms of CPU"


def read_frame_latency(gate: GateWithPage) -> tuple[float, float]:
    """Return the sum of all frames' latencies in seconds, and the number of frames."""
    families = text_string_to_metric_families(gate.send_request("/metrics")[1].decode())
    values = {sample.name: sample.value for family in families for sample in family.samples}
    return values["edgerecog_frame_seconds_sum"], values["edgerecog_frame_seconds_count"]


def time_passage(gate: GateWithPage, design: int) -> str:
    """Play a passage, and return its mean frame latency and whether its event was journalled at once."""
    start_sum_s, start_count = read_frame_latency(gate)
    event = gate.play_passage(design, 20)
    sum_s, count = read_frame_latency(gate)
    latency_ms = 1000 * (sum_s - start_sum_s) / (count - start_count)
    return f"mean frame latency {latency_ms:.0f} ms, journalled {event['journalled']}"


def time_passage_during_exports(gate: GateWithPage) -> str:
    """Run `time_passage` while another thread requests one export after another."""
    has_passed = threading.Event()

    def repeat_export() -> None:
        while not has_passed.is_set():
            time_requests(gate, [EXPORT_PATH])

    with ThreadPoolExecutor(1) as executor:
        exports = executor.submit(repeat_export)
        try:
            result = time_passage(gate, 1)
        finally:
            has_passed.set()
        exports.result()
    return result


def measure_history(directory: Path, event_count: int, with_passages: bool) -> dict[str, str]:
    """Return each measurement on a journal of `event_count` events, by name."""
    write_journal(
        directory / "state" / JOURNAL_FILE_NAME, generate_events(event_count, time.time(), DURATION_S)
    )
    filter_paths = [f"{HISTORY_PATH}&label={label}&color=gray&to=yesterday" for label in LABELS[:5]]
    with start_gate_with_page(directory) as gate:
        results = {
            "from the daemon's start to the first page": time_startup(gate),
            "any page": time_requests(gate, [f"{HISTORY_PATH}&offset={event_count // 2}"] * REPEAT_COUNT),
            "a new filter": time_requests(
                gate, list(itertools.islice(itertools.cycle(filter_paths), REPEAT_COUNT))
            ),
            "CSV of every event": time_requests(gate, [EXPORT_PATH]),
        }
        if with_passages:
            results["a passage"] = time_passage(gate, 0)
            results["a passage during exports"] = time_passage_during_exports(gate)
    return results


@click.command(help=__doc__)
@click.option("--count", "event_counts", type=click.IntRange(1), multiple=True, default=(1000, 100_000))
@click.option("--passages/--no-passages", "with_passages", default=True, help="Time the frame loop too.")
def main(event_counts: tuple[int, ...], with_passages: bool) -> None:
    for event_count in event_counts:
        with tempfile.TemporaryDirectory() as name:
            for measurement, result in measure_history(Path(name), event_count, with_passages).items():
                click.echo(f"{event_count} events, {measurement}: {result}")


if __name__ == "__main__":
    main()
