"""The check that a command's output file replaces none of its inputs."""

import os
from collections.abc import Iterable
from pathlib import Path

from edgerecog.errors import SettingsError


def check_output_is_not_input(output: Path | None, inputs: Iterable[str | Path | None]) -> None:
    """Raise `SettingsError` if writing `output` would replace one of the files `inputs`.

    Files are compared by device and inode, which covers symbolic links, hard links and other spellings.
    An input that does not exist yet is compared by its resolved path. `None` is an option not given.
    """
    if output is None:
        return
    output_identity = _get_file_identity(output)
    for path in inputs:
        if path is not None and _get_file_identity(path) == output_identity:
            raise SettingsError(f"output {output} would replace the input {path}; choose another output path")


def _get_file_identity(path: str | Path) -> tuple[int, int] | str:
    resolved_path = os.path.realpath(path)
    try:
        status = Path(resolved_path).stat()
    except OSError:
        return resolved_path
    return status.st_dev, status.st_ino
