"""Synthetic video of vehicles whose plate is missing for all or part of their passage."""

import itertools

import pytest

from edgerecog import synthetic
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.pipeline import scheduler
from edgerecog.pipeline.pipeline import Pipeline
from tests.pipeline.samples import ROAD
from tools.testing import scenarios
from tools.testing.composite import remove_plate, run_pipeline

PLATED = [synthetic.draw_vehicle(design, seed=10) for design in (1, 2)]
PLATELESS = [remove_plate(sprite, PlateDetector()) for sprite in PLATED]


@pytest.fixture
def pipeline(recognizer):
    return Pipeline(recognizer, scenarios.LANE)


@pytest.mark.parametrize(
    "build_scenario",
    [scenarios.build_short_stop, scenarios.build_approach, scenarios.build_wait_with_pedestrians],
    ids=lambda build: build.__name__,
)
def test_pipeline_plateless_vehicle_gives_one_passage_without_plate(pipeline, build_scenario):
    scenario = build_scenario(*PLATELESS)
    (passage,) = run_pipeline(pipeline, scenario.render_frames(ROAD))
    assert (passage.verdict.label, passage.verdict.plate) == ("design 1", None)
    assert passage.direction == scenario.expected[0]


def test_pipeline_alternating_plated_and_plateless_vehicles_give_one_passage_each(pipeline):
    order = PLATELESS[0], PLATED[1], PLATELESS[1], PLATED[0]
    sprites = [synthetic.animate_passage(sprite, 0.5 + 3.5 * index) for index, sprite in enumerate(order)]
    verdicts = [
        passage.verdict for passage in run_pipeline(pipeline, synthetic.render_frames(ROAD, sprites, 16))
    ]
    assert [verdict.candidates[0].label[-1] for verdict in verdicts] == list("1221")
    assert [verdict.plate is None for verdict in verdicts] == [True, False, True, False]


@pytest.mark.parametrize("change_s", [1.4, 5.5])
@pytest.mark.parametrize(
    ("before", "after"), [(PLATELESS, PLATED), (PLATED, PLATELESS)], ids=["appears", "vanishes"]
)
def test_pipeline_plate_that_appears_or_vanishes_gives_one_passage(pipeline, before, after, change_s):
    first, second = (
        synthetic.render_frames(ROAD, [synthetic.animate_passage(sprites[0], 0.5, wait_s=5)], 10)
        for sprites in (before, after)
    )
    change_index = round(change_s * synthetic.FPS)
    images = itertools.chain(
        itertools.islice(first, change_index), itertools.islice(second, change_index, None)
    )
    assert len(run_pipeline(pipeline, images)) == 1


def test_pipeline_plateless_vehicle_at_startup_is_reported_when_it_moves(pipeline):
    vehicle = synthetic.animate_passage(PLATELESS[0], -2, wait_s=8.8)
    sprites = [vehicle, scenarios.animate_pedestrian(0, 1), scenarios.animate_pedestrian(1, 3, pause_s=1)]
    (passage,) = run_pipeline(pipeline, synthetic.render_frames(ROAD, sprites, 11))
    assert (passage.direction, passage.position_s > 8) == ("away", True)


def test_pipeline_followed_plate_skips_rear_search(pipeline, monkeypatch):
    images = list(scenarios.build_short_stop(*PLATED).render_frames(ROAD))
    passages = run_pipeline(pipeline, images[:15])
    monkeypatch.setattr(scheduler, "propose_rears", lambda *_: pytest.fail("searched for a rear"))
    assert len(passages + run_pipeline(pipeline, images[15:27], start_s=1.5)) == 1
