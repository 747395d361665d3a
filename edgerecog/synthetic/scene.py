"""Composite moving sprites over a background, and render them as photos or video frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edgerecog.arrays import BgrImage
from edgerecog.synthetic.vehicles import Sprite, draw_vehicle

DEFAULT_SIZE = (640, 480)
FPS = 10
NOISE_LEVELS = 6  # Without sensor noise, a static scene would be reported as a frozen camera.
MIN_WARP_SCALE = 0.6  # A sprite is downsampled before a smaller warp, which would alias.


@dataclass(frozen=True, slots=True)
class Pose:
    """A sprite's position at `time_s`.

    `x` and `y` locate its anchor, as fractions of the image's width and height. `scale` is one plate unit
    as a fraction of the height.
    """

    time_s: float
    x: float
    y: float
    scale: float


@dataclass(frozen=True, slots=True)
class AnimatedSprite:
    """A sprite that is visible from the first pose of `path` to the last."""

    sprite: Sprite
    path: Sequence[Pose]

    def get_pose(self, time_s: float) -> Pose | None:
        """Return the linearly interpolated pose at `time_s`, or None outside the path's time span."""
        if not self.path[0].time_s <= time_s <= self.path[-1].time_s:
            return None
        times_s, *coordinates = np.array([(pose.time_s, pose.x, pose.y, pose.scale) for pose in self.path]).T
        return Pose(time_s, *(float(np.interp(time_s, times_s, values)) for values in coordinates))


def animate_passage(sprite: Sprite, start_s: float, wait_s: float = 0.5) -> AnimatedSprite:
    """Animate a vehicle that enters beside the camera, stops and drives away, in `wait_s` + 2.5 s."""
    departure_s = start_s + 1.2 + wait_s
    return AnimatedSprite(
        sprite,
        [
            Pose(start_s, 0.62, 1.45, 0.15),
            Pose(start_s + 0.5, 0.55, 0.8, 0.125),
            Pose(start_s + 1.2, 0.5, 0.56, 0.1),
            Pose(departure_s, 0.5, 0.56, 0.1),
            Pose(departure_s + 0.7, 0.42, 0.3, 0.07),
            Pose(departure_s + 1.3, 0.25, -0.2, 0.04),
        ],
    )


def draw_road(size: tuple[int, int] = DEFAULT_SIZE, seed: int = 0) -> BgrImage:
    """Draw textured asphalt between two grass verges, in an image of `size` (width, height)."""
    rng = np.random.default_rng([seed, 3])
    texture = sum(
        cv2.resize(rng.normal(0, 4, (cell_count, cell_count)), size, interpolation=cv2.INTER_CUBIC)
        for cell_count in (5, 24, 160)
    )
    ground = np.full((size[1], size[0], 3), (112, 110, 108), np.uint8)
    for verge in ([(0, 0), (0.16, 0), (0, 0.7)], [(1, 0), (0.76, 0), (1, 0.8)]):
        outline = (np.array(verge) * size).astype(np.int32)
        cv2.fillPoly(ground, [outline], (62, 108, 78), cv2.LINE_AA)
        cv2.polylines(ground, [outline[1:]], False, (160, 163, 165), size[1] // 60, cv2.LINE_AA)
    return np.asarray((ground + np.asarray(texture)[..., None]).clip(0, 255), np.uint8)


def render_photo(design: int, seed: int) -> BgrImage:
    """Render one vehicle of `design` on a road. `seed` varies its paint, plate, position and size."""
    rng = np.random.default_rng([design, seed, 4])
    image = draw_road(seed=seed)
    pose = Pose(0, rng.uniform(0.43, 0.57), rng.uniform(0.52, 0.62), rng.uniform(0.09, 0.125))
    _composite_sprite(image, draw_vehicle(design, seed), pose)
    return _add_noise(image, _generate_noise(image, rng), rng)


def render_frames(
    background: BgrImage, animations: Sequence[AnimatedSprite], duration_s: float, fps: float = FPS
) -> Iterator[BgrImage]:
    """Yield the frames of a clip, with sensor noise. Later `animations` occlude earlier ones."""
    rng = np.random.default_rng(5)
    noise = _generate_noise(background, rng)
    for index in range(round(duration_s * fps)):
        image = background.copy()
        for animation in animations:
            if pose := animation.get_pose(index / fps):
                _composite_sprite(image, animation.sprite, pose)
        yield _add_noise(image, noise, rng)


def write_clip(path: Path, images: Iterable[BgrImage], fps: float = FPS) -> None:
    """Write `images` as Motion JPEG. `path` must end in .avi or .mkv."""
    writer = None
    for image in images:
        if writer is None:
            size = image.shape[1], image.shape[0]
            writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"MJPG"), fps, size)
        writer.write(image)
    if writer:
        writer.release()


def _composite_sprite(image: BgrImage, sprite: Sprite, pose: Pose) -> None:
    """Alpha-blend `sprite` onto `image` in place."""
    height, width = image.shape[:2]
    scale = pose.scale * height / sprite.scale_px
    top_left = np.array([pose.x * width, pose.y * height]) - np.array(sprite.anchor) * scale
    bottom_right = top_left + np.array(sprite.opacity.shape[::-1]) * scale
    x0, y0 = np.maximum(top_left, 0).astype(int)
    x1, y1 = np.minimum(bottom_right, (width, height)).astype(int)
    if x1 <= x0 or y1 <= y0:
        return

    foreground = sprite.image
    opacity = sprite.opacity
    while scale < MIN_WARP_SCALE:
        foreground = np.asarray(cv2.pyrDown(foreground), np.uint8)
        opacity = np.asarray(cv2.pyrDown(opacity), np.uint8)
        scale *= 2

    warp = np.array([[scale, 0, top_left[0] - x0], [0, scale, top_left[1] - y0]])
    size = int(x1 - x0), int(y1 - y0)
    alpha = cv2.warpAffine(opacity, warp, size).astype(np.float32) / 255
    region = image[y0:y1, x0:x1]
    region[:] = cv2.blendLinear(cv2.warpAffine(foreground, warp, size), region, alpha, 1 - alpha)


def _generate_noise(image: BgrImage, rng: np.random.Generator) -> BgrImage:
    """Return noise of twice the height of `image`, so that each frame can use a different window."""
    return rng.integers(0, NOISE_LEVELS, (2 * len(image), *image.shape[1:]), np.uint8)


def _add_noise(image: BgrImage, noise: BgrImage, rng: np.random.Generator) -> BgrImage:
    """Add a random window of `noise` to `image` in place, and return `image`."""
    top = rng.integers(len(image))
    cv2.add(image, noise[top : top + len(image)], image)
    return image
