"""Self-intersection test for the lane polygon."""

from collections.abc import Sequence
from itertools import combinations

Point = tuple[float, float]
Edge = tuple[Point, Point]


def is_self_intersecting(vertices: Sequence[Point]) -> bool:
    """Return whether two non-adjacent edges cross or touch. Consecutive equal vertices count once."""
    edges = [(vertices[index - 1], vertex) for index, vertex in enumerate(vertices)]
    edges = [(start, end) for start, end in edges if start != end]
    return any(
        _edges_intersect(edges[first], edges[second])
        for first, second in combinations(range(len(edges)), 2)
        if 1 < second - first < len(edges) - 1
    )


def _edges_intersect(first: Edge, second: Edge) -> bool:
    # The bounding boxes decide the collinear case.
    boxes_overlap = all(
        min(point[axis] for point in edge) <= max(point[axis] for point in other_edge)
        for axis in (0, 1)
        for edge, other_edge in ((first, second), (second, first))
    )
    return boxes_overlap and _straddles_line(first, second) and _straddles_line(second, first)


def _straddles_line(edge: Edge, line: Edge) -> bool:
    """Return whether `edge` touches or crosses the infinite line through `line` (cross product signs)."""
    (x0, y0), (x1, y1) = line
    start_side, end_side = ((x1 - x0) * (y - y0) - (y1 - y0) * (x - x0) for x, y in edge)
    return start_side * end_side <= 0
