"""The tracker on scripted observations, with random patches as appearances."""

import functools
import logging
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edgerecog.imaging.plate_detection import create_virtual_plate
from edgerecog.tracking.appearance import CONTEXT_SIZE_PX, PLATE_SIZE_PX, Appearance
from edgerecog.tracking.config import TrackerConfig
from edgerecog.tracking.geometry import classify_direction
from edgerecog.tracking.track import Observation, TrackState
from edgerecog.tracking.tracker import Tracker

FRAME_INTERVAL_S = 0.1
STOP_Y = 400


@functools.cache
def make_patch(seed, size_px):
    noise = np.random.default_rng(seed).normal(size=size_px[::-1]).astype(np.float32)
    return cv2.GaussianBlur(noise, (0, 0), 0.8)


def make_observation(y=STOP_Y, x=640, scale_px=40, body=1, plate=1, score=1.0, probability=0.95):
    """`body` and `plate` select the appearance. With `plate=None`, no plate is visible."""
    anchor = create_virtual_plate((x, y), np.eye(2) * scale_px, score, (1280, 720))
    anchor = replace(anchor, is_virtual=plate is None)
    plate_patch = None if plate is None else make_patch(plate, PLATE_SIZE_PX)
    appearance = Appearance(make_patch(body, CONTEXT_SIZE_PX), plate_patch)
    return Observation(anchor, None if plate is None else anchor, appearance, vehicle_probability=probability)


def script_drive(start_y, end_y, **fields):
    """Return one list of observations for each frame of a vehicle that moves 20 px a frame."""
    step = 20 if end_y > start_y else -20
    return [[make_observation(y, **fields)] for y in range(start_y, end_y + step, step)]


def script_wait(frame_count=10, **fields):
    return [[make_observation(**fields)] for _ in range(frame_count)]


def script_arrival(**fields):
    return script_drive(700, STOP_Y, **fields) + script_wait(**fields)


def combine_scripts(*scripts):
    return [[item for frame in frames for item in frame] for frames in zip(*scripts, strict=True)]


class ScriptPlayer:
    """Feeds scripts to a tracker, and records the IDs of the tracks that are ever confirmed."""

    def __init__(self, config=None):
        self.tracker = Tracker(config)
        self.time_s = 0.0
        self.vehicle_ids = set()

    def play(self, frames, is_occupied=False, interval_s=FRAME_INTERVAL_S):
        for observations in frames:
            self.time_s += interval_s
            occupied_ids = [track.id for track in self.tracker.tracks] if is_occupied else []
            self.tracker.update(observations, self.time_s, occupied_ids)
            self.vehicle_ids.update(track.id for track in self.tracker.get_tracks(TrackState.CONFIRMED))

    def skip_outage(self, duration_s):
        self.time_s += duration_s
        self.tracker.report_outage()

    def get_states(self):
        return {track.id: track.state for track in self.tracker.tracks}


@pytest.fixture
def player():
    return ScriptPlayer()


def test_tracker_passing_vehicle_visits_each_state_in_order(player):
    states = []
    for frame in script_drive(700, 100) + [[]] * 10:
        player.play([frame])
        states.append(player.get_states()[1])
    expected = [TrackState.TENTATIVE, TrackState.CONFIRMED, TrackState.COASTING, TrackState.LOST]
    assert list(dict.fromkeys(states)) == expected
    assert states.index(TrackState.CONFIRMED) == TrackerConfig().min_hit_count - 1
    player.play([[]], interval_s=TrackerConfig().lost_timeout_s + 1)
    assert player.get_states() == {}


def test_tracker_transitions_are_logged_with_reasons(player, caplog):
    with caplog.at_level(logging.DEBUG, "edgerecog.tracking"):
        player.play(script_wait(probability=0.1))
    assert "track 1 TENTATIVE -> REJECTED" in caplog.messages[-1]
    assert caplog.messages[-1].endswith("vehicle probability below 0.7")


def test_tracker_two_detections_are_not_confirmed(player):
    player.play(script_drive(700, 680) + [[]] * 10)
    assert (player.vehicle_ids, player.get_states()) == (set(), {})


@pytest.mark.parametrize(
    ("fields", "expected_state"),
    [
        ({}, TrackState.CONFIRMED),
        ({"score": 0.85}, TrackState.CONFIRMED),
        ({"probability": 0.1}, TrackState.REJECTED),
        ({"score": 0.85, "probability": 0.7}, TrackState.REJECTED),
        ({"plate": None}, TrackState.REJECTED),
        ({"scale_px": 18}, TrackState.REJECTED),
        ({"probability": 0.45}, TrackState.TENTATIVE),
    ],
)
def test_tracker_stationary_object_state_depends_on_evidence(player, fields, expected_state):
    player.play(script_wait(**fields))
    assert player.get_states() == {1: expected_state}


@pytest.mark.parametrize("fields", [{"plate": None}, {"probability": 0.45}])
def test_tracker_unconfirmed_vehicle_that_drives_off_is_confirmed(player, fields):
    player.play(script_wait(**fields) + script_drive(STOP_Y, 200, **fields))
    assert player.vehicle_ids == {1}


def test_tracker_vehicle_outside_lane_is_confirmed_on_entry(player):
    outside = [[replace(frame[0], is_in_lane=False)] for frame in script_drive(100, 300)]
    player.play(outside)
    assert player.vehicle_ids == set()
    player.play(script_drive(320, 340))
    assert player.vehicle_ids == {1}


def test_tracker_sign_does_not_suppress_vehicle_that_passes_it(player):
    sign = {"scale_px": 120, "body": 7, "plate": 7, "probability": 0.1}
    player.play(script_wait(**sign))
    player.play(combine_scripts(script_wait(11, **sign), script_drive(500, 300, x=800)))
    assert player.get_states() == {1: TrackState.REJECTED, 2: TrackState.CONFIRMED}


def test_tracker_sticker_stays_a_part_after_its_vehicle_vanishes(player):
    sticker = {"x": 720, "scale_px": 20, "body": 2, "plate": 2, "score": 0.96}
    player.play(combine_scripts(script_drive(700, 400), script_drive(680, 380, **sticker)))
    player.play(script_drive(360, 200, **sticker))
    assert player.vehicle_ids == {1}


def test_tracker_plate_replaces_lamp_as_anchor(player):
    lamp = {"x": 720, "scale_px": 22, "body": 2, "plate": 2, "score": 0.95}
    player.play(script_drive(700, 600, **lamp))
    player.play(combine_scripts(script_drive(580, 400, **lamp), script_drive(600, 420)))
    (vehicle,) = player.tracker.get_tracks(TrackState.CONFIRMED)
    assert (player.vehicle_ids, vehicle.anchor.center[0]) == ({1}, 640)


@pytest.mark.parametrize(("before", "after"), [(1, None), (None, 1)])
def test_tracker_plate_that_vanishes_or_appears_keeps_track(player, before, after):
    player.play(script_drive(700, 500, plate=before) + script_drive(480, 200, plate=after))
    assert player.get_states() == {1: TrackState.CONFIRMED}


@pytest.mark.parametrize("plate", [1, None])
def test_tracker_queueing_vehicle_of_same_model_gets_own_track(player, plate):
    follower = {"plate": plate and 2, "scale_px": 44}
    player.play(script_arrival(plate=plate))
    player.play(combine_scripts(script_wait(13, plate=plate), script_drive(700, 460, **follower)))
    assert len(player.vehicle_ids) == 2


def test_tracker_vehicle_that_occludes_parked_vehicle_gets_own_track(player):
    parked = {"scale_px": 26, "body": 2, "plate": 2}
    arrival = script_drive(540, 420, x=720, scale_px=54)
    player.play(script_wait(**parked))
    player.play(combine_scripts(script_wait(2, **parked), arrival[:2]) + arrival[2:])
    assert player.vehicle_ids == {1, 2}


@pytest.mark.parametrize("body", [1, 2])
def test_tracker_plate_fragment_neither_replaces_anchor_nor_is_confirmed(player, body):
    player.play(script_arrival())
    player.play(script_wait(15, x=628, scale_px=33, body=body, plate=body))
    (vehicle,) = player.tracker.get_tracks(TrackState.OCCLUDED)
    assert (player.vehicle_ids, vehicle.anchor.center[0]) == ({1}, 640)
    player.play(script_wait(1))
    assert vehicle.state is TrackState.CONFIRMED


def test_tracker_plateless_observation_does_not_move_stationary_plate(player):
    player.play(script_arrival() + script_wait(1, x=670, plate=None))
    (vehicle,) = player.tracker.get_tracks(TrackState.COASTING)
    assert vehicle.anchor.center[0] == 640


def test_tracker_plateless_motion_on_stationary_vehicle_is_not_confirmed(player):
    player.play(script_arrival())
    player.play(combine_scripts(script_wait(7), script_drive(400, 280, x=740, body=2, plate=None)))
    assert player.vehicle_ids == {1}


def test_tracker_vehicle_occluded_for_a_day_keeps_track(player):
    player.play(script_arrival())
    player.play([[]] * 24, interval_s=3600)
    assert player.get_states() == {1: TrackState.OCCLUDED}
    player.play(script_wait(1))
    assert player.get_states() == {1: TrackState.CONFIRMED}


def test_tracker_vehicle_hidden_while_moving_is_reidentified_further_on(player):
    player.play(script_drive(700, 600) + [[]] * 100 + script_drive(300, 200))
    assert player.get_states() == {1: TrackState.CONFIRMED}


def test_tracker_same_vehicle_entering_again_gets_new_track(player):
    player.play(script_drive(700, 100) + [[]] * 10 + script_drive(700, 100))
    assert player.vehicle_ids == {1, 2}


@pytest.mark.parametrize(("is_occupied", "expected_count"), [(True, 1), (False, 2)])
def test_tracker_return_from_border_is_same_stay_only_if_vehicle_stayed(player, is_occupied, expected_count):
    player.play(script_drive(300, 700))
    player.play([[]] * 100 + script_drive(700, 300), is_occupied)
    assert len(player.vehicle_ids) == expected_count


@pytest.mark.parametrize("outage_s", [0, 3, 3600])
@pytest.mark.parametrize(
    ("successor", "expected_count"), [({}, 1), ({"body": 2, "plate": 2}, 2), ({"plate": 2}, 2)]
)
def test_tracker_vehicle_after_cut_is_new_unless_appearance_matches(
    player, outage_s, successor, expected_count
):
    player.play(script_arrival())
    if outage_s:
        player.skip_outage(outage_s)
    player.play(script_wait(1, **successor))
    assert (player.get_states()[1] is TrackState.CONFIRMED) == (expected_count == 1)
    player.play(script_wait(15, **successor))
    assert len(player.vehicle_ids) == expected_count


def test_tracker_random_observations_keep_invariants():
    generator = np.random.default_rng(0)
    player = ScriptPlayer(TrackerConfig(max_track_count=6))
    for _ in range(300):
        frame = [
            make_observation(
                y=generator.integers(200, 500),
                x=generator.choice([300, 340, 900]),
                scale_px=generator.uniform(20, 50),
                body=generator.integers(2),
                plate=generator.choice([None, 1, 2]),
                probability=generator.random(),
            )
            for _ in range(generator.integers(4))
        ]
        player.play([frame], is_occupied=generator.random() < 0.5)
        states = player.get_states()
        assert len(states) == len(player.tracker.tracks) <= 6
        assert TrackState.REMOVED not in states.values()
        for track in player.tracker.tracks:
            assert track.state is not TrackState.CONFIRMED or track.last_observed_at_s == player.time_s
            assert track.id not in player.vehicle_ids or track.state not in (
                TrackState.TENTATIVE,
                TrackState.REJECTED,
            )
    assert player.vehicle_ids


@pytest.mark.parametrize(
    ("displacement", "expected"),
    [
        ((0, 0, 0), "still"),
        ((8, 0.5, 0), "still"),
        ((0, 1, 0), "toward"),
        ((1, -2, -0.2), "away"),
        ((0, -1, 1), "toward"),  # A camera below the plate.
        ((6, 0, -0.8), "away"),
    ],
)
def test_classify_direction_displacement_gives_direction(displacement, expected):
    assert classify_direction(np.array(displacement, float)) == expected


def test_tracker_fast_vehicle_that_reappears_changed_on_its_course_is_one_vehicle(player):
    def script_pass(frames, **fields):
        return [[make_observation(y=100 + 48 * frame, **fields)] for frame in frames]

    player.play(script_pass(range(5)) + [[]] * 4 + script_pass(range(9, 13), body=2, plate=None))
    assert player.vehicle_ids == {1}
