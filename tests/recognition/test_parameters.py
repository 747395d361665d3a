"""models/parameters.json: its checks at load, and the tool that records the model files."""

import shutil
from pathlib import Path

import pytest

from edgerecog import parameters
from edgerecog.errors import ModelError
from edgerecog.parameters import load_parameters, read_model_file
from tools.training import parameter_file
from tools.training.record_models import record_models


@pytest.fixture
def models_directory(tmp_path, monkeypatch):
    """A copy of the shipped models, which both the loader and the tools use."""
    directory = Path(shutil.copytree(parameter_file.MODELS_DIRECTORY, tmp_path / "models"))
    monkeypatch.setattr(parameters, "MODELS_DIRECTORY", directory)
    monkeypatch.setattr(parameter_file, "MODELS_DIRECTORY", directory)
    load_parameters.cache_clear()
    yield directory
    load_parameters.cache_clear()


def test_read_model_file_shipped_files_all_match_their_hashes():
    paths = [
        path for path in parameter_file.MODELS_DIRECTORY.iterdir() if path.suffix not in (".md", ".json")
    ]
    assert {path.name for path in paths} == set(load_parameters().model_sha256)
    for path in paths:
        assert read_model_file(path.name) == path.read_bytes()


def test_read_model_file_changed_file_raises_until_recorded(models_directory):
    (models_directory / "cohort.npy").write_bytes(b"changed")
    with pytest.raises(ModelError, match=r"cohort\.npy: its SHA-256 is .*make parameters"):
        read_model_file("cohort.npy")
    record_models()
    assert read_model_file("cohort.npy") == b"changed"


def test_read_model_file_missing_file_raises_model_error(models_directory):
    (models_directory / "cohort.npy").unlink()
    with pytest.raises(ModelError, match=r"cohort\.npy: No such file.*reinstall edgerecog"):
        read_model_file("cohort.npy")


@pytest.mark.parametrize("contents", ["", "{}", '{"descriptor_version": 1}'])
def test_load_parameters_invalid_file_raises_model_error(models_directory, contents):
    (models_directory / "parameters.json").write_text(contents)
    with pytest.raises(ModelError, match=r"parameters\.json: .*reinstall edgerecog"):
        load_parameters()


def test_load_parameters_other_descriptor_version_raises_model_error(models_directory):
    parameter_file.update_parameters(descriptor_version="other")
    with pytest.raises(ModelError, match=r"expected descriptor_version '.+', got 'other'"):
        load_parameters()


def test_record_models_other_descriptor_version_invalidates_cohort(models_directory):
    parameter_file.update_parameters(descriptor_version="other")
    for _ in range(2):
        record_models()
        with pytest.raises(ModelError, match="records none"):
            read_model_file("cohort.npy")
