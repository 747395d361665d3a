"""Reads the training photos, their labels and the mined annotations, and splits off a validation set."""

import csv
import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

UNIT_QUAD = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]], np.float32) / 2
LUMA_WEIGHTS = (0.114, 0.587, 0.299)
STRETCHED_ASPECT = 4 / 3  # Assumed for the photos that their source squashed to a square.
MIN_PLATE_SCALE_PX = 2
DECOY_COUNT = 3  # Inpainted regions away from the plate, so that an inpainting artifact does not mark it.
# Distant plates are often unlabeled, so a small, probable detection beside labeled plates is no negative.
UNLABELED_PLATE_MAX_SCALE_PX = 20
UNLABELED_PLATE_MIN_PROBABILITY = 0.8
# Photos of one vehicle have adjacent file names, so the split keeps runs of names together.
SPLIT_RUN_LENGTH = 10
VALIDATION_PERIOD = 8

Annotation = dict[str, list[Any]]  # The "corners" and "candidates" of one photo; see tools.training.mine.


@dataclass(frozen=True)
class Plate:
    """`corners` (4, 2) run clockwise from the top left, and are a box's unless `is_exact`.

    `outline` is the best estimate of the true corners: `corners`, or those regressed inside the box.
    """

    corners: np.ndarray
    is_exact: bool
    outline: np.ndarray

    @cached_property
    def center(self) -> np.ndarray:
        return self.outline.mean(0)

    @cached_property
    def scale_px(self) -> float:
        return float(np.sqrt(cv2.contourArea(self.outline)))


@dataclass
class Label:
    """The plates of one photo, largest first, in the coordinates of `read_image`'s result."""

    path: Path
    stretch: float
    plates: list[Plate] = field(default_factory=list)

    def read_image(self) -> np.ndarray:
        """Return the BGR photo, with its width multiplied by `stretch`."""
        image = cv2.imread(str(self.path))
        if image is None:
            raise ValueError(f"{self.path} is missing or is not an image")
        return cv2.resize(image, None, fx=self.stretch, fy=1)


@dataclass(frozen=True)
class Photo:
    """One gray rendition of a photo.

    `inpainted` has its plates removed. `candidates` (n, 4) holds the x, y, scale and plate probability of
    each mined detection that is not a labeled plate. Such a detection may be an unlabeled plate.
    """

    pixels: np.ndarray
    inpainted: np.ndarray
    plates: list[Plate]
    candidates: np.ndarray

    @cached_property
    def is_unlabeled_plate(self) -> np.ndarray:
        """For each of `candidates`, whether it is probably a real plate."""
        is_small = self.candidates[:, 2] < UNLABELED_PLATE_MAX_SCALE_PX
        return is_small & (self.candidates[:, 3] > UNLABELED_PLATE_MIN_PROBABILITY) & bool(self.plates)


def read_labels(directory: Path) -> list[Label]:
    """Return the labels in `directory`/labels.csv, sorted by file name."""
    labels: dict[str, Label] = {}
    with (directory / "labels.csv").open() as file:
        for row in csv.DictReader(file):
            stretch = STRETCHED_ASPECT if row.get("stretched") == "1" else 1.0
            label = labels.setdefault(row["file"], Label(directory / "images" / row["file"], stretch))
            if not row["x0"]:
                continue
            x0, y0, x1, y1 = (row[key] for key in ("x0", "y0", "x1", "y1"))
            coordinates = row["corners"].split() or [x0, y0, x1, y0, x1, y1, x0, y1]
            corners = np.array(coordinates, np.float32).reshape(4, 2) * np.array([stretch, 1], np.float32)
            plate = Plate(corners, bool(row["corners"]), corners)
            if plate.scale_px > MIN_PLATE_SCALE_PX:
                label.plates.append(plate)
    for label in labels.values():
        label.plates.sort(key=lambda plate: -plate.scale_px)
    return [labels[name] for name in sorted(labels)]


def split_labels(labels: list[Label]) -> tuple[list[Label], list[Label]]:
    """Return the training labels and the validation labels, which are an eighth of all."""
    training: list[Label] = []
    validation: list[Label] = []
    for index, label in enumerate(labels):
        is_held_out = index // SPLIT_RUN_LENGTH % VALIDATION_PERIOD == VALIDATION_PERIOD - 1
        (validation if is_held_out else training).append(label)
    return training, validation


def inpaint_plates(pixels: np.ndarray, plates: list[Plate], rng: np.random.Generator) -> np.ndarray:
    """Return a copy of gray `pixels` with each plate, and `DECOY_COUNT` other regions, inpainted."""
    size = np.array(pixels.shape[::-1])
    scale_px = min(plates[0].scale_px, 60) if plates else rng.uniform(8, 40)
    center = plates[0].center if plates else size / 2
    mask = np.zeros_like(pixels)
    for plate in plates:
        margin = UNIT_QUAD * plate.scale_px * rng.uniform(0.12, 0.6)
        cv2.fillConvexPoly(mask, np.array((plate.outline + margin).round(), np.int32), 1)
    for _ in range(DECOY_COUNT):
        offset = rng.uniform(-6, 6, 2)
        if np.abs(offset).max() > 2 or not plates:
            decoy = center + (offset + UNIT_QUAD * rng.uniform((1.2, 0.4), (2.6, 0.9))) * scale_px
            cv2.fillConvexPoly(mask, np.array(decoy.round(), np.int32), 1)
    return cv2.inpaint(pixels, mask, 2, cv2.INPAINT_TELEA)


def load_renditions(label: Label, annotation: Annotation) -> list[Photo]:
    """Return a photo's luma, and a channel mix weighted toward red, which resembles near infrared."""
    rng = np.random.default_rng(zlib.crc32(label.path.name.encode()))
    image = label.read_image()
    plates = [
        Plate(plate.corners, plate.is_exact, np.array(outline, np.float32)) if outline else plate
        for plate, outline in zip(label.plates, annotation["corners"], strict=True)
    ]
    candidates = np.reshape(annotation["candidates"], (-1, 4))
    mixes = (LUMA_WEIGHTS, rng.dirichlet([0.5, 0.7, 1.5]))
    grays = [cv2.transform(image, np.array([mix])) for mix in mixes]
    return [Photo(gray, inpaint_plates(gray, plates, rng), plates, candidates) for gray in grays]


def load_photos(labels: list[Label], annotations_path: Path) -> list[Photo]:
    """Return two renditions of each photo, with the annotations that tools.training.mine wrote."""
    annotations = json.loads(annotations_path.read_text())
    with ThreadPoolExecutor() as executor:
        renditions = executor.map(load_renditions, labels, [annotations[label.path.name] for label in labels])
        return [photo for pair in renditions for photo in pair]
