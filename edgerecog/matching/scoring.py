"""The final score of an aligned reference: its alignment score minus LHD′."""

import logging
from dataclasses import dataclass, field, fields

import numpy as np

from edgerecog.arrays import Float32Array, UInt8Array
from edgerecog.gallery import Gallery
from edgerecog.matching.alignment import Poses
from edgerecog.matching.hausdorff import LhdSettings, compute_lhd_batch
from edgerecog.parameters import load_parameters

log = logging.getLogger(__name__)


def _get_default(name: str) -> float:
    return load_parameters().tuning[name]


@dataclass(frozen=True)
class Tuning(LhdSettings):
    """The parameters of the final score. The defaults come from models/parameters.json.

    `edgerecog tune` stores the fields in a gallery under these names.

    Attributes:
        field_share: The weight of the alignment score.
        gain, offset: An affine map that keeps tuned scores on the scale that is calibrated.
    """

    w: float = field(default_factory=lambda: _get_default("w"))
    wn: float = field(default_factory=lambda: _get_default("wn"))
    np_px: float = field(default_factory=lambda: _get_default("np_px"))
    na_deg: float = field(default_factory=lambda: _get_default("na_deg"))
    cap_px: float = field(default_factory=lambda: _get_default("cap_px"))
    polarity_px: float = field(default_factory=lambda: _get_default("polarity_px"))
    mean_share: float = field(default_factory=lambda: _get_default("mean_share"))
    field_share: float = field(default_factory=lambda: _get_default("field_share"))
    gain: float = 1.0
    offset: float = 0.0

    @classmethod
    def from_gallery(cls, gallery: Gallery) -> "Tuning":
        """Return the defaults, overridden by the values that `gallery` stores.

        An unknown key, which another release may have written, is ignored with a warning.
        """
        known_keys = {tuning_field.name for tuning_field in fields(cls)}
        unknown_keys = sorted(gallery.tuning.keys() - known_keys)
        if unknown_keys:
            log.warning(
                "ignoring the gallery's unknown tuning keys %.200r; "
                "upgrade edgerecog, or run 'edgerecog tune' on the gallery again",
                unknown_keys,
            )
        return cls(**{key: value for key, value in gallery.tuning.items() if key in known_keys})

    def compute_scores(
        self, query_descriptor: UInt8Array, descriptors: UInt8Array, poses: Poses
    ) -> Float32Array:
        """Return each pose's weighted alignment score minus LHD′ / `cap_px`. Higher is more similar."""
        distances = compute_lhd_batch(query_descriptor, descriptors, poses, self)
        distance_terms = distances * np.float32(self.gain / self.cap_px) - np.float32(self.offset)
        return poses.scores * np.float32(self.gain * self.field_share) - distance_terms
