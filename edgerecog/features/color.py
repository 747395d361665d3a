"""Estimate the paint color of a vehicle from its canonical crop, with a small convolutional network."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean

import cv2
import numpy as np

from edgerecog.arrays import BgrImage, Float32Array
from edgerecog.colors import COLORS, Color
from edgerecog.imaging.crop import Crop
from edgerecog.imaging.transforms import downsample_2x
from edgerecog.kernels.library import load_kernels
from edgerecog.parameters import read_model_file

MODEL_FILE_NAME = "color_classifier.onnx"
INPUT_SIZE_PX = (64, 44)  # Width and height: a quarter of the crop's.
PLATE_WINDOW = np.s_[16:37, 14:50]  # The rows and columns of the input in which the plate lies.
# An image is monochrome if this percentile of its pixels' chroma (max - min of B, G, R) is at most the limit.
MONOCHROME_PERCENTILE = 99
MAX_MONOCHROME_CHROMA = 5
# The training labels call more vehicles black or white than sellers do. Chosen on the development halves.
LOGIT_OFFSETS = np.array([-1 if color in ("black", "white") else 0 for color in COLORS], np.float32)
MIN_COLOR_PROBABILITY = 0.3
MIN_RELIABILITY = 0.5
MAX_CACHED_CROPS = 12  # The best frames of two passages, which are fused again after every frame.

_thread_state = threading.local()


@dataclass(frozen=True, eq=False)
class ColorEstimate:
    """The paint color of one vehicle.

    Attributes:
        probabilities: One for each of `COLORS`. Their sum is 1.
        reliability: The probability that the light shows the paint's color. It is low under a strong color
            cast, such as sodium light or the glare of brake lights, and 0 for a monochrome image.
    """

    probabilities: Float32Array
    reliability: float

    @property
    def is_reliable(self) -> bool:
        """Whether the light shows the paint's color."""
        return self.reliability >= MIN_RELIABILITY

    def compute_distance(self, other: "ColorEstimate") -> float:
        """Return 1 minus the Bhattacharyya coefficient: 0 for equal distributions, 1 for disjoint ones."""
        return 1 - float(np.sqrt(self.probabilities * other.probabilities).sum())

    @property
    def name(self) -> Color | None:
        """The most probable color, or None if it is uncertain."""
        index = int(self.probabilities.argmax())
        is_certain = self.is_reliable and self.probabilities[index] >= MIN_COLOR_PROBABILITY
        return COLORS[index] if is_certain else None


def average_colors(estimates: Sequence[ColorEstimate]) -> ColorEstimate:
    """Return the mean of several estimates of one vehicle."""
    probabilities = np.add.reduce([estimate.probabilities for estimate in estimates]) / len(estimates)
    return ColorEstimate(probabilities, fmean(estimate.reliability for estimate in estimates))


def estimate_mean_color(crops: Sequence[Crop]) -> ColorEstimate:
    """Return the paint color of the vehicle that all of `crops` show."""
    return average_colors([estimate_color(crop) for crop in crops])


def downsample_crop(crop: Crop) -> BgrImage:
    """Return `crop` at `INPUT_SIZE_PX`, with the plate filled with its mean color, which shows the light."""
    image = downsample_2x(downsample_2x(crop.image))  # OpenCV vectorizes only this factor.
    is_plate = cv2.resize(crop.mask, INPUT_SIZE_PX, interpolation=cv2.INTER_NEAREST_EXACT)[PLATE_WINDOW] == 0
    window = image[PLATE_WINDOW]
    window[is_plate] = cv2.mean(window, is_plate.view(np.uint8))[:3]
    return image


def encode_input(image: BgrImage) -> Float32Array:
    """Return the network's input, of shape (16, height / 2, width / 2): four features of each 2×2 block."""
    height, width = image.shape[:2]
    blocks = image.reshape(height // 2, 2, width // 2, 2, 3).transpose(4, 1, 3, 0, 2)
    features = np.empty((4, height * width), np.float32)
    load_kernels().encode_color_features(np.ascontiguousarray(blocks).reshape(3, -1), features)
    return features.reshape(16, height // 2, width // 2)


@lru_cache(maxsize=MAX_CACHED_CROPS)
def estimate_color(crop: Crop) -> ColorEstimate:
    """Return the paint color of the vehicle in `crop`. Any thread may call this."""
    image = downsample_crop(crop)
    if not hasattr(_thread_state, "network"):
        _thread_state.network = cv2.dnn.readNetFromONNX(
            np.frombuffer(read_model_file(MODEL_FILE_NAME), np.uint8)
        )
    _thread_state.network.setInput(encode_input(image)[None])
    *color_logits, cast_logit = _thread_state.network.forward()[0].tolist()
    odds = np.exp(np.array(color_logits, np.float32) + LOGIT_OFFSETS - max(color_logits))
    reliability = 0.0 if _is_monochrome(image) else 0.5 - 0.5 * float(np.tanh(cast_logit / 2))
    return ColorEstimate(odds / odds.sum(), reliability)


def _is_monochrome(image: BgrImage) -> bool:
    blue, green, red = cv2.split(image)
    chroma = cv2.max(cv2.absdiff(blue, green), cv2.max(cv2.absdiff(green, red), cv2.absdiff(red, blue)))
    return int(np.count_nonzero(chroma > MAX_MONOCHROME_CHROMA)) * 100 <= chroma.size * (
        100 - MONOCHROME_PERCENTILE
    )
