"""Synthetic visits for the verification tests."""

from functools import cache

import cv2

from edgerecog import synthetic
from edgerecog.verification.sample import extract_sample

GRAY = (150, 148, 146)
GREEN = (60, 130, 40)
START_S = 1_800_000_000.0
DAY_S = 86_400.0


def render_parked_frames(design, color=GRAY, seed=0, duration_s=1):
    """Return frames of a stationary vehicle. `seed` changes its plate and the road."""
    sprite = synthetic.animate_passage(synthetic.draw_vehicle(design, seed, color), -2, wait_s=9)
    return list(synthetic.render_frames(synthetic.draw_road(seed=seed), [sprite], duration_s))


@cache
def render_visit(design, color=GRAY, seed=0, is_monochrome=False):
    image = render_parked_frames(design, color, seed, duration_s=0.1)[0]
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if is_monochrome else image


@cache
def make_sample(design, color=GRAY, seed=0, is_monochrome=False):
    return extract_sample(render_visit(design, color, seed, is_monochrome))


def write_visit(path, design, color=GRAY, seed=0):
    cv2.imwrite(str(path), render_visit(design, color, seed))
    return path
