"""Vector math and random numbers, against scalar reference implementations."""

import numba
import numpy as np
from scipy import special, stats

from conca.kernels.random import RANDOM_LANES, create_random_stream, draw_random_bits, draw_uniform
from conca.kernels.simd import load, store
from conca.kernels.vector_math import exp, log, sigmoid, softplus


def test_elementary_functions_have_float32_accuracy():
    @numba.njit
    def evaluate_functions(x, out):
        for k in range(0, x.size, 8):
            vector = load(x, k, 8)
            store(out[0], k, exp(vector))
            store(out[1], k, log(exp(vector)))
            store(out[2], k, sigmoid(vector))
            store(out[3], k, softplus(vector))

    x = np.linspace(-80, 80, 8000, dtype=np.float32)
    out = np.empty((4, len(x)), np.float32)
    exact = x.astype(float)
    evaluate_functions(x, out)
    np.testing.assert_allclose(out[[0, 2]], [np.exp(exact), special.expit(exact)], rtol=5e-7)
    np.testing.assert_allclose(out[[1, 3]], [exact, np.logaddexp(0, exact)], rtol=5e-7, atol=5e-7)


def generate_xoshiro128_plus_plus(state):
    a, b, c, d = state
    while True:
        total = (a + d) % 2**32
        yield ((total << 7 | total >> 25) + a) % 2**32
        shifted = (b << 9) % 2**32
        c ^= a
        d ^= b
        b ^= c
        a ^= d
        c ^= shifted
        d = (d << 11 | d >> 21) % 2**32


def test_each_lane_is_a_xoshiro_generator_with_uniform_floats():
    @numba.njit
    def fill_arrays(stream, bits, floats):
        for row in range(len(bits)):
            store(bits[row], 0, draw_random_bits(stream))
        for row in range(len(floats)):
            store(floats[row], 0, draw_uniform(stream))

    stream = create_random_stream(np.random.default_rng(0))
    reference = generate_xoshiro128_plus_plus(stream[5::RANDOM_LANES].tolist())
    bits = np.empty((50, RANDOM_LANES), np.uint32)
    floats = np.empty((9999, RANDOM_LANES), np.float32)
    fill_arrays(stream, bits, floats)
    assert bits[:, 5].tolist() == [next(reference) for _ in bits]
    assert 0 < floats.min() < floats.max() < 1
    assert stats.kstest(floats.ravel(), "uniform").pvalue > 1e-3
