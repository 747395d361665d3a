"""Tests of name suggestions, with an encoder that stands in for SigLIP 2. real_model.py uses the real one."""

import zlib

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from edgerecog.enrollment.passage_store import PassageStore
from edgerecog.gallery import Entry
from edgerecog.naming.suggestions import PROMPT_TEMPLATE, NameSuggester
from tests.enrollment.samples import record_synthetic_passage
from tests.markers import needs_chromium
from tools.testing.harness import DEFAULT_TIMEOUT_S
from tools.testing.web_client import PHONE, open_browser, start_gate_with_page

COLOR_BY_NAME = {"Blue": (1, 0, 0), "Green": (0, 1, 0), "Red": (0, 0, 1), "Gray <b>": (1, 1, 1)}


class ColorEncoder:
    """Embeds an image as its mean color, and the name of a color as that color."""

    def __init__(self, fingerprint="colors"):
        self.fingerprint = fingerprint
        self.texts = []
        self.image_count = 0

    def embed_images(self, images):
        self.image_count += len(images)
        return normalize_rows([image.mean(axis=(0, 1)) for image in images])

    def embed_texts(self, texts):
        self.texts += texts
        color_by_text = {PROMPT_TEMPLATE.format(name): color for name, color in COLOR_BY_NAME.items()}
        return normalize_rows(
            [color_by_text.get(text, (-1, -1, -zlib.crc32(text.encode()))) for text in texts]
        )


def normalize_rows(rows):
    return np.float32(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def create_entry(color):
    thumbnail = cv2.imencode(".webp", np.full((8, 8, 3), color, np.uint8))[1].tobytes()
    return Entry("", "", bytes(16), False, (), thumbnail)


@pytest.fixture
def color_model(monkeypatch, tmp_path):
    for module in ("discover", "teach"):
        monkeypatch.setattr(f"edgerecog.cli.{module}.load_encoder", lambda model: ColorEncoder())
    (tmp_path / "names.txt").write_text("\n".join(COLOR_BY_NAME))


def test_suggest_names_ranks_names_by_mean_embedding():
    suggester = NameSuggester(ColorEncoder(), ["Blue", "Green", "Red"])
    entries = [create_entry((0, 200, 0)), *[create_entry((0, 0, 200))] * 4]
    assert suggester.suggest_names(entries) == ["Red", "Green", "Blue"]


def test_name_suggester_embeds_each_name_and_thumbnail_once_for_each_model():
    entries = [create_entry((200, 0, 0))]
    NameSuggester(ColorEncoder(), ["Red", "Blue"]).suggest_names(entries)
    encoder = ColorEncoder()
    assert NameSuggester(encoder, ["Green", "Blue", "Red"]).suggest_names(entries)[0] == "Blue"
    assert (encoder.texts, encoder.image_count) == ([PROMPT_TEMPLATE.format("Green")], 0)
    encoder = ColorEncoder("other weights")
    NameSuggester(encoder, ["Red", "Blue"]).suggest_names(entries)
    assert (len(encoder.texts), encoder.image_count) == (2, 1)


def test_discover_with_model_suggests_five_names_and_assigns_none(
    edgerecog, color_model, unlabeled_photos, tmp_path
):
    clusters = edgerecog(f"gallery discover {unlabeled_photos} -o review --names names.txt --json")
    assert [len(cluster["members"]) for cluster in clusters] == [3, 2, 1]
    for cluster in clusters:
        assert (cluster["suggestions"][0], len(cluster["suggestions"]), cluster["label"]) == (
            "Gray <b>",
            5,
            None,
        )
    assert not (tmp_path / "review" / "discovered.gallery").exists()


def test_teach_suggest_without_extra_or_passages_says_so(edgerecog, tmp_path, monkeypatch):
    monkeypatch.setattr("edgerecog.naming.suggestions.find_spec", lambda name: None)
    assert "nothing is waiting" in edgerecog("teach suggest --state state")
    record_synthetic_passage(PassageStore(tmp_path / "state"), 0, 1)
    assert "edgerecog[naming]" in edgerecog("teach suggest --state state", status=1)


@needs_chromium
def test_teach_suggest_puts_names_on_page_where_one_tap_teaches(edgerecog, color_model, run_directory):
    expect.set_options(timeout=DEFAULT_TIMEOUT_S * 1000)
    with start_gate_with_page(run_directory) as gate, open_browser(**PHONE) as page:
        gate.play_passage(0, 20)
        (group,) = edgerecog(f"teach suggest --state {gate.state} --names names.txt --json")
        assert edgerecog(f"teach list --state {gate.state} --json")[0]["suggestions"] == group["suggestions"]
        page.goto(gate.link)
        page.get_by_role("link", name="Teach").tap()
        expect(page.locator("#teach .suggestions button")).to_have_text(group["suggestions"])
        expect(page.locator("#label-options option[value='Citroën C3']")).to_have_text("Citroen C3")
        assert gate.call_api("labels")["labels"] == []
        page.get_by_role("button", name="Gray <b>").tap()
        expect(page.locator("#label-options option").first).to_have_text("Gray <b>")
        assert [item["label"] for item in gate.call_api("labels")["labels"]] == ["Gray <b>"]
