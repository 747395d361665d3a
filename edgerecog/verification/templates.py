"""The stored templates of a credential's vehicles: their creation, migration and refresh policy."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from edgerecog.colors import Color
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.enrollment.thumbnail import encode_redacted_thumbnail
from edgerecog.events.schema import VerificationReason, VerificationResult
from edgerecog.features.color import ColorEstimate
from edgerecog.gallery import Entry
from edgerecog.kernels.layout import DESCRIPTOR_VERSION
from edgerecog.recognition.identity import KnownVehicles
from edgerecog.recognition.templates import Template, assemble_gallery, create_template, recreate_template
from edgerecog.verification.sample import VehicleSample

MAX_TEMPLATES = 5  # For each vehicle.
REFRESH_INTERVAL_S = 86_400.0  # A full set changes at most this often in each lighting, which limits writes.
MAX_DARK_MEAN = 50  # Of an image's pixel values.

# "colorless" is monochrome, or under a strong color cast.
Lighting = Literal["bright", "dark", "colorless"]


class StoredTemplate(Struct, frozen=True, kw_only=True):
    """One image of a vehicle. The field names are part of the store's format.

    Attributes:
        vehicle: Numbers the vehicles of one credential.
        is_pinned: Whether it was enrolled or approved. Such a template is never replaced, which limits drift.
        source: As in `VehicleSample`.
        thumbnail, corners: As in a gallery's `Entry`. Another descriptor version re-extracts from them.
    """

    vehicle: int = 1
    is_pinned: bool = True
    source: str
    created_s: float
    lighting: Lighting
    color_probabilities: tuple[float, ...]
    color_reliability: float
    thumbnail: bytes
    corners: tuple[float, ...]
    descriptor_version: str
    descriptor: bytes
    histogram: bytes

    @property
    def color(self) -> ColorEstimate:
        """The paint color in the original image."""
        return ColorEstimate(np.array(self.color_probabilities, np.float32), self.color_reliability)

    @property
    def entry(self) -> Entry:
        """The gallery entry of this template. Its label is the vehicle's number."""
        return Entry(str(self.vehicle), self.source, b"", False, self.corners, self.thumbnail)


class Refusal(Struct, frozen=True, kw_only=True):
    """A vehicle that was not accepted for a credential, stored so that an operator can approve it."""

    verification_id: str
    record_id: str
    result: VerificationResult
    reason: VerificationReason | None
    expected_color: Color | None
    template: StoredTemplate


def classify_lighting(sample: VehicleSample) -> Lighting:
    """Return the lighting class of `sample`."""
    if not sample.color.is_reliable:
        return "colorless"
    return "dark" if sample.image[::16, ::16].mean() <= MAX_DARK_MEAN else "bright"


def create_stored_template(sample: VehicleSample, now_s: float) -> StoredTemplate:
    """Return the pinned template of the best frame of `sample`."""
    features = sample.frames[0]
    thumbnail, corners = encode_redacted_thumbnail(sample.image, features, False, get_thread_detector())
    template = create_template(
        Entry("", sample.source, b"", False, corners, thumbnail), sample.image, features
    )
    return StoredTemplate(
        source=sample.source,
        created_s=now_s,
        lighting=classify_lighting(sample),
        color_probabilities=tuple(sample.color.probabilities.tolist()),
        color_reliability=sample.color.reliability,
        thumbnail=thumbnail,
        corners=corners,
        descriptor_version=DESCRIPTOR_VERSION,
        descriptor=template.descriptor.tobytes(),
        histogram=template.histogram.tobytes(),
    )


def migrate_templates(templates: Mapping[int, StoredTemplate]) -> dict[int, StoredTemplate]:
    """Return the `templates` that have another descriptor version, re-extracted from their thumbnails."""
    outdated = {
        number: stored
        for number, stored in templates.items()
        if stored.descriptor_version != DESCRIPTOR_VERSION
    }
    recreated = [recreate_template(stored.entry) for stored in outdated.values()]
    return {
        number: replace(
            stored,
            descriptor_version=DESCRIPTOR_VERSION,
            descriptor=template.descriptor.tobytes(),
            histogram=template.histogram.tobytes(),
        )
        for (number, stored), template in zip(outdated.items(), recreated, strict=True)
    }


def build_known_vehicles(templates: Mapping[int, StoredTemplate]) -> KnownVehicles:
    """Return the vehicles of `templates`, which must have the current descriptor version."""
    rows = [
        Template(
            stored.entry,
            np.frombuffer(stored.descriptor, np.uint8),
            np.frombuffer(stored.histogram, np.uint8),
        )
        for stored in templates.values()
    ]
    return KnownVehicles(assemble_gallery(rows), [stored.color for stored in templates.values()])


def needs_refresh(
    templates: Mapping[int, StoredTemplate], source: str, lighting: Lighting, now_s: float
) -> bool:
    """Return whether a strong match from `source` should join one vehicle's `templates`."""
    if any(stored.source == source for stored in templates.values()):
        return False
    return len(templates) < MAX_TEMPLATES or all(
        now_s - stored.created_s >= REFRESH_INTERVAL_S
        for stored in templates.values()
        if stored.lighting == lighting
    )


def select_replaced_template(templates: Mapping[int, StoredTemplate], lighting: Lighting) -> int | None:
    """Return the number of the template that a new one in `lighting` replaces, or None if there is room.

    It is the oldest unpinned one of the commonest lighting, so day visits never displace a night visit.
    """
    if len(templates) < MAX_TEMPLATES:
        return None
    unpinned = {number: stored for number, stored in templates.items() if not stored.is_pinned}
    counts = Counter([lighting, *(stored.lighting for stored in unpinned.values())])
    return min(unpinned, key=lambda number: (-counts[unpinned[number].lighting], unpinned[number].created_s))
