"""The LHD paper's matcher, as a baseline: strip fitting and exact LHD′, with no shortlist or alignment.

`edgerecog.matching.hausdorff` cites the paper.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from edgerecog.arrays import BgrImage, Float32Array
from edgerecog.config.defaults import DEFAULT_FALSE_ACCEPT_RATE
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.evaluation.protocols import Evaluation, Sample, Trial, run_protocols
from edgerecog.features.edges import STRONG_EDGE_THRESHOLD, detect_edges
from edgerecog.features.rectification import warp_crop
from edgerecog.features.segment_arrays import build_segment_array
from edgerecog.imaging.crop import Crop
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.imaging.transforms import build_affine
from edgerecog.kernels.layout import CROP_HEIGHT_PX, CROP_WIDTH_PX
from edgerecog.matching.hausdorff import LhdSettings
from edgerecog.parallel import ProgressCallback, no_progress
from edgerecog.parameters import load_parameters
from edgerecog.recognition.extraction import extract_features
from edgerecog.recognition.scores import LabelScores
from edgerecog.recognition.verdict import Verdict
from edgerecog.shape.lhd import compare_segment_arrays
from edgerecog.shape.segments import fit_segments

STRIP_TOLERANCE_PX = 1.0  # The paper's d.


@dataclass(frozen=True)
class Region:
    """A region of interest on the vehicle's rear, in plate units from the plate's center."""

    name: str
    half_width: float
    height_above: float
    height_below: float

    @cached_property
    def settings(self) -> LhdSettings:
        """The LHD′ settings that tools/training/anneal_baseline.py fitted for this region."""
        return LhdSettings(**load_parameters().baseline_settings[self.name])

    def extract_crop(self, image: BgrImage, detection: PlateDetection) -> Crop:
        """Rectify the region at the largest scale that fits the canonical crop, and mask the remainder."""
        height = self.height_above + self.height_below
        plate_scale_px = min(CROP_WIDTH_PX / (2 * self.half_width), CROP_HEIGHT_PX / height)
        anchor_x = CROP_WIDTH_PX / 2
        anchor_y = self.height_above * plate_scale_px
        affine = build_affine(detection.center, detection.axes / plate_scale_px, (anchor_x, anchor_y))
        crop = warp_crop(image, affine, detection)
        crop.mask[round(height * plate_scale_px) :] = 0
        column_distances_px = np.abs(np.arange(CROP_WIDTH_PX) + 0.5 - anchor_x)
        crop.mask[:, column_distances_px > self.half_width * plate_scale_px] = 0
        return crop


REGIONS = {
    "whole": Region("whole", half_width=2.8, height_above=3.8, height_below=1.0),
    "bumper": Region("bumper", half_width=2.8, height_above=1.8, height_below=1.0),
}


def fit_strip_segments(crop: Crop) -> Float32Array:
    """Return the segment array that the strip fitter gives for the edges of `crop`."""
    edge_strength = detect_edges(crop.image, crop.mask).strength
    segments = fit_segments(
        edge_strength, "strip", tolerance_px=STRIP_TOLERANCE_PX, strong=STRONG_EDGE_THRESHOLD
    )
    return build_segment_array(segments)


@dataclass(frozen=True, eq=False)
class NearestNeighborTrial(Trial):
    """A closed-set trial. The paper has no "unknown", so even an impostor gets the nearest label."""

    def compute_verdict(self, false_accept_rate: float = DEFAULT_FALSE_ACCEPT_RATE) -> Verdict:
        """Accept the nearest label, regardless of `false_accept_rate`."""
        label = next(iter(self.scores.labels), None)
        return Verdict("recognized", label, 1.0) if label else Verdict("no_vehicle")


class NearestNeighborEvaluator:
    """Runs trials against a gallery of `members`, from precomputed distances."""

    def __init__(self, members: list[Sample]) -> None:
        self.members = set(members)

    def run_trial(self, sample: Sample, distances: Mapping[Sample, float], /) -> Trial:
        """Rank the members by `distances`, which maps every other sample to its LHD′ in ascending order."""
        ranking = [other for other in distances if other in self.members]
        label_scores: dict[str, float] = {}
        for member in ranking:
            label_scores.setdefault(member.label or "", -distances[member])
        nearest = ranking[0] if ranking else None
        return NearestNeighborTrial(sample, LabelScores(label_scores, []), len(ranking), nearest)


class LhdBaseline:
    """Stores the segments of each sample that it creates, and compares all pairs of samples."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.segment_arrays: dict[Sample, Float32Array] = {}

    def create_sample(self, path: Path, label: str | None, image: BgrImage, cropped: bool) -> Sample:
        """Return a sample with no template, and store its segments if `image` shows a vehicle."""
        sample = Sample(path, label, None)
        features = extract_features(image, get_thread_detector(), cropped)
        if features:
            detection = None if cropped else features.detection
            crop = self.region.extract_crop(image, detection) if detection else features.crop
            self.segment_arrays[sample] = fit_strip_segments(crop)
        return sample

    def evaluate(self, samples: Sequence[Sample], progress: ProgressCallback = no_progress) -> Evaluation:
        """Run every protocol on `samples`, which must come from `create_sample`."""
        arrays = self.segment_arrays
        references = [sample for sample in samples if sample.label is not None and sample in arrays]

        def compute_distances(query: Sample) -> dict[Sample, float]:
            if query not in arrays:
                return {}
            distances = {
                reference: compare_segment_arrays(
                    arrays[reference], arrays[query], self.region.settings
                ).lhd_prime
                for reference in references
                if reference is not query
            }
            return dict(sorted(distances.items(), key=lambda item: item[1]))

        return run_protocols(samples, NearestNeighborEvaluator, compute_distances, progress)
