"""Canny-style edge detection on opponent colors, normalized by local contrast, in 16-bit integers."""

from typing import Annotated

import numpy as np

from edgerecog.arrays import Float32Array, Int16Array, UInt8Array
from edgerecog.kernels.layout import CROP_HEIGHT_PX, CROP_WIDTH_PX
from edgerecog.kernels.source.intrinsics import (
    f32,
    i16,
    i32,
    inline_function,
    kernel,
    ravel,
    select,
    shr16,
    stack_array,
)

BLOCK_PX = 4  # Local contrast is the mean gradient magnitude of square blocks of this size.
BLOCK_COLUMNS = CROP_WIDTH_PX // BLOCK_PX
BLOCK_ROWS = CROP_HEIGHT_PX // BLOCK_PX
BLOCK_COUNT = BLOCK_ROWS * BLOCK_COLUMNS
PIXEL_COUNT = CROP_HEIGHT_PX * CROP_WIDTH_PX
PADDED_WIDTH_PX = CROP_WIDTH_PX + 32
UNIT_STRENGTH = 64  # The strength of a gradient whose magnitude equals the local contrast.


@kernel
def convert_to_opponent_colors(
    crop: Annotated[UInt8Array, f"{CROP_HEIGHT_PX} {CROP_WIDTH_PX} 3"],
    planes: Annotated[Int16Array, f"out 3 {CROP_HEIGHT_PX} {CROP_WIDTH_PX}"],
) -> None:
    """Convert a BGR crop to planes of lightness, redness and yellowness."""
    pixels = ravel(crop)
    lightness, redness, yellowness = ravel(planes[0]), ravel(planes[1]), ravel(planes[2])
    for i in range(PIXEL_COUNT):
        blue, green, red = i16(pixels[3 * i]), i16(pixels[3 * i + 1]), i16(pixels[3 * i + 2])
        lightness[i] = blue + 2 * green + red
        redness[i] = 3 * (red - green)
        yellowness[i] = red + green - 2 * blue


@inline_function
def compute_gradient_row(
    plane: Int16Array, y: int, gx: Int16Array, gy: Int16Array, magnitude: Int16Array
) -> None:
    """Write row `y` of the 5×5 Sobel gradient divided by 8, and its magnitude to within 7%."""
    smoothed = stack_array(PADDED_WIDTH_PX, np.int16)
    derivative = stack_array(PADDED_WIDTH_PX, np.int16)
    # The vertical pass, over rows y − 2 to y + 2 with a replicated border.
    a, b, c = plane[max(y - 2, 0)], plane[max(y - 1, 0)], plane[y]
    d, e = plane[min(y + 1, CROP_HEIGHT_PX - 1)], plane[min(y + 2, CROP_HEIGHT_PX - 1)]
    for x in range(CROP_WIDTH_PX):
        smoothed[x + 2] = shr16(a[x] + 4 * b[x] + 6 * c[x] + 4 * d[x] + e[x], 3)
        derivative[x + 2] = shr16(e[x] - a[x] + 2 * (d[x] - b[x]), 2)
    # The horizontal pass.
    for row in (smoothed, derivative):
        row[0] = row[1] = row[2]
        row[CROP_WIDTH_PX + 3] = row[CROP_WIDTH_PX + 2] = row[CROP_WIDTH_PX + 1]
    for x in range(CROP_WIDTH_PX):
        dx = i16(smoothed[x + 4] - smoothed[x] + 2 * (smoothed[x + 3] - smoothed[x + 1]))
        dy = shr16(
            derivative[x]
            + 4 * derivative[x + 1]
            + 6 * derivative[x + 2]
            + 4 * derivative[x + 3]
            + derivative[x + 4],
            1,
        )
        gx[x], gy[x] = dx, dy
        abs_dx, abs_dy = i16(abs(dx)), i16(abs(dy))
        magnitude[x] = max(abs_dx, abs_dy) + shr16(3 * min(abs_dx, abs_dy), 3)


@inline_function
def blur_blocks(blocks: Float32Array) -> None:
    """Apply the separable filter [1, 2, 1] / 4 in place, with a replicated border."""
    vertical = stack_array((BLOCK_ROWS, BLOCK_COLUMNS), np.float32)
    for y in range(BLOCK_ROWS):
        above, below = blocks[max(y - 1, 0)], blocks[min(y + 1, BLOCK_ROWS - 1)]
        for x in range(BLOCK_COLUMNS):
            vertical[y, x] = (above[x] + blocks[y, x] + blocks[y, x] + below[x]) * f32(1 / 16)
    last = BLOCK_COLUMNS - 1
    for y in range(BLOCK_ROWS):
        for x in range(1, last):
            blocks[y, x] = vertical[y, x - 1] + vertical[y, x] + vertical[y, x] + vertical[y, x + 1]
        blocks[y, 0] = 3 * vertical[y, 0] + vertical[y, 1]
        blocks[y, last] = 3 * vertical[y, last] + vertical[y, last - 1]


@inline_function
def compute_contrast_gains(
    magnitudes: Int16Array,
    noise_floor: float,
    channel_contrast_weight: float,
    blur_passes: int,
    gains: Float32Array,
) -> None:
    """Write, for each channel and block, the factor that converts a gradient magnitude to a strength.

    The divisor blends the channel's own contrast with the maximum over the channels, so that a red
    lamp is detected next to bright chrome.
    """
    column_sums = stack_array(CROP_WIDTH_PX, np.int32)
    for channel in range(3):
        for y in range(BLOCK_ROWS):
            rows = magnitudes[channel, BLOCK_PX * y :]
            for x in range(CROP_WIDTH_PX):
                column_sums[x] = rows[0, x] + rows[1, x] + rows[2, x] + rows[3, x]
            for x in range(BLOCK_COLUMNS):
                total = i32(
                    column_sums[4 * x]
                    + column_sums[4 * x + 1]
                    + column_sums[4 * x + 2]
                    + column_sums[4 * x + 3]
                )
                gains[channel, y, x] = f32(total) * f32(1 / BLOCK_PX**2)
        for _ in range(blur_passes):
            blur_blocks(gains[channel])
    # Replace each contrast by its gain.
    lightness, redness, yellowness = ravel(gains[0]), ravel(gains[1]), ravel(gains[2])
    for i in range(BLOCK_COUNT):
        common = noise_floor + (f32(1) - channel_contrast_weight) * max(
            lightness[i], redness[i], yellowness[i]
        )
        lightness[i] = f32(UNIT_STRENGTH) / (common + channel_contrast_weight * lightness[i])
        redness[i] = f32(UNIT_STRENGTH) / (common + channel_contrast_weight * redness[i])
        yellowness[i] = f32(UNIT_STRENGTH) / (common + channel_contrast_weight * yellowness[i])


@inline_function
def suppress_non_maxima(
    gx: Int16Array,
    gy: Int16Array,
    magnitude: Int16Array,
    strength: Int16Array,
    mask: UInt8Array,
    min_strength: int,
    edge_map: UInt8Array,
) -> None:
    """Copy `strength` to `edge_map` where `magnitude` peaks along the gradient. All arrays are flattened."""
    for i in range(CROP_WIDTH_PX + 1, PIXEL_COUNT - CROP_WIDTH_PX - 1):
        abs_gx, abs_gy = i16(abs(gx[i])), i16(abs(gy[i]))
        center = magnitude[i]
        above, below = i - CROP_WIDTH_PX, i + CROP_WIDTH_PX
        is_vertical_edge = abs_gy < shr16(3 * abs_gx, 3)
        is_horizontal_edge = abs_gx < shr16(3 * abs_gy, 3)
        has_equal_signs = (gx[i] < 0) == (gy[i] < 0)
        before = select(
            is_vertical_edge,
            magnitude[i - 1],
            select(
                is_horizontal_edge,
                magnitude[above],
                select(has_equal_signs, magnitude[above - 1], magnitude[above + 1]),
            ),
        )
        after = select(
            is_vertical_edge,
            magnitude[i + 1],
            select(
                is_horizontal_edge,
                magnitude[below],
                select(has_equal_signs, magnitude[below + 1], magnitude[below - 1]),
            ),
        )
        is_edge = (center > before) & (center >= after) & (strength[i] >= min_strength) & (mask[i] != 0)
        edge_map[i] = select(is_edge, strength[i], i16(0))


@kernel
def detect_edges(
    planes: Annotated[Int16Array, f"3 {CROP_HEIGHT_PX} {CROP_WIDTH_PX}"],
    mask: Annotated[UInt8Array, f"{CROP_HEIGHT_PX} {CROP_WIDTH_PX}"],
    noise_floor: float,
    channel_contrast_weight: float,
    blur_passes: int,
    min_strength: int,
    workspace: Annotated[Int16Array, f"out 3 3 {CROP_HEIGHT_PX} {CROP_WIDTH_PX}"],
    edge_map: Annotated[UInt8Array, f"out {CROP_HEIGHT_PX} {CROP_WIDTH_PX}"],
) -> None:
    """Write the edge strength of each pixel, taken from the channel with the strongest normalized gradient.

    `edge_map` is 0 at non-maxima, below `min_strength`, where `mask` is 0, and on the border.
    """
    gx, gy, magnitudes = workspace[0], workspace[1], workspace[2]
    for channel in range(3):
        for y in range(CROP_HEIGHT_PX):
            compute_gradient_row(planes[channel], y, gx[channel, y], gy[channel, y], magnitudes[channel, y])
    gains = stack_array((3, BLOCK_ROWS, BLOCK_COLUMNS), np.float32)
    compute_contrast_gains(magnitudes, noise_floor, channel_contrast_weight, blur_passes, gains)

    row_gains = stack_array(CROP_WIDTH_PX, np.float32)
    strengths = stack_array((3, CROP_WIDTH_PX), np.int16)
    best_gx = stack_array(CROP_WIDTH_PX, np.int16)
    best_gy = stack_array(CROP_WIDTH_PX, np.int16)
    best_magnitude = stack_array(CROP_WIDTH_PX, np.int16)
    for y in range(CROP_HEIGHT_PX):
        for channel in range(3):
            for x in range(BLOCK_COLUMNS):
                gain = gains[channel, y // BLOCK_PX, x]
                row_gains[4 * x] = row_gains[4 * x + 1] = row_gains[4 * x + 2] = row_gains[4 * x + 3] = gain
            for x in range(CROP_WIDTH_PX):
                strengths[channel, x] = i32(min(f32(magnitudes[channel, y, x]) * row_gains[x], f32(255)))
        for x in range(CROP_WIDTH_PX):
            lightness, redness, yellowness = strengths[0, x], strengths[1, x], strengths[2, x]
            use_lightness = lightness >= max(redness, yellowness)
            use_redness = redness >= yellowness
            best_gx[x] = select(use_lightness, gx[0, y, x], select(use_redness, gx[1, y, x], gx[2, y, x]))
            best_gy[x] = select(use_lightness, gy[0, y, x], select(use_redness, gy[1, y, x], gy[2, y, x]))
            best_magnitude[x] = select(
                use_lightness,
                magnitudes[0, y, x],
                select(use_redness, magnitudes[1, y, x], magnitudes[2, y, x]),
            )
            strengths[0, x] = max(lightness, redness, yellowness)
        # Row y of the workspace is no longer needed. Channel 0 receives the strongest channel's
        # gradient, and `magnitudes[1]` its strength.
        for x in range(CROP_WIDTH_PX):
            gx[0, y, x] = best_gx[x]
            gy[0, y, x] = best_gy[x]
            magnitudes[0, y, x] = best_magnitude[x]
            magnitudes[1, y, x] = strengths[0, x]

    suppress_non_maxima(
        ravel(gx[0]),
        ravel(gy[0]),
        ravel(magnitudes[0]),
        ravel(magnitudes[1]),
        ravel(mask),
        i16(min_strength),
        ravel(edge_map),
    )
    for x in range(CROP_WIDTH_PX):
        edge_map[0, x] = edge_map[CROP_HEIGHT_PX - 1, x] = 0
    for y in range(CROP_HEIGHT_PX):
        edge_map[y, 0] = edge_map[y, CROP_WIDTH_PX - 1] = 0
