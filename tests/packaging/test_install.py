"""The last commit, installed as a user would, and run far from the checkout."""

import re
import subprocess
import sys

import pytest


@pytest.fixture(scope="module")
def installed_venv(tmp_path_factory, checkout, uv):
    if not (checkout / ".git").exists():
        pytest.skip("needs a git checkout")
    venv = tmp_path_factory.mktemp("installed")
    uv("venv", "--python", sys.executable, venv)
    lock = checkout / "tools/requirements.lock"
    uv("pip", "install", "--python", venv, "--constraint", lock, f"git+{checkout.as_uri()}")
    return venv


def test_demo_installed_from_git_url_recognizes_each_design(installed_venv, tmp_path):
    printed = subprocess.check_output([installed_venv / "bin/edgerecog", "demo"], cwd=tmp_path, text=True)
    events = re.findall(r"#\d+ +\w+ +(?:recognized +)?(\w+)", printed)
    assert events == ["Cedar", "Alder", "unknown", "Damson", "Birch"]


def test_installation_has_no_build_dependencies_and_loads_every_command(installed_venv, tmp_path):
    names = {path.name for path in installed_venv.glob("lib/python*/site-packages/*")}
    assert "edgerecog" in names
    assert not {"numba", "llvmlite", "scipy", "tools", "tests"} & names
    # The list of commands imports each one.
    assert "tune" in subprocess.check_output(
        [installed_venv / "bin/edgerecog", "--help"], cwd=tmp_path, text=True
    )
