"""Match a gallery against itself to find suspect entries. The gallery is not changed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from edgerecog.gallery import Entry, Gallery
from edgerecog.matching.comparator import VehicleQuery
from edgerecog.matching.matcher import COHORT_ID
from edgerecog.parallel import ProgressCallback, no_progress, parallel_map
from edgerecog.recognition.calibration import get_calibration
from edgerecog.recognition.recognizer import Recognizer

# Most resized copies of a photo score higher. Few different frames of one car at one gate do.
MIN_DUPLICATE_SCORE = 0.55
# Labels whose scores differ by less can swap ranks from one photo to the next.
MIN_DISTINCT_SCORE_DIFFERENCE = 0.04


@dataclass(frozen=True, order=True)
class Finding:
    """One problem in a gallery. The field names and the kinds are part of the JSON output."""

    kind: Literal["duplicate", "mislabelled", "look-alike"]
    text: str


def audit_gallery(
    gallery: Gallery, entry_indices: Sequence[int] | None = None, progress: ProgressCallback = no_progress
) -> list[Finding]:
    """Return the duplicates, probable labeling errors and similar labels in `gallery`, sorted.

    If `entry_indices` is given, only those entries are used as queries.
    """
    recognizer = Recognizer(gallery)
    entry_counts = Counter(entry.label for entry in gallery.entries)
    indices = range(len(gallery)) if entry_indices is None else entry_indices
    findings_by_entry = parallel_map(
        lambda index: list(_audit_entry(index, recognizer, entry_counts)), indices, "Checking", progress
    )
    return sorted({finding for findings in findings_by_entry for finding in findings})


def _audit_entry(index: int, recognizer: Recognizer, entry_counts: Counter[str]) -> Iterator[Finding]:
    """Match the entry at `index` against all others. `entry_counts` is the number of entries by label."""
    gallery = recognizer.gallery
    entry = gallery.entries[index]
    result = recognizer.match_query(
        VehicleQuery.from_record(gallery.descriptors[index]), excluded_index=index
    )
    match = result.match
    for other_index, score in zip(match.entry_indices.tolist(), match.scores.tolist(), strict=True):
        if other_index != COHORT_ID and score >= MIN_DUPLICATE_SCORE:
            first, second = sorted([_format_name(entry), _format_name(gallery.entries[other_index])])
            yield Finding("duplicate", f"{first} and {second} seem to be the same photo")

    # Test whether another label would pass the threshold if the entry's own label were not enrolled.
    other_scores = {label: score for label, score in result.scores.labels.items() if label != entry.label}
    if not other_scores:
        return
    margins = replace(result.scores, labels=other_scores).compute_adjusted_margins()
    other_label, margin = next(iter(margins.items()))
    calibration = get_calibration(gallery.cropped)
    comparison_count = calibration.compute_comparison_count(len(gallery))
    if margin < calibration.compute_margin_threshold(recognizer.false_accept_rate, comparison_count):
        return

    own_score = result.scores.labels.get(entry.label, min(match.scores))
    score_difference = own_score - other_scores[other_label]
    if entry_counts[entry.label] > 1 and score_difference < -MIN_DISTINCT_SCORE_DIFFERENCE:
        text = f"{_format_name(entry)} looks more like {other_label} than like its own label"
        yield Finding("mislabelled", text)
    elif score_difference < MIN_DISTINCT_SCORE_DIFFERENCE:
        first, second = sorted([entry.label, other_label])
        yield Finding("look-alike", f"{first} and {second} look alike")


def _format_name(entry: Entry) -> str:
    return f"{entry.label}/{entry.source}"
