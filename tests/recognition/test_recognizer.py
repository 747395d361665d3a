"""The single recognition path, and the intermediate results that it keeps."""

from dataclasses import replace
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from edgerecog.evaluation.protocols import GalleryEvaluator, create_sample, create_sample_query
from edgerecog.evaluation.timing import PHOTO_TOTAL, STAGES
from edgerecog.profiling import collect_stage_times, time_stage
from edgerecog.recognition.extraction import extract_at_plate
from edgerecog.recognition.recognizer import Recognizer
from tests.photos import render_photo
from tools.evaluation.plateless import remove_primary_plate


def make_sample(design, image):
    return create_sample(Path(f"{design}.jpg"), f"design {design}", image, False)


@pytest.fixture(scope="module")
def evaluator():
    return GalleryEvaluator(make_sample(design, render_photo(design, 0)) for design in range(3))


@pytest.fixture(scope="module")
def recognizer(evaluator):
    return Recognizer(evaluator.gallery)


@pytest.mark.parametrize("has_plate", [True, False])
def test_run_trial_same_image_equals_recognize(evaluator, recognizer, has_plate):
    image = render_photo(1, 7) if has_plate else remove_primary_plate(render_photo(1, 7))
    sample = make_sample(1, image)
    assert bool(sample.alternative_views) != has_plate
    trial = evaluator.run_trial(sample, create_sample_query(sample))
    assert trial.compute_verdict() == replace(recognizer.recognize(image), box=None, plate=None, color=None)


@pytest.mark.parametrize("is_virtual", [False, True])
def test_score_frame_keeps_features_and_match_of_best_hypothesis(recognizer, is_virtual):
    image = render_photo(11, 7)  # An impostor is never a clear result, so every hypothesis is matched.
    detection = replace(recognizer.detector.detect_primary_plate(image), is_virtual=is_virtual)
    frame = recognizer.score_frame(image, detection)
    assert (frame.scores.hypothesis_count > 1) == is_virtual
    assert frame.features.alternatives == ()
    assert_array_equal(frame.features.descriptor, extract_at_plate(image, frame.detection).descriptor)
    assert max(frame.scores.labels.values()) in frame.match.scores
    assert frame.match.gallery is recognizer.gallery


def test_recognize_while_collecting_times_reports_every_stage(recognizer):
    with collect_stage_times() as times_s, time_stage(PHOTO_TOTAL):
        recognizer.recognize(render_photo(11, 7))
    assert set(times_s) == {*STAGES, PHOTO_TOTAL} - {"decode"}


def test_recognizer_unknown_tuning_key_warns_and_keeps_known_keys(evaluator, caplog):
    recognizer = Recognizer(replace(evaluator.gallery, tuning={"w": 55.0, "mean_weight": 0.5}))
    assert recognizer.matcher.tuning.w == 55.0
    assert "unknown tuning keys ['mean_weight']" in caplog.text
