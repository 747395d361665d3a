import json
import logging
import shlex
import shutil

import pytest
from click.testing import CliRunner

from edgerecog import build_gallery
from edgerecog.cli import main
from tests.photos import save_labeled_photos


@pytest.fixture
def edgerecog(tmp_path, monkeypatch, caplog):
    """A function that runs a command line in `tmp_path`, and returns its output, parsed if `--json`."""
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.WARNING)

    def run(line, status=0):
        caplog.clear()
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return list(map(json.loads, result.stdout.splitlines())) if "--json" in line else result.output

    return run


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("built")
    save_labeled_photos(directory / "photos", {"Alder": 0, "Birch": 1, "Škoda <b> & Söhne": 2})
    build_gallery(directory / "photos", directory / "cars.gallery")
    return directory


@pytest.fixture
def cars(built, tmp_path):
    """`tmp_path` holds photos/ of three labels, and their gallery."""
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    return tmp_path / "cars.gallery"
