"""Slow, straightforward reference implementations of the recognizer's kernels."""

import math

import cv2
import numpy as np

from edgerecog.kernels import layout
from edgerecog.kernels.layout import ANGLE, HALF_LENGTH, LIGHTNESS, REDNESS, UX, UY, WEIGHT, X, Y

ANCHOR = np.array([layout.ANCHOR_X_PX, layout.ANCHOR_Y_PX])
MAX_PROXIMITY = 120


def convert_to_opponent_colors(crop):
    blue, green, red = np.moveaxis(crop.astype(int), 2, 0)
    return np.stack([blue + 2 * green + red, 3 * (red - green), red + green - 2 * blue])


def compute_redness(image):
    blue, green, red = np.moveaxis(image.astype(float), 2, 0)
    return np.clip(np.rint(red - green - abs(green - blue) / 2) / (red + 35) - 0.06, 0, 0.42)


def encode_color_features(planes):
    blue, green, red = planes.astype(float)
    lightness = (blue + green + red) / 3
    chromaticities = np.array([2 * (red - green), 2 * blue - green - red]) / (lightness + 24)
    return [lightness / 64 - 2, 1.5 * np.log((lightness + 24) / 100), *(3 * np.tanh(chromaticities))]


def detect_edges(planes, mask, noise_floor, channel_contrast_weight, blur_passes, min_strength):
    def filter_planes(planes, taps):
        return np.stack([cv2.filter2D(plane, -1, taps, borderType=cv2.BORDER_REPLICATE) for plane in planes])

    smoothing_taps = np.array([[1.0, 4, 6, 4, 1]])
    derivative_taps = np.array([[-1.0, -2, 0, 2, 1]])
    planes = planes.astype(float)
    gx = filter_planes(filter_planes(planes, smoothing_taps.T) // 8, derivative_taps)
    gy = filter_planes(filter_planes(planes, derivative_taps.T) // 4, smoothing_taps) // 2
    magnitude = np.maximum(abs(gx), abs(gy)) + 3 * np.minimum(abs(gx), abs(gy)) // 8

    contrast = magnitude.reshape(3, -1, 4, layout.CROP_WIDTH_PX // 4, 4).mean((2, 4))
    for _ in range(blur_passes):
        contrast = np.stack(
            [cv2.GaussianBlur(plane, (3, 3), 0, borderType=cv2.BORDER_REPLICATE) for plane in contrast]
        )
    contrast = (
        noise_floor + channel_contrast_weight * contrast + (1 - channel_contrast_weight) * contrast.max(0)
    )
    strength = np.minimum(64 * magnitude / contrast.repeat(4, 1).repeat(4, 2), 255).astype(int)
    best_channel = strength.argmax(0)
    gx, gy, magnitude, strength = (np.choose(best_channel, array) for array in (gx, gy, magnitude, strength))

    is_vertical_edge = abs(gy) < 3 * abs(gx) // 8
    is_horizontal_edge = abs(gx) < 3 * abs(gy) // 8
    dy = np.where(is_vertical_edge, 0, 1)
    dx = np.where(is_vertical_edge, 1, np.where(is_horizontal_edge, 0, np.where((gx < 0) == (gy < 0), 1, -1)))
    ys, xs = np.indices(magnitude.shape) + 1
    padded = np.pad(magnitude, 1)
    is_maximum = (magnitude > padded[ys - dy, xs - dx]) & (magnitude >= padded[ys + dy, xs + dx])
    edge_map = strength * (is_maximum & (strength >= min_strength) & (mask > 0))
    return np.pad(edge_map[1:-1, 1:-1], 1)


def link_edges(edge_map, strong_threshold):
    height, width = edge_map.shape
    remaining = {(x, y) for y in range(1, height - 1) for x in range(1, width - 1) if edge_map[y, x]}
    offsets = (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)

    def trace_chain(x, y):
        while neighbors := [(x + dx, y + dy) for dx, dy in offsets if (x + dx, y + dy) in remaining]:
            x, y = neighbors[0]
            remaining.remove((x, y))
            yield x, y

    chains = []
    for x, y in sorted(remaining, key=lambda point: point[::-1]):
        if (x, y) in remaining and edge_map[y, x] >= strong_threshold:
            remaining.remove((x, y))
            first_part = list(trace_chain(x, y))
            chains.append([*first_part[::-1], (x, y), *trace_chain(x, y)])
    return chains


def split_chain(chain, tolerance_px, tolerance_ratio, min_length_px):
    (x0, y0), (x1, y1) = chain[0], chain[-1]
    length = math.hypot(x1 - x0, y1 - y0)
    areas = [abs((x - x0) * (y1 - y0) - (y - y0) * (x1 - x0)) for x, y in chain]
    if max(areas) / max(length, 1) <= max(tolerance_px, tolerance_ratio * length):
        return [(x0, y0, x1, y1)] if length >= min_length_px and len(chain) > 1 else []
    index = areas.index(max(areas))
    limits = tolerance_px, tolerance_ratio, min_length_px
    return split_chain(chain[: index + 1], *limits) + split_chain(chain[index:], *limits)


def measure_segment(planes, points):
    dx, dy = (points[-1, :2] - points[0, :2]).astype(float)
    normal = np.rint(2 * np.array([-dy, dx]) / max(np.hypot(dx, dy), 1)).astype(int)
    max_xy = np.array(planes.shape[:0:-1]) - 1
    right_xs, right_ys = np.clip(points[:, :2] + normal, 0, max_xy).T
    left_xs, left_ys = np.clip(points[:, :2] - normal, 0, max_xy).T
    differences = planes[:2, right_ys, right_xs].astype(float) - planes[:2, left_ys, left_xs]
    return points[:, 2].mean(), *differences.mean(1)


def build_segment_array(endpoints, weight=None, lightness=0.0, redness=0.0):
    start, end = endpoints[:, :2].astype(float), endpoints[:, 2:].astype(float)
    vectors = (end - start).T
    length = np.hypot(*vectors)
    angle = np.degrees(np.arctan2(vectors[1], vectors[0])) % 180
    geometry = (*((start + end).T / 2), *(vectors / length), length / 2, angle)
    return np.stack(np.broadcast_arrays(*geometry, length if weight is None else weight, lightness, redness))


def warp_points(points, warp):
    u, v = ((points - ANCHOR) / layout.WARP_UNIT_PX).T
    dx = (
        warp[layout.TRANSLATE_X]
        + (warp[layout.SCALE] + warp[layout.SCALE_X]) * u
        + warp[layout.SHEAR] * v
        + warp[layout.QUADRATIC_X] * u * u
        + warp[layout.KEYSTONE_X] * u * v
    )
    dy = (
        warp[layout.TRANSLATE_Y]
        + (warp[layout.SCALE] + warp[layout.SCALE_Y]) * v
        + warp[layout.ROTATION] * u
        + warp[layout.QUADRATIC_Y] * u * u
        + warp[layout.KEYSTONE_Y] * u * v
        + warp[layout.FORESHORTENING_Y] * v * v
    )
    return points + np.c_[dx, dy]


def mirror_points(points):
    return [layout.CROP_WIDTH_PX - 1, 0] + points * [-1, 1]


def read_segment_records(descriptor):
    return descriptor[: layout.VISIBILITY_OFFSET].reshape(-1, layout.SEGMENT_BYTES).astype(float)


def read_visibility_mask(descriptor):
    bits = np.unpackbits(descriptor[layout.VISIBILITY_OFFSET : layout.ZNORM_OFFSET], bitorder="little")
    return bits.reshape(layout.CELL_ROWS, layout.CELL_COLUMNS).astype(float)


def extract_subsegments(descriptor, is_mirrored, warp):
    rows = []
    for x0, y0, x1, y1, weight, polarity in read_segment_records(descriptor):
        endpoints = np.array([[x0, y0], [x1, y1]])
        if is_mirrored:
            endpoints = mirror_points(endpoints)[::-1]
        length = math.dist(*endpoints)
        count = int(length / layout.MAX_SUBSEGMENT_LENGTH_PX + 0.99)
        points = warp_points(np.linspace(*endpoints, count + 1), warp)
        lightness = polarity / 127.5 - 1
        redness = math.sqrt(1 - lightness**2)
        rows += [
            (*points[i], *points[i + 1], weight * length / count, lightness, redness) for i in range(count)
        ]
    rows = np.array(rows)
    return build_segment_array(rows[:, :4], *rows[:, 4:].T)


def compute_biweight(x, y, segment, radius_px):
    """Return the biweight kernel of the distance from (x, y) to `segment`."""
    dx, dy = x - segment[X], y - segment[Y]
    parallel = np.maximum(abs(dx * segment[UX] + dy * segment[UY]) - segment[HALF_LENGTH], 0)
    perpendicular = dx * segment[UY] - dy * segment[UX]
    return np.maximum(1 - (parallel**2 + perpendicular**2) / radius_px**2, 0) ** 2


def compute_segment_density(segments, radius_px):
    distance_weights = np.array([compute_biweight(x, y, segments, radius_px) for x, y in segments[[X, Y]].T])
    angle_weights = (segments[[UX, UY]].T @ segments[[UX, UY]]) ** 8
    return (distance_weights * angle_weights) @ np.minimum(2 * segments[HALF_LENGTH], radius_px)


def compute_segment_weights(segments, strength, polarity, prior_sigma_x_px):
    density = compute_segment_density(segments, 22)
    weights = strength**0.5 * density**-0.4 * (1 + 0.8 * np.sqrt(1 - polarity**2))
    bins = (segments[ANGLE] / 15 + 0.5).astype(int) % 12
    weights /= np.sqrt(np.bincount(bins, weights * segments[HALF_LENGTH])[bins])
    squared_dx = (segments[X] - ANCHOR[0]) ** 2 + (segments[HALF_LENGTH] * segments[UX]) ** 2 / 3
    squared_dy = (segments[Y] - ANCHOR[1] + 5) ** 2
    return weights * np.exp(-0.5 * (squared_dx / prior_sigma_x_px**2 + squared_dy / 48**2))


def describe_edges(planes, edge_map, mask, max_segments, prior_sigma_x_px):
    rows = []
    for chain in link_edges(edge_map, 62):
        for x0, y0, x1, y1 in split_chain(chain, 1, 0, 3):
            pixels = chain[chain.index((x0, y0)) : chain.index((x1, y1)) + 1]
            points = np.array([(x, y, int(edge_map[y, x])) for x, y in pixels])
            strength, lightness, redness = measure_segment(planes, points)
            polarity = lightness / (math.hypot(lightness, redness) + 1e-3)
            endpoints = (x1, y1, x0, y0) if redness < 0 else (x0, y0, x1, y1)
            rows.append((*endpoints, strength, -polarity if redness < 0 else polarity))
    rows = np.array(rows)
    segments = build_segment_array(rows[:, :4])
    weights = compute_segment_weights(segments, rows[:, 4], rows[:, 5], prior_sigma_x_px)
    selected = np.argsort(-weights * segments[HALF_LENGTH], kind="stable")[:max_segments]
    weight_bytes = weights[selected] / weights[selected].max() * 254 + 1
    records = np.c_[rows[selected, :4], weight_bytes, rows[selected, 5] * 127.49 + 128]

    descriptor = np.zeros(layout.DESCRIPTOR_BYTES, np.uint8)
    descriptor[: records.size] = records.ravel()
    cells = mask.reshape(layout.CELL_ROWS, layout.CELL_PX, layout.CELL_COLUMNS, layout.CELL_PX).mean((1, 3))
    descriptor[layout.VISIBILITY_OFFSET : layout.ZNORM_OFFSET] = np.packbits(
        cells >= 127.5, bitorder="little"
    )
    return descriptor


def compute_proximity_map(descriptor, subsegments, radius_px, downsampling):
    map_shape = layout.CROP_HEIGHT_PX // downsampling, layout.CROP_WIDTH_PX // downsampling
    ys, xs = (np.indices(map_shape) + 0.5) * downsampling - 0.5
    proximity_map = np.zeros((layout.ORIENTATIONS, *map_shape))
    for subsegment in subsegments.T:
        proximity = MAX_PROXIMITY * compute_biweight(xs, ys, subsegment, radius_px)
        orientation = subsegment[ANGLE] * layout.ORIENTATIONS / 180
        for channel in int(orientation + 0.5) + np.array([-1, 0, 1]):
            plane = proximity_map[channel % layout.ORIENTATIONS]
            np.maximum(plane, proximity * (1 - ((channel - orientation) / 1.6) ** 2), out=plane)

    def apply_box_filter(cells):
        return cv2.boxFilter(cells, -1, (7, 7), normalize=False, borderType=cv2.BORDER_CONSTANT)

    visibility = read_visibility_mask(descriptor)
    cell = np.ones((layout.CELL_PX // downsampling,) * 2)
    for plane in proximity_map:
        cell_means = cv2.resize(plane, visibility.shape[::-1], interpolation=cv2.INTER_AREA)
        background = apply_box_filter(cell_means * visibility) / np.maximum(apply_box_filter(visibility), 1)
        plane -= np.kron(background, cell)
    return proximity_map * np.kron(visibility, cell)


def interleave_proximity_map(coarse_map):
    mirrored_map = coarse_map[-np.arange(layout.ORIENTATIONS), :, ::-1]
    interleaved = np.stack([coarse_map, mirrored_map], -1).transpose(0, 2, 1, 3)
    return np.pad(interleaved, ((0, 0), (0, 0), (4, 3), (0, 0)))


def compute_centered_cosines(histograms, query, mean):
    """Return the cosine of each row with `query` about `mean`, taking their norms as `HISTOGRAM_SCALE`."""
    rows = np.vstack([query, histograms]).astype(float)
    squared_norms = ((rows - mean) ** 2 - rows**2).sum(1) + layout.HISTOGRAM_SCALE**2
    centered = (rows - mean) / np.sqrt(squared_norms)[:, None]
    return centered[1:] @ centered[0]


def compute_plate_histogram(segments):
    def interpolate_bins(fractions, bin_count):
        positions = np.clip(fractions * bin_count - 0.5, 0, bin_count - 1)
        return np.maximum(1 - abs(positions[:, None] - np.arange(bin_count)), 0)

    x = segments[X] - layout.ANCHOR_X_PX
    angles = np.where(x < 0, 180 - segments[ANGLE], segments[ANGLE]) / 180 * layout.ANGLE_BINS
    differences = abs(angles[:, None] - np.arange(layout.ANGLE_BINS))
    angle_weights = np.maximum(1 - np.minimum(differences, layout.ANGLE_BINS - differences), 0)
    y_weights = interpolate_bins(segments[Y] / layout.CROP_HEIGHT_PX, layout.Y_BINS)
    x_weights = interpolate_bins(abs(x) / layout.ANCHOR_X_PX, layout.X_BINS)
    bins = np.einsum("n,ny,nx,na->yxa", segments[WEIGHT], y_weights, x_weights, angle_weights).ravel()
    return np.minimum(np.sqrt(bins / bins.sum()) * layout.HISTOGRAM_SCALE, 255)


def score_pose(descriptor, is_mirrored, proximity_map, point_count, regularization_weights, warp):
    """Return the mean proximity at points sampled by weight, minus the warp's regularization cost."""
    records = read_segment_records(descriptor)
    vectors = records[:, 2:4] - records[:, :2]
    weights = records[:, 4] * np.hypot(*vectors.T)
    quantiles = (np.arange(point_count) + 0.5) * weights.sum() / point_count
    cumulative_weights = weights.cumsum()
    indices = np.searchsorted(cumulative_weights, quantiles, "right")
    remaining_fractions = (cumulative_weights[indices] - quantiles) / weights[indices]
    points = records[indices, 2:4] - vectors[indices] * remaining_fractions[:, None]
    angles = np.arctan2(vectors[indices, 1], vectors[indices, 0]) % np.pi
    channels = np.rint(angles / np.pi * layout.ORIENTATIONS).astype(int)
    if is_mirrored:
        points = mirror_points(points)
        channels = -channels

    positions = (warp_points(points, warp) + 0.5) * proximity_map.shape[2] / layout.CROP_WIDTH_PX
    xs, ys = np.clip(positions, 0, np.array(proximity_map.shape[:0:-1]) - 1).astype(int).T
    proximity = proximity_map[channels % layout.ORIENTATIONS, ys, xs].mean() / MAX_PROXIMITY
    return proximity - regularization_weights @ warp**2


def refine_warp(compute_score, coordinate_steps, warp):
    """Return `warp` after coordinate ascent on `compute_score(warp)`."""
    for term, step_size in coordinate_steps:
        candidates = [warp + step * np.eye(layout.WARP_TERMS)[term] for step in (step_size, -step_size)]
        score = compute_score(warp)
        warp = next((candidate for candidate in candidates if compute_score(candidate) > score), warp)
    return warp


def compute_pair_distances(a, b, settings):
    """Return the paper's d(m, t) for every pair, and whether the pair is in the similarity neighborhood.

    The shorter segment is rotated about its midpoint, and both are projected on the longer one's axis.
    """
    a, b = a[:, :, None].astype(float), b[:, None, :].astype(float)
    cosine = a[UX] * b[UX] + a[UY] * b[UY]
    theta = np.degrees(np.arccos(np.minimum(abs(cosine), 1)))
    longer = np.where(a[HALF_LENGTH] >= b[HALF_LENGTH], a, b)

    def project_endpoint(segments, sign):
        return segments[X] * longer[UX] + segments[Y] * longer[UY] + sign * segments[HALF_LENGTH]

    left_offset = project_endpoint(a, -1) - project_endpoint(b, -1)
    right_offset = project_endpoint(a, 1) - project_endpoint(b, 1)
    is_contained = left_offset * right_offset <= 0
    parallel = np.where(is_contained, 0, np.minimum(abs(left_offset), abs(right_offset)))
    perpendicular = (b[X] - a[X]) * longer[UY] - (b[Y] - a[Y]) * longer[UX]
    direction = np.where(cosine >= 0, 1, -1)
    polarity_mismatch = abs(1 - direction * (a[LIGHTNESS] * b[LIGHTNESS] + a[REDNESS] * b[REDNESS])) / 2
    squared_distances = (
        (theta**2 / settings.w) ** 2
        + parallel**2
        + perpendicular**2
        + settings.polarity_px**2 * polarity_mismatch
    )

    def compute_endpoint(segments, sign):
        return segments[[X, Y]] + sign * segments[[UX, UY]] * segments[HALF_LENGTH]

    endpoint_distances = [
        np.hypot(*(compute_endpoint(a, sign) - compute_endpoint(b, sign * direction))) for sign in (-1, 1)
    ]
    is_neighbor = (theta <= settings.na_deg) & (np.maximum(*endpoint_distances) <= settings.np_px)
    return np.sqrt(squared_distances), is_neighbor


def compute_lhd_prime(a, b, settings):
    distances, is_neighbor = compute_pair_distances(a, b, settings)
    directed_distances = []
    confidence_ratios = []
    for axis, segments in ((1, a), (0, b)):
        capped_distances = np.minimum(distances.min(axis), settings.cap_px)
        directed_distances.append(np.average(capped_distances, weights=segments[WEIGHT]))
        confidence_ratios.append(np.average(is_neighbor.any(axis), weights=segments[WEIGHT]))
    lhd = (1 - settings.mean_share) * max(directed_distances) + settings.mean_share * np.mean(
        directed_distances
    )
    return math.hypot(lhd, settings.wn * (1 - np.mean(confidence_ratios)))


def compute_pose_lhd(query_descriptor, descriptor, is_mirrored, warp, settings):
    """Return LHD′ between the query and a posed descriptor, over the area that is visible in both."""

    def get_visibility(descriptor, points):
        columns, rows = (np.floor(points + 0.5) // layout.CELL_PX).astype(int).T
        return np.pad(read_visibility_mask(descriptor), 50)[rows + 50, columns + 50]

    posed = extract_subsegments(descriptor, is_mirrored, warp)
    query = extract_subsegments(query_descriptor, False, np.zeros(layout.WARP_TERMS))
    unwarped = 2 * query[[X, Y]].T - warp_points(query[[X, Y]].T, warp)
    posed[WEIGHT] *= get_visibility(query_descriptor, posed[[X, Y]].T)
    query[WEIGHT] *= get_visibility(descriptor, mirror_points(unwarped) if is_mirrored else unwarped)
    return compute_lhd_prime(posed, query, settings)
