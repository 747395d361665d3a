"""Estimates when each packet of a live stream was filmed, on the monotonic clock."""

import math

MAX_CLOCK_DRIFT = 0.005  # Of the camera's clock against ours. It covers 29.97 frames a second stamped as 30.
MAX_ARRIVAL_LAG_S = 1.0
LATE_ARRIVAL_TIMEOUT_S = 5.0

MIN_STALL_S = 1.0
STALL_INTERVAL_RATIO = 3
MIN_BLOCKING_READ_S = 0.01  # A faster read found its data already buffered.


class StreamClock:
    """Maps stream time to monotonic time through the packet that arrived soonest after its timestamp.

    Any later packet that takes longer has waited in a buffer, whether ours, the network's or the camera's.
    """

    def __init__(self) -> None:
        self.offset_s = math.inf
        """Monotonic time minus stream time."""
        self.arrival_lag_s = 0.0
        self._arrived_at_s: float | None = None
        self._on_time_at_s = 0.0

    def observe_packet(self, stream_time_s: float, arrived_at_s: float) -> None:
        elapsed_s = 0.0 if self._arrived_at_s is None else arrived_at_s - self._arrived_at_s
        self._arrived_at_s = arrived_at_s
        transit_s = arrived_at_s - stream_time_s
        self.offset_s = min(self.offset_s + MAX_CLOCK_DRIFT * elapsed_s, transit_s)
        lag_s = transit_s - self.offset_s
        if lag_s <= MAX_ARRIVAL_LAG_S or elapsed_s > MAX_ARRIVAL_LAG_S >= self.arrival_lag_s:
            self._on_time_at_s = arrived_at_s  # After a stall, the backlog has the whole timeout to drain.
        self.arrival_lag_s = lag_s

    @property
    def is_persistently_late(self) -> bool:
        """Whether packets have arrived late for so long that the backlog is not ours to drain."""
        return (self._arrived_at_s or 0.0) - self._on_time_at_s > LATE_ARRIVAL_TIMEOUT_S


class ArrivalClock:
    """Stamps packets that carry no timestamps with their arrival, unless they waited out a stall."""

    def __init__(self) -> None:
        self._arrived_at_s: float | None = None
        self._interval_s = math.inf
        self._stamp_s = 0.0
        self._is_draining = False

    def stamp_packet(self, arrived_at_s: float) -> float:
        """Return the monotonic time at which the packet is assumed to have been filmed."""
        interval_s = math.inf if self._arrived_at_s is None else arrived_at_s - self._arrived_at_s
        self._arrived_at_s = arrived_at_s
        if interval_s > max(MIN_STALL_S, STALL_INTERVAL_RATIO * self._interval_s):
            self._is_draining = True
        elif interval_s >= MIN_BLOCKING_READ_S:
            self._is_draining = False
        if interval_s >= MIN_BLOCKING_READ_S:
            self._interval_s = interval_s
        self._stamp_s = self._stamp_s + 1e-3 if self._is_draining else arrived_at_s
        return self._stamp_s
