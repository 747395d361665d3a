import subprocess
import sys
from pathlib import Path

import pytest

from tools.testing import arm

CHECKOUT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def checkout():
    return CHECKOUT


@pytest.fixture(scope="session")
def uv():
    def run(*arguments):
        subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)

    return run


@pytest.fixture(scope="session")
def arm_packages(tmp_path_factory):
    return arm.install_packages(tmp_path_factory.mktemp("arm"))
