"""The gallery file: a saved gallery round-trips, and other bytes give a clear error or a safe gallery."""

import math
import os
import threading
import zlib
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.enrollment.builder import update_gallery_file
from edgerecog.errors import GalleryError
from edgerecog.evaluation.tuning import BOUNDS
from edgerecog.gallery import Entry, Gallery, file, open_gallery, save_gallery
from edgerecog.gallery.file import FORMAT_VERSION, HEADER, MAGIC
from edgerecog.gallery.model import MAX_ENTRIES, MAX_LABEL_LENGTH, MAX_SOURCE_NAME_LENGTH, validate_label
from edgerecog.kernels.layout import HISTOGRAM_BINS, PACKED_VIEWS_BYTES
from edgerecog.recognition.extraction import extract_features
from edgerecog.recognition.recognizer import Recognizer, create_query
from tests.enrollment.samples import build_synthetic_templates
from tests.photos import render_photo

LABELS = st.text(st.characters(exclude_categories=("C", "Z", "M")), min_size=1, max_size=9).map(
    validate_label
)
NUMBERS = st.floats(-1e4, 1e4) | st.floats(-5, 400) | st.sampled_from([0.0, 1e-30, -1.0])
ENTRIES = st.builds(
    Entry,
    LABELS,
    st.text(max_size=9),
    st.binary(max_size=16),
    st.just(False),
    st.tuples(*[NUMBERS] * 8),
    st.binary(min_size=1, max_size=50),
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("file") / "cars.gallery"


@pytest.fixture(scope="module")
def valid_bytes(tmp_path_factory):
    valid_path = tmp_path_factory.mktemp("valid") / "valid.gallery"
    save_gallery(build_synthetic_templates("Alder", 0), valid_path)
    return valid_path.read_bytes()


@pytest.fixture(scope="module")
def query():
    image = render_photo(0, 5)
    return create_query(image, extract_features(image, get_thread_detector()))


def build_random_gallery(entries, seed=0, **fields):
    """Return a gallery of `entries` with random match data."""
    rng = np.random.default_rng(seed)
    descriptors = rng.integers(256, size=(len(entries), PACKED_VIEWS_BYTES), dtype=np.uint8)
    histograms = rng.integers(256, size=(len(entries), HISTOGRAM_BINS), dtype=np.uint8)
    return Gallery(tuple(entries), descriptors, histograms, **fields)


def rewrite_index(content, mutate_index):
    """Return the file `content` with its index changed by `mutate_index`, and a matching header."""
    *_, index_bytes, match_data_bytes, thumbnail_bytes = HEADER.unpack_from(content)
    index_end = HEADER.size + index_bytes
    index = msgspec.msgpack.decode(content[HEADER.size : index_end])
    mutate_index(index)
    encoded_index = msgspec.msgpack.encode(index)
    crc = zlib.crc32(encoded_index + content[index_end : index_end + match_data_bytes])
    header = HEADER.pack(MAGIC, FORMAT_VERSION, crc, len(encoded_index), match_data_bytes, thumbnail_bytes)
    return header + encoded_index + content[index_end:]


def assert_rejected_or_usable(path, query):
    try:
        verdict = Recognizer(open_gallery(path)).classify_query(query)
    except GalleryError as error:
        assert "\n" not in str(error)
    else:
        assert all(0 <= candidate.confidence <= 1 for candidate in verdict.candidates)


@given(st.lists(ENTRIES, max_size=5), st.dictionaries(LABELS, st.none() | LABELS, max_size=2))
def test_save_gallery_any_entries_round_trips(path, entries, relabels):
    saved = build_random_gallery(entries, tuning={"w": 55.5}, relabels=relabels)
    path.unlink(missing_ok=True)
    save_gallery(saved, path)
    save_gallery(open_gallery(path), path)  # Copies the thumbnails from the file being replaced.
    opened = open_gallery(path)
    assert [entry._replace(thumbnail=entry.read_thumbnail()) for entry in opened.entries] == entries
    assert np.array_equal(opened.descriptors, saved.descriptors)
    assert np.array_equal(opened.histograms, saved.histograms)
    assert opened.descriptor_version == saved.descriptor_version
    assert opened.tuning == {"w": 55.5}
    assert opened.relabels == relabels


@given(st.data())
def test_open_gallery_truncated_file_raises(path, valid_bytes, data):
    path.write_bytes(
        valid_bytes[: data.draw(st.integers(len(MAGIC), 60) | st.integers(60, len(valid_bytes) - 1))]
    )
    with pytest.raises(GalleryError, match=r"cars\.gallery: .*truncated"):
        open_gallery(path)


@settings(max_examples=300)
@given(st.data())
def test_open_gallery_any_flipped_bit_raises(path, valid_bytes, data):
    offset = data.draw(st.integers(0, 300) | st.integers(0, len(valid_bytes) - 1))
    damaged = bytearray(valid_bytes)
    damaged[offset] ^= 1 << data.draw(st.integers(0, 7))
    path.write_bytes(damaged)
    with pytest.raises(GalleryError, match=r"cars\.gallery: "):
        for entry in open_gallery(path).entries:
            entry.read_thumbnail()


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda content: b"", "not an edgerecog gallery"),
        (lambda content: b"\xff\xd8\xff\xe0 a JPEG", "not an edgerecog gallery"),
        (lambda content: content.replace(b"\r\n", b"\n"), "not an edgerecog gallery"),
        (lambda content: content[:8] + b"\2" + content[9:], "format 2 .* upgrade"),
        (lambda content: content + b"\n", "damaged"),
    ],
)
def test_open_gallery_foreign_file_names_cause(path, valid_bytes, corrupt, expected_message):
    path.write_bytes(corrupt(valid_bytes))
    with pytest.raises(GalleryError, match=rf"cars\.gallery: .*{expected_message}"):
        open_gallery(path)


def test_open_gallery_fifo_raises_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(GalleryError, match="not a gallery file"):
        open_gallery(tmp_path / "pipe")


def test_open_gallery_oversized_file_raises_without_reading(path):
    path.write_bytes(HEADER.pack(MAGIC, FORMAT_VERSION, 0, 1 << 34, 0, 0))
    os.truncate(path, HEADER.size + (1 << 34))
    with pytest.raises(GalleryError, match=f"over the limit of {MAX_ENTRIES}"):
        open_gallery(path)
    path.unlink()


def test_size_limits_full_gallery_of_longest_names_fits():
    row = file.IndexRow(
        "🚗" * MAX_LABEL_LENGTH, "🚗" * MAX_SOURCE_NAME_LENGTH, bytes(16), False, (0.1,) * 8, 1 << 20, 1 << 31
    )
    assert (len(msgspec.msgpack.encode(row)) + 1) * MAX_ENTRIES < file.MAX_INDEX_BYTES
    assert (PACKED_VIEWS_BYTES + HISTOGRAM_BINS) * MAX_ENTRIES < file.MAX_MATCH_DATA_BYTES


@pytest.mark.parametrize("label", ["", " Golf", "Golf\x1b[2J", "x" * 201])
def test_open_gallery_invalid_label_raises(path, valid_bytes, label):
    path.write_bytes(rewrite_index(valid_bytes, lambda index: index["entries"][0].__setitem__(0, label)))
    with pytest.raises(GalleryError, match=r"cars\.gallery: label"):
        open_gallery(path)


@settings(max_examples=150)
@given(st.data())
def test_open_gallery_any_index_is_rejected_or_usable(path, valid_bytes, query, data):
    scalars = st.none() | st.booleans() | st.integers(-1, 1 << 40) | st.floats() | st.text() | st.binary()
    values = scalars | st.lists(scalars, max_size=9) | st.dictionaries(st.text(max_size=3), scalars)

    def mutate_index(index):
        container, keys = data.draw(
            st.sampled_from([(index, sorted(index)), (index["entries"][1], range(7))])
        )
        container[data.draw(st.sampled_from(keys))] = data.draw(values)

    path.write_bytes(rewrite_index(valid_bytes, mutate_index))
    assert_rejected_or_usable(path, query)


@given(st.dictionaries(st.sampled_from([*BOUNDS, "gain", "offset", "other"]), NUMBERS | st.just(math.nan)))
@example({"cap_px": 0.0, "wn": 0.0})
def test_open_gallery_any_tuning_is_rejected_or_usable(path, valid_bytes, query, tuning):
    path.write_bytes(rewrite_index(valid_bytes, lambda index: index.update(tuning=tuning)))
    assert_rejected_or_usable(path, query)


@given(st.lists(ENTRIES, min_size=1, max_size=12), st.integers(0, 999), st.sampled_from([1, 2, 128, 256]))
def test_classify_query_any_match_data_returns_valid_confidence(
    path, query, entries, seed, quantization_step
):
    gallery = build_random_gallery(entries, seed)
    descriptors = gallery.descriptors.astype(int) // quantization_step * quantization_step
    histograms = gallery.histograms.astype(int) // quantization_step * quantization_step
    path.unlink(missing_ok=True)
    save_gallery(replace(gallery, descriptors=np.uint8(descriptors), histograms=np.uint8(histograms)), path)
    verdict = Recognizer(open_gallery(path)).classify_query(query)
    assert all(0 <= candidate.confidence <= 1 for candidate in verdict.candidates)


@settings(max_examples=60)
@given(st.tuples(*[NUMBERS] * 8) | st.none(), st.integers(0, 4000), st.integers(0, 255))
def test_migrate_gallery_any_corners_or_thumbnail_is_rejected_or_usable(path, query, corners, offset, byte):
    entry = build_synthetic_templates("Alder", 0).entries[0]
    if corners:
        entry = entry._replace(corners=corners)
    else:
        thumbnail = entry.thumbnail[:offset] + bytes([byte]) + entry.thumbnail[offset + 1 :]
        entry = entry._replace(thumbnail=thumbnail)
    path.unlink(missing_ok=True)
    save_gallery(build_random_gallery([entry], descriptor_version="0"), path)
    assert_rejected_or_usable(path, query)


def test_save_gallery_failure_leaves_old_file_and_no_temporary_file(tmp_path, valid_bytes):
    old_path = tmp_path / "old.gallery"
    old_path.write_bytes(valid_bytes)
    damaged_path = tmp_path / "other.gallery"
    damaged_path.write_bytes(valid_bytes[:-1] + bytes([valid_bytes[-1] ^ 1]))
    with pytest.raises(GalleryError, match=r"thumbnail .* is damaged"):
        save_gallery(open_gallery(damaged_path), old_path)
    assert old_path.read_bytes() == valid_bytes
    assert sorted(tmp_path.iterdir()) == [old_path, damaged_path]


def test_save_gallery_through_symlink_preserves_link_and_mode(tmp_path, valid_bytes):
    target_path = tmp_path / "target.gallery"
    target_path.write_bytes(valid_bytes)
    target_path.chmod(0o640)
    link_path = tmp_path / "link.gallery"
    link_path.symlink_to(target_path)
    save_gallery(Gallery(), link_path)
    assert link_path.is_symlink()
    assert len(open_gallery(target_path)) == 0
    assert target_path.stat().st_mode & 0o777 == 0o640


def test_update_gallery_file_concurrent_calls_loses_no_update(tmp_path):
    gallery_path = tmp_path / "cars.gallery"
    save_gallery(Gallery(), gallery_path)
    entries = [Entry(f"label {number}", "", b"", False, (0.0,) * 8, b"x") for number in range(8)]
    threads = [
        threading.Thread(
            target=update_gallery_file, args=(gallery_path, build_random_gallery([entry]).concatenate)
        )
        for entry in entries
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(open_gallery(gallery_path).labels) == 8
