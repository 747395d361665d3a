"""The pairwise geometric histogram that shortlists a descriptor."""

import numpy as np

from edgerecog.arrays import Float32Array, UInt8Array
from edgerecog.kernels.layout import HISTOGRAM_BINS
from edgerecog.kernels.library import load_kernels


def compute_histogram(subsegments: Float32Array) -> UInt8Array:
    """Return the `HISTOGRAM_BINS` square-root bins of a segment array, relative to the plate's axes."""
    histogram = np.empty(HISTOGRAM_BINS, np.uint8)
    load_kernels().compute_plate_histogram(subsegments, histogram)
    return histogram
