"""Locates a model among a scene's segments, by a generalized Hough transform over matched histograms.

The PGH paper (BMVC 1994, doi:10.5244/C.8.7) names this application without giving an algorithm.
Points are complex numbers x + iy, so a rotation and scaling is one complex factor, `scaled_rotation`.
"""

import cmath
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgerecog.arrays import Float32Array
from edgerecog.shape.pairwise import Binning, coefficients, pairwise_histograms
from edgerecog.shape.segments import from_complex, to_complex, validate_segments

ComplexArray = NDArray[np.complex128]

SCALE_STEP = 1.13  # Histograms are not scale invariant, so the model's are computed at scales in this ratio.
MATCHES_PER_LINE = 3
VOTES_PER_MATCH = 3
ROTATION_BINS = 36
# A Hough cell's size, as a fraction of the model's radius: the error of half a step in scale and rotation.
CELL_SIZE_RATIO = 0.16
MAX_PEAKS = 5
# The inlier tolerance of each refinement iteration, as a fraction of the model's radius.
TOLERANCE_RATIOS = (0.12, 0.06, 0.04, 0.025, 0.025)
MIN_INLIER_COSINE = math.cos(math.radians(15))
MAX_RELATIVE_UPDATE = 0.5  # With few inliers, least squares may otherwise shrink the model to a point.


@dataclass(frozen=True)
class Location:
    """A similarity transform: rotate clockwise and scale about (0, 0), then translate by `x` and `y`.

    `support` is the length of the matched scene segments, as a fraction of the transformed model's length.
    """

    x: float
    y: float
    turn_deg: float
    scale: float
    support: float = 1.0

    def place(self, segments: ArrayLike) -> Float32Array:
        """Return `segments`, (n, 4) rows of x0, y0, x1, y1, transformed to this location."""
        scaled_rotation = cmath.rect(self.scale, math.radians(self.turn_deg))
        endpoints = to_complex(validate_segments(segments))
        return from_complex(endpoints * scaled_rotation + complex(self.x, self.y))


@dataclass(frozen=True, eq=False)
class Matches:
    """Candidate correspondences between model lines and scene lines.

    `model` and `scene` are (n, 2) endpoints; the model's are relative to its center. `scene_indices`
    identifies each scene line, and `scales` is the model scale at which the histograms matched.
    """

    model: ComplexArray
    scene: ComplexArray
    scene_indices: NDArray[np.intp]
    scales: NDArray[np.float64]


def compute_vectors(endpoints: ComplexArray) -> ComplexArray:
    """Return the vector from each segment's first endpoint to its second."""
    return endpoints[:, 1] - endpoints[:, 0]


def match_lines(
    model: ComplexArray, scene: Float32Array, scales: NDArray[np.float64], radius_px: float
) -> Matches:
    """Match each scene line to the model lines, scales and directions with the most similar histograms."""
    binning = Binning(16, 24, radius_px * math.sqrt(scales[0] * scales[-1]), 0.02)
    scene_histograms = pairwise_histograms(scene, "iii", binning)
    model_histograms = (pairwise_histograms(from_complex(model * scale), "iii", binning) for scale in scales)
    # The axes are scene line, scale, model line and direction.
    similarities = np.stack([coefficients(scene_histograms, scaled) for scaled in model_histograms], 1)
    best = np.argsort(-similarities.reshape(len(scene), -1))[:, :MATCHES_PER_LINE]
    scale_indices, model_indices, is_reversed = np.unravel_index(best.ravel(), similarities.shape[1:])
    scene_indices = np.arange(len(scene)).repeat(best.shape[1])
    model_endpoints = np.where(is_reversed[:, None], model[model_indices, ::-1], model[model_indices])
    return Matches(model_endpoints, to_complex(scene)[scene_indices], scene_indices, scales[scale_indices])


def find_peaks(matches: Matches, cell_px: float) -> list[tuple[complex, complex]]:
    """Return the scaled rotation and the model's center at each of the highest Hough peaks.

    A match determines the rotation and the perpendicular offset. Either line may be a fragment, so a match
    votes at several positions along the interval in which the shorter line stays within the longer.
    """
    model_vectors = compute_vectors(matches.model) * matches.scales
    scene_vectors = compute_vectors(matches.scene)
    scaled_rotations = matches.scales * np.exp(1j * np.angle(scene_vectors / model_vectors))
    length_differences = scene_vectors * (1 - abs(model_vectors / scene_vectors))
    offsets = length_differences * np.linspace(-0.4, 0.4, VOTES_PER_MATCH)[:, None]
    centers = (matches.scene.mean(1) - scaled_rotations * matches.model.mean(1) + offsets).ravel()
    scaled_rotations = np.tile(scaled_rotations, VOTES_PER_MATCH)
    weights = np.tile(np.sqrt(abs(scene_vectors)), VOTES_PER_MATCH)

    votes = np.stack(
        [
            centers.real / cell_px,
            centers.imag / cell_px,
            np.angle(scaled_rotations) * ROTATION_BINS / math.tau,
        ]
    )
    # Each vote goes to the two nearest cells on every axis, so that a cell boundary does not split a peak.
    cells = np.floor(votes).astype(np.int64)[:, None] + np.indices((2, 2, 2)).reshape(3, 8, 1)
    cell_keys = (cells[0] * 2**24 + cells[1]) * ROTATION_BINS + cells[2] % ROTATION_BINS
    cell_ids = np.unique(cell_keys, return_inverse=True)[1].reshape(8, -1)

    peaks = []
    for _ in range(MAX_PEAKS):
        best_cell_id = np.bincount(cell_ids.ravel(), np.tile(weights, 8)).argmax()
        peak_weights = (cell_ids == best_cell_id).any(0) * weights
        if peak_weights.any():
            scaled_rotation = complex(scaled_rotations @ peak_weights / peak_weights.sum())
            center = complex(centers @ peak_weights / peak_weights.sum())
            peaks.append((scaled_rotation, center))
        weights = weights - peak_weights
    return peaks


def find_inliers(
    matches: Matches, scaled_rotation: complex, center: complex, tolerance_px: float
) -> NDArray[np.bool_]:
    """Return a mask of the matches whose transformed model line agrees in position and angle."""
    transformed = matches.model * scaled_rotation + center
    model_vectors = compute_vectors(transformed)
    scene_vectors = compute_vectors(matches.scene)
    # The real part is parallel to the scene line, and the imaginary part is perpendicular to it.
    offsets = (transformed.mean(1) - matches.scene.mean(1)) * abs(scene_vectors) / scene_vectors
    max_parallel_px = abs(abs(model_vectors) - abs(scene_vectors)) / 2 + 2 * tolerance_px
    is_near = (abs(offsets.imag) <= tolerance_px) & (abs(offsets.real) <= max_parallel_px)
    rotations = model_vectors / scene_vectors
    return np.asarray(is_near & (rotations.real >= MIN_INLIER_COSINE * abs(rotations)))


def refine_peak(
    matches: Matches, scaled_rotation: complex, center: complex, radius_px: float
) -> tuple[float, complex, complex]:
    """Refine a pose by iterated least squares on the inliers' perpendicular distances.

    Returns the total length of the inlier scene lines, the scaled rotation and the center.
    """
    for tolerance_ratio in TOLERANCE_RATIOS:
        tolerance_px = tolerance_ratio * radius_px * abs(scaled_rotation)
        is_inlier = find_inliers(matches, scaled_rotation, center, tolerance_px)
        model = matches.model[is_inlier]
        scene = (matches.scene[is_inlier] - center) / scaled_rotation  # In the model's coordinates.
        model_vectors = compute_vectors(model)
        # The real part of a product with this is the component perpendicular to the model line.
        conjugate_normals = np.broadcast_to((-1j * abs(model_vectors) / model_vectors)[:, None], model.shape)
        jacobian = np.stack(
            [(term * conjugate_normals).real.ravel() for term in (scene, 1j * scene, 1, 1j)], 1
        )
        residuals = ((scene - model[:, :1]) * conjugate_normals).real.ravel()
        solution = np.linalg.lstsq(jacobian, residuals, rcond=1e-4)[0]
        relative_update, translation = solution.view(np.complex128).tolist()
        if abs(relative_update) < MAX_RELATIVE_UPDATE:
            scaled_rotation /= 1 - relative_update
            center += scaled_rotation * translation
    _, first_occurrences = np.unique(matches.scene_indices[is_inlier], return_index=True)
    inlier_length_px = float(abs(compute_vectors(matches.scene[is_inlier][first_occurrences])).sum())
    return inlier_length_px, scaled_rotation, center


def locate(model: ArrayLike, scene: ArrayLike, scales: tuple[float, float] = (0.7, 1.4)) -> Location | None:
    """Return the location of `model` in `scene`, searching every rotation and the range `scales`.

    Both are (n, 4) rows of x0, y0, x1, y1. The result is None if either is empty. The best location
    may be a poor match; check its `support`.
    """
    if not 0 < scales[0] <= scales[1] < math.inf:
        raise ValueError(f"scales must be (minimum, maximum), both positive and finite, got {scales}")
    model_endpoints = to_complex(validate_segments(model))
    scene = validate_segments(scene)
    if not len(model_endpoints) or not len(scene):
        return None
    centroid = complex(np.average(model_endpoints.mean(1), weights=abs(compute_vectors(model_endpoints))))
    centered_model = model_endpoints - centroid
    radius_px = float(abs(centered_model).max())
    scale_count = math.ceil(math.log(scales[1] / scales[0], SCALE_STEP)) + 1
    matches = match_lines(centered_model, scene, np.geomspace(*scales, scale_count), radius_px)

    peaks = find_peaks(matches, CELL_SIZE_RATIO * radius_px)
    fits = [refine_peak(matches, *peak, radius_px) for peak in peaks]
    inlier_length_px, scaled_rotation, center = max(fits, key=lambda fit: fit[0])
    origin = center - scaled_rotation * centroid
    model_length_px = float(abs(compute_vectors(model_endpoints * scaled_rotation)).sum())
    return Location(
        x=origin.real,
        y=origin.imag,
        turn_deg=math.degrees(cmath.phase(scaled_rotation)) % 360,
        scale=abs(scaled_rotation),
        support=inlier_length_px / model_length_px,
    )
