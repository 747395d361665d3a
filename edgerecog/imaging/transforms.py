"""Resize and warp images without aliasing, at a cost that depends on the output rather than the source."""

from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from edgerecog.arrays import BgrImage

Affine = NDArray[np.float64]
"""A (2, 3) matrix from view (output) to source coordinates. A pixel's center is at its index plus 0.5."""

# Bilinear sampling aliases visibly when adjacent output pixels are more source pixels apart than this.
MAX_SAMPLING_STEP_PX = 1.7


def downsample_2x(image: BgrImage) -> BgrImage:
    """Average each 2×2 block of `image`. An odd last row or column is dropped."""
    height = image.shape[0] // 2
    width = image.shape[1] // 2
    even_region = image[: 2 * height, : 2 * width]
    return cast(BgrImage, cv2.resize(even_region, (width, height), interpolation=cv2.INTER_AREA))


def resize_image(image: BgrImage, size: tuple[int, int]) -> BgrImage:
    """Resize a BGR or gray `image` to `size` (width, height)."""
    width, height = size
    while image.shape[1] > MAX_SAMPLING_STEP_PX * width and image.shape[0] > MAX_SAMPLING_STEP_PX * height:
        image = downsample_2x(image)
    return cast(BgrImage, cv2.resize(image, size))


def warp_affine(image: BgrImage, affine: Affine, size: tuple[int, int]) -> BgrImage:
    """Sample a view of `size` (width, height) from a BGR or gray `image`, replicating its border.

    Only the region that the view covers is read. It is halved until bilinear sampling does not alias.
    """
    (a, b, offset_x), (c, d, offset_y) = affine.tolist()
    corner_xs = [offset_x + a * u + b * v for u in (0, size[0]) for v in (0, size[1])]
    corner_ys = [offset_y + c * u + d * v for u in (0, size[0]) for v in (0, size[1])]
    step_px = abs(a * d - b * c) ** 0.5
    margin_px = 2 * step_px + 2
    height, width = image.shape[:2]
    x0 = int(min(max(min(corner_xs) - margin_px, 0), width - 1))
    y0 = int(min(max(min(corner_ys) - margin_px, 0), height - 1))
    x1 = max(int(max(corner_xs) + margin_px), x0 + 1)
    y1 = max(int(max(corner_ys) + margin_px), y0 + 1)
    region = image[y0:y1, x0:x1]

    scale = 1.0
    while step_px * scale > MAX_SAMPLING_STEP_PX and min(region.shape[:2]) > 1:
        region = downsample_2x(region)
        scale /= 2

    # OpenCV maps pixel indices, so the half-pixel offset is added in the view and removed in the region.
    x = (offset_x - x0 + (a + b) / 2) * scale - 0.5
    y = (offset_y - y0 + (c + d) / 2) * scale - 0.5
    matrix = np.array([[a * scale, b * scale, x], [c * scale, d * scale, y]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cast(BgrImage, cv2.warpAffine(region, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE))


def build_affine(
    center: NDArray[np.floating], axes: NDArray[np.floating], view_point: tuple[float, float]
) -> Affine:
    """Return the transform that maps `view_point` to `center`, an (x, y) point of the source.

    The rows of `axes`, of shape (2, 2), are the source displacements of one view pixel in x and in y.
    """
    x, y = center.tolist()
    (a, c), (b, d) = axes.tolist()
    u, v = view_point
    return np.array([[a, b, x - a * u - b * v], [c, d, y - c * u - d * v]])


def transform_to_view(points: NDArray[np.floating], affine: Affine) -> NDArray[np.float64]:
    """Map source `points` of shape (n, 2) to view coordinates."""
    (a, b, offset_x), (c, d, offset_y) = cv2.invertAffineTransform(affine).tolist()
    return np.array([(a * x + b * y + offset_x, c * x + d * y + offset_y) for x, y in points.tolist()])
