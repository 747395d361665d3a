"""Labels that are marked as one particular vehicle."""

import pytest
from click.testing import CliRunner

from edgerecog import Gallery, Recognizer, build_gallery, open_gallery
from edgerecog.cli import main
from edgerecog.enrollment.overlay_editor import OverlayEditor
from edgerecog.gallery.overlay import merge_galleries
from tests.verification.samples import GRAY, GREEN, render_visit, write_visit

DARK_GREEN = (55, 115, 40)


@pytest.fixture(scope="module")
def gallery_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gallery")
    for label, design, color in (("My gray car", 0, GRAY), ("Model 0", 0, DARK_GREEN), ("Model 2", 2, GRAY)):
        (directory / "photos" / label).mkdir(parents=True)
        write_visit(directory / "photos" / label / "1.png", design, color)
    build_gallery(directory / "photos", directory / "cars.gallery")
    result = CliRunner().invoke(main, ["gallery", "mark", str(directory / "cars.gallery"), "my GRAY car"])
    assert result.exit_code == 0, result.output
    return directory / "cars.gallery"


def test_recognize_particular_label_needs_its_color_and_else_yields_to_its_model(gallery_path):
    recognizer = Recognizer(open_gallery(gallery_path))
    own = recognizer.recognize(render_visit(0, GRAY, seed=1))
    green = recognizer.recognize(render_visit(0, GREEN, seed=3))
    assert (own.label, own.particular, own.color) == ("My gray car", True, "gray")
    assert (green.label, green.particular, green.color) == ("Model 0", False, "green")


def test_recognize_other_color_matches_the_label_only_while_it_is_unmarked(gallery_path):
    marked = open_gallery(gallery_path).remove_labels(["Model 0"])
    image = render_visit(0, GREEN, seed=3)
    assert Recognizer(marked).recognize(image).outcome == "unknown"
    assert Recognizer(marked.mark_label("My gray car", False)).recognize(image).label == "My gray car"


def test_fuse_scores_video_frames_verify_the_particular_label(gallery_path):
    recognizer = Recognizer(open_gallery(gallery_path))
    for color, expected in ((GRAY, ("My gray car", True, "gray")), (GREEN, ("Model 0", False, "green"))):
        image = render_visit(0, color, seed=3)
        frame = recognizer.score_frame(image, recognizer.detector.detect_primary_plate(image))
        verdict = recognizer.fuse_scores([frame])
        assert (verdict.label, verdict.particular, verdict.color) == expected


def test_mark_follows_renames_and_merges_and_ends_with_its_label(gallery_path):
    gallery = open_gallery(gallery_path)
    assert gallery.rename_label("My gray car", "Ours").particular_labels == ("Ours",)
    assert merge_galleries([Gallery(), gallery]).particular_labels == ("My gray car",)
    retaught = gallery.remove_labels(["My gray car"]).rename_label("Model 2", "My gray car")
    assert retaught.particular_labels == ()


def test_overlay_marks_override_the_base_and_can_be_undone(gallery_path, tmp_path):
    base = open_gallery(gallery_path)
    editor = OverlayEditor(tmp_path, lambda: base)
    editor.rename("My gray car", "Ours")
    editor.mark("Model 2", True)
    editor.rename("Model 2", "Van")
    editor.enroll("Van", base.select_entries(base.find_indices(["Model 0"])))
    assert editor.load_combined_gallery().particular_labels == ("Ours", "Van")
    editor.mark("ours", False)
    assert editor.load_combined_gallery().particular_labels == ("Van",)
    editor.undo()
    assert editor.load_combined_gallery().particular_labels == ("Ours", "Van")
