import numpy as np
import pytest

from edgerecog import synthetic
from edgerecog.imaging.plate_detection import create_virtual_plate
from edgerecog.tracking.appearance import extract_appearance
from edgerecog.tracking.config import TrackerConfig


def render_vehicle(design, x, y, scale_px):
    """Return a synthetic 640×480 image, and the vehicle's true anchor."""
    path = [synthetic.Pose(time_s, x / 640, y / 480, scale_px / 480) for time_s in (0, 1)]
    sprite = synthetic.AnimatedSprite(synthetic.draw_vehicle(design, 1), path)
    image = next(synthetic.render_frames(synthetic.draw_road(), [sprite], 1))
    return image, create_virtual_plate((x, y), np.eye(2) * scale_px, 1.0, (640, 480))


@pytest.mark.parametrize("seed", range(6))
def test_match_body_moved_vehicle_recovers_anchor(seed):
    generator = np.random.default_rng(seed)
    image, anchor = render_vehicle(1, 320, 280, 48)
    x, y = anchor.center + generator.uniform(-40, 40, 2)
    moved_image, expected = render_vehicle(1, x, y, 48 * generator.uniform(0.9, 1.1))
    match = extract_appearance(image, anchor, None).match_body(extract_appearance(moved_image, anchor, None))
    assert match.similarity > TrackerConfig().min_body_similarity
    assert match.move_anchor(anchor).center == pytest.approx(expected.center, abs=5)
    assert match.move_anchor(anchor).scale_px == pytest.approx(expected.scale_px, rel=0.04)


def test_match_body_empty_road_is_dissimilar():
    image, anchor = render_vehicle(1, 320, 280, 48)
    road = extract_appearance(synthetic.draw_road(), anchor, None)
    assert extract_appearance(image, anchor, None).match_body(road).similarity < 0.3


def test_appearance_halved_brightness_is_static():
    image, anchor = render_vehicle(1, 320, 280, 48)
    bright = extract_appearance(image, anchor, anchor)
    dark = extract_appearance(image // 2, anchor, anchor)
    assert bright.is_plate_static(dark)
    assert bright.compute_static_fraction(dark) == 1
