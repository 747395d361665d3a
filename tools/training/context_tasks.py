"""Samples and losses for the vehicle classifier and the anchor regressor, which see a plate's context."""

import math

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from edgerecog.detection.networks import (
    CONTEXT_ANCHOR_PX,
    CONTEXT_PLATE_SCALE_PX,
    CONTEXT_SIZE_PX,
    mask_plate_region,
)
from edgerecog.imaging.transforms import build_affine, transform_to_view
from tools.training import augmentation, compositing, networks
from tools.training.augmentation import Sample, choose
from tools.training.compositing import PlateStyle
from tools.training.corner_task import list_false_candidates
from tools.training.plate_dataset import Photo, Plate

ANCHOR_PX = np.array(CONTEXT_ANCHOR_PX)
MAX_BLUR_PX = 1.1
MIN_PLATE_SCALE_PX = 7
MIN_PHOTO_WIDTH_UNITS = 4.5
CLASSIFIER_STYLES = {
    PlateStyle.ORIGINAL: 13,
    PlateStyle.REMOVED: 4,
    PlateStyle.SYNTHETIC: 2,
    PlateStyle.OVEREXPOSED: 1,
}
ANCHOR_STYLES = {
    PlateStyle.REMOVED: 10,
    PlateStyle.RECESS: 3,
    PlateStyle.ORIGINAL: 3,
    PlateStyle.BLURRED: 2,
    PlateStyle.BLANK: 2,
}


def build_context_affine(
    center: np.ndarray, scale_px: float, roll: float, strength: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a context crop at `center`, rotated by `roll` radians and randomly distorted by `strength`."""
    rotation = np.array([[math.cos(roll), math.sin(roll)], [-math.sin(roll), math.cos(roll)]])
    axes = augmentation.sample_axes(CONTEXT_PLATE_SCALE_PX / scale_px, rng, strength) @ rotation
    return build_affine(center, axes, CONTEXT_ANCHOR_PX)


def measure_roll(corners: np.ndarray) -> float:
    x, y = (corners[1] + corners[2] - corners[0] - corners[3]).tolist()
    return math.atan2(y, x)


def add_occluders(view: np.ndarray, anchor: np.ndarray, scale_px: float, rng: np.random.Generator) -> None:
    """Randomly add, in place, what both classes must tolerate: a cut-out, a boom, a caption, a border."""
    draws = rng.random(4)
    position = rng.random(2) * CONTEXT_SIZE_PX
    if draws[0] < 0.06:
        compositing.whiten_background(view, anchor, scale_px, rng)
    if draws[1] < 0.1:
        compositing.paste_boom(view, position, scale_px, rng)
    elif draws[1] < 0.16:
        compositing.paste_caption(view, position, rng.uniform(4, 10), rng)
    elif draws[1] < 0.26:
        size = rng.uniform((1, 1), (3, 6)) * scale_px
        compositing.paste_texture(
            view, compositing.build_quad(position, size, rng.normal(0, 0.2)), 255 * draws[2]
        )
    if draws[3] < 0.3:
        augmentation.truncate_view(view, anchor, scale_px, rng)


class VehicleTask:
    """Classifies a context crop whose plate is masked.

    The two labels say whether the crop's anchor is on the front or rear of a vehicle, and whether it is at
    the position and scale of that vehicle's plate. A weight of zero marks a label that is not known.
    """

    def __init__(self, photos: list[Photo]) -> None:
        self._negatives = [photo for photo in photos if not photo.plates]
        self._plates = [
            (photo, plate)
            for photo in photos
            for plate in photo.plates
            if plate.scale_px >= MIN_PLATE_SCALE_PX
        ]
        self._false_candidates = list_false_candidates(photos)

    build_network = staticmethod(networks.build_vehicle_classifier)

    def generate_samples(self, rng: np.random.Generator) -> list[Sample]:
        view, labels, weights = self._render_positive(rng) if rng.random() < 0.42 else self._render_other(rng)
        add_occluders(view, ANCHOR_PX, CONTEXT_PLATE_SCALE_PX, rng)
        view = augmentation.degrade_view(view, MAX_BLUR_PX, rng)
        mask_plate_region(view)
        return [(view, labels, weights)]

    def _render_positive(self, rng: np.random.Generator) -> Sample:
        photo, plate = choose(self._plates, rng)
        style = augmentation.choose_style(CLASSIFIER_STYLES, rng)
        offset_deviations = (0.25, 0.45) if style is PlateStyle.REMOVED else (0.08, 0.08)
        center = plate.center + rng.normal(0, offset_deviations) * plate.scale_px
        scale_px = plate.scale_px * math.exp(rng.normal(0, 0.14))
        affine = build_context_affine(center, scale_px, measure_roll(plate.outline), 1, rng)
        view, _ = augmentation.render_view(photo, affine, CONTEXT_SIZE_PX, plate, style, rng)
        if rng.random() < 0.08:
            augmentation.add_night_lamps(view, ANCHOR_PX, CONTEXT_PLATE_SCALE_PX, rng)
        return view, (1, 1), (1, 1)

    def _render_other(self, rng: np.random.Generator) -> Sample:
        kind = rng.random()
        if kind < 0.3 and self._false_candidates:
            photo, candidate = choose(self._false_candidates, rng)
            center = candidate[:2]
            scale_px = candidate[2]
        elif kind < 0.62:
            photo, plate = choose(self._plates, rng)
            scale_px = plate.scale_px * math.exp(rng.uniform(-1.2, 0.5))
            center = plate.center + rng.uniform((-3, -4), (3, 2)) * plate.scale_px
            if kind > 0.45:
                center = rng.random(2) * photo.pixels.shape[::-1]
        else:
            photo = choose(self._negatives, rng)
            scale_px = math.exp(rng.uniform(math.log(7), math.log(80)))
            center = rng.uniform(0.05, 0.95, 2) * photo.pixels.shape[::-1]
        affine = build_context_affine(center, scale_px, 0, 1, rng)
        style = PlateStyle.REMOVED if rng.random() < 0.25 else PlateStyle.ORIGINAL
        view, _ = augmentation.render_view(photo, affine, CONTEXT_SIZE_PX, None, style, rng)
        labels, weights = self._label_position(photo.plates, center, scale_px)
        if labels[0] == 0 and weights[0]:
            self._add_false_plate(view, rng)
        return view, labels, weights

    def _label_position(
        self, plates: list[Plate], center: np.ndarray, scale_px: float
    ) -> tuple[tuple[float, float], tuple[float, float]]:
        """Return the labels and weights of a crop that was not placed on one of `plates`."""
        is_on_vehicle = False
        is_near_vehicle = False
        is_near_plate = False
        for plate in plates:
            x, y = ((center - plate.center) / plate.scale_px).tolist()
            scale_error = abs(math.log(scale_px / plate.scale_px))
            is_on_vehicle |= abs(x) < 1.8 and -1.8 < y < 0.8 and scale_error < 0.5
            is_near_vehicle |= abs(x) < 3 and -3.5 < y < 1.8 and scale_error < 1
            is_near_plate |= abs(x) < 0.9 and abs(y) < 1.5 and scale_error < 0.55
        # A photo with plates may also show vehicles whose plates are not labeled.
        background_weight = 0.5 if plates else 1.0
        vehicle_weight = 0.5 if is_on_vehicle else 0 if is_near_vehicle else background_weight
        return (is_on_vehicle, 0), (vehicle_weight, not is_near_plate)

    def _add_false_plate(self, view: np.ndarray, rng: np.random.Generator) -> None:
        kind = rng.random()
        scale_px = CONTEXT_PLATE_SCALE_PX
        corners = compositing.build_quad(ANCHOR_PX, (2.1 * scale_px, 0.47 * scale_px), 0)
        if kind < 0.2:
            compositing.paste_sign(view, ANCHOR_PX, scale_px, rng)
        elif kind < 0.32:
            compositing.paste_caption(view, ANCHOR_PX, rng.uniform(5, 10), rng)
        elif kind < 0.4:
            compositing.paste_boom(view, ANCHOR_PX + rng.normal(0, (10, 4)), scale_px, rng)
        elif kind < 0.45:
            compositing.overexpose_plate(view, corners, rng)
        elif kind < 0.49:
            augmentation.add_night_lamps(view, rng.random(2) * CONTEXT_SIZE_PX, scale_px, rng)
        if rng.random() < 0.3:
            compositing.paste_synthetic_plate(view, corners, rng)

    def compute_losses(
        self, network: nn.Module, blocks: Tensor, labels: Tensor, weights: Tensor
    ) -> dict[str, Tensor]:
        losses = F.binary_cross_entropy_with_logits(network(blocks), labels, weights, reduction="none").mean(
            0
        )
        return {"vehicle": losses[0], "plate_position": losses[1]}


class AnchorTask:
    """Regresses the plate's x and y offset, log scale and roll from a roughly placed context crop.

    Consecutive samples show one vehicle, and the difference between their errors is penalized. Recognition
    needs the same anchor in every photo of a model more than it needs the labeled one.
    """

    def __init__(self, photos: list[Photo]) -> None:
        self._plates = [
            (photo, plate)
            for photo in photos
            for plate in photo.plates
            if 10 <= plate.scale_px <= photo.pixels.shape[1] / MIN_PHOTO_WIDTH_UNITS
        ]

    build_network = networks.AnchorRegressor

    def generate_samples(self, rng: np.random.Generator) -> list[Sample]:
        photo, plate = choose(self._plates, rng)
        return [self._generate_sample(photo, plate, rng) for _ in range(2)]

    def _generate_sample(self, photo: Photo, plate: Plate, rng: np.random.Generator) -> Sample:
        jitter = 1.0 if rng.random() < 0.6 else 0.4
        center = plate.center + rng.normal(0, (0.45, 0.6)) * plate.scale_px * jitter
        scale_px = plate.scale_px * math.exp(rng.normal(0, 0.2 * jitter))
        roll = measure_roll(plate.outline) * rng.random() + rng.normal(0, 0.04)
        affine = build_context_affine(center, scale_px, roll, 0.5, rng)
        style = augmentation.choose_style(ANCHOR_STYLES, rng)
        view, _ = augmentation.render_view(photo, affine, CONTEXT_SIZE_PX, plate, style, rng)
        anchor = transform_to_view(plate.center, affine)
        view_scale_px = CONTEXT_PLATE_SCALE_PX * plate.scale_px / scale_px
        corners = augmentation.transform_corners(plate.outline, affine)
        if style is PlateStyle.REMOVED and rng.random() < 0.2:  # A dealer's plate, of any size.
            outline = compositing.build_plate_quad(corners, 3, view_scale_px * rng.uniform(0.6, 1.5))
            compositing.paste_synthetic_plate(view, outline, rng)
        if rng.random() < 0.06:
            compositing.whiten_background(view, anchor, view_scale_px, rng)
        if rng.random() < 0.5:
            add_occluders(view, anchor, view_scale_px, rng)
        x, y = (anchor - ANCHOR_PX) / CONTEXT_PLATE_SCALE_PX
        targets = (x, y, math.log(view_scale_px / CONTEXT_PLATE_SCALE_PX), measure_roll(corners))
        mirror_sign = math.copysign(1, affine[0, 0])
        has_roll = plate.is_exact or plate.outline is not plate.corners
        view = augmentation.degrade_view(view, MAX_BLUR_PX, rng)
        return view, targets, (mirror_sign, 1, 1, mirror_sign), (1, 1, 1, has_roll)

    def compute_losses(
        self, network: nn.Module, blocks: Tensor, targets: Tensor, mirror_signs: Tensor, weights: Tensor
    ) -> dict[str, Tensor]:
        residuals = (network(blocks) - targets) * mirror_signs
        errors = (residuals.abs() * weights).mean(0)
        disagreements = (residuals[::2] - residuals[1::2]).abs().mean(0)
        # A scale or roll error displaces the lamps, which are about three plate units from the anchor.
        return {
            "x": errors[0],
            "y": errors[1],
            "scale": 4 * errors[2],
            "roll": 3 * errors[3],
            "consistency": 0.5 * (disagreements[:2].sum() + 4 * disagreements[2] + 3 * disagreements[3]),
        }
