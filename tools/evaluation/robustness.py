"""Match degraded photos of rear-eu against galleries of the clean ones.

python -m tools.evaluation.robustness DATA [--only NAME ...]
"""

from collections.abc import Callable, Sequence
from functools import partial

from edgerecog.arrays import BgrImage
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.evaluation.protocols import (
    GalleryEvaluator,
    Sample,
    Trial,
    create_sample,
    create_sample_query,
    draw_one_shot_galleries,
)
from edgerecog.imaging.photos import read_photo
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.parallel import parallel_map
from tools.evaluation import datasets, degradations

Degradation = Callable[[BgrImage, PlateDetection], BgrImage]

PLATE_WIDTH_PLATE_UNITS = 2.12  # Of a European plate.
PLATE_UNIT_CM = 23


def shrink_to_plate_width(image: BgrImage, plate: PlateDetection, width_px: int) -> BgrImage:
    """Downscale `image` until its plate is at most `width_px` wide."""
    return degradations.downscale_image(image, min(width_px / PLATE_WIDTH_PLATE_UNITS / plate.scale_px, 1))


def blur_by_distance(image: BgrImage, plate: PlateDetection, length_cm: int) -> BgrImage:
    """Apply the blur of a vehicle that moves `length_cm` during the exposure."""
    return degradations.apply_motion_blur(image, length_cm / PLATE_UNIT_CM * plate.scale_px)


def compress_as_frame(image: BgrImage, plate: PlateDetection, quality: int) -> BgrImage:
    """Compress `image` at the scale of a camera frame, in which a vehicle is smaller than in a photo."""
    return degradations.compress_jpeg(shrink_to_plate_width(image, plate, 100), quality)


DEGRADATIONS: dict[str, Degradation] = {
    "Unchanged": lambda image, _: image,
    **{f"Plate {px} px wide": partial(shrink_to_plate_width, width_px=px) for px in (100, 70, 50, 40, 30)},
    **{f"Yaw of {deg}° more": partial(degradations.apply_yaw, yaw_deg=deg) for deg in (15, 30, 45)},
    **{f"Motion blur of {cm} cm": partial(blur_by_distance, length_cm=cm) for cm in (2, 4, 8)},
    **{f"JPEG quality {q}, plate 100 px": partial(compress_as_frame, quality=q) for q in (50, 25, 10)},
    "Gray": lambda image, _: degradations.convert_to_gray(image),
}


def measure_degradation(
    name: str, samples: Sequence[Sample], leave_one_out: GalleryEvaluator, draws: Sequence[GalleryEvaluator]
) -> list[str]:
    """Return the table row for `DEGRADATIONS[name]`, applied to each of `samples` that shows a plate."""

    def run_trials(clean: Sample) -> tuple[Trial, list[Trial]] | None:
        image = read_photo(clean.file).picture
        plate = get_thread_detector().detect_primary_plate(image)
        if plate is None:
            return None
        degraded = create_sample(clean.file, clean.label, DEGRADATIONS[name](image, plate), False)
        queries = create_sample_query(degraded)
        one_shot = [draw.run_trial(degraded, queries) for draw in draws if clean not in draw.members]
        return leave_one_out.run_trial(degraded, queries, clean), one_shot

    results = [result for result in parallel_map(run_trials, samples, name) if result]
    label_pairs = [(trial.compute_verdict().label, trial.sample.label) for trial, _ in results]
    return [
        name,
        datasets.format_percent(trial.is_correct() for _, one_shot in results for trial in one_shot),
        datasets.format_percent(actual == expected for actual, expected in label_pairs),
        datasets.format_percent(actual not in (None, expected) for actual, expected in label_pairs),
    ]


def main() -> None:
    parser = datasets.create_data_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=DEGRADATIONS, default=DEGRADATIONS, metavar="NAME")
    options = parser.parse_args()
    samples = [sample for sample in datasets.load_samples(options.data, "rear-eu") if sample.label]
    leave_one_out = GalleryEvaluator(samples)
    draws = [GalleryEvaluator(draw) for draw in draw_one_shot_galleries(samples)]
    rows = (measure_degradation(name, samples, leave_one_out, draws) for name in options.only)
    datasets.print_table(["Query", "One-shot", "Right and accepted", "Wrong and accepted"], rows)


if __name__ == "__main__":
    main()
