"""Sweeps over a replica batch in which each spin has its own noise amplitude and flip bias.

The memory layout is that of `conca.kernels.ising.replica_batch`, with int8 or int16 weights.
Thresholds are computed in int16 fixed point, because a bias may be a fraction of one weight step.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from conca.kernels.ising.replica_batch import (
    LANES,
    PairedAdjacency,
    compute_clipped_field,
    compute_gain,
)
from conca.kernels.ising.thresholds import draw_table_index
from conca.kernels.jit import INLINE_OPTIONS, inline, kernel
from conca.kernels.simd import Vector, convert, load, store, where
from conca.kernels.vector_math import maximum, minimum

#: The fractional bits of the entries of a noise table.
NOISE_FRACTION_BITS = 13
#: The fractional bits of a threshold for int8 weights. For int16 weights it has none.
INT8_FRACTION_BITS = 5
_AMPLITUDE_FACTOR = 2.0 ** (16 - NOISE_FRACTION_BITS)  # offsets the shift of the product by 16
_MAX_AMPLITUDE = 2.0**15 - 1
_RESCALING_TOLERANCE = 0.01  # the relative change of the noise level that triggers rescaling


class SpinFactors(NamedTuple):
    """One float32 value per spin, padded to a multiple of `LANES`, and an int16 scratch buffer."""

    values: np.ndarray
    scaled: np.ndarray


def _narrow_thresholds(thresholds: Vector, spins: np.ndarray) -> Vector:
    """Return `thresholds` in the dtype of `spins`, rounded down if they have fractional bits."""
    raise NotImplementedError("_narrow_thresholds() is callable from compiled code only")


@overload(_narrow_thresholds, jit_options=INLINE_OPTIONS, strict=False)
def _overload_narrow_thresholds(thresholds: Vector, spins: types.Array) -> Callable[..., Vector]:
    if thresholds.dtype == spins.dtype:
        return lambda thresholds, spins: thresholds
    return lambda thresholds, spins: convert(
        maximum(minimum(thresholds >> INT8_FRACTION_BITS, 127), -128), np.int8
    )


@inline
def _scale_factors(factors: SpinFactors, multiplier: float, max_value: float) -> None:
    for k in range(0, factors.values.size, LANES):
        clipped = minimum(load(factors.values, k, LANES) * multiplier + 0.5, max_value)
        store(factors.scaled, k, convert(clipped, np.int16))


@kernel
def run_biased_sweeps(
    adjacency: PairedAdjacency,
    spins: np.ndarray,
    noise_levels: np.ndarray,
    bias_levels: np.ndarray,
    amplitudes: SpinFactors,
    biases: SpinFactors,
    noise_table: np.ndarray,
    max_field: float,
    seed: np.uint64,
) -> None:
    """Run one sweep over `spins`, shape (spins, lanes), per entry of the two level arrays.

    Spin i flips if its gain exceeds noise * noise level * amplitudes[i] - bias level * biases[i],
    where noise is a random entry of the int16 `noise_table`.
    """
    # Half of the range keeps a threshold from overflowing, and a clipped field able to reject.
    max_bias = max_field / 2 * (2**INT8_FRACTION_BITS if spins.itemsize == 1 else 1)
    scaled_level = np.inf
    for step in range(len(noise_levels)):
        noise_level = noise_levels[step]
        if abs(noise_level - scaled_level) > _RESCALING_TOLERANCE * noise_level:
            scaled_level = noise_level
            _scale_factors(amplitudes, noise_level * _AMPLITUDE_FACTOR, _MAX_AMPLITUDE)
            _scale_factors(biases, bias_levels[step], max_bias)
        for i in range(np.uint64(len(spins))):
            field = compute_clipped_field(adjacency, spins, i, max_field)
            seed, table_index = draw_table_index(seed)
            noise = convert(load(noise_table, table_index, LANES), np.int32)
            threshold = convert(noise * amplitudes.scaled[i] >> 16, np.int16) - biases.scaled[i]
            spin = load(spins, i * LANES, LANES)
            is_accepted = compute_gain(spin, field) > _narrow_thresholds(threshold, spins)
            store(spins, i * LANES, where(is_accepted, -1 - spin, spin))
