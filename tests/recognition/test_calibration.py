"""The decision rule: scores in, a verdict out."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgerecog.recognition.scores import LabelScores, compute_verdict

COHORT_SCORES = [-0.01, -0.02, -0.02, -0.03, -0.04, -0.05]
LABEL_SCORES = st.dictionaries(st.text("abc", min_size=1), st.floats(-0.5, 0.5), min_size=1, max_size=10)
ENTRY_COUNTS = st.integers(1, 50_000)
FALSE_ACCEPT_RATES = st.floats(1e-6, 0.5)


def classify_scores(
    label_scores, entry_count=20, false_accept_rate=0.01, cohort_scores=COHORT_SCORES, hypothesis_count=1
):
    scores = LabelScores(label_scores, cohort_scores, hypothesis_count)
    return compute_verdict(scores, entry_count, false_accept_rate)


@given(LABEL_SCORES, ENTRY_COUNTS)
def test_compute_verdict_any_scores_gives_descending_probabilities(label_scores, entry_count):
    verdict = classify_scores(label_scores, entry_count)
    confidences = [candidate.confidence for candidate in verdict.candidates]
    assert confidences == sorted(confidences, reverse=True)
    assert verdict.confidence == confidences[0]
    assert min(confidences) >= 0
    assert sum(confidences) <= 1 + 1e-9
    assert label_scores[verdict.candidates[0].label] == max(label_scores.values())


@given(LABEL_SCORES, ENTRY_COUNTS, FALSE_ACCEPT_RATES, FALSE_ACCEPT_RATES)
def test_compute_verdict_lower_rate_never_accepts_more(label_scores, entry_count, rate_a, rate_b):
    strict = classify_scores(label_scores, entry_count, min(rate_a, rate_b))
    lenient = classify_scores(label_scores, entry_count, max(rate_a, rate_b))
    assert strict.label in (None, lenient.label)


@given(LABEL_SCORES, st.floats(-1, 1))
def test_compute_verdict_all_scores_shifted_keeps_confidence(label_scores, shift):
    shifted_scores = {label: score + shift for label, score in label_scores.items()}
    shifted = classify_scores(shifted_scores, cohort_scores=[score + shift for score in COHORT_SCORES])
    assert shifted.confidence == pytest.approx(classify_scores(label_scores).confidence, abs=1e-6)


def test_compute_verdict_single_label_requires_margin_over_cohort():
    assert classify_scores({"Alder": 0.2}, entry_count=1).outcome == "recognized"
    assert classify_scores({"Alder": COHORT_SCORES[1]}, entry_count=1).outcome == "unknown"


def test_compute_verdict_more_entries_requires_larger_margin():
    label_scores = {"Alder": 0.02}
    assert classify_scores(label_scores, entry_count=1).label == "Alder"
    assert classify_scores(label_scores, entry_count=1000).label is None


@pytest.mark.parametrize(
    "context",
    [{"similarities": {"Alder": 0.8}}, {"rear_fraction": 0.0}, {"labels": {"Alder": 0.1, "Birch": 0.02}}],
)
def test_compute_verdict_context_that_favors_impostors_lowers_confidence(context):
    scores = LabelScores({"Alder": 0.1}, COHORT_SCORES)
    assert (
        compute_verdict(replace(scores, **context), 20, 0.01).confidence
        < compute_verdict(scores, 20, 0.01).confidence
    )


def test_compute_verdict_nearly_tied_labels_returns_unknown():
    assert classify_scores({"Alder": 0.4, "Birch": 0.399}).outcome == "unknown"
    assert classify_scores({"Alder": 0.4, "Birch": 0.3}).label == "Alder"
