"""Row sums of softplus in float64, for reported energies and exact partition functions."""

import math

import numpy as np

from conca.kernels.boltzmann.arrays import LANES
from conca.kernels.jit import inline, kernel
from conca.kernels.simd import Vector, load, reduce_sum, reinterpret, splat, store
from conca.kernels.vector_math import absolute, maximum

_ROUNDING_OFFSET = 1.5 * 2**52  # adding it to a float64 leaves the nearest integer in the low bits
_LN2 = math.log(2)
_TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(order) for order in range(10, -1, -1))
_UNITS_PER_PRODUCT = 60 * LANES  # a product of this many factors of at most 2 fits in float64


@inline
def compute_negative_exp(x: Vector) -> Vector:
    """Compute exp(-x) for x >= 0 with a relative error of about 1e-13."""
    exponent = maximum(0 - x, -700.0)
    shifted = exponent * (1 / _LN2) + _ROUNDING_OFFSET
    remainder = exponent - (shifted - _ROUNDING_OFFSET) * _LN2
    series = remainder * 0.0
    for coefficient in _TAYLOR_COEFFICIENTS:
        series = series * remainder + coefficient
    return series * reinterpret((reinterpret(shifted, np.int64) + 1023) << 52, np.float64)


@kernel
def add_softplus_sums(
    out: np.ndarray, fields: np.ndarray, bias: np.ndarray, scratch: np.ndarray
) -> None:
    """Compute `out += log(1 + exp(fields + bias)).sum(axis=1)`.

    `fields` and `bias` are padded to a multiple of `LANES`, and `scratch` has `LANES` entries.
    """
    width = bias.size
    for row in range(len(out)):
        for start in range(0, width, _UNITS_PER_PRODUCT):
            linear_part = splat(0, np.float64, LANES)
            lane_products = splat(1, np.float64, LANES)
            for j in range(start, min(start + _UNITS_PER_PRODUCT, width), LANES):
                field = load(fields, row * width + j, LANES) + load(bias, j, LANES)
                linear_part += maximum(field, 0.0)
                lane_products += lane_products * compute_negative_exp(absolute(field))
            store(scratch, 0, lane_products)
            product = 1.0
            for lane in range(LANES):
                product *= scratch[lane]
            out[row] += reduce_sum(linear_part) + math.log(product)
