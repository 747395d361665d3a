import shutil
from dataclasses import replace

import pytest

from edgerecog.config.loader import load_settings
from edgerecog.enrollment.gallery_watcher import GalleryWatcher
from edgerecog.errors import GalleryError
from edgerecog.gallery import open_gallery, save_gallery
from edgerecog.service.diagnostics import run_diagnostics
from tools.testing.harness import wait_until


@pytest.fixture
def gallery_path(tmp_path, synthetic_gallery_path):
    return shutil.copy(synthetic_gallery_path, tmp_path / "cars.gallery")


def mark_cropped(gallery_path):
    gallery = open_gallery(gallery_path)
    entries = tuple(entry._replace(cropped=True) for entry in gallery.entries)
    save_gallery(replace(gallery, entries=entries), gallery_path)


def poll_until_error(watcher):
    return wait_until(lambda: watcher.poll() or watcher.error)


def test_reconfigure_invalid_gallery_applies_false_accept_rate(tmp_path, gallery_path):
    watcher = GalleryWatcher(gallery_path, 0.1, tmp_path)
    gallery_path.write_bytes(b"invalid")
    watcher.reconfigure(gallery_path, 0.001)
    poll_until_error(watcher)
    assert (watcher.recognizer.false_accept_rate, watcher.label_count) == (0.001, 4)


def test_gallery_watcher_cropped_gallery_is_refused_at_reload_and_start(tmp_path, gallery_path):
    watcher = GalleryWatcher(gallery_path, 0.01, tmp_path)
    mark_cropped(gallery_path)
    assert "--cropped" in poll_until_error(watcher)
    assert not watcher.recognizer.gallery.cropped
    with pytest.raises(GalleryError, match="--cropped"):
        GalleryWatcher(gallery_path, 0.01, tmp_path)


def test_doctor_cropped_gallery_fails_gallery_check(tmp_path, gallery_path):
    mark_cropped(gallery_path)
    settings = load_settings(None, {"gallery": gallery_path, "state": tmp_path})
    diagnostic = next(
        diagnostic for diagnostic in run_diagnostics(lambda: settings, None) if diagnostic.check == "gallery"
    )
    assert not diagnostic.ok
    assert "--cropped" in diagnostic.detail
