"""The code of docs/python.md, and a reader written from docs/gallery-format.md alone."""

import io
import re
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import msgpack
from PIL import Image

import edgerecog
from edgerecog.config.defaults import DEFAULT_PUBLISH_ENDPOINT
from edgerecog.gallery import save_gallery
from tests.enrollment.samples import build_synthetic_templates
from tests.photos import render_photo, save_image, save_labeled_photos
from tools.testing.brokers import SimulatedGate
from tools.testing.harness import DEFAULT_TIMEOUT_S, wait_until

PAGE = (Path(__file__).parents[2] / "docs/python.md").read_text()
RECOGNIZE, FROM_RGB, BUILD, LISTEN = re.findall(r"```python\n(.*?)```", PAGE, re.S)


def test_examples_build_and_recognize_print_documented_output(tmp_path, monkeypatch, capsys):
    def run_example(program):
        exec(program, {})
        return capsys.readouterr().out.splitlines()

    monkeypatch.chdir(tmp_path)
    assert run_example(BUILD) == ["not built: photos: No such file or directory"]
    save_labeled_photos(tmp_path / "photos", {"Alder": 0, "Birch": 1})
    assert run_example(BUILD) == ["4 entries of Alder Birch"]
    save_image(tmp_path / "arrival.jpg", render_photo(1, 7))
    verdict, *candidates = run_example(RECOGNIZE)
    assert re.fullmatch(r"recognized Birch \(\d+, \d+, \d+, \d+\)", verdict)
    assert [line.split()[1] for line in candidates] == ["Birch", "Alder"]
    assert run_example(FROM_RGB) == ["Birch"]


def test_subscriber_example_imports_no_opencv(tmp_path_factory):
    with SimulatedGate(tmp_path_factory.mktemp("gate")) as gate:
        gate.add_passages("Alder", None, "Birch")
        wait_until(lambda: len(gate.published_events) == 3)
        program = (
            LISTEN.replace(DEFAULT_PUBLISH_ENDPOINT, gate.endpoint)
            + "import sys; print('cv2' in sys.modules)"
        )
        printed = subprocess.check_output(
            [sys.executable, "-c", program], text=True, timeout=DEFAULT_TIMEOUT_S
        )
    assert printed.splitlines() == ["1 recognized Alder", "2 unknown None", "False"]


def test_public_names_all_appear_on_page():
    assert [name for name in edgerecog.__all__ if getattr(edgerecog, name).__name__ not in PAGE] == []


def test_gallery_file_matches_documented_layout(tmp_path):
    save_gallery(build_synthetic_templates("Alder", 0), tmp_path / "a.gallery")
    file = io.BytesIO((tmp_path / "a.gallery").read_bytes())
    magic, version, checksum, index_bytes, match_bytes, _ = struct.unpack("<8sIIQQQ", file.read(40))
    packed, match = file.read(index_bytes), file.read(match_bytes)
    assert (magic.hex(" "), version, checksum) == ("89 45 52 47 41 4c 0d 0a", 1, zlib.crc32(packed + match))
    index = msgpack.unpackb(packed)
    optional_keys = {"relabels", "hidden_digests", "particular_marks"}
    assert set(index) == {"recipe", "shape_bytes", "histogram_bytes", "tuning", "entries", *optional_keys}
    assert len(match) == 2 * (index["shape_bytes"] + index["histogram_bytes"])
    for seed, (label, source, digest, cropped, corners, size, crc) in enumerate(index["entries"]):
        assert (label, source, len(digest), cropped, len(corners)) == ("Alder", f"{seed}.jpg", 16, False, 8)
        image = Image.open(io.BytesIO(thumbnail := file.read(size)))
        assert (image.format, zlib.crc32(thumbnail)) == ("WEBP", crc) and max(image.size) <= 400
    assert not file.read()
