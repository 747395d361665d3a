"""Measure the peers on edgerecog's crops, with its cohort normalization, margins and annealing.

python -m tools.evaluation.baselines.accuracy DATA [--sets NAME ...] [--peers NAME ...]

Run `make peers` first.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgerecog.arrays import Float32Array
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.evaluation.annealing import minimize_by_annealing
from edgerecog.evaluation.tuning import DEFAULT_STEPS
from edgerecog.imaging.crop import Crop
from edgerecog.imaging.photos import read_photo
from edgerecog.recognition.calibration import compute_margins
from edgerecog.recognition.extraction import extract_at_plate, extract_features
from tools.evaluation import datasets
from tools.evaluation.baselines.features import NEURAL_PEERS
from tools.evaluation.baselines.scores import Scorer, create_scorers
from tools.training.build_cohort import extract_candidates, select_cohort_members

PEERS = (*NEURAL_PEERS, "RootSIFT")
COHORT_SIZE = 24


@dataclass(frozen=True)
class PeerEvaluator:
    """Evaluates scores whose rows are the photos of `labels`, then the cohort, then any impostors."""

    labels: NDArray[np.str_]
    is_development: NDArray[np.bool_]

    def compute_scores(self, scorer: Scorer, settings: Mapping[str, float]) -> Float32Array:
        """Return the better of the plain and mirrored scores, minus each entry's weighted cohort mean."""
        scores = np.maximum(*np.split(scorer.compute_scores(settings), 2))
        cohort_scores = scores[len(self.labels) : len(self.labels) + COHORT_SIZE].copy()
        np.fill_diagonal(cohort_scores[:, len(self.labels) :], np.nan)
        return scores - settings["znorm_weight"] * np.nanmean(cohort_scores, 0)

    def tune_scorer(self, scorer: Scorer) -> tuple[float, Float32Array]:
        """Anneal the scorer's parameters on the development half. Return its error rate and all scores."""
        bounds = {name: (low, high) for name, low, high in (*scorer.BOUNDS, ("znorm_weight", 0, 1.2))}
        indices = np.flatnonzero(self.is_development)

        def compute_error_rate(settings: Mapping[str, float]) -> float:
            scores = self.compute_scores(scorer, settings)[np.ix_(indices, indices)]
            return float(1 - datasets.compute_exhaustive_one_shot(scores, self.labels[indices]).mean())

        initial = {name: (low + high) / 2 for name, (low, high) in bounds.items()}
        best = minimize_by_annealing(compute_error_rate, initial, bounds, DEFAULT_STEPS, 0)
        return compute_error_rate(best), self.compute_scores(scorer, best)

    def format_metrics(self, scores: Float32Array) -> list[str]:
        """Return the percentages: one-shot, held-out one-shot, leave-one-out, and right and accepted."""
        photo_count = len(self.labels)
        labels = np.unique(self.labels)
        one_shot = datasets.compute_exhaustive_one_shot(scores, self.labels)
        scores = scores - 1e3 * np.eye(
            len(scores), scores.shape[1], dtype=np.float32
        )  # Excludes self-matches.
        label_scores = np.transpose(
            [scores[:, :photo_count][:, self.labels == label].max(1) for label in labels]
        )
        top_results = [
            next(iter(compute_margins(dict(zip(labels, row, strict=True)), cohort_scores).items()))
            for row, cohort_scores in zip(label_scores, scores[:, photo_count:], strict=True)
        ]
        top_labels, margins = map(np.array, zip(*top_results, strict=True))
        is_correct = top_labels[:photo_count] == self.labels
        cells = list(map(datasets.format_percent, (one_shot, one_shot[~self.is_development], is_correct)))
        impostor_margins = np.sort(margins[photo_count + COHORT_SIZE :])
        if not len(impostor_margins):
            return [*cells, ""]
        threshold = impostor_margins[-1 - datasets.EXCLUDED_IMPOSTORS]
        return [*cells, datasets.format_percent(is_correct & (margins[:photo_count] > threshold))]


def load_crop(file: Path, cropped: bool) -> Crop:
    """Return the crop of the vehicle in `file`, or of the whole photo if no vehicle is found."""
    image = read_photo(file).picture
    return (extract_features(image, get_thread_detector(), cropped) or extract_at_plate(image, None)).crop


def measure_peers(data: Path, name: str, peers: Sequence[str], cohort: list[Crop]) -> Iterator[list[str]]:
    """Yield a table row for the best variant of each of `peers` on the set `name`."""
    photos = datasets.list_photos(data, name)
    labels = np.array([label for label, files in photos.items() for _ in files])
    development_labels = list(datasets.list_photos(data, name, datasets.DEVELOPMENT))
    evaluator = PeerEvaluator(labels, np.isin(labels, development_labels))
    crops = [load_crop(file, name == "front-crops") for files in photos.values() for file in files] + cohort
    if name == "rear-eu":
        crops += [load_crop(file, False) for file in datasets.list_impostor_photos(data)]
    for peer in peers:
        scorers = create_scorers(peer, crops, len(labels) + COHORT_SIZE)
        results = ((*evaluator.tune_scorer(scorer), variant) for variant, scorer in scorers)
        _, scores, variant = min(results, key=lambda result: result[0])
        yield [f"{peer}, {variant}", *evaluator.format_metrics(scores)]


def main() -> None:
    parser = datasets.create_data_parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=datasets.DATASET_NAMES, default=datasets.DATASET_NAMES)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    options = parser.parse_args()
    cohort = [
        member.crop
        for member in select_cohort_members(extract_candidates(options.data / "locator-train"))[:COHORT_SIZE]
    ]
    for name in options.sets:
        header = [name, "One-shot", "of held-out labels", "Leave-one-out", "Right and accepted"]
        datasets.print_table(header, measure_peers(options.data, name, options.peers, cohort))


if __name__ == "__main__":
    main()
