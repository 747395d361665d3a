"""Slow, straightforward reference implementations of the papers' methods, and random segments to test."""

import math

import numpy as np


def generate_segments(seed, count=8, size=80):
    rng = np.random.default_rng(seed)
    starts = rng.uniform(-size / 2, size / 2, (count, 2))
    angles = rng.uniform(0, math.tau, count)
    lengths = rng.uniform(4, size / 2, count)
    return np.hstack([starts, starts + lengths[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)])


def fit_strips(pixels, half_width_px):
    """Return the segments that section 2 of the LHD paper fits to `pixels`, a collection of (x, y)."""
    remaining = set(pixels)
    segments = []
    half_width_px += 1e-3
    while remaining:
        origin = min(remaining, key=lambda p: (p[0] ** 2 + p[1] ** 2, p[1]))
        remaining.remove(origin)
        while neighbors := [p for p in remaining if math.dist(p, origin) <= half_width_px]:
            nearest = min(neighbors, key=lambda p: (math.dist(p, origin), -p[1], -p[0]))
            u = np.subtract(nearest, origin) / math.dist(nearest, origin)
            offsets = {p: np.subtract(p, origin) for p in remaining}
            candidates = sorted(
                (round(v @ u, 6), -p[1], -p[0])
                for p, v in offsets.items()
                if v @ u > 1e-3 and abs(v[0] * u[1] - v[1] * u[0]) <= half_width_px
            )
            length = 0
            for parallel, negated_y, negated_x in candidates:
                if parallel > length + half_width_px:
                    break
                length = parallel
                last = (-negated_x, -negated_y)
                remaining.remove(last)
            segments.append((*origin, *last))
            origin = last
    return segments


def compute_angle_difference(m, t):
    degrees = math.degrees(math.atan2(m[3] - m[1], m[2] - m[0]) - math.atan2(t[3] - t[1], t[2] - t[0])) % 180
    return min(degrees, 180 - degrees)


def compute_pair_distance(m, t, w):
    """Return the paper's d(m, t), by explicitly rotating the shorter segment."""
    longer, shorter = sorted((np.reshape(m, (2, 2)), np.reshape(t, (2, 2))), key=lambda s: -math.dist(*s))
    u = (longer[1] - longer[0]) / math.dist(*longer)
    midpoint = shorter.mean(0) - longer[0]
    half_length = math.dist(*shorter) / 2
    left_offset = midpoint @ u - half_length
    right_offset = midpoint @ u + half_length - math.dist(*longer)
    parallel = 0 if left_offset >= 0 >= right_offset else min(abs(left_offset), abs(right_offset))
    perpendicular = midpoint[0] * u[1] - midpoint[1] * u[0]
    return math.hypot(compute_angle_difference(m, t) ** 2 / w, parallel, perpendicular)


def compute_lhd_prime(model, test, w, wn, np_px, na_deg):
    def are_neighbors(m, t):
        endpoints_match = any(
            math.dist(m[:2], a) <= np_px and math.dist(m[2:], b) <= np_px
            for a, b in ((t[:2], t[2:]), (t[2:], t[:2]))
        )
        return endpoints_match and compute_angle_difference(m, t) <= na_deg

    directed_distances = []
    confidence_ratios = []
    for source, target in ((model, test), (test, model)):
        nearest = [min(compute_pair_distance(m, t, w) for t in target) for m in source]
        directed_distances.append(np.average(nearest, weights=[math.dist(m[:2], m[2:]) for m in source]))
        confidence_ratios.append(np.mean([any(are_neighbors(m, t) for t in target) for m in source]))
    return math.hypot(max(directed_distances), wn * (1 - np.mean(confidence_ratios)))


def sample_histogram_entry(reference, line, contrast, binning, sample_count=200_000):
    """Estimate one line's entry in a type (i) histogram, by Monte Carlo sampling of both lines and errors."""
    rng = np.random.default_rng(0)
    (reference_start, reference_end), endpoints = np.reshape([reference, line], (2, 2, 2)) @ [1, 1j]
    reference_length = abs(reference_end - reference_start)
    u = (reference_end - reference_start) / reference_length
    start, end = (endpoints - reference_start) / u  # In the reference line's coordinate frame.
    vector = end - start
    intersection = start.real - start.imag * vector.real / vector.imag
    true_angle = np.angle(vector)

    angle = true_angle + rng.uniform(-1, 1, (2, sample_count)).sum(0) * 4 * binning.tolerance_ratio
    distance = (start + vector * rng.random(sample_count)).imag
    distance += rng.uniform(-0.5, 0.5, sample_count) * binning.bin_px
    is_wrapped = np.sin(angle) * np.sin(true_angle) < 0
    points_toward = (rng.random(sample_count) * reference_length < intersection) ^ is_wrapped
    is_darker = (np.sin(angle) * distance < 0) ^ (contrast < 0)
    counts, _ = np.histogramdd(
        (2 * points_toward + is_darker, angle % math.pi, distance),
        (4, binning.angles, binning.distances),
        ((0, 4), (0, math.pi), (-binning.reach_px, binning.reach_px)),
    )
    return counts / sample_count * reference_length * abs(vector)
