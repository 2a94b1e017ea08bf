"""Sweeps and tabu search over one replica with cached local fields.

A rejected proposal costs O(1), and only an accepted flip updates the neighbors' fields. Vectors
run across spins: they scan for acceptable flips, and add a dense coupling row after a flip.
The kernels unpack `CouplingArrays` and `ReplicaState` by position, so built-in tuples also work.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.ising.edge_list import EdgeList, add_local_fields_inline
from conca.kernels.ising.thresholds import TABLE_INDEX_BITS, draw_table_index
from conca.kernels.jit import inline, kernel
from conca.kernels.simd import (
    convert,
    count_trailing_zeros,
    load,
    reduce_max,
    splat,
    store,
    to_bitmask,
    where,
)
from conca.kernels.vector_math import maximum

VECTOR_WIDTH = 32
#: Indices into `ReplicaState.energies`.
CURRENT_ENERGY = 0
BEST_ENERGY = 1


class CouplingArrays(NamedTuple):
    """Twice the weights: in the dense `matrix` or, if that is empty, in CSR format."""

    matrix: np.ndarray
    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray


class ReplicaState(NamedTuple):
    """Spins of ±1 and their fields, padded to a multiple of `VECTOR_WIDTH` with frozen spins."""

    spins: np.ndarray
    fields: np.ndarray
    best_spins: np.ndarray
    #: The energies of `spins` and `best_spins`.
    energies: np.ndarray


@inline
def flip_spin(couplings: CouplingArrays, state: ReplicaState, i: int) -> None:
    """Flip spin `i`, and update the local fields and the current energy."""
    matrix, indptr, indices, values = couplings
    spins, fields, _, energies = state
    energies[CURRENT_ENERGY] -= 2.0 * spins[i] * fields[i]
    spin = -spins[i]
    spins[i] = spin
    if matrix.size:
        row = matrix[i]
        for k in range(0, fields.size, VECTOR_WIDTH):
            delta = convert(load(row, k, VECTOR_WIDTH), fields.dtype) * spin
            store(fields, k, load(fields, k, VECTOR_WIDTH) + delta)
    else:
        for k in range(indptr[i], indptr[i + 1]):
            fields[indices[k]] += values[k] * spin


@inline
def _update_best(state: ReplicaState) -> None:
    spins, _, best_spins, energies = state
    if energies[CURRENT_ENERGY] < energies[BEST_ENERGY]:
        energies[BEST_ENERGY] = energies[CURRENT_ENERGY]
        for k in range(0, spins.size, VECTOR_WIDTH):
            store(best_spins, k, load(spins, k, VECTOR_WIDTH))


@kernel
def initialize_state(
    edges: EdgeList,
    state: ReplicaState,
    signs: np.ndarray,
    exact_fields: np.ndarray,
    max_field: float,
) -> None:
    """Set `state` to the signs of `signs`, whose last entry is the ghost spin.

    `signs` is overwritten. `exact_fields` is a float64 scratch buffer that must contain zeros.
    """
    spins, fields, best_spins, energies = state
    spin_count = signs.size - 1
    for i in range(spin_count + 1):
        signs[i] = 1 if signs[i] >= 0 or i == spin_count else -1
    add_local_fields_inline(edges, signs, exact_fields)
    energy = exact_fields[spin_count] / 2
    for i in range(spins.size):
        if i < spin_count:
            spins[i] = signs[i]
            fields[i] = exact_fields[i]
            energy += exact_fields[i] * signs[i] / 2
        else:
            spins[i] = 1
            fields[i] = -max_field
        best_spins[i] = spins[i]
    energies[CURRENT_ENERGY] = energy
    energies[BEST_ENERGY] = energy


@kernel
def run_metropolis_sweeps(
    couplings: CouplingArrays,
    state: ReplicaState,
    spin_count: int,
    temperatures: np.ndarray,
    threshold_table: np.ndarray,
    max_flip_count: int,
    seed: np.uint64,
) -> tuple[int, int]:
    """Run one sweep per entry of `temperatures`, stopping early after `max_flip_count` flips.

    Returns the sweep count and the flip count.
    """
    spins, fields, _, _ = state
    sweep_count = 0
    flip_count = 0
    while sweep_count < temperatures.size and flip_count < max_flip_count:
        temperature = np.float32(temperatures[sweep_count])
        for start in range(0, spins.size, VECTOR_WIDTH):
            seed, table_index = draw_table_index(seed)
            gains = load(spins, start, VECTOR_WIDTH) * load(fields, start, VECTOR_WIDTH)
            thresholds = load(threshold_table, table_index, VECTOR_WIDTH) * temperature
            candidates = to_bitmask(convert(gains, np.float32) > thresholds)
            while candidates:
                lane = count_trailing_zeros(candidates)
                candidates &= candidates - 1
                i = start + lane
                # Retest, because an earlier flip in this vector may have changed `fields[i]`.
                threshold = threshold_table[np.int64(table_index) + lane] * temperature
                if i < spin_count and spins[i] * fields[i] > threshold:
                    flip_spin(couplings, state, i)
                    flip_count += 1
        _update_best(state)
        sweep_count += 1
    return sweep_count, flip_count


@inline
def _break_tie(gains: np.ndarray, gain: float, vector_draw: int, lane_draw: int) -> int:
    """Return an index at which `gains` equals `gain`, scanning from a random vector and lane."""
    start = (vector_draw * (gains.size // VECTOR_WIDTH) >> TABLE_INDEX_BITS) * VECTOR_WIDTH
    ties = to_bitmask(load(gains, start, VECTOR_WIDTH) == gain)
    while not ties:
        start = start + VECTOR_WIDTH if start + VECTOR_WIDTH < gains.size else 0
        ties = to_bitmask(load(gains, start, VECTOR_WIDTH) == gain)
    first_lane = lane_draw % VECTOR_WIDTH
    later_ties = ties >> first_lane
    if later_ties:
        lane = first_lane + count_trailing_zeros(later_ties)
    else:
        lane = count_trailing_zeros(ties)
    return start + lane


@kernel
def run_tabu_moves(
    couplings: CouplingArrays,
    state: ReplicaState,
    tabu_counters: np.ndarray,
    gains: np.ndarray,
    move_count: int,
    mean_tenure: int,
    masked_gain: float,
    tolerance: float,
    seed: np.uint64,
) -> None:
    """Flip the admissible spin with the highest gain, `move_count` times.

    A spin is tabu while its entry of `tabu_counters` is positive. `gains` is a scratch buffer.
    `masked_gain` is below every real gain, and `tolerance` exceeds the energy's rounding error.
    """
    spins, fields, _, energies = state
    for _ in range(move_count):
        # Aspiration criterion: a tabu flip is admissible if it improves on the best energy.
        energy_gap = energies[CURRENT_ENERGY] - energies[BEST_ENERGY]
        aspiration_gain = min(-masked_gain, energy_gap / 2 + tolerance)
        max_gains = splat(masked_gain, fields.dtype, VECTOR_WIDTH)
        for k in range(0, spins.size, VECTOR_WIDTH):
            counter = load(tabu_counters, k, VECTOR_WIDTH)
            gain = load(spins, k, VECTOR_WIDTH) * load(fields, k, VECTOR_WIDTH)
            gain = where(counter > 0, where(gain > aspiration_gain, gain, masked_gain), gain)
            store(tabu_counters, k, maximum(counter - 1, 0))
            store(gains, k, gain)
            max_gains = maximum(max_gains, gain)
        max_gain = reduce_max(max_gains)
        if max_gain <= masked_gain:
            continue

        seed, first_draw = draw_table_index(seed)
        seed, second_draw = draw_table_index(seed)
        i = _break_tie(gains, max_gain, np.int64(first_draw), np.int64(second_draw))
        if max_gain <= 0:
            _update_best(state)
        flip_spin(couplings, state, i)
        # The low bits of `second_draw` broke the tie; its high bits randomize the tenure.
        high_bits = np.int64(second_draw) // VECTOR_WIDTH * VECTOR_WIDTH
        tabu_counters[i] = 1 + mean_tenure // 2 + (high_bits * mean_tenure >> TABLE_INDEX_BITS)
    _update_best(state)


@kernel
def fill_coupling_matrix(edges: EdgeList, ghost_index: int, matrix: np.ndarray) -> None:
    """Write twice each weight to the symmetric `matrix`, omitting the edges to `ghost_index`."""
    rows, columns, weights = edges
    for k in range(weights.size):
        if columns[k] != ghost_index:
            matrix[rows[k], columns[k]] = 2 * weights[k]
            matrix[columns[k], rows[k]] = 2 * weights[k]
