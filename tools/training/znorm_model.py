"""Fit the linear model that predicts a descriptor's Z-norm offsets."""

from collections.abc import Sequence

import numpy as np

from edgerecog.arrays import Float32Array, UInt8Array
from edgerecog.features.views import View, has_tail_lights, unpack_view
from edgerecog.kernels.layout import HISTOGRAM_BINS
from edgerecog.matching.comparator import Comparator
from edgerecog.matching.scoring import Tuning
from edgerecog.matching.znorm import compute_znorm_features
from edgerecog.parallel import parallel_map

PROBE_COUNT = 128
# The ridge penalty on a histogram bin's coefficient. The few other features are practically unpenalized.
HISTOGRAM_PENALTY = 2e5
STATISTIC_PENALTY = 0.05


def measure_mean_scores(probes: Sequence[UInt8Array], descriptors: UInt8Array) -> Float32Array:
    """Return the mean grid, alignment and final scores of N `descriptors` as references, of shape (N, 3)."""

    def score_probe(probe: UInt8Array) -> Float32Array:
        comparator = Comparator(probe)
        poses = comparator.align_references(descriptors)
        final_scores = comparator.compute_scores(descriptors, poses, Tuning())
        scores = np.stack([comparator.compute_grid_scores(descriptors), poses.scores, final_scores], 1)
        scores[(descriptors == probe).all(1)] = np.nan  # A probe is not compared with itself.
        return scores

    return np.nanmean(list(parallel_map(score_probe, probes, "Aligning")), 0)


def fit_ridge_regression(features: Float32Array, targets: Float32Array) -> Float32Array:
    """Return coefficients of shape (features + 1, targets), with the intercept in the last row."""
    mean = features.mean(0, np.float64)
    centered = features - mean
    penalties = np.where(np.arange(len(mean)) < HISTOGRAM_BINS, HISTOGRAM_PENALTY, STATISTIC_PENALTY)
    coefficients = np.linalg.solve(centered.T @ centered + np.diag(penalties), centered.T @ targets)
    return np.vstack([coefficients, targets.mean(0) - mean @ coefficients]).astype(np.float32)


def fit_znorm_model(records: UInt8Array, cohort_records: UInt8Array) -> Float32Array:
    """Fit each view's scores of packed `records` against the first cohort vehicles that have every view."""
    probe_records = cohort_records[has_tail_lights(cohort_records)][:PROBE_COUNT]
    models = []
    for view in View:
        descriptors = unpack_view(records[has_tail_lights(records) | (view is View.PLATE)], view)
        features = np.stack([compute_znorm_features(descriptor) for descriptor in descriptors])
        targets = measure_mean_scores(list(unpack_view(probe_records, view)), descriptors)
        models.append(fit_ridge_regression(features, targets))
    return np.stack(models)
