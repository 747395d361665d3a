"""Prometheus metrics and the health check. They contain no labels of the gallery and no images."""

import time
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.metrics import disable_created_metrics

from edgerecog.capture.frame import Frame
from edgerecog.events.schema import HEARTBEAT_INTERVAL_S, StatusEvent, VehicleEvent
from edgerecog.pipeline.observer import Observer
from edgerecog.pipeline.passage import Passage

HEARTBEAT_TIMEOUT_S = 3 * HEARTBEAT_INTERVAL_S
FRAME_LATENCY_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1)
# For each gauge, its help text and the function that reads its value from a status event.
STATUS_GAUGES: dict[str, tuple[str, Callable[[StatusEvent], float]]] = {
    "camera_up": ("1 while the camera delivers frames.", lambda status: status.camera == "up"),
    "camera_lagging": ("1 while frames are late or dropped.", lambda status: status.lagging),
    "camera_lag_seconds": ("Age of the latest frame after its processing.", lambda status: status.lag_s),
    "journal_ok": ("1 while events are written to disk.", lambda status: status.journalled),
    "journal_seq": ("Sequence number of the last vehicle event.", lambda status: status.seq),
    "gallery_ok": ("0 while a changed gallery fails to load.", lambda status: status.gallery_error is None),
    "gallery_labels": ("Number of labels in the active gallery.", lambda status: status.labels),
}
STATUS_COUNTERS: dict[str, tuple[str, Callable[[StatusEvent], float]]] = {
    "frames_dropped": ("Frames dropped to catch up with the camera.", lambda status: status.dropped_frames),
    "frames_damaged": ("Camera frames that could not be decoded.", lambda status: status.damaged_frames),
}


class MetricsCollector(Observer):
    """Update the metrics from frames and events. `status` is the latest status event, if any."""

    def __init__(self) -> None:
        self.status: StatusEvent | None = None
        self._status_received_at_s = 0.0
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        ProcessCollector("edgerecog", registry=self._registry)
        self._vehicle_counter = Counter(
            "edgerecog_vehicles", "Number of passages, by outcome.", ["outcome"], registry=self._registry
        )
        for outcome in ("recognized", "unknown"):
            self._vehicle_counter.labels(outcome)  # Exports the series at zero.
        self._frame_latency = Histogram(
            "edgerecog_frame_seconds",
            "Time from filming a frame to the end of its processing.",
            buckets=FRAME_LATENCY_BUCKETS_S,
            registry=self._registry,
        )
        self._status_gauges = [
            (Gauge(f"edgerecog_{name}", help_text, registry=self._registry), read_value)
            for name, (help_text, read_value) in STATUS_GAUGES.items()
        ]
        self._status_counters = [
            (Counter(f"edgerecog_{name}", help_text, registry=self._registry), read_value)
            for name, (help_text, read_value) in STATUS_COUNTERS.items()
        ]
        health_gauge = Gauge("edgerecog_healthy", "1 while /healthz returns ok.", registry=self._registry)
        health_gauge.set_function(lambda: self.get_health_error() is None)

    def on_frame(self, frame: Frame) -> None:
        """Record the latency of a camera's frame. A recording's was filmed long ago."""
        if frame.position_s is None:
            self._frame_latency.observe(max(time.time() - frame.unix_s, 0))

    def on_vehicle(self, event: VehicleEvent, passage: Passage) -> None:
        """Count the passage under its outcome."""
        self._vehicle_counter.labels(event.outcome).inc()

    def on_status(self, event: StatusEvent) -> None:
        """Record the heartbeat, and update the status gauges and counters."""
        for counter, read_value in self._status_counters:
            counter.inc(read_value(event) - (read_value(self.status) if self.status else 0))
        self._status_received_at_s = time.monotonic()
        self.status = event
        for gauge, read_value in self._status_gauges:
            gauge.set(read_value(event))

    def format_metrics(self) -> bytes:
        """Return all metrics in the Prometheus text exposition format."""
        return generate_latest(self._registry)

    @property
    def is_loop_stuck(self) -> bool:
        """Whether the frame loop has missed its heartbeats, so that `status` is out of date."""
        return time.monotonic() - self._status_received_at_s > HEARTBEAT_TIMEOUT_S

    def get_health_error(self) -> str | None:
        """Return why the gate is unhealthy, or None if it is healthy."""
        status = self.status
        if status is None:
            return "starting"
        if self.is_loop_stuck:
            return "the loop is stuck"
        if status.camera not in ("up", "none"):
            return f"camera {status.camera}"
        if status.lagging:
            return "camera lagging"
        return None if status.journalled else "events are not journalled"
