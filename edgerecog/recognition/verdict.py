"""The recognition result for one vehicle."""

from dataclasses import dataclass
from typing import Literal

from edgerecog.arrays import Box
from edgerecog.colors import Color

Outcome = Literal["recognized", "unknown", "no_vehicle"]


@dataclass(frozen=True, slots=True)
class Candidate:
    """A label, and the calibrated probability that it is correct."""

    label: str
    confidence: float


@dataclass(frozen=True, slots=True)
class Verdict:
    """The recognition result for one vehicle.

    Attributes:
        label: The accepted label. It is None unless `outcome` is "recognized".
        confidence: The confidence of the first candidate, whether or not it was accepted.
        candidates: Up to five labels, the most probable first.
        box: The vehicle's (x0, y0, x1, y1) in pixels, or None if there is no vehicle.
        plate: The plate's (x0, y0, x1, y1) in pixels, or None if no plate is visible.
        color: The paint's color, or None if it is uncertain or the image is monochrome.
        particular: Whether `label` is marked as one particular vehicle, and was verified as that vehicle.
    """

    outcome: Outcome
    label: str | None = None
    confidence: float = 0.0
    candidates: tuple[Candidate, ...] = ()
    box: Box | None = None
    plate: Box | None = None
    color: Color | None = None
    particular: bool = False
