import pytest

from tests.cli.conftest import edgerecog  # noqa: F401 - a fixture.
from tests.photos import render_photo, save_image


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """An empty cache. The user's list of names is hidden too."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return tmp_path / "cache" / "edgerecog"


@pytest.fixture(scope="session")
def unlabeled_photos(tmp_path_factory):
    """Three photos of design 0, two of design 2 and one of design 3, named DESIGN-SEED.jpg."""
    directory = tmp_path_factory.mktemp("unlabeled")
    for design, photo_count in ((0, 3), (2, 2), (3, 1)):
        for seed in range(photo_count):
            save_image(directory / f"{design}-{seed}.jpg", render_photo(design, seed))
    return directory
