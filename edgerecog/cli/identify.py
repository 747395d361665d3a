"""The `edgerecog identify` command."""

import logging
from dataclasses import asdict, replace
from pathlib import Path

import click

from edgerecog.arrays import BgrImage
from edgerecog.cli import options
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.errors import PhotoError
from edgerecog.gallery import open_gallery
from edgerecog.imaging.photos import read_photo
from edgerecog.outputs import check_output_is_not_input
from edgerecog.parallel import parallel_map
from edgerecog.recognition.recognizer import ImageResult, Recognizer
from edgerecog.recognition.verdict import Verdict
from edgerecog.visualization import drawing
from edgerecog.visualization.explanation import MAX_EXPLAINED_PHOTOS, draw_empty_explanation, draw_explanation

log = logging.getLogger(__name__)


@click.command(
    epilog="""\b
Examples:
  edgerecog identify --gallery cars.gallery photo.jpg
  edgerecog identify --gallery cars.gallery --json today/*.jpg
  edgerecog identify --gallery cars.gallery --explain why.png photo.jpg"""
)
@click.option(
    "--gallery", "gallery_path", type=click.Path(path_type=Path), required=True, help="The gallery file."
)
@options.cropped
@options.false_accept_rate
@click.option(
    "--explain",
    "explanation_path",
    type=options.FILE,
    help="Draw each photo over its best candidates into this PNG file.",
)
@options.as_json
@click.argument("photos", nargs=-1, required=True, type=click.Path(readable=False))
def identify(
    gallery_path: Path,
    cropped: bool,
    false_accept_rate: float,
    explanation_path: Path | None,
    as_json: bool,
    photos: tuple[str, ...],
) -> None:
    """Identify the nearest vehicle in each photo.

    The exit status is 1 if a photo could not be read.
    """
    recognizer = Recognizer(open_gallery(gallery_path), false_accept_rate)
    if recognizer.gallery.entries and recognizer.gallery.cropped != cropped:
        log.warning(
            "%s was built %s --cropped; use the same setting here for the best accuracy",
            gallery_path,
            "with" if recognizer.gallery.cropped else "without",
        )
    if explanation_path:
        check_output_is_not_input(explanation_path, [gallery_path, *photos])
        drawing.validate_drawing_output(explanation_path, len(photos), MAX_EXPLAINED_PHOTOS)

    def identify_photo(path: str) -> tuple[Verdict | PhotoError, BgrImage | None]:
        try:
            photo = read_photo(path)
        except PhotoError as error:
            return error, None
        result = recognizer.analyze_image(photo.picture, cropped)
        panel = _draw_panel(photo.picture, result, cropped, Path(path).name) if explanation_path else None
        verdict = result.verdict
        return replace(verdict, box=photo.in_file(verdict.box), plate=photo.in_file(verdict.plate)), panel

    panels = []
    has_errors = False
    results = parallel_map(identify_photo, photos, "Identifying")
    for path, (result, panel) in zip(photos, results, strict=True):
        _print_result(path, result, as_json)
        if isinstance(result, PhotoError):
            has_errors = True
        if panel is not None:
            panels.append(panel)
    if explanation_path and panels:
        drawing.save_png(drawing.tile_images(panels), explanation_path)
    if has_errors:
        raise SystemExit(1)


def _draw_panel(image: BgrImage, result: ImageResult, cropped: bool, title: str) -> BgrImage:
    if result.features is None or result.match is None:
        return draw_empty_explanation(result.verdict, title)
    _, features = drawing.redact_features(image, result.features, get_thread_detector(), cropped)
    return draw_explanation(features.hypotheses[result.hypothesis_index], result.match, result.verdict, title)


def _format_verdict(verdict: Verdict) -> str:
    if verdict.outcome == "recognized":
        return f"{verdict.label} ({verdict.confidence:.0%})"
    if verdict.candidates:
        return f"unknown; nearest is {verdict.candidates[0].label} ({verdict.confidence:.0%})"
    return verdict.outcome.replace("_", " ")


def _print_result(path: str, result: Verdict | PhotoError, as_json: bool) -> None:
    if isinstance(result, PhotoError):
        record = {**asdict(Verdict("unknown")), "outcome": "error", "error": str(result)}
        message = f"error: {str(result).removeprefix(f'{path}: ')}"
    else:
        record = asdict(result)
        message = _format_verdict(result)
    if as_json:
        options.print_json({"file": path, **record})
    else:
        click.echo(f"{click.format_filename(path)}: {message}")
