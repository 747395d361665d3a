"""Time passages and gallery commands in this checkout and in commit b077501, which take turns.

python -m tools.benchmarks.baseline DATA [BENCHMARK]... [--photos 10000] [--passes 3]

Run `make baseline` first. tools.benchmarks.recognition compares the time from a photo to its verdict.
"""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from edgerecog import synthetic
from tools.benchmarks.photo_copies import write_perturbed_copies
from tools.benchmarks.releases import BASELINE_PYTHON, CHECKOUT, Release
from tools.evaluation.datasets import print_table
from tools.evaluation.gate_video import read_expected_passages

BENCHMARKS = ("passages", "gallery")
PASSAGE_GALLERY_ENTRIES = 1000

Row = tuple[str, Sequence[float]]


def time_passages(
    releases: Sequence[Release], data: Path, directory: Path, entry_count: int, pass_count: int
) -> Row:
    """Return the CPU time of each daemon's main process on gate-video, for each vehicle.

    That excludes decoding, which is in the capture process. The cost of a run on an empty clip is subtracted.
    """
    photos = write_perturbed_copies(data, entry_count, directory / "passage photos")
    for index, release in enumerate(releases):
        release.run_command("gallery", "build", photos, "-o", directory / f"{index}.gallery")

    def time_clip(clip: Path) -> list[float]:
        times_s: list[list[float]] = [[] for _ in releases]
        for _ in range(pass_count):
            for index, release in enumerate(releases):
                state = tempfile.mkdtemp(dir=directory)
                options = "--gallery", directory / f"{index}.gallery", "--publish", f"ipc://{state}/events"
                times_s[index].append(
                    release.run_command("run", "--source", clip, "--state", state, *options).own_cpu_s
                )
        return list(map(min, times_s))

    empty_clip = directory / "empty.avi"
    synthetic.write_clip(empty_clip, [synthetic.draw_road()])
    start_times_s = time_clip(empty_clip)
    expected = read_expected_passages(data)
    vehicle_count = sum(map(len, expected.values()))
    totals_s = map(sum, zip(*map(time_clip, expected), strict=True))
    return f"Each of {vehicle_count} passages", [
        (total_s - len(expected) * start_s) / vehicle_count
        for total_s, start_s in zip(totals_s, start_times_s, strict=True)
    ]


def time_gallery_commands(
    releases: Sequence[Release], data: Path, directory: Path, count: int
) -> Iterator[Row]:
    """Yield the CPU times to build and to verify a gallery of `count` photos."""
    photos = write_perturbed_copies(data, count, directory / "gallery photos")
    paths = {release: directory / f"large {index}.gallery" for index, release in enumerate(releases)}
    yield (
        f"`gallery build`, {count:,} photos",
        [release.run_command("gallery", "build", photos, "-o", paths[release]).cpu_s for release in releases],
    )
    yield (
        "`gallery verify` of that",
        [release.run_command("gallery", "verify", paths[release]).cpu_s for release in releases],
    )


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", metavar="[BENCHMARK]...", nargs=-1, type=click.Choice(BENCHMARKS))
@click.option("--baseline", type=click.Path(exists=True, path_type=Path), default=BASELINE_PYTHON)
@click.option("--photos", "photo_count", default=10_000, help="The photos of the large gallery.")
@click.option("--passes", "pass_count", default=3, help="Each clip counts with its fastest pass.")
def main(data: Path, names: tuple[str, ...], baseline: Path, photo_count: int, pass_count: int) -> None:
    releases = Release(baseline), CHECKOUT

    def run_benchmarks(directory: Path) -> Iterator[Row]:
        if "passages" in (names or BENCHMARKS):
            yield time_passages(
                releases, data, directory, min(photo_count, PASSAGE_GALLERY_ENTRIES), pass_count
            )
        if "gallery" in (names or BENCHMARKS):
            yield from time_gallery_commands(releases, data, directory, photo_count)

    with tempfile.TemporaryDirectory() as name:
        rows = (
            (title, f"{baseline_s:.2f}", f"{checkout_s:.2f}", f"{baseline_s / checkout_s:.2f}×")
            for title, (baseline_s, checkout_s) in run_benchmarks(Path(name))
        )
        print_table(("CPU seconds", "Baseline", "This checkout", "Speed"), rows)


if __name__ == "__main__":
    main()
