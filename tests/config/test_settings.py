"""Loading and validation of the settings file."""

import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edgerecog.config.loader import load_settings
from edgerecog.config.settings import Settings
from edgerecog.errors import SettingsError
from edgerecog.pipeline.lane import build_lane
from edgerecog.service import factories

EXAMPLE_PATH = Path(__file__).parents[2] / "deploy/gate.toml"
VALID_TOML = (
    'gate = "Süd"\ngallery = "cars.gallery"\n\n[camera]\nsource = "rtsp://a@cam/1"\npassword = "hunter2"\n'
)


@pytest.fixture
def load_toml(tmp_path):
    def load_toml(content, overrides=None):
        (tmp_path / "gate.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(tmp_path / "gate.toml", overrides)

    return load_toml


def test_load_settings_relative_path_resolves_against_file_unless_overridden(load_toml, tmp_path):
    assert load_toml(VALID_TOML, {"gallery": None}).gallery == tmp_path / "cars.gallery"
    loaded = load_toml(VALID_TOML, {"gallery": Path("mine.gallery"), "camera.source": "rpicam"})
    assert (loaded.gallery, loaded.camera.source, loaded.gate) == (Path("mine.gallery"), "rpicam", "Süd")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_settings_windows_encodings_give_same_result(load_toml, encoding):
    assert load_toml(VALID_TOML.replace("\n", "\r\n").encode(encoding)) == load_toml(VALID_TOML)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("[camera]\nsorce = 'x'", "unknown key 'sorce' in [camera]; did you mean 'source'?"),
        ("[Camera]", "did you mean 'camera'?"),
        ("source = 'x'", "did you mean 'source' in [camera]?"),
        ("[camera]\ngallery = 'x'", "did you mean 'gallery', above the first table?"),
        ("[snapshots]\nzzz = 1", "the keys here are folder, keep, keep_days"),
        ("camera = 'rpicam'", "write [camera]"),
        ("gallery = 3", "'gallery' must be a file path"),
        ("gate = '../north'", "'gate' must start"),
        ("[camera]\npassword = 1234", "'password' in [camera] must be a quoted string"),
        ("[events]\nkeep = 0", "'keep' in [events] must be an integer >= 1"),
        ("[passages]\ndeadline_s = nan", "'deadline_s' in [passages] must be a number"),
        ("[passages]\nlane = [[0, 0], [640, 0], [640, 480]]", "fractions of the image"),
        ("[camera]\npassword = “hunter2”", "line 2"),
        (VALID_TOML.encode("cp1252"), "save it again with the encoding UTF-8"),
        (b"#" * 2_000_000, "larger than 1 MB"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_load_settings_invalid_file_reports_cause_and_remedy(load_toml, content, expected_message):
    with pytest.raises(SettingsError, match=r"gate\.toml: .*" + re.escape(expected_message)):
        load_toml(content)


@settings(derandomize=True, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck))
@given(st.integers(0, len(VALID_TOML)), st.integers(0, 3), st.text("\"'[]=.\n\\#x1 ", max_size=3))
def test_load_settings_random_typo_neither_crashes_nor_exposes_password(
    load_toml, index, deleted_count, inserted_text
):
    try:
        loaded = load_toml(VALID_TOML[:index] + inserted_text + VALID_TOML[index + deleted_count :])
        output = repr(factories.build_source(loaded)) + repr(loaded)
    except SettingsError as error:
        output = str(error)
    assert "hunter2" not in output


def test_example_settings_are_valid_and_list_every_key(load_toml):
    assert factories.build_source(load_settings(EXAMPLE_PATH)).kind == "network"
    uncommented = load_toml(re.sub(r"^#(?=\w)", "", EXAMPLE_PATH.read_text(), flags=re.MULTILINE))
    assert build_lane(uncommented.passages.lane).corners[0] == (0.2, 0.3)
    tables = [Settings, *(type(getattr(uncommented, name)) for name in Settings.__struct_fields__)]
    for key in (key for table in tables for key in getattr(table, "__struct_fields__", ())):
        assert re.search(rf"^#?{key} =|^\[{key}\]", EXAMPLE_PATH.read_text(), re.MULTILINE)


def test_build_source_with_systemd_credential_uses_its_password(load_toml, tmp_path, monkeypatch):
    (tmp_path / "camera-password").write_bytes(b"a b@c\r\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    source = factories.build_source(load_toml("[camera]\nsource = 'rtsp://u@cam/1'"))
    assert source.address == "rtsp://u:a%20b%40c@cam/1"


def test_build_source_and_lane_invalid_values_raise_settings_error(load_toml):
    with pytest.raises(SettingsError, match="multiple of 128"):
        factories.build_source(load_toml("[camera]\nsource = 'rpicam'\nwidth = 800"))
    with pytest.raises(SettingsError, match="encloses nothing"):
        build_lane(load_toml("[passages]\nlane = [[0, 0], [1, 1], [0.5, 0.5]]").passages.lane)
    with pytest.raises(SettingsError, match="crosses itself"):
        build_lane(load_toml("[passages]\nlane = [[0, 0], [1, 1], [1, 0], [0, 1]]").passages.lane)
