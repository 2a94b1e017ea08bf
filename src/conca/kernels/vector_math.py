"""Elementary functions of vectors. The transcendental ones take float32, with error 1e-7."""

import numpy as np

from conca.kernels.jit import inline
from conca.kernels.simd import Vector, convert, reinterpret, where

_LN2 = 0.6931471805599453
_SQRT_HALF_BITS = 0x3F3504F3
_ROUNDING_OFFSET = 1.5 * 2**23  # added to a float32, leaves its nearest integer in the low bits


@inline
def minimum(a: Vector, b: Vector | float) -> Vector:
    return where(a < b, a, b)


@inline
def maximum(a: Vector, b: Vector | float) -> Vector:
    return where(a > b, a, b)


@inline
def absolute(x: Vector) -> Vector:
    return maximum(x, 0 - x)


@inline
def exp(x: Vector) -> Vector:
    """exp(x) = 2^k exp(r) with |r| <= ln(2) / 2. Saturates at |x| = 87, so it stays finite."""
    x = minimum(maximum(x, -87.0), 87.0)
    shifted = x * (1 / _LN2) + _ROUNDING_OFFSET
    k = shifted - _ROUNDING_OFFSET
    r = (x - k * 0.693359375) - k * (_LN2 - 0.693359375)  # the first product is exact
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * reinterpret((reinterpret(shifted, np.int32) + 127) << 23, np.float32)


@inline
def _compute_twice_atanh(s: Vector) -> Vector:
    z = s * s
    return s * (2 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7 + z * (2 / 9)))))


@inline
def log(x: Vector) -> Vector:
    """log(x) = k ln(2) + log(m) with m near 1, for positive normal x."""
    bits = reinterpret(x, np.int32)
    k = (bits - _SQRT_HALF_BITS) >> 23
    m = reinterpret(bits - (k << 23), np.float32)
    return convert(k, np.float32) * _LN2 + _compute_twice_atanh((m - 1) / (m + 1))


@inline
def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(0 - x))


@inline
def softplus(x: Vector) -> Vector:
    """log(1 + exp(x))."""
    return maximum(x, 0.0) + log(1 + exp(0 - absolute(x)))
