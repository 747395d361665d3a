"""Read an image's size and decoding cost from its header, without changing Pillow's global settings."""

import io
import struct
from dataclasses import dataclass
from typing import IO

from PIL import Image, UnidentifiedImageError

from edgerecog.memory import reserve_memory

JPEG_SIGNATURE = b"\xff\xd8\xff"
JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
JPEG_SEQUENTIAL_MARKERS = (0xC0, 0xC1, 0xC9)
JPEG_SCAN_MARKER = 0xDA
JPEG_STANDALONE_MARKERS = frozenset((0x00, 0x01, *range(0xD0, 0xDA)))
JPEG_COEFFICIENT_BYTES = 2

# Upper bounds of a decoder's peak memory for 8-bit color, with conversion and reduction, in bytes a pixel.
# Formats are tried in this order, since the HEIF plugin also accepts AVIF files and cannot decode them.
PEAK_BYTES_PER_PIXEL = {"PNG": 6, "WEBP": 17, "AVIF": 14, "HEIF": 10, "TIFF": 12, "BMP": 6, "GIF": 6}
CONVERSION_BYTES_PER_PIXEL = 7  # Added for transparency, more than 8 bits, and other color models.
FILE_COPY_COUNT = 2  # The WebP, HEIF and AVIF plugins read the whole file, and may copy it.


@dataclass(frozen=True)
class JpegHeader:
    """`coefficient_bytes` is the buffer that a multi-scan file needs at full size, at any output scale."""

    size: tuple[int, int]
    coefficient_bytes: int


def read_jpeg_header(stream: IO[bytes]) -> JpegHeader | None:
    """Return the header of a JPEG, or None for another format. Raises `ValueError` if it is damaged.

    Pillow's JPEG plugin is not used, because its pixel limit is global and below a phone's 200 megapixels.
    """
    stream.seek(0)
    if stream.read(len(JPEG_SIGNATURE)) != JPEG_SIGNATURE:
        return None
    stream.seek(2)
    try:
        marker, frame = _read_jpeg_segment(stream, JPEG_FRAME_MARKERS)
        _, scan = _read_jpeg_segment(stream, frozenset([JPEG_SCAN_MARKER]))
        height, width, component_count = struct.unpack_from(">HHB", frame, 1)
        if marker in JPEG_SEQUENTIAL_MARKERS and scan[0] == component_count:
            return JpegHeader((width, height), 0)
        block_counts = [(factors >> 4) * (factors & 0xF) for factors in frame[7::3]]
        sample_count = width * height * sum(block_counts) // max(block_counts)
    except (struct.error, IndexError, ValueError, ZeroDivisionError) as error:
        raise ValueError("image file is truncated or damaged") from error
    return JpegHeader((width, height), sample_count * JPEG_COEFFICIENT_BYTES)


def _read_jpeg_segment(stream: IO[bytes], markers: frozenset[int]) -> tuple[int, bytes]:
    """Return the marker and payload of the next segment in `markers`, skipping padding as libjpeg does."""
    previous = 0
    while True:
        marker = stream.read(1)[0]
        if previous != 0xFF or marker == 0xFF or marker in JPEG_STANDALONE_MARKERS:
            previous = marker
            continue
        (length,) = struct.unpack(">H", stream.read(2))
        payload = stream.read(max(length - 2, 0))
        if marker in markers:
            return marker, payload
        previous = 0


def open_image(stream: IO[bytes]) -> Image.Image:
    """Open any supported format but JPEG, without decoding it. Raises `UnidentifiedImageError`.

    The plugins are called directly: `Image.open` warns from 89 megapixels, and needs HEIF registered for the
    whole process.
    """
    import pillow_heif

    Image.init()
    plugins = {**Image.OPEN, "HEIF": (pillow_heif.HeifImageFile, pillow_heif.is_supported)}
    file_bytes = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    prefix = stream.read(16)
    for name in PEAK_BYTES_PER_PIXEL:
        factory, accept = plugins[name]
        if accept is None or accept(prefix) is not True:  # A string says that the codec is missing.
            continue
        stream.seek(0)
        try:
            with reserve_memory(FILE_COPY_COUNT * file_bytes):
                return factory(stream, "")
        except (SyntaxError, IndexError, TypeError, struct.error):  # How a plugin rejects a file.
            continue
    raise UnidentifiedImageError


def estimate_decoding_bytes(image: Image.Image) -> int:
    """Return an upper bound of the memory that decoding and reducing an opened `image` takes."""
    is_plain = image.mode in ("L", "RGB") and not image.has_transparency_data
    needs_conversion = not is_plain or image.info.get("bit_depth", 8) > 8
    bytes_per_pixel = PEAK_BYTES_PER_PIXEL[str(image.format)]
    if needs_conversion:
        bytes_per_pixel += CONVERSION_BYTES_PER_PIXEL
    return image.width * image.height * bytes_per_pixel
