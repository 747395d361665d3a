"""Fixtures and settings for all tests."""

import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def cache_directory(tmp_path_factory):
    """Keep the cache of refitted galleries out of the user's home directory."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data():
    """The directory of real photos and clips, which is outside the repository."""
    if not DATA.is_dir():
        if os.environ.get("CI") == "true":
            pytest.fail(f"CI requires the real data, but {DATA} does not exist")
        pytest.skip(f"no real data at {DATA}")
    return DATA


@pytest.fixture
def run_directory(tmp_path_factory):
    """A temporary directory whose path is short enough for an ipc socket."""
    return tmp_path_factory.mktemp("run")


@pytest.fixture(scope="session")
def synthetic_gallery_path(tmp_path_factory):
    # Imported here, because the emulated ARM tests load this file without tools/.
    from tools.testing.harness import build_synthetic_gallery

    return build_synthetic_gallery(tmp_path_factory.mktemp("gallery"), range(4))


@pytest.fixture(scope="session")
def two_vehicles(tmp_path_factory):
    """A clip of design 0 and then design 2."""
    from edgerecog import synthetic

    clip = tmp_path_factory.mktemp("clip") / "gate.avi"
    animations = [
        synthetic.animate_passage(synthetic.draw_vehicle(design, seed=10), 0.5 + 1.75 * design)
        for design in (0, 2)
    ]
    synthetic.write_clip(clip, synthetic.render_frames(synthetic.draw_road(), animations, 8))
    return clip


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign each directory's tests to one xdist worker, because they share expensive fixtures."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.parent.name))
