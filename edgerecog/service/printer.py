"""The observer behind `edgerecog run --json`."""

import sys

import msgspec

from edgerecog.events.schema import Event, StatusEvent, VehicleEvent
from edgerecog.pipeline.observer import Observer
from edgerecog.pipeline.passage import Passage


class JsonPrinter(Observer):
    """Write each event to standard output as one line of JSON."""

    def on_vehicle(self, event: VehicleEvent, passage: Passage) -> None:
        """Print the vehicle event."""
        _print_event(event)

    def on_status(self, event: StatusEvent) -> None:
        """Print the status event."""
        _print_event(event)


def _print_event(event: Event) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(event) + b"\n")
    sys.stdout.buffer.flush()
