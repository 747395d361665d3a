"""Train every detection network for a few steps on synthetic photos: python -m tools.training.smoke_test

It checks that mining, training, continued training and export run, that a seed reproduces the exported
file, and that OpenCV loads it. It needs PyTorch, so it is not part of the pytest suite.
"""

import csv
import json
import tempfile
from pathlib import Path

import cv2
import numpy as np
import torch

from edgerecog import synthetic
from edgerecog.detection.networks import PATCH_SIZE_PX, encode_input
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.imaging.transforms import resize_image
from tools.training import mine, networks, textures, train
from tools.training.plate_dataset import SPLIT_RUN_LENGTH, VALIDATION_PERIOD, read_labels

PHOTO_SIZE_PX = (320, 240)


def write_dataset(directory: Path) -> None:
    """Write images/, labels.csv and annotations.json, with vehicles and empty roads in both splits."""
    detector = PlateDetector()
    vehicle = resize_image(synthetic.render_photo(0, 0), PHOTO_SIZE_PX)
    examples = [
        (vehicle, detector.detect_plates(vehicle)[0].plate_box),
        (synthetic.draw_road(PHOTO_SIZE_PX), [""] * 4),
    ]
    (directory / "images").mkdir()
    with (directory / "labels.csv").open("w") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "x0", "y0", "x1", "y1", "corners"])
        for index in range(SPLIT_RUN_LENGTH * VALIDATION_PERIOD):
            image, box = examples[index % 2]
            cv2.imwrite(str(directory / "images" / f"{index:03}.jpg"), image)
            writer.writerow([f"{index:03}.jpg", *box, ""])
    annotations = {label.path.name: mine.annotate_photo(detector, label) for label in read_labels(directory)}
    (directory / "annotations.json").write_text(json.dumps(annotations))


def train_briefly(name: str, directory: Path, output_name: str, *options: str) -> Path:
    paths = [directory, directory / "annotations.json", directory / output_name]
    train.main([name, *map(str, paths), "--steps=2", "--batch-size=8", "--validation-batches=1", *options])
    return directory / output_name / f"{name}.onnx"


def run_model(path: Path, gray: np.ndarray) -> np.ndarray:
    network = cv2.dnn.readNetFromONNX(str(path))
    network.setInput(encode_input(gray))
    return network.forward()


def main() -> None:
    textures.BANK_SIZE = 20
    gray = np.random.default_rng(0).integers(256, size=PATCH_SIZE_PX[::-1], dtype=np.uint8)
    np.testing.assert_allclose(networks.encode_batch(torch.tensor(gray[None])), encode_input(gray), atol=1e-4)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_dataset(directory)
        for name in train.TASKS:
            first = train_briefly(name, directory, "first")
            repeated = train_briefly(name, directory, "repeated")
            assert first.read_bytes() == repeated.read_bytes(), f"{name} differs between runs with one seed"
            shipped = Path("models", f"{name}.onnx")
            continued = train_briefly(name, directory, "continued", f"--initial-model={shipped}")
            assert run_model(continued, gray).shape == run_model(shipped, gray).shape
            assert np.isfinite(run_model(continued, gray)).all(), f"{name} has non-finite outputs"
    print("All training checks passed.")


if __name__ == "__main__":
    main()
