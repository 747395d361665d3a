"""Anneal the matcher's default parameters on the development half of every data set.

The result replaces the defaults in models/parameters.json only if it outperforms them on held-out labels.
"""

import math

from edgerecog.evaluation.tuning import BOUNDS, TuningSample, build_tuning_samples, tune_parameters
from edgerecog.matching.scoring import Tuning
from tools.evaluation import datasets
from tools.training.parameter_file import update_parameters

MAX_SAMPLES_PER_DATASET = 60
MAX_REAR_PHOTOS_PER_LABEL = 16
MAX_FRONT_PHOTOS_PER_LABEL = 3


def main() -> None:
    data_directory = datasets.parse_data_directory(__doc__)
    tuning_samples: list[TuningSample] = []
    for name in datasets.DATASET_NAMES:
        max_photos = MAX_REAR_PHOTOS_PER_LABEL if name.startswith("rear") else MAX_FRONT_PHOTOS_PER_LABEL
        samples = datasets.load_samples(data_directory, name, datasets.DEVELOPMENT, max_photos)
        dataset_samples = build_tuning_samples(samples)
        stride = math.ceil(len(dataset_samples) / MAX_SAMPLES_PER_DATASET)
        tuning_samples += dataset_samples[::stride]
    result = tune_parameters(tuning_samples)
    print(result)
    tuning = result.tuning if result.wins else Tuning()
    # The gain and offset are dropped, since the calibration is fitted again afterward.
    update_parameters(tuning={name: getattr(tuning, name) for name in BOUNDS})


if __name__ == "__main__":
    main()
