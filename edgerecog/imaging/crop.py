"""The rectified image of a vehicle and its validity mask."""

from dataclasses import dataclass

import cv2

from edgerecog.arrays import BgrImage, UInt8Array


@dataclass(frozen=True, eq=False)
class Crop:
    """A vehicle at the canonical position and scale.

    `mask` has the height and width of `image`. It is 0 on the plate and outside the source image, and 255
    elsewhere.
    """

    image: BgrImage
    mask: UInt8Array

    @property
    def valid_fraction(self) -> float:
        """The fraction of pixels whose mask is nonzero."""
        return cv2.countNonZero(self.mask) / self.mask.size
