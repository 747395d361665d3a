"""Detects motion in H.264 and H.265 packets without decoding their reference frames.

A predicted frame that is decoded on its own is reconstructed over mid-gray references. The result is the
encoder's residual: gray wherever the scene was static, and not gray where something new appeared. For H.264,
FFmpeg also exports the motion vectors. Unlike the size of the packet, both work at a constant bit rate, and
can be limited to the lane.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import av
import numpy as np
from av.sidedata.motionvectors import MotionVectors
from numpy.typing import NDArray

from edgerecog.arrays import Float32Array
from edgerecog.capture.conversion import ImageConverter
from edgerecog.capture.frame import Region
from edgerecog.capture.stream import Packet, StreamInfo

SUPPORTED_PIXEL_FORMATS = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p")
DECODER_OPTIONS = {"flags": "+output_corrupt", "flags2": "+showall+export_mvs", "skip_loop_filter": "nokey"}

GRID_COLUMNS = 48
GRID_ROWS = 27
SAMPLES_PER_CELL_SIDE = 4
MID_GRAY = 128

MIN_DISPLACEMENT_FRACTION = 1 / 1200  # A cell's mean motion vector that marks it active, in image widths.
MIN_DISPLACEMENT_PX = 0.8  # In a small image, encoders choose sub-pixel vectors just to smooth noise.
NOISE_FLOOR_WEIGHT = 1.5
MAX_NOISE_FLOOR_LEVELS = 8.0  # A higher median residual is a scene cut, not noise.
MIN_DIFFERENCE_LEVELS = 14.0  # The change in a cell's mean, between two frames, that marks it active.

MIN_CELLS_FOR_CHANGE = 12  # Enough in one frame. The digits of a burnt-in clock cover fewer.
MAX_PROBES_PER_WINDOW = 3


class MotionThresholds(NamedTuple):
    min_residual_levels: float
    """A cell's mean absolute residual, above the noise floor, that marks it active."""
    min_cells_to_suspect: int
    """Active cells that count as motion if a second frame has `min_cells_to_confirm`."""
    min_cells_to_confirm: int


# FFmpeg exports no motion vectors for H.265, so its residual has to be judged more strictly.
THRESHOLDS_BY_CODEC = {"h264": MotionThresholds(6.0, 6, 4), "hevc": MotionThresholds(4.0, 3, 2)}


class ActivityProbe:
    """Decodes single packets with a decoder of its own, which keeps no reference frames."""

    def __init__(self, info: StreamInfo, converter: ImageConverter) -> None:
        self._decoder = info.create_decoder(DECODER_OPTIONS)
        self._converter = converter
        self._codec_name = info.codec_name
        self._thresholds = THRESHOLDS_BY_CODEC[info.codec_name]
        self._key_packet: Packet | None = None

    def load_parameter_sets(self, key_packet: Packet) -> None:
        """Read the in-band SPS and PPS of `key_packet`, which may differ from the stream's first."""
        if key_packet is not self._key_packet:
            self._decoder.skip_frame = "ALL"
            self.decode_packet(key_packet)
            self._decoder.skip_frame = "DEFAULT"

    def decode_packet(self, packet: Packet) -> av.VideoFrame | None:
        """Decode `packet` on its own. Return None if it is damaged or gives no usable frame."""
        if packet.is_keyframe:
            self._key_packet = packet
        try:
            frames = self._decoder.decode(packet) + self._decoder.decode(None)
        except av.FFmpegError:
            return None
        finally:
            self._decoder.flush_buffers()
        if not frames or frames[0].decode_error_flags or not is_supported_frame(frames[0]):
            return None
        return frames[0]

    def has_motion(self, packets: Sequence[Packet], region: Region) -> bool:
        """Return whether the predicted frames in `packets` may show motion in `region`.

        The largest packets are probed, since a change that lasts for one frame is coded in one packet.
        The result is True if none can be decoded.
        """
        needs_confirmation = False
        for packet in sorted(packets, key=lambda packet: -packet.size)[:MAX_PROBES_PER_WINDOW]:
            residual = self.decode_packet(packet)
            cell_count = None if residual is None else self._count_active_cells(residual, region)
            if cell_count is None:
                continue
            if needs_confirmation:
                return cell_count >= self._thresholds.min_cells_to_confirm
            if not self._thresholds.min_cells_to_suspect <= cell_count < MIN_CELLS_FOR_CHANGE:
                return cell_count >= MIN_CELLS_FOR_CHANGE
            needs_confirmation = True
        return True

    def has_changed(self, frame: av.VideoFrame, reference: av.VideoFrame, region: Region) -> bool:
        """Return whether two fully decoded frames differ in `region`."""
        difference = self._sample_luma(frame, region) - self._sample_luma(reference, region)
        is_active = np.abs(_average_cells(difference)) > MIN_DIFFERENCE_LEVELS
        return int(np.count_nonzero(is_active)) >= MIN_CELLS_FOR_CHANGE

    def _count_active_cells(self, residual: av.VideoFrame, region: Region) -> int | None:
        """Return how many cells of `region` are active, or None if the decoder skipped the slices."""
        levels = _average_cells(np.abs(self._sample_luma(residual, region) - MID_GRAY))
        noise_floor = min(float(np.sort(levels, axis=None)[levels.size // 2]), MAX_NOISE_FLOOR_LEVELS)
        is_active = levels > self._thresholds.min_residual_levels + NOISE_FLOOR_WEIGHT * noise_floor
        if self._codec_name == "h264":
            vectors = residual.side_data.get("MOTION_VECTORS")
            if isinstance(vectors, MotionVectors):
                displacements = self._converter.orient_plane(_average_vectors(vectors, residual))
                min_displacement_px = max(MIN_DISPLACEMENT_FRACTION * residual.width, MIN_DISPLACEMENT_PX)
                is_active |= _sample_region(displacements, region, 1) > min_displacement_px
            elif not levels.any():  # FFmpeg makes no gray reference when frame_num has wrapped to zero.
                return None
        return int(np.count_nonzero(is_active))

    def _sample_luma(self, frame: av.VideoFrame, region: Region) -> Float32Array:
        plane = frame.planes[0]
        luma = np.asarray(memoryview(plane)).reshape(-1, plane.line_size)[: frame.height, : frame.width]
        return _sample_region(self._converter.orient_plane(luma), region, SAMPLES_PER_CELL_SIDE)


def is_supported_frame(frame: av.VideoFrame) -> bool:
    """Return whether the frame's first plane is 8-bit luma."""
    return frame.format.name in SUPPORTED_PIXEL_FORMATS


def _average_cells(samples: Float32Array) -> Float32Array:
    side = SAMPLES_PER_CELL_SIDE
    return samples.reshape(GRID_ROWS, side, -1).sum(axis=1).reshape(GRID_ROWS, -1, side).sum(axis=2) / side**2


def _sample_region(plane: NDArray[Any], region: Region, samples_per_cell_side: int) -> Float32Array:
    x0, y0, x1, y1 = region
    rows = _compute_sample_indices(y0, y1, GRID_ROWS * samples_per_cell_side, plane.shape[0])
    columns = _compute_sample_indices(x0, x1, GRID_COLUMNS * samples_per_cell_side, plane.shape[1])
    return plane[rows].take(columns, axis=1).astype(np.float32)


@functools.lru_cache(maxsize=16)
def _compute_sample_indices(start: float, stop: float, count: int, size: int) -> NDArray[np.intp]:
    fractions = start + (stop - start) * (np.arange(count) + 0.5) / count
    return np.clip(fractions * size, 0, size - 1).astype(np.intp)


def _average_vectors(vectors: MotionVectors, frame: av.VideoFrame) -> Float32Array:
    """Return the length of each cell's area-weighted mean motion vector, in pixels."""
    blocks = vectors.to_ndarray()
    blocks = blocks[(blocks["motion_x"] | blocks["motion_y"]) != 0]
    rows = np.minimum(blocks["dst_y"].astype(np.intp) * GRID_ROWS // frame.height, GRID_ROWS - 1)
    columns = np.minimum(blocks["dst_x"].astype(np.intp) * GRID_COLUMNS // frame.width, GRID_COLUMNS - 1)
    cell_indices = rows * GRID_COLUMNS + columns
    cell_count = GRID_ROWS * GRID_COLUMNS

    # Forward and backward vectors of a B-frame point in opposite directions, and must not cancel.
    weights = (
        blocks["w"].astype(np.float64) * blocks["h"] * np.sign(blocks["source"]) / blocks["motion_scale"]
    )
    sum_x = np.bincount(cell_indices, weights * blocks["motion_x"], cell_count)
    sum_y = np.bincount(cell_indices, weights * blocks["motion_y"], cell_count)
    cell_area_px = frame.width * frame.height / cell_count
    lengths = np.hypot(sum_x, sum_y) / cell_area_px
    return lengths.reshape(GRID_ROWS, GRID_COLUMNS).astype(np.float32)
