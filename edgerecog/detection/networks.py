"""Loads and runs the detection networks, and defines the input geometry that they share with training."""

import math
import threading
from typing import cast

import cv2
import numpy as np

from edgerecog.arrays import BgrImage, Float32Array, UInt8Array
from edgerecog.parameters import read_model_file

BLOCK_PX = 4
STANDARDIZATION_EPSILON = 4.0  # In gray levels. It keeps the noise of a flat image from being amplified.
PROBABILITY_EPSILON = 1e-5
PEAK_NEIGHBORHOOD = np.ones((3, 3), np.uint8)
CELL_PX = 16  # The output stride of both proposal networks.

# The corner regressor's input: width and height, and the nominal plate scale in it.
PATCH_SIZE_PX = (112, 80)
PATCH_PLATE_SCALE_PX = 26.0

# The input of the vehicle classifier and the anchor regressor, which covers 9.3 × 6.7 plate units.
CONTEXT_SIZE_PX = (112, 80)
CONTEXT_PLATE_SCALE_PX = 12.0
CONTEXT_ANCHOR_PX = (56.0, 50.0)
CONTEXT_PLATE_REGION = np.s_[44:56, 41:71]  # 2.5 × 1 plate units, which covers every plate format.


def encode_input(gray: UInt8Array) -> Float32Array:
    """Standardize a (height, width) image and return it as (1, 16, height / 4, width / 4) pixel blocks.

    cv2.dnn runs a 16-channel first layer about ten times faster than a one-channel layer.
    """
    mean, deviation = (value.item() for value in cv2.meanStdDev(gray))
    row_count = gray.shape[0] // BLOCK_PX
    column_count = gray.shape[1] // BLOCK_PX
    blocks = gray.reshape(row_count, BLOCK_PX, column_count, BLOCK_PX).transpose(1, 3, 0, 2)
    encoded = np.ascontiguousarray(blocks).astype(np.float32)
    encoded -= mean
    encoded *= 1 / (deviation + STANDARDIZATION_EPSILON)
    return encoded.reshape(1, BLOCK_PX**2, row_count, column_count)


def convert_to_gray(image: BgrImage) -> UInt8Array:
    """Return the luma of a BGR image, or `image` itself if it is gray."""
    return image if image.ndim == 2 else cast(UInt8Array, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))


def mask_plate_region(context: UInt8Array) -> None:
    """Fill `CONTEXT_PLATE_REGION` of a gray context crop with the crop's mean, in place."""
    context[CONTEXT_PLATE_REGION] = round(cv2.mean(context)[0])


def compute_logit(probability: float) -> float:
    """Return the log odds of `probability`, limited to about ±11.5."""
    probability = min(max(probability, PROBABILITY_EPSILON), 1 - PROBABILITY_EPSILON)
    return math.log(probability / (1 - probability))


def compute_sigmoid(logit: float) -> float:
    return 0.5 + math.tanh(logit / 2) / 2


def find_peaks(values: Float32Array, min_value: float) -> list[tuple[int, int]]:
    """Return the row and column of each 3 × 3 local maximum of at least `min_value`, highest first."""
    is_peak = (values >= cv2.dilate(values, PEAK_NEIGHBORHOOD)) & (values >= min_value)
    rows, columns = np.nonzero(is_peak)
    return sorted(zip(rows.tolist(), columns.tolist(), strict=True), key=lambda cell: -values[cell])


class Network:
    """One ONNX file of `edgerecog/models`. It holds working memory, so it is not thread-safe."""

    def __init__(self, name: str) -> None:
        weights = read_model_file(f"{name}.onnx")
        self._network = cv2.dnn.readNetFromONNX(np.frombuffer(weights, np.uint8))

    def run(self, gray: UInt8Array) -> Float32Array:
        """Return the output, without a batch axis, for an image whose sides are multiples of `CELL_PX`."""
        self._network.setInput(encode_input(gray))
        return cast(Float32Array, self._network.forward()[0])


_thread_state = threading.local()


def get_thread_network(name: str) -> Network:
    """Return the calling thread's instance of a network, which is loaded on first use."""
    if not hasattr(_thread_state, name):
        setattr(_thread_state, name, Network(name))
    network: Network = getattr(_thread_state, name)
    return network
