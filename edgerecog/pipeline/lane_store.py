"""Select the lane (region of interest): the one in the settings, or else the one drawn on the set-up page."""

import logging
from pathlib import Path

import msgspec

from edgerecog.config.paths import get_state_directory
from edgerecog.config.settings import Corners, Settings
from edgerecog.errors import SettingsError, StateError
from edgerecog.files import read_optional_file, write_state_file
from edgerecog.pipeline.lane import Lane, build_lane
from edgerecog.pipeline.polygon import is_self_intersecting

log = logging.getLogger(__name__)


class LaneUpdate(msgspec.Struct, frozen=True):
    """The body of a lane request, and the content of `lane.json`. None selects the whole image."""

    lane: Corners | None


class LaneStore:
    """The active lane, and its persistence in the state directory.

    Attributes:
        lane: The active lane.
        corners: Its vertices as fractions of the image size, or None for the whole image.
        is_read_only: Whether the settings define the lane, so that the page cannot change it.
    """

    def __init__(self, settings: Settings) -> None:
        self._path: Path = get_state_directory(settings) / "lane.json"
        self.apply_settings(settings)

    def apply_settings(self, settings: Settings) -> None:
        """Activate the lane of `settings`, or else the stored one. Raises `SettingsError` or `StateError`."""
        corners = settings.passages.lane or self._read_stored_corners()
        if corners and not settings.passages.lane:
            log.info("using the lane that was drawn on the page, from %s", self._path)
            # An earlier release may have stored a self-intersecting lane, which must still load.
            if is_self_intersecting(corners):
                log.warning("the lane in %s crosses itself; draw it again", self._path)
            self.lane = Lane(corners)
        else:
            self.lane = build_lane(corners)
        self.corners = corners
        self.is_read_only = settings.passages.lane is not None

    def save_lane(self, update: LaneUpdate) -> None:
        """Validate, store and activate a drawn lane. Raises `SettingsError` or `StateError`."""
        if self.is_read_only:
            raise SettingsError("the settings file names a lane; remove 'lane' from [passages] to draw one")
        lane = build_lane(update.lane, "the lane")
        write_state_file(self._path, msgspec.json.encode(update))
        self.lane = lane
        self.corners = update.lane

    def _read_stored_corners(self) -> Corners | None:
        content = read_optional_file(self._path)
        try:
            return None if content is None else msgspec.json.decode(content, type=LaneUpdate).lane
        except ValueError as error:
            raise StateError(f"{self._path} is damaged; delete it, and draw the lane again") from error
