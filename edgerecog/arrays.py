"""Type aliases for the arrays and boxes that pass between the stages."""

from typing import Any

import numpy as np

# The kernel compiler reads the dtype from these aliases. `NDArray` is not used, because the position of its
# dtype argument differs between NumPy versions.
_AnyShape = tuple[Any, ...]

BgrImage = np.ndarray[_AnyShape, np.dtype[np.uint8]]
"""An image of shape (height, width, 3), in OpenCV's blue, green, red channel order."""

UInt8Array = np.ndarray[_AnyShape, np.dtype[np.uint8]]
Int8Array = np.ndarray[_AnyShape, np.dtype[np.int8]]
Int16Array = np.ndarray[_AnyShape, np.dtype[np.int16]]
Float32Array = np.ndarray[_AnyShape, np.dtype[np.float32]]
Int32Array = np.ndarray[_AnyShape, np.dtype[np.int32]]

Box = tuple[int, int, int, int]
"""An axis-aligned box (x0, y0, x1, y1) in pixels."""
