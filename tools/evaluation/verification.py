"""Measure verification by visit, with each vehicle enrolled from the first frame of its first visit.

Usage: python -m tools.evaluation.verification DATA [--limit VEHICLES] [--sweep]

A visit is presented as one still, its middle frame, to its own credential and to every other vehicle's. No
template is refreshed. In rear-night, which has one drive for each vehicle, every frame is a visit.
--sweep prints the development half's rates for other thresholds.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from edgerecog.imaging.photos import read_photo
from edgerecog.recognition import identity
from edgerecog.verification.sample import VehicleSample, extract_sample
from edgerecog.verification.store import CredentialStore
from edgerecog.verification.verifier import Verification, Verifier
from tools.evaluation.datasets import DEVELOPMENT, HELD_OUT, WHOLE, list_photos, print_table

MAX_FRAME_NUMBER_STEP = {"front-gate": 12, "rear-night": 0}  # Between consecutive frames of one visit.
RESULTS = ("match", "inconclusive", "mismatch", "no_vehicle")

# For each presented vehicle and credential, the verification of each of the vehicle's later visits.
Trials = dict[tuple[str, str], list[Verification]]


def group_visits(paths: Sequence[Path], max_step: int) -> list[list[Path]]:
    """Split one vehicle's frames, whose names are numbers, into visits in order of time."""
    ordered = sorted(paths, key=lambda path: int(path.stem))
    visits = [ordered[:1]]
    for previous, path in pairwise(ordered):
        if int(path.stem) - int(previous.stem) > max_step:
            visits.append([])
        visits[-1].append(path)
    return visits


def read_sample(path: Path) -> VehicleSample | None:
    """Return the nearest vehicle in the photo at `path`."""
    return extract_sample(read_photo(path).picture)


def run_trials(data: Path, name: str, vehicles: slice = WHOLE) -> Trials:
    """Enroll the `vehicles` of the set `name` in a temporary store, and present their later visits."""
    photos = list_photos(data, name, vehicles)
    visits = {vehicle: group_visits(paths, MAX_FRAME_NUMBER_STEP[name]) for vehicle, paths in photos.items()}
    trials: Trials = {}
    with tempfile.TemporaryDirectory() as directory:
        verifier = Verifier(CredentialStore(Path(directory)))
        enrolled = [
            vehicle
            for vehicle, (first_visit, *_) in visits.items()
            if verifier.verify_sample(vehicle, read_sample(first_visit[0])).result == "enrolled"
        ]
        for vehicle, (_, *later_visits) in visits.items():
            samples = [read_sample(visit[len(visit) // 2]) for visit in later_visits]
            for credential in enrolled:
                trials[vehicle, credential] = [
                    verifier.verify_sample(credential, sample) for sample in samples
                ]
            if vehicle not in enrolled:  # A failure to enroll counts against each of the owner's visits.
                trials[vehicle, vehicle] = [Verification("inconclusive") for _ in samples]
    return trials


def select_trials(trials: Trials, is_owner: bool, vehicles: slice = WHOLE) -> list[Verification]:
    """Return the owners' or the swapped vehicles' trials in which both vehicles are among `vehicles`."""
    selected = set(sorted({vehicle for vehicle, _ in trials})[vehicles])
    return [
        verification
        for pair, verifications in trials.items()
        if set(pair) <= selected and (pair[0] == pair[1]) == is_owner
        for verification in verifications
    ]


def compute_rates(verifications: Sequence[Verification]) -> dict[str, float]:
    """Return the fraction of `verifications` that has each of `RESULTS`."""
    counts = Counter[str](verification.result for verification in verifications)
    return {result: counts[result] / max(len(verifications), 1) for result in RESULTS}


def format_rows(name: str, trials: Trials) -> Iterator[list[object]]:
    """Yield a table row for the owners and the swapped vehicles of the whole set and of each half."""
    for part, vehicles in (("all", WHOLE), ("development", DEVELOPMENT), ("held out", HELD_OUT)):
        for is_owner in (True, False):
            selected = select_trials(trials, is_owner, vehicles)
            rates = [f"{100 * rate:.1f}" for rate in compute_rates(selected).values()]
            yield [name, part, "owner" if is_owner else "swapped", len(selected), *rates]


def format_sweep(trials: Trials) -> Iterator[list[str]]:
    """Yield the development half's percentages of owners and swapped vehicles that reach each evidence."""
    for evidence in np.arange(0.04, 0.4, 0.02):
        score = identity.convert_evidence_to_score(evidence)
        groups = [select_trials(trials, is_owner, DEVELOPMENT) for is_owner in (True, False)]
        rates = [np.mean([(trial.score or 0) >= score for trial in group]) for group in groups]
        yield [f"{evidence:.2f}", *(f"{100 * rate:.1f}" for rate in rates)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds front-gate/ and rear-night/")
    parser.add_argument("--limit", type=int, help="use only this many vehicles of each set")
    parser.add_argument("--sweep", action="store_true")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    for name in MAX_FRAME_NUMBER_STEP:
        trials = run_trials(options.data, name, slice(options.limit))
        print_table(["Set", "Part", "Presented", "Trials", *RESULTS], format_rows(name, trials))
        if options.sweep:
            print_table(["Evidence", "Owners", "Swapped"], format_sweep(trials))


if __name__ == "__main__":
    main()
