"""Time edgerecog, commit b077501 and the peers side by side on one core, on the photos of rear-eu.

python -m tools.benchmarks.recognition DATA [--peers NAME ...] [--entries N] [--passes N]

Run `make peers baseline` first. EDGERECOG_KERNELS=sse4 limits the kernels to 128-bit vectors, as on ARM.
"""

import math
import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from edgerecog.evaluation.protocols import GalleryEvaluator, read_samples
from edgerecog.evaluation.timing import PHOTO_TOTAL, STAGES, Stopwatch, time_photo
from edgerecog.features.descriptor import compute_descriptor
from edgerecog.features.segment_arrays import extract_subsegments
from edgerecog.gallery import open_gallery, save_gallery
from edgerecog.imaging.crop import Crop
from edgerecog.kernels.library import load_kernels
from edgerecog.matching.comparator import Comparator
from edgerecog.matching.hausdorff import compute_lhd_batch, compute_weighted_lhd
from edgerecog.recognition.recognizer import Recognizer
from tools.benchmarks.numpy_lhd import compute_numpy_lhd
from tools.benchmarks.photo_copies import write_perturbed_copies
from tools.benchmarks.releases import BASELINE_PYTHON, CHECKOUT, Release
from tools.evaluation import datasets
from tools.evaluation.baselines.accuracy import load_crop
from tools.evaluation.baselines.features import NEURAL_PEERS, Network, compute_root_sift
from tools.evaluation.padding import build_padding_samples

# Each matcher warms up and then processes this many photos, so that all see the same machine load.
BATCH_SIZE = 13
LHD_BATCH_SIZE = 10
LARGE_FACTOR = 10


def time_peers(
    stopwatch: Stopwatch, networks: dict[str, Network], encoded_photos: list[bytes], crops: list[Crop]
) -> None:
    """Record the time to decode each photo, and each peer's time to extract features from each crop."""
    for encoded in encoded_photos:
        stopwatch("peer decode", cv2.imdecode, np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR)
    for name, network in networks.items():
        network.forward(network.preprocess_image(crops[-1].image))
        for crop in crops:
            stopwatch(name, network.forward, network.preprocess_image(crop.image))
    for crop in crops:
        stopwatch("RootSIFT", compute_root_sift, crop.image, crop.mask)


def time_lhd(stopwatch: Stopwatch, recognizer: Recognizer, crop: Crop) -> None:
    """Time LHD′ for one candidate in NumPy and in the kernel, and for a batch as recognition runs it."""
    descriptor = compute_descriptor(crop.image, crop.mask)
    match = recognizer.matcher.match(Comparator(descriptor))
    poses = match.poses[np.arange(LHD_BATCH_SIZE)]
    candidates = match.candidates.descriptors[:LHD_BATCH_SIZE]
    reference_segments = extract_subsegments(candidates[0], bool(poses.is_mirrored[0]), poses.warps[0])
    arguments = reference_segments, extract_subsegments(descriptor), match.tuning
    expected = stopwatch("NumPy", compute_numpy_lhd, *arguments)
    actual = compute_weighted_lhd(*arguments)
    assert math.isclose(expected, actual, rel_tol=0.01, abs_tol=0.001), (expected, actual)
    stopwatch("every pair", compute_weighted_lhd, *arguments)
    stopwatch("near pairs", compute_lhd_batch, descriptor, candidates, poses, match.tuning)


def print_results(means_ms: dict[str, float], peers: Sequence[str]) -> None:
    """Print the stage times, and how many times as long as edgerecog the baseline and each peer take."""
    own_ms = means_ms[PHOTO_TOTAL]
    datasets.print_table(
        [*STAGES, PHOTO_TOTAL], [[f"{means_ms[name]:.2f}" for name in (*STAGES, PHOTO_TOTAL)]]
    )
    print(f"The baseline takes {means_ms['baseline']:.2f} ms: {means_ms['baseline'] / own_ms:.2f}×\n")
    photo_to_crop_ms = sum(means_ms[stage] for stage in STAGES[: STAGES.index("segments")])
    rows = []
    for name in peers:
        ratios = (
            (means_ms[name] + means_ms["peer decode"]) / own_ms,
            means_ms[name] / (own_ms - photo_to_crop_ms),
            (means_ms[name] + photo_to_crop_ms) / own_ms,
        )
        rows.append([name, f"{means_ms[name]:.1f}", *(f"{ratio:.2f}×" for ratio in ratios)])
    header = ["Peer", "Forward pass, ms", "Photo to verdict", "Crop to verdict", "Whole pipeline"]
    datasets.print_table(header, rows)
    numpy_ms = means_ms["NumPy"]
    print(
        f"LHD′ against NumPy's {numpy_ms:.2f} ms: {numpy_ms / means_ms['every pair']:.0f}× on every pair, "
        f"{LHD_BATCH_SIZE * numpy_ms / means_ms['near pairs']:.0f}× on near pairs only, as in recognition"
    )


def write_padded_gallery(data: Path, entry_count: int, path: Path) -> Path:
    """Write one photo of each rear-eu label, padded with impostors to `entry_count` labels."""
    first_photos = {label: paths[:1] for label, paths in datasets.list_photos(data, "rear-eu").items()}
    members = read_samples(first_photos)
    padding = build_padding_samples(datasets.list_impostor_photos(data), entry_count - len(members))
    gallery = GalleryEvaluator(members + padding).gallery
    # A sample has no thumbnail or corners. A file needs both, though matching reads neither.
    entries = tuple(entry._replace(corners=(0.0,) * 8, thumbnail=b"-") for entry in gallery.entries)
    save_gallery(replace(gallery, entries=entries), path)
    return path


def write_galleries(data: Path, entry_count: int, baseline: Release, directory: Path) -> dict[str, Path]:
    """Return the gallery of each contestant. The baseline's cost depends only on the number of entries."""
    photos = write_perturbed_copies(data, entry_count, directory / "photos")
    baseline.run_command("gallery", "build", photos, "-o", directory / "baseline.gallery")
    return {
        PHOTO_TOTAL: write_padded_gallery(data, entry_count, directory / "padded.gallery"),
        "large": write_padded_gallery(data, LARGE_FACTOR * entry_count, directory / "large.gallery"),
        "baseline": directory / "baseline.gallery",
    }


def main() -> None:
    parser = datasets.create_data_parser(__doc__)
    parser.add_argument("--peers", nargs="*", choices=NEURAL_PEERS, default=NEURAL_PEERS)
    parser.add_argument("--baseline", type=Path, default=BASELINE_PYTHON, help="the baseline's interpreter")
    parser.add_argument("--entries", type=int, default=1000, help="the size of the gallery")
    parser.add_argument("--passes", type=int, default=3, help="each photo counts with its fastest pass")
    options = parser.parse_args()
    baseline = Release(options.baseline)
    paths = [path for group in datasets.list_photos(options.data, "rear-eu").values() for path in group]
    encoded_photos = [path.read_bytes() for path in paths]
    crops = [load_crop(path, cropped=False) for path in paths]
    networks = {name: Network(name) for name in options.peers}
    stopwatch = Stopwatch()
    stage_stopwatch = Stopwatch()  # Its total includes the cost of timing the stages.

    with ExitStack() as resources:
        directory = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        gallery_paths = write_galleries(options.data, options.entries, baseline, directory)
        recognizer = Recognizer(open_gallery(gallery_paths[PHOTO_TOTAL]))
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # The workers inherit it.
        workers = {
            name: resources.enter_context(
                (baseline if name == "baseline" else CHECKOUT).start_photo_worker(path)
            )
            for name, path in gallery_paths.items()
        }
        for start in options.passes * [*range(0, len(paths), BATCH_SIZE)]:
            batch = slice(start, start + BATCH_SIZE)
            time_peers(stopwatch, networks, encoded_photos[batch], crops[batch])
            for name, time_photos in workers.items():
                for time_s in time_photos([paths[start - 1], *paths[batch]])[1:]:
                    stopwatch.record_time(name, time_s)
            time_photo(Stopwatch(), recognizer, encoded_photos[start - 1])
            for encoded in encoded_photos[batch]:
                time_photo(stage_stopwatch, recognizer, encoded)
            for crop in crops[batch]:
                time_lhd(stopwatch, recognizer, crop)

    means_ms = stage_stopwatch.compute_means_ms(options.passes) | stopwatch.compute_means_ms(options.passes)
    variant_name = load_kernels().variant.name
    print(f"{len(paths)} photos, {len(recognizer.gallery):,} entries, {variant_name} kernels; CPU ms\n")
    print_results(means_ms, [*networks, "RootSIFT"])
    print(f"{LARGE_FACTOR} times the entries take {means_ms['large'] / means_ms[PHOTO_TOTAL]:.2f}× as long")


if __name__ == "__main__":
    main()
