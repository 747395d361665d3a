"""Turn a decided passage into a stored record: a template, an explanation image and a cluster."""

import logging

import cv2

from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.enrollment.clustering import find_nearest_cluster
from edgerecog.enrollment.passage_store import (
    PassageRecord,
    PassageStore,
    compute_passage_digest,
    list_pending_clusters,
)
from edgerecog.enrollment.thumbnail import encode_redacted_thumbnail
from edgerecog.errors import GalleryError
from edgerecog.events.schema import VehicleEvent
from edgerecog.gallery import Entry, Gallery
from edgerecog.imaging.quality import find_quality_warnings
from edgerecog.matching.comparator import VehicleQuery
from edgerecog.pipeline.passage import Passage
from edgerecog.recognition.recognizer import Recognizer
from edgerecog.recognition.templates import Template, create_template
from edgerecog.visualization.drawing import redact_features
from edgerecog.visualization.explanation import draw_explanation

log = logging.getLogger(__name__)

EXPLANATION_JPEG_QUALITY = 60


def record_passage(
    store: PassageStore,
    event: VehicleEvent,
    passage: Passage,
    recognizer: Recognizer,
    detector: PlateDetector,
    now_s: float,
) -> None:
    """Add `passage` to `store`, reusing the features and the match result of its best frame.

    `recognizer` supplies the current gallery, `detector` finds the plates to redact, and `now_s`
    is the Unix time. Only unknown vehicles are clustered.
    """
    features = passage.best_frame.features
    thumbnail, corners = encode_redacted_thumbnail(passage.image, features, False, detector)
    digest = compute_passage_digest(event.id)
    template = create_template(Entry("", "", digest, False, corners, thumbnail), passage.image, features)
    cluster_id = find_cluster(template, store, recognizer.gallery) if event.outcome == "unknown" else None
    explanation = _encode_explanation(passage, event.seq, detector)
    quality_warnings = find_quality_warnings(features.crop, passage.detection)
    record = PassageRecord(event, quality_warnings, digest, corners, cluster_id)
    store.add(record, template, explanation, now_s)


def find_cluster(template: Template, store: PassageStore, gallery: Gallery) -> int | None:
    """Return the ID of the pending cluster that `template` belongs to, or None.

    The passages in `store` that are not enrolled in `gallery` are the candidates.
    """
    enrolled_digests = {entry.digest for entry in gallery.entries}
    clusters = list_pending_clusters(store.list_passages(), enrolled_digests)
    passage_ids = [record.event.id for cluster in clusters.values() for record in cluster]
    if not passage_ids:
        return None
    label = find_nearest_cluster(
        store.load_templates(passage_ids), VehicleQuery.from_record(template.descriptor)
    )
    return None if label is None else int(label)


def _encode_explanation(passage: Passage, seq: int, detector: PlateDetector) -> bytes | None:
    """Return the redacted explanation as a JPEG, or None if a candidate's thumbnail is unreadable."""
    _, features = redact_features(passage.image, passage.best_frame.features, detector)
    try:
        image = draw_explanation(features, passage.best_frame.match, passage.verdict, f"#{seq}")
    except GalleryError as error:  # The gallery file was overwritten after the frame was matched.
        log.warning("vehicle %d is stored without its explanation image: %s", seq, error)
        return None
    _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, EXPLANATION_JPEG_QUALITY])
    return encoded.tobytes()
