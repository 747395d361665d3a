"""Combine galleries: apply a gate's overlay to the base gallery, and merge the galleries of several gates."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from edgerecog.gallery.model import Gallery
from edgerecog.labels import normalize_label


def apply_overlay(base: Gallery, overlay: Gallery) -> Gallery:
    """Return the entries of `base`, as `overlay` renames or hides them, then those of `overlay`.

    A photo that is in both keeps only the overlay's entry. Both must have the same descriptor version.
    """
    if not (overlay.entries or overlay.relabels or overlay.hidden_digests or overlay.particular_marks):
        return base
    excluded_digests = {entry.digest for entry in overlay.entries} | overlay.hidden_digests
    visible_indices = []
    visible_entries = []
    for index, entry in enumerate(base.entries):
        label = overlay.apply_relabels(entry.label)
        if label is not None and entry.digest not in excluded_digests:
            visible_indices.append(index)
            visible_entries.append(entry._replace(label=label))
    renamed_marks = {
        normalize_label(label): is_particular
        for key, is_particular in base.particular_marks.items()
        if (label := overlay.apply_relabels(key)) is not None
    }
    visible_base = replace(
        base.select_entries(visible_indices),
        entries=tuple(visible_entries),
        relabels={},
        hidden_digests=frozenset(),
        particular_marks=renamed_marks,
    )
    return visible_base.concatenate(overlay)


def merge_galleries(galleries: Sequence[Gallery]) -> Gallery:
    """Return the union of `galleries`, with the first stored tuning. A repeated photo keeps its last label.

    Local renames and deletions (`relabels` and `hidden_digests`) are not merged.
    """
    tuning = next((gallery.tuning for gallery in galleries if gallery.tuning), {})
    additions = (replace(gallery, relabels={}, hidden_digests=frozenset()) for gallery in galleries)
    merged = reduce(apply_overlay, additions)
    return replace(merged, tuning=tuning)


def find_label_conflicts(galleries: Sequence[Gallery]) -> list[str]:
    """Return a warning for each photo with two labels, and for labels that differ only in punctuation."""
    warnings = []
    label_by_digest: dict[bytes, str] = {}
    for gallery in galleries:
        for entry in gallery.entries:
            earlier_label = label_by_digest.get(entry.digest, entry.label)
            if normalize_label(earlier_label) != normalize_label(entry.label):
                warnings.append(
                    f"{entry.source} is both {earlier_label!r} and {entry.label!r}; the later label is used"
                )
        label_by_digest |= {entry.digest: entry.label for entry in gallery.entries}

    label_by_key: dict[str, str] = {}
    for label in sorted(set(label_by_digest.values())):
        alphanumeric_key = "".join(filter(str.isalnum, normalize_label(label))) or label
        first_label = label_by_key.setdefault(alphanumeric_key, label)
        if normalize_label(first_label) != normalize_label(label):
            warnings.append(
                f"{first_label!r} and {label!r} seem to be one model; 'edgerecog gallery rename' merges them"
            )
    return warnings
