"""Draws plates, signs, booms and captions into a view, which is a float32 gray image from 0 to 255.

Every function modifies the view in place. Coordinates put a pixel's center at its index plus a half.
"""

import enum
import math

import cv2
import numpy as np

from tools.training.plate_dataset import UNIT_QUAD
from tools.training.textures import choose_texture, draw_caption, draw_plate, draw_sign

SUPERSAMPLING = 1.3


class PlateStyle(enum.Enum):
    """What a view shows at the position of a labeled plate."""

    ORIGINAL = enum.auto()
    SYNTHETIC = enum.auto()
    OVEREXPOSED = enum.auto()  # A retroreflective plate under an infrared illuminator.
    BLURRED = enum.auto()
    BLANK = enum.auto()  # As sellers, and this project's redaction, leave it.
    RECESS = enum.auto()
    REMOVED = enum.auto()


INPAINTED_STYLES = (PlateStyle.SYNTHETIC, PlateStyle.RECESS, PlateStyle.REMOVED)


def measure_scale(corners: np.ndarray) -> float:
    return math.sqrt(cv2.contourArea(np.array(corners, np.float32)))


def get_region(view: np.ndarray, corners: np.ndarray, margin_px: float = 2) -> tuple[np.ndarray, np.ndarray]:
    """Return the part of `view` around `corners`, which may be empty, and the corners in that part."""
    x0, y0 = (max(int(value - margin_px), 0) for value in corners.min(0).tolist())
    x1, y1 = (max(int(value + margin_px) + 1, 0) for value in corners.max(0).tolist())
    return view[y0:y1, x0:x1], corners - (x0, y0)


def warp_texture(texture: np.ndarray, corners: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return an array of `shape` with `texture` between `corners`, antialiased, and zero elsewhere."""
    width = int(math.dist(corners[0], corners[1]) * SUPERSAMPLING) + 2
    height = int(math.dist(corners[0], corners[3]) * SUPERSAMPLING) + 2
    resized = cv2.resize(texture, (width, height), interpolation=cv2.INTER_AREA)
    outline = np.array((UNIT_QUAD + 0.5) * (width, height) - 0.5, np.float32)
    homography = cv2.getPerspectiveTransform(outline, np.array(corners - 0.5, np.float32))
    return cv2.warpPerspective(resized, homography, shape[::-1])


def paste_texture(
    view: np.ndarray, corners: np.ndarray, texture: np.ndarray | float, opacity: float = 1.0
) -> None:
    """Blend `texture`, or a constant gray level, into the quadrilateral `corners`."""
    region, corners = get_region(view, corners)
    if not region.size:
        return
    alpha = warp_texture(np.full((1, 1), opacity, np.float32), corners, region.shape)
    if isinstance(texture, np.ndarray):
        layer = warp_texture(texture, corners, region.shape) * opacity
    else:
        layer = alpha * texture
    region *= 1 - alpha
    region += layer


def build_quad(center: np.ndarray, size: tuple[float, float] | np.ndarray, angle: float) -> np.ndarray:
    """Return the corners of a rectangle of `size` (width, height), rotated by `angle` radians."""
    rotation = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    return center + UNIT_QUAD * size @ rotation


def build_plate_quad(corners: np.ndarray, aspect: float, scale_px: float) -> np.ndarray:
    """Return a plate of `aspect` and `scale_px` with the center and the edge directions of `corners`."""
    edges = np.array([corners[1] - corners[0], corners[3] - corners[0]])
    directions = edges / np.hypot(edges[:, :1], edges[:, 1:])
    size = np.array([aspect, 1]) * scale_px / math.sqrt(aspect)
    return corners.mean(0) + UNIT_QUAD * size @ directions


def paste_synthetic_plate(view: np.ndarray, corners: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a plate of a random format, often in a holder, at `corners`, and return its own corners."""
    texture = choose_texture(draw_plate, rng)
    scale_px = measure_scale(corners) * rng.uniform(0.88, 1.1)
    aspect = texture.shape[1] / texture.shape[0] * rng.uniform(0.8, 1.1)
    corners = build_plate_quad(corners, aspect, scale_px) + rng.normal(0, 0.008, (4, 2)) * scale_px
    brightness = min(max(cv2.mean(view)[0] * rng.uniform(0.9, 2.4), 60), 255)
    if rng.random() < 0.6:
        margin = scale_px * rng.uniform(0.02, 0.14, 2)
        holder = corners + UNIT_QUAD * margin + (0, margin[1] * rng.uniform(0, 0.35))
        paste_texture(view, holder, brightness * (0.1, 0.15, 0.3, 0.7)[rng.integers(4)])
    paste_texture(view, corners, texture * np.float32(brightness))
    return corners


def blur_plate(view: np.ndarray, corners: np.ndarray, rng: np.random.Generator) -> None:
    """Blur or pixelate the quadrilateral `corners` until its text is illegible."""
    scale_px = measure_scale(corners)
    region, corners = get_region(view, corners + UNIT_QUAD * scale_px * rng.uniform(0, 0.1), 0)
    if not region.size:
        return
    cell_px = scale_px * rng.uniform(0.2, 0.5)
    size = [max(round(side / cell_px), 1) for side in region.shape[::-1]]
    interpolation = cv2.INTER_NEAREST if rng.random() < 0.25 else cv2.INTER_LINEAR
    blurred = cv2.resize(region, size, interpolation=cv2.INTER_AREA)
    blurred = cv2.resize(blurred, region.shape[::-1], interpolation=interpolation)
    region += (blurred - region) * warp_texture(np.ones((1, 1), np.float32), corners, region.shape)


def overexpose_plate(view: np.ndarray, corners: np.ndarray, rng: np.random.Generator) -> None:
    """Darken `view`, and saturate the quadrilateral `corners` with a bloom around it."""
    scale_px = measure_scale(corners)
    region, corners = get_region(view, corners, 0.6 * scale_px)
    plate = region.copy()
    view *= rng.uniform(0.15, 0.7)
    if not region.size:
        return
    alpha = warp_texture(np.ones((1, 1), np.float32), corners, region.shape)
    region += alpha * (plate * rng.uniform(1, 4) + rng.uniform(0, 260))
    region += cv2.GaussianBlur(alpha, (0, 0), scale_px * rng.uniform(0.03, 0.2)) * rng.uniform(0, 200)
    np.minimum(view, 255, out=view)


def apply_plate_style(
    view: np.ndarray, corners: np.ndarray, style: PlateStyle, rng: np.random.Generator
) -> np.ndarray | None:
    """Restyle the plate at `corners`. Return the corners of a drawn plate, which are exact, or None.

    For `INPAINTED_STYLES`, `view` must come from the inpainted photo.
    """
    scale_px = measure_scale(corners)
    if style is PlateStyle.SYNTHETIC:
        return paste_synthetic_plate(view, corners, rng)
    if style is PlateStyle.BLANK:
        region, _ = get_region(view, corners, 0)
        levels = (255, 235, rng.uniform(0, 255), cv2.mean(region)[0], cv2.mean(region)[0])
        corners = corners + UNIT_QUAD * scale_px * rng.uniform(0, 0.06)
        paste_texture(view, corners, levels[rng.integers(len(levels))])
        return corners
    if style is PlateStyle.BLURRED:
        blur_plate(view, corners, rng)
    elif style is PlateStyle.OVEREXPOSED:
        overexpose_plate(view, corners, rng)
    elif style is PlateStyle.RECESS:
        recess = build_plate_quad(corners, rng.uniform(1.8, 4.5), scale_px * rng.uniform(0.9, 1.6))
        paste_texture(view, recess, 0, rng.uniform(0.05, 0.35))
        for bolt in recess.mean(0) + np.array([[-0.4, -0.15], [0.4, -0.15]]) * scale_px:
            paste_texture(view, bolt + UNIT_QUAD * 0.07 * scale_px, rng.uniform(0, 255), 0.7)
    return None


def paste_caption(view: np.ndarray, center: np.ndarray, height_px: float, rng: np.random.Generator) -> None:
    """Overlay a line of light or dark text that passes through `center`, on a box or with an outline."""
    texture = choose_texture(draw_caption, rng)
    width_px = height_px * texture.shape[1] / texture.shape[0]
    shift = max(width_px - 5 * height_px, 0) * rng.uniform(-0.5, 0.5)
    corners = build_quad(center + np.array([shift, 0]), (width_px, height_px), 0)
    level = 255 if rng.random() < 0.7 else 0
    background = rng.random()
    if background < 0.35:
        paste_texture(view, corners, 255 - level, min(rng.uniform(0.4, 1.5), 1))
    region, corners = get_region(view, corners)
    if not region.size:
        return
    coverage = warp_texture(texture, corners, region.shape)
    if background > 0.7:
        region += (255 - level - region) * cv2.dilate(coverage, np.ones((3, 3)))
    region += (level - region) * coverage


def paste_boom(view: np.ndarray, center: np.ndarray, scale_px: float, rng: np.random.Generator) -> None:
    """Draw a striped barrier arm through `center`; `scale_px` is one plate unit."""
    dark_length = int(rng.integers(1, 4))
    period = [rng.uniform(170, 255)] * int(rng.integers(1, 4)) + [rng.uniform(20, 130)] * dark_length
    texture = np.repeat(np.array([period * int(rng.integers(3, 10))], np.float32), 4, axis=1)
    size = (scale_px * rng.uniform(6, 16), scale_px * rng.uniform(0.2, 0.7))
    angle = rng.normal(0, 0.08) if rng.random() < 0.75 else rng.uniform(-1.5, 1.5)
    paste_texture(view, build_quad(center, size, angle), texture)


def paste_sign(view: np.ndarray, center: np.ndarray, scale_px: float, rng: np.random.Generator) -> None:
    """Draw a board that covers `center`, often on posts; its text is about as high as a plate's."""
    texture = choose_texture(draw_sign, rng)
    size = np.array(texture.shape[::-1]) * scale_px * rng.uniform(0.018, 0.05)
    center = center + rng.uniform(-0.35, 0.35, 2) * np.maximum(size - (2 * scale_px, scale_px / 2), 0)
    for x in ((), (0,), (-0.4, 0.4))[rng.integers(3)]:
        post_center = center + np.array([x * size[0], 3 * scale_px])
        paste_texture(view, build_quad(post_center, (0.2 * scale_px, 6 * scale_px), 0), rng.uniform(0, 255))
    corners = build_quad(center, size, rng.normal(0, 0.04))
    paste_texture(view, corners, texture * np.float32(rng.uniform(120, 255)))


def whiten_background(
    view: np.ndarray, anchor: np.ndarray, scale_px: float, rng: np.random.Generator
) -> None:
    """Keep a vehicle-shaped polygon around `anchor` and paint the rest white, as in a catalog photo."""
    half_width, top, bottom = rng.uniform((3.1, -5.2, 1.2), (4.3, -3.2, 2.6))
    right_side = [(0.62, top), (0.8, top + 1.2), (0.98, top + 2), (1, bottom - 0.6), (0.9, bottom)]
    outline = [(x * half_width, y) for x, y in right_side]
    outline += [(-x, y) for x, y in reversed(outline)]
    mask = np.full(view.shape, 255, np.uint8)
    cv2.fillPoly(mask, [np.array((anchor + np.array(outline) * scale_px) * 16, np.int32)], 0, cv2.LINE_AA, 4)
    view += (255 - view) * (mask / np.float32(255))
