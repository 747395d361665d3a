"""Tests with the real SigLIP 2. `make test-naming` runs them; `make test` does not collect this file."""

import pytest
from huggingface_hub import snapshot_download

from edgerecog.errors import ModelError
from edgerecog.naming.siglip import HUB_FILE_PATTERNS
from edgerecog.naming.suggestions import DEFAULT_MODEL, NameSuggester, load_encoder
from tools.evaluation.discovery import load_template

NAME_BY_LABEL = {
    "vw_beetle": "Volkswagen Beetle",
    "peugeot_206": "Peugeot 206",
    "renault_twingo1": "Renault Twingo",
}


def test_siglip_from_directory_names_real_photos(data):
    directory = snapshot_download(DEFAULT_MODEL, allow_patterns=HUB_FILE_PATTERNS)
    suggester = NameSuggester(
        load_encoder(directory), ["Ford F-150", "Tesla Model 3", *NAME_BY_LABEL.values()]
    )
    for label, expected_name in NAME_BY_LABEL.items():
        paths = sorted((data / "rear-eu" / label).iterdir())[:2]
        assert suggester.suggest_names([load_template(path).entry for path in paths])[0] == expected_name


def test_siglip_from_hub_embeds_text_regardless_of_case():
    upper, lower, other = load_encoder().embed_texts(["A RED CAR", "a red car", "a green tree"])
    assert upper @ lower == pytest.approx(1, abs=1e-4)
    assert upper @ other < 0.95


def test_load_encoder_with_empty_directory_names_it(tmp_path):
    with pytest.raises(ModelError, match=tmp_path.name):
        load_encoder(str(tmp_path))
