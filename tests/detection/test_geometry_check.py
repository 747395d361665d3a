import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from edgerecog import synthetic
from edgerecog.capture.frame import Frame
from edgerecog.cli import main
from edgerecog.config.settings import CameraSettings, Settings
from edgerecog.detection.geometry_check import GeometryChecker
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.pipeline.lane import Lane
from edgerecog.web.live_view import LiveView

STANDING = synthetic.animate_passage(synthetic.draw_vehicle(1, seed=10), -2, wait_s=9)
(WIDESCREEN,) = synthetic.render_frames(synthetic.draw_road((854, 480)), [STANDING], 0.1)
SQUEEZED = cv2.resize(WIDESCREEN, (640, 480), interpolation=cv2.INTER_AREA)


def turn_counterclockwise(image, rotation_deg):
    return np.ascontiguousarray(np.rot90(image, rotation_deg // 90))


def get_advice(image, **settings):
    checker = GeometryChecker(get_thread_detector(), CameraSettings(**settings), window_size=1)
    checker.add_image(image)
    return checker.get_rotation_advice(), checker.get_aspect_advice()


@pytest.mark.parametrize("rotation_deg", [90, 180, 270])
def test_rotated_image_gives_the_setting_that_corrects_it(rotation_deg):
    image = turn_counterclockwise(WIDESCREEN, rotation_deg)
    assert f"set rotation = {rotation_deg} in" in get_advice(image)[0]
    assert f"set rotation = {(rotation_deg + 90) % 360} in" in get_advice(image, rotation=90)[0]


def test_correct_or_empty_image_gives_no_advice():
    for image in (WIDESCREEN, synthetic.render_photo(1, 1), synthetic.draw_road()):
        assert get_advice(image) == (None, None)


def test_squeezed_image_names_aspect_ratio_unless_it_is_set():
    assert 'aspect_ratio = "16:9"' in get_advice(SQUEEZED)[1]
    assert "704×576" in get_advice(synthetic.draw_road((704, 576)))[1]
    assert get_advice(SQUEEZED, aspect_ratio="4:3") == (None, None)


@pytest.mark.parametrize(
    ("image", "expected"),
    [(turn_counterclockwise(WIDESCREEN, 90), "rotation = 90"), (SQUEEZED, "aspect_ratio")],
    ids=["sideways", "squeezed"],
)
def test_doctor_and_live_view_name_the_setting(tmp_path, image, expected):
    synthetic.write_clip(tmp_path / "clip.avi", [image] * 3)
    assert expected in CliRunner().invoke(main, ["doctor", "--source", str(tmp_path / "clip.avi")]).output

    live_view = LiveView(Settings())
    assert not live_view.needs_frames
    live_view.request_preview(Lane())
    assert live_view.needs_frames
    live_view.on_frame(Frame(image, 0, 0))
    assert expected in live_view.request_preview(Lane()).warnings[-1]


def test_real_upright_photos_give_no_rotation_advice_and_most_turned_ones_do(data):
    images = [cv2.imread(str(path)) for path in sorted((data / "rear-eu").glob("*/*.jpg"))[::10]]
    assert not any(get_advice(image)[0] for image in images)
    advice = [get_advice(turn_counterclockwise(image, 180))[0] for image in images]
    assert sum("rotation = 180" in (text or "") for text in advice) >= 0.6 * len(images)
