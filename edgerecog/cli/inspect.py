"""The `edgerecog inspect` command."""

from pathlib import Path

import click

from edgerecog.cli import options
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.errors import PhotoError
from edgerecog.imaging.photos import read_photo
from edgerecog.outputs import check_output_is_not_input
from edgerecog.recognition.extraction import extract_features
from edgerecog.visualization.drawing import redact_features, save_png, validate_drawing_output
from edgerecog.visualization.stages import draw_stages


@click.command(
    epilog="""\b
Example:
  edgerecog inspect photo.jpg -o stages.png"""
)
@click.argument("photo", type=options.FILE)
@click.option("-o", "--output", type=options.FILE, required=True, help="The PNG file to write.")
@options.cropped
def inspect(photo: Path, output: Path, cropped: bool) -> None:
    """Draw the output of each processing stage for PHOTO.

    The stages are the anchor, the crop, its edges, the segments of both fitters, a histogram, and
    the segments reconstructed from the histograms.
    """
    validate_drawing_output(output, photo_count=1, max_photo_count=1)
    check_output_is_not_input(output, [photo])
    image = read_photo(photo).picture
    detector = PlateDetector()
    features = extract_features(image, detector, cropped)
    if features is None:
        raise PhotoError(f"{photo}: no vehicle found; if the photo is a crop of the rear, add --cropped")
    redacted_image, redacted_features = redact_features(image, features, detector, cropped)
    save_png(draw_stages(redacted_image, redacted_features), output)
