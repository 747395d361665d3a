"""A photo is read or refused within the available memory, and the host's Pillow settings are kept."""

import io
import struct
import subprocess
import sys
import threading
import zlib

import pytest
from PIL import Image

from edgerecog import memory
from edgerecog.imaging.image_headers import read_jpeg_header
from edgerecog.imaging.photos import read_photo

READ_UNDER_LIMIT = """
import resource, sys
from concurrent.futures import ThreadPoolExecutor
from edgerecog import EdgerecogError, read_photo

def try_read_photo(path):
    try:
        return read_photo(path).size
    except EdgerecogError as error:
        return error

used_bytes = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + 450_000_000,) * 2)
print(*ThreadPoolExecutor(4).map(try_read_photo, sys.argv[1:]), sep="\\n")
"""
CHECK_GLOBAL_STATE = """
import sys
from PIL import Image
before = Image.MAX_IMAGE_PIXELS
from edgerecog import read_photo
read_photo(sys.argv[1])
assert Image.MAX_IMAGE_PIXELS == before and "HEIF" not in Image.OPEN
"""


def run_python(code, *arguments):
    result = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


def write_black_png(path, side_px):
    """Write a valid RGB file without holding its pixels."""
    compressor = zlib.compressobj(1)
    rows = b"".join(compressor.compress(bytes(1 + 3 * side_px)) for _ in range(side_px)) + compressor.flush()
    chunks = b"IHDR" + struct.pack(">IIBBBBB", side_px, side_px, 8, 2, 0, 0, 0), b"IDAT" + rows, b"IEND"
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def encode_jpeg(**options):
    Image.new("RGB", (64, 48)).save(stream := io.BytesIO(), "JPEG", **options)
    return stream


def test_read_photo_under_memory_limit_reads_what_fits_and_refuses_the_rest(tmp_path):
    huge_png = write_black_png(tmp_path / "huge.png", 14_000)
    large_png = write_black_png(tmp_path / "large.png", 5_500)
    Image.new("L", (16_000, 12_500)).save(tmp_path / "baseline.jpg")
    progressive = encode_jpeg(progressive=True).getvalue()
    (tmp_path / "progressive.jpg").write_bytes(
        progressive.replace(struct.pack(">BHH", 8, 48, 64), struct.pack(">BHH", 8, 12_500, 16_000))
    )
    paths = [huge_png, tmp_path / "progressive.jpg", tmp_path / "baseline.jpg", *[large_png] * 3]
    lines = run_python(READ_UNDER_LIMIT, *paths)
    assert all("decoding needs" in line and "baseline JPEG" in line for line in lines[:2])
    assert lines[2] == "(16000, 12500)"
    # Only one of these fits at a time, and RLIMIT_DATA still counts what another thread's arena has freed.
    assert "(5500, 5500)" in lines[3:]
    assert all(line == "(5500, 5500)" or "decoding needs" in line for line in lines[3:])


def test_read_photo_in_host_process_keeps_pillow_settings(tmp_path):
    run_python(CHECK_GLOBAL_STATE, write_black_png(tmp_path / "small.png", 8))


def test_read_photo_from_stream_leaves_it_open(tmp_path):
    with write_black_png(tmp_path / "small.png", 8).open("rb") as stream:
        assert read_photo(stream).size == (8, 8)
        assert not stream.closed


@pytest.mark.parametrize(
    ("options", "bytes_per_pixel"),
    [({}, 0), ({"progressive": True}, 3), ({"progressive": True, "subsampling": 0}, 6)],
)
def test_read_jpeg_header_by_scan_type_counts_coefficients(options, bytes_per_pixel):
    header = read_jpeg_header(encode_jpeg(**options))
    assert (header.size, header.coefficient_bytes) == ((64, 48), 64 * 48 * bytes_per_pixel)


@pytest.mark.parametrize(
    ("files", "expected_bytes"),
    [
        ({}, 1_024_000),
        (
            {
                "proc/self/cgroup": "0::/a/b",
                "sys/fs/cgroup/a/b/memory.max": "max",
                "sys/fs/cgroup/a/memory.max": "900",
                "sys/fs/cgroup/a/memory.current": "700",
                "sys/fs/cgroup/a/memory.stat": "anon 600\ninactive_file 60\nactive_file 40",
            },
            300,
        ),
        (
            {
                "proc/self/cgroup": "4:memory:/container\n1:cpu:/",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "900",
                "sys/fs/cgroup/memory/memory.usage_in_bytes": "700",
                "sys/fs/cgroup/memory/memory.stat": "total_inactive_file 50",
            },
            250,
        ),
    ],
    ids=["no cgroup", "version 2", "version 1"],
)
def test_get_available_bytes_with_limits_returns_least(tmp_path, files, expected_bytes):
    for name, text in {"proc/meminfo": "MemFree: 5 kB\nMemAvailable: 1000 kB", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.get_available_bytes(tmp_path) == expected_bytes


def test_reserve_memory_with_room_for_one_job_makes_second_wait(monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: memory.HEADROOM_BYTES + 150_000_000)
    has_entered = threading.Event()

    def reserve():
        with memory.reserve_memory(100_000_000):
            has_entered.set()

    with memory.reserve_memory(100_000_000):
        threading.Thread(target=reserve).start()
        assert not has_entered.wait(0.1)
    assert has_entered.wait(10)
