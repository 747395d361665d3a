"""The `edgerecog tune` command."""

from dataclasses import asdict, replace

import pytest

from edgerecog.evaluation import tuning
from edgerecog.gallery import open_gallery
from edgerecog.recognition.recognizer import Recognizer
from tests.photos import render_photo, save_labeled_photos

TUNE = "tune site --gallery cars.gallery --steps 10 --json"


@pytest.fixture
def site_photos(tmp_path):
    save_labeled_photos(tmp_path / "site", {f"design {design}": design for design in range(6)})


def test_tune_too_few_labels_reports_cause(edgerecog, cars):
    assert "tuning needs 6 labels" in edgerecog("tune photos", 1)


def test_tune_no_gain_leaves_gallery_unchanged(edgerecog, cars, site_photos):
    original_bytes = cars.read_bytes()
    (result,) = edgerecog(TUNE)
    assert result["held_out_default"] == 1  # The defaults make no error on synthetic vehicles.
    assert not result["wins"]
    assert not result["stored"]
    assert cars.read_bytes() == original_bytes
    assert edgerecog(TUNE) == [result]


def test_tune_with_gain_stores_parameters_that_survive_edits(edgerecog, cars, site_photos, monkeypatch):
    tune_parameters = tuning.tune_parameters
    monkeypatch.setattr(tuning, "tune_parameters", lambda *args: replace(tune_parameters(*args), wins=True))
    (result,) = edgerecog(TUNE)
    assert result["stored"]
    edgerecog("gallery add cars.gallery --label Damson 'site/design 3'")
    recognizer = Recognizer(open_gallery(cars))
    assert asdict(recognizer.matcher.tuning) == result["tuning"]
    assert recognizer.recognize(render_photo(1, 7)).label == "Birch"
    assert edgerecog("gallery info cars.gallery --json")[0]["tuned"]
