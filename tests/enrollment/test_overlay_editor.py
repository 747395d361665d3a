from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from edgerecog.config.paths import OVERLAY_FILE_NAME
from edgerecog.enrollment.overlay_editor import MAX_UNDO_STEPS, OverlayEditor
from edgerecog.errors import EdgerecogError, GalleryError
from edgerecog.gallery import Gallery, save_gallery
from tests.enrollment.samples import build_synthetic_templates, list_labels
from tests.events.samples import limit_file_size


@pytest.fixture
def base_galleries():
    """Return the successive base galleries. The last one is active."""
    return [build_synthetic_templates("Alder", 0).concatenate(build_synthetic_templates("Birch", 1))]


@pytest.fixture
def editor(tmp_path, base_galleries):
    return OverlayEditor(tmp_path / "state", lambda: base_galleries[-1])


def test_overlay_new_base_gallery_preserves_enrollment_rename_and_deletion(editor, base_galleries):
    editor.enroll("Cedar", build_synthetic_templates("x", 2))
    editor.rename("Alder", "Erle")
    editor.delete("Birch")
    base_galleries.append(
        base_galleries[0]
        .concatenate(build_synthetic_templates("Alder", 0, (2,)))
        .concatenate(build_synthetic_templates("Damson", 3, (0,)))
    )
    assert list_labels(editor.load_combined_gallery()) == ["Cedar", "Cedar", "Damson", "Erle", "Erle", "Erle"]
    editor.restore("Birch")
    assert "Birch" in editor.load_combined_gallery().labels


def test_overlay_photo_also_in_new_base_counts_once_under_local_label(editor, base_galleries):
    editor.enroll("Cedar", build_synthetic_templates("x", 2))
    base_galleries.append(build_synthetic_templates("Zeder", 2))
    assert list_labels(editor.load_combined_gallery()) == ["Cedar", "Cedar"]


def test_enroll_same_photo_again_replaces_label(editor):
    editor.enroll("Wrong", build_synthetic_templates("x", 2))
    editor.delete("Birch")
    editor.enroll("Right", build_synthetic_templates("x", 2).concatenate(build_synthetic_templates("x", 2)))
    assert list_labels(editor.load_combined_gallery()) == ["Alder", "Alder", "Right", "Right"]


def test_rename_after_merge_applies_to_all_merged_entries(editor):
    editor.rename("Alder", "Birch")
    editor.rename("Birch", "Alder")
    assert list_labels(editor.load_combined_gallery()) == ["Alder"] * 4


def test_undo_repeated_restores_each_earlier_overlay_with_thumbnails(editor):
    editor.enroll("Cedar", build_synthetic_templates("x", 2))
    editor.delete("Cedar")
    assert editor.undo() == "undone: deleted “Cedar”"
    assert [entry.read_thumbnail() for entry in editor.load_overlay().entries] == [
        entry.thumbnail for entry in build_synthetic_templates("x", 2).entries
    ]
    editor.undo()
    assert editor.load_combined_gallery().labels == ("Alder", "Birch")
    with pytest.raises(GalleryError, match="nothing to undo"):
        editor.undo()


def test_undo_history_beyond_limit_drops_oldest_steps(editor, tmp_path):
    for number in range(MAX_UNDO_STEPS + 3):
        editor.enroll(f"name {number}", build_synthetic_templates("x", 2))
    assert len(list((tmp_path / "state/undo").iterdir())) == 2 * MAX_UNDO_STEPS


def test_enroll_concurrent_calls_loses_no_change(editor):
    jobs = [(f"design {design}", build_synthetic_templates("x", design)) for design in (2, 3, 4, 5)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda job: editor.enroll(*job), jobs))
    assert len(editor.load_overlay().labels) == 4


@pytest.mark.parametrize(
    "change",
    [
        lambda editor: editor.enroll(" ", build_synthetic_templates("x", 2)),
        lambda editor: editor.rename("Alder", "a\nb"),
        lambda editor: editor.delete("Absent"),
        lambda editor: editor.restore("Alder"),
    ],
)
def test_edit_invalid_label_raises_and_adds_no_undo_step(editor, change):
    with pytest.raises(GalleryError):
        change(editor)
    assert editor.get_last_change() is None


def test_enroll_full_disk_preserves_overlay_and_history(editor):
    editor.enroll("Cedar", build_synthetic_templates("x", 2))
    templates = build_synthetic_templates("x", 3)
    with limit_file_size(1000), pytest.raises(EdgerecogError, match="cannot be written"):
        editor.enroll("Damson", templates)
    assert list_labels(editor.load_overlay()) == ["Cedar", "Cedar"]
    assert "Cedar" in editor.get_last_change().description


def test_open_overlay_other_descriptor_version_preserves_relabels(tmp_path):
    save_gallery(
        replace(
            build_synthetic_templates("Cedar", 2), descriptor_version="earlier", relabels={"Alder": None}
        ),
        tmp_path / OVERLAY_FILE_NAME,
    )
    assert OverlayEditor(
        tmp_path, lambda: build_synthetic_templates("Alder", 0)
    ).load_combined_gallery().labels == ("Cedar",)
    assert OverlayEditor(tmp_path / "none", Gallery).load_combined_gallery().labels == ()


def test_undo_with_change_id_never_undoes_another_change(editor):
    first = editor.delete("Alder")
    second = editor.delete("Birch")
    with pytest.raises(GalleryError, match="later change first: deleted “Birch”"):
        editor.undo(first.id)
    editor.undo(second.id)
    editor.rename("Birch", "Birke")  # Reuses the undo step number of `second`.
    with pytest.raises(GalleryError, match="already undone"):
        editor.undo(second.id)
    assert editor.load_combined_gallery().labels == ("Birke",)


def test_undo_step_without_stored_id_is_undone(editor, tmp_path):
    editor.delete("Alder")
    (tmp_path / "state/undo/000000001.txt").write_text("deleted “Alder”", "utf-8")
    assert editor.undo(editor.get_last_change().id) == "undone: deleted “Alder”"


def test_enroll_photos_of_another_label_reports_move_and_never_empties_it(editor):
    with pytest.raises(GalleryError, match="every entry of “Alder”"):
        editor.enroll("Erle", build_synthetic_templates("x", 0), may_empty_labels=False)
    change = editor.enroll("Erle", build_synthetic_templates("x", 0, (0,)), may_empty_labels=False)
    assert change.description.endswith("moved 1 from “Alder”, which has 1 left")


def test_remove_entry_of_base_stays_hidden_across_edits_until_restored(editor, base_galleries):
    editor.remove_entry(base_galleries[0].entries[0].digest)
    editor.enroll("Cedar", build_synthetic_templates("x", 2))
    editor.rename("Alder", "Erle")
    assert list_labels(editor.load_combined_gallery()) == ["Birch", "Birch", "Cedar", "Cedar", "Erle"]
    with pytest.raises(GalleryError, match="no removed picture"):
        editor.restore_entries("Birch")
    editor.restore_entries("erle")
    assert list_labels(editor.load_combined_gallery()).count("Erle") == 2


def test_remove_entry_moved_from_base_does_not_return_to_old_label(editor, base_galleries):
    moved = base_galleries[0].select_entries([0])
    editor.enroll("Birch", moved)
    editor.remove_entry(moved.entries[0].digest)
    assert list_labels(editor.load_combined_gallery()) == ["Alder", "Birch", "Birch"]
    with pytest.raises(GalleryError, match="no longer has"):
        editor.remove_entry(moved.entries[0].digest)


def test_remove_entry_last_of_label_deletes_label_restorably(editor, base_galleries):
    changes = [editor.remove_entry(entry.digest) for entry in base_galleries[0].entries[:2]]
    assert changes[1].description == "deleted “Alder”, which had no other picture"
    editor.restore("Alder")
    assert list_labels(editor.load_combined_gallery()) == ["Alder", "Birch", "Birch"]
