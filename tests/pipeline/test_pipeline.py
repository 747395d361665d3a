"""Synthetic video through the real detectors, tracker and recognizer."""

import itertools
import math

import cv2
import pytest

from edgerecog import synthetic
from edgerecog.capture.frame import Frame
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.detection.vehicle_classifier import VehicleClassifier
from edgerecog.gallery import Gallery
from edgerecog.pipeline.passage import MIN_FRAME_COUNT
from edgerecog.pipeline.pipeline import IDLE_FRAME_INTERVAL_S, MAX_FRAME_AGE_S, Pipeline
from edgerecog.recognition.recognizer import Recognizer
from edgerecog.tracking.track import TrackState
from tests.pipeline.samples import IMPOSTOR, KNOWN, OTHER, ROAD, TWIN, render_arrival, render_standing
from tools.evaluation.gate_video import add_overlay_text
from tools.testing import scenarios
from tools.testing.composite import extract_sprite, run_pipeline


@pytest.fixture
def pipeline(recognizer):
    return Pipeline(recognizer, scenarios.LANE)


def get_current_label(pipeline):
    vehicle = pipeline.get_current_vehicle()
    return vehicle.verdict.label if vehicle else None


@pytest.mark.parametrize("build_scenario", scenarios.VEHICLE_SCENARIOS, ids=lambda build: build.__name__)
def test_pipeline_scenario_gives_one_passage_per_vehicle(pipeline, build_scenario):
    scenario = build_scenario(KNOWN, TWIN)
    passages = run_pipeline(pipeline, scenario.render_frames(ROAD))
    assert [passage.direction for passage in passages] == list(scenario.expected.values())
    assert {passage.verdict.candidates[0].label for passage in passages} == {"design 1"}
    assert len({passage.id for passage in passages}) == len(passages)


@pytest.mark.parametrize("name", scenarios.EMPTY_SCENARIOS)
def test_pipeline_no_vehicle_gives_no_passage_and_low_frame_rate(pipeline, name):
    assert run_pipeline(pipeline, scenarios.EMPTY_SCENARIOS[name].render_frames(ROAD)) == []
    assert pipeline.frame_interval_s == IDLE_FRAME_INTERVAL_S


def test_pipeline_long_wait_among_pedestrians_gives_one_passage(pipeline):
    (passage,) = run_pipeline(pipeline, render_arrival(KNOWN, 3))
    pedestrians = scenarios.animate_pedestrian(0, 1, pause_s=4), scenarios.animate_pedestrian(1, 8)
    crossing = list(
        synthetic.render_frames(ROAD, [synthetic.animate_passage(KNOWN, -2, 100), *pedestrians], 20)
    )
    assert run_pipeline(pipeline, crossing * 3, start_s=3) == []
    assert pipeline.get_current_vehicle().passage_id == passage.id
    departure = synthetic.render_frames(ROAD, [synthetic.animate_passage(KNOWN, -2, wait_s=1.5)], 4)
    assert run_pipeline(pipeline, departure, start_s=63) == []
    assert pipeline.get_current_vehicle() is None


def test_pipeline_real_plate_partly_hidden_by_pedestrians_gives_one_passage(pipeline, data):
    sprite = extract_sprite(data / "rear-eu/fiat_punto2/040603_P6040053.jpg", PlateDetector())
    scenario = scenarios.build_wait_with_pedestrians(sprite, sprite, wait_s=60)
    assert len(run_pipeline(pipeline, scenario.render_frames(ROAD))) == 1


def test_pipeline_second_visit_of_one_vehicle_gives_second_passage(pipeline):
    visits = [synthetic.animate_passage(KNOWN, start_s) for start_s in (0.5, 4)]
    assert len(run_pipeline(pipeline, synthetic.render_frames(ROAD, visits, 8))) == 2


def test_pipeline_lost_vehicle_holds_no_frames(pipeline):
    visits = [
        synthetic.animate_passage(sprite, 0.5 + 3.5 * index) for index, sprite in enumerate([KNOWN, OTHER])
    ]
    assert len(run_pipeline(pipeline, synthetic.render_frames(ROAD, visits, 9))) == 2
    statuses = list(
        filter(None, map(pipeline.get_vehicle_status, pipeline.tracker.get_tracks(TrackState.LOST)))
    )
    assert statuses
    assert all(status.image is None and not status.frame_scores for status in statuses)


def test_pipeline_lost_vehicle_that_returns_is_scored_again_without_passage(pipeline):
    (passage,) = run_pipeline(pipeline, render_arrival(KNOWN, 4))
    (track,) = pipeline.tracker.get_tracks(TrackState.CONFIRMED)
    status = pipeline.get_vehicle_status(track)
    status.image, status.frame_scores = None, ()  # As when the track was lost.
    nudged = synthetic.animate_passage(KNOWN, -3.5, wait_s=2.4)
    assert run_pipeline(pipeline, synthetic.render_frames(ROAD, [nudged], 0.9), start_s=4) == []
    assert status.image is not None
    assert (len(status.frame_scores), status.verdict.label) == (MIN_FRAME_COUNT, passage.verdict.label)


def test_pipeline_leader_that_left_unseen_is_reported_on_next_visit(pipeline):
    assert len(run_pipeline(pipeline, scenarios.build_tailgating(KNOWN, OTHER).render_frames(ROAD))) == 2
    assert len(run_pipeline(pipeline, render_standing(KNOWN, 3), start_s=3600)) == 1


def test_pipeline_entry_where_same_model_just_left_gives_second_passage(pipeline):
    leaving = scenarios.build_approach(KNOWN, KNOWN).sprites[0]
    sprites = [leaving, synthetic.animate_passage(TWIN, leaving.path[-1].time_s)]
    passages = run_pipeline(pipeline, synthetic.render_frames(ROAD, sprites, 8))
    assert [passage.direction for passage in passages] == ["toward", "away"]


def test_pipeline_confident_result_precedes_deadline_and_unknown_waits(recognizer):
    (known,) = run_pipeline(Pipeline(recognizer, deadline_s=4), render_arrival(KNOWN, 8))
    (unknown,) = run_pipeline(Pipeline(recognizer, deadline_s=4), render_arrival(IMPOSTOR, 8))
    assert (known.verdict.label, unknown.verdict.outcome) == ("design 1", "unknown")
    assert known.frame_count >= MIN_FRAME_COUNT
    assert known.unix_s < 3 < 4.5 < unknown.unix_s < 6


@pytest.mark.parametrize("frame_interval_s", [0.1, 0.5, 1, 2])
@pytest.mark.parametrize("reports_outages", [False, True])
def test_pipeline_low_frame_rate_does_not_extend_deadline(frame_interval_s, reports_outages):
    pipeline = Pipeline(Recognizer(Gallery()), deadline_s=3)
    outage_s = frame_interval_s if reports_outages else 0
    open_times_s = []
    for index, image in enumerate(render_standing(KNOWN, 8)):
        time_s = index * frame_interval_s
        passages = pipeline.process_frame(Frame(image, time_s, time_s, outage_s=outage_s))
        if pipeline.get_current_vehicle():
            open_times_s.append(time_s)
        if passages:
            break
    assert len(passages) == 1
    assert 3 - frame_interval_s - 1e-6 <= open_times_s[-1] - open_times_s[0] <= 3 + 1e-6


def test_pipeline_unknown_vehicle_that_leaves_is_reported_before_deadline(recognizer):
    images = scenarios.build_short_stop(IMPOSTOR, IMPOSTOR).render_frames(ROAD)
    assert len(run_pipeline(Pipeline(recognizer, deadline_s=60), images)) == 1


def test_pipeline_blurred_frames_do_not_decide(pipeline):
    images = (
        cv2.blur(image, (7, 7)) if index % 3 == 0 else image
        for index, image in enumerate(render_arrival(KNOWN, 5))
    )
    assert [passage.verdict.label for passage in run_pipeline(pipeline, images)] == ["design 1"]


def test_passage_position_is_that_of_its_image(pipeline):
    images = list(render_arrival(KNOWN, 4))
    (passage,) = run_pipeline(pipeline, images)
    assert (images[round(passage.position_s * synthetic.FPS)] == passage.image).all()
    assert passage.verdict.box == passage.best_frame.detection.vehicle_box


def test_pipeline_outage_and_new_resolution_give_no_second_passage(pipeline):
    (passage,) = run_pipeline(pipeline, render_arrival(KNOWN, 3))
    larger = render_standing(KNOWN, 3, synthetic.draw_road((960, 720)))
    assert run_pipeline(pipeline, larger, start_s=3600, outage_s=3597) == []
    assert pipeline.get_current_vehicle().passage_id == passage.id


@pytest.mark.parametrize("outage_s", [0, 3, 20])
@pytest.mark.parametrize("successor", [OTHER, TWIN], ids=["other model", "same model"])
def test_pipeline_other_vehicle_after_cut_is_never_taken_for_first(pipeline, successor, outage_s):
    (first,) = run_pipeline(pipeline, render_arrival(KNOWN, 5))
    assert pipeline.get_current_vehicle().passage_id == first.id
    passages = []
    for index, image in enumerate(render_standing(successor, 4.5, x_offset=0 if outage_s else 0.005)):
        start_s = 5 + outage_s + index / synthetic.FPS
        passages += run_pipeline(pipeline, [image], start_s, outage_s=0 if index else outage_s)
        vehicle = pipeline.get_current_vehicle()
        assert vehicle is None or vehicle.passage_id != first.id
    assert [passage.id for passage in passages] == [vehicle.passage_id]


@pytest.mark.parametrize("cut_index", [13, 16], ids=["undecided", "reported"])
def test_current_vehicle_cut_between_moving_vehicles_drops_first_label(pipeline, cut_index):
    run_pipeline(pipeline, itertools.islice(render_arrival(KNOWN, 3), cut_index))
    labels = []
    for index, image in list(enumerate(render_arrival(OTHER, 3)))[cut_index:]:
        run_pipeline(pipeline, [image], index / synthetic.FPS)
        labels.append(get_current_label(pipeline))
    assert [label for label, _ in itertools.groupby(labels)] == [None, "design 2"]


def test_pipeline_unrelated_recording_reports_same_vehicle_again(pipeline):
    assert len(run_pipeline(pipeline, render_standing(KNOWN, 3))) == 1
    assert len(run_pipeline(pipeline, render_standing(KNOWN, 3), start_s=3, outage_s=math.inf)) == 1


@pytest.mark.parametrize("deadline_s", [0.01, 3])
def test_current_vehicle_has_no_label_before_min_frame_count(recognizer, monkeypatch, deadline_s):
    scored = []
    score_frame = recognizer.score_frame
    monkeypatch.setattr(recognizer, "score_frame", lambda *args: scored.append(args) or score_frame(*args))
    pipeline = Pipeline(recognizer, deadline_s=deadline_s)
    label_by_frame_count = {}
    for index, image in enumerate(render_standing(KNOWN, 1.5)):
        run_pipeline(pipeline, [image], index / synthetic.FPS)
        label_by_frame_count[len(scored)] = get_current_label(pipeline)
    assert [label_by_frame_count[count] for count in (1, 2, 3)] == [None, None, "design 1"]


def test_current_vehicle_old_frame_gives_none(pipeline):
    run_pipeline(pipeline, render_arrival(KNOWN, 3))
    assert pipeline.get_current_vehicle(MAX_FRAME_AGE_S - 0.1)
    assert pipeline.get_current_vehicle(MAX_FRAME_AGE_S) is None


def test_current_vehicle_nearer_arrival_hides_label_of_waiting_vehicle(pipeline):
    scenario = scenarios.build_parked_vehicle(KNOWN, OTHER)
    labels = []
    for index, image in enumerate(itertools.islice(scenario.render_frames(ROAD), 60)):
        run_pipeline(pipeline, [image], index / synthetic.FPS)
        labels.append(get_current_label(pipeline))
    assert [label for label, _ in itertools.groupby(labels)] == [None, "design 1", None, "design 2"]


def test_current_vehicle_ambiguous_sign_does_not_hide_vehicle(recognizer, monkeypatch):
    classify = VehicleClassifier.classify

    def classify_large_text_as_ambiguous(classifier, image, detection):
        return 0.45 if detection.scale_px > 58 else classify(classifier, image, detection)

    monkeypatch.setattr(VehicleClassifier, "classify", classify_large_text_as_ambiguous)
    pipeline = Pipeline(recognizer)
    images = (add_overlay_text(Frame(image, 0, 0)) for image in render_standing(KNOWN, 2))
    assert len(run_pipeline(pipeline, images)) == 1
    assert pipeline.tracker.get_tracks(TrackState.TENTATIVE)
    assert get_current_label(pipeline) == "design 1"


def test_flush_open_passage_is_decided_once():
    pipeline = Pipeline(Recognizer(Gallery()))
    assert run_pipeline(pipeline, render_arrival(KNOWN, 2)) == []
    assert not pipeline.get_current_vehicle().is_settled
    (passage,) = pipeline.flush()
    vehicle = pipeline.get_current_vehicle()
    assert (vehicle.passage_id, vehicle.is_settled, pipeline.flush()) == (passage.id, True, [])


def test_pipeline_overlay_text_gives_no_passage_and_no_later_network_call(recognizer, monkeypatch):
    pipeline = Pipeline(recognizer)
    images = [add_overlay_text(Frame(image, 0, 0)) for image in synthetic.render_frames(ROAD, [], 5)]
    assert run_pipeline(pipeline, images[:15]) == []
    assert {track.state for track in pipeline.tracker.tracks} == {TrackState.REJECTED}
    for owner, name in (
        (PlateDetector, "propose_plates"),
        (PlateDetector, "refine_detection"),
        (VehicleClassifier, "classify"),
    ):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("a network ran on a static scene"))
    assert run_pipeline(pipeline, images[15:], start_s=1.5) == []
    assert pipeline.get_current_vehicle() is None


def test_pipeline_small_vehicle_in_wide_view_is_found_by_zoom(recognizer):
    """The plate is a 70th of the image's mean side, below what a search of the whole image finds."""
    path = [synthetic.Pose(0.3, 0.5, 0.3, 0.018), synthetic.Pose(1.5, 0.52, 0.4, 0.02)]
    road = synthetic.draw_road((2560, 1440))
    pipeline = Pipeline(recognizer)
    images = synthetic.render_frames(road, [synthetic.AnimatedSprite(KNOWN, path)], 1.5)
    (passage,) = run_pipeline(pipeline, images) + pipeline.flush()
    assert (passage.direction, passage.detection.is_virtual) == ("toward", False)
