"""Random variations of a labeled crop for the color classifier: pose, background, paint and light."""

import cv2
import numpy as np

from edgerecog.features.color import INPUT_SIZE_PX

PLATE_CENTER_PX = np.array([31.5, 26.5])
PLATE_REGION = np.s_[24:30, 21:43]
# The HSV hue (degrees), saturation gain and value gain ranges that repaint a saturated vehicle.
PAINTS = {
    "red": ((-20, 8), (0.6, 1.1), (0.5, 1.1)),
    "blue": ((195, 240), (0.4, 1.1), (0.3, 1.1)),
    "green": ((80, 165), (0.35, 1.0), (0.4, 1.0)),
    "yellow": ((44, 62), (0.55, 1.2), (1.1, 1.5)),
    "orange": ((17, 32), (0.9, 1.3), (1.1, 1.5)),
    "brown": ((15, 40), (0.35, 0.65), (0.45, 0.8)),
}
REPAINT_WEIGHTS = np.array([0.08, 0.25, 0.3, 0.12, 0.1, 0.15])
# The BGR gains that tint gray paint.
MUTED_TINTS = {
    "gray": (1, 1, 1),
    "blue": (1.22, 0.98, 0.8),
    "green": (0.9, 1.1, 0.78),
    "brown": (0.74, 0.95, 1.16),
}
MUTED_TINT_WEIGHTS = np.array([0.78, 0.14, 0.04, 0.04])
SOURCE_HUES_DEG = {"red": 355, "blue": 215, "green": 130, "yellow": 48, "orange": 22}
# The BGR gains of sodium light, brake lights, a camera without an infrared filter, and blue and green light.
CAST_GAINS = np.array(
    [[0.15, 0.55, 1], [0.3, 0.2, 1], [0.7, 0.45, 1], [0.7, 0.45, 1], [1, 0.5, 0.2], [0.4, 1, 0.4]], np.float32
)
ROWS, COLUMNS = np.mgrid[: INPUT_SIZE_PX[1], : INPUT_SIZE_PX[0]].astype(np.float32)


def repaint_vehicle(rng: np.random.Generator, image: np.ndarray, color: str) -> tuple[np.ndarray, str]:
    """Return float BGR `image` with the hue of `color` changed to a random paint, and its name."""
    hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)
    hue_offset = (hsv[..., 0] - SOURCE_HUES_DEG[color] + 180) % 360 - 180
    weight = np.clip((55 - np.abs(hue_offset)) / 15, 0, 1) * np.clip(hsv[..., 1] * 8 - 0.8, 0, 1)
    center = np.s_[12:38, 14:50]
    mean_value = (hsv[..., 2] * weight)[center].sum() / (weight[center].sum() + 1e-3)
    name = rng.choice(list(PAINTS), p=REPAINT_WEIGHTS)
    hue, saturation_gain, value_gain = (rng.uniform(*limits) for limits in PAINTS[name])
    if name in ("yellow", "orange"):
        value_gain = rng.uniform(0.6, 0.9) / max(mean_value, 0.2)
    hsv[..., 0] = (hue + 0.15 * hue_offset) % 360
    hsv[..., 1] = np.minimum(hsv[..., 1] * saturation_gain, 1)
    hsv[..., 2] = np.minimum(hsv[..., 2] * value_gain, 1)
    return image + weight[..., None] * (cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR) - image), str(name)


def repaint_gray_vehicle(rng: np.random.Generator, image: np.ndarray) -> tuple[np.ndarray, str]:
    """Return a gray or silver vehicle in dark gray, bright silver or a muted color, and that color's name.

    The shading of metallic paint remains, which is what separates it from black and from white.
    """
    lightness = np.percentile(image[14:36, 16:48], 60) + 0.05
    name = rng.choice(list(MUTED_TINTS), p=MUTED_TINT_WEIGHTS)
    is_bright = name == "gray" and lightness > 0.45 and rng.random() < 0.45
    target = rng.uniform(0.7, 0.88) if is_bright else rng.uniform(0.24, 0.45 if name == "gray" else 0.6)
    gains = np.array(MUTED_TINTS[name], np.float32) ** rng.uniform(0.8, 1.8) * min(target / lightness, 1.5)
    is_paint = np.ptp(image, axis=2) < 0.25
    is_paint[PLATE_REGION] = False
    is_paint &= (np.abs(COLUMNS - PLATE_CENTER_PX[0]) < rng.uniform(26, 36)) & (rng.uniform(0, 12) < ROWS)
    return np.where(is_paint[..., None], image * gains, image).astype(np.float32), str(name)


def vary_surroundings(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """Return `image` with a random background, dark trim, reflection and plate color."""
    image = image.copy()
    if rng.random() < 0.45:
        is_outside = np.abs(COLUMNS - PLATE_CENTER_PX[0]) > rng.uniform(22, 34)
        is_outside |= (rng.uniform(33, 46) < ROWS) | (rng.uniform(-6, 8) > ROWS)
        image[is_outside] = 1 if rng.random() < 0.5 else rng.uniform(0, 0.7) + rng.uniform(0, 0.2, 3)
    if rng.random() < 0.15:
        top = rng.integers(24, 34)
        image[top:] = 0.15 * image[top:] + rng.uniform(0, 0.2)
    if rng.random() < 0.1:  # An open trunk, a glass tailgate or a large grille.
        is_covered = (np.abs(COLUMNS - PLATE_CENTER_PX[0]) < rng.uniform(17, 25)) & (
            rng.uniform(20, 33) > ROWS
        )
        image[is_covered] = 0.1 * image[is_covered] + rng.uniform(0, 0.2)
    if rng.random() < 0.3:  # Paint and glass reflect the sky in horizontal bands.
        band = np.exp(-(((ROWS - rng.uniform(2, 22)) / rng.uniform(2, 6)) ** 2))[..., None]
        sky = np.array([1, rng.uniform(0.85, 1), rng.uniform(0.7, 1)], np.float32)
        image += rng.uniform(0.1, 0.6) * band * (sky - image)
    if rng.random() < 0.3:
        image[PLATE_REGION] = np.array(
            [rng.uniform(0.1, 0.4), rng.uniform(0.75, 0.9), 1], np.float32
        ) * rng.uniform(0.45, 0.9)
    return image


def add_brake_light_glare(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """Return `image` at night, with two lamps whose red or pink glare covers the paint."""
    column_offsets = np.abs(COLUMNS - PLATE_CENTER_PX[0]) - rng.uniform(17, 31)
    distances = np.hypot(column_offsets, ROWS - rng.uniform(6, 30)) / rng.uniform(3, 8)
    glare = rng.uniform(0.05, 0.5) + rng.uniform(1, 4) / (1 + distances**2)
    green = rng.uniform(0.0, 0.45)
    tint = np.array([green + rng.uniform(0, 0.25), green, 1], np.float32)
    return image * (0.25 + 0.75 * tint) * rng.uniform(0.3, 1.1) + glare[..., None] * tint * rng.uniform(
        0.4, 1
    )


def augment_sample(rng: np.random.Generator, image: np.ndarray, color: str) -> tuple[np.ndarray, str | None]:
    """Return a variation of a uint8 BGR network input, and its color, which is None under a color cast."""
    varied = image.astype(np.float32) / 255
    if color in SOURCE_HUES_DEG and rng.random() < (0.7 if color == "red" else 0.4):
        varied, color = repaint_vehicle(rng, varied, color)
    elif color == "gray" and rng.random() < 0.5:
        varied, color = repaint_gray_vehicle(rng, varied)
    elif color == "blue" and rng.random() < 0.3:
        varied *= rng.uniform(0.5, 1)
    varied = vary_surroundings(rng, varied)

    linear = np.diag(np.exp(rng.normal(0, 0.08, 2) + rng.normal(0.03, 0.13)) * (rng.choice([-1, 1]), 1))
    shift = PLATE_CENTER_PX - linear @ PLATE_CENTER_PX + rng.normal(0, 2.5, 2)
    warped = cv2.warpAffine(varied, np.c_[linear, shift], INPUT_SIZE_PX, borderMode=cv2.BORDER_REPLICATE)
    varied = np.asarray(warped, np.float32)

    has_cast = rng.random() < 0.09
    gains = np.exp(rng.normal(0, 0.025, 3) + rng.normal(0.02, 0.14))
    haze = rng.uniform(-0.03, 0.04)
    if has_cast and rng.random() < 0.6:
        varied = add_brake_light_glare(rng, varied)
    elif has_cast:
        gains *= CAST_GAINS[rng.integers(len(CAST_GAINS))] ** rng.uniform(0.7, 1.3) * rng.uniform(0.8, 1.5)
        haze = rng.uniform(0, 0.35)
    matrix = 255 * np.c_[np.diag(gains * (1 - haze)), gains * haze]
    return np.clip(cv2.transform(varied, matrix) + 0.5, 0, 255).astype(np.uint8), None if has_cast else color
