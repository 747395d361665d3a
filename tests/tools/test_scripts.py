"""Smoke tests that run each script in tools/ from its command line, on a small subset of the real data."""

import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.markers import needs_mosquitto, needs_rtsp
from tools.evaluation import datasets

ROOT = Path(__file__).parents[2]
LABEL_COUNT = 4
PHOTOS_PER_LABEL = 3

# The arguments of each script, and a pattern that its output must contain.
DATA_SCRIPTS = {
    "benchmarks.baseline": (
        "{data} --baseline {python} --photos 4 --passes 1",
        r"`gallery verify` of that \| \d",
    ),
    "benchmarks.commands": ("{data} --large 10 --quick", r"`tune`, `rear-eu` \| \d"),
    "benchmarks.recognition": (
        "{data} --peers --entries 10 --passes 1 --baseline {python}",
        r"RootSIFT \| \d",
    ),
    "evaluation.ablation": ("{data}", r"\| \d+\.\d \|"),
    "evaluation.accuracy": ("{data} --sets rear-us", r"rear-us.* \| \d"),
    "evaluation.baselines.accuracy": ("{data} --sets rear-eu --peers RootSIFT", r"ratio test \| \d"),
    "evaluation.detection": ("{data}", r"primary plate is a labeled one in \d"),
    "evaluation.enrollment": ("{data}", r"Unchanged \(\d+\) \| \d"),
    "evaluation.geometry": ("{data} --every 100", r"location: \d of 1 "),
    "evaluation.lhd_baseline": ("{data}", r"\| bumper \| \d"),
    "evaluation.open_set": ("{data} --sets front-gate --count 1", r"front-gate.* \| \d"),
    "evaluation.plateless": ("{data}", r"top-1 \d"),
    "evaluation.plateless_passages": ("{data} --half all --count 1", r"\| all \| \d"),
    "evaluation.prefilters": ("{data} --half held-out", r"line by line \| \d"),
    "evaluation.robustness": ("{data} --only Gray", r"\| Gray \| \d"),
}
# The arguments of each fitting script, and the section of parameters.json that it prints.
FITTING_SCRIPTS = {
    "training.anneal_baseline": ("{data}", "baseline_settings"),
    "training.anneal_defaults": ("{data}", "tuning"),
    "training.build_cohort": ("{data}/locator-train", "model_sha256"),
    "training.calibrate": ("{data}", "calibrations"),
    "training.fit_detector_coefficients": ("{data}", "detector_coefficients"),
    "training.record_models": ("", "model_sha256"),
}
RUN_WITH_MODELS_DIRECTORY = """
import pathlib, runpy, sys
from tools.training import parameter_file
parameter_file.MODELS_DIRECTORY = pathlib.Path(sys.argv.pop(1))
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def run_python(*arguments):
    result = subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_script(name, *arguments):
    return run_python("-m", f"tools.{name}", *arguments)


def link_files(files, directory):
    directory.mkdir(parents=True)
    for file in files:
        (directory / file.name).symlink_to(file)


def copy_csv_rows(source, destination, stride):
    """Copy every `stride`th row of a CSV file, and return those rows."""
    with source.open() as file:
        rows = list(csv.DictReader(file))[::stride]
    with destination.open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return rows


@pytest.fixture(scope="module")
def small_data(data, tmp_path_factory):
    """A data directory with a few photos of each set."""
    directory = tmp_path_factory.mktemp("data")
    for name in datasets.DATASET_NAMES:
        label_count = 6 if name == "rear-eu" else LABEL_COUNT  # `tune` needs six labels.
        for label, files in list(datasets.list_photos(data, name).items())[:label_count]:
            link_files(files[:PHOTOS_PER_LABEL], directory / name / label)
    link_files(datasets.list_impostor_photos(data)[:8], directory / "rear-eu-strangers")
    link_files((data / "gate-scenes").glob("*.jpg"), directory / "gate-scenes")
    copy_csv_rows(data / "gate-scenes/plates.csv", directory / "gate-scenes/plates.csv", 20)
    link_files([data / "gate-video/rear-ramp-motorcycle.mp4"], directory / "gate-video")
    header, *rows = (data / "gate-video/passages.csv").read_text().splitlines(keepends=True)
    clip_rows = [row for row in rows if row.startswith("rear-ramp-motorcycle.mp4")]
    (directory / "gate-video/passages.csv").write_text("".join([header, *clip_rows]))
    link_files([data / "locator-train/images"], directory / "locator-train")
    copy_csv_rows(data / "locator-train/labels.csv", directory / "locator-train/labels.csv", 50)
    return directory


@pytest.mark.parametrize("name", DATA_SCRIPTS)
def test_measuring_script_on_small_data_prints_results(small_data, name):
    arguments, pattern = DATA_SCRIPTS[name]
    assert re.search(
        pattern, run_script(name, *arguments.format(data=small_data, python=sys.executable).split())
    )


@pytest.mark.parametrize("name", FITTING_SCRIPTS)
def test_fitting_script_on_small_data_writes_its_section(small_data, tmp_path, name):
    arguments, section = FITTING_SCRIPTS[name]
    models = shutil.copytree(ROOT / "models", tmp_path / "models")
    arguments = arguments.format(data=small_data).split()
    output = run_python("-c", RUN_WITH_MODELS_DIRECTORY, models, f"tools.{name}", *arguments)
    printed = json.loads(output.splitlines()[-1])
    assert json.loads((models / "parameters.json").read_text())[section] == printed[section]


def test_figure_scripts_write_every_image_in_docs(tmp_path):
    run_script("doc_figures.demo_figure", tmp_path / "demo.webp")
    run_script("doc_figures.method_figures", tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in ROOT.glob("docs/*.webp")}


@needs_rtsp
def test_daemon_benchmark_in_quick_mode_prints_every_result():
    assert len(re.findall(r"^[a-z].*: \w*\s?\d", run_script("benchmarks.daemon", "--quick"), re.M)) == 5


@needs_rtsp
def test_interfaces_benchmark_in_quick_mode_prints_every_result(small_data):
    assert (
        len(re.findall(r"\| \d[\d.]* \|$", run_script("benchmarks.interfaces", small_data, "--quick"), re.M))
        == 10
    )


def test_reliability_day_counts_every_passage():
    result = json.loads(run_script("reliability", "day", "--count", "1"))
    assert result["events"] == result["passages"] > 0


@needs_mosquitto
def test_fleet_script_with_two_gates_loses_no_event():
    assert '"lost": 0' in run_script("reliability.fleet", "--gates", "2", "--events", "10", "--kills", "1")
