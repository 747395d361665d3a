import os
import stat
import time

import pytest

from edgerecog.cache import SECONDS_PER_DAY, FileCache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return FileCache("test", max_bytes=2500, max_age_days=30)


def age_files(cache, days):
    for path in cache.directory.iterdir():
        modified_s = path.stat().st_mtime - days * SECONDS_PER_DAY
        os.utime(path, (time.time(), modified_s))


def test_file_cache_stores_privately_and_ignores_damaged_file(cache):
    cache.write_file("key", b"content")
    (path,) = cache.directory.iterdir()
    assert cache.read_file("key") == b"content"
    assert [stat.S_IMODE(item.stat().st_mode) for item in (cache.directory, path)] == [0o700, 0o600]
    path.write_bytes(path.read_bytes()[:-1])
    assert cache.read_file("key") is None


def test_file_cache_over_max_bytes_evicts_least_recently_used(cache):
    for key in "abc":
        cache.write_file(key, bytes(1000))
        age_files(cache, 1)
    cache.read_file("a")
    cache.prune_files()
    assert [key for key in "abc" if cache.read_file(key)] == ["a", "c"]


def test_file_cache_construction_deletes_expired_file(cache):
    cache.write_file("key", b"content")
    age_files(cache, 31)
    assert FileCache("test", 2500, 30).read_file("key") is None


def test_file_cache_in_unwritable_directory_warns_once(cache, caplog):
    cache.directory.parent.write_text("not a directory")
    cache.write_file("a", b"")
    cache.write_file("b", b"")
    assert caplog.text.count("cannot be written") == 1
