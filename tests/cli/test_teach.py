import json

import cv2
import pytest
from click.testing import CliRunner

from edgerecog import synthetic
from edgerecog.cli import main
from edgerecog.enrollment.passage_store import PassageStore
from edgerecog.gallery import open_gallery, save_gallery
from tests.enrollment.samples import build_synthetic_templates, list_labels, record_synthetic_passage


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke_cli(command_line, *extra_arguments, exit_code=0):
        result = CliRunner().invoke(main, [*command_line.split(), *extra_arguments])
        assert result.exit_code == exit_code, result.output
        return result.output

    return invoke_cli


def test_teach_by_group_seq_and_photo_exports_all_labels(run_cli, tmp_path):
    for design, seed in [(0, 20), (3, 20), (0, 21)]:
        record_synthetic_passage(PassageStore(tmp_path / "north"), design, seed)
    first, *_ = map(json.loads, run_cli("teach list --state north --json --sheet waiting.png").splitlines())
    assert cv2.imread("waiting.png") is not None
    assert "from 2 pictures" in run_cli(f"teach name --state north Alder --group {first['group']}")
    run_cli("teach name --state north Brich 320")
    run_cli("teach rename --state north Brich Birch")
    cv2.imwrite("cedar.jpg", synthetic.render_photo(2, 0))
    run_cli("teach photos --state north Cedar cedar.jpg")
    run_cli("teach delete --state north Alder")
    run_cli("teach undo --state north")
    assert "nothing is waiting" in run_cli("teach list --state north")
    assert "passage 7 is not in" in run_cli("teach name --state north Alder 7", exit_code=1)
    run_cli("teach erase --state north 20 21 320")
    run_cli("teach export --state north -o all.gallery")
    assert list_labels(open_gallery("all.gallery")) == ["Alder", "Alder", "Birch", "Cedar"]
    assert PassageStore(tmp_path / "north").list_passages() == []


def test_gallery_merge_gate_overlays_ignores_local_deletions(run_cli, caplog):
    save_gallery(build_synthetic_templates("Alder", 0), "fleet.gallery")
    run_cli("teach delete --state north --gallery fleet.gallery Alder")
    save_gallery(build_synthetic_templates("Birch", 1), "south.gallery")
    save_gallery(
        build_synthetic_templates("Birke", 1, (1,)).concatenate(build_synthetic_templates("alder", 0, (2,))),
        "west.gallery",
    )
    for _ in range(2):
        run_cli(
            "gallery merge fleet.gallery north/taught.gallery south.gallery west.gallery -o fleet.gallery"
        )
        assert list_labels(open_gallery("fleet.gallery")) == ["Alder", "Alder", "Alder", "Birch", "Birke"]
    assert "both 'Birch' and 'Birke'" in caplog.text
    assert "seem to be one model" not in caplog.text
    run_cli("gallery verify fleet.gallery")
    assert json.loads(run_cli("teach labels --state north --gallery fleet.gallery --json"))["hidden"] == [
        "Alder"
    ]


def test_gallery_merge_failure_preserves_output(run_cli, tmp_path):
    save_gallery(build_synthetic_templates("Alder", 0), "fleet.gallery")
    original_bytes = (tmp_path / "fleet.gallery").read_bytes()
    (tmp_path / "cut.gallery").write_bytes(original_bytes[:-10])
    assert "truncated" in run_cli("gallery merge fleet.gallery cut.gallery -o fleet.gallery", exit_code=1)
    assert (tmp_path / "fleet.gallery").read_bytes() == original_bytes


@pytest.mark.parametrize("command", ["", *main.list_commands(None)])
def test_help_every_command_has_example(run_cli, command):
    assert "Example" in run_cli(f"{command} --help")


def test_cli_version_and_completion_print_expected_text(run_cli):
    assert run_cli("--version").startswith("edgerecog, version ")
    environment = {
        "_EDGERECOG_COMPLETE": "bash_complete",
        "COMP_WORDS": "edgerecog teach un",
        "COMP_CWORD": "2",
    }
    assert CliRunner().invoke(main, env=environment, prog_name="edgerecog").output == "plain,undo\n"


def test_teach_repeated_seq_is_refused_and_id_selects(run_cli, tmp_path):
    store = PassageStore(tmp_path / "north")
    older = record_synthetic_passage(store, 0, 2)
    newer = record_synthetic_passage(store, 0, 2)
    for command in ("teach name --state north Alder 2", "teach erase --state north 2"):
        message = run_cli(command, exit_code=1)
        assert older.id in message
        assert newer.id in message
    assert older.id in run_cli("teach list --state north")
    run_cli(f"teach erase --state north {older.id}")
    assert [record.event.id for record in store.list_passages()] == [newer.id]
    assert "from 1 picture" in run_cli("teach name --state north Alder #2")


def test_teach_photos_under_another_name_keeps_first_label(run_cli):
    cv2.imwrite("cedar.jpg", synthetic.render_photo(2, 0))
    run_cli("teach photos --state north Cedar cedar.jpg")
    assert "every entry of “Cedar”" in run_cli("teach photos --state north Birch cedar.jpg", exit_code=1)
    assert open_gallery("north/taught.gallery").labels == ("Cedar",)


@pytest.mark.parametrize("output", ["fleet.gallery", "north/taught.gallery", "north/undo/000000001.gallery"])
def test_teach_export_over_an_input_is_refused(run_cli, output):
    save_gallery(build_synthetic_templates("Alder", 0), "fleet.gallery")
    run_cli("teach delete --state north --gallery fleet.gallery Alder")
    message = run_cli(f"teach export --state north --gallery fleet.gallery -o {output}", exit_code=1)
    assert "would replace the input" in message
