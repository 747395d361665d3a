"""The snapshot observer and its background worker."""

import threading
import uuid
from contextlib import closing
from types import SimpleNamespace

import pytest

from edgerecog.config.settings import SnapshotSettings
from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.service import snapshots
from edgerecog.service.snapshots import SnapshotWriter
from tests.photos import render_photo


@pytest.fixture(scope="module")
def passage():
    return SimpleNamespace(
        image=render_photo(0, 0), detection=get_thread_detector().detect_primary_plate(render_photo(0, 0))
    )


def submit_passages(observer, passage, count):
    events = [SimpleNamespace(id=str(uuid.uuid4()), seq=seq) for seq in range(count)]
    for event in events:
        observer.on_vehicle(event, passage)
    return [f"passage-{event.id}.jpg" for event in events]


def list_file_names(directory):
    return {path.name for path in directory.iterdir()}


def test_snapshots_in_burst_before_shutdown_are_all_written_off_main_thread(tmp_path, passage, monkeypatch):
    threads = set()

    def record_thread_and_get_detector():
        threads.add(threading.current_thread())
        return get_thread_detector()

    monkeypatch.setattr(snapshots, "get_thread_detector", record_thread_and_get_detector)
    with closing(SnapshotWriter(SnapshotSettings(tmp_path))) as observer:
        names = submit_passages(observer, passage, 20)
    assert list_file_names(tmp_path) == set(names)
    assert [thread.name for thread in threads] == ["snapshots"]


def test_snapshots_after_unexpected_exception_are_written_and_pruned(tmp_path, passage, caplog):
    with closing(SnapshotWriter(SnapshotSettings(tmp_path, keep=2))) as observer:
        submit_passages(observer, SimpleNamespace(), 1)
        names = submit_passages(observer, passage, 3)
    assert "AttributeError" in caplog.text
    assert list_file_names(tmp_path) == set(names[1:])


def test_snapshots_pending_at_reload_count_toward_new_limit(tmp_path, passage):
    with closing(SnapshotWriter(SnapshotSettings(tmp_path))) as observer:
        submit_passages(observer, passage, 3)
        observer.configure(SnapshotSettings(tmp_path, keep=1))
        names = submit_passages(observer, passage, 1)
    assert list_file_names(tmp_path) == set(names)


def test_request_picture_before_write_is_deferred_and_later_reads_file(tmp_path, passage):
    event = SimpleNamespace(id=str(uuid.uuid4()), seq=1)
    with closing(SnapshotWriter(SnapshotSettings(tmp_path))) as observer:
        assert observer.reserve_picture(event.id) == f"/api/v1/pictures/{event.id}"
        responses = [observer.request_picture(event.id) for _ in range(snapshots.MAX_PENDING_REQUESTS)]
        assert not any(response.done() for response in responses)
        assert "retry later" in observer.request_picture(event.id).error
        observer.on_vehicle(event, passage)
        (jpeg,) = {response.result(60).jpeg for response in responses}
        assert jpeg == (tmp_path / f"passage-{event.id}.jpg").read_bytes()
        assert observer.request_picture(event.id).result(60).jpeg == jpeg
        for unknown_id in (str(uuid.uuid4()), "", "\0", f"x/../passage-{event.id}"):
            assert observer.request_picture(unknown_id).result(60).jpeg is None


def test_request_picture_after_failed_redaction_or_when_disabled_gives_none(tmp_path):
    event = SimpleNamespace(id=str(uuid.uuid4()), seq=1)
    with closing(SnapshotWriter(SnapshotSettings(tmp_path))) as observer:
        observer.reserve_picture(event.id)
        response = observer.request_picture(event.id)
        observer.on_vehicle(event, SimpleNamespace())
        assert response.result(60).jpeg is None
        observer.configure(SnapshotSettings())
        assert observer.reserve_picture(event.id) is None
