"""Draw a contact sheet of gallery entries."""

import numpy as np

from edgerecog.arrays import BgrImage
from edgerecog.features.descriptor import unpack_segments
from edgerecog.gallery import Gallery
from edgerecog.recognition.templates import extract_from_thumbnail
from edgerecog.visualization.drawing import (
    DIMMED_BRIGHTNESS,
    REFERENCE_ONLY_COLOR,
    WHITE,
    add_caption,
    draw_crop,
    draw_segments,
    tile_images,
)

MAX_SHEET_ENTRIES = 2000
MIN_SHEET_COLUMNS = 3


def draw_gallery_sheet(gallery: Gallery) -> BgrImage:
    """Draw each entry's crop beside its segments, sorted by label."""
    cells = []
    for index, entry in sorted(enumerate(gallery.entries), key=lambda item: item[1].label):
        crop = extract_from_thumbnail(entry).crop
        segment_panel = draw_crop(crop, brightness=DIMMED_BRIGHTNESS)
        draw_segments(segment_panel, unpack_segments(gallery.descriptors[index]), WHITE)
        cell = np.hstack([draw_crop(crop), segment_panel])
        cells.append(add_caption(cell, entry.label, (entry.source, REFERENCE_ONLY_COLOR)))
    column_count = max(MIN_SHEET_COLUMNS, round(len(cells) ** 0.5 / 2))
    return tile_images(cells, column_count)
