"""Conversions to and from segment arrays, the kernels' format for a set of segments.

A segment array is (`SEGMENT_ATTRIBUTES`, n) float32; `edgerecog.kernels.layout` defines its rows.
"""

import numpy as np

from edgerecog.arrays import Float32Array, UInt8Array
from edgerecog.kernels.layout import (
    HALF_LENGTH,
    MAX_SUBSEGMENTS,
    SEGMENT_ATTRIBUTES,
    UX,
    UY,
    WARP_TERMS,
    X,
    Y,
)
from edgerecog.kernels.library import load_kernels

IDENTITY_WARP = np.zeros(WARP_TERMS, np.float32)


def build_segment_array(endpoints: Float32Array) -> Float32Array:
    """Return the segment array of (n, 4) rows of x0, y0, x1, y1, weighted by length and without polarity."""
    segments = np.empty((SEGMENT_ATTRIBUTES, len(endpoints)), np.float32)
    load_kernels().build_segment_array(np.ascontiguousarray(endpoints, np.float32), segments)
    return segments


def extract_subsegments(
    descriptor: UInt8Array, is_mirrored: bool = False, warp: Float32Array = IDENTITY_WARP
) -> Float32Array:
    """Return the segment array of a descriptor: mirrored if requested, then subdivided, then warped."""
    subsegments = np.empty((SEGMENT_ATTRIBUTES, MAX_SUBSEGMENTS), np.float32)
    count = load_kernels().extract_subsegments(descriptor, is_mirrored, warp, subsegments)
    return np.ascontiguousarray(subsegments[:, :count])


def compute_endpoints(segments: Float32Array) -> Float32Array:
    """Return a segment array's (n, 4) rows of x0, y0, x1, y1."""
    midpoints = segments[[X, Y]]
    half_vectors = segments[[UX, UY]] * segments[HALF_LENGTH]
    return np.concatenate([midpoints - half_vectors, midpoints + half_vectors]).T
