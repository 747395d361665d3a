import os
import stat
from pathlib import Path

import pytest

from edgerecog.files import rename_durably, write_file_atomically, write_state_file


@pytest.fixture
def synced_paths(monkeypatch):
    paths = []
    fsync = os.fsync

    def record_fsync(descriptor):
        paths.append(Path(f"/proc/self/fd/{descriptor}").readlink())
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record_fsync)
    return paths


def test_write_state_file_new_directory_syncs_parent_then_file_then_directory(tmp_path, synced_paths):
    path = tmp_path / "state" / "lane.json"
    write_state_file(path, b"new")
    parent, temporary_path, directory = synced_paths
    assert (parent, temporary_path.suffix, directory) == (tmp_path, ".part", path.parent)
    assert path.read_bytes() == b"new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_rename_durably_across_directories_syncs_both(tmp_path, synced_paths):
    source = tmp_path / "undo" / "step"
    source.parent.mkdir()
    source.write_bytes(b"old")
    rename_durably(source, tmp_path / "current")
    assert synced_paths == [tmp_path, source.parent]
    assert (tmp_path / "current").read_bytes() == b"old"


def test_write_file_atomically_output_behind_link_keeps_link_mode_and_owner(tmp_path):
    target = tmp_path / ("x" * 255)
    target.write_bytes(b"old")
    target.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(target, 1234, 5678)
    before = target.stat()
    (tmp_path / "link").symlink_to(target)
    write_file_atomically(tmp_path / "link", lambda stream: stream.writelines([b"n", b"ew"]))
    after = target.stat()
    assert target.read_bytes() == b"new"
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)


def test_write_file_atomically_private_file_does_not_follow_link(tmp_path):
    (tmp_path / "other").write_bytes(b"old")
    (tmp_path / "link").symlink_to(tmp_path / "other")
    write_file_atomically(tmp_path / "link", b"new", private=True)
    assert (tmp_path / "other").read_bytes() == b"old"
    assert (tmp_path / "link").read_bytes() == b"new"


def test_write_file_atomically_pipe_is_written_directly():
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb", buffering=0) as reader, os.fdopen(write_descriptor, "wb"):
        write_file_atomically(Path(f"/dev/fd/{write_descriptor}"), b"new")
        assert reader.read(10) == b"new"


def test_write_file_atomically_writer_raises_leaves_only_old_file(tmp_path):
    def write_partially(stream):
        stream.write(b"n")
        raise OSError("disk full")

    (tmp_path / "output").write_bytes(b"old")
    with pytest.raises(OSError, match="disk full"):
        write_file_atomically(tmp_path / "output", write_partially)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
