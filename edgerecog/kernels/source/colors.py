"""Per-pixel color features: the redness of tail lights, and the color classifier's input."""

from typing import Annotated

import numpy as np

from edgerecog.arrays import Float32Array, UInt8Array
from edgerecog.kernels.source.elementary import compute_log, compute_tanh
from edgerecog.kernels.source.intrinsics import f32, kernel, ravel

# Redness is R − G − HUE_PENALTY · |G − B| over R + DARK_LEVEL, so it ignores exposure, amber and magenta.
HUE_PENALTY = 0.5
DARK_LEVEL = 35.0
MIN_REDNESS = 0.06
MAX_REDNESS = 0.42
LIGHTNESS_OFFSET = 24.0  # Keeps the noise of dark paint from becoming a strong chromaticity.


@kernel
def compute_redness(
    image: Annotated[UInt8Array, "height width 3"], redness: Annotated[Float32Array, "out height width"]
) -> None:
    """Write the redness of each BGR pixel, from 0 to `MAX_REDNESS`."""
    pixels = ravel(image)
    values = ravel(redness)
    for i in range(len(values)):
        blue, green, red = f32(pixels[3 * i]), f32(pixels[3 * i + 1]), f32(pixels[3 * i + 2])
        excess = np.rint(red - green - f32(HUE_PENALTY) * abs(green - blue))
        values[i] = min(max(excess / (red + f32(DARK_LEVEL)) - f32(MIN_REDNESS), f32(0)), f32(MAX_REDNESS))


@kernel
def sum_mirrored_products(
    response: Annotated[Float32Array, "rows columns"],
    mirrored: Annotated[Float32Array, "rows columns"],
    pair_weights: Annotated[Float32Array, "columns columns"],
    votes: Annotated[Float32Array, "out n"],
) -> None:
    """Write the weighted sum of `response` at column a times `mirrored` at column b to `votes[a + b]`.

    `votes` needs 2 × columns − 1 elements. Zeros of `response`, which are most of it, are skipped.
    """
    rows, columns = response.shape
    for i in range(len(votes)):
        votes[i] = 0
    for row in range(rows if len(votes) >= 2 * columns - 1 else 0):
        for a in range(columns):
            value = response[row, a]
            if value > 0:
                for b in range(columns):
                    votes[a + b] += value * mirrored[row, b] * pair_weights[a, b]


@kernel
def encode_color_features(
    planes: Annotated[UInt8Array, "3 n"], features: Annotated[Float32Array, "out 4 n"]
) -> None:
    """Convert planes of blue, green and red to lightness, its logarithm, and two chromaticities.

    Dividing the chromaticities by the lightness separates dark blue or green from black.
    """
    for i in range(planes.shape[1]):
        blue, green, red = f32(planes[0, i]), f32(planes[1, i]), f32(planes[2, i])
        lightness = (blue + green + red) * f32(1 / 3)
        offset_lightness = lightness + f32(LIGHTNESS_OFFSET)
        features[0, i] = lightness * f32(1 / 64) - f32(2)
        features[1, i] = compute_log(offset_lightness * f32(1 / 100)) * f32(1.5)
        features[2, i] = compute_tanh((red - green) * f32(2) / offset_lightness) * f32(3)
        features[3, i] = compute_tanh((blue + blue - green - red) / offset_lightness) * f32(3)
