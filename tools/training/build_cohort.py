"""Build models/cohort.npy and models/znorm.npy from the training photos, and record the hashes."""

import argparse
import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgerecog.arrays import UInt8Array
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.features.segment_arrays import IDENTITY_WARP
from edgerecog.features.views import View, unpack_view
from edgerecog.imaging.crop import Crop
from edgerecog.imaging.photos import read_photo
from edgerecog.kernels.layout import ROTATION, SHEAR, TRANSLATE_X
from edgerecog.matching.alignment import Aligner, Query, build_coordinate_steps
from edgerecog.matching.cohort import COHORT_FILE_NAME
from edgerecog.matching.search_grid import EXCLUDED_LANE_COST, SearchGrid
from edgerecog.matching.znorm import ZNORM_FILE_NAME, add_znorm_offsets
from edgerecog.recognition.extraction import extract_at_plate, extract_packed_views
from tools.training import parameter_file
from tools.training.znorm_model import fit_znorm_model

COHORT_SIZE = 1000
MIN_PLATE_SCALE_PX = 20
MIN_VALID_FRACTION = 0.6
SYMMETRY_STEPS = build_coordinate_steps((TRANSLATE_X, ROTATION, SHEAR), 4, 2, 1)


class Member(NamedTuple):
    """A cohort vehicle: its plate crop, and its packed views without Z-norm offsets."""

    crop: Crop
    record: UInt8Array


def compute_symmetry_score(descriptor: UInt8Array) -> float:
    """Return how well `descriptor` aligns with its mirror image. A straight-on view scores high."""
    grid = SearchGrid(IDENTITY_WARP[None], is_mirrored=True)
    grid.costs[grid.warps.any(-1)] = EXCLUDED_LANE_COST
    aligner = Aligner(grid, coarse_steps=build_coordinate_steps(()), fine_steps=SYMMETRY_STEPS)
    return aligner.align_descriptors(Query(descriptor), descriptor[None]).scores[0]


def extract_candidates(photo_directory: Path) -> Iterator[Member]:
    """Yield a member for each training photo whose vehicle is large enough and mostly visible."""
    with (photo_directory / "labels.csv").open() as file:
        names = {row["file"] for row in csv.DictReader(file) if row["x0"]}
    detector = PlateDetector()
    for name in sorted(names):
        image = read_photo(photo_directory / "images" / name).picture
        detection = detector.detect_primary_plate(image)
        if detection and detection.scale_px >= MIN_PLATE_SCALE_PX:
            features = extract_at_plate(image, detection)
            if features.crop.valid_fraction >= MIN_VALID_FRACTION:
                yield Member(features.crop, extract_packed_views(image, features, cropped=False))


def select_cohort_members(candidates: Iterable[Member]) -> list[Member]:
    """Return the `COHORT_SIZE` most symmetric `candidates`, in a seeded random order."""
    members = sorted(
        candidates,
        key=lambda member: compute_symmetry_score(unpack_view(member.record, View.PLATE)),
        reverse=True,
    )[:COHORT_SIZE]
    return [members[index] for index in np.random.default_rng(0).permutation(len(members))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory with labels.csv and images/")
    candidates = list(extract_candidates(parser.parse_args().photos))
    records = np.stack([member.record for member in select_cohort_members(candidates)])
    model = fit_znorm_model(np.stack([candidate.record for candidate in candidates]), records)
    rows = [
        np.concatenate([add_znorm_offsets(record, model), Query(unpack_view(record, View.PLATE)).histogram])
        for record in records
    ]
    hashes = parameter_file.read_parameters()["model_sha256"]
    for name, array in (COHORT_FILE_NAME, np.stack(rows)), (ZNORM_FILE_NAME, model):
        np.save(parameter_file.MODELS_DIRECTORY / name, array)
        hashes[name] = parameter_file.compute_model_sha256(name)
    parameter_file.update_parameters(model_sha256=dict(sorted(hashes.items())))


if __name__ == "__main__":
    main()
