"""The interface through which other components receive the daemon's frames and events."""

from edgerecog.capture.frame import Frame
from edgerecog.config.settings import Settings
from edgerecog.events.schema import StatusEvent, VehicleEvent
from edgerecog.pipeline.passage import Passage

# For each observer's thread. Two such timeouts fit in the daemon's documented shutdown time of 2 s.
SHUTDOWN_TIMEOUT_S = 0.6


class Observer:
    """A base class whose callbacks do nothing. Subclasses override the ones they need.

    The daemon's main loop calls them after it has published the event, so they must not block.
    """

    @property
    def needs_frames(self) -> bool:
        """Whether frames must keep coming while nothing moves. Otherwise only key frames may."""
        return False

    def on_frame(self, frame: Frame) -> None:
        """Handle a processed frame. `frame.image` is valid only during the call; copy it to retain it."""

    def on_vehicle(self, event: VehicleEvent, passage: Passage) -> None:
        """Handle a published vehicle event and the passage that produced it."""

    def on_reload(self, settings: Settings) -> None:
        """Handle settings that have been applied after SIGHUP."""

    def on_status(self, event: StatusEvent) -> None:
        """Handle a published status event."""
