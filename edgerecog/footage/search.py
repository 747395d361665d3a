"""Rank the vehicles in footage by their similarity to the vehicle in a photo."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgerecog.arrays import BgrImage
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.enrollment.builder import enroll_image
from edgerecog.enrollment.clustering import label_by_index
from edgerecog.errors import PhotoError
from edgerecog.footage.vehicle import FootageVehicle
from edgerecog.gallery.model import MAX_ENTRIES
from edgerecog.imaging.photos import read_photo
from edgerecog.matching.comparator import VehicleQuery
from edgerecog.parallel import parallel_map
from edgerecog.recognition.extraction import extract_features
from edgerecog.recognition.recognizer import Recognizer, create_query
from edgerecog.recognition.templates import Template, assemble_gallery

PHOTO_LABEL = "photo"
MIN_CANDIDATE_COUNT = 40  # So that the best results do not depend on a small `limit`.


@dataclass(frozen=True, eq=False)
class SearchPhoto:
    """The vehicle to search for, as a query and as a gallery entry."""

    query: VehicleQuery
    template: Template


@dataclass(frozen=True, slots=True)
class SearchResult:
    """A vehicle and its similarity to the photo.

    `score` is the mean of the matcher's scores in the two directions. Higher is more similar.
    """

    vehicle: FootageVehicle
    score: float


def load_search_photo(path: Path) -> SearchPhoto:
    """Read the photo at `path`. Raises `PhotoError` if it is unreadable or shows no vehicle."""
    image = read_photo(path).picture
    search_photo = create_search_photo(image, path.name)
    if search_photo is None:
        raise PhotoError(f"{path}: no vehicle found; use a photo of the whole rear, with its plate in view")
    return search_photo


def create_search_photo(image: BgrImage, name: str) -> SearchPhoto | None:
    """Describe the nearest vehicle in `image`, or return None if there is none."""
    detector = get_thread_detector()
    features = extract_features(image, detector)
    template = enroll_image(image, PHOTO_LABEL, name, False, detector)
    if features is None or template is None:
        return None
    return SearchPhoto(create_query(image, features), template)


def search_vehicles(photo: SearchPhoto, vehicles: Sequence[FootageVehicle], limit: int) -> list[SearchResult]:
    """Return the `limit` vehicles that are most similar to `photo`, best first.

    The photo is matched against the vehicles to select candidates, and each candidate against the photo.
    """
    candidate_count = max(limit, MIN_CANDIDATE_COUNT)
    forward_scores: dict[int, float] = {}
    for start in range(0, len(vehicles), MAX_ENTRIES):
        batch_scores = _find_candidates(photo.query, vehicles[start : start + MAX_ENTRIES], candidate_count)
        forward_scores.update((start + index, score) for index, score in batch_scores.items())

    photo_recognizer = Recognizer(assemble_gallery([photo.template]))

    def score_candidate(index: int) -> SearchResult:
        query = VehicleQuery.from_record(vehicles[index].template.descriptor)
        reverse_score = photo_recognizer.match_query(query).scores.labels[PHOTO_LABEL]
        return SearchResult(vehicles[index], (forward_scores[index] + reverse_score) / 2)

    results = parallel_map(score_candidate, sorted(forward_scores), "Ranking")
    return sorted(results, key=lambda result: -result.score)[:limit]


def _find_candidates(query: VehicleQuery, vehicles: Sequence[FootageVehicle], count: int) -> dict[int, float]:
    """Return the scores of at least the `count` best `vehicles`, by index.

    One match scores about ten entries, so it is repeated on the remaining ones.
    """
    gallery = label_by_index(assemble_gallery([vehicle.template for vehicle in vehicles]))
    scores: dict[int, float] = {}
    while len(scores) < min(count, len(gallery)):
        remaining = gallery.select_entries([index for index in range(len(gallery)) if index not in scores])
        label_scores = Recognizer(remaining).match_query(query).scores.labels
        scores.update((int(label), score) for label, score in label_scores.items())
    return scores
