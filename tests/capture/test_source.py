from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgerecog.capture.source import parse_aspect_ratio, parse_fingerprint, parse_source
from edgerecog.errors import SettingsError


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(codec="utf-8"), min_size=1))
def test_parse_source_any_password_reaches_the_address_but_not_the_name(password):
    source = parse_source("rtsp://viewer@camera.local:554/live?x=1", password)
    address = urlsplit(source.address)
    assert (unquote(address.password), address.hostname, address.path) == (password, "camera.local", "/live")
    assert source.name == "rtsp://camera.local:554"


@pytest.mark.parametrize("setting", ["s3%40c%2Fr%25t", "s3@c/r%t"])
def test_parse_source_password_in_url_is_accepted_encoded_or_not(setting):
    source = parse_source(f" RTSP://viewer:{setting}@camera.local/live\n")
    assert source.address == "rtsp://viewer:s3%40c%2Fr%25t@camera.local/live"
    assert "s3" not in repr(source)


def test_parse_source_password_in_path_is_not_shown():
    assert "hunter2" not in repr(parse_source("http://camera.local/video.cgi?user=a&pwd=hunter2"))


@pytest.mark.parametrize("setting", ["rtsp:/a:hunter2@cam/1", "rstp://a:hunter2@cam/1", "rtsp://a:hunter2/1"])
def test_parse_source_mistyped_url_is_refused_without_its_password(setting):
    with pytest.raises(SettingsError) as failure:
        parse_source(setting)
    assert "hunter2" not in str(failure.value)


def test_parse_source_password_without_a_user_says_where_the_user_goes():
    with pytest.raises(SettingsError, match="rtsp://USER@cam"):
        parse_source("rtsp://cam/1", "secret")


@pytest.mark.parametrize(
    ("setting", "kind", "address"),
    [
        ("2", "v4l2", "/dev/video2"),
        ("/dev/v4l/by-id/usb-absent", "v4l2", "/dev/v4l/by-id/usb-absent"),
        ("rpicam", "rpicam", "0"),
        ("rpicam:1", "rpicam", "1"),
    ],
)
def test_parse_source_absent_device_is_accepted(setting, kind, address):
    source = parse_source(setting)
    assert (source.kind, source.address) == (kind, address)


def test_parse_source_missing_video_file_is_named():
    with pytest.raises(SettingsError, match=r"gone\.mp4: no such video file"):
        parse_source("gone.mp4")


def test_parse_source_directory_lists_its_videos_in_natural_order(tmp_path):
    expected = [tmp_path / name for name in ("a/clip9.mp4", "a/clip10.MKV", "b/clip1.ts")]
    for path in [
        *expected,
        tmp_path / "a/._clip9.mp4",
        tmp_path / "a/notes.txt",
        tmp_path / ".trash/old.mp4",
    ]:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    assert list(parse_source(str(tmp_path)).paths) == expected
    assert list(parse_source([str(expected[2]), str(tmp_path / "a")]).paths) == [expected[2], *expected[:2]]


def test_parse_source_empty_directory_or_several_cameras_is_refused(tmp_path):
    with pytest.raises(SettingsError, match="no video files"):
        parse_source(str(tmp_path))
    with pytest.raises(SettingsError, match="one daemon per camera"):
        parse_source(["rtsp://north/1", "rtsp://south/1"])


@pytest.mark.parametrize("text", ["16:9", " 16 / 9", "1920x1080", "1.778"])
def test_parse_aspect_ratio_usual_spellings_agree(text):
    assert parse_aspect_ratio(text) == pytest.approx(16 / 9, rel=1e-3)


@pytest.mark.parametrize("text", ["wide", "16:0", "169", ""])
def test_parse_aspect_ratio_invalid_text_is_refused(text):
    with pytest.raises(SettingsError, match="aspect_ratio"):
        parse_aspect_ratio(text)


def test_parse_fingerprint_accepts_openssl_output_and_refuses_sha1():
    digest = bytes(range(200, 232))
    assert parse_fingerprint(f"sha256 Fingerprint={digest.hex(':').upper()}") == digest
    assert parse_fingerprint(digest.hex()) == digest
    with pytest.raises(SettingsError, match="SHA-256"):
        parse_fingerprint(digest[:20].hex())
