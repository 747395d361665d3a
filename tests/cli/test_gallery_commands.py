import re
import shutil
import unicodedata

import cv2
import pytest

from edgerecog import synthetic
from edgerecog.gallery import open_gallery
from edgerecog.kernels.layout import CROP_HEIGHT_PX, CROP_WIDTH_PX
from tests.photos import render_photo, render_rear_crop, save_image, save_labeled_photos

SKODA = "Škoda <b> & Söhne"


def get_label_counts(edgerecog):
    return edgerecog("gallery info cars.gallery --json")[0]["labels"]


def test_gallery_build_unusable_photos_are_reported_and_skipped(edgerecog, cars, tmp_path, caplog):
    save_image(tmp_path / "photos/Alder/road.jpg", synthetic.draw_road())
    save_image(tmp_path / "photos/Alder/2.PNG", render_photo(0, 2))
    (tmp_path / "photos/Alder/notes.txt").write_text("bought in 2019")
    (tmp_path / "photos/Alder/Thumbs.db").write_text("system path")
    shutil.copy(tmp_path / "photos/Birch/0.jpg", tmp_path / "photos/Birch/copy of 0.jpg")
    assert edgerecog("gallery build photos -o cars.gallery") == "cars.gallery: 7 entries of 3 labels\n"
    assert [message.split(" (")[0] for message in caplog.messages if "skipped" in message] == [
        "skipped photos/Alder/notes.txt: not a photo in a known format",
        "skipped photos/Alder/road.jpg: no vehicle found",
        "skipped Birch/copy of 0.jpg: a copy of 0.jpg",
    ]
    assert get_label_counts(edgerecog) == {"Alder": 3, "Birch": 2, SKODA: 2}


@pytest.mark.parametrize(
    ("name", "render_image", "kind", "expected_text"),
    [
        (
            "Alder/small.jpg",
            lambda: cv2.resize(render_photo(0, 1), None, fx=0.8, fy=0.8),
            "duplicate",
            "Alder/small.jpg",
        ),
        ("Alder/odd.jpg", lambda: render_photo(1, 4), "mislabelled", "Alder/odd.jpg looks more like Birch"),
        ("Birch estate/0.jpg", lambda: render_photo(1, 4), "look-alike", "Birch and Birch estate look alike"),
    ],
    ids=["duplicate", "mislabelled", "look-alike"],
)
def test_gallery_build_and_add_suspect_photo_is_reported_and_retained(
    edgerecog, cars, name, render_image, kind, expected_text
):
    save_image(cars.parent / "more" / name, render_image())
    shutil.copytree(cars.parent / "more", cars.parent / "photos", dirs_exist_ok=True)
    for command_line in "gallery add cars.gallery more --json", "gallery build photos -o new.gallery --json":
        (report,) = edgerecog(command_line)
        assert report["entries"] == 7
        assert [
            finding
            for finding in report["findings"]
            if finding["kind"] == kind and expected_text in finding["text"]
        ]


def test_gallery_build_real_photos_reports_only_injected_faults(edgerecog, data, tmp_path):
    """Uses real photos, because synthetic ones of one design have identical segments, like duplicates."""
    for label in "skoda_favorit", "vw_beetle", "vw_golf4":
        for index, path in enumerate(sorted((data / "rear-eu" / label).iterdir())[:5]):
            save_image(tmp_path / "photos" / label / f"{index}.png", cv2.imread(str(path)))
    assert edgerecog("gallery build photos -o cars.gallery --json")[0]["findings"] == []
    smaller = cv2.resize(
        cv2.imread("photos/vw_beetle/0.png"), None, fx=0.9, fy=0.9, interpolation=cv2.INTER_AREA
    )
    save_image(tmp_path / "photos/vw_beetle/sent.jpg", smaller)
    shutil.move("photos/skoda_favorit/4.png", "photos/vw_golf4/odd.png")
    findings = edgerecog("gallery build photos -o cars.gallery --json")[0]["findings"]
    assert {
        "vw_beetle/0.png and vw_beetle/sent.jpg seem to be the same photo",
        "vw_golf4/odd.png looks more like skoda_favorit than like its own label",
    } <= {finding["text"] for finding in findings}
    assert [finding["kind"] for finding in findings].count("duplicate") == 1


def test_gallery_build_failure_preserves_old_gallery(edgerecog, cars):
    original_bytes = cars.read_bytes()
    save_image(cars.parent / "photos/Cedar/road.jpg", synthetic.draw_road())
    assert "no usable photo of 'Cedar'" in edgerecog("gallery build photos -o cars.gallery", 1)
    assert cars.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("output", "expected_text"),
    [("photos/Alder/0.jpg", "is not a gallery"), ("no/a.gallery", "does not exist")],
)
@pytest.mark.parametrize("command", ["build photos", "merge cars.gallery"])
def test_gallery_output_typo_overwrites_nothing(edgerecog, cars, command, output, expected_text):
    assert expected_text in edgerecog(f"gallery {command} -o {output}", 1)
    assert cv2.imread("photos/Alder/0.jpg") is not None


def test_gallery_add_rename_remove_updates_counts_and_recognition(edgerecog, cars, tmp_path):
    save_labeled_photos(tmp_path / "more", {"Damson": 3})
    save_image(tmp_path / "late.jpg", render_photo(2, 5))
    decomposed_label = unicodedata.normalize("NFD", SKODA)
    for _ in range(2):  # The second time adds nothing.
        edgerecog("gallery add cars.gallery more")
        edgerecog(f"gallery add cars.gallery --label '{decomposed_label}' late.jpg")
        assert get_label_counts(edgerecog) == {"Alder": 2, "Birch": 2, "Damson": 2, SKODA: 3}
    edgerecog("gallery rename cars.gallery Damson 'Damson 2'")
    edgerecog("gallery remove cars.gallery Birch")
    edgerecog("gallery remove cars.gallery Alder --photo 1.jpg")
    assert get_label_counts(edgerecog) == {"Alder": 1, "Damson 2": 2, SKODA: 3}
    assert edgerecog("gallery verify cars.gallery") == "cars.gallery: 6 entries of 3 labels\n"
    results = edgerecog("identify --gallery cars.gallery --json more/Damson/0.jpg photos/Birch/0.jpg")
    assert results[0]["label"] == "Damson 2"
    assert {candidate["label"] for candidate in results[1]["candidates"]} == {"Alder", "Damson 2", SKODA}


@pytest.mark.parametrize(
    ("command_line", "exit_code", "expected_text"),
    [
        ("remove cars.gallery Alder Brich", 1, "no label 'Brich'; did you mean 'Birch'?"),
        ("remove cars.gallery Alder --photo 9.jpg", 1, "photo named '9.jpg'"),
        ("rename cars.gallery Alder ' '", 1, "1 to 200 characters"),
        ("add cars.gallery photos/Alder/0.jpg", 2, "needs a --label"),
        ("add cars.gallery photos/Alder", 1, "no subdirectories"),
        ("add cars.gallery photos --cropped", 1, "would mix"),
        ("sheet cars.gallery -o cars.gallery", 1, "would replace the input"),
    ],
)
def test_gallery_edit_invalid_arguments_reports_cause_and_preserves_file(
    edgerecog, cars, command_line, exit_code, expected_text
):
    original_bytes = cars.read_bytes()
    assert expected_text in edgerecog(f"gallery {command_line}", exit_code)
    assert cars.read_bytes() == original_bytes


@pytest.mark.parametrize("name", ["missing.gallery", "cut.gallery", "photos/Alder/0.jpg", "photos"])
@pytest.mark.parametrize(
    "command_line",
    [
        "gallery info {}",
        "gallery verify {}",
        "gallery add {} photos",
        "gallery remove {} Alder",
        "identify --gallery {} photos/Alder/1.jpg",
    ],
)
def test_commands_invalid_gallery_print_one_line_with_path(edgerecog, cars, command_line, name):
    cars.with_name("cut.gallery").write_bytes(cars.read_bytes()[:-100])
    (error,) = edgerecog(command_line.format(name), 1).splitlines()
    assert error.startswith(f"Error: {name}: ")


def test_gallery_verify_damaged_thumbnail_fails_while_info_succeeds(edgerecog, cars):
    cars.write_bytes(cars.read_bytes()[:-50] + bytes(50))
    assert "     2  Alder\n" in edgerecog("gallery info cars.gallery")
    message = edgerecog("gallery verify cars.gallery", 1)
    assert re.search(r"cars\.gallery: the thumbnail .* is damaged", message)


def test_gallery_merge_repeated_photo_is_stored_once_under_later_label(edgerecog, cars, tmp_path, caplog):
    save_labeled_photos(tmp_path / "north", {"Erle": 0, "Damson": 3}, each=1)
    edgerecog("gallery build north -o north.gallery")
    edgerecog("gallery merge cars.gallery north.gallery -o cars.gallery")
    assert "0.jpg is both 'Alder' and 'Erle'; the later label is used" in caplog.messages
    edgerecog("gallery merge cars.gallery north.gallery -o cars.gallery")
    assert get_label_counts(edgerecog) == {"Alder": 1, "Erle": 1, "Birch": 2, "Damson": 1, SKODA: 2}


def test_gallery_sheet_each_entry_has_crop_and_segments(edgerecog, cars):
    edgerecog("gallery sheet cars.gallery -o all.png")
    edgerecog("gallery sheet cars.gallery -o some.png --label Birch")
    full_sheet = cv2.imread("all.png")
    label_sheet = cv2.imread("some.png")
    assert (full_sheet.shape[0] // CROP_HEIGHT_PX, full_sheet.shape[1] // CROP_WIDTH_PX) == (2, 6)
    assert (label_sheet.shape[0] // CROP_HEIGHT_PX, label_sheet.shape[1] // CROP_WIDTH_PX) == (1, 4)
    segment_panel = label_sheet[-CROP_HEIGHT_PX:, CROP_WIDTH_PX : 2 * CROP_WIDTH_PX]
    assert 0.02 < (segment_panel.min(2) > 150).mean() < 0.3


def test_gallery_add_cropped_gallery_stays_cropped(edgerecog, tmp_path, caplog):
    for design, label in enumerate(["Alder", "Birch"]):
        save_image(tmp_path / "crops" / label / "0.jpg", render_rear_crop(design, 0))
    save_image(tmp_path / "cedar.jpg", render_rear_crop(2, 0))
    save_image(tmp_path / "query.jpg", render_rear_crop(2, 1))
    edgerecog("gallery build crops -o crops.gallery --cropped")
    edgerecog("gallery add crops.gallery --label Cedar cedar.jpg")
    assert all(entry.cropped for entry in open_gallery("crops.gallery").entries)
    assert "built with --cropped" in edgerecog("gallery info crops.gallery")
    assert edgerecog("identify --gallery crops.gallery --cropped --json query.jpg")[0]["label"] == "Cedar"
    edgerecog("identify --gallery crops.gallery query.jpg")
    assert "was built with --cropped" in caplog.text
