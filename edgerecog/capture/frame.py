"""A decoded frame, and the request that selects it."""

from dataclasses import dataclass

from edgerecog.arrays import BgrImage

MAX_PIXELS = 4096 * 2304  # The largest of the 4K formats.
MIN_OUTAGE_S = 0.5
INTERVAL_TOLERANCE_S = 0.25  # The frame period of a slow camera, by which a requested interval is overshot.

Region = tuple[float, float, float, float]
"""x0, y0, x1, y1 as fractions of the upright image."""

WHOLE_IMAGE: Region = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True, slots=True)
class Frame:
    """An upright image with square pixels. The source may overwrite `image` after the next request."""

    image: BgrImage
    time_s: float
    """When it was filmed, strictly increasing. For a camera this is on the monotonic clock."""
    unix_s: float
    """When it was filmed, on the wall clock, which may step."""
    position_s: float | None = None
    """Seconds from the start of the recording; None for a camera."""
    recording: str | None = None
    """The path of the recording; None for a camera."""
    outage_s: float = 0.0
    """Camera time directly before this frame that was not observed; infinite for an unrelated recording.

    It is zero after an idle interval, in which capture verified that nothing moved.
    """


@dataclass(frozen=True, slots=True)
class FrameRequest:
    """Selects the first frame that is at least `interval_s` later than the previous one.

    With `is_idle`, capture may return only key frames for as long as nothing moves in `region`.
    """

    interval_s: float = 0.0
    is_idle: bool = False
    region: Region = WHOLE_IMAGE


def measure_outage(unobserved_s: float, request: FrameRequest) -> float:
    """Return `unobserved_s`, or zero if the requested interval accounts for it."""
    tolerance_s = max(MIN_OUTAGE_S, request.interval_s + INTERVAL_TOLERANCE_S)
    return unobserved_s if unobserved_s > tolerance_s else 0.0
