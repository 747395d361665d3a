"""The `edgerecog tune` command."""

from dataclasses import asdict, replace
from pathlib import Path

import click

from edgerecog.cli import options
from edgerecog.evaluation import tuning
from edgerecog.evaluation.protocols import read_samples
from edgerecog.gallery import lock_gallery, open_gallery, save_gallery
from edgerecog.gallery.file import require_replaceable
from edgerecog.imaging.photo_files import find_labeled_photos


@click.command(
    epilog="""\b
Examples:
  edgerecog tune photos/
  edgerecog tune photos/ --gallery cars.gallery"""
)
@click.argument("photos", type=options.DIRECTORY)
@click.option(
    "--gallery",
    "gallery_path",
    type=options.FILE,
    help="Store the parameters in this gallery if they outperform the defaults.",
)
@options.cropped
@click.option(
    "--steps",
    type=click.IntRange(10, 100_000),
    default=tuning.DEFAULT_STEPS,
    show_default=True,
    help="Evaluations in each annealing run.",
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="The same seed gives the same result.",
)
@options.as_json
def tune(
    photos: Path, gallery_path: Path | None, cropped: bool, steps: int, seed: int, as_json: bool
) -> None:
    """Tune the matcher's parameters on a site's PHOTOS, where each subdirectory is a label.

    They are stored only if they outperform the defaults on labels held out from the annealing.
    """
    if gallery_path:  # Reject an unusable gallery before the slow annealing starts.
        gallery = open_gallery(gallery_path)
        cropped = cropped or gallery.cropped
        gallery.require_crop_mode(cropped)
        require_replaceable(gallery_path)

    samples = read_samples(find_labeled_photos(photos), (), cropped, options.show_progress)
    tuning_samples = tuning.build_tuning_samples(samples, seed, options.show_progress)
    result = tuning.tune_parameters(tuning_samples, steps, seed, options.show_progress)
    if gallery_path and result.wins:
        with lock_gallery(gallery_path):
            save_gallery(replace(open_gallery(gallery_path), tuning=asdict(result.tuning)), gallery_path)

    if as_json:
        options.print_json({**asdict(result), "stored": bool(gallery_path and result.wins)})
    else:
        _print_result(result, gallery_path)


def _print_result(result: tuning.TuningResult, gallery_path: Path | None) -> None:
    click.echo(", ".join(f"{name} {getattr(result.tuning, name):g}" for name in tuning.BOUNDS))
    click.echo(
        f"accuracy on held-out labels: {result.held_out_tuned:.1%} tuned, "
        f"{result.held_out_default:.1%} with the defaults"
    )
    if not result.wins:
        click.echo("No clear gain, so nothing was stored.")
    elif gallery_path:
        click.echo(f"Stored in {gallery_path}.")
    else:
        click.echo("The tuned parameters are better; add --gallery FILE to store them.")
