import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgerecog.enrollment.clustering import cluster_vehicles, merge_by_average_linkage, sample_evenly
from edgerecog.gallery import Gallery
from tests.enrollment.samples import build_synthetic_templates


def merge_exhaustively(sizes, sums, min_affinity):
    """The reference implementation of `merge_by_average_linkage`, on a dense matrix."""
    groups = [[node] for node in range(len(sizes))]

    def compute_affinity(pair):
        first, second = pair
        total = sums[np.ix_(first, second)].sum() + sums[np.ix_(second, first)].sum()
        return total / (2 * sizes[first].sum() * sizes[second].sum())

    while len(groups) > 1:
        pair = max(itertools.combinations(groups, 2), key=compute_affinity)
        if compute_affinity(pair) < min_affinity:
            break
        groups = [group for group in groups if group not in pair] + [pair[0] + pair[1]]
    return groups


@given(seed=st.integers(0, 10_000), node_count=st.integers(1, 12))
def test_merge_by_average_linkage_equals_reference_implementation(seed, node_count):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, node_count)
    sums = rng.random((node_count, node_count)) * (rng.random((node_count, node_count)) < 0.4)
    sparse_sums = {pair: value for pair, value in np.ndenumerate(sums) if value}
    actual = merge_by_average_linkage(sizes.tolist(), sparse_sums, 0.05)
    assert sorted(map(sorted, actual)) == sorted(map(sorted, merge_exhaustively(sizes, sums, 0.05)))


@given(item_count=st.integers(0, 50), max_count=st.integers(1, 20))
def test_sample_evenly_returns_distinct_items_in_order(item_count, max_count):
    sample = sample_evenly(range(item_count), max_count)
    assert sample == sorted(set(sample))
    assert len(sample) == min(item_count, max_count)


def test_cluster_vehicles_with_more_copies_than_neighbors_gives_one_cluster_for_each_design():
    vehicles = build_synthetic_templates("x", 0).concatenate(build_synthetic_templates("x", 2))
    repeated = vehicles.select_entries([0] * 15 + [1] * 15 + [2, 3])
    assert list(map(sorted, cluster_vehicles(repeated))) == [list(range(30)), [30, 31]]


def test_cluster_vehicles_with_no_or_one_vehicle_needs_no_match():
    assert cluster_vehicles(Gallery()) == []
    assert cluster_vehicles(build_synthetic_templates("x", 0).select_entries([0])) == [[0]]
