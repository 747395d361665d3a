import shutil

import pytest

from edgerecog import open_gallery, synthetic
from edgerecog.enrollment.passage_store import PassageStore
from edgerecog.errors import GalleryError
from edgerecog.footage.review import open_review
from edgerecog.recognition.recognizer import Recognizer
from edgerecog.recognition.templates import Template
from tests.enrollment.samples import build_synthetic_templates, list_labels, record_synthetic_passage
from tests.photos import render_photo, save_image


@pytest.fixture(autouse=True)
def missing_extra(monkeypatch):
    monkeypatch.setattr("edgerecog.naming.suggestions.find_spec", lambda name: None)


@pytest.fixture
def clusters(edgerecog, unlabeled_photos):
    return edgerecog(f"gallery discover {unlabeled_photos} -o review --json")


def confirm_cluster(directory, index, label):
    with open_review(directory) as review:
        cluster = review.list_clusters()[index].cluster
        review.confirm_cluster(cluster.id, label, cluster.members)


def test_discover_without_extra_clusters_by_design_and_assigns_no_name(clusters, tmp_path):
    assert [sorted(cluster["members"]) for cluster in clusters] == [
        ["0-0.jpg", "0-1.jpg", "0-2.jpg"],
        ["2-0.jpg", "2-1.jpg"],
        ["3-0.jpg"],
    ]
    assert not any(cluster["label"] or cluster["suggestions"] for cluster in clusters)
    assert not (tmp_path / "review" / "discovered.gallery").exists()


def test_discover_mixed_sources_clusters_across_them_and_reports_unusable_files(
    edgerecog, two_vehicles, tmp_path, caplog
):
    save_image(tmp_path / "footage" / "car.jpg", render_photo(0, 1))
    save_image(tmp_path / "footage" / "road.jpg", synthetic.draw_road())
    (tmp_path / "footage" / "broken.mp4").write_bytes(b"not a video")
    shutil.copy(two_vehicles, tmp_path / "footage" / "GATE.AVI")
    record_synthetic_passage(PassageStore(tmp_path / "state"), 2, 1)
    clusters = edgerecog("gallery discover footage state footage/car.jpg -o review --json")
    assert sorted(sorted(member.split()[0] for member in cluster["members"]) for cluster in clusters) == [
        ["GATE.AVI", "car.jpg"],
        ["GATE.AVI", "north"],
    ]
    for message in ("road.jpg: no vehicle found", "broken.mp4: it is not a video", "edgerecog[naming]"):
        assert message in caplog.text


def test_discover_with_more_footage_keeps_confirmations_and_gallery_edits(clusters, edgerecog, tmp_path):
    confirm_cluster(tmp_path / "review", 0, "Alder")
    gallery_path = tmp_path / "review" / "discovered.gallery"
    save_image(tmp_path / "more.jpg", render_photo(2, 5))
    save_image(tmp_path / "cedar.jpg", render_photo(1, 0))
    edgerecog(f"gallery rename {gallery_path} Alder Aspen")
    edgerecog(f"gallery add {gallery_path} --label Cedar cedar.jpg")

    extended = edgerecog("gallery discover more.jpg -o review --json")
    assert [(cluster["label"], len(cluster["members"])) for cluster in extended] == [
        ("Aspen", 3),
        (None, 3),
        (None, 1),
    ]
    assert edgerecog("gallery discover -o review --json") == extended
    assert edgerecog("gallery discover more.jpg -o review --json") == extended

    confirm_cluster(tmp_path / "review", 1, "Birch")
    gallery = open_gallery(gallery_path)
    assert list_labels(gallery) == ["Aspen"] * 3 + ["Birch"] * 3 + ["Cedar"]
    assert Recognizer(gallery).recognize(render_photo(2, 9)).label == "Birch"


def test_confirm_cluster_with_invalid_request_changes_nothing(clusters, tmp_path):
    with open_review(tmp_path / "review") as review:
        first, second, _ = (status.cluster for status in review.list_clusters())
        for arguments in [
            (first.id, " ", first.members),
            (first.id, "Alder", []),
            (first.id, "Alder", second.members),
            (99, "Alder", first.members),
        ]:
            with pytest.raises(GalleryError):
                review.confirm_cluster(*arguments)
        assert not review.gallery_path.exists()


def test_add_vehicles_after_interrupted_save_recovers_every_vehicle(clusters, tmp_path):
    state_path = tmp_path / "review" / "review.json"
    earlier_state = state_path.read_bytes()
    gallery = build_synthetic_templates("unlabeled", 1)
    templates = list(map(Template, gallery.entries, gallery.descriptors, gallery.histograms))
    with open_review(tmp_path / "review") as review:
        review.add_vehicles(templates)
    state_path.write_bytes(earlier_state)
    with open_review(tmp_path / "review") as review:
        review.add_vehicles([])
        assert sum(len(status.cluster.members) for status in review.list_clusters()) == 8


def test_discover_with_unusable_arguments_names_the_cause(clusters, edgerecog, tmp_path):
    save_image(tmp_path / "road.jpg", synthetic.draw_road())
    (tmp_path / "empty").mkdir()
    assert "no review to resume" in edgerecog("gallery discover -o new", status=2)
    assert "contains no photos" in edgerecog("gallery discover empty -o new", status=1)
    assert "no vehicle found in 1 file" in edgerecog("gallery discover road.jpg -o new", status=1)
    assert "edgerecog[naming]" in edgerecog("gallery discover -o review --model siglip", status=1)
    with open_review(tmp_path / "review"):
        assert "is running there" in edgerecog("gallery discover -o review", status=1)
    (tmp_path / "review" / "review.json").write_text("{}")
    assert "not a valid review" in edgerecog("gallery discover road.jpg -o review", status=1)
    assert (tmp_path / "review" / "review.json").read_text() == "{}"
