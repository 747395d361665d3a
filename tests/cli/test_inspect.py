"""The `edgerecog inspect` command."""

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from edgerecog import synthetic
from edgerecog.cli import main


@pytest.fixture
def run_inspect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("car.png", synthetic.render_photo(1, 0))
    cv2.imwrite("road.png", synthetic.draw_road())
    return lambda arguments: CliRunner().invoke(main, ["inspect", *arguments.split()])


@pytest.mark.parametrize("options", ["", "--cropped"])
def test_inspect_vehicle_photo_draws_nine_distinct_panels(run_inspect, options):
    assert run_inspect(f"car.png -o stages.png {options}").exit_code == 0
    rows = np.split(cv2.imread("stages.png", cv2.IMREAD_GRAYSCALE), 3)
    panels = [panel[30:-10, :-10] for row in rows for panel in np.split(row, 3, axis=1)]
    assert min(panel.std() for panel in panels) > 10
    assert len({panel.tobytes() for panel in panels}) == 9


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("road.png -o out.png", "no vehicle found"),
        ("missing.jpg -o out.png", "missing.jpg"),
        ("car.png -o out.jpg", "must end in .png"),
        ("car.png -o missing/out.png", "No such file"),
        ("car.png -o ./car.png", "would replace the input"),
    ],
)
def test_inspect_invalid_arguments_reports_cause_and_writes_nothing(
    run_inspect, tmp_path, arguments, expected_message
):
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run_inspect(arguments)
    assert result.exit_code == 1
    assert expected_message in result.output
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_contents
