"""Fitting, validation and conversion of segments, which are (n, 4) rows of x0, y0, x1, y1."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgerecog.arrays import Float32Array, Int32Array
from edgerecog.features.segment_fitting import EdgeChains, link_edges, split_chains
from edgerecog.shape.strips import fit_strips

Fitter = Literal["split", "strip"]


def fit_index_ranges(
    chains: EdgeChains, fitter: Fitter, tolerance_px: float | None = None, tolerance_ratio: float = 0.0
) -> tuple[EdgeChains, Int32Array]:
    """Run a fitter; return its chains, and the (n, 2) indices of each segment's first and last point."""
    if fitter == "split":
        return chains, split_chains(chains, 1.0 if tolerance_px is None else tolerance_px, tolerance_ratio)
    if fitter != "strip":
        raise ValueError(f"fitter must be 'split' or 'strip', got {fitter!r}")
    if tolerance_ratio:
        raise ValueError(f"tolerance_ratio must be 0 with the 'strip' fitter, got {tolerance_ratio}")
    return fit_strips(chains) if tolerance_px is None else fit_strips(chains, tolerance_px)


def fit_segments(
    edges: ArrayLike,
    fitter: Fitter = "split",
    *,
    tolerance_px: float | None = None,
    tolerance_ratio: float = 0.0,
    strong: int = 1,
) -> Float32Array:
    """Return the segments of at least 3 px that approximate `edges`, a 2-D uint8 or bool edge map.

    "split" is the PGH paper's recursive split. It allows a deviation of `tolerance_ratio` (λ) times the
    segment's length, or `tolerance_px` (default 1) if that is larger. "strip" is the LHD paper's fitter,
    with `tolerance_px` (default 1.5) as d. The map's border, and chains with no pixel of at least
    `strong`, are ignored.
    """
    edges = np.asarray(edges)
    if edges.ndim != 2 or edges.dtype not in (np.uint8, np.bool_):
        raise ValueError(f"edges must be a 2-D array of uint8 or bool, got {edges.dtype} {edges.shape}")
    chains, index_ranges = fit_index_ranges(link_edges(edges, strong), fitter, tolerance_px, tolerance_ratio)
    return chains.get_endpoints(index_ranges)


def validate_segments(segments: ArrayLike) -> Float32Array:
    """Return `segments` as an (n, 4) array. Raises `ValueError` for another shape or a degenerate segment."""
    rows = np.asarray(segments, np.float32)
    if not rows.size:
        return rows.reshape(0, 4)
    if rows.ndim != 2 or rows.shape[1] != 4:
        raise ValueError(f"segments must be rows of x0, y0, x1, y1, got an array of shape {rows.shape}")
    is_invalid = ~np.isfinite(rows).all(1) | (rows[:, :2] == rows[:, 2:]).all(1)
    if is_invalid.any():
        index = is_invalid.argmax()
        raise ValueError(
            f"segment {index} must have two distinct, finite endpoints, got {rows[index].tolist()}"
        )
    return rows


def to_complex(segments: Float32Array) -> NDArray[np.complex128]:
    """Return (n, 2) endpoints as x + iy, so that rotation and scaling are one multiplication."""
    return np.ascontiguousarray(segments, np.float64).view(np.complex128)


def from_complex(endpoints: NDArray[np.complexfloating]) -> Float32Array:
    """Return (n, 2) complex endpoints as rows of x0, y0, x1, y1."""
    return np.ascontiguousarray(endpoints, np.complex64).view(np.float32)
