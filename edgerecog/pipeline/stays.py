"""The record of the vehicles in the lane, which keeps a restart from reporting them a second time."""

import functools
import hashlib
import logging
import math
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Annotated

import cv2
import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edgerecog.arrays import Float32Array
from edgerecog.errors import StateError
from edgerecog.files import read_optional_file, write_state_file
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.tracking.appearance import CONTEXT_SIZE_PX, PLATE_MARGIN_PX, PLATE_SIZE_PX, Appearance
from edgerecog.tracking.geometry import Displacement
from edgerecog.tracking.track import Observation, Source, Track

log = logging.getLogger(__name__)

STAYS_FILE_NAME = "stays.msgpack"
CONTEXT_BYTES = math.prod(CONTEXT_SIZE_PX)
CONTEXT_QUANTIZATION = 32  # Steps per unit of the contrast-normalized patch.
# A 128-bit SimHash (Charikar, STOC 2002) estimates the correlation of two plates, but holds no image.
HASH_BITS = 128
MAX_HASH_DISTANCE = 30  # Corresponds to a correlation of 0.74.
RESTORED_SCORE = 0.9  # The detector's score is not stored.
HASHED_SHAPE = (PLATE_SIZE_PX[1] - 2 * PLATE_MARGIN_PX, PLATE_SIZE_PX[0] - 2 * PLATE_MARGIN_PX)

_Point = tuple[float, float]
_Positive = Annotated[int, msgspec.Meta(gt=0)]


class SavedStay(msgspec.Struct, frozen=True):
    """A vehicle's position and appearance, with no pixel of its plate."""

    passage_id: str
    is_settled: bool
    """False if the passage was still open. The journal then shows whether its event was published."""
    corners: tuple[_Point, _Point, _Point, _Point]
    image_size: tuple[_Positive, _Positive]
    displacement: tuple[float, float, float]
    context: Annotated[bytes, msgspec.Meta(min_length=CONTEXT_BYTES, max_length=CONTEXT_BYTES)]
    plate_hash: Annotated[bytes, msgspec.Meta(min_length=HASH_BITS // 8, max_length=HASH_BITS // 8)] | None

    def __post_init__(self) -> None:
        if not cv2.contourArea(np.array(self.corners, np.float32)) >= 1:
            raise ValueError(f"corners {self.corners} enclose less than one pixel")

    @classmethod
    def from_track(cls, track: Track, passage_id: str, is_settled: bool) -> "SavedStay":
        """Return the record of the track's latest observation."""
        appearance = track.observation.appearance
        context = (appearance.mask_plate() * CONTEXT_QUANTIZATION).clip(-127, 127).astype(np.int8)
        plate_hash = None
        if appearance.plate is not None and track.has_reliable_plate:
            plate_hash = np.packbits(
                _hash_plate(appearance.plate)[PLATE_MARGIN_PX, PLATE_MARGIN_PX]
            ).tobytes()
        first, second, third, fourth = ((x, y) for x, y in track.anchor.corners.tolist())
        x, y, depth = track.displacement.tolist()
        corners = first, second, third, fourth
        image_size = track.anchor.image_size
        return cls(passage_id, is_settled, corners, image_size, (x, y, depth), context.tobytes(), plate_hash)

    def build_observation(self) -> tuple[Observation, Displacement]:
        """Return the saved observation, and the displacement that the track had."""
        anchor = PlateDetection(
            np.array(self.corners, np.float32), RESTORED_SCORE, self.image_size, is_virtual=True
        )
        context = np.frombuffer(self.context, np.int8).reshape(CONTEXT_SIZE_PX[::-1])
        appearance = Appearance((context / CONTEXT_QUANTIZATION).astype(np.float32), None)
        return Observation(anchor, None, appearance, Source.STATIC), np.array(self.displacement)

    def matches_plate(self, appearance: Appearance) -> bool:
        """Return False only if both plates are known and differ."""
        if self.plate_hash is None or appearance.plate is None:
            return True
        saved_bits = np.unpackbits(np.frombuffer(self.plate_hash, np.uint8))
        distances = (_hash_plate(appearance.plate) != saved_bits).sum(axis=-1)
        return bool(distances.min() <= MAX_HASH_DISTANCE)


class StayStore:
    """Reads and writes the stays in the state directory. A failure is logged, and costs a repeated event."""

    def __init__(self, state_directory: Path) -> None:
        self._path = state_directory / STAYS_FILE_NAME
        self._saved: Sequence[SavedStay] = []

    def load_stays(self, published_ids: Container[str]) -> list[SavedStay]:
        """Return the stays whose event was published. `published_ids` are the journal's latest event IDs."""
        try:
            content = read_optional_file(self._path)
            self._saved = msgspec.msgpack.decode(content, type=list[SavedStay]) if content else []
        except (StateError, msgspec.DecodeError) as error:
            log.warning("ignoring %s, so a waiting vehicle may be reported again: %s", self._path, error)
        return [
            msgspec.structs.replace(stay, is_settled=True)
            for stay in self._saved
            if stay.is_settled or stay.passage_id in published_ids
        ]

    def save_stays(self, stays: Sequence[SavedStay]) -> None:
        """Write `stays`, unless they equal those last written."""
        if stays == self._saved:
            return
        self._saved = stays
        try:
            write_state_file(self._path, msgspec.msgpack.encode(stays))
        except StateError as error:
            log.warning("%s; a restart may report a waiting vehicle again", error)


@functools.cache
def _build_projections() -> Float32Array:
    """Return fixed pseudorandom ±1 vectors. SHAKE gives the same ones with every NumPy release."""
    pixel_count = math.prod(HASHED_SHAPE)
    random_bytes = hashlib.shake_128(b"plate hash").digest(pixel_count * HASH_BITS // 8)
    bits = np.unpackbits(np.frombuffer(random_bytes, np.uint8)).reshape(pixel_count, HASH_BITS)
    return bits.astype(np.float32) * 2 - 1


def _hash_plate(patch: Float32Array) -> NDArray[np.bool_]:
    """Return the hash bits at each shift of the plate patch, with shape (y shifts, x shifts, HASH_BITS)."""
    windows = sliding_window_view(patch, HASHED_SHAPE)
    return np.asarray(windows.reshape(*windows.shape[:2], -1) @ _build_projections() > 0)
