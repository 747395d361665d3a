"""Vectorizable elementary functions in single precision. The kernels are not linked to a C library."""

import math

import numpy as np

from edgerecog.kernels.source.intrinsics import bits_to_float, f32, float_to_bits, i32, inline_function

MANTISSA_BITS = 23
EXPONENT_BIAS = 127
MAX_ARGUMENT = 80.0  # The exponential of this, and of its negative, is a normal float.
LN_2 = math.log(2)
SQRT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))


@inline_function
def compute_exp(x: float) -> float:
    """Return eˣ as 2ⁿ times a Taylor polynomial of the remainder, with a relative error of about 1e-6."""
    x = min(max(x, f32(-MAX_ARGUMENT)), f32(MAX_ARGUMENT))
    exponent = np.rint(x * f32(1 / LN_2))
    remainder = x - exponent * f32(LN_2)
    result = f32(1)
    for degree in range(6, 0, -1):
        result = f32(1) + result * remainder * f32(1 / degree)
    return result * bits_to_float(i32((i32(exponent) + EXPONENT_BIAS) << MANTISSA_BITS))


@inline_function
def compute_log(x: float) -> float:
    """Return the natural logarithm of a positive `x`, from the artanh series of its mantissa."""
    exponent = i32(i32(float_to_bits(x) - SQRT_HALF_BITS) >> MANTISSA_BITS)
    mantissa = bits_to_float(i32(float_to_bits(x) - (exponent << MANTISSA_BITS)))  # From √½ to √2.
    t = (mantissa - f32(1)) / (mantissa + f32(1))
    s = t * t
    return f32(exponent) * f32(LN_2) + t * (f32(2) + s * (f32(2 / 3) + s * (f32(2 / 5) + s * f32(2 / 7))))


@inline_function
def compute_tanh(x: float) -> float:
    """Return the hyperbolic tangent, with an absolute error of about 1e-6."""
    return f32(1) - f32(2) / (compute_exp(f32(2) * x) + f32(1))
