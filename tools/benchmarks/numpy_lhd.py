"""LHD′ in vectorized NumPy: the kernel's formula on arrays of all pairs, as a speed baseline."""

import numpy as np

from edgerecog.arrays import Float32Array
from edgerecog.kernels.layout import WEIGHT
from edgerecog.kernels.library import load_kernels
from edgerecog.matching.hausdorff import LhdSettings


def compute_numpy_lhd(a: Float32Array, b: Float32Array, settings: LhdSettings) -> float:
    """Return LHD′ between two segment arrays of shape (SEGMENT_ATTRIBUTES, n)."""
    a_x, a_y, a_ux, a_uy, a_half_length, a_angle, _, a_lightness, a_redness = a[:, :, None]
    b_x, b_y, b_ux, b_uy, b_half_length, b_angle, _, b_lightness, b_redness = b[:, None, :]
    dx = b_x - a_x
    dy = b_y - a_y
    angle_difference = abs(a_angle - b_angle)
    theta = np.minimum(angle_difference, 180 - angle_difference)

    # The parallel and perpendicular distances are measured along the longer segment of each pair.
    is_a_longer = a_half_length >= b_half_length
    ux = np.where(is_a_longer, a_ux, b_ux)
    uy = np.where(is_a_longer, a_uy, b_uy)
    parallel = np.maximum(abs(dx * ux + dy * uy) - abs(a_half_length - b_half_length), 0)
    squared_distances = (theta * theta / settings.w) ** 2 + parallel**2 + (dx * uy - dy * ux) ** 2
    direction_sign = np.sign(a_ux * b_ux + a_uy * b_uy)
    polarity_agreement = direction_sign * (a_lightness * b_lightness + a_redness * b_redness)
    squared_distances += settings.polarity_px**2 / 2 * abs(1 - polarity_agreement)

    # A pair is in the similarity neighborhood if its angle and its farther endpoints are close.
    ex = direction_sign * (b_half_length * b_ux) - a_half_length * a_ux
    ey = direction_sign * (b_half_length * b_uy) - a_half_length * a_uy
    squared_endpoint_distances = dx * dx + dy * dy + ex * ex + ey * ey + 2 * abs(dx * ex + dy * ey)
    is_neighbor = (theta <= settings.na_deg) & (squared_endpoint_distances <= settings.np_px**2)

    directed_results = []
    for axis, segments in (1, a), (0, b):
        distances = np.minimum(np.sqrt(squared_distances.min(axis)), settings.cap_px)
        directed_results.append(np.average([distances, is_neighbor.any(axis)], 1, segments[WEIGHT]))
    directed_terms = np.array(directed_results, np.float32)
    return load_kernels().combine_directed_distances(directed_terms, settings.packed)
