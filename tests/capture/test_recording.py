import os
import random
import re
import shutil
import time
from datetime import UTC, datetime

import av
import cv2
import numpy as np
import pytest

from edgerecog import synthetic
from edgerecog.capture.frame import FrameRequest
from edgerecog.capture.recording import RecordingReader
from edgerecog.capture.source import Geometry
from edgerecog.errors import CameraError
from tests.capture.support import (
    EVERY_FRAME,
    IDLE,
    open_camera,
    poll_camera,
    read_recordings,
    render_empty_road,
    run_ffmpeg,
)
from tests.markers import needs_ffmpeg
from tools.testing.cameras import encode_h264

pytestmark = needs_ffmpeg
PHOTO = cv2.resize(synthetic.render_photo(design=1, seed=1), (320, 180), interpolation=cv2.INTER_AREA)
NOON_UNIX_S = datetime(2026, 5, 4, 12, tzinfo=UTC).timestamp()


@pytest.fixture(scope="module")
def road_clip(tmp_path_factory):
    """Ten seconds at 10 frames a second."""
    path = tmp_path_factory.mktemp("clips") / "road.mp4"
    return encode_h264(path, render_empty_road(duration_s=10), 10, "-crf", "16", "-movflags", "faststart")


def assert_shows_photo(frame):
    assert frame.image.shape[1] / frame.image.shape[0] == pytest.approx(16 / 9, rel=0.01)
    resized = cv2.resize(frame.image, (320, 180), interpolation=cv2.INTER_AREA)
    assert cv2.absdiff(resized, PHOTO).mean() < 5


def overwrite_packets(path, first_index, last_index, make_bytes):
    with av.open(path) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
    start = packets[first_index].pos + packets[first_index].size // 2
    stop = packets[last_index].pos + packets[last_index].size * 3 // 4
    with path.open("r+b") as file:
        file.seek(start)
        file.write(make_bytes(stop - start))


def copy_with_creation_time(clip, path, clock_time):
    run_ffmpeg("-i", clip, "-c", "copy", "-metadata", f"creation_time=2026-05-04T{clock_time}Z", path)
    return path


def test_camera_on_a_file_gives_every_frame_in_order(tmp_path):
    clip = tmp_path / "día 1: 100%.avi"
    synthetic.write_clip(clip, (np.full((96, 128, 3), 10 * index, np.uint8) for index in range(20)))
    actual = []
    with open_camera(str(clip)) as camera:
        while not camera.has_ended:
            if frame := poll_camera(camera):
                actual.append((frame.position_s, frame.image.mean()))
    assert np.allclose(actual, [(index / 10, 10 * index) for index in range(20)], atol=(0.001, 3))


def test_read_frame_with_an_interval_skips_frames(road_clip):
    frames, warnings = read_recordings(road_clip, request=FrameRequest(2.45))
    assert [frame.position_s for frame in frames] == [0, 2.5, 5, 7.5]
    assert not warnings
    assert not any(frame.outage_s for frame in frames)


@pytest.mark.parametrize("rotation_deg", [90, 180, 270])
def test_rotation_in_metadata_or_settings_gives_an_upright_image(tmp_path, rotation_deg):
    rotated = np.ascontiguousarray(np.rot90(PHOTO, rotation_deg // 90))
    clip = encode_h264(tmp_path / "rotated.mp4", [rotated] * 2, 10)
    assert_shows_photo(read_recordings(clip, geometry=Geometry(rotation_deg))[0][-1])

    with av.open(clip) as source, av.open(tmp_path / "tagged.mp4", "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(-rotation_deg)
        for packet in source.demux(video=0):
            packet.stream = stream
            if packet.size:
                output.mux(packet)
    assert_shows_photo(read_recordings(tmp_path / "tagged.mp4")[0][-1])


@pytest.mark.parametrize("stored_size", ["176:144", "160:180", "320:160"])
def test_non_square_pixels_are_resampled_from_metadata_or_settings(tmp_path, stored_size):
    flagged = encode_h264(
        tmp_path / "flagged.mp4", [PHOTO] * 2, 10, "-vf", f"scale={stored_size},setdar=16/9"
    )
    assert_shows_photo(read_recordings(flagged)[0][-1])
    unflagged = encode_h264(
        tmp_path / "unflagged.mp4", [PHOTO] * 2, 10, "-vf", f"scale={stored_size},setsar=1"
    )
    assert_shows_photo(read_recordings(unflagged, geometry=Geometry(aspect_ratio=16 / 9))[0][-1])


@pytest.mark.parametrize("make_bytes", [bytes, random.Random(0).randbytes], ids=["zeros", "random"])
@pytest.mark.parametrize("request_", [EVERY_FRAME, IDLE], ids=["active", "idle"])
def test_damaged_mp4_warns_with_the_position_and_continues(tmp_path, road_clip, make_bytes, request_):
    clip = tmp_path / "damaged.mp4"
    shutil.copy(road_clip, clip)
    overwrite_packets(clip, 30, 37, make_bytes)
    frames, (warning,) = read_recordings(clip, request=request_)
    assert re.match(r".*damaged\.mp4: damaged video at 3\.\d s \(0:00:03\)", warning)
    assert frames[-1].position_s > 9.5
    assert 0.5 < max(frame.outage_s for frame in frames) < 1.5


@pytest.mark.parametrize("make_bytes", [bytes, random.Random(0).randbytes], ids=["zeros", "random"])
def test_damaged_mjpeg_frame_warns_even_if_not_requested(tmp_path, make_bytes):
    clip = tmp_path / "damaged.avi"
    synthetic.write_clip(clip, render_empty_road((640, 480), 2))
    overwrite_packets(clip, 7, 7, make_bytes)
    frames, (warning,) = read_recordings(clip, request=FrameRequest(0.5))
    assert "damaged video at 0.7 s" in warning
    assert [frame.position_s for frame in frames] == [0, 0.5, 1, 1.5]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_truncated_file_gives_its_frames_and_says_it_is_cut_short(tmp_path, road_clip, suffix):
    clip = tmp_path / f"truncated.{suffix}"
    run_ffmpeg("-i", road_clip, "-c", "copy", *["-movflags", "faststart"] * (suffix == "mp4"), clip)
    assert not read_recordings(clip, request=IDLE)[1]
    os.truncate(clip, clip.stat().st_size // 2)
    frames, warnings = read_recordings(clip)
    assert 35 < len(frames) < 60
    assert re.search(r"cut short: it ends at [45]\.\d s .* declares 10\.0 s", warnings[-1])


def test_unreadable_file_raises_an_error_naming_it_and_the_cause(tmp_path, road_clip):
    run_ffmpeg("-i", road_clip, "-c", "copy", tmp_path / "no-index.mp4")
    os.truncate(tmp_path / "no-index.mp4", 20_000)
    (tmp_path / "notes.mp4").write_text("not a video")
    (tmp_path / "empty.mp4").touch()
    synthetic.write_clip(tmp_path / "huge.avi", [np.zeros((2400, 4200, 3), np.uint8)])
    causes = {
        "no-index.mp4": "cut short",
        "notes.mp4": "not a video",
        "empty.mp4": "empty",
        "huge.avi": "4200×2400",
    }
    for name, cause in causes.items():
        with pytest.raises(CameraError, match=f"{name}: .*{cause}"):
            read_recordings(tmp_path / name)


def test_unreadable_file_among_others_raises_only_after_the_rest(tmp_path, road_clip):
    (tmp_path / "notes.mp4").write_text("not a video")
    warnings = []
    with RecordingReader([tmp_path / "notes.mp4", road_clip], on_warning=warnings.append) as reader:
        assert reader.read_frame(FrameRequest(60)).recording == str(road_clip)
        with pytest.raises(CameraError, match="1 of 2 video files"):
            reader.read_frame(FrameRequest(60))
    assert "notes.mp4" in warnings[0]


def test_several_files_keep_their_creation_times_and_mark_unrelated_ones(tmp_path, road_clip):
    clock_times = ["12:00:00", "12:00:10", "15:00:00"]
    clips = [copy_with_creation_time(road_clip, tmp_path / f"{time}.mp4", time) for time in clock_times]
    frames, _ = read_recordings(*clips, request=FrameRequest(5))
    assert [frame.position_s for frame in frames] == [0, 5] * 3
    assert [frame.time_s for frame in frames] == pytest.approx([0, 5, 10, 15, 20, 25])
    assert [frame.unix_s - NOON_UNIX_S for frame in frames] == [0, 5, 10, 15, 10800, 10805]
    assert [frame.outage_s for frame in frames] == [0, 0, 0, 0, float("inf"), 0]

    frames, _ = read_recordings(*clips, request=FrameRequest(5), start_unix_s=1000)
    assert [frame.unix_s for frame in frames] == [1000, 1005, 1010, 1015, 11800, 11805]


def test_file_without_creation_time_ends_at_its_modification_time(tmp_path, road_clip):
    clip = tmp_path / "undated.mp4"
    shutil.copy(road_clip, clip)
    os.utime(clip, (NOON_UNIX_S, NOON_UNIX_S))
    assert read_recordings(clip, request=FrameRequest(60))[0][0].unix_s == NOON_UNIX_S - 10
    frames, _ = read_recordings(clip, clip, request=FrameRequest(60), start_unix_s=1000)
    assert [frame.unix_s for frame in frames] == pytest.approx([1000, 1010])


@pytest.mark.parametrize("suffix", ["h264", "ts"])
def test_concatenated_streams_of_two_sizes_give_every_frame_with_increasing_times(tmp_path, suffix):
    small = encode_h264(tmp_path / f"small.{suffix}", render_empty_road(duration_s=1), 10)
    large = encode_h264(tmp_path / f"large.{suffix}", [PHOTO] * 10, 10)
    joined = tmp_path / f"joined.{suffix}"
    joined.write_bytes(small.read_bytes() + large.read_bytes())
    frames, _ = read_recordings(joined)
    assert [frame.position_s for frame in frames] == pytest.approx(
        [index / 10 for index in range(20)], abs=0.01
    )
    assert_shows_photo(frames[-1])


def test_realtime_reader_paces_frames_and_skips_those_already_past(road_clip):
    with RecordingReader([road_clip], is_realtime=True) as reader:
        reader.read_frame(EVERY_FRAME)
        frame = reader.read_frame(FrameRequest(0.3))
        assert time.monotonic() >= reader.get_monotonic_time(frame)
        time.sleep(0.6)
        assert reader.read_frame(EVERY_FRAME).position_s >= frame.position_s + 0.3


def test_recording_reader_with_start_position_begins_at_preceding_key_frame(tmp_path):
    path = encode_h264(tmp_path / "road.mp4", render_empty_road(duration_s=6), 10, "-g", "20")
    with RecordingReader([path], start_position_s=4.5) as reader:
        positions_s = [frame.position_s for frame in iter(lambda: reader.read_frame(EVERY_FRAME), None)]
    assert positions_s == pytest.approx(np.arange(40, 60) / 10)
