"""Sample events and fault injection for the event tests."""

import contextlib
import resource
import signal

from edgerecog.events.schema import VehicleEvent
from edgerecog.recognition.verdict import Candidate


def make_vehicle_event(label="Škoda Fabia"):
    """Return a fixed vehicle event to which a journal has not yet assigned a seq."""
    return VehicleEvent(
        gate="north",
        journal="",
        seq=0,
        time="2027-01-04T12:00:00.000Z",
        id="5f0c6a52-8f0e-4d56-9d0b-3a1e6c1f7b21",
        direction="away",
        outcome="recognized",
        label=label,
        confidence=0.9,
        candidates=(Candidate(label, 0.9),),
        box=(1, 2, 3, 4),
        plate=(2, 2, 3, 3),
        looks=3,
    )


@contextlib.contextmanager
def limit_file_size(max_bytes):
    """Simulate a full disk without root: the kernel rejects writes past offset `max_bytes` of any file."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    previous_handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
        signal.signal(signal.SIGXFSZ, previous_handler)
