"""Tests of photo decoding across formats and encodings, and of finding photo files."""

import io
import struct
import unicodedata
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from edgerecog import synthetic
from edgerecog.errors import PhotoError
from edgerecog.imaging.photo_files import find_labeled_photos, find_photos
from edgerecog.imaging.photos import FORMATS, MIN_REDUCED_PIXELS, read_photo

pillow_heif.register_heif_opener()

CLEAN = cv2.resize(synthetic.render_photo(1, 0), (160, 120), interpolation=cv2.INTER_AREA)
RGB = Image.fromarray(CLEAN[..., ::-1])
GRAY = np.asarray(RGB.convert("L"))
# How a camera that writes each EXIF orientation has stored the upright scene.
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def encode_image(image, image_format, **options):
    image.save(stream := io.BytesIO(), image_format, **options)
    return stream.getvalue()


def encode_with_orientation(image, image_format, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encode_image(
        image.transpose(TRANSPOSE_BY_ORIENTATION[orientation]), image_format, exif=exif.tobytes(), quality=95
    )


def assert_decodes_to(data, expected, tolerance=0.0):
    photo = read_photo(io.BytesIO(data))
    assert photo.size == (160, 120)
    assert (photo.picture.shape, photo.picture.dtype) == (CLEAN.shape, np.uint8)
    assert np.abs(photo.picture.astype(int) - expected).mean() <= tolerance


@pytest.mark.parametrize("image_format", FORMATS)
def test_read_photo_each_format_returns_source_pixels(image_format):
    assert_decodes_to(
        encode_image(RGB, image_format, quality=95), CLEAN, 0 if image_format in ("PNG", "BMP") else 3
    )


@pytest.mark.parametrize("orientation", TRANSPOSE_BY_ORIENTATION)
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF"])
def test_read_photo_exif_orientation_returns_upright_image(image_format, orientation):
    assert_decodes_to(encode_with_orientation(RGB, image_format, orientation), CLEAN, 3)


@pytest.mark.parametrize(
    ("mode", "image_format", "options"),
    [
        ("CMYK", "JPEG", {"quality": 95}),
        ("CMYK", "TIFF", {}),
        ("RGB", "JPEG", {"quality": 95, "progressive": True}),
        ("RGB", "MPO", {"quality": 95, "save_all": True, "append_images": [Image.new("RGB", (40, 30))]}),
        ("RGB", "JPEG", {"quality": 95, "exif": b"Exif\0\0not what it claims"}),
        ("RGB", "PNG", {"exif": b"Exif\0\0not what it claims"}),
        ("RGBA", "PNG", {}),
        ("RGBA", "WEBP", {"lossless": True}),
    ],
)
def test_read_photo_color_encoding_variants_return_source_pixels(mode, image_format, options):
    assert_decodes_to(encode_image(RGB.convert(mode), image_format, **options), CLEAN, 3)


def test_read_photo_16_bit_color_returns_source_pixels():
    assert_decodes_to(cv2.imencode(".png", CLEAN.astype(np.uint16) * 257)[1].tobytes(), CLEAN)


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
@pytest.mark.parametrize(
    ("dtype", "gain"), [(np.uint8, 1), (np.uint16, 257), (np.uint16, 16), (np.uint16, 4)]
)
def test_read_photo_gray_at_any_bit_depth_returns_source_levels(image_format, dtype, gain):
    assert_decodes_to(encode_image(Image.fromarray(GRAY.astype(dtype) * gain), image_format), GRAY[..., None])


def test_read_photo_16_bit_gray_with_orientation_returns_upright_image():
    assert_decodes_to(
        encode_with_orientation(Image.fromarray(GRAY.astype(np.uint16) * 257), "PNG", 6), GRAY[..., None]
    )


def test_read_photo_transparent_pixels_become_white():
    alpha, expected = np.full(GRAY.shape, 255, np.uint8), CLEAN.copy()
    alpha[:40], expected[:40] = 0, 255
    assert_decodes_to(encode_image(Image.fromarray(np.dstack([CLEAN[..., ::-1], alpha])), "PNG"), expected)


@pytest.mark.parametrize(("image_format", "size"), [("JPEG", (8000, 6000)), ("WEBP", (3200, 2400))])
def test_read_photo_large_file_is_reduced_and_maps_boxes_back(image_format, size):
    large = RGB.resize(size, Image.Resampling.NEAREST)
    photo = read_photo(io.BytesIO(encode_with_orientation(large, image_format, 6)))
    height, width = photo.picture.shape[:2]
    assert MIN_REDUCED_PIXELS <= width * height < 4 * MIN_REDUCED_PIXELS
    assert photo.in_file((width // 2, height // 4, width, height)) == (size[0] / 2, size[1] / 4, *size)
    assert cv2.absdiff(cv2.resize(photo.picture, RGB.size, interpolation=cv2.INTER_AREA), CLEAN).mean() < 3


def test_read_photo_header_over_pixel_limit_raises():
    data = bytearray(encode_image(RGB, "PNG"))
    data[16:24] = struct.pack(">II", 20_000, 15_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(PhotoError, match="20000×15000 is over the limit of 210 megapixels"):
        read_photo(io.BytesIO(data))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "not a photo"),
        (b"<html>Not found</html>", "not a photo"),
        (encode_image(RGB, "JPEG")[:2000], "truncated"),
    ],
    ids=["missing", "empty", "text", "truncated"],
)
def test_read_photo_unreadable_file_error_names_path_and_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "car.jpg").write_bytes(content)
    with pytest.raises(PhotoError, match=rf"car\.jpg: .*{cause}"):
        read_photo(tmp_path / "car.jpg")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("image_format", FORMATS)
def test_read_photo_corrupted_file_returns_image_or_one_line_error(image_format):
    intact = (
        encode_with_orientation(RGB.resize((32, 24)), image_format, 6)
        if image_format != "TIFF"
        else encode_image(RGB.resize((32, 24)), image_format)
    )

    @given(st.dictionaries(st.integers(0, 400), st.integers(0, 255), max_size=4), st.integers(0, 400))
    def check_damaged_file(changes, truncated_bytes):
        data = bytes(
            changes.get(offset, byte) for offset, byte in enumerate(intact[: len(intact) - truncated_bytes])
        )
        try:
            image = read_photo(io.BytesIO(data), "car", max_megapixels=1).picture
        except PhotoError as error:
            assert str(error).startswith("car: ") and "\n" not in str(error)
        else:
            assert (image.dtype, image.shape[2]) == (np.uint8, 3)

    check_damaged_file()


def create_empty_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def test_find_labeled_photos_ignores_system_files(tmp_path, caplog):
    create_empty_files(
        tmp_path, "Škoda Fabia/A.JPG", unicodedata.normalize("NFD", "Škoda Fabia/b.heic"), "Golf /day 1/c.png"
    )
    create_empty_files(
        tmp_path, ".DS_Store", "__MACOSX/Golf/._c.png", "System Volume Information/a", "$RECYCLE.BIN/a.jpg"
    )
    create_empty_files(
        tmp_path / "Golf ", "Thumbs.db", "desktop.ini", "._c.png", "c.AAE", "c.png:Zone.Identifier", "Icon\r"
    )
    create_empty_files(tmp_path, "stray.jpg")
    found = {
        label: sorted(file.name for file in files) for label, files in find_labeled_photos(tmp_path).items()
    }
    assert found == {"Golf": ["c.png"], "Škoda Fabia": ["A.JPG", "b.heic"]}
    assert caplog.messages == [f"skipped {tmp_path}/stray.jpg: not in a label's subdirectory"]


def test_find_photos_symlink_cycle_lists_each_file_once(tmp_path):
    create_empty_files(tmp_path, "a/1.jpg", "b/2.jpg")
    for link, target in {"a/b": "b", "b/a": "a", "a/up": "."}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert [file.name for file in find_photos(tmp_path / "a")] == ["1.jpg", "2.jpg"]


def test_find_labeled_photos_without_subdirectories_raises_with_remedy(tmp_path):
    create_empty_files(tmp_path, "1.jpg")
    with pytest.raises(PhotoError, match="in a directory named for it"):
        find_labeled_photos(tmp_path)
