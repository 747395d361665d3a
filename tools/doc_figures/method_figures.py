"""Draw the images of docs/method.md from the synthetic scene.

python -m tools.doc_figures.method_figures docs
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from edgerecog import shape, synthetic
from edgerecog.arrays import BgrImage
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.detection.rear_proposals import propose_rears
from edgerecog.features.descriptor import unpack_segments
from edgerecog.imaging.transforms import resize_image
from edgerecog.recognition.extraction import extract_features
from edgerecog.shape.pairwise import TYPES
from edgerecog.visualization.drawing import (
    CAPTION_HEIGHT_PX,
    MATCHED_COLOR,
    REFERENCE_ONLY_COLOR,
    add_caption,
    draw_crop,
    tile_images,
)
from edgerecog.visualization.stages import draw_stages
from tools.evaluation.plateless import remove_primary_plate

BIN_PX = 4


def draw_histogram_types(segments: np.ndarray) -> BgrImage:
    """Draw the histogram of each type for the tallest segment, with its columns side by side."""
    vertical_index = int(np.abs(segments[:, 3] - segments[:, 1]).argmax())
    panels = []
    for kind in TYPES:
        bins = shape.pairwise_histograms(segments, kind, shape.Binning(20, 40, 160, 0.02)).bins[
            vertical_index
        ]
        roots = np.sqrt(np.maximum(bins, 0) / bins.max())
        gray = np.hstack([np.pad(255 * column.T, 1, constant_values=90) for column in roots]).astype(np.uint8)
        panels.append(add_caption(np.dstack([gray.repeat(BIN_PX, 0).repeat(BIN_PX, 1)] * 3), f"({kind})"))
    return np.hstack([np.pad(panel, ((0, len(panels[0]) - len(panel)), (0, 12), (0, 0))) for panel in panels])


def draw_hypotheses(image: BgrImage) -> BgrImage:
    """Draw the rear proposal and the virtual plates of `image`, beside the crop of each hypothesis."""
    features = extract_features(image, PlateDetector())
    assert features is not None
    marked = image.copy()
    for hypothesis in features.hypotheses:
        assert hypothesis.detection is not None
        cv2.polylines(
            marked, [hypothesis.detection.corners.astype(np.int32)], True, MATCHED_COLOR, 1, cv2.LINE_AA
        )
    proposal_box = propose_rears(image)[0].vehicle_box
    cv2.rectangle(marked, proposal_box[:2], proposal_box[2:], REFERENCE_ONLY_COLOR, 2)
    crops = add_caption(
        tile_images([draw_crop(hypothesis.crop) for hypothesis in features.hypotheses], 3),
        "a crop for each hypothesis",
    )
    height = len(crops) - CAPTION_HEIGHT_PX
    left = resize_image(marked, (height * 4 // 3, height))
    return np.hstack(
        [add_caption(left, ("proposal", REFERENCE_ONLY_COLOR), ("virtual plates", MATCHED_COLOR)), crops]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    photo = synthetic.render_photo(2, 3)
    features = extract_features(photo, PlateDetector())
    assert features is not None
    figures = {
        "stages": draw_stages(photo, features),
        "types": draw_histogram_types(unpack_segments(features.descriptor)),
        "guesses": draw_hypotheses(remove_primary_plate(photo)),
    }
    for name, image in figures.items():
        Image.fromarray(image[..., ::-1]).save(directory / f"method-{name}.webp", quality=70)


if __name__ == "__main__":
    main()
