"""Draws from a categorical distribution that is given by its energies."""

import math

import numpy as np

from conca.kernels.jit import inline
from conca.kernels.random import RANDOM_LANES, draw_uniform
from conca.kernels.simd import store

# exp(-x) is below the resolution of the uniform draws from this x on.
_MAX_REDUCED_GAP = 25.0


def allocate_uniforms(min_count: int) -> np.ndarray:
    """Return a buffer for `fill_uniforms` with at least `min_count` entries."""
    return np.empty(math.ceil(min_count / RANDOM_LANES) * RANDOM_LANES, np.float32)


@inline
def draw_category(energies: np.ndarray, beta: float, uniform: float, buffer: np.ndarray) -> int:
    """Draw an index with probability proportional to exp(-beta * energies), by inversion."""
    min_energy = np.inf
    for index in range(len(energies)):
        min_energy = min(min_energy, energies[index])
    total = 0.0
    for index in range(len(energies)):
        reduced_gap = beta * (energies[index] - min_energy)
        if reduced_gap < _MAX_REDUCED_GAP:
            total += math.exp(np.float32(-reduced_gap))
        buffer[index] = total
    threshold = uniform * total
    category = 0
    for index in range(len(energies) - 1):
        category += 1 if buffer[index] < threshold else 0
    return category


@inline
def fill_uniforms(stream: np.ndarray, uniforms: np.ndarray) -> None:
    """Fill `uniforms`, whose length is a multiple of `RANDOM_LANES`, with draws in (0, 1)."""
    for start in range(0, len(uniforms), RANDOM_LANES):
        store(uniforms, start, draw_uniform(stream))
