"""The passage recorder's thread, and readers that race it."""

import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from edgerecog import synthetic
from edgerecog.enrollment import gallery_watcher, passage_recorder, recorder_state
from edgerecog.enrollment.passage_recording import record_passage
from edgerecog.enrollment.passage_selection import resolve_passages
from edgerecog.enrollment.passage_store import PassageStore
from edgerecog.errors import StateError
from edgerecog.gallery import Gallery
from edgerecog.pipeline.passage import Passage
from edgerecog.recognition.recognizer import Recognizer
from tools.testing.brokers import make_vehicle_event


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer(Gallery())


@pytest.fixture
def start_recorder(tmp_path, recognizer):
    watcher = SimpleNamespace(recognizer=recognizer)
    return lambda max_count=200: closing(
        passage_recorder.PassageRecorder(tmp_path, watcher, max_count, 7, True)
    )


@pytest.fixture(scope="module")
def submit_passage(recognizer):
    image = synthetic.render_photo(0, 0)
    frame = recognizer.score_frame(image, recognizer.detector.detect_primary_plate(image))
    passage = Passage("", recognizer.fuse_scores([frame]), "away", (frame,), 0.0, image)

    def submit(recorder, journal, seq):
        event = replace(make_vehicle_event("north", "Alder"), journal=journal, seq=seq)
        recorder.on_vehicle(event, passage)
        return event.id

    return submit


def delay_storage(monkeypatch, delay_s):
    def record_after_delay(*arguments):
        time.sleep(delay_s)
        record_passage(*arguments)

    monkeypatch.setattr(passage_recorder, "record_passage", record_after_delay)


def test_recorder_burst_beyond_queue_size_stores_every_passage(tmp_path, start_recorder, submit_passage):
    with start_recorder() as recorder:
        passage_count = passage_recorder.MAX_PENDING_PASSAGES + 4
        expected = {submit_passage(recorder, "run", seq) for seq in range(passage_count)}
    assert {record.event.id for record in PassageStore(tmp_path).list_passages()} == expected


def test_recorder_unexpected_exception_keeps_storing_and_pruning(
    tmp_path, start_recorder, submit_passage, monkeypatch
):
    def fail_first_passage(store, event, *arguments):
        if event.seq == 1:
            raise ValueError("injected")
        record_passage(store, event, *arguments)

    monkeypatch.setattr(passage_recorder, "record_passage", fail_first_passage)
    with start_recorder(max_count=1) as recorder:
        for seq in (1, 2, 3):
            submit_passage(recorder, "run", seq)
    assert [record.event.seq for record in PassageStore(tmp_path).list_passages()] == [3]


@pytest.mark.parametrize("by_id", [False, True])
def test_resolve_passages_pending_write_is_awaited(
    tmp_path, start_recorder, submit_passage, monkeypatch, by_id
):
    monkeypatch.setattr(recorder_state, "HANDOFF_TIMEOUT_S", 0.5)
    delay_storage(monkeypatch, 1.0)
    with start_recorder() as recorder:
        passage_id = submit_passage(recorder, "run", 1)
        assert resolve_passages(PassageStore(tmp_path), [passage_id if by_id else 1]) == [passage_id]


def test_resolve_passages_seq_of_two_runs_never_gives_the_older(
    tmp_path, start_recorder, submit_passage, monkeypatch
):
    store = PassageStore(tmp_path)
    with start_recorder() as recorder:
        older_ids = [submit_passage(recorder, "first", seq) for seq in (1, 2)]
    delay_storage(monkeypatch, 0.3)
    with start_recorder() as recorder:
        newer_id = submit_passage(recorder, "second", 1)
        with pytest.raises(StateError, match=f"ambiguous(?s:.*){newer_id}"):
            resolve_passages(store, [1])
    store.delete_passages([newer_id])
    with pytest.raises(StateError, match="from another journal"):
        resolve_passages(store, [1])
    assert resolve_passages(store, [2]) == [older_ids[1]]


def test_gallery_reload_unexpected_exception_is_reported(tmp_path, monkeypatch):
    def raise_memory_error(state_directory):
        raise MemoryError

    watcher = gallery_watcher.GalleryWatcher(None, 0.01, tmp_path)
    monkeypatch.setattr(gallery_watcher, "open_overlay", raise_memory_error)
    watcher.reload_overlay()
    assert "MemoryError" in watcher.error
