"""A vehicle that was found in a photo, a recording or a gate's passage store."""

from dataclasses import dataclass

from edgerecog.recognition.templates import Template

UNLABELED = "unlabeled"


@dataclass(frozen=True, slots=True)
class FootageVehicle:
    """A vehicle's template, whose thumbnail is redacted, and where and when it was seen.

    Attributes:
        file: The photo, recording or passage store.
        position_s: Seconds from the start of the recording; None for other sources.
        time: RFC 3339, in UTC; None for a photo.
        passage_id: The `id` of its event, for a stored passage.
    """

    template: Template
    file: str
    position_s: float | None = None
    time: str | None = None
    passage_id: str | None = None
