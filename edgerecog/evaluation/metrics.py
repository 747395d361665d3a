"""Accuracy and open-set metrics of an evaluation, with 95% confidence intervals.

The keys of the returned dictionaries are the output of `edgerecog evaluate --json`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from edgerecog.evaluation.protocols import Evaluation, Trial

RANKS = (1, 3, 5)
BOOTSTRAP_RESAMPLES = 2000
Z_95 = 1.96


class ReliabilityBin(NamedTuple):
    """The trials in one confidence range of a reliability diagram."""

    mean_confidence: float
    accuracy: float
    trial_count: int


def compute_wilson_interval(proportion: float, sample_count: int) -> list[float]:
    """Return the [lower, upper] bounds of the 95% Wilson score interval."""
    correction = Z_95**2 / sample_count
    center = proportion + correction / 2
    variance = proportion * (1 - proportion) / sample_count + correction / sample_count / 4
    half_width = Z_95 * math.sqrt(variance)
    lower = (center - half_width) / (1 + correction)
    upper = (center + half_width) / (1 + correction)
    return [max(lower, 0), min(upper, 1)]


def compute_confidence_interval(trials: Sequence[Trial], successes: Sequence[bool]) -> list[float]:
    """Return the [lower, upper] bounds of a 95% interval for the success rate of `trials`.

    Errors are correlated within a label, so the bootstrap resamples labels. The result is widened
    to contain the Wilson interval for the number of distinct photos.
    """
    _, label_ids = np.unique([trial.sample.label or "" for trial in trials], return_inverse=True)
    success_counts = np.bincount(label_ids, successes)
    trial_counts = np.bincount(label_ids)
    label_count = len(trial_counts)
    resamples = np.random.default_rng(0).integers(label_count, size=(BOOTSTRAP_RESAMPLES, label_count))
    rates = success_counts[resamples].sum(1) / trial_counts[resamples].sum(1)
    lower, upper = np.quantile(rates, [0.025, 0.975]).tolist()

    photo_count = len({trial.sample for trial in trials})
    wilson_lower, wilson_upper = compute_wilson_interval(sum(successes) / len(successes), photo_count)
    return [min(lower, wilson_lower), max(upper, wilson_upper)]


def compute_accuracy(trials: Sequence[Trial]) -> dict[str, Any]:
    """Return the top-k accuracy for each of `RANKS`, the top-1 interval and the number of trials."""
    accuracies = {
        f"top{rank}": sum(trial.is_correct(rank) for trial in trials) / len(trials) for rank in RANKS
    }
    return {
        **accuracies,
        "top1_interval": compute_confidence_interval(trials, [trial.is_correct() for trial in trials]),
        "queries": len(trials),
    }


def compute_open_set_metrics(evaluation: Evaluation, false_accept_rate: float) -> dict[str, Any]:
    """Return the acceptance rates of the leave-one-out trials, and the number of accepted impostors."""
    trials = evaluation.leave_one_out
    predictions = [trial.compute_verdict(false_accept_rate).label for trial in trials]
    successes = [label == trial.sample.label for label, trial in zip(predictions, trials, strict=True)]
    accepted_count = len(trials) - predictions.count(None)
    false_accept_count = sum(
        trial.compute_verdict(false_accept_rate).label is not None for trial in evaluation.impostors
    )
    return {
        "false_accept_rate": false_accept_rate,
        "right_and_accepted": sum(successes) / len(trials),
        "right_and_accepted_interval": compute_confidence_interval(trials, successes),
        "wrong_and_accepted": (accepted_count - sum(successes)) / len(trials),
        "strangers": len(evaluation.impostors),
        "strangers_accepted": false_accept_count,
    }


def summarize_evaluation(evaluation: Evaluation, false_accept_rate: float) -> dict[str, Any]:
    """Return the data set's size and the metrics of every protocol."""
    trials = evaluation.leave_one_out
    return {
        "labels": len({trial.sample.label for trial in trials}),
        "photos": len(trials),
        "no_vehicle": sum(not trial.scores.labels for trial in trials),
        "one_shot": compute_accuracy(evaluation.one_shot),
        "leave_one_out": compute_accuracy(trials),
        "open_set": compute_open_set_metrics(evaluation, false_accept_rate),
    }


def compute_reliability_bins(trials: Sequence[Trial], bin_count: int = 5) -> list[ReliabilityBin]:
    """Group `trials` into `bin_count` equal ranges of confidence, and return the non-empty bins."""
    confidences = np.array([trial.compute_verdict().confidence for trial in trials])
    is_correct = np.array([trial.is_correct() for trial in trials])
    bin_indices = np.minimum(confidences * bin_count, bin_count - 1).astype(int)
    masks = (bin_indices == index for index in np.unique(bin_indices))
    return [
        ReliabilityBin(confidences[mask].mean(), is_correct[mask].mean(), int(mask.sum())) for mask in masks
    ]
