"""Measure what each extension adds to the paper's LHD′: one-shot on rear-eu, with every pair compared.

Usage: python -m tools.evaluation.ablation DATA
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgerecog.evaluation.lhd_baseline import REGIONS
from edgerecog.evaluation.protocols import GalleryEvaluator, Sample
from edgerecog.features.descriptor import unpack_segments
from edgerecog.features.segment_arrays import IDENTITY_WARP, build_segment_array
from edgerecog.features.views import View, unpack_view
from edgerecog.matching.alignment import Poses
from edgerecog.matching.comparator import Comparator
from edgerecog.matching.hausdorff import LhdSettings, compute_lhd_batch, compute_weighted_lhd
from edgerecog.matching.scoring import Tuning
from edgerecog.matching.znorm import FINAL_SCORE, get_znorm_offsets
from tools.evaluation import datasets

UNBOUNDED_CAP_PX = 300.0


def compute_score_matrices(samples: Sequence[Sample]) -> Iterator[tuple[str, NDArray[np.floating]]]:
    """Yield each step's name and its (queries, entries) scores. A step includes all earlier steps."""
    descriptors = unpack_view(GalleryEvaluator(samples).gallery.descriptors, View.PLATE)
    count = len(descriptors)
    baseline = replace(REGIONS["bumper"].settings, cap_px=UNBOUNDED_CAP_PX)
    segments = [build_segment_array(unpack_segments(descriptor)) for descriptor in descriptors]
    yield (
        "The paper's LHD′",
        -np.array([[compute_weighted_lhd(a, b, baseline) for b in segments] for a in segments]),
    )

    def compute_lhd_scores(poses: Sequence[Poses], settings: LhdSettings) -> NDArray[np.floating]:
        pairs = zip(descriptors, poses, strict=True)
        return -np.array([compute_lhd_batch(query, descriptors, row, settings) for query, row in pairs])

    identity = Poses(
        np.zeros(count, np.uint8),
        np.tile(IDENTITY_WARP, (count, 1)),
        np.zeros(count, np.float32),
    )
    yield (
        "Sub-segments, weighted by strength, rarity and position",
        compute_lhd_scores([identity] * count, baseline),
    )
    poses = [Comparator(descriptor).align_references(descriptors) for descriptor in descriptors]
    tuning = Tuning()
    yield "Alignment, unmirrored or mirrored", compute_lhd_scores(poses, baseline)
    yield (
        "A cap, with W, Wn, Np and Na to suit",
        compute_lhd_scores(poses, replace(tuning, polarity_px=0, mean_share=0)),
    )
    yield "Color polarity", compute_lhd_scores(poses, replace(tuning, mean_share=0))
    yield "The mean of both directed distances", compute_lhd_scores(poses, tuning)
    pairs = zip(descriptors, poses, strict=True)
    scores = np.array([tuning.compute_scores(query, descriptors, row) for query, row in pairs])
    yield "The alignment score", scores
    yield "Z-normalization", scores - get_znorm_offsets(descriptors)[FINAL_SCORE]


def main() -> None:
    data = datasets.parse_data_directory(__doc__)
    samples = [
        sample for sample in datasets.load_samples(data, "rear-eu") if sample.label and sample.template
    ]
    labels = np.array([sample.label for sample in samples])
    rows = (
        (name, datasets.format_percent(datasets.compute_exhaustive_one_shot(scores, labels)))
        for name, scores in compute_score_matrices(samples)
    )
    datasets.print_table(["With", "One-shot"], rows)


if __name__ == "__main__":
    main()
