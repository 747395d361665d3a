"""Edit a gate's overlay gallery, with an undo history.

The overlay holds on-device enrollments, renames and deletions. It is a separate file, so it survives the
deployment of a new base gallery. Each undo step is a hard link to an earlier overlay file, plus a text file.
"""

import os
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from edgerecog.config.paths import OVERLAY_FILE_NAME
from edgerecog.errors import GalleryError, StateError
from edgerecog.files import (
    chown_to_parent_owner,
    make_directory,
    read_optional_file,
    rename_durably,
    sync_directory,
    write_state_file,
)
from edgerecog.gallery import Gallery, lock_gallery, open_gallery, save_gallery
from edgerecog.gallery.model import validate_label
from edgerecog.gallery.overlay import apply_overlay
from edgerecog.labels import normalize_label
from edgerecog.recognition.migration import migrate_gallery

MAX_UNDO_STEPS = 10
UNDO_STEP_DIGITS = 9

# Takes the current overlay, and returns the new overlay and a description for the operator.
OverlayEdit = Callable[[Gallery], tuple[Gallery, str]]


@dataclass(frozen=True, slots=True)
class Change:
    """One undoable change. Unlike the number of its undo step, its `id` is never reused."""

    id: str
    description: str


@dataclass(frozen=True, slots=True)
class LabelCount:
    """A label's entry count in total (`entries`) and in the overlay (`taught`). The fields are JSON keys."""

    label: str
    entries: int
    taught: int


@dataclass(frozen=True, slots=True)
class GallerySummary:
    """Label statistics of a combined gallery. `hidden_labels` are base labels that the overlay deletes."""

    label_counts: list[LabelCount]
    hidden_labels: list[str]
    overlay_label_by_digest: dict[bytes, str]


def summarize_gallery(combined: Gallery, overlay: Gallery) -> GallerySummary:
    """Count the entries of each label of `combined`, which is `overlay` applied to the base gallery."""
    total_counts = Counter(entry.label for entry in combined.entries)
    overlay_counts = Counter(combined.get_spelling(entry.label) for entry in overlay.entries)
    labels = sorted(total_counts, key=str.casefold)
    return GallerySummary(
        [LabelCount(label, total_counts[label], overlay_counts[label]) for label in labels],
        sorted(label for label, target in overlay.relabels.items() if target is None),
        {entry.digest: combined.get_spelling(entry.label) for entry in overlay.entries},
    )


def find_hidden_digests(base: Gallery, overlay: Gallery, label: str) -> set[bytes]:
    """Return the digests of the entries that `label` lacks only because of `overlay.hidden_digests`."""
    digests = overlay.hidden_digests - {entry.digest for entry in overlay.entries}
    return {
        entry.digest
        for entry in base.entries
        if entry.digest in digests
        and normalize_label(overlay.apply_relabels(entry.label) or "") == normalize_label(label)
    }


def open_overlay(state_directory: Path) -> Gallery:
    """Open and migrate the overlay in `state_directory`. Return an empty gallery if it has none."""
    path = state_directory / OVERLAY_FILE_NAME
    try:
        path.lstat()
    except FileNotFoundError:
        return Gallery()
    except OSError as error:
        raise StateError(
            f"{state_directory}: {error.strerror}; run this as the gate's user, or with sudo"
        ) from error
    return migrate_gallery(open_gallery(path), state_directory)


class OverlayEditor:
    """Apply and undo changes to the overlay. A file lock serializes threads and processes.

    `get_base` returns the base gallery, which is never written. Every editing method raises `GalleryError`
    for an invalid change and `StateError` for a file system error.
    """

    def __init__(self, state_directory: Path, get_base: Callable[[], Gallery]) -> None:
        self._state_directory = state_directory
        self._get_base = get_base
        self._overlay_path = state_directory / OVERLAY_FILE_NAME
        self._undo_directory = state_directory / "undo"

    def load_overlay(self) -> Gallery:
        """Read the overlay from its file."""
        return open_overlay(self._state_directory)

    def load_combined_gallery(self) -> Gallery:
        """Return the gallery that the gate matches against: the overlay applied to the base gallery."""
        return apply_overlay(self._get_base(), self.load_overlay())

    def enroll(self, label: str, templates: Gallery, *, may_empty_labels: bool = True) -> Change:
        """Add `templates` under `label`. A photo that has another label moves, and the description says so.

        Unless `may_empty_labels`, a move that would leave another label without entries is refused.
        """
        label = validate_label(label)
        index_by_digest = {entry.digest: index for index, entry in enumerate(templates.entries)}
        unique_templates = templates.select_entries(list(index_by_digest.values()))

        def add_templates(overlay: Gallery) -> tuple[Gallery, str]:
            combined = apply_overlay(self._get_base(), overlay)
            spelling = combined.get_spelling(label)
            entries = tuple(entry._replace(label=spelling) for entry in unique_templates.entries)
            additions = replace(unique_templates, entries=entries)
            noun = "picture" if len(additions) == 1 else "pictures"
            description = f"taught “{spelling}” from {len(additions)} {noun}"
            description += _describe_moves(combined, additions, spelling, may_empty_labels)
            extended = apply_overlay(overlay, additions)
            return replace(
                extended, relabels=overlay.relabels, hidden_digests=overlay.hidden_digests
            ), description

        return self._commit_edit(add_templates)

    def rename(self, old_label: str, new_label: str) -> Change:
        """Rename a label at this gate only. If `new_label` exists, the two labels are merged."""
        return self._commit_edit(partial(self._relabel, old_label, new_label))

    def delete(self, label: str) -> Change:
        """Remove the overlay's entries of `label`, and hide those of the base gallery."""
        return self._commit_edit(partial(self._relabel, label, None))

    def mark(self, label: str, is_particular: bool) -> Change:
        """Mark a label as one particular vehicle at this gate, or as a model."""

        def set_mark(overlay: Gallery) -> tuple[Gallery, str]:
            combined = apply_overlay(self._get_base(), overlay)
            spelling = combined.entries[combined.find_indices([label])[0]].label
            meaning = "one particular vehicle" if is_particular else "a model"
            return overlay.mark_label(spelling, is_particular), f"marked “{spelling}” as {meaning}"

        return self._commit_edit(set_mark)

    def restore(self, label: str) -> Change:
        """Make a hidden label of the base gallery visible again."""
        label = validate_label(label)

        def unhide_label(overlay: Gallery) -> tuple[Gallery, str]:
            if overlay.apply_relabels(label) is not None:
                raise GalleryError(f"{label[:60]!r} is not a hidden label")
            relabels = {
                base_label: target
                for base_label, target in overlay.relabels.items()
                if normalize_label(base_label) != normalize_label(label)
            }
            return replace(overlay, relabels=relabels), f"restored “{self._get_base().get_spelling(label)}”"

        return self._commit_edit(unhide_label)

    def remove_entry(self, digest: bytes) -> Change:
        """Remove one entry of the overlay, or hide one of the base gallery.

        Removing a label's only entry deletes the label, so that `restore` applies to it.
        """

        def exclude_digest(overlay: Gallery) -> tuple[Gallery, str]:
            base = self._get_base()
            combined = apply_overlay(base, overlay)
            label = next((entry.label for entry in combined.entries if entry.digest == digest), None)
            if label is None:
                raise GalleryError(f"the gallery no longer has the picture {digest.hex()[:32]}")
            if all(combined.entries[index].digest == digest for index in combined.find_indices([label])):
                overlay, description = self._relabel(label, None, overlay)
                return overlay, f"{description}, which had no other picture"
            indices = [index for index, entry in enumerate(overlay.entries) if entry.digest != digest]
            base_digests = {entry.digest for entry in base.entries if entry.digest == digest}
            hidden_digests = overlay.hidden_digests | base_digests
            overlay = replace(overlay.select_entries(indices), hidden_digests=hidden_digests)
            return overlay, f"removed a picture of “{label}”"

        return self._commit_edit(exclude_digest)

    def restore_entries(self, label: str) -> Change:
        """Make the base gallery entries of `label` that `remove_entry` hid visible again."""
        label = validate_label(label)

        def unhide_digests(overlay: Gallery) -> tuple[Gallery, str]:
            digests = find_hidden_digests(self._get_base(), overlay, label)
            if not digests:
                raise GalleryError(f"label {label[:60]!r} has no removed picture of the base gallery")
            overlay = replace(overlay, hidden_digests=overlay.hidden_digests - digests)
            return overlay, f"restored the removed pictures of “{label}”"

        return self._commit_edit(unhide_digests)

    def get_last_change(self) -> Change | None:
        """Return the change that `undo` would revert, or None if the history is empty."""
        step_paths = self._list_undo_steps()
        return _read_change(step_paths[-1]) if step_paths else None

    def undo(self, change_id: str | None = None) -> str:
        """Undo the latest change and describe it. If `change_id` is given, refuse to undo any other."""
        with self._acquire_lock():
            latest = self.get_last_change()
            if latest is None:
                raise GalleryError("there is nothing to undo")
            step_paths = self._list_undo_steps()
            if change_id not in (None, latest.id):
                if all(_read_change(step_path).id != change_id for step_path in step_paths):
                    raise GalleryError("that change is already undone, or too old to undo")
                raise GalleryError(f"nothing was undone; undo the later change first: {latest.description}")
            rename_durably(step_paths[-1], self._overlay_path)
            _delete_undo_step(step_paths[-1])
        return f"undone: {latest.description}"

    def _relabel(self, old_label: str, new_label: str | None, overlay: Gallery) -> tuple[Gallery, str]:
        """Rename `old_label` in `overlay` and its relabels, or delete it if `new_label` is None."""
        old_label = validate_label(old_label)
        if new_label is not None:
            new_label = validate_label(new_label)
        base = self._get_base()
        combined = apply_overlay(base, overlay)
        combined.find_indices([old_label])  # Raises if the label does not exist.
        old_label = combined.get_spelling(old_label)
        if new_label is not None:
            new_label = combined.resolve_rename_target(old_label, new_label)

        # Include the relabels of labels that the current base lacks, since a later base may have them.
        targets = {label: overlay.apply_relabels(label) for label in base.labels}
        targets |= {base.get_spelling(label): target for label, target in overlay.relabels.items()}
        for label, target in targets.items():
            if target and combined.get_spelling(target) == old_label:
                targets[label] = new_label
        relabels = {label: target for label, target in targets.items() if target != label}

        overlay = overlay.move_mark(old_label, new_label)
        if overlay.get_spelling(old_label) in overlay.labels:
            if new_label is None:
                overlay = overlay.remove_labels([old_label])
            else:
                overlay = overlay.rename_label(old_label, new_label)
        description = f"renamed “{old_label}” to “{new_label}”" if new_label else f"deleted “{old_label}”"
        return replace(overlay, relabels=relabels), description

    def _commit_edit(self, edit: OverlayEdit) -> Change:
        """Apply `edit` under the lock, record an undo step, and save the new overlay."""
        with self._acquire_lock():
            overlay, description = edit(self.load_overlay())
            change = Change(uuid.uuid4().hex, description)
            apply_overlay(self._get_base(), overlay)  # Raises if the daemon would reject the result.
            step_path = self._create_undo_step(change)
            try:
                save_gallery(overlay, self._overlay_path)
            except GalleryError:
                _delete_undo_step(step_path)
                raise
            for expired_path in self._list_undo_steps()[:-MAX_UNDO_STEPS]:
                _delete_undo_step(expired_path)
        return change

    def _create_undo_step(self, change: Change) -> Path:
        """Link the current overlay file into the undo directory, and return the path of the link."""
        if not self._overlay_path.exists():
            save_gallery(Gallery(), self._overlay_path)
            chown_to_parent_owner(self._overlay_path)
        step_paths = self._list_undo_steps()
        step_number = int(step_paths[-1].stem) + 1 if step_paths else 1
        step_path = self._undo_directory / f"{step_number:0{UNDO_STEP_DIGITS}}.gallery"
        write_state_file(step_path.with_suffix(".txt"), f"{change.description}\n{change.id}".encode())
        os.link(self._overlay_path, step_path)
        sync_directory(self._undo_directory)
        return step_path

    @contextmanager
    def _acquire_lock(self) -> Iterator[None]:
        """Serialize edits from the page and the command line, and convert `OSError` to `StateError`."""
        make_directory(self._state_directory)
        try:
            with lock_gallery(self._overlay_path):
                yield
        except OSError as error:
            raise StateError(f"{self._overlay_path}: cannot be changed: {error.strerror}") from error

    def _list_undo_steps(self) -> list[Path]:
        """Return the gallery files of the undo steps, oldest first."""
        return sorted(self._undo_directory.glob("[0-9]" * UNDO_STEP_DIGITS + ".gallery"))


def _describe_moves(combined: Gallery, additions: Gallery, label: str, may_empty_labels: bool) -> str:
    """Return a clause for each other label of `combined` that loses entries to `label`."""
    digests = {entry.digest for entry in additions.entries}
    entry_counts = Counter(entry.label for entry in combined.entries)
    moved_counts = Counter(
        entry.label for entry in combined.entries if entry.digest in digests and entry.label != label
    )
    clauses = []
    for source_label, moved_count in moved_counts.items():
        remaining_count = entry_counts[source_label] - moved_count
        if remaining_count == 0 and not may_empty_labels:
            raise GalleryError(
                f"these photos include every entry of “{source_label}”, so nothing was taught; "
                f"rename that label to “{label}”, or delete it first"
            )
        clauses.append(f"; moved {moved_count} from “{source_label}”, which has {remaining_count} left")
    return "".join(clauses)


def _read_change(step_path: Path) -> Change:
    """Read an undo step's text file: the description, then an optional line with the ID."""
    content = read_optional_file(step_path.with_suffix(".txt")) or b"a change"
    description, _, change_id = content.decode(errors="replace").partition("\n")
    return Change(change_id or step_path.stem, description)


def _delete_undo_step(step_path: Path) -> None:
    step_path.unlink(missing_ok=True)
    step_path.with_suffix(".txt").unlink(missing_ok=True)
