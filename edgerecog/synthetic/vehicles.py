"""Draw the rear of a synthetic vehicle. Coordinates are in mm: x from the centerline, y up from the road."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from edgerecog.arrays import BgrImage, UInt8Array

Color = tuple[float, float, float]

PLATE_MM = (520, 110)  # The European plate.
PLATE_UNIT_MM = (PLATE_MM[0] * PLATE_MM[1]) ** 0.5
PX_PER_MM = 0.4  # Higher than in any scene, so that a sprite is never upsampled.
CANVAS_MM = (2200, 1900)
SHADOW_MARGIN_MM = 100  # The canvas extends this far below the tires.
RUBBER_COLOR: Color = (22, 22, 24)
PAINT_COLORS: tuple[Color, ...] = (
    (200, 198, 195), (228, 230, 230), (140, 75, 35), (50, 45, 150), (75, 100, 50),
    (105, 100, 98), (70, 175, 205), (170, 140, 100), (70, 62, 60), (130, 160, 175),
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class Sprite:
    """An image and its `opacity`. `anchor` is the plate's center, and `scale_px` a plate unit."""

    image: BgrImage
    opacity: UInt8Array
    anchor: tuple[float, float]
    scale_px: float


def draw_vehicle(design: int, seed: int = 0, color: Color | None = None) -> Sprite:
    """Draw a vehicle whose geometry is determined by `design`.

    `seed` determines the plate's characters, and the paint unless a BGR `color` is given.
    """
    design_rng = np.random.default_rng([design, 1])
    instance_rng = np.random.default_rng([design, seed, 2])
    paint = color or PAINT_COLORS[instance_rng.integers(len(PAINT_COLORS))]
    body = _Body(
        half_width=design_rng.uniform(800, 900),
        bumper=design_rng.uniform(520, 640),
        waist=design_rng.uniform(960, 1100),
        roof=design_rng.uniform(1380, 1650),
        roof_half_width=design_rng.uniform(520, 700),
    )
    plate_height = body.bumper + (design_rng.uniform(100, 220) if design_rng.random() < 0.75 else -85)
    canvas = _Canvas()
    _draw_shell(canvas, body, paint, design_rng)
    _draw_tailgate(canvas, body, paint, plate_height, design_rng)
    _draw_lights(canvas, body, design_rng)
    canvas.apply_shading()
    _draw_plate(canvas, plate_height, instance_rng)
    x, y = canvas.to_pixels([(0, plate_height)])[0]
    return Sprite(canvas.image, canvas.opacity, (x, y), PLATE_UNIT_MM * PX_PER_MM)


@dataclass(frozen=True, slots=True)
class _Body:
    """The body's dimensions in mm. `bumper`, `waist` and `roof` are heights above the road."""

    half_width: float
    bumper: float
    waist: float
    roof: float
    roof_half_width: float


class _Canvas:
    """An image and its opacity. Each polygon or line is drawn twice, mirrored about the centerline."""

    def __init__(self) -> None:
        width_px, height_px = (round(mm * PX_PER_MM) for mm in CANVAS_MM)
        self.image: BgrImage = np.zeros((height_px, width_px, 3), np.uint8)
        self.opacity: UInt8Array = np.zeros((height_px, width_px), np.uint8)

    def to_pixels(self, points: ArrayLike) -> list[tuple[int, int]]:
        points_px = (
            np.asarray(points) * (1, -1) + (CANVAS_MM[0] / 2, CANVAS_MM[1] - SHADOW_MARGIN_MM)
        ) * PX_PER_MM
        return [(round(x), round(y)) for x, y in points_px]

    def fill(
        self, points: ArrayLike, color: Color, radius: float = 12, outline_color: Color | None = None
    ) -> None:
        for x_sign in (1, -1):
            outline = np.array(self.to_pixels(_round_corners(np.asarray(points) * (x_sign, 1), radius)))
            cv2.fillPoly(self.image, [outline], color, cv2.LINE_AA)
            cv2.fillPoly(self.opacity, [outline], (255,), cv2.LINE_AA)
            if outline_color:
                cv2.polylines(self.image, [outline], True, outline_color, 3, cv2.LINE_AA)

    def stroke(self, points: ArrayLike, color: Color, width_mm: float = 8) -> None:
        for x_sign in (1, -1):
            line = np.array(self.to_pixels(np.asarray(points) * (x_sign, 1)))
            cv2.polylines(self.image, [line], False, color, round(width_mm * PX_PER_MM), cv2.LINE_AA)

    def apply_shading(self) -> None:
        height_px, width_px = self.opacity.shape
        light = np.outer(np.linspace(1.2, 0.75, height_px), 1 - 0.3 * np.linspace(-1, 1, width_px) ** 4)
        self.image = (self.image * light[..., None]).clip(0, 255).astype(np.uint8)


def _round_corners(corners: ArrayLike, radius: float) -> ArrayLike:
    """Replace each corner with a quadratic Bézier curve."""
    points = np.asarray(corners, float)
    t = np.linspace(0, 1, 7)[:, None, None]
    ends = []
    for shift in (1, -1):
        edge = np.roll(points, shift, axis=0) - points
        ends.append(points + edge * np.minimum(0.5, radius / np.linalg.norm(edge, axis=1, keepdims=True)))
    curves = (1 - t) ** 2 * ends[0] + 2 * t * (1 - t) * points + t**2 * ends[1]
    return np.asarray(curves.transpose(1, 0, 2).reshape(-1, 2))


def _build_rectangle(x0: float, y0: float, x1: float, y1: float) -> ArrayLike:
    return [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]


def _mirror_outline(*right_half: tuple[float, float]) -> ArrayLike:
    return [*right_half, *((-x, y) for x, y in reversed(right_half))]


def _scale_color(color: Color, gain: float) -> Color:
    blue, green, red = (min(255.0, channel * gain) for channel in color)
    return blue, green, red


def _draw_shell(canvas: _Canvas, body: _Body, paint: Color, design_rng: np.random.Generator) -> None:
    half_width = body.half_width
    waist = body.waist
    sill = design_rng.uniform(260, 340)
    canvas.fill(_mirror_outline((half_width + 60, -40), (half_width - 40, sill + 50)), (30, 30, 32), 80)
    canvas.opacity = np.asarray(cv2.blur(canvas.opacity, (25, 25)), np.uint8)
    canvas.fill(_build_rectangle(half_width - 250, 0, half_width - 30, 450), RUBBER_COLOR, 50)
    canvas.fill(
        _build_rectangle(half_width - 90, waist + 20, half_width + 90, waist + 130),
        _scale_color(paint, 0.6),
        45,
    )
    flank = (
        (half_width, sill),
        (half_width + 10, body.bumper),
        (half_width - 40, waist),
        (body.roof_half_width, body.roof),
    )
    canvas.fill(_mirror_outline(*flank), paint, 130)
    glass = (
        (half_width - design_rng.uniform(130, 230), waist + 50),
        (body.roof_half_width - 60, body.roof - 80),
    )
    canvas.fill(_mirror_outline(*glass), (72, 62, 54), design_rng.uniform(40, 170), RUBBER_COLOR)
    canvas.fill(_build_rectangle(190, waist + 70, 400, waist + 210), (48, 42, 38), 60)
    bumper = _scale_color(paint, 0.85) if design_rng.random() < 0.6 else (58, 56, 56)
    canvas.fill(
        _mirror_outline((half_width - 10, sill), (half_width + 20, body.bumper)),
        bumper,
        60,
        _scale_color(paint, 0.3),
    )
    strip = body.bumper - design_rng.uniform(40, 150)
    canvas.stroke(
        [(0, strip), (half_width - design_rng.uniform(20, 250), strip)],
        RUBBER_COLOR,
        design_rng.uniform(12, 50),
    )
    skirt = design_rng.uniform(300, 700)
    canvas.fill(
        _mirror_outline(
            (skirt, sill), (skirt - design_rng.uniform(0, 120), sill + design_rng.uniform(40, 100))
        ),
        RUBBER_COLOR,
    )


def _draw_tailgate(
    canvas: _Canvas, body: _Body, paint: Color, plate_height: float, design_rng: np.random.Generator
) -> None:
    seam_color = _scale_color(paint, 0.3)
    bottom_y = body.bumper + 20
    bottom_half_width = design_rng.uniform(380, 620)
    bend_point = (
        bottom_half_width + design_rng.uniform(0, 110),
        design_rng.uniform(bottom_y + 60, body.waist - 120),
    )
    canvas.stroke(
        [
            (0, bottom_y),
            (bottom_half_width, bottom_y),
            bend_point,
            (body.half_width - design_rng.uniform(110, 260), body.waist + 20),
        ],
        seam_color,
    )
    recess = [
        (design_rng.uniform(285, 400), plate_height + rise) for rise in (-80, design_rng.uniform(75, 115))
    ]
    canvas.fill(_mirror_outline(*recess), _scale_color(paint, 0.62), design_rng.uniform(10, 80))
    crease = body.waist - design_rng.uniform(0, 70)
    canvas.stroke(
        [(0, crease + design_rng.uniform(-35, 35)), (300, crease), (620, crease - 15)], seam_color, 10
    )
    badge_y = max(plate_height + 160, body.waist - design_rng.uniform(90, 170))
    badge_half_width = design_rng.uniform(30, 65)
    canvas.fill(
        _build_rectangle(-badge_half_width, badge_y - 32, badge_half_width, badge_y + 32),
        (215, 215, 215),
        design_rng.uniform(5, 60),
        RUBBER_COLOR,
    )


def _draw_lights(canvas: _Canvas, body: _Body, design_rng: np.random.Generator) -> None:
    width = design_rng.uniform(150, 430)
    height = min(design_rng.uniform(42_000, 75_000) / width, 380)
    outer_x = body.half_width - 25
    bottom_y = body.bumper + design_rng.uniform(30, max(40, body.waist - body.bumper - height))
    outline = np.array(_build_rectangle(outer_x - width, bottom_y, outer_x, bottom_y + height))
    outline += design_rng.uniform(-1, 1, (4, 2)) * [(70, 45), (5, 15), (20, 40), (70, 45)]
    canvas.fill(outline, (35, 28, 165), design_rng.uniform(15, 110), RUBBER_COLOR)
    for lens in ((40, 135, 230), (205, 205, 210)):
        corner = design_rng.uniform(0.1, 0.55, 2)
        u, v = np.array(_build_rectangle(*corner, *(corner + design_rng.uniform(0.2, 0.4, 2)))).T[..., None]
        below = outline[0] * (1 - u) + outline[1] * u
        above = outline[3] * (1 - u) + outline[2] * u
        canvas.fill(below * (1 - v) + above * v, lens, design_rng.uniform(5, 50))


def _draw_plate(canvas: _Canvas, height: float, instance_rng: np.random.Generator) -> None:
    half_width = PLATE_MM[0] / 2
    half_height = PLATE_MM[1] / 2
    canvas.fill(
        _build_rectangle(-half_width, height - half_height, half_width, height + half_height),
        (232, 235, 235),
        10,
        RUBBER_COLOR,
    )
    (x0, y0), (x1, y1) = canvas.to_pixels(
        [(-half_width + 10, height + half_height - 8), (-half_width + 45, height - half_height + 8)]
    )
    canvas.image[y0:y1, x0:x1] = (150, 70, 20)
    letters = "".join(instance_rng.choice(list("ABCDEFHKLNPRSTUVXZ"), 4))
    text = np.zeros((80, 480), np.uint8)
    number = f"{letters[:2]} {instance_rng.integers(100, 1000)} {letters[2:]}"
    cv2.putText(text, number, (5, 60), cv2.FONT_HERSHEY_SIMPLEX, 1.8, (255,), 4, cv2.LINE_AA)
    left, top, width_px, height_px = cv2.boundingRect(text)
    (x0, y0), (x1, y1) = canvas.to_pixels([(-half_width + 60, height + 38), (half_width - 20, height - 38)])
    resized_text = cv2.resize(
        text[top : top + height_px, left : left + width_px], (x1 - x0, y1 - y0), None, 0, 0, cv2.INTER_AREA
    )
    canvas.image[y0:y1, x0:x1] = canvas.image[y0:y1, x0:x1] * (1 - resized_text[..., None] / 280)
