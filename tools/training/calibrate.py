"""Fit the score calibrations, and write them to models/parameters.json.

The fit accepts as many correct matches as it can while it holds the default false accept rate on every set
and gallery size. It uses the whole sets, and the printed table cross-validates it by collection.

Usage: python -m tools.training.calibrate DATA
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from edgerecog.config.defaults import DEFAULT_FALSE_ACCEPT_RATE
from edgerecog.evaluation.protocols import Trial
from edgerecog.recognition.calibration import Calibration, MatchContext, compute_margins
from tools.evaluation import datasets
from tools.evaluation.open_set import Configuration, OpenSetTrials, run_open_set_trials
from tools.training.parameter_file import update_parameters

# The sellers' sets are left out: some of their labels, such as the 4 Series and the M4, share one body.
PHOTO_DATASETS = {"rear-eu": None, "front-gate": None, "rear-night": None}
CROP_DATASETS = {"front-crops": 8}  # The values limit the photos of each label.
TAIL_FRACTION = 0.1  # The exponential model describes this top fraction of the impostor margins.
SAFETY_FACTOR = 1.15  # Each group of trials is a sample, so the fit aims below the requested rate.
THRESHOLD_CLEARANCE = 0.0005  # Rejects the impostor that defines the threshold, even after rounding.
# The search variables are the logarithm of `saturation_size` and three context weights, in these units.
SEARCH_UNITS = np.array([3.0, 1.0, 0.1, 0.03])
INITIAL_VALUES = np.array([0.8, 0.3, 0.3, 0.3])
# A higher weight rejects correct matches if the gallery has a similar label, which these sets seldom have.
MAX_RUNNER_UP_WEIGHT = 0.55
# Too few calibration photos lack a plate to fit this. It assumes that n overlapping crop hypotheses count as
# n to this power independent comparisons.
HYPOTHESIS_EXPONENT = 0.5
INITIAL_STEP = 0.3
SEARCH_RESTARTS = 2
RIDGE_PENALTY = 0.005
ACCEPTANCE_SOFTNESS = 0.02  # Smooths the count of accepted matches over about this range of margins.

Float64Array = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class TrialGroup:
    """N trials of one set and one gallery configuration, either all mated or all impostors.

    Attributes:
        margins: (N,) the top label's margin.
        contexts: (N, fields of `MatchContext`).
        is_correct: (N,) whether the top label is of the query's model.
    """

    dataset: str
    configuration: Configuration
    is_mated: bool
    margins: Float64Array
    contexts: Float64Array
    entry_counts: Float64Array
    is_correct: NDArray[np.bool_]

    def compute_adjusted_margins(self, calibration: Calibration) -> Float64Array:
        """Return the margins minus the adjustment of `calibration`."""
        return self.margins - calibration.compute_adjustment(MatchContext(*self.contexts.T))

    def compute_log_comparison_counts(self, calibration: Calibration) -> Float64Array:
        """Return the logarithm of each trial's effective comparison count."""
        return np.log(self.entry_counts / (self.entry_counts + calibration.saturation_size))

    def compute_excesses(self, calibration: Calibration) -> Float64Array:
        """Return each adjusted margin minus its threshold at the default false accept rate."""
        log_ratios = self.compute_log_comparison_counts(calibration) - np.log(DEFAULT_FALSE_ACCEPT_RATE)
        thresholds = calibration.tail_offset + log_ratios / calibration.tail_slope
        return self.compute_adjusted_margins(calibration) - thresholds


def build_trial_groups(
    name: str, trials_by_configuration: Mapping[Configuration, OpenSetTrials]
) -> list[TrialGroup]:
    """Convert the trials on the set `name` to arrays. Photos in which no vehicle is found are omitted."""
    model_by_label = datasets.read_model_groups(name)

    def is_correct_model(trial: Trial) -> bool:
        labels = next(iter(trial.scores.labels)), trial.sample.label or ""
        return len({model_by_label.get(label, label) for label in labels}) == 1

    groups = []
    for configuration, result in trials_by_configuration.items():
        for is_mated, all_trials in ((True, result.mated), (False, result.impostors)):
            trials = [trial for trial in all_trials if trial.scores.labels]
            scores = [trial.scores for trial in trials]
            groups.append(
                TrialGroup(
                    name,
                    configuration,
                    is_mated,
                    np.array([max(compute_margins(s.labels, s.cohort_scores).values()) for s in scores]),
                    np.array([score.compute_context() for score in scores]),
                    np.array([trial.entry_count for trial in trials], float),
                    np.array([is_correct_model(trial) for trial in trials]),
                )
            )
    return groups


def fit_tail_slope(impostor_groups: Sequence[TrialGroup]) -> float:
    """Return the rate of the exponential distribution that describes the highest impostor margins."""
    mean_excesses = []
    for group in impostor_groups:
        tail_start = np.quantile(group.margins, 1 - TAIL_FRACTION)
        mean_excesses.append(np.mean(group.margins[group.margins > tail_start] - tail_start))
    return float(1 / np.mean(mean_excesses))


def fit_threshold(groups: Sequence[TrialGroup]) -> Calibration:
    """Fit every field but the odds, by a Nelder-Mead search for the most correct acceptances."""
    impostor_groups = [group for group in groups if not group.is_mated]
    mated_groups = [group for group in groups if group.is_mated]
    tail_slope = fit_tail_slope(impostor_groups)
    quantile = 1 - DEFAULT_FALSE_ACCEPT_RATE / SAFETY_FACTOR

    def build_calibration(values: Float64Array) -> Calibration:
        """Return the calibration for `values` with the lowest threshold that holds in every group."""
        log_saturation_size, runner_up_weight, similarity_weight, front_weight = (
            np.abs(values) * SEARCH_UNITS
        ).tolist()
        calibration = Calibration(
            np.exp(log_saturation_size),
            0,
            tail_slope,
            0,
            0,
            min(runner_up_weight, MAX_RUNNER_UP_WEIGHT),
            similarity_weight,
            front_weight,
            HYPOTHESIS_EXPONENT / tail_slope,
        )
        offsets = [
            np.quantile(group.compute_excesses(calibration), quantile, method="higher")
            for group in impostor_groups
        ]
        return replace(calibration, tail_offset=float(max(offsets)) + THRESHOLD_CLEARANCE)

    def compute_loss(values: Float64Array) -> float:
        calibration = build_calibration(values)
        rates = [
            np.mean(group.is_correct * expit(2 * group.compute_excesses(calibration) / ACCEPTANCE_SOFTNESS))
            for group in mated_groups
        ]
        return float(RIDGE_PENALTY * values[1:] @ values[1:] - np.mean(rates))

    values = INITIAL_VALUES
    for _ in range(SEARCH_RESTARTS):
        simplex = np.vstack([values, values + INITIAL_STEP * np.eye(len(values))])
        options = {"initial_simplex": simplex, "maxfev": 250}
        values = minimize(compute_loss, values, method="Nelder-Mead", options=options).x
    return build_calibration(values)


def fit_odds(calibration: Calibration, groups: Sequence[TrialGroup]) -> Calibration:
    """Fit the odds of the top label by maximum likelihood. Each group has equal weight."""
    margins = np.hstack([group.compute_adjusted_margins(calibration) for group in groups])
    log_counts = np.hstack([group.compute_log_comparison_counts(calibration) for group in groups])
    signs = np.hstack([np.where(group.is_correct, 1, -1) for group in groups])
    weights = np.hstack([np.full(len(group.margins), 1 / len(group.margins)) for group in groups])

    def compute_negative_log_likelihood(values: Float64Array) -> float:
        log_odds = values[1] * (margins - values[0]) - log_counts
        return float(weights @ np.logaddexp(0, -signs * log_odds))

    result = minimize(compute_negative_log_likelihood, [0.05, 40], method="Nelder-Mead", tol=1e-4)
    return replace(calibration, odds_offset=result.x[0], odds_slope=result.x[1])


def fit_calibration(groups: Sequence[TrialGroup]) -> Calibration:
    """Fit all fields, and round them to four decimals."""
    calibration = fit_odds(fit_threshold(groups), groups)
    return Calibration(**{name: round(float(value), 4) for name, value in asdict(calibration).items()})


def cross_validate(groups: Sequence[TrialGroup], name: str) -> list[str]:
    """Return the rates on the set `name` under a calibration that is fitted without it."""
    calibration = fit_threshold([group for group in groups if group.dataset != name])
    own_groups = [group for group in groups if group.dataset == name]
    acceptances = {group: group.compute_excesses(calibration) >= 0 for group in own_groups}
    false_accept_rate = max(acceptances[group].mean() for group in own_groups if not group.is_mated)
    full = next(group for group in own_groups if group.is_mated and group.configuration == (None, None))
    return [
        f"`{name}`",
        f"{100 * false_accept_rate:.1f}",
        datasets.format_percent(acceptances[full] & full.is_correct),
    ]


def run_trial_groups(data: Path, limit_by_dataset: Mapping[str, int | None]) -> list[TrialGroup]:
    """Run the open-set trials on each set."""
    groups = []
    for name, limit in limit_by_dataset.items():
        samples = datasets.load_samples(data, name, max_per_label=limit)
        trials = run_open_set_trials(samples, datasets.read_model_groups(name), include_mated=True)
        groups += build_trial_groups(name, trials)
    return groups


def main() -> None:
    data = datasets.parse_data_directory(__doc__)
    photo_groups = run_trial_groups(data, PHOTO_DATASETS)
    datasets.print_table(
        ["Held-out set", "Highest false accept rate", "Correct and accepted"],
        (cross_validate(photo_groups, name) for name in PHOTO_DATASETS),
    )
    photos = fit_calibration(photo_groups)
    crops = fit_calibration(run_trial_groups(data, CROP_DATASETS))
    update_parameters(calibrations={"photos": asdict(photos), "crops": asdict(crops)})


if __name__ == "__main__":
    main()
