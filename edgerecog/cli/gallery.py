"""The `edgerecog gallery` commands."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from edgerecog.cli import options
from edgerecog.cli.options import format_count
from edgerecog.enrollment import builder
from edgerecog.enrollment.audit import Finding, audit_gallery
from edgerecog.gallery import Entry, Gallery, lock_gallery, open_gallery, save_gallery
from edgerecog.gallery.file import require_replaceable
from edgerecog.gallery.overlay import find_label_conflicts, merge_galleries
from edgerecog.imaging.photo_files import find_labeled_photos, find_photos
from edgerecog.kernels.layout import DESCRIPTOR_VERSION
from edgerecog.outputs import check_output_is_not_input
from edgerecog.parallel import parallel_map
from edgerecog.recognition.migration import migrate_gallery
from edgerecog.recognition.templates import decode_thumbnail
from edgerecog.visualization import drawing
from edgerecog.visualization.gallery_sheet import MAX_SHEET_ENTRIES, draw_gallery_sheet

log = logging.getLogger(__name__)

MESSAGE_BY_INFO_FLAG = {
    "cropped": "It was built with --cropped.",
    "tuned": "It holds parameters from 'edgerecog tune'.",
    "needs_refit": "Another release computed its descriptors; 'edgerecog gallery refit' saves new ones.",
}

gallery_argument = click.argument("path", metavar="FILE", type=click.Path(path_type=Path))


def _print_summary(path: Path, contents: Gallery, as_json: bool, findings: Iterable[Finding] = ()) -> None:
    """Log the audit `findings`, and print the entry and label counts of the gallery at `path`."""
    findings = list(findings)
    for finding in findings:
        log.warning("%s: %s", finding.kind, finding.text)
    if as_json:
        options.print_json(
            {
                "file": str(path),
                "entries": len(contents),
                "labels": len(contents.labels),
                "findings": [vars(finding) for finding in findings],
            }
        )
    else:
        entry_count = format_count(len(contents), "entry", "entries")
        label_count = format_count(len(contents.labels), "label")
        click.echo(f"{click.format_filename(path)}: {entry_count} of {label_count}")


def _collect_photos(paths: Sequence[Path], label: str | None) -> dict[str, list[Path]]:
    """Return the photo files in `paths` by label. Without `label`, subdirectory names are the labels."""
    paths_by_label: dict[str, list[Path]] = {}
    for path in paths:
        if label is not None:
            paths_by_label.setdefault(label, []).extend(find_photos(path) if path.is_dir() else [path])
        elif not path.is_dir():
            raise click.UsageError(f"{click.format_filename(path)} needs a --label")
        else:
            for directory_label, photo_paths in find_labeled_photos(path).items():
                paths_by_label.setdefault(directory_label, []).extend(photo_paths)
    return paths_by_label


class GalleryCommandGroup(click.Group):
    """Imports `discover` on demand, so that the other commands do not load the video pipeline."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*self.commands, "discover"])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name != "discover":
            return super().get_command(ctx, cmd_name)
        from edgerecog.cli.discover import discover

        return discover


@click.group(
    cls=GalleryCommandGroup,
    epilog="""\b
Examples:
  edgerecog gallery build photos/ -o cars.gallery
  edgerecog gallery discover recordings/ -o review/
  edgerecog gallery add cars.gallery --label "VW Golf 4" golf.jpg
  edgerecog gallery remove cars.gallery "VW Golf 4"
  edgerecog gallery merge cars.gallery north.gallery -o cars.gallery
  edgerecog gallery sheet cars.gallery -o sheet.png""",
)
def gallery() -> None:
    """Build, edit and check galleries."""


@gallery.command("build")
@click.argument("photos", type=options.DIRECTORY)
@click.option("-o", "--output", type=options.FILE, required=True, help="The gallery file to write.")
@options.cropped
@options.as_json
def build_gallery_file(photos: Path, output: Path, cropped: bool, as_json: bool) -> None:
    """Build a gallery from PHOTOS, in which each subdirectory is a label.

    Unusable photos are reported and skipped. If that leaves a label with no entry, nothing is saved.
    """
    built = builder.build_gallery(photos, output, cropped, options.show_progress)
    _print_summary(output, built, as_json, audit_gallery(built, None, options.show_progress))


@gallery.command("add")
@gallery_argument
@click.argument("photos", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--label", help="The photos' label. Without it, PHOTOS are directories whose subdirectories are labels."
)
@options.cropped
@options.as_json
def add_photos(path: Path, photos: tuple[Path, ...], label: str | None, cropped: bool, as_json: bool) -> None:
    """Add PHOTOS to the gallery FILE."""
    original = open_gallery(path)
    cropped = cropped or original.cropped
    original.require_crop_mode(cropped)
    require_replaceable(path)
    additions = builder.enroll_photos(_collect_photos(photos, label), cropped, options.show_progress)
    updated = builder.add_to_gallery(path, additions)
    added_digests = {entry.digest for entry in additions.entries}
    added_indices = [index for index, entry in enumerate(updated.entries) if entry.digest in added_digests]
    _print_summary(path, updated, as_json, audit_gallery(updated, added_indices, options.show_progress))


@gallery.command("remove")
@gallery_argument
@click.argument("labels", nargs=-1, required=True)
@click.option("--photo", help="Remove only the entries enrolled from a photo with this file name.")
@options.as_json
def remove_labels(path: Path, labels: tuple[str, ...], photo: str | None, as_json: bool) -> None:
    """Remove LABELS from the gallery FILE."""
    updated = builder.update_gallery_file(path, lambda original: original.remove_labels(labels, photo))
    _print_summary(path, updated, as_json)


@gallery.command("rename")
@gallery_argument
@click.argument("old")
@click.argument("new")
@options.as_json
def rename_label(path: Path, old: str, new: str, as_json: bool) -> None:
    """Rename a label. If NEW already exists, the two labels are merged."""
    updated = builder.update_gallery_file(path, lambda original: original.rename_label(old, new))
    _print_summary(path, updated, as_json)


@gallery.command("mark")
@gallery_argument
@click.argument("label")
@options.clear_mark
@options.as_json
def mark_label(path: Path, label: str, clear: bool, as_json: bool) -> None:
    """Mark a label as one particular vehicle, which must then match by lines and color."""

    def set_mark(original: Gallery) -> Gallery:
        original.find_indices([label])  # Raises if the label does not exist.
        return original.mark_label(label, not clear)

    _print_summary(path, builder.update_gallery_file(path, set_mark), as_json)


@gallery.command("merge")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "-o", "--output", type=options.FILE, required=True, help="The file to write; may be one of FILES."
)
@options.as_json
def merge_gallery_files(files: tuple[Path, ...], output: Path, as_json: bool) -> None:
    """Merge galleries, such as the fleet's gallery and what each gate was taught.

    A photo that is in several galleries is stored once, under its label in the last one.
    """
    require_replaceable(output)
    with lock_gallery(output):
        galleries = [migrate_gallery(open_gallery(path)) for path in files]
        save_gallery(merge_galleries(galleries), output)
        merged = open_gallery(output)
    for conflict in find_label_conflicts(galleries):
        log.warning("%s", conflict)
    first_digests = {entry.digest for entry in galleries[0].entries}
    added_indices = [index for index, entry in enumerate(merged.entries) if entry.digest not in first_digests]
    _print_summary(output, merged, as_json, audit_gallery(merged, added_indices, options.show_progress))


@gallery.command("refit")
@gallery_argument
@options.as_json
def migrate_gallery_file(path: Path, as_json: bool) -> None:
    """Save a gallery from another release with this release's descriptors, so that it opens faster."""
    # `update_gallery_file` migrates the gallery before it applies the transform.
    _print_summary(path, builder.update_gallery_file(path, lambda migrated: migrated), as_json)


@gallery.command("info")
@gallery_argument
@options.as_json
def print_info(path: Path, as_json: bool) -> None:
    """List a gallery's labels and their entry counts."""
    contents = open_gallery(path)
    count_by_label = dict(sorted(Counter(entry.label for entry in contents.entries).items()))
    flags = {
        "cropped": contents.cropped,
        "tuned": bool(contents.tuning),
        "needs_refit": contents.descriptor_version != DESCRIPTOR_VERSION,
    }
    if as_json:
        options.print_json(
            {
                "file": str(path),
                "bytes": path.stat().st_size,
                "entries": len(contents),
                "labels": count_by_label,
                **flags,
            }
        )
        return
    _print_summary(path, contents, as_json=False)
    for flag, is_set in flags.items():
        if is_set:
            click.echo(MESSAGE_BY_INFO_FLAG[flag])
    for label, count in count_by_label.items():
        click.echo(f"{count:6}  {label}")


@gallery.command("verify")
@gallery_argument
@options.as_json
def verify_gallery_file(path: Path, as_json: bool) -> None:
    """Check a gallery's checksums, and that each thumbnail and its plate can be decoded."""

    def verify_entry(entry: Entry) -> None:
        decode_thumbnail(entry)  # Not returned, so that the images are not all held in memory.

    contents = open_gallery(path)
    list(parallel_map(verify_entry, contents.entries, "Verifying", options.show_progress))
    _print_summary(path, contents, as_json)


@gallery.command("sheet")
@gallery_argument
@click.option("-o", "--output", type=options.FILE, required=True, help="The PNG file to write.")
@click.option("--label", "labels", multiple=True, help="Draw only this label; may be repeated.")
def save_sheet(path: Path, output: Path, labels: tuple[str, ...]) -> None:
    """Draw each entry's crop beside its segments."""
    check_output_is_not_input(output, [path])
    contents = open_gallery(path)
    selected = contents.select_entries(contents.find_indices(labels)) if labels else contents
    drawing.validate_drawing_output(output, len(selected), MAX_SHEET_ENTRIES)
    drawing.save_png(draw_gallery_sheet(migrate_gallery(selected)), output)
