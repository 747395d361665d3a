"""The immutable gallery model. Every edit returns a new gallery, so threads can share one without a lock."""

import unicodedata
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgerecog.arrays import UInt8Array
from edgerecog.errors import GalleryError
from edgerecog.kernels.layout import DESCRIPTOR_VERSION, HISTOGRAM_BINS, PACKED_VIEWS_BYTES
from edgerecog.labels import normalize_label, unify_spellings

MAX_ENTRIES = 50_000  # Ten photos each of 5,000 models, which is more models than are on the road.
MAX_LABEL_LENGTH = 200
MAX_SOURCE_NAME_LENGTH = 200
FORBIDDEN_LABEL_CATEGORIES = frozenset({"Cc", "Cs"})  # Unicode control characters and surrogates.


class StoredThumbnail(NamedTuple):
    """The byte range and CRC-32 of a thumbnail in a gallery file. Matching never reads it."""

    path: Path
    offset: int
    size: int
    crc: int

    def read(self) -> bytes:
        """Return the WebP bytes. Raises `GalleryError` if they are unreadable or fail the CRC."""
        try:
            with self.path.open("rb") as stream:
                stream.seek(self.offset)
                content = stream.read(self.size)
        except OSError as error:
            raise GalleryError(f"{self.path}: {error.strerror}") from error
        if zlib.crc32(content) != self.crc:
            raise GalleryError(
                f"{self.path}: the thumbnail at offset {self.offset} is damaged, or the file has changed; "
                "copy it again"
            )
        return content


class Entry(NamedTuple):
    """The metadata and thumbnail of one enrolled photo.

    Attributes:
        source: The photo's file name.
        digest: 16 bytes that identify exact duplicates.
        cropped: Whether the photo was already a crop of the rear.
        corners: x and y of the plate's four corners in thumbnail pixels. It is empty for a cropped
            photo in which no plate was detected.
        thumbnail: The redacted WebP image, or its location in a gallery file.
    """

    label: str
    source: str
    digest: bytes
    cropped: bool
    corners: tuple[float, ...]
    thumbnail: bytes | StoredThumbnail

    def read_thumbnail(self) -> bytes:
        """Return the WebP bytes, from the gallery file if they are not in memory."""
        return self.thumbnail if isinstance(self.thumbnail, bytes) else self.thumbnail.read()


def validate_label(label: str) -> str:
    """Return `label` in its stored form: trimmed and in Unicode NFC. Raises `GalleryError` if invalid."""
    label = unicodedata.normalize("NFC", label).strip()
    has_valid_length = 0 < len(label) <= MAX_LABEL_LENGTH
    if not has_valid_length or FORBIDDEN_LABEL_CATEGORIES.intersection(map(unicodedata.category, label)):
        raise GalleryError(
            f"label {label[:60]!r}: "
            f"use 1 to {MAX_LABEL_LENGTH} characters of UTF-8 text with no control codes"
        )
    return label


def sanitize_source_name(source: str) -> str:
    """Return a photo's name in its stored form: printable, and short enough for a full gallery's index."""
    name = unicodedata.normalize("NFC", source)[-MAX_SOURCE_NAME_LENGTH:]
    if name.isprintable():
        return name
    return "".join(character if character.isprintable() else "?" for character in name)


@dataclass(frozen=True, eq=False)
class Gallery:
    """A set of labeled entries and their match data.

    Equivalent spellings of a label are replaced by the first, so labels within a gallery compare with `==`.

    Attributes:
        descriptors: uint8, (entry count, PACKED_VIEWS_BYTES) under the current descriptor version.
        histograms: uint8, (entry count, HISTOGRAM_BINS) under the current descriptor version.
        descriptor_version: The version that computed `descriptors` and `histograms`.
        tuning: Matcher parameters stored by `edgerecog tune`; empty for the defaults.
        relabels: For an overlay, the new name of each base gallery label, or None to hide that label.
        hidden_digests: For an overlay, the digests of the single base gallery entries that it hides.
        particular_marks: Whether a label is one particular vehicle, by `normalize_label` key. An overlay's
            value overrides the base gallery's.
    """

    entries: tuple[Entry, ...] = ()
    descriptors: UInt8Array = field(default_factory=lambda: np.zeros((0, PACKED_VIEWS_BYTES), np.uint8))
    histograms: UInt8Array = field(default_factory=lambda: np.zeros((0, HISTOGRAM_BINS), np.uint8))
    descriptor_version: str = DESCRIPTOR_VERSION
    tuning: Mapping[str, float] = field(default_factory=dict)
    relabels: Mapping[str, str | None] = field(default_factory=dict)
    hidden_digests: frozenset[bytes] = frozenset()
    particular_marks: Mapping[str, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.entries) > MAX_ENTRIES:
            raise GalleryError(f"{len(self.entries)} entries are over a gallery's limit of {MAX_ENTRIES}")
        spellings = unify_spellings(entry.label for entry in self.entries)
        if len(set(spellings.values())) < len(spellings):
            entries = tuple(entry._replace(label=spellings[entry.label]) for entry in self.entries)
            object.__setattr__(self, "entries", entries)
        relabels: dict[str, str | None] = {}
        for label, spelling in unify_spellings(self.relabels).items():
            # If one spelling is hidden and another renamed, the rename wins, because it hides no entry.
            relabels[spelling] = relabels.get(spelling) or self.relabels[label]
        object.__setattr__(self, "relabels", relabels)

    def __len__(self) -> int:
        return len(self.entries)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The distinct labels, sorted."""
        return tuple(sorted({entry.label for entry in self.entries}))

    @property
    def particular_labels(self) -> tuple[str, ...]:
        """The labels that are marked as one particular vehicle, sorted."""
        marked_keys = (key for key, is_particular in self.particular_marks.items() if is_particular)
        return tuple(
            sorted(self._spelling_by_key[key] for key in marked_keys if key in self._spelling_by_key)
        )

    @property
    def cropped(self) -> bool:
        """Whether the gallery was built from ready-made crops, and so can match only such crops."""
        return bool(self.entries) and self.entries[0].cropped

    @cached_property
    def _spelling_by_key(self) -> dict[str, str]:
        return {normalize_label(label): label for label in self.labels}

    @cached_property
    def _relabel_by_key(self) -> dict[str, str | None]:
        return {normalize_label(label): target for label, target in self.relabels.items()}

    def get_spelling(self, label: str) -> str:
        """Return this gallery's spelling of `label`, or `label` itself if the gallery lacks it."""
        return self._spelling_by_key.get(normalize_label(label), label)

    def apply_relabels(self, label: str) -> str | None:
        """Return the name that `relabels` gives to the base gallery's `label`, or None if it is hidden."""
        return self._relabel_by_key.get(normalize_label(label), label)

    def resolve_rename_target(self, old_label: str, new_label: str) -> str:
        """Return the spelling that a rename produces. A rename into another label keeps its spelling."""
        new_label = validate_label(new_label)
        if normalize_label(old_label) == normalize_label(new_label):
            return new_label
        return self.get_spelling(new_label)

    def select_entries(self, indices: Sequence[int]) -> "Gallery":
        """Return a gallery of the entries at `indices`, in that order."""
        rows = np.array(indices, np.intp)
        entries = tuple(self.entries[index] for index in indices)
        return replace(
            self, entries=entries, descriptors=self.descriptors[rows], histograms=self.histograms[rows]
        )

    def find_indices(self, labels: Iterable[str]) -> list[int]:
        """Return the indices of the entries of `labels`. Raises `GalleryError` if a label is missing."""
        requested = {self.get_spelling(validate_label(label)) for label in labels}
        missing = requested - set(self.labels)
        if missing:
            from difflib import get_close_matches

            label = min(missing)
            suggestions = get_close_matches(label, self.labels, 1)
            hint = f"; did you mean {suggestions[0]!r}?" if suggestions else ""
            raise GalleryError(f"the gallery has no label {label!r}{hint}")
        return [index for index, entry in enumerate(self.entries) if entry.label in requested]

    def remove_labels(self, labels: Iterable[str], source: str | None = None) -> "Gallery":
        """Return a gallery without the entries of `labels`. With `source`, remove only that photo's."""
        removed = set(self.find_indices(labels))
        if source is not None:
            source = sanitize_source_name(source)
            removed = {index for index in removed if self.entries[index].source == source}
            if not removed:
                raise GalleryError(f"no entry of that label was enrolled from a photo named {source!r}")
        remaining = self.select_entries([index for index in range(len(self)) if index not in removed])
        for label in set(self.labels) - set(remaining.labels):
            remaining = remaining.move_mark(label, None)
        return remaining

    def mark_label(self, label: str, is_particular: bool) -> "Gallery":
        """Return a gallery in which `label` is, or is not, marked as one particular vehicle."""
        return replace(
            self, particular_marks={**self.particular_marks, normalize_label(label): is_particular}
        )

    def move_mark(self, old_label: str, new_label: str | None) -> "Gallery":
        """Return a gallery with the mark of `old_label`, if it has one, on `new_label` instead or on none."""
        marks = dict(self.particular_marks)
        mark = marks.pop(normalize_label(old_label), None)
        if mark is not None and new_label is not None:
            marks.setdefault(normalize_label(new_label), mark)
        return replace(self, particular_marks=marks)

    def rename_label(self, old_label: str, new_label: str) -> "Gallery":
        """Return a gallery with `old_label` renamed. If `new_label` exists, the two labels are merged."""
        spelling = self.resolve_rename_target(old_label, new_label)
        entries = list(self.entries)
        for index in self.find_indices([old_label]):
            entries[index] = entries[index]._replace(label=spelling)
        return replace(self, entries=tuple(entries)).move_mark(old_label, spelling)

    def require_crop_mode(self, cropped: bool) -> None:
        """Raise `GalleryError` if this gallery has entries whose `cropped` flag differs from `cropped`."""
        if self.entries and self.cropped != cropped:
            raise GalleryError("a gallery holds either whole photos or --cropped ones; these would mix them")

    def concatenate(self, other: "Gallery") -> "Gallery":
        """Return this gallery's entries followed by those of `other`, with this gallery's tuning.

        Both galleries must have the same descriptor version.
        """
        if other.entries:
            self.require_crop_mode(other.cropped)
        return replace(
            self,
            entries=self.entries + other.entries,
            descriptors=np.concatenate([self.descriptors, other.descriptors]),
            histograms=np.concatenate([self.histograms, other.histograms]),
            particular_marks={**self.particular_marks, **other.particular_marks},
        )
