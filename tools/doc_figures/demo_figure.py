"""Draw the README's figure from the demo scene: python -m tools.doc_figures.demo_figure docs/demo.webp"""

import tempfile
from dataclasses import replace
from pathlib import Path

import click
import cv2
import numpy as np

from edgerecog import synthetic
from edgerecog.cli.demo import ARRIVALS, DESIGNS, PHOTOS_PER_LABEL, build_demo_gallery
from edgerecog.gallery import open_gallery
from edgerecog.imaging.transforms import resize_image
from edgerecog.recognition.recognizer import Recognizer
from edgerecog.visualization import drawing
from edgerecog.visualization.explanation import draw_explanation

CANDIDATE_COUNT = 2
WIDTH_PX = 1400
WEBP_QUALITY = 80


@click.command(help=__doc__)
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
def main(output: Path) -> None:
    animation = synthetic.animate_passage(
        synthetic.draw_vehicle(DESIGNS[ARRIVALS[0]], seed=PHOTOS_PER_LABEL), -1.5
    )
    frame = next(synthetic.render_frames(synthetic.draw_road(), [animation], 1))
    with tempfile.TemporaryDirectory() as directory:
        recognizer = Recognizer(open_gallery(build_demo_gallery(Path(directory))))
        detection = recognizer.detector.detect_primary_plate(frame)
        assert detection is not None
        scores = recognizer.score_frame(frame, detection)
        verdict = recognizer.fuse_scores([scores])
        truncated_verdict = replace(verdict, candidates=verdict.candidates[:CANDIDATE_COUNT])
        explanation = draw_explanation(scores.features, scores.match, truncated_verdict, "recognized as")
    cv2.rectangle(frame, detection.vehicle_box[:2], detection.vehicle_box[2:], drawing.MATCHED_COLOR, 2)
    side_px = len(explanation) - drawing.CAPTION_HEIGHT_PX
    left = (frame.shape[1] - len(frame)) // 2
    camera = resize_image(frame[:, left : left + len(frame)], (side_px, side_px))
    figure = np.hstack([drawing.add_caption(camera, "the demo's synthetic gate"), explanation])
    resized = resize_image(figure, (WIDTH_PX, round(len(figure) * WIDTH_PX / figure.shape[1])))
    cv2.imwrite(str(output), resized, [cv2.IMWRITE_WEBP_QUALITY, WEBP_QUALITY])


if __name__ == "__main__":
    main()
