"""The background cohort: about a thousand unlabeled vehicles that give match scores a reference level."""

import io
from dataclasses import dataclass
from functools import cache

import numpy as np

from edgerecog.arrays import UInt8Array
from edgerecog.kernels.layout import PACKED_VIEWS_BYTES
from edgerecog.parameters import read_model_file

COHORT_FILE_NAME = "cohort.npy"


@dataclass(frozen=True, eq=False)
class Cohort:
    """The cohort's packed views and shortlist histograms, one row for each vehicle."""

    descriptors: UInt8Array
    histograms: UInt8Array


@cache
def load_cohort() -> Cohort:
    """Return the shipped cohort. Raises `ModelError` if its file does not match the fitted constants."""
    rows = np.load(io.BytesIO(read_model_file(COHORT_FILE_NAME)))
    return Cohort(rows[:, :PACKED_VIEWS_BYTES], np.ascontiguousarray(rows[:, PACKED_VIEWS_BYTES:]))
