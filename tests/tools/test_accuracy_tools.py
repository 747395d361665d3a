"""Smoke tests of the open-set measurement and the calibration, on a few real photos."""

from tools.evaluation import datasets, open_set
from tools.training import calibrate


def test_open_set_tool_with_limit_prints_a_row(data, monkeypatch, capsys):
    arguments = [str(data), "--sets", "rear-night", "--limit", "1", "--count", "1"]
    monkeypatch.setattr("sys.argv", ["open_set", *arguments])
    open_set.main()
    assert "| `rear-night` | " in capsys.readouterr().out


def test_fit_calibration_few_photos_holds_default_rate_in_every_group(data):
    samples = datasets.load_samples(data, "rear-night", slice(0, 8), max_per_label=2)
    trials = open_set.run_open_set_trials(samples, {}, gallery_count=2, include_mated=True)
    groups = calibrate.build_trial_groups("rear-night", trials)
    calibration = calibrate.fit_threshold(groups)
    for group in groups:
        accepted_fraction = (group.compute_excesses(calibration) > 1e-9).mean()
        assert accepted_fraction > 0.5 if group.is_mated else accepted_fraction <= 0.01


def test_model_groups_name_existing_labels(data):
    for name in ("front-gate", "rear-night", "rear-us"):
        assert set() < set(datasets.read_model_groups(name)) <= set(datasets.list_photos(data, name))
