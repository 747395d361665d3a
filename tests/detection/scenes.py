"""Synthetic frames for the detection tests."""

from functools import cache

import cv2

from edgerecog import synthetic


@cache
def render_frame(*poses, size=(1280, 720)):
    """Return a read-only road with a vehicle at each pose: x, y and plate scale as fractions of the frame."""
    sprites = [
        synthetic.AnimatedSprite(synthetic.draw_vehicle(design, 1), [synthetic.Pose(0, *pose)])
        for design, pose in enumerate(poses)
    ]
    image = next(synthetic.render_frames(synthetic.draw_road(size), sprites, 0.1))
    image.flags.writeable = False
    return image


def draw_sign(image, center):
    """Return a copy of `image` with a board on a post at `center`, that carries a copy of a plate."""
    x, y = center
    image = image.copy()
    cv2.rectangle(image, (x - 5, y), (x + 5, y + 220), (70, 70, 70), -1)
    cv2.rectangle(image, (x - 103, y - 43), (x + 103, y + 43), (200, 200, 200), -1)
    image[y - 18 : y + 18, x - 78 : x + 78] = render_frame((0.5, 0.6, 0.1))[414:450, 562:718]
    return image
