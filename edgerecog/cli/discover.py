"""The `edgerecog gallery discover` command."""

import logging
from collections.abc import Sequence
from pathlib import Path

import click

from edgerecog.cli import footage_options, naming_options, options
from edgerecog.cli.options import format_count
from edgerecog.errors import ModelError, PhotoError
from edgerecog.footage.review import STATE_FILE_NAME, ClusterStatus, Review, open_review
from edgerecog.footage.sources import find_sources, load_vehicles
from edgerecog.model_names import load_model_names
from edgerecog.naming.suggestions import NameSuggester, load_encoder
from edgerecog.web.address import parse_address

log = logging.getLogger(__name__)

DEFAULT_REVIEW_ADDRESS = "127.0.0.1:8081"


@click.command(
    epilog="""\b
Examples:
  edgerecog gallery discover recordings/ photos/ -o review/
  edgerecog gallery discover ~/.local/state/edgerecog/gate -o review/
  edgerecog gallery discover -o review/"""
)
@click.argument("paths", metavar="[SOURCE]...", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    required=True,
    help="The directory for the review and its gallery.",
)
@naming_options.model
@naming_options.names
@click.option("--no-naming", is_flag=True, help="Suggest no names, even if the extra 'naming' is installed.")
@click.option(
    "--web",
    metavar="IP:PORT",
    default=DEFAULT_REVIEW_ADDRESS,
    show_default=True,
    help="Where the review page is served.",
)
@click.option("--no-review", is_flag=True, help="List the clusters and exit, without serving the page.")
@click.option("--json", "as_json", is_flag=True, help="As --no-review, in JSON Lines.")
@options.config
@footage_options.no_cache
def discover(
    paths: tuple[Path, ...],
    output: Path,
    model: str | None,
    name_files: tuple[Path, ...],
    no_naming: bool,
    web: str,
    no_review: bool,
    as_json: bool,
    config: Path | None,
    no_cache: bool,
) -> None:
    """Cluster unlabeled vehicles by model, and confirm their names in a browser to build a gallery.

    A SOURCE is a photo, a recording, a directory of them, or a gate's state directory.
    Without a SOURCE, the review in DIR is resumed.
    """
    if not paths and not (output / STATE_FILE_NAME).exists():
        raise click.UsageError(f"{click.format_filename(output)} has no review to resume; give a SOURCE")
    address = parse_address(web)
    names = load_model_names(name_files)
    scan_options = footage_options.load_scan_options(config, no_cache)
    sources = find_sources(paths, with_photos=True)

    with open_review(output) as review:
        needs_suggester = not no_naming and (paths or review.list_unnamed_clusters())
        suggester = _load_suggester(model, names) if needs_suggester else None
        vehicles, _ = load_vehicles(sources, scan_options, options.show_progress)
        embed_entries = suggester.embed_entries if suggester else None
        review.add_vehicles([vehicle.template for vehicle in vehicles], embed_entries, options.show_progress)
        if not review.list_clusters():
            raise PhotoError(f"no vehicle found in {format_count(len(sources.paths), 'file')}")
        if suggester:
            review.add_suggestions(suggester.suggest_names, options.show_progress)
        if no_review or as_json:
            for status in review.list_clusters():
                _print_cluster(review, status, as_json)
            return

        from edgerecog.web.review_server import serve_review

        if not address.ip.is_loopback:
            log.warning("%s is not encrypted; on an untrusted network, use SSH or a TLS proxy", web)
        serve_review(review, names, address, _print_link)
        _print_summary(review)


def _load_suggester(model: str | None, names: Sequence[str]) -> NameSuggester | None:
    """Return None if the default model cannot be loaded. For an explicit `model`, that is an error."""
    try:
        return NameSuggester(load_encoder(model), names, options.show_progress)
    except ModelError as error:
        if model:
            raise
        log.warning("%s; continuing without suggestions", error)
        return None


def _print_link(link: str) -> None:
    log.info("review the clusters at this link, then press Ctrl-C; each confirmation is saved at once")
    click.echo(link)


def _print_cluster(review: Review, status: ClusterStatus, as_json: bool) -> None:
    cluster = status.cluster
    if as_json:
        options.print_json(
            {
                "cluster": cluster.id,
                "members": [review.get_entry(member).source for member in cluster.members],
                "suggestions": cluster.suggestions,
                "label": status.label,
                "skipped": cluster.skipped,
            }
        )
        return
    state = status.label or ("skipped" if cluster.skipped else "unconfirmed")
    suggestions = "" if status.label else ", ".join(cluster.suggestions)
    vehicle_count = format_count(len(cluster.members), "vehicle")
    click.echo(f"{cluster.id:4}  {vehicle_count:>14}  {state}  {suggestions}".rstrip())


def _print_summary(review: Review) -> None:
    gallery = review.load_gallery()
    if gallery.entries:
        entry_count = format_count(len(gallery), "entry", "entries")
        label_count = format_count(len(gallery.labels), "label")
        click.echo(f"{click.format_filename(review.gallery_path)}: {entry_count} of {label_count}")
    pending_count = sum(not (status.label or status.cluster.skipped) for status in review.list_clusters())
    if pending_count:
        log.info(
            "%s unconfirmed; resume with 'edgerecog gallery discover -o %s'",
            format_count(pending_count, "cluster"),
            review.directory,
        )
