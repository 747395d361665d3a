"""Synthetic vehicles and clips for the pipeline's tests. The test gallery has designs 0 to 3."""

from edgerecog import synthetic

ROAD = synthetic.draw_road()
SILVER = (200, 198, 195)
KNOWN = synthetic.draw_vehicle(design=1, seed=10, color=SILVER)
TWIN = synthetic.draw_vehicle(design=1, seed=11, color=SILVER)  # Only its plate differs from KNOWN's.
OTHER = synthetic.draw_vehicle(design=2, seed=12, color=SILVER)
IMPOSTOR = synthetic.draw_vehicle(design=11, seed=10)


def render_arrival(sprite, duration_s):
    """Yield the frames of a vehicle that enters at 0.5 s, stops at 1.7 s and then waits."""
    return synthetic.render_frames(ROAD, [synthetic.animate_passage(sprite, 0.5, wait_s=100)], duration_s)


def render_standing(sprite, duration_s, background=ROAD, x_offset=0):
    """Yield the frames of a vehicle that is already where `render_arrival` stops it, plus `x_offset`."""
    path = [synthetic.Pose(time_s, 0.5 + x_offset, 0.56, 0.1) for time_s in (0, duration_s)]
    return synthetic.render_frames(background, [synthetic.AnimatedSprite(sprite, path)], duration_s)
