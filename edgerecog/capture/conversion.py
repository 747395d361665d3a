"""Converts decoded frames to upright BGR images with square pixels."""

import math
from typing import Any

import av
import av.filter
import numpy as np
from numpy.typing import NDArray

from edgerecog.arrays import BgrImage
from edgerecog.capture.frame import MAX_PIXELS
from edgerecog.capture.source import Geometry
from edgerecog.capture.stream import TIME_BASE, StreamInfo, require_supported_size

QUARTER_TURN = np.array([[0, -1], [1, 0]])  # Clockwise, with y pointing down.
MIN_ASPECT_ERROR = 0.01  # A smaller error is not worth the blur of resampling.


class ImageConverter:
    """Applies the stream's metadata and the user's `Geometry`. The frame size may change at any time."""

    def __init__(self, info: StreamInfo, geometry: Geometry) -> None:
        matrix = np.linalg.matrix_power(QUARTER_TURN, geometry.rotation_deg // 90 % 4) @ info.display_matrix
        self._is_transposed = bool(matrix[0, 1])
        self._x_step = int(matrix[0].sum())
        self._y_step = int(matrix[1].sum())
        self._pixel_aspect = info.pixel_aspect
        self._aspect_ratio = geometry.aspect_ratio
        self._graph = av.filter.Graph()
        self._graph_input: tuple[object, ...] = ()

    def convert_frame(self, frame: av.VideoFrame) -> BgrImage:
        """Return a new image, whose rows may be padded."""
        graph_input = (frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range)
        if graph_input != self._graph_input:
            self._graph = self._build_graph(frame)
            self._graph_input = graph_input
        self._graph.vpush(frame)
        return np.asarray(self._graph.vpull().to_ndarray(), np.uint8)

    def orient_plane(self, plane: NDArray[Any]) -> NDArray[Any]:
        """Return a view of a rows × columns array from the stream, rotated and mirrored like the images."""
        if self._is_transposed:
            plane = plane.T
        return plane[:: self._y_step, :: self._x_step]

    def _build_graph(self, frame: av.VideoFrame) -> av.filter.Graph:
        require_supported_size(frame.width, frame.height)
        width_px, height_px = self._compute_output_size(frame.width, frame.height)
        graph = av.filter.Graph()
        graph.threads = 1
        input_options = (
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base={TIME_BASE}"
            f":colorspace={frame.colorspace}:range={frame.color_range}"
        )
        nodes = [graph.add("buffer", input_options)]
        if self._is_transposed:
            nodes.append(graph.add("transpose", "cclock_flip"))
            width_px, height_px = height_px, width_px
        if self._x_step < 0:
            nodes.append(graph.add("hflip"))
        if self._y_step < 0:
            nodes.append(graph.add("vflip"))
        nodes.append(graph.add("scale", f"{width_px}:{height_px}:flags=bicubic"))
        nodes.append(graph.add("format", "bgr24"))
        nodes.append(graph.add("buffersink"))
        graph.link_nodes(*nodes).configure()
        return graph

    def _compute_output_size(self, width_px: int, height_px: int) -> tuple[int, int]:
        """Return the size with square pixels. The squeezed axis is stretched, so no detail is lost."""
        pixel_aspect = self._aspect_ratio * height_px / width_px if self._aspect_ratio else self._pixel_aspect
        if abs(pixel_aspect - 1) < MIN_ASPECT_ERROR:
            return width_px, height_px
        width = width_px * max(pixel_aspect, 1)
        height = height_px / min(pixel_aspect, 1)
        if width * height <= MAX_PIXELS * 0.99:  # The margin covers rounding up.
            return 2 * round(width / 2), 2 * round(height / 2)
        scale = math.sqrt(MAX_PIXELS * 0.99 / (width * height))
        return 2 * int(width * scale / 2), 2 * int(height * scale / 2)
