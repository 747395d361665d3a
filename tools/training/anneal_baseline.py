"""Anneal W, Wn, Np and Na of the LHD baseline on the development half of rear-eu.

The result is written to models/parameters.json.
"""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from edgerecog.evaluation.annealing import minimize_by_annealing
from edgerecog.evaluation.lhd_baseline import REGIONS, LhdBaseline, Region
from edgerecog.evaluation.protocols import read_samples
from edgerecog.evaluation.tuning import DEFAULT_STEPS
from edgerecog.matching.hausdorff import LhdSettings
from edgerecog.shape.lhd import compare_segment_arrays
from tools.evaluation import datasets
from tools.training.parameter_file import update_parameters

BOUNDS = {"w": (10.0, 300.0), "wn": (0.0, 60.0), "np_px": (2.0, 20.0), "na_deg": (5.0, 60.0)}


def anneal_settings(data_directory: Path, region: Region, steps: int = DEFAULT_STEPS) -> dict[str, float]:
    """Return the settings that minimize the one-shot error rate for `region`."""
    baseline = LhdBaseline(region)
    paths_by_label = datasets.list_photos(data_directory, "rear-eu", datasets.DEVELOPMENT)
    samples = read_samples(paths_by_label, sample_factory=baseline.create_sample)
    arrays = [baseline.segment_arrays[sample] for sample in samples]
    labels = np.array([sample.label for sample in samples])

    def compute_error_rate(parameters: dict[str, float]) -> float:
        settings = LhdSettings(**parameters)
        distances = np.zeros((len(arrays), len(arrays)))
        for row, column in zip(*np.triu_indices(len(arrays), 1), strict=True):
            distances[row, column] = compare_segment_arrays(arrays[row], arrays[column], settings).lhd_prime
        return 1 - datasets.compute_exhaustive_one_shot(-(distances + distances.T), labels).mean()

    return minimize_by_annealing(compute_error_rate, asdict(LhdSettings()), BOUNDS, steps, seed=0)


def main() -> None:
    data_directory = datasets.parse_data_directory(__doc__)
    settings = {name: anneal_settings(data_directory, region) for name, region in REGIONS.items()}
    update_parameters(baseline_settings=settings)


if __name__ == "__main__":
    main()
