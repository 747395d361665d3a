"""Score crops against each other with a peer's features, matching only parts at nearby positions."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import cv2
import numpy as np

from edgerecog.arrays import Float32Array, UInt8Array
from edgerecog.imaging.crop import Crop
from tools.evaluation.baselines.features import Network, compute_root_sift

MAX_SEARCH_RADIUS_CELLS = 3
MAX_KEYPOINT_DISPLACEMENT_PX = 60


def append_mirrored_crops(crops: Sequence[Crop]) -> list[Crop]:
    """Return `crops` followed by their mirror images, all with the masked pixels set to gray."""
    masked = [Crop(np.where(crop.mask[..., None], crop.image, 128), crop.mask) for crop in crops]
    return masked + [Crop(crop.image[:, ::-1].copy(), crop.mask[:, ::-1].copy()) for crop in masked]


class PatchScorer:
    """Matches each feature-map cell to its most similar local neighbor, in both directions.

    `feature_maps` has shape (crops, channels, rows, columns). The first `entry_count` crops are the gallery.
    """

    # The name and bounds of each parameter to anneal. The sigmas and the center are of a Gaussian window.
    BOUNDS = (
        ("radius_index", 0, MAX_SEARCH_RADIUS_CELLS - 1),
        ("sigma_x", 0.2, 1),
        ("sigma_y", 0.2, 1),
        ("center_y", 0.3, 0.7),
        ("asymmetry_penalty", 0, 1),
    )

    def __init__(self, feature_maps: Float32Array, masks: Sequence[UInt8Array], entry_count: int) -> None:
        crop_count, _, rows, columns = feature_maps.shape
        normalized = feature_maps / (np.linalg.norm(feature_maps, axis=1, keepdims=True) + 1e-9)
        query_cells = np.ascontiguousarray(normalized.transpose(2, 3, 0, 1))
        entry_cells = np.ascontiguousarray(query_cells[:, :, :entry_count].swapaxes(2, 3))
        # The axes are direction, radius, row, column, query and entry.
        best = np.full((2, MAX_SEARCH_RADIUS_CELLS, rows, columns, crop_count, entry_count), -1, np.float32)
        offsets = range(-MAX_SEARCH_RADIUS_CELLS, MAX_SEARCH_RADIUS_CELLS + 1)
        for y, x, dy, dx in product(range(rows), range(columns), offsets, offsets):
            if 0 <= y + dy < rows and 0 <= x + dx < columns:
                similarities = query_cells[y, x] @ entry_cells[y + dy, x + dx]
                radius_index = max(abs(dy), abs(dx), 1) - 1
                for maxima in best[0, radius_index, y, x], best[1, radius_index, y + dy, x + dx]:
                    np.maximum(maxima, similarities, out=maxima)
        self._best_similarities = np.maximum.accumulate(best, 1)
        self._cell_masks = np.dstack(
            [cv2.resize(mask, (columns, rows), interpolation=cv2.INTER_AREA) for mask in masks]
        )
        self._entry_count = entry_count

    def compute_scores(self, settings: Mapping[str, float]) -> Float32Array:
        """Return the scores, of shape (crops, entries)."""
        y, x = ((np.arange(length) + 0.5) / length for length in self._cell_masks.shape[:2])
        squared_distances = np.add.outer(
            ((y - settings["center_y"]) / settings["sigma_y"]) ** 2, ((x - 0.5) / settings["sigma_x"]) ** 2
        )
        weights = (np.exp(-squared_distances / 2)[..., None] * self._cell_masks).astype(np.float32)
        weights /= weights.sum((0, 1))
        best = self._best_similarities[:, round(settings["radius_index"])]
        forward = np.einsum("yxqg,yxq->qg", best[0], weights)
        backward = np.einsum("yxqg,yxg->qg", best[1], weights[..., : self._entry_count])
        return (forward + backward - settings["asymmetry_penalty"] * abs(forward - backward)) / 2


class KeypointScorer:
    """Counts the RootSIFT matches that pass the ratio test and have a small displacement."""

    BOUNDS = (
        ("max_ratio", 0.7, 1),
        ("max_displacement_px", 8, MAX_KEYPOINT_DISPLACEMENT_PX),
        ("power", 0, 1),
    )

    def __init__(self, crops: Sequence[Crop], entry_count: int) -> None:
        features = [compute_root_sift(crop.image, crop.mask) for crop in crops]
        matches = []
        for pair_index, (query, entry) in enumerate(product(features, features[:entry_count])):
            distances = np.sqrt(np.maximum(2 - 2 * query[1] @ entry[1].T, 1e-9))
            nearest, second_nearest = np.partition(distances, 1, 1)[:, :2].T
            displacements_px = np.hypot(*(query[0] - entry[0][distances.argmin(1)]).T)
            columns = [np.full_like(displacements_px, pair_index), nearest / second_nearest, displacements_px]
            matches.append(np.array(columns)[:, displacements_px < MAX_KEYPOINT_DISPLACEMENT_PX])
        self._pair_indices, self._ratios, self._displacements_px = np.hstack(matches)
        keypoint_counts = np.array([len(positions) for positions, _ in features])
        self._pair_keypoint_counts = np.add.outer(keypoint_counts, keypoint_counts[:entry_count])

    def compute_scores(self, settings: Mapping[str, float]) -> Float32Array:
        """Return the scores, of shape (crops, entries)."""
        is_inlier = self._ratios < settings["max_ratio"]
        is_inlier &= self._displacements_px < settings["max_displacement_px"]
        totals = self._pair_keypoint_counts
        inlier_counts = np.bincount(self._pair_indices[is_inlier].astype(int), minlength=totals.size)
        return inlier_counts.reshape(totals.shape) / totals ** settings["power"]


Scorer = PatchScorer | KeypointScorer


def create_scorers(name: str, crops: Sequence[Crop], entry_count: int) -> Iterator[tuple[str, Scorer]]:
    """Yield each variant of the peer `name` with its description.

    Each scores `append_mirrored_crops(crops)` against the first `entry_count` of `crops`.
    """
    views = append_mirrored_crops(crops)
    if name == "RootSIFT":
        yield "ratio test", KeypointScorer(views, entry_count)
        return
    network = Network(name)
    masks = [view.mask for view in views]
    outputs = [network.forward(network.preprocess_image(view.image)) for view in views]
    for layer in zip(*outputs, strict=True):
        feature_maps = np.stack(layer)
        grid = "{}×{} cells".format(*feature_maps.shape[:1:-1])
        yield grid, PatchScorer(feature_maps, masks, entry_count)
        channel_means = feature_maps[:entry_count].mean((0, 2, 3))[:, None, None]
        yield f"{grid}, mean-centered", PatchScorer(feature_maps - channel_means, masks, entry_count)
