"""Write any number of distinct photos for a benchmark's gallery."""

from pathlib import Path

import cv2
import numpy as np

from edgerecog.imaging.photo_files import find_photos
from edgerecog.imaging.photos import read_photo
from edgerecog.parallel import parallel_map

PHOTOS_PER_LABEL = 10


def list_originals(data: Path) -> list[Path]:
    """Return the photos of rear-eu and of its impostors."""
    return find_photos(data / "rear-eu") + find_photos(data / "rear-eu-strangers")


def write_perturbed_copies(data: Path, count: int, directory: Path) -> Path:
    """Write `count` photos under arbitrary labels, each rotated and scaled so that none is a duplicate."""
    originals = list_originals(data)

    def write_copy(index: int) -> None:
        label = index // PHOTOS_PER_LABEL
        rng = np.random.default_rng(index)
        image = read_photo(originals[index % len(originals)]).picture
        size = image.shape[1::-1]
        warp = cv2.getRotationMatrix2D(
            np.divide(size, 2).tolist(), rng.uniform(-4, 4), rng.uniform(0.8, 1.05)
        )
        (directory / f"model {label}").mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(directory / f"model {label}" / f"{index}.jpg"), cv2.warpAffine(image, warp, size))

    list(parallel_map(write_copy, range(count), "Copying"))
    return directory
