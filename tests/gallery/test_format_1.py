"""Every release must read this gallery of synthetic photos. Never regenerate it; add one per format."""

import shutil
from dataclasses import replace
from pathlib import Path

from click.testing import CliRunner

from edgerecog import Recognizer, open_gallery
from edgerecog.cli import main
from edgerecog.kernels.layout import DESCRIPTOR_VERSION
from tests.photos import render_photo

FIXTURE_PATH = Path(__file__).with_name("format-1.gallery")


def recognize_test_photos(gallery):
    recognizer = Recognizer(gallery)
    return [recognizer.recognize(render_photo(design, 7)).label for design in (0, 1, 11)]


def test_open_gallery_format_1_reads_every_field():
    gallery = open_gallery(FIXTURE_PATH)
    names = [(entry.label, entry.source) for entry in gallery.entries]
    assert names == [("Alder", "0.jpg"), ("Škoda Birch", "0.jpg"), ("Škoda Birch", "1.jpg")]
    assert gallery.descriptor_version == "fixture"
    assert gallery.tuning == {"w": 70}
    assert gallery.relabels == {"Cedar": None}
    assert all(entry.read_thumbnail()[8:12] == b"WEBP" for entry in gallery.entries)


def test_recognizer_other_descriptor_version_uses_thumbnails_not_match_data():
    gallery = open_gallery(FIXTURE_PATH)
    zeroed = replace(
        gallery, descriptors=0 * gallery.descriptors[:, :7], histograms=0 * gallery.histograms[:, :5]
    )
    assert recognize_test_photos(gallery) == recognize_test_photos(zeroed) == ["Alder", "Škoda Birch", None]


def test_gallery_refit_format_1_updates_version_and_preserves_entries(tmp_path):
    copy_path = shutil.copy(FIXTURE_PATH, tmp_path)
    assert "Another release" in CliRunner().invoke(main, ["gallery", "info", copy_path]).output
    assert CliRunner().invoke(main, ["gallery", "refit", copy_path]).exit_code == 0
    original = open_gallery(FIXTURE_PATH)
    migrated = open_gallery(copy_path)
    assert migrated.descriptor_version == DESCRIPTOR_VERSION
    assert migrated.tuning == original.tuning
    assert migrated.relabels == original.relabels
    for original_entry, migrated_entry in zip(original.entries, migrated.entries, strict=True):
        assert original_entry[:-1] == migrated_entry[:-1]
        assert original_entry.read_thumbnail() == migrated_entry.read_thumbnail()
    assert recognize_test_photos(migrated) == ["Alder", "Škoda Birch", None]
