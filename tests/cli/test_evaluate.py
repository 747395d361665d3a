"""The `edgerecog evaluate` command."""

import base64
import re

import cv2
import numpy as np
import pytest

from edgerecog import synthetic
from edgerecog.gallery import open_gallery
from tests.photos import render_photo, save_image, save_labeled_photos


def test_evaluate_no_vehicle_counts_as_error_and_text_file_is_skipped(edgerecog, cars, tmp_path):
    save_image(tmp_path / "photos/Alder/road.jpg", synthetic.draw_road())
    (tmp_path / "photos/Alder/notes.txt").write_text("not a photo")
    save_image(tmp_path / "impostors/0.jpg", render_photo(11, 3))
    save_image(tmp_path / "impostors/actually a birch.jpg", render_photo(1, 7))
    (summary,) = edgerecog("evaluate photos --strangers impostors --false-accept-rate 2% --json")
    assert (summary["photos"], summary["labels"], summary["no_vehicle"]) == (7, 3, 1)
    assert [summary["leave_one_out"][f"top{rank}"] for rank in (1, 3, 5)] == [6 / 7] * 3
    # Of four queries, one fails if a vehicle photo of Alder is enrolled, and two if the road photo is.
    assert [summary["one_shot"][f"top{rank}"] for rank in (1, 3, 5)] == pytest.approx([2 / 3] * 3, abs=0.02)
    assert summary["open_set"]["strangers_accepted"] == 1
    assert summary["open_set"]["false_accept_rate"] == 0.02


def test_evaluate_report_shows_each_error_and_escapes_names(edgerecog, cars, tmp_path):
    save_image(tmp_path / "photos/Alder/<img src=x>.jpg", render_photo(2, 5))
    save_image(tmp_path / "photos/Birch/road.jpg", synthetic.draw_road())
    save_image(tmp_path / "impostors/s.jpg", render_photo(1, 7))
    assert "8 photos of 3 labels" in edgerecog("evaluate photos --strangers impostors --report report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Alder/&lt;img src=x&gt;.jpg matched Škoda &lt;b&gt; &amp; Söhne/" in page
    assert "<td>Alder</td><td>Škoda &lt;b&gt; &amp; Söhne</td>" in page
    assert "Birch/road.jpg: no vehicle found" in page
    assert "stranger/s.jpg matched Birch/" in page
    for forbidden_text in ("<img", "<b>", "http"):
        assert forbidden_text not in page
    assert page.count("<svg") == 2

    thumbnails = dict(re.findall(r"\.(p\d+)\{background-image:url\(data:image/jpeg;base64,(.*?)\)", page))
    assert thumbnails
    assert set(thumbnails) == set(re.findall(r'<div class="(p\d+)"', page))
    for encoded in thumbnails.values():
        assert cv2.imdecode(np.frombuffer(base64.b64decode(encoded), np.uint8), cv2.IMREAD_COLOR).std() > 3


def test_evaluate_report_without_html_suffix_overwrites_nothing(edgerecog, cars):
    assert "must end in .html" in edgerecog("evaluate photos --report cars.gallery", 2)
    assert len(open_gallery(cars)) == 6


def test_evaluate_one_photo_per_label_reports_cause(edgerecog, tmp_path):
    save_labeled_photos(tmp_path / "single", {"A": 0, "B": 1}, 1)
    assert "no label has two photos" in edgerecog("evaluate single", 1)
