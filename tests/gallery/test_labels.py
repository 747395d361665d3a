"""Spellings that differ only in case, spacing or Unicode form are one label."""

import json
import shutil
from dataclasses import replace

import cv2
import pytest
from click.testing import CliRunner

from edgerecog import synthetic
from edgerecog.cli import main
from edgerecog.config.paths import OVERLAY_FILE_NAME
from edgerecog.enrollment.overlay_editor import OverlayEditor, summarize_gallery
from edgerecog.gallery import open_gallery, save_gallery
from edgerecog.labels import normalize_label
from edgerecog.recognition.recognizer import Recognizer
from tests.enrollment.samples import build_synthetic_templates, list_labels


def run_cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    "spelling", ["ŠKODA FABIA", " škoda   Fabia", "S\u030ckoda\u00a0Fabia", "\ufeffŠkoda \uff26abia"]
)
def test_normalize_label_equivalent_spelling_gives_same_key(spelling):
    assert normalize_label(spelling) == normalize_label("Škoda Fabia")


def test_normalize_label_other_letter_gives_other_key():
    assert normalize_label("Skoda Fabia") != normalize_label("Škoda Fabia")


def test_open_gallery_two_stored_spellings_match_as_one_label(tmp_path):
    stored = replace(build_synthetic_templates("Opel Kadett", 0))
    # The constructor would unify the spellings, which earlier releases stored apart.
    first, second = stored.entries
    object.__setattr__(stored, "entries", (first, second._replace(label="opel  kadett")))
    save_gallery(stored, tmp_path / "old.gallery")
    assert b"opel  kadett" in (tmp_path / "old.gallery").read_bytes()

    gallery = open_gallery(tmp_path / "old.gallery")
    assert list_labels(gallery) == ["Opel Kadett"] * 2
    assert Recognizer(gallery).recognize(synthetic.render_photo(0, 20)).label == "Opel Kadett"


def test_gallery_commands_any_spelling_selects_the_label(tmp_path):
    photos = tmp_path / "photos"
    for directory, design, seed in [("Alder A", 0, 0), ("alder  a", 0, 1), ("Birch", 1, 0)]:
        (photos / directory).mkdir(parents=True)
        cv2.imwrite(str(photos / directory / f"{seed}.jpg"), synthetic.render_photo(design, seed))
    (photos / "BIRCH").mkdir()
    path = tmp_path / "cars.gallery"
    run_cli("gallery", "build", photos, "-o", path)
    assert list_labels(open_gallery(path)) == ["Alder A", "Alder A", "Birch"]
    shutil.rmtree(photos / "BIRCH")
    # Only a label with two photos is queried, and only the two Alder directories together have two.
    assert json.loads(run_cli("evaluate", photos, "--json"))["labels"] == 1

    cv2.imwrite(str(tmp_path / "new.jpg"), synthetic.render_photo(1, 1))
    run_cli("gallery", "add", path, "--label", "birch", tmp_path / "new.jpg")
    run_cli("gallery", "sheet", path, "--label", "BIRCH", "-o", tmp_path / "sheet.png")
    run_cli("gallery", "rename", path, "alder a", "ALDER A")
    assert list_labels(open_gallery(path)) == ["ALDER A", "ALDER A", "Birch", "Birch"]
    run_cli("gallery", "rename", path, "Alder a", "birch")
    assert list_labels(open_gallery(path)) == ["Birch"] * 4
    run_cli("gallery", "remove", path, "bIrCh", "--photo", "new.jpg")
    assert list_labels(open_gallery(path)) == ["Birch"] * 3


def test_overlay_editor_any_spelling_selects_the_label(tmp_path):
    editor = OverlayEditor(tmp_path, lambda: build_synthetic_templates("Alder", 0))
    editor.enroll("alder", build_synthetic_templates("x", 0, (2,)))
    assert list_labels(editor.load_combined_gallery()) == ["Alder"] * 3
    editor.rename("alder", "ALDER")
    assert list_labels(editor.load_combined_gallery()) == ["ALDER"] * 3
    editor.delete("Alder")
    assert list_labels(editor.load_combined_gallery()) == []
    editor.restore(" aLDER ")
    assert list_labels(editor.load_combined_gallery()) == ["Alder"] * 2


def test_overlay_editor_respelled_base_keeps_relabels_and_counts(tmp_path):
    save_gallery(
        replace(build_synthetic_templates("alder", 0, (2,)), relabels={"birch": None}),
        tmp_path / OVERLAY_FILE_NAME,
    )
    editor = OverlayEditor(
        tmp_path,
        lambda: build_synthetic_templates("Alder", 0).concatenate(build_synthetic_templates("BIRCH", 1)),
    )
    (count,) = summarize_gallery(editor.load_combined_gallery(), editor.load_overlay()).label_counts
    assert (count.label, count.entries, count.taught) == ("Alder", 3, 1)
    editor.rename("ALDER", "Erle")
    assert list_labels(editor.load_combined_gallery()) == ["Erle"] * 3
