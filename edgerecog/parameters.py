"""Load the fitted constants and the model files, and verify that they belong together.

`make parameters` generates models/parameters.json; do not edit it by hand.
"""

import hashlib
from functools import cache
from importlib import resources

import msgspec

from edgerecog.errors import ModelError
from edgerecog.kernels.layout import DESCRIPTOR_VERSION

MODELS_DIRECTORY = resources.files("edgerecog") / "models"
PARAMETERS_FILE_NAME = "parameters.json"
_REMEDY = "reinstall edgerecog, or run 'make parameters' in a source checkout"


class Parameters(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of models/parameters.json.

    Attributes:
        descriptor_version: The `DESCRIPTOR_VERSION` that the constants and the cohort were fitted with.
        model_sha256: The hexadecimal SHA-256 of each model file, by file name.
        detector_coefficients: The logistic regression coefficients of the detectors, by regression.
        tuning: The default fields of `Tuning`.
        calibrations: The fields of `Calibration`, for "photos" and for "crops".
        baseline_settings: The fields of `LhdSettings` for each region of the LHD baseline.
    """

    descriptor_version: str
    model_sha256: dict[str, str]
    detector_coefficients: dict[str, list[float]]
    tuning: dict[str, float]
    calibrations: dict[str, dict[str, float]]
    baseline_settings: dict[str, dict[str, float]]


@cache
def load_parameters() -> Parameters:
    """Return the fitted constants.

    Raises `ModelError` if the file is missing or invalid, or is for another descriptor version.
    """
    path = MODELS_DIRECTORY / PARAMETERS_FILE_NAME
    try:
        parameters = msgspec.json.decode(_read_file(PARAMETERS_FILE_NAME), type=Parameters)
    except msgspec.DecodeError as error:
        raise ModelError(f"{path}: {error}; {_REMEDY}") from error
    if parameters.descriptor_version != DESCRIPTOR_VERSION:
        raise ModelError(
            f"{path}: expected descriptor_version {DESCRIPTOR_VERSION!r}, "
            f"got {parameters.descriptor_version!r}; {_REMEDY}"
        )
    return parameters


def read_model_file(name: str) -> bytes:
    """Return the contents of the file `name` in the models directory.

    Raises `ModelError` if the file is unreadable, or is not the one that the constants were fitted with.
    """
    expected_sha256 = load_parameters().model_sha256.get(name)
    contents = _read_file(name)
    actual_sha256 = hashlib.sha256(contents).hexdigest()
    if actual_sha256 != expected_sha256:
        raise ModelError(
            f"{MODELS_DIRECTORY / name}: its SHA-256 is {actual_sha256}, but {PARAMETERS_FILE_NAME} "
            f"records {expected_sha256 or 'none'}; {_REMEDY}"
        )
    return contents


def _read_file(name: str) -> bytes:
    path = MODELS_DIRECTORY / name
    try:
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}; {_REMEDY}") from error
