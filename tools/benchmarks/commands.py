"""Time the gallery commands, each in a new process and on all cores.

    python -m tools.benchmarks.commands DATA [--large 1000]

DATA holds rear-eu/ and rear-eu-strangers/. The large gallery is built from perturbed copies of their photos.
"""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click
import pillow_heif
from PIL import Image

from edgerecog.gallery import open_gallery
from edgerecog.imaging.photo_files import find_photos
from tools.benchmarks.photo_copies import list_originals, write_perturbed_copies
from tools.benchmarks.releases import CHECKOUT
from tools.evaluation.datasets import print_table

PHONE_SIZE = (8000, 6000)


def time_command(title: str, *arguments: object, repeats: int) -> tuple[str, ...]:
    """Run a command `repeats` times, and return the table row of the run with the least CPU time."""
    cost = min((CHECKOUT.run_command(*arguments) for _ in range(repeats)), key=lambda cost: cost.cpu_s)
    return title, f"{cost.cpu_s:.2f}", f"{cost.wall_s:.2f}", f"{cost.peak_mb:.0f}"


def write_phone_photos(original: Path, directory: Path, size: tuple[int, int]) -> None:
    """Write `original`, resized to `size`, as phone.jpg and phone.heic."""
    pillow_heif.register_heif_opener()
    pillow_heif.options.GRID_TILE_SIZE = 512  # As phones store them.
    large = Image.open(original).resize(size, Image.Resampling.BILINEAR)
    large.save(directory / "phone.jpg", quality=92)
    large.save(directory / "phone.heic", enc_params={"preset": "ultrafast"})


def time_commands(data: Path, large: int, directory: Path, quick: bool) -> Iterator[tuple[str, ...]]:
    """Yield a table row for each command. The large gallery has `large` entries."""
    measure = partial(time_command, repeats=1 if quick else 3)
    known = data / "rear-eu"
    impostors = data / "rear-eu-strangers"
    small_gallery = directory / "small.gallery"
    large_gallery = directory / "large.gallery"
    photo = find_photos(known)[0]
    originals = list_originals(data)
    # A child's peak memory starts at its parent's, so the large images are written by another process.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_phone_photos, photo, directory, (800, 600) if quick else PHONE_SIZE).result()
    few_photos, many_photos = (
        write_perturbed_copies(data, count, directory / f"{count} photos") for count in (10, large)
    )

    yield measure("`gallery build`, 10 photos", "gallery", "build", few_photos, "-o", small_gallery)
    yield measure("`gallery build`, all of `rear-eu`", "gallery", "build", known, "-o", small_gallery)
    yield measure(
        f"`gallery build`, {large:,} photos", "gallery", "build", many_photos, "-o", large_gallery, repeats=1
    )
    yield measure("`gallery add`, 1 photo to that", "gallery", "add", large_gallery, "--label", "new", photo)
    yield measure("`gallery verify` of that", "gallery", "verify", large_gallery, repeats=1)
    yield measure("`identify`, 1 photo, that gallery", "identify", "--gallery", large_gallery, photo)
    identify = "identify", "--gallery", small_gallery
    yield measure("`identify`, 1 photo, the `rear-eu` gallery", *identify, photo)
    yield measure(f"`identify`, {len(originals)} photos", *identify, *originals)
    for suffix in "jpg", "heic":
        yield measure(f"`identify`, a 48-megapixel .{suffix}", *identify, directory / f"phone.{suffix}")
    yield measure(
        "`evaluate`, `rear-eu` with its impostors", "evaluate", known, "--strangers", impostors, repeats=1
    )
    yield measure("`tune`, `rear-eu`", "tune", known, repeats=1)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--large", default=1000, show_default=True, help="The photos of the large gallery.")
@click.option("--quick", is_flag=True, help="Run each once, with small phone photos, as a smoke test.")
def main(data: Path, large: int, quick: bool) -> None:
    with tempfile.TemporaryDirectory() as name:
        print_table(("Command", "CPU s", "Wall s", "Peak MB"), time_commands(data, large, Path(name), quick))
        path = Path(name, "small.gallery")
        gallery = open_gallery(path)
        match_bytes = gallery.descriptors.nbytes + gallery.histograms.nbytes
        file_bytes = path.stat().st_size
        print(f"Bytes an entry: {match_bytes // len(gallery)} to match, {file_bytes // len(gallery)} in all")


if __name__ == "__main__":
    main()
