"""Bounded simulated annealing."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from edgerecog.errors import EdgerecogError

# SciPy's default temperature and visiting distribution would make so short a run a random search.
INITIAL_TEMPERATURE = 0.15
VISITING_PARAMETER = 1.6


def minimize_by_annealing(
    compute_error_rate: Callable[[dict[str, float]], float],
    initial_parameters: Mapping[str, float],
    bounds: Mapping[str, tuple[float, float]],
    steps: int,
    seed: int,
) -> dict[str, float]:
    """Return the parameters within `bounds` that minimize an error rate, rounded to two decimals.

    `compute_error_rate` returns a fraction from 0 to 1, and is called about `steps` times.
    Raises `EdgerecogError` if SciPy is not installed.
    """
    try:
        from scipy.optimize import dual_annealing
    except ImportError as error:
        raise EdgerecogError("annealing needs the optional package SciPy; run 'pip install scipy'") from error
    lower, upper = np.array(list(bounds.values())).T

    # SciPy's step size is the same along every axis, so the search runs in the unit cube.
    def denormalize_point(point: NDArray[np.float64]) -> dict[str, float]:
        return dict(zip(bounds, (lower + point * (upper - lower)).tolist(), strict=True))

    initial_point = ([initial_parameters[name] for name in bounds] - lower) / (upper - lower)
    result = dual_annealing(
        lambda point: 100 * compute_error_rate(denormalize_point(point)),
        [(0, 1)] * len(bounds),
        x0=np.clip(initial_point, 0, 1),
        maxfun=steps,
        initial_temp=INITIAL_TEMPERATURE,
        visit=VISITING_PARAMETER,
        no_local_search=True,
        rng=seed,
    )
    return {name: round(value, 2) for name, value in denormalize_point(result.x).items()}
