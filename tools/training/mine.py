"""Annotate the training photos with the networks in models/: python -m tools.training.mine PHOTOS OUTPUT.json

For each photo it writes the corners regressed inside each box label, and the hard negatives: proposals
that are not labeled plates, as x, y, scale and plate probability.
"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np

from edgerecog.detection.networks import convert_to_gray
from edgerecog.detection.plate_detector import PlateDetector, Proposal
from edgerecog.detection.rear_proposals import propose_rears
from tools.training.plate_dataset import Annotation, Label, Plate, read_labels

MINING_ZOOMS = (0.6, 1.2)
MIN_OUTLINE_PROBABILITY = 0.8
MAX_BOX_ERROR_PLATE_UNITS = 0.25


def regress_outline(detector: PlateDetector, gray: np.ndarray, plate: Plate) -> list[list[float]] | None:
    """Return the regressed corners of a plate that is labeled with a box, if they agree with that box."""
    if plate.is_exact:
        return None
    detection = detector.regress_proposal(gray, Proposal(plate.center, plate.scale_px, 1))
    if detection is None or detection.score < MIN_OUTLINE_PROBABILITY:
        return None
    box_errors = [reduce(detection.corners, 0) - reduce(plate.corners, 0) for reduce in (np.min, np.max)]
    agrees = np.abs(box_errors).max() < MAX_BOX_ERROR_PLATE_UNITS * plate.scale_px
    return detection.corners.astype(float).round(2).tolist() if agrees else None


def overlaps_plate(proposal: Proposal, plate: Plate) -> bool:
    return np.abs(proposal.center - plate.center).max() < max(1.1 * plate.scale_px, 0.5 * proposal.scale_px)


def annotate_photo(detector: PlateDetector, label: Label) -> Annotation:
    gray = convert_to_gray(label.read_image())
    candidates = []
    for zoom in MINING_ZOOMS:
        for proposal in detector.propose_plates(gray, zoom=zoom):
            if any(overlaps_plate(proposal, plate) for plate in label.plates):
                continue
            detection = detector.regress_proposal(gray, proposal)
            source = detection or proposal
            candidates.append([*source.center, source.scale_px, detection.score if detection else 0])
    if not label.plates:
        candidates += [[*rear.center, rear.scale_px, 0] for rear in propose_rears(gray)]
    return {
        "corners": [regress_outline(detector, gray, plate) for plate in label.plates],
        "candidates": np.array(candidates, float).round(3).tolist(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory with labels.csv and images/")
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    detector = PlateDetector()
    annotations = {label.path.name: annotate_photo(detector, label) for label in read_labels(options.photos)}
    options.output.write_text(json.dumps(annotations))


if __name__ == "__main__":
    main()
