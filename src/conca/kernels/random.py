"""Vectors of random numbers, from one xoshiro128++ generator per lane (Blackman and Vigna)."""

import numpy as np

from conca.kernels.jit import inline
from conca.kernels.simd import Vector, convert, load, reinterpret, store

RANDOM_LANES = 16


def create_random_stream(rng: np.random.Generator) -> np.ndarray:
    """Return the generator state that kernels update in place. It is not thread-safe."""
    return rng.integers(1, 2**32, size=4 * RANDOM_LANES, dtype=np.uint32)


@inline
def draw_random_bits(stream: np.ndarray) -> Vector:
    """Draw `RANDOM_LANES` uniform uint32."""
    a = load(stream, 0, RANDOM_LANES)
    b = load(stream, RANDOM_LANES, RANDOM_LANES)
    c = load(stream, 2 * RANDOM_LANES, RANDOM_LANES) ^ a
    d = load(stream, 3 * RANDOM_LANES, RANDOM_LANES)
    mixed = a + d
    d ^= b
    store(stream, 0, a ^ d)
    store(stream, RANDOM_LANES, b ^ c)
    store(stream, 2 * RANDOM_LANES, c ^ (b << 9))
    store(stream, 3 * RANDOM_LANES, (d << 11) | (d >> 21))
    return ((mixed << 7) | (mixed >> 25)) + a


@inline
def draw_uniform(stream: np.ndarray) -> Vector:
    """Draw `RANDOM_LANES` float32 in (0, 1), with resolution 2^-31 near 0 for rare events."""
    odd_integers = reinterpret(draw_random_bits(stream) >> 1, np.int32) | 1
    return convert(odd_integers, np.float32) * (2.0**-31 * (1 - 2.0**-24))
