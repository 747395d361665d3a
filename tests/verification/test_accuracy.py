"""Color and verification on synthetic paint, and their accuracy on the real photos."""

import sys

import pytest

from tests.verification.samples import GRAY, make_sample
from tools.evaluation import color, verification
from tools.evaluation.datasets import HELD_OUT

PAINTS = {
    "black": (22, 22, 22),
    "white": (245, 245, 245),
    "gray": GRAY,
    "red": (35, 30, 170),
    "blue": (160, 70, 25),
    "green": (60, 130, 40),
    "yellow": (30, 205, 230),
    "orange": (15, 105, 235),
    "brown": (40, 70, 105),
}


@pytest.mark.parametrize("name", PAINTS)
def test_color_synthetic_paint_is_named(name):
    assert make_sample(0, PAINTS[name]).color.name == name


def test_color_monochrome_image_is_null():
    assert make_sample(0, PAINTS["red"], is_monochrome=True).color.name is None


def test_color_rear_modern_keeps_its_documented_accuracy(data):
    expected = color.list_labeled_photos(data, "rear-modern")
    predicted = color.predict_colors(list(expected))
    assert sum(predicted[path] == expected[path] for path in expected) >= 0.725 * len(expected)


def test_verification_front_gate_held_out_half_meets_the_floors(data):
    trials = verification.run_trials(data, "front-gate", HELD_OUT)
    owners = verification.compute_rates(verification.select_trials(trials, is_owner=True))
    swapped = verification.compute_rates(verification.select_trials(trials, is_owner=False))
    assert owners["match"] >= 0.95
    assert owners["mismatch"] <= 0.01
    assert swapped["mismatch"] >= 0.9
    assert swapped["match"] <= 0.015


@pytest.mark.parametrize(("tool", "options"), [(color, []), (verification, ["--sweep"])])
def test_evaluation_tool_with_limit_prints_each_set(data, monkeypatch, capsys, tool, options):
    monkeypatch.setattr(sys, "argv", ["tool", str(data), "--limit", "3", *options])
    tool.main()
    output = capsys.readouterr().out
    assert "| front-gate |" in output
    assert "rear-night" in output
