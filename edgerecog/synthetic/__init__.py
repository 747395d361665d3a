"""Render synthetic vehicles on a synthetic road, for the demo and the tests."""

from edgerecog.synthetic.scene import (
    FPS,
    AnimatedSprite,
    Pose,
    animate_passage,
    draw_road,
    render_frames,
    render_photo,
    write_clip,
)
from edgerecog.synthetic.vehicles import Sprite, draw_vehicle

__all__ = [
    "FPS",
    "AnimatedSprite",
    "Pose",
    "Sprite",
    "animate_passage",
    "draw_road",
    "draw_vehicle",
    "render_frames",
    "render_photo",
    "write_clip",
]
