"""Draw a query's segments over those of its best candidates."""

import numpy as np

from edgerecog.arrays import BgrImage, Float32Array
from edgerecog.features.segment_arrays import compute_endpoints, extract_subsegments
from edgerecog.imaging.crop import Crop
from edgerecog.kernels.layout import CROP_HEIGHT_PX, CROP_WIDTH_PX
from edgerecog.matching.hausdorff import find_nearest_segments
from edgerecog.matching.matcher import COHORT_ID, MatchResult
from edgerecog.recognition.extraction import VehicleFeatures
from edgerecog.recognition.templates import extract_from_thumbnail
from edgerecog.recognition.verdict import Verdict
from edgerecog.visualization.drawing import (
    BACKGROUND_LEVEL,
    DIMMED_BRIGHTNESS,
    MATCHED_COLOR,
    QUERY_ONLY_COLOR,
    REFERENCE_ONLY_COLOR,
    WHITE,
    ZOOM,
    Color,
    add_caption,
    draw_crop,
    draw_segments,
    tile_images,
)

MAX_MATCHED_DISTANCE_RATIO = 0.6  # A segment within this fraction of `cap_px` is drawn as matched.
MAX_DRAWN_CANDIDATES = 3
MAX_EXPLAINED_PHOTOS = 50


def draw_explanation(features: VehicleFeatures, match: MatchResult, verdict: Verdict, title: str) -> BgrImage:
    """Draw one column for the query, and one for each of the best candidates of `verdict`.

    `features` is the redacted crop hypothesis that produced `match`. Each column has a crop above
    and segments below. Raises `GalleryError` if a candidate's thumbnail cannot be read.
    """
    query_segments = extract_subsegments(features.descriptor)
    crop_panel = add_caption(draw_crop(features.crop, ZOOM), title, _format_outcome(verdict))
    segment_panel = draw_crop(features.crop, ZOOM, DIMMED_BRIGHTNESS)
    draw_segments(segment_panel, compute_endpoints(query_segments), WHITE)
    columns = [np.vstack([crop_panel, add_caption(segment_panel, "line segments")])]

    best_row_by_label = _find_best_rows(match)
    for candidate in verdict.candidates[:MAX_DRAWN_CANDIDATES]:
        row = best_row_by_label.get(candidate.label)
        if row is None:  # The verdict fuses several frames, and this frame did not shortlist the label.
            continue
        entry = match.gallery.entries[match.entry_indices[row]]
        entry_panel = add_caption(
            draw_crop(extract_from_thumbnail(entry).crop, ZOOM),
            f"{candidate.confidence:.0%}",
            entry.label,
            (entry.source, REFERENCE_ONLY_COLOR),
        )
        columns.append(np.vstack([entry_panel, _draw_overlay(features.crop, query_segments, match, row)]))
    return tile_images(columns, len(columns))


def draw_empty_explanation(verdict: Verdict, title: str) -> BgrImage:
    """Draw a captioned blank panel, for a photo that shows no vehicle."""
    panel = np.full((CROP_HEIGHT_PX, ZOOM * CROP_WIDTH_PX, 3), BACKGROUND_LEVEL, np.uint8)
    return add_caption(panel, title, _format_outcome(verdict))


def _format_outcome(verdict: Verdict) -> str:
    return verdict.label or verdict.outcome.replace("_", " ")


def _find_best_rows(match: MatchResult) -> dict[str, int]:
    """Return, for each label in `match`, the row of its highest-scoring entry."""
    best_row_by_label: dict[str, int] = {}
    for row in np.argsort(-match.scores).tolist():
        entry_index = match.entry_indices[row]
        if entry_index != COHORT_ID:
            best_row_by_label.setdefault(match.gallery.entries[entry_index].label, row)
    return best_row_by_label


def _draw_overlay(crop: Crop, query_segments: Float32Array, match: MatchResult, row: int) -> BgrImage:
    """Draw the aligned segments of the candidate in `row` with the query's, colored by whether they match."""
    is_mirrored = bool(match.poses.is_mirrored[row])
    descriptor = match.candidates.descriptors[row]
    reference_segments = extract_subsegments(descriptor, is_mirrored, match.poses.warps[row])
    reference_nearest, query_nearest = find_nearest_segments(reference_segments, query_segments, match.tuning)
    max_squared_distance = (MAX_MATCHED_DISTANCE_RATIO * match.tuning.cap_px) ** 2

    overlay = draw_crop(crop, ZOOM, DIMMED_BRIGHTNESS)
    for segments, squared_distances, unmatched_color in (
        (reference_segments, reference_nearest[0], REFERENCE_ONLY_COLOR),
        (query_segments, query_nearest[0], QUERY_ONLY_COLOR),
    ):
        is_matched = squared_distances <= max_squared_distance
        endpoints = compute_endpoints(segments)
        draw_segments(overlay, endpoints[~is_matched], unmatched_color)
        draw_segments(overlay, endpoints[is_matched], MATCHED_COLOR)

    legend: list[tuple[str, Color]] = [
        ("matched", MATCHED_COLOR),
        ("photo only", QUERY_ONLY_COLOR),
        ("entry only", REFERENCE_ONLY_COLOR),
    ]
    if is_mirrored:
        legend.append(("mirrored", WHITE))
    return add_caption(overlay, *legend)
