"""Scripted gate scenarios, rendered from any pair of vehicle sprites."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from edgerecog import synthetic
from edgerecog.arrays import BgrImage
from edgerecog.pipeline.lane import Lane
from edgerecog.synthetic import AnimatedSprite, Pose, Sprite, animate_passage

LANE = Lane(((0, 0.24), (1, 0.24), (1, 1), (0, 1)))  # The top of the image is a road behind the gate.
START_S = 0.5
BOTH_AWAY = {0: "away", 1: "away"}

Effect = Callable[[BgrImage, float], BgrImage]


@dataclass(frozen=True, slots=True)
class Scenario:
    """`expected` maps the index in `sprites` of each vehicle that must give an event to its direction."""

    sprites: Sequence[AnimatedSprite]
    expected: Mapping[int, str]
    effect: Effect | None = None
    duration_s: float | None = None

    @property
    def total_duration_s(self) -> float:
        """`duration_s`, or by default until 1.5 s after the last sprite has left."""
        return self.duration_s or max(sprite.path[-1].time_s for sprite in self.sprites) + 1.5

    def render_frames(self, background: BgrImage) -> Iterator[BgrImage]:
        """Yield the images at `synthetic.FPS`."""
        images = synthetic.render_frames(background, self.sprites, self.total_duration_s)
        for index, image in enumerate(images):
            yield self.effect(image, index / synthetic.FPS) if self.effect else image


def draw_pedestrian(seed: int) -> Sprite:
    """Return a person at the vehicles' scale, anchored at the knees."""
    random = np.random.default_rng(seed)
    image = np.zeros((720, 260, 3), np.uint8)
    opacity = np.zeros((720, 260), np.uint8)
    coat_color = random.integers(20, 230, 3).tolist()
    trouser_color = random.integers(20, 90, 3).tolist()
    strokes = [
        ((90, 380), (75, 690), 75, trouser_color),
        ((170, 380), (185, 690), 75, trouser_color),
        ((130, 200), (130, 350), 170, coat_color),
        ((40, 170), (25, 400), 45, coat_color),
        ((220, 170), (235, 400), 45, coat_color),
        ((130, 50), (130, 70), 85, (140, 165, 215)),
    ]
    for start, end, width_px, color in strokes:
        cv2.line(image, start, end, color, width_px)
        cv2.line(opacity, start, end, (255,), width_px)
    return Sprite(image, opacity, (130, 400), 80)


def animate_pedestrian(seed: int, start_s: float, pause_s: float = 0) -> AnimatedSprite:
    """Return a person who crosses the lane, and stops for `pause_s` in front of a waiting vehicle's plate."""
    start_x, end_x = (-0.2, 1.2) if seed % 2 else (1.2, -0.2)
    waypoints = (0, start_x), (1.5, 0.5), (1.5 + pause_s, 0.5), (3 + pause_s, end_x)
    path = [Pose(start_s + offset_s, x, 0.62, 0.125) for offset_s, x in waypoints]
    return AnimatedSprite(draw_pedestrian(seed), path)


def build_short_stop(first: Sprite, _second: Sprite) -> Scenario:
    return Scenario([animate_passage(first, START_S)], {0: "away"})


def build_no_stop(first: Sprite, _second: Sprite) -> Scenario:
    path = [
        Pose(START_S, 0.65, 1.4, 0.15),
        Pose(START_S + 0.7, 0.52, 0.62, 0.105),
        Pose(START_S + 2, 0.3, -0.2, 0.045),
    ]
    return Scenario([AnimatedSprite(first, path)], {0: "away"})


def build_approach(first: Sprite, _second: Sprite) -> Scenario:
    path = animate_passage(first, START_S).path
    end_s = START_S + path[-1].time_s
    reversed_path = [replace(pose, time_s=end_s - pose.time_s) for pose in reversed(path)]
    return Scenario([AnimatedSprite(first, reversed_path)], {0: "toward"})


def build_wait_with_pedestrians(first: Sprite, _second: Sprite, wait_s: float = 14) -> Scenario:
    pedestrians = [
        animate_pedestrian(index, 2 + 10 * index, pause_s=0 if index % 2 else 5)
        for index in range(int(wait_s // 10) + 1)
    ]
    return Scenario([animate_passage(first, START_S, wait_s), *pedestrians], {0: "away"})


def build_ten_minute_wait(first: Sprite, second: Sprite) -> Scenario:
    return build_wait_with_pedestrians(first, second, wait_s=600)


def build_tailgating(first: Sprite, second: Sprite) -> Scenario:
    return Scenario([animate_passage(first, START_S), animate_passage(second, START_S + 1.3)], BOTH_AWAY)


def build_queue(first: Sprite, second: Sprite) -> Scenario:
    """The second vehicle stops so close that it hides the first, which reappears as it drives off."""
    path = [
        Pose(2.5, 0.6, 1.5, 0.15),
        Pose(3.5, 0.53, 0.76, 0.125),
        Pose(7.3, 0.53, 0.76, 0.125),
        Pose(8.3, 0.48, 0.45, 0.09),
        Pose(9.3, 0.25, -0.2, 0.04),
    ]
    return Scenario([animate_passage(first, START_S, wait_s=5), AnimatedSprite(second, path)], BOTH_AWAY)


def build_reversal(first: Sprite, _second: Sprite) -> Scenario:
    inward = animate_passage(first, START_S, wait_s=1.5).path[:4]
    outward = [replace(pose, time_s=2 * inward[-1].time_s - pose.time_s) for pose in reversed(inward[:3])]
    return Scenario([AnimatedSprite(first, [*inward, *outward])], {0: "away"})


def build_wait_at_startup(first: Sprite, _second: Sprite) -> Scenario:
    return Scenario([animate_passage(first, -1.5, wait_s=4.5)], {0: "still"})


def build_parked_vehicle(first: Sprite, second: Sprite) -> Scenario:
    """The parked vehicle gives its only event at startup, and is then hidden by the other."""
    parked = AnimatedSprite(first, [Pose(0, 0.3, 0.33, 0.06), Pose(12, 0.3, 0.33, 0.06)])
    return Scenario([parked, animate_passage(second, 4, wait_s=4)], {0: "still", 1: "away"}, duration_s=12)


def build_background_traffic(first: Sprite, second: Sprite) -> Scenario:
    crossing = AnimatedSprite(second, [Pose(0, -0.3, 0.16, 0.055), Pose(5, 1.3, 0.16, 0.055)])
    return Scenario([crossing, animate_passage(first, 2)], {1: "away"})


def build_wait_in_bad_weather(first: Sprite, _second: Sprite) -> Scenario:
    def apply_weather(image: BgrImage, time_s: float) -> BgrImage:
        return add_rain(switch_to_infrared(vary_illumination(image, time_s), time_s), time_s)

    return Scenario([animate_passage(first, START_S, wait_s=6)], {0: "away"}, apply_weather)


def vary_illumination(image: BgrImage, time_s: float) -> BgrImage:
    """Return `image` under passing clouds, and then headlights that sweep the road."""
    scaled = cv2.convertScaleAbs(image, alpha=(1, 0.55, 1.25)[int(time_s / 1.7) % 3])
    beam = np.zeros((24, 32, 3), np.uint8)
    cv2.circle(beam, (round(time_s * 12) - 50, 15), 6, (110, 130, 140), cv2.FILLED)
    return np.asarray(cv2.add(scaled, cv2.resize(cv2.blur(beam, (5, 5)), image.shape[1::-1])), np.uint8)


def switch_to_infrared(image: BgrImage, time_s: float) -> BgrImage:
    """Return the red channel from 3 s to 6 s. It is dark for 0.3 s, while the camera's filter moves."""
    if not 3 <= time_s < 6:
        return image
    divisor = 8 if time_s < 3.3 else 1
    return np.asarray(cv2.cvtColor(image[..., 2] // divisor, cv2.COLOR_GRAY2BGR), np.uint8)


def add_rain(image: BgrImage, time_s: float) -> BgrImage:
    """Draw rain streaks on `image`, in place, and return it."""
    starts = np.random.default_rng(round(time_s * 1000)).integers((0, 0), image.shape[1::-1], (150, 2))
    streaks = np.stack([starts, starts + np.array([4, 22])], axis=1)
    cv2.polylines(image, list(streaks), False, (205,) * 3, 1, cv2.LINE_AA)
    return image


STARTUP_SCENARIOS = (build_wait_at_startup, build_parked_vehicle)  # These need a new pipeline.
VEHICLE_SCENARIOS = (
    build_short_stop,
    build_no_stop,
    build_approach,
    build_wait_with_pedestrians,
    build_tailgating,
    build_queue,
    build_reversal,
    *STARTUP_SCENARIOS,
    build_background_traffic,
    build_wait_in_bad_weather,
)
EMPTY_SCENARIOS = {
    "illumination": Scenario([], {}, vary_illumination, 8),
    "infrared": Scenario([], {}, switch_to_infrared, 8),
    "rain": Scenario([], {}, add_rain, 8),
    "pedestrians": Scenario([animate_pedestrian(seed, seed, pause_s=seed % 3) for seed in range(5)], {}),
}
