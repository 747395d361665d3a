"""Create the match data of gallery entries, from a photo's features or from a stored thumbnail."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edgerecog.arrays import BgrImage, UInt8Array
from edgerecog.errors import GalleryError
from edgerecog.features.histogram import compute_histogram
from edgerecog.features.segment_arrays import extract_subsegments
from edgerecog.features.views import View, unpack_view
from edgerecog.gallery import Entry, Gallery
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.matching.znorm import add_znorm_offsets, load_znorm_model
from edgerecog.recognition.extraction import VehicleFeatures, extract_at_plate, extract_packed_views

MIN_PLATE_AREA_PX = 1


class Template(NamedTuple):
    """One row of a gallery: an entry, its packed views with Z-norm offsets, and its shortlist histogram."""

    entry: Entry
    descriptor: UInt8Array
    histogram: UInt8Array


def complete_template(entry: Entry, record: UInt8Array) -> Template:
    """Compute the Z-norm offsets and the histogram that a gallery stores with the packed `record`."""
    histogram = compute_histogram(extract_subsegments(unpack_view(record, View.PLATE)))
    return Template(entry, add_znorm_offsets(record, load_znorm_model()), histogram)


def create_template(entry: Entry, image: BgrImage, features: VehicleFeatures) -> Template:
    """Return the template of the vehicle that has `features` in `image`."""
    return complete_template(entry, extract_packed_views(image, features, entry.cropped))


def recreate_template(entry: Entry) -> Template:
    """Return the template of `entry`, extracted from its thumbnail. Raises `GalleryError` if invalid."""
    image, detection = decode_thumbnail(entry)
    return create_template(entry, image, extract_at_plate(image, detection, entry.cropped))


def assemble_gallery(templates: Sequence[Template]) -> Gallery:
    """Return a gallery of `templates`, with the default tuning."""
    if not templates:
        return Gallery()
    entries, descriptors, histograms = zip(*templates, strict=True)
    return Gallery(entries, np.stack(descriptors), np.stack(histograms))


def extract_from_thumbnail(entry: Entry) -> VehicleFeatures:
    """Return the features of the thumbnail that `entry` stores.

    Raises `GalleryError` if the thumbnail or its plate corners are invalid.
    """
    return extract_at_plate(*decode_thumbnail(entry), entry.cropped)


def decode_thumbnail(entry: Entry) -> tuple[BgrImage, PlateDetection | None]:
    """Return the thumbnail of `entry`, and its plate. Raises `GalleryError` if either is invalid."""
    entry_name = f"{entry.label!r} from {entry.source!r}"
    image = cv2.imdecode(np.frombuffer(entry.read_thumbnail(), np.uint8), cv2.IMREAD_COLOR)
    if image is None:
        raise GalleryError(f"the thumbnail of {entry_name} cannot be decoded")
    detection = None
    if entry.corners:
        corners = np.array(entry.corners, np.float32).reshape(-1, 2)
        area_px = cv2.contourArea(corners)
        if not area_px >= MIN_PLATE_AREA_PX:  # Also rejects NaN.
            raise GalleryError(f"the plate corners of {entry_name} enclose an area of only {area_px:g} px")
        height, width = image.shape[:2]
        detection = PlateDetection(corners, 1, (width, height))
    return image.astype(np.uint8, copy=False), detection
