import random

import pytest

from edgerecog.capture.timing import LATE_ARRIVAL_TIMEOUT_S, ArrivalClock, StreamClock


@pytest.mark.parametrize("camera_rate", [0.999, 1, 1.001])
def test_stream_clock_with_jitter_and_drift_tracks_the_capture_time_for_hours(camera_rate):
    clock = StreamClock()
    generator = random.Random(0)
    for filmed_at_s in range(1000, 12000):
        clock.observe_packet(filmed_at_s * camera_rate, filmed_at_s + generator.uniform(0, 0.3))
        assert not clock.is_persistently_late
    assert filmed_at_s * camera_rate + clock.offset_s == pytest.approx(filmed_at_s, abs=0.15)


def test_stream_clock_after_a_stall_dates_the_backlog_in_the_past():
    clock = StreamClock()
    clock.observe_packet(0, 100)
    clock.observe_packet(0.04, 105.5)
    assert 0.04 + clock.offset_s == pytest.approx(100.04, abs=0.05)
    assert not clock.is_persistently_late


def test_stream_clock_on_a_network_at_half_speed_becomes_persistently_late():
    clock = StreamClock()
    elapsed_s = 0
    while not clock.is_persistently_late and elapsed_s < 60:
        clock.observe_packet(elapsed_s / 2, 100 + elapsed_s)
        elapsed_s += 0.08
    assert elapsed_s == pytest.approx(2 + LATE_ARRIVAL_TIMEOUT_S, abs=0.2)


def test_arrival_clock_after_a_stall_dates_the_burst_in_the_past():
    clock = ArrivalClock()
    stamps_s = [
        clock.stamp_packet(arrived_at_s) for arrived_at_s in (10, 10.1, 10.2, 14, 14.001, 14.002, 14.1)
    ]
    assert stamps_s == pytest.approx([10, 10.1, 10.2, 10.2, 10.2, 10.2, 14.1], abs=0.01)


def test_arrival_clock_of_a_slow_camera_is_the_arrival_time():
    clock = ArrivalClock()
    assert [clock.stamp_packet(arrived_at_s) for arrived_at_s in (0, 2, 4, 6)] == [0, 2, 4, 6]
