"""Train models/color_classifier.onnx on the training photos that color_labels.csv lists (model-labelled)."""

import argparse
import csv
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from edgerecog.colors import COLORS
from edgerecog.features.color import INPUT_SIZE_PX, downsample_crop, encode_input
from edgerecog.features.rectification import rectify_rear
from edgerecog.imaging.photos import read_photo
from edgerecog.imaging.plate_detection import PlateDetection
from tools.training.color_augmentation import augment_sample
from tools.training.plate_dataset import read_labels

LABELS_PATH = Path(__file__).with_name("color_labels.csv")
BATCH_SIZE = 48
MAX_LEARNING_RATE = 6e-3
LABEL_SMOOTHING = 0.02
IGNORED_TARGET = -100
ATTENTION_HEAD_COUNT = 4
HEAD_CHANNELS = 16


def build_layer(input_channels: int, output_channels: int, size: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(input_channels, output_channels, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_channels), nn.ReLU())


class ColorNetwork(nn.Module):
    """Outputs a logit for each of `COLORS`, and then the logit of a color cast.

    Attention pooling selects the cells that show paint, rather than glass, lamps or the road.
    """

    def __init__(self) -> None:
        super().__init__()
        self.local = nn.Sequential(build_layer(16, 32, 1), build_layer(32, 32, 3, 2))
        self.context = nn.Sequential(
            build_layer(32, 16, 3), nn.Conv2d(16, ATTENTION_HEAD_COUNT, 3, padding=1)
        )
        self.position_logits = nn.Parameter(
            torch.zeros(ATTENTION_HEAD_COUNT, INPUT_SIZE_PX[1] // 4, INPUT_SIZE_PX[0] // 4)
        )
        pooled_channels = ATTENTION_HEAD_COUNT * HEAD_CHANNELS
        self.values = build_layer(32, pooled_channels, 1)
        self.head = nn.Sequential(
            nn.Linear(pooled_channels, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, len(COLORS) + 1)
        )

    def forward(self, blocks: Tensor) -> Tensor:
        local = self.local(blocks)
        attention = (self.context(local) + 4 * self.position_logits).flatten(2).softmax(2)
        values = self.values(local).reshape(-1, ATTENTION_HEAD_COUNT, HEAD_CHANNELS, attention.shape[2])
        return self.head((values * attention[:, :, None]).sum(3).flatten(1))


def load_samples(photo_directory: Path) -> list[tuple[np.ndarray, str]]:
    """Return the network input and the color of the vehicle with the largest plate in each labeled photo."""
    labels = {label.path.name: label for label in read_labels(photo_directory)}
    samples = []
    with LABELS_PATH.open() as stream:
        for row in csv.DictReader(stream):
            image = read_photo(photo_directory / "images" / row["file"]).picture
            label = labels[row["file"]]
            corners = label.plates[0].corners / np.array([label.stretch, 1], np.float32)
            detection = PlateDetection(corners, 1, (image.shape[1], image.shape[0]))
            samples.append((downsample_crop(rectify_rear(image, detection)), row["color"]))
    return samples


def train_network(samples: list[tuple[np.ndarray, str]], step_count: int) -> nn.Module:
    rng = np.random.default_rng(0)
    network = ColorNetwork().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.08, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, MAX_LEARNING_RATE, step_count, pct_start=0.1)
    for _ in range(step_count):
        batch = [
            augment_sample(rng, *samples[index]) for index in rng.integers(len(samples), size=BATCH_SIZE)
        ]
        blocks = torch.from_numpy(np.stack([encode_input(image) for image, _ in batch]))
        logits = network(blocks.contiguous(memory_format=torch.channels_last))
        targets = torch.tensor([COLORS.index(color) if color else IGNORED_TARGET for _, color in batch])
        loss = nn.functional.cross_entropy(logits[:, :-1], targets, label_smoothing=LABEL_SMOOTHING)
        has_cast = (targets == IGNORED_TARGET).float()
        loss += nn.functional.binary_cross_entropy_with_logits(logits[:, -1], has_cast)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return network.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory with labels.csv and images/")
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=3000)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    cv2.setNumThreads(1)
    samples = load_samples(options.photos)
    example = torch.from_numpy(encode_input(samples[0][0])[None])
    torch.onnx.export(train_network(samples, options.steps), (example,), options.output, dynamo=False)


if __name__ == "__main__":
    main()
