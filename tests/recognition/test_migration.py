"""A gallery of another descriptor version is re-extracted once, and its file is left unchanged."""

from dataclasses import replace

import pytest
from numpy.testing import assert_array_equal

from edgerecog import open_gallery
from edgerecog.recognition import migration
from edgerecog.recognition.migration import CACHE_DIRECTORY_NAME, migrate_gallery
from tests.gallery.test_format_1 import FIXTURE_PATH


@pytest.fixture
def gallery():
    return open_gallery(FIXTURE_PATH)


def test_migrate_gallery_second_call_reads_cache(gallery, tmp_path, monkeypatch):
    first = migrate_gallery(gallery, tmp_path)
    monkeypatch.setattr(migration, "recreate_template", lambda _: pytest.fail("re-extracted twice"))
    second = migrate_gallery(open_gallery(FIXTURE_PATH), tmp_path)
    assert_array_equal(second.descriptors, first.descriptors)
    assert_array_equal(second.histograms, first.histograms)
    assert (second.tuning, second.relabels) == (gallery.tuning, gallery.relabels)


def test_migrate_gallery_other_entries_do_not_share_cache(gallery, tmp_path):
    expected = migrate_gallery(gallery, tmp_path).descriptors[::-1]
    assert_array_equal(
        migrate_gallery(replace(gallery, entries=gallery.entries[::-1]), tmp_path).descriptors, expected
    )


@pytest.mark.parametrize(
    "damage", [lambda data: data[:999], lambda data: data[:999] + b"\xa5" * 9 + data[1008:]]
)
def test_migrate_gallery_damaged_cache_extracts_again(gallery, tmp_path, damage):
    expected = migrate_gallery(gallery, tmp_path)
    (path,) = (tmp_path / CACHE_DIRECTORY_NAME).iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert_array_equal(migrate_gallery(gallery, tmp_path).descriptors, expected.descriptors)


def test_migrate_gallery_unwritable_cache_warns_and_succeeds(gallery, tmp_path, caplog):
    (tmp_path / CACHE_DIRECTORY_NAME).touch()
    assert len(migrate_gallery(gallery, tmp_path).descriptors) == len(gallery)
    assert "gallery refit" in caplog.text
