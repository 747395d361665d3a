"""The `edgerecog teach` commands, for on-device enrollment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from typing import Any

import click
import msgspec

from edgerecog.cli import naming_options, options
from edgerecog.config.loader import load_settings
from edgerecog.config.paths import OVERLAY_FILE_NAME, get_state_directory
from edgerecog.enrollment.builder import enroll_photos
from edgerecog.enrollment.overlay_editor import OverlayEditor, summarize_gallery
from edgerecog.enrollment.passage_selection import resolve_passages
from edgerecog.enrollment.passage_store import (
    MAX_RECENT_PASSAGES,
    PassageRecord,
    PassageStore,
    list_pending_clusters,
)
from edgerecog.errors import StateError
from edgerecog.gallery import Gallery, open_gallery, save_gallery
from edgerecog.imaging.photo_files import find_photos
from edgerecog.model_names import load_model_names
from edgerecog.naming.suggestions import NameSuggester, load_encoder
from edgerecog.outputs import check_output_is_not_input
from edgerecog.recognition.migration import migrate_gallery
from edgerecog.recognition.templates import extract_from_thumbnail
from edgerecog.visualization import drawing
from edgerecog.visualization.gallery_sheet import MAX_SHEET_ENTRIES

SHEET_COLUMN_COUNT = 4


@dataclass(frozen=True)
class EnrollmentContext:
    """One gate's state, whether or not its daemon is running. No output may replace `input_paths`."""

    editor: OverlayEditor
    store: PassageStore
    input_paths: tuple[Path | None, ...]

    def list_clusters(self) -> dict[int, list[PassageRecord]]:
        """Return the unknown passages that are not enrolled yet, by cluster ID."""
        records = self.store.list_passages()
        enrolled_digests = {entry.digest for entry in self.editor.load_overlay().entries}
        return list_pending_clusters(records, enrolled_digests)

    def select_passages(self, references: Sequence[int | str], cluster_ids: Sequence[int]) -> list[str]:
        """Return the distinct passage IDs for `references`, each a `seq` or an ID, and for `cluster_ids`."""
        if not references and not cluster_ids:
            raise click.UsageError(
                "give the SEQ or ID of a passage, or a --group; 'edgerecog teach list' shows them"
            )
        passage_ids = resolve_passages(self.store, references)
        clusters = self.list_clusters()
        for cluster_id in cluster_ids:
            if cluster_id not in clusters:
                raise StateError(
                    f"group {cluster_id} is not in {self.store.path}; 'edgerecog teach list' shows the groups"
                )
            passage_ids += [record.event.id for record in clusters[cluster_id]]
        return list(dict.fromkeys(passage_ids))


def parse_passage_reference(text: str) -> int | str:
    """Return a `seq`, typed as `2` or `#2`, as an int, and anything else as a passage ID."""
    reference = text.strip().removeprefix("#")
    return int(reference) if reference.isdecimal() else reference.lower()


def pass_enrollment_context(command: Callable[..., None]) -> Callable[..., None]:
    """Add --config, --state and --gallery to `command`, and pass it an `EnrollmentContext` in their place."""

    @options.config
    @options.state
    @click.option("--gallery", type=options.FILE, help="The gallery that the gate runs with.")
    @wraps(command)
    def invoke_command(config: Path | None, state: Path | None, gallery: Path | None, **kwargs: Any) -> None:
        settings = load_settings(config, {"state": state, "gallery": gallery})
        state_directory = get_state_directory(settings)

        @cache
        def load_base() -> Gallery:
            return migrate_gallery(open_gallery(settings.gallery)) if settings.gallery else Gallery()

        store = PassageStore(state_directory)
        overlay_path = state_directory / OVERLAY_FILE_NAME
        input_paths = (config, settings.gallery, overlay_path, store.path, *state_directory.glob("undo/*"))
        command(EnrollmentContext(OverlayEditor(state_directory, load_base), store, input_paths), **kwargs)

    return invoke_command


def _format_title(record: PassageRecord) -> str:
    name = record.event.label or f"group {record.cluster_id}"
    return f"#{record.event.seq}  {name}"


def _print_passage(record: PassageRecord, as_json: bool) -> None:
    if as_json:
        extra_fields = {
            "group": record.cluster_id,
            "advice": record.quality_warnings,
            "suggestions": record.suggestions,
        }
        click.echo(msgspec.json.encode(msgspec.to_builtins(record.event) | extra_fields))
    else:
        columns = [record.event.time, _format_title(record), record.event.id, *record.quality_warnings]
        click.echo("  ".join(columns))


def _report_empty_store(store: PassageStore) -> None:
    click.echo(f"nothing is waiting in {store.path}; see 'keep_passages' in [teaching]", err=True)


def _save_passage_sheet(store: PassageStore, records: Sequence[PassageRecord], output_path: Path) -> None:
    drawing.validate_drawing_output(output_path, len(records), MAX_SHEET_ENTRIES)
    entries = store.load_templates([record.event.id for record in records]).entries
    cells = []
    for record, entry in zip(records, entries, strict=True):
        crop_image = drawing.draw_crop(extract_from_thumbnail(entry).crop)
        cells.append(drawing.add_caption(crop_image, _format_title(record)))
    drawing.save_png(drawing.tile_images(cells, SHEET_COLUMN_COUNT), output_path)


references_argument = click.argument(
    "references", metavar="[SEQ|ID]...", nargs=-1, type=parse_passage_reference
)
group_option = click.option(
    "--group", "cluster_ids", type=int, multiple=True, help="Select every passage of this group."
)


@click.group(
    epilog="""\b
Examples:
  edgerecog teach list --sheet waiting.png
  edgerecog teach suggest
  edgerecog teach name "Skoda Fabia 3" --group 7
  edgerecog teach name "VW Polo 5" 412
  sudo edgerecog teach undo --config /etc/edgerecog/gate.toml"""
)
def teach() -> None:
    """Teach a gate from its stored passages, as the set-up page does.

    A running gate loads each change in about a second.
    """


@teach.command("list")
@click.option("--recent", is_flag=True, help="List the latest passages instead, whatever their outcome.")
@click.option("--sheet", type=options.FILE, help="Also draw them into this PNG file.")
@options.as_json
@pass_enrollment_context
def list_passages(context: EnrollmentContext, recent: bool, sheet: Path | None, as_json: bool) -> None:
    """List the unknown passages, grouped by similarity."""
    check_output_is_not_input(sheet, context.input_paths)
    if recent:
        records = context.store.list_passages()[:MAX_RECENT_PASSAGES]
    else:
        records = [record for members in context.list_clusters().values() for record in members]
    for record in records:
        _print_passage(record, as_json)
    if not records:
        _report_empty_store(context.store)
    elif sheet:
        _save_passage_sheet(context.store, records, sheet)


@teach.command("suggest")
@naming_options.model
@naming_options.names
@options.as_json
@pass_enrollment_context
def suggest_names(
    context: EnrollmentContext, model: str | None, name_files: tuple[Path, ...], as_json: bool
) -> None:
    """Suggest five names for each group, and offer them on the set-up page. Nothing is taught.

    This needs the extra 'naming'.
    """
    names = load_model_names(name_files)
    if not context.list_clusters():
        _report_empty_store(context.store)
        return
    suggester = NameSuggester(load_encoder(model), names, options.show_progress)
    for cluster_id in context.list_clusters():
        # A running gate may have pruned passages since the last group was named.
        members = context.list_clusters().get(cluster_id)
        if not members:
            continue
        entries = context.store.load_templates([record.event.id for record in members]).entries
        suggestions = suggester.suggest_names(entries)
        context.store.save_suggestions(members, suggestions)
        if as_json:
            options.print_json({"group": cluster_id, "passages": len(members), "suggestions": suggestions})
        else:
            passage_count = options.format_count(len(members), "passage")
            click.echo(f"group {cluster_id}  {passage_count}  {', '.join(suggestions)}")


@teach.command("name")
@click.argument("label")
@references_argument
@group_option
@pass_enrollment_context
def enroll_passages(
    context: EnrollmentContext, label: str, references: tuple[int | str, ...], cluster_ids: tuple[int, ...]
) -> None:
    """Enroll passages under LABEL, by SEQ in the journal, ID or group. This also corrects a wrong result."""
    templates = context.store.load_templates(context.select_passages(references, cluster_ids))
    click.echo(context.editor.enroll(label, templates).description)


@teach.command("photos")
@click.argument("label")
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@pass_enrollment_context
def enroll_photo_files(context: EnrollmentContext, label: str, files: tuple[Path, ...]) -> None:
    """Enroll photos, or directories of photos, under LABEL."""
    photo_paths: list[Path] = []
    for path in files:
        photo_paths.extend(find_photos(path) if path.is_dir() else [path])
    templates = enroll_photos({label: photo_paths}, progress=options.show_progress)
    click.echo(context.editor.enroll(label, templates, may_empty_labels=False).description)


@teach.command("erase")
@references_argument
@group_option
@pass_enrollment_context
def erase_passages(
    context: EnrollmentContext, references: tuple[int | str, ...], cluster_ids: tuple[int, ...]
) -> None:
    """Erase stored passages and their images. Entries that were enrolled from them remain."""
    passage_ids = context.select_passages(references, cluster_ids)
    context.store.delete_passages(passage_ids)
    click.echo(f"erased {options.format_count(len(passage_ids), 'passage')}")


@teach.command("labels")
@options.as_json
@pass_enrollment_context
def list_labels(context: EnrollmentContext, as_json: bool) -> None:
    """List the labels that the gate can recognize."""
    summary = summarize_gallery(context.editor.load_combined_gallery(), context.editor.load_overlay())
    if as_json:
        click.echo(msgspec.json.encode({"labels": summary.label_counts, "hidden": summary.hidden_labels}))
        return
    for count in summary.label_counts:
        click.echo(f"{count.entries:6}  {count.label}  ({count.taught} taught here)")
    for label in summary.hidden_labels:
        click.echo(f"hidden  {label}")


@teach.command("rename")
@click.argument("old")
@click.argument("new")
@pass_enrollment_context
def rename_label(context: EnrollmentContext, old: str, new: str) -> None:
    """Rename a label at this gate."""
    click.echo(context.editor.rename(old, new).description)


@teach.command("mark")
@click.argument("label")
@options.clear_mark
@pass_enrollment_context
def mark_label(context: EnrollmentContext, label: str, clear: bool) -> None:
    """Mark a label as one particular vehicle at this gate."""
    click.echo(context.editor.mark(label, not clear).description)


@teach.command("delete")
@click.argument("label")
@pass_enrollment_context
def delete_label(context: EnrollmentContext, label: str) -> None:
    """Delete a label's taught entries, and hide its entries in the gallery."""
    click.echo(context.editor.delete(label).description)


@teach.command("restore")
@click.argument("label")
@pass_enrollment_context
def restore_label(context: EnrollmentContext, label: str) -> None:
    """Restore a hidden label of the gallery."""
    click.echo(context.editor.restore(label).description)


@teach.command("undo")
@pass_enrollment_context
def undo_change(context: EnrollmentContext) -> None:
    """Undo the last change, whether it was made on the command line or on the page."""
    click.echo(context.editor.undo())


@teach.command("export")
@click.option("-o", "--output", type=options.FILE, required=True, help="The gallery file to write.")
@click.option("--taught", is_flag=True, help="Export only what this gate was taught.")
@pass_enrollment_context
def export_gallery(context: EnrollmentContext, output: Path, taught: bool) -> None:
    """Save the gallery that the gate uses, including what it was taught."""
    check_output_is_not_input(output, context.input_paths)
    gallery = context.editor.load_overlay() if taught else context.editor.load_combined_gallery()
    save_gallery(gallery, output)
    click.echo(f"{click.format_filename(output)}: {options.format_count(len(gallery.labels), 'label')}")
