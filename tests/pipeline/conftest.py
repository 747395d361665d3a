import pytest

from edgerecog.gallery import open_gallery
from edgerecog.recognition.recognizer import Recognizer
from tools.testing.harness import build_synthetic_gallery


@pytest.fixture(scope="module")
def recognizer(tmp_path_factory):
    return Recognizer(open_gallery(build_synthetic_gallery(tmp_path_factory.mktemp("gallery"), range(4))))
