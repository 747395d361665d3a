"""Samples and losses for the plate proposal network and the rear proposal network."""

import math
from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from edgerecog.detection.networks import CELL_PX
from edgerecog.imaging.transforms import transform_to_view
from tools.training import augmentation, compositing, networks
from tools.training.augmentation import Sample, choose
from tools.training.compositing import PlateStyle
from tools.training.plate_dataset import Photo

FAR = 99.0  # The normalized distance of a cell from a plate that does not exist.


@dataclass(frozen=True)
class ProposalConfig:
    """A cell is positive within `radius` plate units, or `min_radius_cells`, of a plate's center.

    Cells out to `ignore_ratio` times that distance are ignored. Photos narrower than
    `min_photo_width_units` are left out. `focal_gamma` is the exponent of the focal loss.
    """

    view_size_px: tuple[int, int]
    scale_range_px: tuple[float, float]
    max_zoom: float
    radius: float
    min_radius_cells: float
    ignore_ratio: float
    min_photo_width_units: float
    focal_gamma: float
    max_blur_px: float
    styles: dict[PlateStyle, int]


PLATE_PROPOSAL_CONFIG = ProposalConfig(
    view_size_px=(176, 128),
    scale_range_px=(6, 70),
    max_zoom=2.2,
    radius=0.4,
    min_radius_cells=0.62,
    ignore_ratio=1.6,
    min_photo_width_units=0,
    focal_gamma=1.5,
    max_blur_px=1.0,
    styles={
        PlateStyle.ORIGINAL: 11,
        PlateStyle.SYNTHETIC: 6,
        PlateStyle.OVEREXPOSED: 1,
        PlateStyle.BLURRED: 1,
        PlateStyle.BLANK: 1,
    },
)
REAR_PROPOSAL_CONFIG = ProposalConfig(
    view_size_px=(160, 112),
    scale_range_px=(4.5, 21),
    max_zoom=1.4,
    radius=0.9,
    min_radius_cells=0.63,
    ignore_ratio=2.0,
    min_photo_width_units=4.5,
    focal_gamma=0,
    max_blur_px=0.7,
    styles={
        PlateStyle.REMOVED: 12,
        PlateStyle.RECESS: 3,
        PlateStyle.ORIGINAL: 2,
        PlateStyle.BLURRED: 1,
        PlateStyle.BLANK: 2,
    },
)


class ProposalTask:
    """Dense detection of plate centers and scales on random views."""

    def __init__(self, config: ProposalConfig, photos: list[Photo]) -> None:
        self._config = config
        self._negatives = [photo for photo in photos if not photo.plates]
        self._positives = [
            photo
            for photo in photos
            if photo.plates
            and photo.pixels.shape[1] >= config.min_photo_width_units * photo.plates[0].scale_px
        ]
        xs, ys = (np.arange(side // CELL_PX) + 0.5 for side in config.view_size_px)
        self._cell_centers = np.stack(np.meshgrid(xs, ys), 2).reshape(-1, 2)

    build_network = staticmethod(networks.build_proposal_network)

    def generate_samples(self, rng: np.random.Generator) -> list[Sample]:
        """Return one sample: the view, the cells' regression targets and their normalized distances."""
        config = self._config
        size = np.array(config.view_size_px)
        scale_px = math.exp(rng.uniform(*np.log(config.scale_range_px)))
        photo = choose(self._negatives if rng.random() < 0.2 else self._positives, rng)
        center = rng.uniform(0.15, 0.85, 2) * photo.pixels.shape[::-1]
        zoom = size[0] / photo.pixels.shape[1] * math.exp(rng.uniform(-0.3, 1.3))
        style = augmentation.choose_style(config.styles, rng)
        plate = photo.plates[0] if photo.plates else None
        if plate:
            zoom = min(scale_px / plate.scale_px, config.max_zoom)
            scale_px = zoom * plate.scale_px
            if rng.random() < 0.88:
                center = plate.center + rng.uniform(-0.43, 0.43, 2) * size / zoom
        affine = augmentation.sample_affine(center, zoom, config.view_size_px, rng)
        view, _ = augmentation.render_view(photo, affine, config.view_size_px, plate, style, rng)
        anchor = transform_to_view(plate.center, affine) if plate else rng.random(2) * size
        self._add_distractors(view, anchor, scale_px, plate is not None, rng)
        targets, distances = self._compute_targets(photo, affine, zoom, style)
        return [(augmentation.degrade_view(view, config.max_blur_px, rng), targets, distances)]

    def _add_distractors(
        self, view: np.ndarray, anchor: np.ndarray, scale_px: float, has_plate: bool, rng: np.random.Generator
    ) -> None:
        draws = rng.random(4)
        if draws[0] < 0.05:
            compositing.whiten_background(view, anchor, scale_px, rng)
        elif draws[0] < 0.11 and has_plate:
            augmentation.add_night_lamps(view, anchor, scale_px, rng)
        if draws[1] < 0.3 and not has_plate:
            compositing.paste_sign(view, anchor, min(scale_px, 30), rng)
        position = rng.random(2) * view.shape[::-1]
        if has_plate and abs(position[1] - anchor[1]) < 0.6 * scale_px + 10:
            return
        if draws[2] < 0.25:
            compositing.paste_caption(view, position, rng.uniform(5, 20), rng)
        elif draws[2] < 0.37:
            compositing.paste_boom(view, position, min(scale_px, 30), rng)

    def _compute_targets(
        self, photo: Photo, affine: np.ndarray, zoom: float, style: PlateStyle
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's offset and log scale (cells, 3), and its distance in units of the radius."""
        config = self._config
        targets = np.zeros((len(self._cell_centers), 3), np.float32)
        distances = np.full(len(self._cell_centers), FAR, np.float32)
        objects = [(plate.center, plate.scale_px, False) for plate in photo.plates]
        if style is PlateStyle.SYNTHETIC:  # The other plates are inpainted.
            objects[1:] = [(center, scale_px, True) for center, scale_px, _ in objects[1:]]
        objects += [(row[:2], row[2], True) for row in photo.candidates[photo.is_unlabeled_plate]]
        for center, scale_px, is_ignored in objects:
            offsets = transform_to_view(center, affine) / CELL_PX - self._cell_centers
            scale_cells = scale_px * zoom / CELL_PX
            distance = np.abs(offsets).max(1) / max(config.radius * scale_cells, config.min_radius_cells)
            if is_ignored or scale_px * zoom < 0.8 * config.scale_range_px[0]:
                distance = np.maximum(distance, 1)
            is_nearest = distance < distances
            targets[is_nearest, :2] = offsets[is_nearest]
            targets[is_nearest, 2] = math.log(scale_cells)
            distances[is_nearest] = distance[is_nearest]
        return targets, distances

    def compute_losses(
        self, network: nn.Module, blocks: Tensor, targets: Tensor, distances: Tensor
    ) -> dict[str, Tensor]:
        outputs = network(blocks).flatten(2).transpose(1, 2)
        logits = outputs[..., 0]
        is_positive = (distances < 1).float()
        is_counted = is_positive + (distances > self._config.ignore_ratio)
        modulation = ((logits.sigmoid() - is_positive).abs() + 1e-6) ** self._config.focal_gamma
        objectness = F.binary_cross_entropy_with_logits(logits, is_positive, reduction="none") * modulation
        errors = (outputs[..., 1:] - targets).abs()
        scale_cells = targets[..., 2].exp()
        errors = errors[..., :2].sum(2) / scale_cells.clamp(min=0.6) + 2.5 * errors[..., 2]
        weights = is_positive / scale_cells.clamp(min=1)  # A large plate covers many cells.
        total_weight = weights.sum().clamp(min=1)
        return {
            "objectness": (objectness * is_counted).sum() / total_weight,
            "regression": 0.6 * (errors * weights).sum() / total_weight,
        }
