"""Measure the quality warnings and the clustering of unknown passages, on rear-eu.

python -m tools.evaluation.enrollment DATA
"""

import random
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from edgerecog.arrays import BgrImage
from edgerecog.enrollment.builder import enroll_photos
from edgerecog.enrollment.passage_recording import record_passage
from edgerecog.enrollment.passage_store import PassageStore, list_pending_clusters
from edgerecog.events.schema import VehicleEvent
from edgerecog.features.rectification import rectify_rear
from edgerecog.gallery import Gallery
from edgerecog.imaging import quality
from edgerecog.imaging.photos import read_photo
from edgerecog.pipeline.passage import Passage
from edgerecog.recognition.recognizer import Recognizer
from tools.evaluation import datasets
from tools.evaluation.degradations import apply_defocus, darken_image, downscale_image, shear_image
from tools.testing.brokers import make_vehicle_event

ARRIVAL_ORDER_COUNT = 3
# The expected warning and the function of each degradation.
DEGRADATIONS: dict[str, tuple[str | None, Callable[[BgrImage], BgrImage]]] = {
    "Unchanged": (None, lambda image: image),
    "At 0.15 of the size": (quality.SMALL, lambda image: downscale_image(image, 0.15)),
    "Sheared by 22°": (quality.OBLIQUE, lambda image: shear_image(image, 0.4)),
    "Blurred by σ = 6 px": (quality.BLURRED, lambda image: apply_defocus(image, 6)),
    "At a tenth of the light": (quality.DARK, lambda image: darken_image(image, 0.1)),
}


def measure_quality_warnings(photos: dict[str, list[Path]]) -> list[tuple[str, ...]]:
    """Return a row for each degradation. Two photos of each label are the gallery, and the rest queries."""
    recognizer = Recognizer(enroll_photos({label: files[:2] for label, files in photos.items()}))
    queries = [(label, read_photo(file).picture) for label, files in photos.items() for file in files[2:]]
    rows = []
    for name, (expected_warning, degrade) in DEGRADATIONS.items():
        warnings = []
        is_correct = []
        for label, image in ((label, degrade(image)) for label, image in queries):
            plate = recognizer.detector.detect_primary_plate(image)
            warnings.append(
                quality.find_quality_warnings(rectify_rear(image, plate), plate) if plate else None
            )
            is_correct.append(plate is not None and recognizer.recognize(image).label == label)
        columns = (
            [found == () for found in warnings],
            [expected_warning in (found or ()) for found in warnings],
            is_correct,
        )
        rows.append((f"{name} ({len(queries)})", *map(datasets.format_percent, columns)))
    return rows


def record_image(store: PassageStore, image: BgrImage, seq: int, recognizer: Recognizer) -> VehicleEvent:
    """Store `image` as a passage of one frame, as the daemon would, and return its event."""
    verdict = recognizer.recognize(image)
    event = replace(make_vehicle_event("north", verdict.label), seq=seq)
    detection = recognizer.detector.detect_primary_plate(image)
    assert detection is not None
    frame = recognizer.score_frame(image, detection)
    passage = Passage(event.id, verdict, "away", (frame,), 0.0, image)
    record_passage(store, event, passage, recognizer, recognizer.detector, 0.0)
    return event


def measure_clustering(photos: dict[str, list[Path]], seed: int) -> tuple[object, ...]:
    """Record the photos in shuffled order at a gate with no gallery, and return the clusters' table row."""
    arrivals = [(label, file) for label, files in photos.items() for file in files]
    random.Random(seed).shuffle(arrivals)
    recognizer = Recognizer(Gallery())
    with tempfile.TemporaryDirectory() as directory:
        store = PassageStore(Path(directory))
        for seq, (_, file) in enumerate(arrivals):
            image = read_photo(file).picture
            if recognizer.detector.detect_primary_plate(image):
                record_image(store, image, seq, recognizer)
        pending_clusters = list_pending_clusters(store.list_passages(), ()).values()
    label_counts = [
        Counter(arrivals[record.event.seq][0] for record in cluster) for cluster in pending_clusters
    ]
    impure_count = sum(cluster.total() - max(cluster.values()) for cluster in label_counts)
    return (
        seed,
        sum(cluster.total() for cluster in label_counts),
        len(photos),
        len(label_counts),
        impure_count,
    )


def main() -> None:
    data = datasets.parse_data_directory(__doc__)
    for name, half in (("Development", datasets.DEVELOPMENT), ("Held out", datasets.HELD_OUT)):
        photos = datasets.list_photos(data, "rear-eu", half)
        datasets.print_table(
            (name, "No warning", "Expected warning", "Recognized"), measure_quality_warnings(photos)
        )
        rows = (measure_clustering(photos, seed) for seed in range(ARRIVAL_ORDER_COUNT))
        datasets.print_table(("Order", "Photos", "Models", "Clusters", "In another model's cluster"), rows)


if __name__ == "__main__":
    main()
