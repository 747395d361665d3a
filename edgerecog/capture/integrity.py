"""Structural checks that find most damage in a packet without decoding it."""

import re

from edgerecog.capture.stream import Packet, StreamInfo

ZERO_RUN = bytes(256)  # Emulation prevention keeps this out of H.264 and H.265 slices.
JPEG_START_OF_SCAN = b"\xff\xda"
JPEG_END_OF_IMAGE = b"\xff\xd9"
JPEG_MARKER_IN_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
NAL_LENGTH_SIZE_OFFSETS = {"h264": 4, "hevc": 21}  # In the avcC and hvcC records.


def may_be_damaged(packet: Packet, info: StreamInfo) -> bool:
    """Return whether `packet` must be decoded even if its frame is not needed, to confirm damage."""
    if info.codec_name == "mjpeg":
        return not _is_plausible_jpeg(bytes(packet))
    offset = NAL_LENGTH_SIZE_OFFSETS.get(info.codec_name)
    if offset is None:
        return False
    data = bytes(packet)
    if ZERO_RUN in data.rstrip(b"\0"):
        return True
    extradata = info.extradata or b""
    is_length_prefixed = len(extradata) > offset and extradata[0] == 1
    return is_length_prefixed and not _has_valid_nal_lengths(data, (extradata[offset] & 3) + 1)


def _is_plausible_jpeg(data: bytes) -> bool:
    start = data.rfind(JPEG_START_OF_SCAN)
    end = data.rfind(JPEG_END_OF_IMAGE)
    if not data.startswith(b"\xff\xd8") or not 0 <= start < end:
        return False
    scan = data[start + len(JPEG_START_OF_SCAN) : end]
    return ZERO_RUN not in scan and not JPEG_MARKER_IN_SCAN.search(scan)


def _has_valid_nal_lengths(data: bytes, length_size: int) -> bool:
    offset = 0
    while offset < len(data):
        length = int.from_bytes(data[offset : offset + length_size])
        if not length:
            return False
        offset += length_size + length
    return offset == len(data)
