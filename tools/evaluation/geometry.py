"""Measure how well segments are reconstructed from their histograms, and located among clutter.

python -m tools.evaluation.geometry DATA [--every N]
"""

import math
import time

import cv2
import numpy as np

from edgerecog import shape
from edgerecog.arrays import BgrImage, Float32Array
from edgerecog.features.edges import STRONG_EDGE_THRESHOLD, detect_edges
from edgerecog.features.rectification import rectify_rear
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.kernels.layout import CROP_HEIGHT_PX, CROP_WIDTH_PX
from edgerecog.shape.segments import from_complex, to_complex
from tools.evaluation.rears import create_parser, load_rears

SIZE = CROP_WIDTH_PX, CROP_HEIGHT_PX
REACH_PX = math.hypot(*SIZE)
CLUTTER_FRACTION = 0.3
JITTER_PX = 0.5


def extract_segments(image: BgrImage, plate: PlateDetection) -> Float32Array:
    """Return every segment of the rear around `plate`, with shape (n, 4)."""
    crop = rectify_rear(image, plate)
    edges = detect_edges(crop.image, crop.mask).strength
    return shape.fit_segments(
        edges, tolerance_ratio=shape.Binning().tolerance_ratio, strong=STRONG_EDGE_THRESHOLD
    )


def measure_reconstruction(segments: Float32Array, binning: shape.Binning) -> tuple[float, float]:
    """Return the recall of the segments' pixels, and the precision within 2 px, of a reconstruction."""
    background = np.ones(SIZE[::-1], np.uint8)
    cv2.polylines(background, list(np.rint(segments).astype(np.int32).reshape(-1, 2, 2)), False, (0,))
    distances_px = cv2.distanceTransform(background, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    reconstruction = shape.reconstruct(shape.pairwise_histograms(segments, "v", binning), SIZE)
    return float(reconstruction[background == 0].mean()), float((distances_px[reconstruction] <= 2).mean())


def measure_location_error(segments: Float32Array, rng: np.random.Generator) -> tuple[float, float]:
    """Locate `segments` in a random scene, and return the errors at their centroid in pixels and degrees.

    `CLUTTER_FRACTION` of the segments are replaced by clutter of the same lengths, at random positions and
    angles. Every endpoint is then jittered, and the order and directions of the segments are shuffled.
    """
    endpoints = to_complex(segments)[rng.permutation(len(segments))]
    centroid = endpoints.mean()
    clutter_count = round(CLUTTER_FRACTION * len(endpoints))
    xs, ys = (rng.uniform(axis.min(), axis.max(), clutter_count) for axis in (endpoints.real, endpoints.imag))
    rotations = np.exp(1j * rng.uniform(0, math.tau, (clutter_count, 1)))
    vectors = np.diff(endpoints[:clutter_count]) * rotations
    endpoints[:clutter_count] = (xs + 1j * ys)[:, None] + vectors * [-0.5, 0.5]

    x, y = rng.uniform(-200, 200, 2)
    expected = shape.Location(x, y, rng.uniform(0, 360), rng.uniform(0.7, 1.4))
    scene = expected.place(from_complex(rng.permuted(rng.permutation(endpoints), axis=1)))
    located = shape.locate(segments, scene + rng.normal(0, JITTER_PX, scene.shape))
    assert located
    probe = [[centroid.real, centroid.imag, centroid.real + 1, centroid.imag]]
    error_px = math.dist(located.place(probe)[0, :2], expected.place(probe)[0, :2])
    return error_px, abs((located.turn_deg - expected.turn_deg + 180) % 360 - 180)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="use every Nth photo")
    options = parser.parse_args()
    segment_sets = [extract_segments(*rear) for rear in load_rears(options.data, options.every)]
    print(f"{len(segment_sets)} rears of {np.median(list(map(len, segment_sets))):.0f} segments (median)")

    for name, binning in (("fine", shape.fine_binning(REACH_PX)), ("coarse", shape.coarse_binning(REACH_PX))):
        start_s = time.process_time()
        results = np.array([measure_reconstruction(segments, binning) for segments in segment_sets])
        print(
            "{}: recall {:.1%}, precision {:.1%}".format(name, *results.mean(0)),
            "(worst {:.1%} and {:.1%});".format(*results.min(0)),
            f"{(time.process_time() - start_s) / len(segment_sets):.2f} s each",
        )

    start_s = time.process_time()
    rng = np.random.default_rng(0)
    errors = np.array([measure_location_error(segments, rng) for segments in segment_sets])
    print(
        f"location: {(errors <= 3).all(1).sum()} of {len(errors)} within 3 px and 3°;",
        "median {:.2f} px and {:.2f}°;".format(*np.median(errors, 0)),
        f"{(time.process_time() - start_s) / len(segment_sets):.2f} s each",
    )


if __name__ == "__main__":
    main()
