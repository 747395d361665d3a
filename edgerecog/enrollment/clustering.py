"""Cluster unlabeled vehicles by model: average linkage on the matcher's nearest-neighbor graph.

Each vehicle is matched once in a round, and the matcher aligns a fixed number of candidates, so the cost is
nearly linear in the number of vehicles.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import TypeVar

import numpy as np

from edgerecog.arrays import Float32Array
from edgerecog.gallery import Entry, Gallery
from edgerecog.matching.comparator import VehicleQuery
from edgerecog.parallel import ProgressCallback, no_progress, parallel_map
from edgerecog.recognition.recognizer import Recognizer

Item = TypeVar("Item")
EmbeddingFunction = Callable[[Sequence[Entry]], Float32Array]
"""Returns a unit vector for each entry, as an array of shape (N, D)."""

# Two clusters merge if the mean affinity between their members reaches this. Raising it gives purer
# clusters, and more of them for each model.
MIN_AFFINITY = 0.06
MIN_FUSED_AFFINITY = 0.07  # With embeddings, which raise the affinity of the most similar neighbors.
MIN_CERTAIN_AFFINITY = 0.1  # At this affinity, an embedding would not change the decision.
MIN_JOINING_AFFINITY = 0.075  # Stricter, because a vehicle joins before its better matches have arrived.
EMBEDDING_WEIGHT = 1.0
BASELINE_COHORT_COUNT = 4
# A vehicle has about ten neighbors, which a large cluster fills. So later rounds match only a few of each.
REPRESENTATIVE_COUNT = 3
MAX_ROUND_COUNT = 8


def cluster_vehicles(
    vehicles: Gallery,
    embed_entries: EmbeddingFunction | None = None,
    progress: ProgressCallback = no_progress,
) -> list[list[int]]:
    """Return the entry indices of each cluster, largest cluster first. The entries' labels are ignored.

    `embed_entries` adds a second opinion. It is slow, so it sees only the representatives of the clusters
    that a strict first round has formed without it.
    """
    clusters = [[index] for index in range(len(vehicles))]
    if embed_entries:
        clusters = _merge_clusters(vehicles, clusters, MIN_CERTAIN_AFFINITY, None, progress)
    min_affinity = MIN_FUSED_AFFINITY if embed_entries else MIN_AFFINITY
    for _ in range(MAX_ROUND_COUNT):
        representative_count = _count_representatives(clusters)
        clusters = _merge_clusters(vehicles, clusters, min_affinity, embed_entries, progress)
        if _count_representatives(clusters) == representative_count:  # The next graph would be the same.
            break
    return sorted(clusters, key=lambda cluster: (-len(cluster), min(cluster)))


def find_nearest_cluster(members: Gallery, query: VehicleQuery) -> str | None:
    """Return the cluster that one new vehicle joins, or None. Each label of `members` is a cluster.

    A cluster's affinity is the mean over its `REPRESENTATIVE_COUNT` most similar members.
    """
    affinities = compute_affinities(Recognizer(label_by_index(members)), query)
    affinities_by_label: defaultdict[str, list[float]] = defaultdict(list)
    for index, entry in enumerate(members.entries):
        affinities_by_label[entry.label].append(max(affinities.get(index, 0), 0))
    affinity, label = max(
        (fmean(heapq.nlargest(REPRESENTATIVE_COUNT, values)), label)
        for label, values in affinities_by_label.items()
    )
    return label if affinity >= MIN_JOINING_AFFINITY else None


def sample_evenly(items: Sequence[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` of `items`, at equal intervals and in order."""
    count = min(len(items), max_count)
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


def label_by_index(vehicles: Gallery) -> Gallery:
    """Return `vehicles` with each entry's index as its label, so that each entry gets its own score."""
    entries = tuple(entry._replace(label=str(index)) for index, entry in enumerate(vehicles.entries))
    return replace(vehicles, entries=entries)


def compute_affinities(
    recognizer: Recognizer, query: VehicleQuery, excluded_index: int | None = None
) -> dict[int, float]:
    """Return the affinity of `query` to its nearest entries in a gallery from `label_by_index`, by index.

    An affinity is a score minus the mean of the best cohort scores.
    """
    scores = recognizer.match_query(query, excluded_index).scores
    baseline = fmean(scores.cohort_scores[:BASELINE_COHORT_COUNT])
    return {int(label): score - baseline for label, score in scores.labels.items()}


def merge_by_average_linkage(
    sizes: Sequence[int], affinity_sums: Mapping[tuple[int, int], float], min_affinity: float
) -> list[list[int]]:
    """Merge the most similar pair of nodes until none reaches `min_affinity`, and return the nodes' groups.

    Node i has `sizes[i]` members. `affinity_sums[i, j]` is the sum of the affinities from the members of i to
    those of j, and 0 if absent. The affinity of two nodes is the mean over their members, in both directions.
    """
    size_by_node = dict(enumerate(sizes))
    groups = {node: [node] for node in size_by_node}
    edges: dict[int, defaultdict[int, float]] = {node: defaultdict(float) for node in size_by_node}
    for (source, target), affinity_sum in affinity_sums.items():
        if source != target:
            edges[source][target] += affinity_sum
            edges[target][source] += affinity_sum

    heap: list[tuple[float, int, int]] = []

    def push_edges(node: int) -> None:
        for other, affinity_sum in edges[node].items():
            affinity = affinity_sum / (2 * size_by_node[node] * size_by_node[other])
            if other < node and affinity >= min_affinity:
                heapq.heappush(heap, (-affinity, other, node))

    for node in size_by_node:
        push_edges(node)
    while heap:
        _, first, second = heapq.heappop(heap)
        if first not in groups or second not in groups:
            continue
        # The merged node gets a new, highest number, which invalidates the heap entries of its parts.
        merged = len(size_by_node)
        size_by_node[merged] = size_by_node[first] + size_by_node[second]
        groups[merged] = groups.pop(first) + groups.pop(second)
        edges[merged] = defaultdict(float)
        for part in (first, second):
            for other, affinity_sum in edges.pop(part).items():
                if other in groups:
                    del edges[other][part]
                    edges[other][merged] += affinity_sum
                    edges[merged][other] += affinity_sum
        push_edges(merged)
    return list(groups.values())


def _count_representatives(clusters: Sequence[Sequence[int]]) -> int:
    return sum(min(len(cluster), REPRESENTATIVE_COUNT) for cluster in clusters)


def _merge_clusters(
    vehicles: Gallery,
    clusters: list[list[int]],
    min_affinity: float,
    embed_entries: EmbeddingFunction | None,
    progress: ProgressCallback,
) -> list[list[int]]:
    """Run one round: match the clusters' representatives against each other, and merge by average linkage."""
    if len(clusters) < 2:
        return clusters
    representatives = [sample_evenly(cluster, REPRESENTATIVE_COUNT) for cluster in clusters]
    cluster_ids = [cluster_id for cluster_id, members in enumerate(representatives) for _ in members]
    gallery = vehicles.select_entries([index for members in representatives for index in members])
    embeddings = embed_entries(gallery.entries) if embed_entries else None
    recognizer = Recognizer(label_by_index(gallery))

    def match_entry(row: int) -> dict[int, float]:
        affinities = compute_affinities(recognizer, VehicleQuery.from_record(gallery.descriptors[row]), row)
        if embeddings is not None:
            # The median removes what all of these vehicles share, such as a background or a make's style.
            similarities = embeddings[list(affinities)] @ embeddings[row]
            corrections = EMBEDDING_WEIGHT * (similarities - np.median(similarities))
            for neighbor, correction in zip(affinities, corrections.tolist(), strict=True):
                affinities[neighbor] += correction
        return affinities

    affinity_sums: defaultdict[tuple[int, int], float] = defaultdict(float)
    neighbors = parallel_map(match_entry, range(len(gallery)), "Clustering", progress)
    for cluster_id, affinities in zip(cluster_ids, neighbors, strict=True):
        for neighbor, affinity in affinities.items():
            affinity_sums[cluster_id, cluster_ids[neighbor]] += max(affinity, 0)
    groups = merge_by_average_linkage(list(map(len, representatives)), affinity_sums, min_affinity)
    return [[index for cluster_id in group for index in clusters[cluster_id]] for group in groups]
