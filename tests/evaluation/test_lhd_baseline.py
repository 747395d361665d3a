"""The LHD paper's matcher, through `edgerecog evaluate --method paper`."""

import json

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from edgerecog import synthetic
from edgerecog.cli import main
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.evaluation.lhd_baseline import REGIONS


def run_evaluate(*arguments):
    result = CliRunner().invoke(main, ["evaluate", "--json", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def get_key_tree(record):
    return {key: get_key_tree(value) for key, value in record.items()} if isinstance(record, dict) else None


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    """Three synthetic models with three photos each, one photo of an empty road, and three impostors."""
    directory = tmp_path_factory.mktemp("baseline")
    for design, name in enumerate(["photos/a", "photos/b", "photos/c", "impostors"]):
        (directory / name).mkdir(parents=True)
        for seed in range(3):
            cv2.imwrite(directory / name / f"{seed}.jpg", synthetic.render_photo(design, seed))
    cv2.imwrite(directory / "photos/a/road.jpg", synthetic.draw_road())
    return directory


@pytest.mark.parametrize("region", REGIONS)
def test_evaluate_paper_method_has_same_keys_and_accepts_every_impostor(dataset_directory, region):
    arguments = dataset_directory / "photos", "--strangers", dataset_directory / "impostors"
    report_path = dataset_directory / "report.html"
    summary = run_evaluate(*arguments, "--method", "paper", "--region", region, "--report", report_path)
    assert get_key_tree(summary) == get_key_tree(run_evaluate(*arguments))
    assert (summary["photos"], summary["no_vehicle"]) == (10, 1)
    assert 0.7 <= summary["leave_one_out"]["top1"] <= 0.9
    assert summary["open_set"]["strangers_accepted"] == 3


@pytest.mark.parametrize("options", [[], ["--method", "paper", "--cropped"]])
def test_evaluate_inapplicable_region_exits_with_usage_error(dataset_directory, options):
    arguments = ["evaluate", str(dataset_directory / "photos"), "--region", "whole", *options]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2
    assert "--region needs" in result.output


@pytest.mark.parametrize("region", REGIONS.values())
def test_region_extract_crop_has_stated_aspect_ratio(region):
    image = cv2.copyMakeBorder(synthetic.render_photo(0, 0), 60, 60, 0, 0, cv2.BORDER_REPLICATE)
    crop = region.extract_crop(image, PlateDetector().detect_primary_plate(image))
    _, _, width, height = cv2.boundingRect(crop.mask)
    expected_ratio = 2 * region.half_width / (region.height_above + region.height_below)
    assert width / height == pytest.approx(expected_ratio, rel=0.02)


def test_evaluate_paper_method_real_rears_reaches_minimum_accuracy(data):
    one_shot = run_evaluate(data / "rear-eu", "--method", "paper")["one_shot"]
    assert one_shot["top1"] >= 0.48
    assert np.all(np.diff([one_shot[f"top{rank}"] for rank in (1, 3, 5)]) > 0)
