import sqlite3
from contextlib import closing

import cv2
import numpy as np
import pytest
from msgspec.structs import replace

from edgerecog import synthetic
from edgerecog.enrollment.overlay_editor import OverlayEditor
from edgerecog.enrollment.passage_store import (
    MAX_CLUSTER_SIZE,
    MAX_RECENT_PASSAGES,
    SECONDS_PER_DAY,
    PassageRecord,
    PassageStore,
    list_pending_clusters,
)
from edgerecog.errors import StateError
from edgerecog.gallery import Gallery
from edgerecog.recognition.recognizer import Recognizer
from edgerecog.recognition.templates import Template
from tests.enrollment.samples import build_synthetic_templates, record_synthetic_passage
from tests.events.samples import make_vehicle_event


@pytest.fixture
def store(tmp_path):
    return PassageStore(tmp_path)


def add_passages(store, count, outcome, cluster_id=None, now_s=0.0):
    gallery = build_synthetic_templates("x", 0)
    for _ in range(count):
        event = replace(make_vehicle_event(), id=str(np.random.default_rng().random()), outcome=outcome)
        template = Template(gallery.entries[0], gallery.descriptors[0], gallery.histograms[0])
        store.add(
            PassageRecord(event, (), b"", gallery.entries[0].corners, cluster_id),
            template,
            b"explanation",
            now_s,
        )


def test_record_passage_unknown_vehicles_cluster_by_model_and_enroll_together(store, tmp_path):
    for seed in (20, 21, 22):
        for design in (0, 2, 3):
            record_synthetic_passage(store, design, seed)
    clusters = list(list_pending_clusters(store.list_passages(), ()).values())
    assert sorted([record.event.seq // 100 for record in members] for members in clusters) == [
        [design] * 3 for design in (0, 2, 3)
    ]

    editor = OverlayEditor(tmp_path, Gallery)
    editor.enroll("Named", store.load_templates([record.event.id for record in clusters[0]]))
    design = clusters[0][0].event.seq // 100
    recognizer = Recognizer(editor.load_combined_gallery())
    assert recognizer.recognize(synthetic.render_photo(design, 30)).label == "Named"
    assert recognizer.recognize(synthetic.render_photo(0 if design == 3 else 3, 30)).outcome == "unknown"
    enrolled_digests = {entry.digest for entry in editor.load_overlay().entries}
    assert len(list_pending_clusters(store.list_passages(), enrolled_digests)) == 2


def test_record_passage_thumbnail_has_redacted_plate(store):
    event = record_synthetic_passage(store, 0, 20)
    (record,) = store.list_passages()
    corners = np.reshape(record.corners, (4, 2))
    x0, y0 = corners[0].astype(int) + 4
    x1, y1 = corners[2].astype(int) - 4
    thumbnail = cv2.imdecode(
        np.frombuffer(store.read_image(event.id, "picture"), np.uint8), cv2.IMREAD_GRAYSCALE
    )
    assert x1 - x0 > 40
    assert thumbnail[y0:y1, x0:x1].std() < 4


def test_prune_frequent_traffic_retains_rare_unknown_passage(store):
    add_passages(store, 1, "unknown")
    add_passages(store, 30, "unknown", cluster_id=1000)
    add_passages(store, MAX_RECENT_PASSAGES + 5, "recognized")
    store.prune(max_count=20, max_age_days=7, now_s=0)
    clusters = list_pending_clusters(store.list_passages(), ()).values()
    assert [len(members) for members in clusters] == [MAX_CLUSTER_SIZE, 1]
    assert len(store.list_passages()) == 20 + MAX_CLUSTER_SIZE + 1
    store.prune(max_count=5, max_age_days=7, now_s=0)
    assert len(store.list_passages()) == 10


def test_delete_passages_after_prune_leaves_no_thumbnail_bytes_in_file(store):
    add_passages(store, 1, "unknown", now_s=0)
    add_passages(store, 1, "unknown", now_s=2 * SECONDS_PER_DAY)
    store.prune(max_count=200, max_age_days=7, now_s=8 * SECONDS_PER_DAY)
    (record,) = store.list_passages()
    thumbnail_fragment = build_synthetic_templates("x", 0).entries[0].thumbnail[100:132]
    assert thumbnail_fragment in store.path.read_bytes()
    store.delete_passages([record.event.id])
    assert thumbnail_fragment not in store.path.read_bytes()
    with pytest.raises(StateError, match="no longer stored"):
        store.load_templates([record.event.id])


def test_prune_nothing_expired_does_not_write_file(store):
    store.prune(200, 7, 0)
    assert not store.path.exists()
    add_passages(store, 1, "unknown")
    original_bytes = store.path.read_bytes()
    store.prune(200, 7, 0)
    assert store.path.read_bytes() == original_bytes


def test_load_templates_other_descriptor_version_extracts_from_thumbnail(store):
    event = record_synthetic_passage(store, 0, 20)
    with closing(sqlite3.connect(store.path)) as database, database:
        database.execute("UPDATE passages SET recipe = 'earlier', shape = x'00'")
    assert (
        Recognizer(store.load_templates([event.id])).recognize(synthetic.render_photo(0, 20)).outcome
        == "recognized"
    )
    migrated_bytes = store.path.read_bytes()
    assert b"earlier" not in migrated_bytes
    store.load_templates([event.id])
    assert store.path.read_bytes() == migrated_bytes


def test_list_passages_damaged_file_raises_with_remedy(store):
    store.path.write_bytes(b"not a database" * 100)
    with pytest.raises(StateError, match="delete it"):
        store.list_passages()
