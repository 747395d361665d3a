"""Banks of synthetic textures: plates, signs and the text that cameras burn into their frames."""

import string
from collections.abc import Callable
from functools import cache

import cv2
import numpy as np

TEXTURE_HEIGHT_PX = 48
# Aspect ratio, row count and probability of each plate format.
PLATE_FORMATS = (
    (4.7, 1, 0.45),
    (4.2, 1, 0.1),
    (3.0, 1, 0.08),
    (2.0, 1, 0.15),
    (1.65, 2, 0.12),
    (1.35, 2, 0.1),
)
PLATE_CHARACTERS = list(string.ascii_uppercase + string.digits * 3 + "   --")
FONTS = (
    cv2.FONT_HERSHEY_SIMPLEX,
    cv2.FONT_HERSHEY_DUPLEX,
    cv2.FONT_HERSHEY_PLAIN,
    cv2.FONT_HERSHEY_TRIPLEX,
)
BANK_SIZE = 1500

TextureFactory = Callable[[np.random.Generator], np.ndarray]


def render_text(text: str, rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    """Return the float32 coverage of `text`, stretched to `size` (width, height), in a random font."""
    canvas: np.ndarray = np.zeros((100, 60 * len(text) + 20), np.uint8)
    font = FONTS[rng.choice(len(FONTS), p=[0.5, 0.3, 0.1, 0.1])]
    cv2.putText(canvas, text, (4, 70), font, 2, 255, int(rng.integers(2, 6)))
    canvas = cv2.dilate(canvas, np.ones((rng.integers(1, 4),) * 2))
    x, y, width, height = cv2.boundingRect(canvas)
    glyphs = canvas[y : y + height, x : x + width]
    return cv2.resize(glyphs, size, interpolation=cv2.INTER_AREA) / np.float32(255)


def generate_word(rng: np.random.Generator, length: int) -> str:
    word = "".join(rng.choice(list(string.ascii_lowercase + "aeiou" * 2), length))
    return word.upper() if rng.random() < 0.5 else word.capitalize()


def render_registration(rng: np.random.Generator, length: int, size: tuple[int, int]) -> np.ndarray:
    text = rng.choice(list(string.ascii_uppercase)) + "".join(rng.choice(PLATE_CHARACTERS, length - 1))
    return render_text(text, rng, size)


def draw_plate(rng: np.random.Generator) -> np.ndarray:
    """Return the float32 reflectance, from 0 to 1, of a light or dark plate of a random format."""
    aspect, row_count, _ = PLATE_FORMATS[rng.choice(len(PLATE_FORMATS), p=[row[2] for row in PLATE_FORMATS])]
    height = TEXTURE_HEIGHT_PX
    width = int(height * aspect)
    coverage = np.zeros((height, width), np.float32)
    band_width = int(width * 0.085) if aspect > 4 and rng.random() < 0.5 else 0
    coverage[:, :band_width] = rng.uniform(0.4, 0.9)
    text_fraction = rng.uniform(0.4, 0.55) if aspect == 2 else rng.uniform(0.6, 0.78)
    row_height = int(height / row_count * text_fraction)
    for row in range(row_count):
        length = int(rng.integers(6, 10) if row_count == 1 else rng.integers(2, 5) + 2 * row)
        row_width = int((width - band_width) * min(rng.uniform(0.78, 0.94), length * 0.19))
        x = band_width + (width - band_width - row_width) // 2
        y = int(height * (row + 0.5) / row_count - row_height / 2)
        text = render_registration(rng, length, (row_width, row_height))
        coverage[y : y + row_height, x : x + row_width] = text
    if aspect == 2:  # The state's name on a North American plate.
        coverage[3:10, 26:70] = render_registration(rng, 8, (44, 7)) * rng.random()
    if rng.random() < 0.5:
        cv2.rectangle(coverage, (1, 1), (width - 2, height - 2), rng.uniform(0.3, 1))
    is_dark = rng.random() < 0.15
    background = rng.uniform(0.05, 0.3) if is_dark else 1
    foreground = 1 if is_dark else rng.uniform(0.05, 0.5)
    dirt = cv2.resize(rng.random((3, 8), np.float32), (width, height), interpolation=cv2.INTER_CUBIC)
    attenuation = 1 - dirt * 0.6 * rng.random() ** 3
    return np.array((background + (foreground - background) * coverage) * attenuation, np.float32)


def draw_caption(rng: np.random.Generator) -> np.ndarray:
    """Return the float32 coverage of a date, a time, a name, or several of them in one line."""
    separator = rng.choice(["-", "/", "."])
    date_fields = [f"{rng.integers(2005, 2040)}", f"{rng.integers(1, 13):02}", f"{rng.integers(1, 29):02}"]
    date = separator.join(date_fields[:: rng.choice([-1, 1])])
    time = ":".join(f"{rng.integers(limit):02}" for limit in (24, 60, 60))
    name = f"{generate_word(rng, int(rng.integers(3, 9))).capitalize()} {rng.integers(20):02}"
    variants = [f"{date} {time}", f"{date} {generate_word(rng, 3)} {time}", time, name, name]
    text = variants[rng.integers(len(variants))]
    height = int(rng.choice([8, 12, 24, 24]))  # The small ones become bitmap fonts when they are enlarged.
    coverage = render_text(text, rng, (int(height * len(text) * rng.uniform(0.5, 0.85)), height))
    coverage = cv2.resize(coverage, None, fx=24 / height, fy=24 / height, interpolation=cv2.INTER_NEAREST)
    return np.pad(coverage, 4)


def draw_sign(rng: np.random.Generator) -> np.ndarray:
    """Return the float32 reflectance of a board of one to three panels with text, symbols or stripes."""
    panels = []
    line_count = int(rng.integers(1, 5))
    height = 16 * line_count + 8
    for _ in range(rng.choice([1, 1, 2, 3])):
        width = int(rng.integers(40, 110))
        coverage = np.zeros((height, width), np.float32)
        kind = rng.random()
        if kind < 0.12:
            rows, columns = np.indices(coverage.shape)
            coverage[:] = (rows * rng.choice([-1, 0, 1]) + columns) // rng.integers(5, 16) % 2
        elif kind < 0.24:
            cv2.circle(coverage, (width // 2, height // 2), min(width, height) // 3, 1, rng.choice([-1, 3]))
        else:
            for line in range(line_count):
                text_width = int(width * rng.uniform(0.5, 0.9))
                text = render_text(generate_word(rng, max(text_width // 9, 2)), rng, (text_width, 12))
                x = (width - text_width) // 2
                coverage[6 + 16 * line : 18 + 16 * line, x : x + text_width] = text
        if rng.random() < 0.5:
            cv2.rectangle(coverage, (1, 1), (width - 2, height - 2), 1, int(rng.integers(1, 3)))
        background, foreground = rng.permutation([rng.uniform(0, 0.45), rng.uniform(0.6, 1)])
        panels.append(np.array(background + (foreground - background) * coverage, np.float32))
    return np.hstack(panels)


@cache
def get_texture_bank(draw_texture: TextureFactory) -> list[np.ndarray]:
    """Return `BANK_SIZE` seeded results of `draw_plate`, `draw_caption` or `draw_sign`."""
    rng = np.random.default_rng(0)
    return [draw_texture(rng) for _ in range(BANK_SIZE)]


def choose_texture(draw_texture: TextureFactory, rng: np.random.Generator) -> np.ndarray:
    return get_texture_bank(draw_texture)[rng.integers(BANK_SIZE)]
