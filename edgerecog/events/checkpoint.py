"""A bridge's stored position in one of the gate's journals."""

import logging
from pathlib import Path
from typing import Annotated

import msgspec

from edgerecog.errors import StateError
from edgerecog.files import read_optional_file, write_state_file

log = logging.getLogger(__name__)


class JournalOffset(msgspec.Struct, frozen=True):
    """The last delivered event of a journal. The field names are the keys of the checkpoint file."""

    journal: str | None  # The journal's UUID, or None for whichever journal the gate has.
    seq: Annotated[int, msgspec.Meta(ge=0)]
    id: str | None = None  # The `event_id` of the event numbered `seq`, if known.


class Checkpoint:
    """A journal offset in a JSON file. `offset` is None if there is no file, and 0 if it is corrupt."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._has_logged_write_error = False
        content = read_optional_file(path)
        try:
            self.offset = None if content is None else msgspec.json.decode(content, type=JournalOffset)
        except ValueError:
            log.warning("%s is corrupt; sending the whole journal again", path)
            self.offset = JournalOffset(None, 0)

    def save(self, offset: JournalOffset) -> None:
        """Store `offset`. A failed write is only logged: it causes more duplicates after a restart."""
        if offset == self.offset:
            return
        self.offset = offset
        try:
            write_state_file(self.path, msgspec.json.encode(offset))
        except StateError as error:
            if not self._has_logged_write_error:
                log.error("%s", error)
            self._has_logged_write_error = True
        else:
            self._has_logged_write_error = False
