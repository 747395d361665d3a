"""Explain a passage's result to the operator: in sentences, and in images that fit a phone."""

import msgspec

from edgerecog.arrays import BgrImage
from edgerecog.events.schema import VehicleEvent
from edgerecog.kernels.layout import CROP_WIDTH_PX
from edgerecog.visualization.drawing import CAPTION_HEIGHT_PX, SPACING_PX, ZOOM
from edgerecog.visualization.explanation import MAX_DRAWN_CANDIDATES
from edgerecog.web.json_api import encode_jpeg_data_url

# These only choose the wording. The recognizer has already made the decision.
MIN_PLAUSIBLE_CONFIDENCE = 0.2
MIN_AMBIGUOUS_CONFIDENCE_RATIO = 0.4  # Of the second candidate to the first.
PANEL_JPEG_QUALITY = 85
PANEL_WIDTH_PX = ZOOM * CROP_WIDTH_PX


class ExplanationColumn(msgspec.Struct):
    """A crop and its line segments, as data URLs. `title` is the text that the page shows above them."""

    title: str
    crop: str
    segments: str


def format_confidence(confidence: float) -> str:
    """Return a probability as a percentage that claims no certainty."""
    if confidence > 0.99:
        return "over 99%"
    return "under 1%" if confidence < 0.01 else f"{confidence:.0%}"


def get_plausible_label(event: VehicleEvent) -> str | None:
    """Return the best candidate of `event`, if its confidence is high enough to be worth suggesting."""
    if event.candidates and event.candidates[0].confidence >= MIN_PLAUSIBLE_CONFIDENCE:
        return event.candidates[0].label
    return None


def list_reasons(event: VehicleEvent) -> list[str]:
    """Return sentences that explain the outcome of `event`, the main cause first."""
    names = [
        f"“{candidate.label}” ({format_confidence(candidate.confidence)})" for candidate in event.candidates
    ]
    if event.label:
        runner_up = f" The next best was {names[1]}." if len(names) > 1 else ""
        return [f"Its lines matched “{event.label}” clearly better than other vehicles.{runner_up}"]
    if not names:
        return ["Unknown, because the gallery had no label to compare it with. Teach the gate this model."]

    confidences = [candidate.confidence for candidate in event.candidates]
    if not get_plausible_label(event):
        reasons = [
            f"Unknown, because it resembled none of the labels. The nearest was {names[0]}. "
            "The gate had probably not been taught this model."
        ]
    elif len(names) > 1 and confidences[1] >= MIN_AMBIGUOUS_CONFIDENCE_RATIO * confidences[0]:
        reasons = [
            f"Unknown, because it matched both {names[0]} and {names[1]}. If they are one model, "
            "rename one to the other under Labels. Otherwise teach more pictures of each."
        ]
    else:
        reasons = [
            f"Unknown, because its match with {names[0]} was too weak to rule out a model that the gate "
            "had not been taught. If that name is right, teach this picture to strengthen it."
        ]
    if event.plate is None:
        reasons.append("No plate was visible, so the position and size of the rear were estimated.")
    if event.direction == "toward":
        reasons.append("It drove toward the camera. A vehicle's front matches only pictures of fronts.")
    return reasons


def split_explanation(image: BgrImage, event: VehicleEvent) -> list[ExplanationColumn]:
    """Cut the stored `draw_explanation` image of `event` into its columns, the query's first.

    Captions in the image would be too small on a phone, so titles replace them. They are retained if the
    drawing omits a candidate, because the event then does not tell which one each column shows.
    """
    column_stride_px = PANEL_WIDTH_PX + SPACING_PX
    column_count = image.shape[1] // column_stride_px
    panel_height_px = (image.shape[0] - SPACING_PX) // 2
    candidates = event.candidates[:MAX_DRAWN_CANDIDATES]
    has_all_candidates = column_count == 1 + len(candidates)
    if has_all_candidates:
        titles = [
            f"{candidate.label} ({format_confidence(candidate.confidence)})" for candidate in candidates
        ]
    else:
        titles = [f"Candidate {number}" for number in range(1, column_count)]

    columns = []
    for index, title in enumerate(["This vehicle", *titles]):
        column = image[: 2 * panel_height_px, index * column_stride_px :][:, :PANEL_WIDTH_PX]
        crop = column[CAPTION_HEIGHT_PX if has_all_candidates else 0 : panel_height_px]
        segments = column[panel_height_px + CAPTION_HEIGHT_PX :]
        urls = [encode_jpeg_data_url(panel, PANEL_JPEG_QUALITY) for panel in (crop, segments)]
        columns.append(ExplanationColumn(title, *urls))
    return columns
