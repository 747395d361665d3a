"""Find photo files in directory trees."""

import logging
import unicodedata
from pathlib import Path

from edgerecog.errors import PhotoError

log = logging.getLogger(__name__)

# Lowercase names of what macOS, Windows, and NAS or Linux file systems create, in that order.
IGNORED_FILE_NAMES = {
    *("__macosx", "icon\r"),
    *("$recycle.bin", "desktop.ini", "ehthumbs.db", "system volume information", "thumbs.db"),
    *("#recycle", "@eadir", "lost+found"),
}
SIDECAR_SUFFIXES = (".aae", ".xmp", ":zone.identifier")


def is_system_file(path: Path) -> bool:
    """Return whether `path` is hidden, or is metadata from an operating system or a photo editor."""
    name = path.name.lower()
    return name.startswith(".") or name in IGNORED_FILE_NAMES or name.endswith(SIDECAR_SUFFIXES)


def list_directory(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the files and the subdirectories of `directory`, each sorted, without system files."""
    try:
        paths = sorted(path for path in directory.iterdir() if not is_system_file(path))
        subdirectories = [path for path in paths if path.is_dir()]
    except OSError as error:
        raise PhotoError(f"{directory}: {error.strerror}") from error
    return sorted(set(paths) - set(subdirectories)), subdirectories


def find_photos(directory: Path, ancestors: tuple[Path, ...] = ()) -> list[Path]:
    """Return the files under `directory`, recursively and whatever their suffix.

    Symbolic links are followed unless they lead to one of `ancestors`, which would be a cycle.
    """
    files, subdirectories = list_directory(directory)
    resolved = directory.resolve()
    ancestors = (*ancestors, resolved, *resolved.parents)
    for subdirectory in subdirectories:
        if subdirectory.resolve() not in ancestors:
            files += find_photos(subdirectory, ancestors)
    return files


def find_labeled_photos(directory: Path) -> dict[str, list[Path]]:
    """Return the photos under each subdirectory of `directory`, keyed by the subdirectory's name.

    Names are normalized to NFC, because macOS stores them decomposed. A file directly in `directory` is
    skipped with a warning. Raises `PhotoError` if there is no subdirectory.
    """
    unlabeled_files, subdirectories = list_directory(directory)
    if not subdirectories:
        raise PhotoError(
            f"{directory}: no subdirectories; put each model's photos in a directory named for it"
        )
    for file in unlabeled_files:
        log.warning("skipped %s: not in a label's subdirectory", file)

    photos_by_label: dict[str, list[Path]] = {}
    for subdirectory in subdirectories:
        label = unicodedata.normalize("NFC", subdirectory.name).strip()
        photos_by_label.setdefault(label, []).extend(find_photos(subdirectory))
    return photos_by_label
