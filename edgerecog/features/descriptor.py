"""Computes a crop's descriptor: its highest-weighted segments, packed as `kernels.layout` defines."""

import numpy as np

from edgerecog.arrays import BgrImage, Float32Array, UInt8Array
from edgerecog.features.edges import STRONG_EDGE_THRESHOLD, Edges, detect_edges
from edgerecog.features.segment_fitting import link_edges, split_chains
from edgerecog.kernels import layout
from edgerecog.kernels.library import load_kernels

PRIOR_SIGMA_X_PX = 76.0  # Of the Gaussian that lowers the weight of segments far from the vertical axis.


def compute_descriptor(crop: BgrImage, mask: UInt8Array) -> UInt8Array:
    """Return the `DESCRIPTOR_BYTES` bytes that describe a canonical crop. The Z-norm offsets are zero.

    `mask` has the crop's size, and is 255 where the crop shows the vehicle and 0 elsewhere.
    """
    return describe_edges(detect_edges(crop, mask), mask)


def describe_edges(
    edges: Edges,
    mask: UInt8Array,
    max_segments: int = layout.MAX_SEGMENTS,
    prior_sigma_x_px: float = PRIOR_SIGMA_X_PX,
) -> UInt8Array:
    """Fit segments to `edges`, and return a descriptor of the `max_segments` with the highest weights."""
    chains = link_edges(edges.strength, STRONG_EDGE_THRESHOLD)
    descriptor = np.empty(layout.DESCRIPTOR_BYTES, np.uint8)
    load_kernels().pack_descriptor(
        edges.planes, mask, chains.points, split_chains(chains), max_segments, prior_sigma_x_px, descriptor
    )
    return descriptor


def unpack_segments(descriptor: UInt8Array) -> Float32Array:
    """Return a descriptor's segments as (n, 4) rows of x0, y0, x1, y1 in crop pixels."""
    records = descriptor[: layout.VISIBILITY_OFFSET].reshape(-1, layout.SEGMENT_BYTES)
    is_used = records[:, layout.SEGMENT_WEIGHT_OFFSET] > 0
    return records[is_used, :4].astype(np.float32)
