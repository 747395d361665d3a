"""Minimum accuracy on real photos, within two points of the figures in docs/accuracy.md."""

from functools import cache
from statistics import fmean

import numpy as np
import pytest

from edgerecog import Recognizer, build_gallery, read_photo
from edgerecog.evaluation.metrics import compute_open_set_metrics
from edgerecog.evaluation.protocols import GalleryEvaluator, create_sample_query, evaluate_samples
from edgerecog.features.views import View, has_tail_lights, unpack_view
from edgerecog.matching.cohort import load_cohort
from edgerecog.matching.znorm import FINAL_SCORE, get_znorm_offsets
from tools.evaluation import accuracy, datasets, open_set
from tools.evaluation.padding import build_padding_samples
from tools.training.znorm_model import measure_mean_scores

load_samples = cache(datasets.load_samples)


def compute_top1_percent(trials):
    return 100 * fmean(trial.is_correct() for trial in trials)


@pytest.mark.parametrize(
    ("dataset_name", "min_percent"),
    [("front-gate", 94), ("rear-night", 91), ("rear-us", 92), ("front-crops", 95)],
)
def test_one_shot_real_photos_reaches_minimum_accuracy(data, dataset_name, min_percent):
    assert compute_top1_percent(evaluate_samples(load_samples(data, dataset_name)).one_shot) >= min_percent


def test_leave_one_out_modern_rears_reaches_minimum_accuracy(data):
    samples = load_samples(data, "rear-modern")
    evaluator = GalleryEvaluator(samples)
    assert (
        compute_top1_percent(evaluator.run_trial(sample, create_sample_query(sample)) for sample in samples)
        >= 82
    )


def test_open_set_european_rears_accepts_labels_and_rejects_impostors(data):
    evaluation = evaluate_samples(load_samples(data, "rear-eu"))
    assert compute_top1_percent(evaluation.one_shot) >= 91
    assert compute_top1_percent(evaluation.leave_one_out) >= 98
    metrics = compute_open_set_metrics(evaluation, 0.01)
    assert metrics["right_and_accepted"] >= 0.77
    assert metrics["strangers_accepted"] <= 2


@pytest.mark.parametrize("dataset_name", ["front-gate", "rear-night", "rear-eu"])
def test_open_set_any_gallery_size_accepts_at_most_one_percent_of_other_models(data, dataset_name):
    model_by_label = datasets.read_model_groups(dataset_name)
    trials = open_set.run_open_set_trials(load_samples(data, dataset_name), model_by_label)
    rates = {size: fmean(open_set.list_acceptances(result.impostors)) for size, result in trials.items()}
    assert max(rates.values()) <= 0.01, rates


def test_recognize_other_model_at_same_camera_returns_unknown(data, tmp_path):
    (tmp_path / "photos" / "hatchback").mkdir(parents=True)
    (tmp_path / "photos" / "hatchback" / "647.jpg").write_bytes(
        (data / "front-gate/vehicle12/647.jpg").read_bytes()
    )
    recognizer = Recognizer(build_gallery(tmp_path / "photos", tmp_path / "one.gallery"))
    paths_by_label = datasets.list_photos(data, "front-gate")
    labels = {
        vehicle: [recognizer.recognize(read_photo(path).picture).label for path in paths_by_label[vehicle]]
        for vehicle in ("vehicle06", "vehicle12")
    }
    assert set(labels["vehicle06"]) == {None}
    assert set(labels["vehicle12"]) == {"hatchback"}


def test_one_shot_1000_labels_reaches_minimum_accuracy(data):
    padding = build_padding_samples(datasets.list_impostor_photos(data), accuracy.PADDED_ENTRIES)
    assert compute_top1_percent(accuracy.run_padded_trials(load_samples(data, "rear-eu"), padding)) >= 74


def test_znorm_offsets_of_unseen_rears_predict_mean_scores(data):
    records = np.stack(
        [sample.template.descriptor for sample in load_samples(data, "rear-eu") if sample.template]
    )
    descriptors = unpack_view(records, View.PLATE)
    cohort_records = load_cohort().descriptors
    probes = unpack_view(cohort_records[has_tail_lights(cohort_records)][-48:], View.PLATE)
    measured = measure_mean_scores(list(probes), descriptors)[:, FINAL_SCORE]
    errors = get_znorm_offsets(descriptors)[FINAL_SCORE] - measured
    assert errors.std() < 0.6 * measured.std()


def test_plate_detector_whole_camera_frames_reaches_minimum_recall(data):
    assert fmean(is_found for is_found, _ in accuracy.check_plate_detections(data)) >= 0.97
