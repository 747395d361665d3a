import unicodedata

import pytest

from edgerecog.errors import SettingsError
from edgerecog.model_names import MAX_NAMES_FILE_BYTES, load_model_names


@pytest.fixture(autouse=True)
def user_list(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "edgerecog").mkdir()
    return tmp_path / "edgerecog" / "model-names.txt"


def test_load_model_names_ships_at_least_1500_names():
    names = load_model_names()
    assert len(names) >= 1500
    assert {"Toyota Corolla", "Perodua Myvi", "Ford F-150", "Lada Vesta", "Smart #1"} <= set(names)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_model_names_adds_user_list_as_editors_save_it(user_list, encoding):
    shipped_count = len(load_model_names())
    text = "Tatra  Žralok \r\n\r\n# A comment\r\nTOYOTA COROLLA\r\ntatra žralok"
    user_list.write_bytes(unicodedata.normalize("NFD", text).encode(encoding))
    names = load_model_names()
    assert names[:2] == ["Tatra Žralok", "TOYOTA COROLLA"]
    assert len(names) == shipped_count + 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Škoda".encode("cp1252"), "save it as UTF-8"),
        (b"Alder\n" + b"x" * 201, "line 2"),
        (b"x\n" * MAX_NAMES_FILE_BYTES, "limited to"),
    ],
    ids=["encoding", "long name", "large file"],
)
def test_load_model_names_with_invalid_file_names_the_cause(user_list, content, message):
    user_list.write_bytes(content)
    with pytest.raises(SettingsError, match=message):
        load_model_names()
