"""Evaluates the quadratic warp whose terms `edgerecog.kernels.layout` defines."""

import numpy as np

from edgerecog.arrays import Float32Array
from edgerecog.kernels import layout
from edgerecog.kernels.layout import ANCHOR_X_PX, ANCHOR_Y_PX, WARP_TERMS, WARP_UNIT_PX
from edgerecog.kernels.source.intrinsics import f32, inline_function, stack_array

# The monomials of a point's normalized offset (u, v) from the anchor.
MONOMIAL_COUNT = 7
ZERO, ONE, U, V, UU, UV, VV = range(MONOMIAL_COUNT)

# For each warp term, the monomials that give its displacement in x and in y.
TERM_MONOMIALS = np.zeros((WARP_TERMS, 2), np.int64)
TERM_MONOMIALS[layout.TRANSLATE_X] = ONE, ZERO
TERM_MONOMIALS[layout.TRANSLATE_Y] = ZERO, ONE
TERM_MONOMIALS[layout.SCALE] = U, V
TERM_MONOMIALS[layout.SCALE_X] = U, ZERO
TERM_MONOMIALS[layout.SCALE_Y] = ZERO, V
TERM_MONOMIALS[layout.ROTATION] = ZERO, U
TERM_MONOMIALS[layout.SHEAR] = V, ZERO
TERM_MONOMIALS[layout.QUADRATIC_X] = UU, ZERO
TERM_MONOMIALS[layout.QUADRATIC_Y] = ZERO, UU
TERM_MONOMIALS[layout.KEYSTONE_X] = UV, ZERO
TERM_MONOMIALS[layout.KEYSTONE_Y] = ZERO, UV
TERM_MONOMIALS[layout.FORESHORTENING_Y] = ZERO, VV


@inline_function
def evaluate_monomials(x: float, y: float, scale: float, monomials: Float32Array, column: int) -> None:
    """Write the monomials of the crop point (x, y), times `scale`, to one column of `monomials`."""
    u = (x - f32(ANCHOR_X_PX)) * f32(1 / WARP_UNIT_PX)
    v = (y - f32(ANCHOR_Y_PX)) * f32(1 / WARP_UNIT_PX)
    monomials[ZERO, column] = 0
    monomials[ONE, column] = scale
    monomials[U, column] = scale * u
    monomials[V, column] = scale * v
    monomials[UU, column] = scale * u * u
    monomials[UV, column] = scale * u * v
    monomials[VV, column] = scale * v * v


@inline_function
def compute_displacement(x: float, y: float, warp: Float32Array) -> tuple[float, float]:
    """Return the displacement (dx, dy), in pixels, that `warp` applies to the crop point (x, y)."""
    monomials = stack_array((MONOMIAL_COUNT, 1), np.float32)
    evaluate_monomials(x, y, f32(1), monomials, 0)
    dx = dy = f32(0)
    for term in range(WARP_TERMS):
        dx += monomials[TERM_MONOMIALS[term, 0], 0] * warp[term]
        dy += monomials[TERM_MONOMIALS[term, 1], 0] * warp[term]
    return dx, dy
