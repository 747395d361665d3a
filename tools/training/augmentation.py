"""Random geometry, lighting and camera artifacts for training views."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import cv2
import numpy as np

from edgerecog.imaging.transforms import Affine, build_affine, transform_to_view, warp_affine
from tools.training import compositing
from tools.training.compositing import INPAINTED_STYLES, PlateStyle
from tools.training.plate_dataset import Photo, Plate

NOISE = np.random.default_rng(0).standard_normal((512, 512), np.float32)
MAX_MEAN_EXPOSURE = 0.7

Item = TypeVar("Item")
Sample = tuple[Any, ...]  # A uint8 view, then the targets that its task's `compute_losses` takes.


def choose(items: Sequence[Item], rng: np.random.Generator) -> Item:
    return items[int(rng.integers(len(items)))]


def choose_style(weights: dict[PlateStyle, int], rng: np.random.Generator) -> PlateStyle:
    return choose([style for style, weight in weights.items() for _ in range(weight)], rng)


def sample_axes(zoom: float, rng: np.random.Generator, strength: float = 1.0) -> np.ndarray:
    """Return the photo vectors of a view's x and y steps, randomly mirrored, rolled, sheared and squeezed.

    `zoom` is view pixels per photo pixel, and `strength` scales the distortion.
    """
    strength *= 2.5 if rng.random() < 0.3 else 0.8
    roll, shear, stretch = (rng.standard_normal(3).clip(-2.5, 2.5) * (0.05, 0.06, 0.09) * strength).tolist()
    x_length = math.exp(stretch) * (1 if rng.random() < 0.5 else -1)
    x_axis = [math.cos(roll + shear) * x_length, math.sin(roll + shear) * x_length]
    y_axis = [-math.sin(roll) / abs(x_length), math.cos(roll) / abs(x_length)]
    return np.array([x_axis, y_axis]) / (math.sqrt(math.cos(shear)) * zoom)


def sample_affine(center: np.ndarray, zoom: float, size: tuple[int, int], rng: np.random.Generator) -> Affine:
    """Return a randomly distorted view of `size` (width, height) whose middle shows `center`."""
    return build_affine(center, sample_axes(zoom, rng), (size[0] / 2, size[1] / 2))


def transform_corners(corners: np.ndarray, affine: Affine) -> np.ndarray:
    """Return photo `corners` in the view, still clockwise from the top left if the view is mirrored."""
    corners = transform_to_view(corners, affine)
    return corners[[1, 0, 3, 2]] if affine[0, 0] < 0 else corners


def render_view(
    photo: Photo,
    affine: Affine,
    size: tuple[int, int],
    plate: Plate | None,
    style: PlateStyle,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a float32 view of `photo` with `plate` in `style`, and the corners of a drawn plate if any."""
    source = photo.inpainted if style in INPAINTED_STYLES else photo.pixels
    view = warp_affine(source, affine, size).astype(np.float32)
    if plate is None or style in (PlateStyle.ORIGINAL, PlateStyle.REMOVED):
        return view, None
    return view, compositing.apply_plate_style(view, transform_corners(plate.outline, affine), style, rng)


def truncate_view(view: np.ndarray, anchor: np.ndarray, scale_px: float, rng: np.random.Generator) -> None:
    """Simulate an image border near `anchor`, in place; `warp_affine` replicates the pixels beyond it."""
    height, width = view.shape
    x_margin, y_margin = (((0.9, 0.15) + rng.random(2) ** 2 * (3, 2.4)) * scale_px).tolist()
    x, y = anchor.tolist()
    sides = rng.random(4) < 0.35
    left = min(max(int(x - x_margin), 0), width - 1) if sides[0] else 0
    right = min(max(int(x + x_margin), left + 1), width) if sides[1] else width
    top = min(max(int(y - y_margin), 0), height - 1) if sides[2] else 0
    bottom = min(max(int(y + y_margin), top + 1), height) if sides[3] else height
    borders = (top, height - bottom, left, width - right)
    view[:] = cv2.copyMakeBorder(view[top:bottom, left:right], *borders, cv2.BORDER_REPLICATE)


def add_glare(view: np.ndarray, center: np.ndarray, radius_px: float, intensity: float) -> None:
    """Add a lamp's glow of peak `intensity` gray levels to `view`, in place."""
    x, y = center.tolist()
    x_terms = np.square((np.arange(view.shape[1], dtype=np.float32) - x) / radius_px)
    y_terms = np.square((np.arange(view.shape[0], dtype=np.float32) - y) / radius_px) + 1
    view += intensity / (x_terms + y_terms[:, None])


def add_night_lamps(view: np.ndarray, anchor: np.ndarray, scale_px: float, rng: np.random.Generator) -> None:
    """Darken `view` and add a pair of lamps on either side of `anchor`, in place."""
    view *= rng.uniform(0.2, 0.7)
    x, y, radius, intensity = rng.uniform((2, -2, 0.15, 150), (3.1, 0.1, 0.6, 700)).tolist()
    for side in (-1, 1):
        add_glare(view, anchor + np.array([side * x, y]) * scale_px, radius * scale_px, intensity)


def add_rain(view: np.ndarray, rng: np.random.Generator) -> None:
    """Add faint, parallel streaks to `view`, in place."""
    starts = rng.random((int(rng.integers(10, 60)), 1, 2)) * view.shape[::-1]
    streak = np.array([[0, 0], [rng.normal(0, 0.2), 1]]) * rng.uniform(4, 16)
    mask = cv2.polylines(np.zeros(view.shape, np.uint8), list((starts + streak).astype(np.int32)), False, 1)
    view += mask * np.float32(rng.uniform(10, 60))


def degrade_view(view: np.ndarray, max_blur_px: float, rng: np.random.Generator) -> np.ndarray:
    """Return `view` as uint8, with random rain, glare, gamma, shadows, haze, blur, noise and compression."""
    height, width = view.shape
    draws = rng.random(10).tolist()
    if draws[9] < 0.04:
        add_rain(view, rng)
    for _ in range(2 * (draws[0] < 0.1)):
        add_glare(view, rng.random(2) * (width, height), rng.uniform(3, 12), rng.uniform(130, 750))
    view = cv2.pow(cv2.max(view, 0.01) * np.float32(1 / 255), math.exp(rng.normal(0.05, 0.3)))
    view *= cv2.resize(
        np.exp(rng.standard_normal((3, 4), np.float32) * rng.uniform(0, 0.35)), (width, height)
    )
    if draws[1] < 0.12:
        is_shadowed = cv2.resize(rng.random((3, 3), np.float32), (width, height)) > 0.5
        view = np.where(is_shadowed, 0.4 * view, view)
    haze = rng.uniform(0, 0.8) * (draws[2] < 0.2)
    gain = min(math.exp(rng.normal(0, 0.3)), MAX_MEAN_EXPOSURE / (cv2.mean(view)[0] + haze + 0.01))
    view = cv2.min((view + haze) * gain, 1)
    if draws[3] < 0.3:
        x_sigma, y_sigma = rng.uniform(0.3, max_blur_px, 2).tolist()
        view = cv2.GaussianBlur(view, (7, 7), x_sigma, sigmaY=y_sigma)
    elif draws[3] < 0.38:
        length = 2 * int(rng.uniform(1, 1 + 1.5 * max_blur_px)) + 1
        view = cv2.blur(view, (length, 1) if draws[4] < 0.5 else (1, length))
    white_level = 255 * (rng.uniform(0.1, 0.6) if draws[5] < 0.2 else 1)
    x, y = rng.integers(256, size=2)
    noise = NOISE[y : y + height, x : x + width]
    degraded = cv2.addWeighted(view, white_level, noise, 6 * draws[6] ** 3, 0, dtype=cv2.CV_8U)
    if draws[7] < 0.2:
        _, encoded = cv2.imencode(".jpg", degraded, [cv2.IMWRITE_JPEG_QUALITY, int(20 + 60 * draws[8])])
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))
    return degraded
