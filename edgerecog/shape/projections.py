"""Recovers a shape's centroid, orientations and pixels from its pairwise geometric histograms.

A histogram is a projection of the shape along its reference line (the PGH paper, sections 3 and 4;
BMVC 1994, doi:10.5244/C.8.7). This holds for types (i), (iii) and (v), which map each side of the
reference line to one side of the distance axis. Every line must be within `Binning.reach_px` of every other.
"""

import math

import numpy as np
from numpy.typing import NDArray

from edgerecog.arrays import Float32Array
from edgerecog.shape.pairwise import DIRECTED_TYPES, Binning, HistogramSet
from edgerecog.shape.segments import to_complex

ORIENTATION_STEPS = 1800  # The samples of the angular cross-correlation over 180°.


def fine_binning(reach_px: float) -> Binning:
    """Return a binning with 64 angle bins and distance bins of 1 px."""
    return Binning(64, 2 * math.ceil(reach_px), math.ceil(reach_px))


def coarse_binning(reach_px: float) -> Binning:
    """Return a 32×32 binning. Its distance bins are wide, so a blur of 1 px is sufficient."""
    return Binning(32, 32, reach_px, blur_px=1.0)


def compute_projections(histograms: HistogramSet) -> Float32Array:
    """Return the bins as type (v), with shape (lines, angles, distances)."""
    if histograms.kind not in DIRECTED_TYPES:
        raise ValueError(f"histograms of type ({histograms.kind}) are not projections; use i, iii or v")
    if not len(histograms.bins):
        raise ValueError("histograms must contain at least one line, got 0")
    return histograms.bins[:, 0] if histograms.kind == "v" else histograms.bins.sum(1)


def compute_line_equations(histograms: HistogramSet) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the reference lines as normal · p = offset: (n, 2) unit normals pointing right, and offsets."""
    start, end = to_complex(histograms.segments).T
    normal = 1j * (end - start) / abs(end - start)
    return np.stack([normal.real, normal.imag], 1), (start * normal.conj()).real


def centroid_distances(histograms: HistogramSet) -> NDArray[np.float64]:
    """Return the signed distance in pixels from each line to the centroid, positive on the line's right.

    It is the mean of the histogram's marginal distribution of distance.
    """
    binning = histograms.binning
    density = compute_projections(histograms).sum(1, np.float64)
    bin_centers = (np.arange(binning.distances) + 0.5) * binning.bin_px - binning.reach_px
    return np.asarray(density @ bin_centers / density.sum(1))


def centroid(histograms: HistogramSet) -> tuple[float, float]:
    """Return the centroid (x, y), as the least-squares fit to `centroid_distances`.

    Raises `ValueError` if all lines are parallel.
    """
    normals, offsets = compute_line_equations(histograms)
    (x, y), _, rank, _ = np.linalg.lstsq(normals, offsets + centroid_distances(histograms), rcond=1e-5)
    if rank < 2:
        raise ValueError("the centroid is undetermined, because all lines in histograms are parallel")
    return float(x), float(y)


def relative_orientations(histograms: HistogramSet, reference: int = 0) -> NDArray[np.float64]:
    """Return each line's clockwise angle from the line at index `reference`, from 0° to 180°.

    It is the circular shift between the two histograms' marginal distributions of angle.
    """
    spectra = np.fft.rfft(compute_projections(histograms).sum(2, np.float64))[:, :-1]
    correlation = np.fft.irfft(spectra[reference] * spectra.conj(), ORIENTATION_STEPS)
    return np.asarray(correlation.argmax(1) * (180 / ORIENTATION_STEPS))


def reconstruct(histograms: HistogramSet, size: tuple[int, int]) -> NDArray[np.bool_]:
    """Return a (height, width) mask of the pixels that may lie on a line; `size` is (width, height).

    For each range of absolute angles, a pixel is eliminated if any histogram is empty in the bin where
    the pixel would have made an entry. As in the paper, each projection is positioned by the stored pose
    of its line; the line's endpoints and length are not used.
    """
    binning = histograms.binning
    is_occupied = compute_projections(histograms) > 0
    normals, offsets = compute_line_equations(histograms)
    # Convert the lines' angles and equations to units of bins.
    line_angles = np.arctan2(-normals[:, 0], normals[:, 1]) / np.pi * binning.angles
    normals = normals / binning.bin_px
    offsets = (offsets - binning.reach_px) / binning.bin_px
    all_pixels = np.indices(size, np.float64).reshape(2, -1)
    mask = np.zeros(size[::-1], np.bool_)
    lines = np.arange(len(line_angles))
    # An angle range overlaps two bins. An entry at least one bin wide fills both; a narrower one, either.
    combine = np.logical_and if 2 * binning.spread_deg >= 180 / binning.angles else np.logical_or
    for angle in range(binning.angles):
        lower_bins = np.floor(angle - line_angles).astype(np.intp)
        allowed = combine(
            is_occupied[lines, lower_bins % binning.angles],
            is_occupied[lines, (lower_bins + 1) % binning.angles],
        )
        allowed = np.pad(allowed, ((0, 0), (1, 1)))  # Distances out of range are clipped to the padding.
        pixels = all_pixels
        for line in np.argsort(allowed.sum(1)):  # The sparsest histograms eliminate the most pixels.
            distance_bins = (normals[line] @ pixels + (1 - offsets[line])).astype(np.intp)
            pixels = pixels.compress(allowed[line].take(distance_bins, mode="clip"), axis=1)
            if not pixels.size:
                break
        xs, ys = pixels.astype(np.intp)
        mask[ys, xs] = True
    return mask
