"""Feature extraction for each peer."""

from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from edgerecog.arrays import BgrImage, Float32Array, UInt8Array

NEURAL_PEERS = ("DINOv2-S", "SigLIP-2", "ResNet-18", "MobileNetV3-S")
MODEL_DIRECTORY = Path("build/peers")  # `make peers` writes the ONNX files here.
IMAGENET_MEAN = np.array([123.7, 116.3, 103.5], np.float32)
IMAGENET_STD = np.array([58.4, 57.1, 57.4], np.float32)


class Network:
    """One of `NEURAL_PEERS`, run by onnxruntime on one thread."""

    def __init__(self, name: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(MODEL_DIRECTORY / f"{name}.onnx", options)
        height, width = self._session.get_inputs()[0].shape[2:]
        self._input_size = width, height

    def preprocess_image(self, image: BgrImage) -> Float32Array:
        """Return `image` as a normalized RGB batch of shape (1, 3, height, width)."""
        normalized = (cv2.resize(image, self._input_size)[..., ::-1] - IMAGENET_MEAN) / IMAGENET_STD
        return np.ascontiguousarray(normalized.transpose(2, 0, 1)[None], np.float32)

    def forward(self, batch: Float32Array) -> list[Float32Array]:
        """Return the feature maps for `batch`, each of shape (channels, rows, columns)."""
        return [output[0] for output in self._session.run(None, {"pixels": batch})]


def compute_root_sift(image: BgrImage, mask: UInt8Array) -> tuple[Float32Array, Float32Array]:
    """Return at least two keypoint positions, of shape (n, 2), and their descriptors, of shape (n, 128)."""
    keypoints, descriptors = cv2.SIFT.create(contrastThreshold=0.02).detectAndCompute(image, mask)
    if len(keypoints) < 2:
        return np.zeros((2, 2), np.float32), np.zeros((2, 128), np.float32)
    positions = np.array([keypoint.pt for keypoint in keypoints], np.float32)
    return positions, np.sqrt(descriptors / descriptors.sum(1, keepdims=True), dtype=np.float32)
