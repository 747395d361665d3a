"""No command's output replaces one of its inputs."""

import shutil
from pathlib import Path

import pytest

from tests.photos import render_photo, save_image


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "identify --gallery cars.gallery --explain car.png car.png",
        "identify --gallery cars.gallery --explain photos/../car.png photos/Alder/0.jpg car.png",
        "identify --gallery cars.gallery --explain symlink.png car.png",
        "identify --gallery cars.gallery --explain car.png symlink.png",
        "identify --gallery cars.gallery --explain hardlink.png car.png",
        "identify --gallery cars.gallery --explain gallery.png car.png",
        "inspect car.png -o hardlink.png",
        "gallery sheet cars.gallery -o gallery.png",
        "evaluate photos --report photo.html",
        "evaluate other --strangers photos --report photo.html",
    ],
)
def test_command_with_input_as_output_is_refused(edgerecog, cars, tmp_path, line):
    save_image(Path("car.png"), render_photo(0, 5))
    shutil.copytree("photos", "other")
    Path("symlink.png").symlink_to("car.png")
    Path("hardlink.png").hardlink_to("car.png")
    Path("gallery.png").symlink_to(cars)
    Path("photo.html").symlink_to("photos/Alder/0.jpg")
    before = read_files(tmp_path)
    assert "would replace the input" in edgerecog(line, 1)
    assert read_files(tmp_path) == before
