"""Sprites from real photos, and a driver that runs the pipeline without the daemon."""

import math
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from edgerecog import synthetic
from edgerecog.arrays import BgrImage
from edgerecog.capture.frame import Frame
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.enrollment.builder import build_gallery
from edgerecog.pipeline.passage import Passage
from edgerecog.pipeline.pipeline import Pipeline
from tools.evaluation.plateless import inpaint_plate

MIN_SUBJECT_SCORE = 0.95  # Of the plates with this score, the largest is the subject of the photo.
SPRITE_EXTENT_UNITS = (4.0, 3.4, 2.0)  # From the plate: to each side, up and down.
BORDER_PX = 6


def extract_sprite(photo: Path, detector: PlateDetector) -> synthetic.Sprite | None:
    """Return the photo's vehicle with a feathered edge, or None if no plate is detected."""
    image = np.asarray(cv2.imread(str(photo)), np.uint8)
    plates = detector.detect_plates(image)
    if not plates:
        return None
    plate = max(plates, key=lambda plate: (min(plate.score, MIN_SUBJECT_SCORE), plate.scale_px))
    x, y = plate.center
    side_px, up_px, down_px = (extent * plate.scale_px for extent in SPRITE_EXTENT_UNITS)
    rows = slice(max(BORDER_PX, round(y - up_px)), round(y + down_px))
    columns = slice(max(BORDER_PX, round(x - side_px)), round(x + side_px))
    opacity = np.zeros(image.shape[:2], np.uint8)
    opacity[rows, columns] = 255
    opacity[-BORDER_PX:] = 0
    opacity[:, -BORDER_PX:] = 0
    return synthetic.Sprite(image, np.asarray(cv2.blur(opacity, (11, 11)), np.uint8), (x, y), plate.scale_px)


def remove_plate(sprite: synthetic.Sprite, detector: PlateDetector) -> synthetic.Sprite:
    """Return `sprite` with its plate inpainted."""
    plates = detector.detect_plates(sprite.image)
    plate = min(plates, key=lambda plate: math.dist(plate.center, sprite.anchor))
    return replace(sprite, image=inpaint_plate(sprite.image, plate))


def build_held_out_gallery(photo_directory: Path, held_out: Iterable[Path], output_directory: Path) -> Path:
    """Build a gallery of `photo_directory` without the photos `held_out`, and return its path."""
    excluded_names = {photo.name for photo in held_out}
    shutil.copytree(
        photo_directory,
        output_directory / "photos",
        ignore=lambda _, names: excluded_names & set(names),
        copy_function=shutil.copyfile,
    )
    build_gallery(output_directory / "photos", output_directory / "real.gallery")
    return output_directory / "real.gallery"


def run_pipeline(
    pipeline: Pipeline,
    images: Iterable[BgrImage],
    start_s: float = 0,
    fps: float = synthetic.FPS,
    outage_s: float = 0,
) -> list[Passage]:
    """Process the images that `pipeline` requests. The first is at `start_s` and follows `outage_s`."""
    passages = []
    processed_at_s = -math.inf
    for index, image in enumerate(images):
        time_s = start_s + index / fps
        if time_s - processed_at_s >= pipeline.frame_interval_s:
            processed_at_s = time_s
            frame = Frame(image, time_s, time_s, position_s=time_s, outage_s=0 if index else outage_s)
            passages += pipeline.process_frame(frame)
    return passages
