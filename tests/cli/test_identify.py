"""The `edgerecog identify` command."""

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from edgerecog import synthetic
from edgerecog.visualization.drawing import MATCHED_COLOR, QUERY_ONLY_COLOR, REFERENCE_ONLY_COLOR
from edgerecog.visualization.explanation import MAX_EXPLAINED_PHOTOS
from tests.photos import render_photo, save_image

IDENTIFY = "identify --gallery cars.gallery"
JSON_KEYS = {"file", "outcome", "label", "confidence", "candidates", "box", "plate"}


def test_identify_mixed_inputs_prints_one_line_each_in_order(edgerecog, cars, tmp_path):
    save_image(tmp_path / "birch.jpg", render_photo(1, 7))
    save_image(tmp_path / "impostor.jpg", render_photo(11, 3))
    save_image(tmp_path / "road.jpg", synthetic.draw_road())
    paths = "birch.jpg missing.jpg impostor.jpg photos road.jpg"
    records = edgerecog(f"{IDENTIFY} --json {paths}", 1)
    birch, missing, impostor, directory, road = records
    assert [record["file"] for record in records] == paths.split()
    assert all(set(record) >= JSON_KEYS for record in records)
    outcomes = [record["outcome"] for record in records]
    assert outcomes == ["recognized", "error", "unknown", "error", "no_vehicle"]
    assert [record["label"] for record in records] == ["Birch", None, None, None, None]
    assert birch["candidates"][0] == {"label": "Birch", "confidence": birch["confidence"]}
    confidences = [candidate["confidence"] for candidate in impostor["candidates"]]
    assert len(confidences) == 3
    assert confidences == sorted(confidences, reverse=True)
    assert sum(confidences) <= 1
    assert missing["error"] == "missing.jpg: No such file or directory"
    assert directory["error"] == "photos: Is a directory"
    assert road["box"] is None
    assert road["plate"] is None

    lines = edgerecog(f"{IDENTIFY} {paths}", 1).splitlines()
    expected_prefixes = [
        "birch.jpg: Birch (",
        "missing.jpg: error: No such",
        "impostor.jpg: unknown",
        "photos: error",
        "road.jpg: no vehicle",
    ]
    for line, prefix in zip(lines, expected_prefixes, strict=True):
        assert line.startswith(prefix)


def test_identify_two_vehicles_reports_nearer_with_its_plate(edgerecog, cars, tmp_path):
    pose_by_design = {0: (0.18, 0.3, 0.045), 1: (0.65, 0.62, 0.09)}
    vehicles = [
        synthetic.AnimatedSprite(
            synthetic.draw_vehicle(design, 9), [synthetic.Pose(0, *pose), synthetic.Pose(1, *pose)]
        )
        for design, pose in pose_by_design.items()
    ]
    image = next(synthetic.render_frames(synthetic.draw_road(), vehicles, 1))
    save_image(tmp_path / "two.jpg", image)
    (record,) = edgerecog(f"{IDENTIFY} --json two.jpg")
    assert record["label"] == "Birch"
    x0, y0, x1, y1 = record["plate"]
    expected_center = np.multiply((0.65, 0.62), image.shape[1::-1])
    assert ((x0 + x1) / 2, (y0 + y1) / 2) == pytest.approx(expected_center, abs=4)
    box = record["box"]
    assert box[0] < x0 < x1 < box[2]
    assert box[1] < y0 < y1 < box[3]


def test_identify_phone_formats_gives_same_result_as_png(edgerecog, cars):
    pillow_heif.register_heif_opener()
    upright = Image.fromarray(render_photo(1, 7)[..., ::-1])
    rotated = upright.transpose(Image.Transpose.ROTATE_90)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.save("upright.png")
    upright.convert("L").save("gray.JPG")
    rotated.save("IMG_1.HEIC", exif=exif.tobytes(), enc_params={"preset": "ultrafast"})
    rotated.resize((rotated.width * 8, rotated.height * 8)).save("large.jpeg", exif=exif)
    records = edgerecog(f"{IDENTIFY} --json upright.png gray.JPG IMG_1.HEIC large.jpeg")
    for record, scale in zip(records, (1, 1, 1, 8), strict=True):
        assert record["label"] == "Birch"
        assert np.divide(record["plate"], scale) == pytest.approx(records[0]["plate"], abs=8)


@pytest.mark.parametrize("rate", ["0", "1", "nan", "90%", "1,5"])
def test_identify_invalid_false_accept_rate_exits_with_usage_error(edgerecog, cars, rate):
    assert "--false-accept-rate" in edgerecog(f"{IDENTIFY} --false-accept-rate {rate} photos/Alder/0.jpg", 2)


def test_identify_explain_draws_more_matched_segments_for_correct_label(edgerecog, cars, tmp_path):
    save_image(tmp_path / "birch.jpg", render_photo(1, 7))
    edgerecog(f"{IDENTIFY} --explain why.png birch.jpg")
    _, best_column, second_column, _ = np.array_split(cv2.imread("why.png").astype(int), 4, axis=1)

    def count_pixels(column, color):
        overlay = column[len(column) // 2 + 30 :]
        return (np.abs(overlay - color).max(2) < 40).sum()

    assert count_pixels(best_column, MATCHED_COLOR) > 1.5 * count_pixels(second_column, MATCHED_COLOR) > 0
    for unmatched_color in (QUERY_ONLY_COLOR, REFERENCE_ONLY_COLOR):
        assert count_pixels(second_column, unmatched_color) > count_pixels(best_column, unmatched_color)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("photos/Alder/0.jpg photos/Alder/1.jpg", "must end in .png"),
        (
            " ".join(["why.png", *["a.jpg"] * (MAX_EXPLAINED_PHOTOS + 1)]),
            f"1 to {MAX_EXPLAINED_PHOTOS} photos",
        ),
        ("no/why.png photos/Alder/0.jpg", "no/why.png: No such file"),
    ],
    ids=["omitted output path", "too many photos", "missing directory"],
)
def test_identify_explain_invalid_output_reports_cause(edgerecog, cars, arguments, expected_message):
    assert expected_message in edgerecog(f"{IDENTIFY} --explain {arguments}", 1)
