"""Fit the regression behind `PlateDetection.anchor_probability`, and write it to models/parameters.json.

It uses the photos that tools.training.train holds out, both as they are and with their plates inpainted.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from edgerecog.detection.plate_detector import (
    MAX_PRIMARY_REGRESSION_ITERATIONS,
    PRIMARY_SEARCH_ZOOMS,
    compute_anchor_features,
    get_thread_detector,
)
from edgerecog.detection.vehicle_classifier import VehicleClassifier
from tools.evaluation import datasets
from tools.training.compositing import PlateStyle, apply_plate_style
from tools.training.parameter_file import update_parameters
from tools.training.plate_dataset import Label, Plate, inpaint_plates, read_labels, split_labels

NEWTON_ITERATIONS = 20
MAX_CENTER_ERROR_PLATE_UNITS = 0.5


def fit_logistic_regression(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the maximum-likelihood coefficients for `features` (n, k), by Newton's method."""
    coefficients = np.zeros(features.shape[1])
    for _ in range(NEWTON_ITERATIONS):
        probabilities = 1 / (1 + np.exp(-features @ coefficients))
        hessian = features.T * (probabilities * (1 - probabilities)) @ features
        coefficients += np.linalg.solve(hessian, features.T @ (targets - probabilities))
    return coefficients


def generate_variants(label: Label, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, list[Plate]]]:
    """Yield gray images and their plates: the photo, then with its plates removed, then with one hidden."""
    gray = cv2.cvtColor(label.read_image(), cv2.COLOR_BGR2GRAY)
    yield gray, label.plates
    if not label.plates:
        yield cv2.flip(gray, 1), []
        return
    yield inpaint_plates(gray, label.plates, rng), []
    if rng.random() < 0.3:
        view = gray.astype(np.float32)
        style = PlateStyle.BLURRED if rng.random() < 0.5 else PlateStyle.BLANK
        apply_plate_style(view, label.plates[0].corners, style, rng)
        yield cv2.convertScaleAbs(view), label.plates


def generate_examples(gray: np.ndarray, plates: list[Plate]) -> Iterator[list[float]]:
    """Yield the features of each detection in `gray`, followed by whether it is one of `plates`."""
    detector = get_thread_detector()
    for zoom in PRIMARY_SEARCH_ZOOMS:
        for proposal in detector.propose_plates(gray, zoom=zoom):
            detection = detector.regress_proposal(gray, proposal, MAX_PRIMARY_REGRESSION_ITERATIONS)
            if detection is None:
                continue
            is_plate = any(
                np.abs(detection.center - plate.center).max() < MAX_CENTER_ERROR_PLATE_UNITS * plate.scale_px
                for plate in plates
            )
            context = VehicleClassifier().score_context(gray, detection)
            yield [*compute_anchor_features(proposal, detection, context), is_plate]


def main() -> None:
    _, labels = split_labels(read_labels(datasets.parse_data_directory(__doc__) / "locator-train"))
    rng = np.random.default_rng(0)
    variants = (variant for label in labels for variant in generate_variants(label, rng))
    examples = np.array([example for gray, plates in variants for example in generate_examples(gray, plates)])
    coefficients = fit_logistic_regression(examples[:, :-1], examples[:, -1])
    update_parameters(detector_coefficients={"anchor_probability": coefficients.round(3).tolist()})


if __name__ == "__main__":
    main()
