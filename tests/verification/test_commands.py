"""`edgerecog verify` and `edgerecog credential`, and the lists that people save."""

import json

import pytest
from click.testing import CliRunner

from edgerecog.cli import main
from edgerecog.errors import CredentialError, PhotoError
from edgerecog.verification.credential_list import read_credential_list, resolve_photo_path
from tests.verification.samples import write_visit

CLEAN_LIST = "credential,file\n0041,a.jpg\nŽG 12,b c.jpg\n"


@pytest.fixture
def run(tmp_path):
    for name, design, seed in (("first", 0, 0), ("again", 0, 1), ("other", 2, 2)):
        write_visit(tmp_path / f"{name}.png", design, seed=seed)

    def run_command(*arguments, exit_code=0):
        result = CliRunner().invoke(main, [*map(str, arguments), "--state", str(tmp_path / "state")])
        assert result.exit_code == exit_code, result.output
        assert "AB123CD" not in result.output
        return result.output

    return run_command


def parse_results(output):
    return [json.loads(line)["result"] for line in output.splitlines()]


def test_verify_list_gives_one_line_for_each_row_in_order(run, tmp_path):
    rows = ["AB123CD,first.png", "AB123CD,gone.png", ",first.png", "ab123cd,again.png", "AB123CD,other.png"]
    (tmp_path / "list.csv").write_text("\n".join(["credential,file", *rows]))
    output = run("verify", "--json", "--list", tmp_path / "list.csv", exit_code=1)
    assert parse_results(output) == ["enrolled", "error", "error", "match", "mismatch"]
    assert "line 4: credential is empty" in output


def test_credential_approve_show_and_erase_change_later_results(run, tmp_path):
    def verify(name, *options):
        return parse_results(run("verify", "--json", "--credential", "AB123CD", tmp_path / name, *options))

    assert verify("first.png", "--no-enroll") == ["inconclusive"]
    assert "1 vehicle" in run("credential", "approve", "AB123CD", "--photo", tmp_path / "first.png")
    assert verify("other.png") == ["mismatch"]
    assert "2 vehicles" in run("credential", "approve", "AB123CD")
    assert verify("other.png") + verify("again.png") == ["match", "match"]
    record = json.loads(run("credential", "show", "AB123CD", "--json"))
    assert [vehicle["templates"] for vehicle in record["vehicles"]] == [2, 1]
    run("credential", "erase", "--record", record["record_id"])
    assert "no record" in run("credential", "erase", "AB123CD", exit_code=1)


@pytest.mark.parametrize("arguments", [(), ("--credential", "AB123CD"), ("--list", "a.csv", "b.jpg")])
def test_verify_incomplete_arguments_is_a_usage_error(run, arguments):
    assert "either --credential" in run("verify", *arguments, exit_code=2)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_LIST.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN_LIST.replace("\n", "\r").encode(),
        CLEAN_LIST.replace(",", "\t").encode("utf-16"),
        ("sep=;\nMonday's visits\n\n" + CLEAN_LIST.replace(",", ";") + ";\n").encode(),
        ' File ,Note, "Credential"\na.jpg,"x,y",="0041"\nfile,note,credential\n"b c.jpg", , ŽG 12 '.encode(),
        b"note,credential,file\ncaf\xe9,0041,a.jpg\n" + ",ŽG 12,b c.jpg".encode(),
    ],
)
def test_read_list_saved_variant_gives_the_clean_rows(tmp_path, content):
    (tmp_path / "list.csv").write_bytes(content)
    rows = [(row.credential, row.file, row.error) for row in read_credential_list(tmp_path / "list.csv")]
    assert rows == [("0041", "a.jpg", None), ("ŽG 12", "b c.jpg", None)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"1.23457E+11,a.jpg", "scientific"),
        (b"\x8eG,a.jpg", "UTF-8"),
        (b"A", "empty"),
        (b'A,"a\nB,b', "quotes"),
    ],
)
def test_read_list_ambiguous_row_names_the_cause(tmp_path, row, cause):
    (tmp_path / "list.csv").write_bytes(b"credential,file\n" + row)
    (parsed,) = read_credential_list(tmp_path / "list.csv")
    assert cause in parsed.error


def test_read_list_without_header_names_the_columns(tmp_path):
    (tmp_path / "list.csv").write_text("0041,a.jpg\n")
    with pytest.raises(CredentialError, match="'credential' and 'file'"):
        read_credential_list(tmp_path / "list.csv")


def test_resolve_photo_path_uses_either_directory_unless_both_have_the_name(tmp_path, monkeypatch):
    for name in ("lists/day/a.jpg", "lists/both.jpg", "b.jpg", "both.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    list_path = tmp_path / "lists/list.csv"
    assert resolve_photo_path(list_path, "day\\a.jpg") == tmp_path / "lists/day/a.jpg"
    assert resolve_photo_path(list_path, "b.jpg").samefile(tmp_path / "b.jpg")
    with pytest.raises(PhotoError, match="both beside the list"):
        resolve_photo_path(list_path, "both.jpg")
