"""Samples and losses for the corner regressor."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edgerecog.detection.networks import PATCH_PLATE_SCALE_PX, PATCH_SIZE_PX
from tools.training import augmentation, compositing, networks
from tools.training.augmentation import Sample, choose
from tools.training.compositing import PlateStyle
from tools.training.plate_dataset import UNIT_QUAD, Photo, Plate

PATCH_CENTER_PX = np.divide(PATCH_SIZE_PX, 2)
MAX_BLUR_PX = 1.8
MIN_PLATE_SCALE_PX = 9
STYLES = {
    PlateStyle.ORIGINAL: 12,
    PlateStyle.SYNTHETIC: 8,
    PlateStyle.OVEREXPOSED: 1,
    PlateStyle.BLURRED: 2,
    PlateStyle.BLANK: 2,
}


def list_false_candidates(photos: list[Photo]) -> list[tuple[Photo, np.ndarray]]:
    """Return each mined candidate with its photo, repeated in proportion to its plate probability."""
    return [
        (photo, candidate)
        for photo in photos
        for candidate in photo.candidates[~photo.is_unlabeled_plate]
        for _ in range(1 + int(5 * candidate[3]))
    ]


class CornerTask:
    """Classifies a patch as a plate, and regresses the plate's corners.

    A sample is the view, the plate label, the corners in plate units, the map from those
    units to the photo's, whether the corners are exact, and their weight. Consecutive samples show one
    plate, and the difference between their errors is penalized, which is immune to label noise.
    """

    def __init__(self, photos: list[Photo]) -> None:
        self._photos = photos
        self._plates = [
            (photo, plate)
            for photo in photos
            for plate in photo.plates
            if plate.scale_px >= MIN_PLATE_SCALE_PX
        ]
        self._false_candidates = list_false_candidates(photos)

    build_network = networks.CornerRegressor

    def generate_samples(self, rng: np.random.Generator) -> list[Sample]:
        if rng.random() < 0.42:
            return [self._generate_negative(rng), self._generate_negative(rng)]
        photo, plate = choose(self._plates, rng)
        style = augmentation.choose_style(STYLES, rng)
        return [self._generate_positive(photo, plate, style, rng) for _ in range(2)]

    def _sample_affine(self, center: np.ndarray, scale_px: float, rng: np.random.Generator) -> np.ndarray:
        jitter = 1.0 if rng.random() < 0.5 else 0.3  # A proposal is rough, and a second iteration is close.
        center = center + rng.normal(0, (0.26, 0.17)) * scale_px * jitter
        zoom = PATCH_PLATE_SCALE_PX / scale_px * math.exp(rng.normal(0, 0.22 * jitter))
        return augmentation.sample_affine(center, zoom, PATCH_SIZE_PX, rng)

    def _generate_positive(
        self, photo: Photo, plate: Plate, style: PlateStyle, rng: np.random.Generator
    ) -> Sample:
        affine = self._sample_affine(plate.center, plate.scale_px, rng)
        view, corners = augmentation.render_view(photo, affine, PATCH_SIZE_PX, plate, style, rng)
        is_exact = plate.is_exact or corners is not None
        if corners is None:
            corners = augmentation.transform_corners(plate.corners, affine)
        if rng.random() < 0.06:
            offset = np.array([0, rng.uniform(0.5, 1.3) * choose((-1, 1), rng)]) * PATCH_PLATE_SCALE_PX
            compositing.paste_boom(view, corners.mean(0) + offset, PATCH_PLATE_SCALE_PX, rng)
        if rng.random() < 0.04:
            augmentation.truncate_view(view, corners.mean(0), 0.8 * PATCH_PLATE_SCALE_PX, rng)
        view = augmentation.degrade_view(view, MAX_BLUR_PX, rng)
        corners = (corners - PATCH_CENTER_PX) / PATCH_PLATE_SCALE_PX
        axes = affine[:, :2].T * PATCH_PLATE_SCALE_PX / plate.scale_px
        weight = min(plate.scale_px / 24, 1) ** 2
        return view, 1, corners, axes, is_exact, weight

    def _generate_negative(self, rng: np.random.Generator) -> Sample:
        kind = rng.random()
        plate = None
        style = PlateStyle.ORIGINAL
        if kind < 0.55 and self._false_candidates:
            photo, candidate = choose(self._false_candidates, rng)
            center = candidate[:2]
            scale_px = candidate[2]
        elif kind < 0.75:
            photo, plate = choose(self._plates, rng)
            style = PlateStyle.REMOVED if rng.random() < 0.65 else PlateStyle.RECESS
            center = plate.center
            scale_px = plate.scale_px
        else:
            photo = choose(self._photos, rng)
            style = PlateStyle.REMOVED
            center = rng.random(2) * photo.pixels.shape[::-1]
            scale_px = rng.uniform(12, 60)
        affine = self._sample_affine(center, scale_px, rng)
        view, _ = augmentation.render_view(photo, affine, PATCH_SIZE_PX, plate, style, rng)
        position = PATCH_CENTER_PX + rng.normal(0, 4, 2)
        if kind > 0.92:
            compositing.paste_caption(view, position, rng.uniform(9, 20), rng)
        elif kind > 0.88:
            compositing.paste_boom(view, position, PATCH_PLATE_SCALE_PX, rng)
        return augmentation.degrade_view(view, MAX_BLUR_PX, rng), 0, UNIT_QUAD, np.eye(2), False, 0

    def compute_losses(
        self,
        network: networks.CornerRegressor,
        blocks: Tensor,
        labels: Tensor,
        corners: Tensor,
        axes: Tensor,
        is_exact: Tensor,
        weights: Tensor,
    ) -> dict[str, Tensor]:
        logits, vote_weights, votes = network.compute_votes(blocks)
        predicted = (vote_weights * votes).sum(3)
        weights = weights / weights.sum().clamp(min=1)

        # A box label is axis-aligned in the photo, so it is compared with the prediction's box there.
        predicted_in_photo = predicted @ axes
        expected_in_photo = corners @ axes
        box_errors = (predicted_in_photo.amin(1) - expected_in_photo.amin(1)).abs()
        box_errors = box_errors + (predicted_in_photo.amax(1) - expected_in_photo.amax(1)).abs()
        errors = torch.where(is_exact > 0, (predicted - corners).abs().mean((1, 2)), 0.2 * box_errors.mean(1))

        residuals = predicted_in_photo - expected_in_photo
        mirrored_residuals = residuals.reshape(-1, 2, 2, 2).flip(2).reshape(-1, 4, 2)
        residuals = torch.where(axes[:, :1, :1] < 0, mirrored_residuals, residuals)
        disagreements = (residuals[::2] - residuals[1::2]).abs().mean((1, 2))

        proximity = torch.softmax(-((network.cell_centers - corners[..., None]) ** 2).sum(2) / 0.08, 2)
        divergences = F.kl_div((vote_weights[:, :, 0] + 1e-6).log(), proximity, reduction="none").sum(2)
        return {
            "plate": 1.5 * F.binary_cross_entropy_with_logits(logits[:, 0], labels),
            "corners": 15 * (errors * weights).sum(),
            "consistency": 10 * (disagreements * weights[::2]).sum(),
            "votes": 0.1 * (divergences.mean(1) * weights).sum(),
        }
