"""Read a CSV list of credentials and photos, as editors and spreadsheets save it."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from edgerecog.errors import CredentialError, PhotoError
from edgerecog.labels import normalize_label

COLUMNS = ("credential", "file")
DELIMITERS = ",;\t|"
MAX_LINES_BEFORE_HEADER = 50
MAX_LIST_BYTES = 64 << 20  # About a million rows.

_ROUNDED_NUMBER_PATTERN = re.compile(r"\d[.,]\d+E\+?\d+|\dE\+\d+", re.IGNORECASE)
_TEXT_FORMULA_PATTERN = re.compile(r'="(.*)"')  # Exporters write this to keep leading zeros.


@dataclass(frozen=True)
class ListRow:
    """One row of a list. If `error` is set, the row cannot be used."""

    line: int
    credential: str
    file: str
    error: str | None = None


def read_credential_list(path: Path) -> list[ListRow]:
    """Return the rows after the header, without empty rows and repeated headers. Raises `CredentialError`."""
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_LIST_BYTES + 1)
        if len(content) > MAX_LIST_BYTES:
            raise CredentialError(f"{path}: is over the limit of {MAX_LIST_BYTES >> 20} MB; split it")
        # An undecodable byte is an error only in a cell that is used.
        text = content.decode(json.detect_encoding(content), "replace")
        return list(_parse_rows(path, text))
    except OSError as error:
        raise CredentialError(f"{path}: {error.strerror}") from error


def resolve_photo_path(list_path: Path, name: str) -> Path:
    """Return the photo that a row names, relative to the list's directory or else to the current one.

    Raises `PhotoError` if the two are different files.
    """
    spellings = (name, name.replace("\\", "/"))
    paths = [directory / spelling for directory in (list_path.parent, Path()) for spelling in spellings]
    try:
        existing = [path for path in paths if path.is_file()]
        if not all(path.samefile(existing[0]) for path in existing):
            raise PhotoError(f"{name}: is both beside the list and in the current directory; use a full path")
    except OSError as error:
        raise PhotoError(f"{name}: {error.strerror}") from error
    return (existing or paths)[0]


def _parse_rows(path: Path, text: str) -> Iterator[ListRow]:
    delimiter = _find_delimiter(path, text)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    column_indices: list[int] = []
    last_line = 0
    try:
        for cells in reader:
            line = last_line + 1
            last_line = reader.line_num
            names = _normalize_names(cells)
            if set(COLUMNS) <= set(names):
                if any(names.count(column) > 1 for column in COLUMNS):
                    raise CredentialError(f"{path}, line {line}: 'credential' or 'file' names two columns")
                column_indices = [names.index(column) for column in COLUMNS]
            elif column_indices and any(names):
                yield _build_row(
                    line, *(cells[index] if index < len(cells) else "" for index in column_indices)
                )
    except csv.Error as error:
        raise CredentialError(f"{path}, line {last_line + 1}: {error}; check its quotes") from error


def _find_delimiter(path: Path, text: str) -> str:
    """Return the delimiter that splits one of the first lines into both of `COLUMNS`."""
    for line in islice(io.StringIO(text, newline=None), MAX_LINES_BEFORE_HEADER):
        for delimiter in DELIMITERS:
            if set(COLUMNS) <= set(_normalize_names(line[:4096].replace('"', "").split(delimiter))):
                return delimiter
    raise CredentialError(
        f"{path}: no header row has the columns 'credential' and 'file'; add one, and save the list as CSV"
    )


def _normalize_names(cells: list[str]) -> list[str]:
    return [normalize_label.__wrapped__(cell) for cell in cells]


def _build_row(line: int, credential: str, file: str) -> ListRow:
    credential = _TEXT_FORMULA_PATTERN.sub(r"\1", credential.strip())
    file = file.strip().strip('"')  # Windows adds quotes to a copied path.
    error = None
    if "\n" in credential + file:
        error = "a cell spans several lines; check its quotes"
        file = ""  # It may contain the credentials of the following rows.
    elif "\ufffd" in credential + file or "\0" in file:
        error = "a cell is not UTF-8 text; save the list as 'CSV UTF-8'"
    elif not file:
        error = "'file' is empty"
    elif _ROUNDED_NUMBER_PATTERN.fullmatch(credential):
        error = "a spreadsheet rounded 'credential' to scientific notation; format that column as text"
    return ListRow(line, credential, file, error)
