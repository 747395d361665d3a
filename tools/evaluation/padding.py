"""Entries that pad a gallery to a large size: copies of the impostors' photos, with perturbed plates."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np

from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.evaluation.protocols import Sample
from edgerecog.gallery import Entry
from edgerecog.imaging.photos import read_photo
from edgerecog.parallel import parallel_map
from edgerecog.recognition.extraction import extract_at_plate
from edgerecog.recognition.templates import create_template

# Standard deviations in plate units. They move the outer parts of a crop by about ten pixels.
CORNER_JITTER = 0.04
PLATE_SHIFT = 0.15


def build_padding_samples(impostor_paths: Sequence[Path], count: int) -> list[Sample]:
    """Return up to `count` samples, each with a label of its own, taken evenly from `impostor_paths`."""
    copy_count = count // len(impostor_paths) + 2

    def create_copies(index: int) -> list[Sample]:
        path = impostor_paths[index]
        image = read_photo(path).picture
        plate = get_thread_detector().detect_primary_plate(image)
        if plate is None:
            return []
        rng = np.random.default_rng(index)
        samples = []
        for copy in range(copy_count):
            offsets = rng.normal(0, CORNER_JITTER, (4, 2)) + rng.normal(0, PLATE_SHIFT, 2)
            corners = (plate.corners + offsets * plate.scale_px).astype(np.float32)
            features = extract_at_plate(image, replace(plate, corners=corners))
            entry = Entry(f"{path.stem} copy {copy}", path.name, b"", False, (), b"")
            samples.append(Sample(path, entry.label, create_template(entry, image, features)))
        return samples

    groups = parallel_map(create_copies, range(len(impostor_paths)), "Padding")
    return list(islice(filter(None, chain.from_iterable(zip_longest(*groups))), count))
