"""Z-norm offsets: a descriptor's expected scores against an unrelated query.

A cluttered or generic descriptor scores well against any query, and the matcher subtracts its offsets to
remove that bias. A linear model, which tools/training/build_cohort.py fits, predicts them. It is about as
precise as aligning the descriptor to 24 cohort vehicles, at a twentieth of the cost.
"""

import io
import math
from functools import cache

import cv2
import numpy as np

from edgerecog.arrays import Float32Array, UInt8Array
from edgerecog.features.views import View, has_tail_lights, pack_views, unpack_views
from edgerecog.kernels.layout import SEGMENT_BYTES, VISIBILITY_OFFSET, ZNORM_OFFSET
from edgerecog.matching.alignment import Query
from edgerecog.parameters import read_model_file

ZNORM_FILE_NAME = "znorm.npy"
# A descriptor stores its offsets from byte `ZNORM_OFFSET` on, as multiples of this score.
QUANTIZATION_STEP = 1e-4
STORED_DTYPE = "<i2"
GRID_SCORE, ALIGNMENT_SCORE, FINAL_SCORE = range(3)  # The order of the offsets.


def compute_znorm_features(descriptor: UInt8Array) -> Float32Array:
    """Return the model's inputs: the descriptor's shortlist histogram, and then measures of its clutter."""
    records = descriptor[:VISIBILITY_OFFSET].reshape(-1, SEGMENT_BYTES)
    x0, y0, x1, y1, weights_per_px, polarity_bytes = records.T.astype(np.float32, "C")
    lengths_px = np.hypot(x1 - x0, y1 - y0)
    weights = weights_per_px * lengths_px
    total_weight = float(weights.sum()) + 1
    rednesses = np.sqrt(polarity_bytes * (255 - polarity_bytes)) / 127.5
    query = Query(descriptor)
    statistics = [
        math.log1p(lengths_px.sum()),
        math.log1p(total_weight**2 / (weights @ weights_per_px + 1)),  # The length, if weights were equal.
        np.count_nonzero(lengths_px) / len(lengths_px),
        weights @ np.log1p(lengths_px) / total_weight,
        weights @ rednesses / total_weight,
        np.bitwise_count(descriptor[VISIBILITY_OFFSET:ZNORM_OFFSET]).mean(),
        cv2.norm(query.coarse_map.ravel(), cv2.NORM_L1) / query.coarse_map.size,
        cv2.norm(query.fine_map.ravel(), cv2.NORM_L1) / query.fine_map.size,
    ]
    return np.concatenate([query.histogram, statistics], dtype=np.float32)


@cache
def load_znorm_model() -> Float32Array:
    """Return the shipped coefficients, of shape (views, features + 1, 3). The last row is the intercept."""
    model: Float32Array = np.load(io.BytesIO(read_model_file(ZNORM_FILE_NAME)))
    return model


def add_znorm_offsets(record: UInt8Array, model: Float32Array) -> UInt8Array:
    """Return a copy of a packed `record` in which each view stores the offsets that `model` predicts."""
    views = unpack_views(record)
    for view in View if has_tail_lights(record) else [View.PLATE]:
        offsets = compute_znorm_features(views[view]) @ model[view, :-1] + model[view, -1]
        views[view, ZNORM_OFFSET:] = np.rint(offsets / QUANTIZATION_STEP).astype(STORED_DTYPE).view(np.uint8)
    return pack_views(views)


def get_znorm_offsets(descriptors: UInt8Array) -> Float32Array:
    """Return the offsets of N descriptors, of shape (3, N): grid search, alignment and final score."""
    return descriptors[:, ZNORM_OFFSET:].view(STORED_DTYPE).T * np.float32(QUANTIZATION_STEP)
