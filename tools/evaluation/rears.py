"""Command-line parsing and photo loading that the evaluation scripts share."""

import argparse
from pathlib import Path

import cv2

from edgerecog.arrays import BgrImage
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.imaging.photo_files import find_photos
from edgerecog.imaging.photos import read_photo
from edgerecog.imaging.plate_detection import PlateDetection
from tools.evaluation import datasets

HALVES = {"all": datasets.WHOLE, "development": datasets.DEVELOPMENT, "held-out": datasets.HELD_OUT}


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the `data` argument, and limit OpenCV to one thread."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the directory that contains rear-eu/ and the other sets")
    cv2.setNumThreads(1)
    return parser


def load_rears(data: Path, stride: int = 1) -> list[tuple[BgrImage, PlateDetection]]:
    """Return every `stride`th photo of rear-eu with its plate. Photos with no detected plate are omitted."""
    images = (read_photo(file).picture for file in find_photos(data / "rear-eu")[::stride])
    rears = ((image, get_thread_detector().detect_primary_plate(image)) for image in images)
    return [(image, plate) for image, plate in rears if plate]
