"""Draw every stage from a photo to its pairwise geometric histograms, and their reconstruction."""

import math
from typing import cast

import cv2
import numpy as np

from edgerecog.arrays import BgrImage, Float32Array, UInt8Array
from edgerecog.features.descriptor import unpack_segments
from edgerecog.features.edges import STRONG_EDGE_THRESHOLD, detect_edges
from edgerecog.imaging.crop import Crop
from edgerecog.imaging.transforms import resize_image
from edgerecog.kernels.layout import CROP_HEIGHT_PX, CROP_WIDTH_PX
from edgerecog.recognition.extraction import VehicleFeatures
from edgerecog.shape import (
    Binning,
    coarse_binning,
    fine_binning,
    fit_segments,
    pairwise_histograms,
    reconstruct,
)
from edgerecog.visualization.drawing import (
    DIMMED_BRIGHTNESS,
    MATCHED_COLOR,
    QUERY_ONLY_COLOR,
    REFERENCE_ONLY_COLOR,
    WHITE,
    ZOOM,
    add_caption,
    draw_crop,
    draw_segments,
    tile_images,
)

CROP_SIZE_PX = CROP_WIDTH_PX, CROP_HEIGHT_PX
CROP_DIAGONAL_PX = math.hypot(*CROP_SIZE_PX)
PANEL_WIDTH_PX = ZOOM * CROP_WIDTH_PX
PANEL_HEIGHT_PX = ZOOM * CROP_HEIGHT_PX
EDGE_DISPLAY_GAIN = 2.5
# Reconstruction eliminates pixels by empty bins, and all of a rear's segments would fill all 32×32 bins.
MAX_COARSE_SEGMENTS = 32


def draw_stages(image: BgrImage, features: VehicleFeatures) -> BgrImage:
    """Draw a 3×3 grid of the stages that produce `features` from `image`. Pass both already redacted.

    The rows show the anchor, crop and edges; the fitted and the selected segments; and a
    histogram with two reconstructions.
    """
    crop = features.crop
    edge_strength = detect_edges(crop.image, crop.mask).strength
    edge_image = np.asarray(cv2.convertScaleAbs(edge_strength, alpha=EDGE_DISPLAY_GAIN), np.uint8)
    split_segments = fit_segments(edge_strength, strong=STRONG_EDGE_THRESHOLD)
    strip_segments = fit_segments(edge_strength, "strip", strong=STRONG_EDGE_THRESHOLD)

    segments = unpack_segments(features.descriptor)
    top_segments = segments[:MAX_COARSE_SEGMENTS]
    longest_index = int(np.hypot(*(segments[:, 2:] - segments[:, :2]).T).argmax())
    descriptor_panel = _draw_segment_panel(crop, segments)
    draw_segments(descriptor_panel, segments[[longest_index]], MATCHED_COLOR)

    panels = [
        _draw_anchor_panel(image, features),
        add_caption(draw_crop(crop, ZOOM), "crop"),
        add_caption(_enlarge_to_panel(edge_image), "edges"),
        add_caption(
            _draw_segment_panel(crop, split_segments), f"recursive split: {len(split_segments)} segments"
        ),
        add_caption(
            _draw_segment_panel(crop, strip_segments), f"strip fitter: {len(strip_segments)} segments"
        ),
        add_caption(descriptor_panel, f"descriptor: {len(segments)} segments", ("longest", MATCHED_COLOR)),
        add_caption(_draw_histogram(segments, longest_index), "its type (v) histogram: x angle, y distance"),
        add_caption(_draw_reconstruction(segments, fine_binning(CROP_DIAGONAL_PX)), "reconstruction, fine"),
        add_caption(
            _draw_reconstruction(top_segments, coarse_binning(CROP_DIAGONAL_PX)),
            f"coarse, from the top {len(top_segments)} segments by weight",
        ),
    ]
    return tile_images(panels, 3)


def _enlarge_to_panel(gray: UInt8Array) -> BgrImage:
    enlarged = cv2.resize(gray, (PANEL_WIDTH_PX, PANEL_HEIGHT_PX), interpolation=cv2.INTER_NEAREST)
    return cast(BgrImage, cv2.cvtColor(enlarged, cv2.COLOR_GRAY2BGR))


def _draw_anchor_panel(image: BgrImage, features: VehicleFeatures) -> BgrImage:
    """Draw the whole image with the vehicle's box and the plate's outline."""
    height, width = image.shape[:2]
    scale = min(PANEL_WIDTH_PX / width, PANEL_HEIGHT_PX / height)
    panel = resize_image(image, (max(round(width * scale), 1), max(round(height * scale), 1)))
    x0, y0, x1, y1 = (round(coordinate * scale) for coordinate in features.box)
    cv2.rectangle(panel, (x0, y0), (x1, y1), REFERENCE_ONLY_COLOR)

    caption = "anchor: none"
    detection = features.detection
    if detection:
        caption = "anchor: estimated, no plate is visible" if detection.is_virtual else "anchor: the plate"
        color = QUERY_ONLY_COLOR if detection.is_virtual else MATCHED_COLOR
        outline = [np.rint(detection.corners * scale).astype(np.int32)]
        cv2.fillPoly(panel, outline, (0, 0, 0))
        cv2.polylines(panel, outline, True, color, 2, cv2.LINE_AA)
    right_padding_px = PANEL_WIDTH_PX - panel.shape[1]
    return add_caption(np.pad(panel, ((0, 0), (0, right_padding_px), (0, 0))), caption)


def _draw_segment_panel(crop: Crop, segments: Float32Array) -> BgrImage:
    """Draw `segments` over the dimmed crop, with their endpoints marked."""
    panel = draw_segments(draw_crop(crop, ZOOM, DIMMED_BRIGHTNESS), segments, WHITE)
    xs, ys = ((segments.reshape(-1, 2) + 0.5) * ZOOM).astype(np.intp).T
    panel[ys, xs] = QUERY_ONLY_COLOR
    return panel


def _draw_histogram(segments: Float32Array, reference_index: int) -> BgrImage:
    """Draw the square root of one reference segment's histogram, with angle 0 at the center."""
    bins = pairwise_histograms(segments, "v", Binning(32, 64)).bins[reference_index, 0]
    roots = np.sqrt(np.maximum(bins, 0))
    centered = np.roll(roots, len(roots) // 2, 0).T
    return _enlarge_to_panel((centered * (255 / roots.max())).astype(np.uint8))


def _draw_reconstruction(segments: Float32Array, binning: Binning) -> BgrImage:
    mask = reconstruct(pairwise_histograms(segments, "v", binning), CROP_SIZE_PX)
    return _enlarge_to_panel(mask * np.uint8(255))
