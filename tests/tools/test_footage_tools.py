"""Smoke tests of the measurements of `gallery discover` and `search`, on a few real photos."""

from edgerecog.model_names import load_model_names
from tests.markers import needs_ffmpeg
from tools.evaluation import datasets, discovery, search


def test_discovery_tool_with_limit_prints_a_row_for_each_half(data, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["discovery", str(data), "--set", "rear-eu", "--limit", "1"])
    discovery.main()
    assert "| `rear-eu`, held out | 12 of 12 | 12 |" in capsys.readouterr().out


def test_expected_names_cover_every_label_and_are_in_the_list(data):
    name_by_label = discovery.read_expected_names()
    labels = {label for name in discovery.DATASET_NAMES for label in datasets.list_photos(data, name)}
    assert set(name_by_label) == labels
    assert set(name_by_label.values()) <= set(load_model_names())


@needs_ffmpeg
def test_search_tool_with_two_models_ranks_each_right_passage_first(data):
    photos = datasets.list_photos(data, "rear-eu")
    selected = {label: photos[label][:2] for label in ("peugeot_206", "vw_golf4")}
    assert search.measure_recording(selected, seed=0, model_count=2) == (2, [1, 1])
