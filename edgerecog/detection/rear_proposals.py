"""Proposes where a vehicle's plate would be from a thumbnail, whether or not a plate is visible."""

import math

import numpy as np

from edgerecog.arrays import BgrImage, Box, UInt8Array
from edgerecog.detection.networks import (
    CELL_PX,
    compute_logit,
    convert_to_gray,
    find_peaks,
    get_thread_network,
)
from edgerecog.imaging.plate_detection import PlateDetection, create_virtual_plate
from edgerecog.imaging.transforms import resize_image

# Mean sides of the two thumbnails. Together they show rears from 1/7 of the image's mean side to its width.
VIEW_SIZES_PX = (96, 176)
MIN_PROPOSAL_PROBABILITY = 0.2
LOG_SCALE_WEIGHT = (
    3.0  # Logits per unit of log scale in the ranking; part of a rear can resemble a small one.
)
MIN_REGION_SIDE_PX = 48
MAX_REGION_ASPECT = 6
SUPPRESSION_RADIUS_PLATE_UNITS = 2.5


def _find_view_peaks(gray: UInt8Array, view_size_px: int) -> list[tuple[float, float, float, float]]:
    """Return the probability, x, y and scale of each peak, as a weighted mean over its 3 × 3 cells."""
    height, width = gray.shape
    resize_factor = view_size_px / math.sqrt(width * height)
    column_count, row_count = (max(round(side * resize_factor / CELL_PX), 1) for side in (width, height))
    view = resize_image(gray, (column_count * CELL_PX, row_count * CELL_PX))
    logits, x_offsets, y_offsets, log_scales = get_thread_network("rear_proposer").run(view)
    probabilities = 0.5 + np.tanh(logits / 2) / 2
    row_centers, column_centers = np.indices((row_count, column_count)) + 0.5
    xs = (column_centers + x_offsets) * width / column_count
    ys = (row_centers + y_offsets) * height / row_count
    cell_side_px = math.sqrt(width * height / (row_count * column_count))

    peaks = []
    for row, column in find_peaks(probabilities, MIN_PROPOSAL_PROBABILITY):
        window = np.s_[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
        weights = probabilities[window] ** 2
        x, y, log_scale = (
            float(np.average(plane[window], weights=weights)) for plane in (xs, ys, log_scales)
        )
        peaks.append((float(probabilities[row, column]), x, y, math.exp(log_scale) * cell_side_px))
    return peaks


def propose_rears(image: BgrImage, region: Box | None = None) -> list[PlateDetection]:
    """Return approximate, horizontal virtual plates in `region`, the large and probable first."""
    image_size = (image.shape[1], image.shape[0])
    x0, y0, x1, y1 = (max(edge, 0) for edge in region or (0, 0, *image_size))
    searched = image[y0:y1, x0:x1]
    short_side_px, long_side_px = sorted(searched.shape[:2])
    if short_side_px < max(MIN_REGION_SIDE_PX, long_side_px / MAX_REGION_ASPECT):
        return []
    gray = convert_to_gray(searched)
    peaks = [peak for view_size_px in VIEW_SIZES_PX for peak in _find_view_peaks(gray, view_size_px)]
    peaks.sort(key=lambda peak: -compute_logit(peak[0]) - LOG_SCALE_WEIGHT * math.log(peak[3]))

    proposals: list[PlateDetection] = []
    for probability, x, y, scale_px in peaks:
        center = (x0 + x, y0 + y)
        if all(
            math.dist(center, other.center) > SUPPRESSION_RADIUS_PLATE_UNITS * other.scale_px
            for other in proposals
        ):
            proposals.append(create_virtual_plate(center, np.eye(2) * scale_px, probability, image_size))
    return proposals
