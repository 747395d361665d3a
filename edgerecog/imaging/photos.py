"""Decode photo files of any common format, orientation and bit depth to upright BGR images."""

import io
import math
import os
import struct
import threading
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, cast

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from edgerecog.arrays import BgrImage, Box
from edgerecog.errors import PhotoError
from edgerecog.imaging.image_headers import JpegHeader, estimate_decoding_bytes, open_image, read_jpeg_header
from edgerecog.memory import reserve_memory

FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF")
MAX_MEGAPIXELS = 210  # The largest phone sensors have 200.
MIN_REDUCED_PIXELS = 1600 * 1200  # A photo is reduced by an integer factor that leaves at least this many.
MIN_SERIALIZED_REDUCTION = 3  # Photos of 17 megapixels or more, JPEG aside, are decoded one at a time.
# Indexed by the number of times that the width and height are halved.
JPEG_REDUCTION_FLAGS = (
    cv2.IMREAD_COLOR,
    cv2.IMREAD_REDUCED_COLOR_2,
    cv2.IMREAD_REDUCED_COLOR_4,
    cv2.IMREAD_REDUCED_COLOR_8,
)
OUTPUT_BYTES_PER_PIXEL = 8  # Of the reduced image, with its rotated and converted copies.
# What Pillow raises for malformed EXIF data, which does not affect the pixels.
EXIF_ERRORS = (LookupError, SyntaxError, TypeError, ValueError, struct.error)

_large_photo_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class Photo:
    """A decoded photo.

    `picture` is the upright BGR image, which is reduced if the file is large. `size` is the file's upright
    (width, height) in pixels.
    """

    picture: BgrImage
    size: tuple[int, int]

    def in_file(self, box: Box | None) -> Box | None:
        """Convert `box` from the pixels of `picture` to those of the file."""
        if box is None:
            return None
        scale_x = self.size[0] / self.picture.shape[1]
        scale_y = self.size[1] / self.picture.shape[0]
        x0, y0, x1, y1 = box
        return round(x0 * scale_x), round(y0 * scale_y), round(x1 * scale_x), round(y1 * scale_y)


@cache
def _prepare_allocator() -> None:
    """Allocate and free one large block, which raises glibc's threshold for allocating with mmap.

    Later images then reuse heap memory. Page faults on new mappings would double the time to read a photo.
    """
    np.empty(OUTPUT_BYTES_PER_PIXEL * MIN_REDUCED_PIXELS, np.uint8)


def read_photo(
    file: str | Path | IO[bytes], name: object = None, max_megapixels: int = MAX_MEGAPIXELS
) -> Photo:
    """Read a photo from a path or a binary stream.

    Raises `PhotoError` if the file is unreadable, has more than `max_megapixels`, or needs more memory than
    is available. The message starts with `name`, which defaults to the path.
    """
    _prepare_allocator()
    name = name or (file if isinstance(file, str | Path) else getattr(file, "name", "photo"))
    try:
        if isinstance(file, str | os.PathLike):
            with Path(file).open("rb") as stream:
                return _decode_photo(stream, max_megapixels)
        return _decode_photo(file, max_megapixels)
    except MemoryError as error:
        cause = str(error) or "ran out of memory"
        raise PhotoError(
            f"{name}: decoding {cause}; reduce the photo, or save it as a baseline JPEG"
        ) from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise PhotoError(
            f"{name}: too many pixels for this format; reduce the photo, or save it as a JPEG"
        ) from error
    except UnidentifiedImageError:
        raise PhotoError(f"{name}: not a photo in a known format ({', '.join(FORMATS)})") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, cv2.error) as error:
        cause = str(getattr(error, "strerror", None) or error)
        raise PhotoError(f"{name}: {' '.join(cause.split())}") from error


def _decode_photo(stream: IO[bytes], max_megapixels: int) -> Photo:
    """Decode `stream` if it is within `max_megapixels` and the available memory."""
    if not stream.seekable():
        stream = io.BytesIO(stream.read())
    header = read_jpeg_header(stream) or open_image(stream)
    width, height = header.size
    if width * height > max_megapixels * 1e6:
        raise ValueError(f"{width}×{height} is over the limit of {max_megapixels} megapixels")
    image = _decode_jpeg(stream, header) if isinstance(header, JpegHeader) else _decode_with_pillow(header)
    is_transposed = (image.shape[1] > image.shape[0]) != (width > height)
    return Photo(image, (height, width) if is_transposed else (width, height))


def _compute_max_reduction(size: tuple[int, int]) -> float:
    """Return the largest factor, at least 1, by which `size` can shrink and keep `MIN_REDUCED_PIXELS`."""
    return max(1.0, math.sqrt(math.prod(size) / MIN_REDUCED_PIXELS))


def _decode_jpeg(stream: IO[bytes], header: JpegHeader) -> BgrImage:
    """Decode, reduce, orient and convert a JPEG in one OpenCV call, which is faster than Pillow."""
    halving_count = min(int(math.log2(_compute_max_reduction(header.size))), len(JPEG_REDUCTION_FLAGS) - 1)
    output_bytes = math.prod(header.size) // 4**halving_count * OUTPUT_BYTES_PER_PIXEL
    file_bytes = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    with reserve_memory(file_bytes + header.coefficient_bytes + output_bytes):
        image = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), JPEG_REDUCTION_FLAGS[halving_count])
    if image is None:
        raise ValueError("image file is truncated or damaged")
    return cast(BgrImage, image)


def _decode_with_pillow(image: Image.Image) -> BgrImage:
    """Decode an opened `image` at full size, which may take hundreds of MB, then reduce and orient it."""
    reduction = int(_compute_max_reduction(image.size))
    output_bytes = math.prod(image.size) // reduction**2 * OUTPUT_BYTES_PER_PIXEL
    with (
        _large_photo_lock if reduction >= MIN_SERIALIZED_REDUCTION else nullcontext(),
        reserve_memory(estimate_decoding_bytes(image) + output_bytes),
    ):
        reduced = _load_as_8_bit(image)
        if reduction > 1:
            reduced = reduced.reduce(reduction)
        with suppress(*EXIF_ERRORS):
            ImageOps.exif_transpose(reduced, in_place=True)
        bgr_image = _convert_to_bgr(reduced)
        # Free the full-size pixels within the reservation, or a waiting thread would be refused.
        # The base class's method leaves the caller's stream open.
        Image.Image.close(image)
    return bgr_image


def _load_as_8_bit(image: Image.Image) -> Image.Image:
    """Decode `image`, and return it in mode L, RGB or RGBA."""
    image.load()
    if image.mode.startswith("I"):
        # Pillow's conversion clips 16-bit levels. The shift follows the maximum, because 10-bit and 12-bit
        # sensors leave the high bits unused.
        levels = np.asarray(image)
        shift_bits = max(int(levels.max()).bit_length() - 8, 0)
        metadata = {key: value for key, value in image.info.items() if key != "transparency"}
        image = Image.fromarray((levels >> shift_bits).astype(np.uint8))
        image.info = metadata
    opaque_mode = "L" if image.mode == "L" else "RGB"
    mode = "RGBA" if image.has_transparency_data else opaque_mode
    return image if image.mode == mode else image.convert(mode)


def _convert_to_bgr(image: Image.Image) -> BgrImage:
    """Convert an L, RGB or RGBA `image` to BGR. Transparent pixels become white."""
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    code = cv2.COLOR_GRAY2BGR if image.mode == "L" else cv2.COLOR_RGB2BGR
    return cast(BgrImage, cv2.cvtColor(np.asarray(image), code))
