import math
import os
import shutil

import cv2
import numpy as np
import pytest

from edgerecog import synthetic
from edgerecog.enrollment.passage_store import PassageStore
from edgerecog.footage import recordings
from edgerecog.footage.recordings import ScanOptions, Segment, join_scans, scan_recordings, scan_segment
from edgerecog.footage.search import create_search_photo, search_vehicles
from edgerecog.footage.vehicle import FootageVehicle
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.recognition.templates import Template
from tests.enrollment.samples import build_synthetic_templates, record_synthetic_passage
from tests.photos import render_photo, save_image


def forbid_scanning(monkeypatch):
    def fail_scan(*arguments):
        raise AssertionError("a recording was scanned")

    monkeypatch.setattr(recordings, "_scan_in_processes", fail_scan)


def test_search_ranks_matching_passage_first_and_repeats_from_cache(
    edgerecog, two_vehicles, tmp_path, monkeypatch
):
    for design in (0, 2):
        save_image(tmp_path / f"{design}.jpg", render_photo(design, 1))
    (tmp_path / "videos").mkdir()
    clip = shutil.copy(two_vehicles, tmp_path / "videos" / "gate.avi")
    os.utime(clip, (0, 1_800_000_008))  # The clip lasts 8 s.
    (tmp_path / "videos" / "notes.txt").write_text("not a recording")

    best, other = results = edgerecog("search --photo 2.jpg --json --sheet sheet.png videos")
    assert (best["file"], best["id"]) == ("videos/gate.avi", None)
    assert 0.5 < other["position_s"] < 3.5 < best["position_s"] < 7
    assert best["time"].startswith(f"2027-01-15T08:00:0{int(best['position_s'])}")
    assert best["score"] > other["score"]
    assert cv2.imread("sheet.png") is not None

    forbid_scanning(monkeypatch)
    assert edgerecog("search --photo 2.jpg --json videos") == results
    assert edgerecog("search --photo 0.jpg --json --limit 1 videos")[0]["position_s"] == other["position_s"]
    (tmp_path / "gate.toml").write_text("[camera]\nrotation = 180\n")
    for option in ("--no-cache", "--config gate.toml"):
        with pytest.raises(AssertionError, match="was scanned"):
            edgerecog(f"search --photo 2.jpg {option} videos")
    os.utime(clip)
    with pytest.raises(AssertionError, match="was scanned"):
        edgerecog("search --photo 2.jpg videos")


def test_scan_recordings_caches_only_thumbnails_with_a_filled_plate(two_vehicles, cache_directory):
    vehicles, _ = scan_recordings([two_vehicles], ScanOptions())
    (cache_file,) = (cache_directory / "passages").iterdir()
    stored_bytes = 0
    for vehicle in vehicles:
        entry, descriptor, histogram = vehicle.template
        image = cv2.imdecode(np.frombuffer(entry.thumbnail, np.uint8), cv2.IMREAD_GRAYSCALE)
        plate = PlateDetection(np.float32(entry.corners).reshape(4, 2), 1, image.shape[::-1])
        mask = cv2.fillConvexPoly(np.zeros_like(image), plate.corners.round().astype(np.int32), 1)
        assert image[cv2.erode(mask, None) > 0].std() < 4
        assert entry.thumbnail in cache_file.read_bytes()
        stored_bytes += len(entry.thumbnail) + descriptor.size + histogram.size
    assert len(vehicles) == 2
    assert cache_file.stat().st_size < stored_bytes + 1000


@pytest.mark.parametrize("boundary_s", [1.7, 4.0])
def test_join_scans_with_boundary_near_passages_reports_each_once(two_vehicles, boundary_s):
    bounds_s = [(0, boundary_s), (boundary_s, math.inf)]
    segments = [Segment(two_vehicles, start_s, end_s, ScanOptions()) for start_s, end_s in bounds_s]
    parts = [(segment, scan_segment(segment)) for segment in segments]
    assert sum(len(scan.passages) for _, scan in parts) > 2
    first, second = join_scans(parts).passages
    assert first.position_s < 3.5 < second.position_s


def test_search_of_stored_passages_reports_event_id_and_unreadable_recording(edgerecog, tmp_path, caplog):
    store = PassageStore(tmp_path / "state")
    events = [record_synthetic_passage(store, design, 1) for design in range(3)]
    save_image(tmp_path / "car.jpg", render_photo(1, 2))
    (tmp_path / "broken.mp4").touch()
    results = edgerecog("search --photo car.jpg --json broken.mp4 state", status=1)
    assert len(results) == 3
    assert (results[0]["id"], results[0]["time"], results[0]["position_s"]) == (
        events[1].id,
        events[1].time,
        None,
    )
    assert "broken.mp4: the file is empty" in caplog.text


def test_search_vehicles_beyond_one_match_returns_every_vehicle_in_order():
    vehicles = []
    for design in range(3):
        gallery = build_synthetic_templates("x", design)
        templates = list(map(Template, gallery.entries, gallery.descriptors, gallery.histograms))
        vehicles += [FootageVehicle(template, str(design)) for template in templates * 6]
    results = search_vehicles(create_search_photo(render_photo(2, 7), "car.jpg"), vehicles, limit=100)
    assert len(results) == 36
    assert [result.vehicle.file for result in results[:12]] == ["2"] * 12


def test_search_with_unusable_arguments_fails_before_scanning(edgerecog, two_vehicles, tmp_path, monkeypatch):
    forbid_scanning(monkeypatch)
    save_image(tmp_path / "road.jpg", synthetic.draw_road())
    save_image(tmp_path / "car.png", render_photo(0, 0))
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        (f"--photo road.jpg {two_vehicles}", "no vehicle found"),
        (f"--photo missing.jpg {two_vehicles}", "missing.jpg"),
        (f"--photo car.png --sheet car.png {two_vehicles}", "would replace the input"),
        (f"--photo car.png --sheet sheet.jpg {two_vehicles}", "must end in .png"),
        ("--photo car.png empty", "contains no video files"),
    ]:
        assert message in edgerecog(f"search {arguments}", status=1)
