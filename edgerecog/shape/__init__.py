"""The methods of the LHD and PGH papers, as a public API. docs/method.md describes them.

Each name is imported on first use, so that the daemon does not load these modules.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgerecog.shape.hough import Location, locate
    from edgerecog.shape.lhd import LineDistance, line_distance
    from edgerecog.shape.pairwise import (
        Binning,
        HistogramSet,
        coefficients,
        pairwise_histograms,
        set_similarity,
    )
    from edgerecog.shape.projections import (
        centroid,
        centroid_distances,
        coarse_binning,
        fine_binning,
        reconstruct,
        relative_orientations,
    )
    from edgerecog.shape.segments import fit_segments

__all__ = [
    "Binning",
    "HistogramSet",
    "LineDistance",
    "Location",
    "centroid",
    "centroid_distances",
    "coarse_binning",
    "coefficients",
    "fine_binning",
    "fit_segments",
    "line_distance",
    "locate",
    "pairwise_histograms",
    "reconstruct",
    "relative_orientations",
    "set_similarity",
]

if not TYPE_CHECKING:  # With a visible module __getattr__, a type checker would accept any name.

    def __getattr__(name):
        if name in __all__:
            for module_name in ("segments", "lhd", "pairwise", "projections", "hough"):
                module = importlib.import_module(f"{__name__}.{module_name}")
                if hasattr(module, name):
                    return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
