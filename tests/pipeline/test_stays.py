"""The record of waiting vehicles, from one pipeline to the next."""

import msgspec
import numpy as np
import pytest

from edgerecog import synthetic
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.pipeline.pipeline import Pipeline
from edgerecog.pipeline.stays import STAYS_FILE_NAME, StayStore
from tests.pipeline.samples import KNOWN, OTHER, ROAD, TWIN, render_arrival, render_standing
from tools.testing import scenarios
from tools.testing.composite import remove_plate, run_pipeline


def record_stay(recognizer, state_directory, sprite=KNOWN, duration_s=4):
    """Run a pipeline on a vehicle's arrival, save its stays, and return its passage."""
    pipeline = Pipeline(recognizer)
    (passage,) = run_pipeline(pipeline, render_arrival(sprite, duration_s)) + pipeline.flush()
    StayStore(state_directory).save_stays(pipeline.list_stays())
    return passage


def restart_pipeline(recognizer, state_directory, *published_ids):
    return Pipeline(recognizer, saved_stays=StayStore(state_directory).load_stays(published_ids))


@pytest.mark.parametrize("duration_s", [1.3, 4], ids=["moving", "waiting"])
def test_restart_same_vehicle_gives_no_passage_and_keeps_id(recognizer, tmp_path, duration_s):
    passage = record_stay(recognizer, tmp_path, duration_s=duration_s)
    for published_ids in [passage.id], []:
        pipeline = restart_pipeline(recognizer, tmp_path, *published_ids)
        assert run_pipeline(pipeline, render_standing(KNOWN, 3)) + pipeline.flush() == []
        vehicle = pipeline.get_current_vehicle()
        assert (vehicle.passage_id, vehicle.is_settled, vehicle.verdict.label) == (
            passage.id,
            True,
            "design 1",
        )
        StayStore(tmp_path).save_stays(pipeline.list_stays())


@pytest.mark.parametrize("successor", [OTHER, TWIN], ids=["other model", "same model"])
def test_restart_other_vehicle_gives_passage(recognizer, tmp_path, successor):
    first = record_stay(recognizer, tmp_path)
    (second,) = run_pipeline(restart_pipeline(recognizer, tmp_path, first.id), render_standing(successor, 5))
    assert second.id != first.id


def test_restart_then_same_model_in_second_frame_gives_passage(recognizer, tmp_path):
    waiting, successor = (synthetic.draw_vehicle(design=1, seed=seed) for seed in (10, 11))
    first = record_stay(recognizer, tmp_path, waiting)
    images = [next(render_standing(waiting, 1)), *render_standing(successor, 5)]
    (second,) = run_pipeline(restart_pipeline(recognizer, tmp_path, first.id), images)
    assert second.id != first.id


def test_restart_same_vehicle_arriving_again_gives_passage(recognizer, tmp_path):
    first = record_stay(recognizer, tmp_path)
    assert len(run_pipeline(restart_pipeline(recognizer, tmp_path, first.id), render_arrival(KNOWN, 4))) == 1


def test_restart_plateless_vehicle_driving_off_gives_no_passage(recognizer, tmp_path):
    sprite = remove_plate(KNOWN, PlateDetector())
    pipeline = restart_pipeline(recognizer, tmp_path, record_stay(recognizer, tmp_path, sprite).id)
    images = synthetic.render_frames(ROAD, [synthetic.animate_passage(sprite, -2, wait_s=3)], 5)
    assert run_pipeline(pipeline, images) + pipeline.flush() == []


def test_restart_before_event_was_published_gives_passage(recognizer, tmp_path):
    record_stay(recognizer, tmp_path, duration_s=1.3)
    assert len(run_pipeline(restart_pipeline(recognizer, tmp_path), render_standing(KNOWN, 3))) == 1


def test_saved_stay_has_no_plate_pixels(recognizer, tmp_path):
    record_stay(recognizer, tmp_path)
    (stay,) = msgspec.msgpack.decode((tmp_path / STAYS_FILE_NAME).read_bytes())
    context = np.frombuffer(stay["context"], np.int8).reshape(54, 82)
    assert context.any()
    assert not context[27:35, 30:52].any()
    assert len(stay["plate_hash"]) == 16


def test_stay_store_writes_only_at_arrival_event_stop_and_departure(recognizer, tmp_path):
    store = StayStore(tmp_path)
    pipeline = Pipeline(recognizer)
    path = tmp_path / STAYS_FILE_NAME
    write_count = 0
    for index, image in enumerate(scenarios.build_wait_with_pedestrians(KNOWN, KNOWN).render_frames(ROAD)):
        run_pipeline(pipeline, [image], index / synthetic.FPS)
        store.save_stays(pipeline.list_stays())
        write_count += path.exists()
        path.unlink(missing_ok=True)
    assert (write_count, pipeline.list_stays()) == (4, [])


@pytest.mark.parametrize("content", [b"\x00\xff", b"\x91\x80", b"\x91\x87\xaapassage"])
def test_stay_store_damaged_file_is_ignored_with_warning(tmp_path, caplog, content):
    (tmp_path / STAYS_FILE_NAME).write_bytes(content)
    assert StayStore(tmp_path).load_stays([]) == []
    assert STAYS_FILE_NAME in caplog.text
