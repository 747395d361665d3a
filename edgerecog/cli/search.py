"""The `edgerecog search` command."""

import logging
from collections.abc import Sequence
from pathlib import Path

import click

from edgerecog.arrays import BgrImage
from edgerecog.capture.video_file import format_position
from edgerecog.cli import footage_options, options
from edgerecog.footage.search import SearchPhoto, SearchResult, load_search_photo, search_vehicles
from edgerecog.footage.sources import find_sources, load_vehicles
from edgerecog.outputs import check_output_is_not_input
from edgerecog.recognition.templates import Template, extract_from_thumbnail
from edgerecog.visualization import drawing

log = logging.getLogger(__name__)

DEFAULT_LIMIT = 20
MAX_LIMIT = 1000
SHEET_COLUMN_COUNT = 4
SCORE_DECIMALS = 4
MAX_CAPTION_LENGTH = 30


@click.command(
    epilog="""\b
Examples:
  edgerecog search --photo golf.jpg recordings/
  edgerecog search --photo golf.jpg --sheet matches.png monday.mp4 tuesday.mp4
  edgerecog search --photo golf.jpg --json ~/.local/state/edgerecog/gate"""
)
@click.argument(
    "paths", metavar="RECORDING...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option("--photo", type=options.FILE, required=True, help="A photo of the rear of the model to find.")
@click.option(
    "--limit",
    type=click.IntRange(1, MAX_LIMIT),
    default=DEFAULT_LIMIT,
    show_default=True,
    help="How many passages to list.",
)
@click.option("--sheet", type=options.FILE, help="Also draw the photo and the passages into this PNG file.")
@options.as_json
@options.config
@footage_options.no_cache
def search(
    paths: tuple[Path, ...],
    photo: Path,
    limit: int,
    sheet: Path | None,
    as_json: bool,
    config: Path | None,
    no_cache: bool,
) -> None:
    """List the passages in recordings by similarity to a photo, best first.

    A RECORDING is a video file, a directory of them, or a gate's state directory.
    """
    scan_options = footage_options.load_scan_options(config, no_cache)
    sources = find_sources(paths, with_photos=False)
    if sheet:
        check_output_is_not_input(sheet, [photo, config, *sources.paths])
        drawing.validate_drawing_output(sheet, limit, MAX_LIMIT)
    search_photo = load_search_photo(photo)

    vehicles, unreadable_count = load_vehicles(sources, scan_options, options.show_progress)
    results = search_vehicles(search_photo, vehicles, limit)
    for result in results:
        _print_result(result, as_json)
    if not results:
        log.warning("no passage found in %s", options.format_count(len(sources.paths), "file"))
    elif len(results) < len(vehicles):
        log.info("these are the best %d of %d passages; see --limit", len(results), len(vehicles))
    if sheet:
        _save_sheet(search_photo, results, sheet)
    if unreadable_count:
        raise click.ClickException(f"{options.format_count(unreadable_count, 'recording')} could not be read")


def _print_result(result: SearchResult, as_json: bool) -> None:
    vehicle = result.vehicle
    if as_json:
        options.print_json(
            {
                "file": vehicle.file,
                "position_s": None if vehicle.position_s is None else round(vehicle.position_s, 3),
                "time": vehicle.time,
                "score": round(result.score, SCORE_DECIMALS),
                "id": vehicle.passage_id,
            }
        )
        return
    location = vehicle.passage_id if vehicle.position_s is None else format_position(vehicle.position_s)
    click.echo(f"{result.score:6.3f}  {vehicle.time}  {click.format_filename(vehicle.file)}  {location}")


def _save_sheet(photo: SearchPhoto, results: Sequence[SearchResult], output_path: Path) -> None:
    def draw_cell(template: Template, title: str, subtitle: str) -> BgrImage:
        image = drawing.draw_crop(extract_from_thumbnail(template.entry).crop)
        return drawing.add_caption(drawing.add_caption(image, subtitle), title)

    cells = [draw_cell(photo.template, "photo", photo.template.entry.source)]
    for rank, result in enumerate(results, 1):
        template = result.vehicle.template
        title = f"#{rank}  score {result.score:.3f}"
        cells.append(draw_cell(template, title, template.entry.source[-MAX_CAPTION_LENGTH:]))
    drawing.save_png(drawing.tile_images(cells, SHEET_COLUMN_COUNT), output_path)
