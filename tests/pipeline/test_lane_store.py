import json

import pytest

from edgerecog.config.loader import load_settings
from edgerecog.errors import SettingsError
from edgerecog.pipeline.lane_store import LaneStore, LaneUpdate
from edgerecog.pipeline.polygon import is_self_intersecting

CROSSED_LANE = ((0, 0), (1, 0), (0.2, 1), (0.6, 1))


@pytest.mark.parametrize(
    ("vertices", "expected"),
    [
        (CROSSED_LANE, True),
        (((0, 0), (1, 0), (0.5, 0.5), (0.2, 0.8), (0.8, 0.8), (0.5, 0.5)), True),
        (((0, 0), (1, 0), (1, 1)), False),
        (((0, 0), (1, 0), (1, 0), (1, 1), (0, 1), (0, 0)), False),
        (((0, 0), (0.3, 0), (0.5, 0.5), (0.7, 0), (1, 0), (1, 1), (0, 1)), False),
    ],
)
def test_is_self_intersecting_known_polygon_gives_expected(vertices, expected):
    assert is_self_intersecting(vertices) == expected


def test_lane_store_crossed_lane_is_not_saved(tmp_path):
    with pytest.raises(SettingsError, match="crosses itself"):
        LaneStore(load_settings(None, {"state": tmp_path})).save_lane(LaneUpdate(CROSSED_LANE))
    assert not (tmp_path / "lane.json").exists()


def test_lane_store_stored_crossed_lane_opens_with_warning(tmp_path, caplog):
    (tmp_path / "lane.json").write_text(json.dumps({"lane": CROSSED_LANE}))
    assert LaneStore(load_settings(None, {"state": tmp_path})).lane.corners == CROSSED_LANE
    assert "crosses itself" in caplog.text
