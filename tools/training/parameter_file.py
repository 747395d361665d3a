"""Update models/parameters.json. Each fitting tool writes its own section."""

import hashlib
import json
from pathlib import Path
from typing import Any

from edgerecog.files import write_file_atomically
from edgerecog.parameters import PARAMETERS_FILE_NAME, load_parameters

MODELS_DIRECTORY = Path(__file__).resolve().parents[2] / "models"


def read_parameters() -> dict[str, Any]:
    """Return the file's contents, without the checks of `load_parameters`."""
    return json.loads((MODELS_DIRECTORY / PARAMETERS_FILE_NAME).read_text())


def update_parameters(**sections: Any) -> None:
    """Replace the given fields of `Parameters` in the file, and print them."""
    text = json.dumps(read_parameters() | sections, indent=2) + "\n"
    write_file_atomically(MODELS_DIRECTORY / PARAMETERS_FILE_NAME, text.encode())
    load_parameters.cache_clear()
    print(json.dumps(sections))


def compute_model_sha256(name: str) -> str:
    """Return the hexadecimal SHA-256 of the file `name` in the models directory."""
    return hashlib.sha256((MODELS_DIRECTORY / name).read_bytes()).hexdigest()
