"""Detects the color edges of a canonical crop, normalized by local contrast."""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np

from edgerecog.arrays import BgrImage, Int16Array, UInt8Array
from edgerecog.kernels.layout import CROP_HEIGHT_PX, CROP_WIDTH_PX
from edgerecog.kernels.library import load_kernels

# Gamma 0.6 increases the contrast of dark paint.
GAMMA_TABLE = np.rint((np.arange(256) / 255) ** 0.6 * 255).astype(np.uint8)
NOISE_FLOOR = 110.0  # Added to the local contrast, so that noise on smooth paint produces no edges.
CHANNEL_CONTRAST_WEIGHT = 0.6  # The weight of a channel's own contrast; the rest is the channel maximum.
CONTRAST_BLUR_PASSES = 1
# Hysteresis thresholds, where 64 is a gradient equal to the local contrast. A chain needs one strong pixel.
WEAK_EDGE_THRESHOLD = 30
STRONG_EDGE_THRESHOLD = 62


@dataclass(frozen=True, eq=False)
class Edges:
    """The result of edge detection.

    `planes` is (3, height, width): the crop's lightness, redness and yellowness. `strength` is the
    (height, width) edge map, with 0 where there is no edge.
    """

    planes: Int16Array
    strength: UInt8Array


def detect_edges(crop: BgrImage, mask: UInt8Array) -> Edges:
    """Return the edges of a canonical crop, one pixel wide, where `mask` is nonzero."""
    planes = np.empty((3, CROP_HEIGHT_PX, CROP_WIDTH_PX), np.int16)
    load_kernels().convert_to_opponent_colors(cast(BgrImage, cv2.LUT(crop, GAMMA_TABLE)), planes)
    return detect_plane_edges(planes, mask, NOISE_FLOOR)


def detect_plane_edges(planes: Int16Array, mask: UInt8Array, noise_floor: float) -> Edges:
    """Return the edges of `planes`, which are laid out as in `Edges`, where `mask` is nonzero."""
    workspace = np.empty((3, *planes.shape), np.int16)
    strength = np.empty_like(mask)
    load_kernels().detect_edges(
        planes,
        mask,
        noise_floor,
        CHANNEL_CONTRAST_WEIGHT,
        CONTRAST_BLUR_PASSES,
        WEAK_EDGE_THRESHOLD,
        workspace,
        strength,
    )
    return Edges(planes, strength)
