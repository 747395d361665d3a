"""Measure detection on the photos of locator-train that tools.training.train holds out.

python -m tools.evaluation.detection ../shared/data
"""

import math
import time

import numpy as np

from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.detection.rear_detector import find_plate_hypotheses
from edgerecog.imaging.plate_detection import PlateDetection
from tools.evaluation import datasets
from tools.evaluation.plateless import inpaint_plate
from tools.training.plate_dataset import Label, Plate, read_labels, split_labels

MIN_PHOTO_WIDTH_UNITS = 5  # A narrower photo shows too little of the vehicle to anchor without a plate.
MAX_ANCHOR_ERROR_PLATE_UNITS = 2


def compute_errors(detection: PlateDetection, plate: Plate) -> np.ndarray:
    """Return the absolute x and y error in plate units, and the absolute error of the log scale."""
    x, y = (detection.center - plate.center) / plate.scale_px
    return np.abs([x, y, math.log(detection.scale_px / plate.scale_px)])


def format_errors(errors: list[np.ndarray]) -> str:
    if not errors:
        return "no errors to measure"
    x, y, scale = np.median(errors, 0)
    return f"median error {x:.3f} in x and {y:.3f} in y (plate units), {scale:.1%} in scale"


def report_plates(labels: list[Label]) -> None:
    is_found = []
    errors = []
    cpu_time_s = 0.0
    for label in labels:
        image = label.read_image()
        started_at_s = time.process_time()
        detection = get_thread_detector().detect_primary_plate(image)
        cpu_time_s += time.process_time() - started_at_s
        matches = [
            plate for plate in label.plates if detection and compute_errors(detection, plate)[:2].max() < 0.5
        ]
        is_found.append(bool(matches))
        errors += [compute_errors(detection, plate) for plate in matches if detection and plate.is_exact]
    print(f"{len(labels)} photos with plates: the primary plate is a labeled one in", end=" ")
    print(f"{datasets.format_percent(is_found)}%, at {1e3 * cpu_time_s / len(labels):.2f} ms a photo")
    print(f"  {len(errors)} with labeled corners: {format_errors(errors)}")


def report_virtual_plates(labels: list[Label]) -> None:
    is_found = []
    reports_plate = []
    errors = []
    for label in labels:
        image = label.read_image()
        plate = label.plates[0]
        if len(label.plates) > 1 or image.shape[1] < MIN_PHOTO_WIDTH_UNITS * plate.scale_px:
            continue
        image = inpaint_plate(image, PlateDetection(plate.corners, 1, image.shape[1::-1]))
        anchors = find_plate_hypotheses(image, get_thread_detector().detect_primary_plate(image))[:1]
        anchor_errors = [compute_errors(anchor, plate) for anchor in anchors]
        matches = [error for error in anchor_errors if error[:2].max() < MAX_ANCHOR_ERROR_PLATE_UNITS]
        is_found.append(bool(matches))
        reports_plate.append(any(not anchor.is_virtual for anchor in anchors))
        errors += matches
    print(
        f"{len(is_found)} with their only plate inpainted: anchored {datasets.format_percent(is_found)}%,",
        end=" ",
    )
    print(f"a plate reported {datasets.format_percent(reports_plate)}%\n  {format_errors(errors)}")


def report_negatives(labels: list[Label]) -> None:
    images = (label.read_image() for label in labels)
    vehicle_count = sum(
        bool(find_plate_hypotheses(image, get_thread_detector().detect_primary_plate(image)))
        for image in images
    )
    print(f"{len(labels)} photos without a vehicle: one is found in {vehicle_count}")


def main() -> None:
    _, labels = split_labels(read_labels(datasets.parse_data_directory(__doc__) / "locator-train"))
    positives = [label for label in labels if label.plates]
    report_plates(positives)
    report_virtual_plates(positives)
    report_negatives([label for label in labels if not label.plates])


if __name__ == "__main__":
    main()
