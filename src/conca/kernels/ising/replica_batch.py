"""Sweeps over a batch of replicas of a sparse graph, with one replica per SIMD lane.

A spin is stored as 0 (for +1) or -1 (for -1) in the dtype of the weights, so that a bitwise AND
replaces the multiplication by an integer weight.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from conca.kernels.ising.thresholds import draw_table_index
from conca.kernels.jit import INLINE_OPTIONS, inline, kernel
from conca.kernels.random import RANDOM_LANES, draw_uniform
from conca.kernels.simd import Vector, convert, load, splat, store, where
from conca.kernels.vector_math import exp, maximum, minimum

LANES = 32
#: Population annealing resamples when the effective sample size falls below this fraction.
MIN_RELATIVE_ESS = 0.7
#: Marks the end of a row. LLVM would unroll a counted loop, whose setup is slow for short rows.
LAST_PAIR_FLAG = np.uint64(1)
_TILE_SIZE = 256  # spins whose lanes fit in the L1 cache together
_THRESHOLD_TOLERANCE = 0.01  # relative temperature change that triggers rescaling the thresholds


class PairedAdjacency(NamedTuple):
    """CSR adjacency lists whose neighbors are stored in pairs.

    The local field of spin i is `biases[i]` plus one entry of `terms` per neighbor at -1. Narrow
    integers may wrap around in a partial sum, but the field fits the dtype except at hubs.
    """

    #: Row offsets into `neighbor_pairs`. No row is empty.
    indptr: np.ndarray
    #: Two uint32 offsets into the flat spin array per uint64, plus `LAST_PAIR_FLAG` at a row's end.
    neighbor_pairs: np.ndarray
    #: -2 times the weight, two entries per pair.
    terms: np.ndarray
    #: The local fields when all spins are +1.
    biases: np.ndarray
    #: Whether a spin's field must be summed in the wider dtype of `biases`.
    is_hub: np.ndarray
    #: The value of all `terms` if they are equal, otherwise 0.
    common_term: np.number


def _mask_term(spins: Vector, term: float) -> Vector:
    """Return `term` in the lanes whose spin is -1, and zero in the others."""
    raise NotImplementedError("_mask_term() is callable from compiled code only")


@overload(_mask_term, jit_options=INLINE_OPTIONS, strict=False)
def _overload_mask_term(spins: Vector, term: types.Number) -> Callable[..., Vector]:
    if isinstance(term, types.Integer):
        return lambda spins, term: spins & term
    return lambda spins, term: spins * -term


@inline
def _load_neighbors(spins: np.ndarray, pair: np.uint64) -> tuple[Vector, Vector]:
    first = load(spins, pair & np.uint64(2**32 - LANES), LANES)
    second = load(spins, pair >> np.uint64(32), LANES)
    return first, second


@inline
def _compute_pair_term(adjacency: PairedAdjacency, spins: np.ndarray, k: int) -> Vector:
    """Return the contribution of neighbor pair `k` to a local field."""
    terms = adjacency.terms
    first, second = _load_neighbors(spins, adjacency.neighbor_pairs[k])
    index = np.uint64(2) * np.uint64(k)  # unsigned, which skips the check for a negative index
    return _mask_term(first, terms[index]) + _mask_term(second, terms[index + np.uint64(1)])


@inline
def _compute_field(adjacency: PairedAdjacency, spins: np.ndarray, i: int) -> Vector:
    pairs = adjacency.neighbor_pairs
    k = np.uint64(adjacency.indptr[i])
    field = splat(0, spins.dtype, LANES)
    is_last_pair = False
    if adjacency.common_term:
        # The loop is load-bound, and counting the spins at -1 needs half as many loads.
        while not is_last_pair:
            first, second = _load_neighbors(spins, pairs[k])
            field -= first + second
            is_last_pair = pairs[k] & LAST_PAIR_FLAG != 0
            k += np.uint64(1)
        field *= adjacency.common_term
    else:
        while not is_last_pair:
            field += _compute_pair_term(adjacency, spins, k)
            is_last_pair = pairs[k] & LAST_PAIR_FLAG != 0
            k += np.uint64(1)
    return field + adjacency.biases[i]


@inline
def _compute_hub_field(adjacency: PairedAdjacency, spins: np.ndarray, i: int) -> Vector:
    biases = adjacency.biases
    field = splat(biases[i], biases.dtype, LANES)
    for k in range(adjacency.indptr[i], adjacency.indptr[i + 1]):
        field += convert(_compute_pair_term(adjacency, spins, k), biases.dtype)
    return field


@inline
def compute_clipped_field(
    adjacency: PairedAdjacency, spins: np.ndarray, i: int, max_field: float
) -> Vector:
    """Return the local field of spin `i` in the dtype of `spins`, clipped to ±`max_field`."""
    if adjacency.is_hub[i]:
        hub_field = _compute_hub_field(adjacency, spins, i)
        return convert(maximum(minimum(hub_field, max_field), -max_field), spins.dtype)
    return _compute_field(adjacency, spins, i)


@inline
def compute_gain(spin: Vector, field: Vector) -> Vector:
    """Return half of the energy decrease from flipping `spin`."""
    return where(spin < 0, 0 - field, field)


@kernel
def run_metropolis_sweeps(
    adjacency: PairedAdjacency,
    spins: np.ndarray,
    temperatures: np.ndarray,
    threshold_table: np.ndarray,
    thresholds: np.ndarray,
    max_field: float,
    seed: np.uint64,
) -> None:
    """Run one Metropolis sweep over `spins`, shape (spins, lanes), per entry of `temperatures`.

    `thresholds` is a scratch buffer for the scaled `threshold_table`. Thresholds and hub fields
    are clipped to ±`max_field`.
    """
    threshold_temperature = np.inf
    # An integer gain must exceed the floor of a negative threshold: subtract 1, then truncate.
    floor_shift = 1.0 if max_field < 2**31 else 0.0
    for temperature in temperatures:
        if abs(temperature - threshold_temperature) > _THRESHOLD_TOLERANCE * temperature:
            threshold_temperature = temperature
            shift = floor_shift if temperature > 0 else 0.0
            for k in range(0, threshold_table.size, LANES):
                scaled = load(threshold_table, k, LANES) * temperature - shift
                clipped = maximum(minimum(scaled, max_field), -max_field)
                store(thresholds, k, convert(clipped, spins.dtype))
        for i in range(np.uint64(len(spins))):
            field = compute_clipped_field(adjacency, spins, i, max_field)
            seed, table_index = draw_table_index(seed)
            spin = load(spins, i * LANES, LANES)
            is_accepted = compute_gain(spin, field) > load(thresholds, table_index, LANES)
            store(spins, i * LANES, where(is_accepted, -1 - spin, spin))


@kernel
def run_heat_bath_sweeps(
    adjacency: PairedAdjacency,
    batches: np.ndarray,
    betas: np.ndarray,
    stream: np.ndarray,
    uniform_draws: np.ndarray,
) -> None:
    """Run exact Gibbs sweeps over floating-point `batches`, shape (batches, spins, lanes).

    `betas` has shape (sweeps, batches * lanes). `uniform_draws` is a scratch buffer.
    """
    for batch_index in range(len(batches)):
        spins = batches[batch_index]
        for step in range(len(betas)):
            twice_beta = 2 * convert(load(betas[step], batch_index * LANES, LANES), spins.dtype)
            for i in range(len(spins)):
                for k in range(0, LANES, RANDOM_LANES):
                    store(uniform_draws, k, draw_uniform(stream))
                spin = load(spins, i * LANES, LANES)
                gain = compute_gain(spin, _compute_field(adjacency, spins, i))
                odds = exp(convert(twice_beta * gain, np.float32))
                is_accepted = load(uniform_draws, 0, LANES) * (1 + odds) < odds
                store(spins, i * LANES, where(is_accepted, -1 - spin, spin))


@kernel
def compute_replica_energies(
    adjacency: PairedAdjacency,
    linear: np.ndarray,
    row_scales: np.ndarray,
    batches: np.ndarray,
    spin_count: int,
    out: np.ndarray,
) -> None:
    """Write each replica's energy to `out`.

    `linear` is the external-field part of each bias, and `row_scales` the unit of each spin's row.
    """
    biases = adjacency.biases
    for batch_index in range(len(batches)):
        spins = batches[batch_index]
        twice_energy = splat(0, np.float64, LANES)
        for i in range(spin_count):
            if adjacency.is_hub[i]:
                field = _compute_hub_field(adjacency, spins, i)
            else:
                field = convert(_compute_field(adjacency, spins, i), biases.dtype)
            spin = convert(load(spins, i * LANES, LANES), biases.dtype)
            gain = compute_gain(spin, field + linear[i])
            twice_energy += convert(gain, np.float64) * row_scales[i]
        store(out, batch_index * LANES, twice_energy / 2)


@kernel
def draw_copy_counts(log_weights: np.ndarray, uniform_draw: float, copy_counts: np.ndarray) -> bool:
    """Write the counts of systematic resampling to `copy_counts`, and reset `log_weights` to zero.

    Returns False, and changes nothing, while the relative effective sample size is at least
    `MIN_RELATIVE_ESS`.
    """
    replica_count = log_weights.size
    max_log_weight = -np.inf
    for log_weight in log_weights:
        max_log_weight = max(max_log_weight, log_weight)
    weight_sum = 0.0
    squared_weight_sum = 0.0
    for log_weight in log_weights:
        weight = math.exp(log_weight - max_log_weight)
        weight_sum += weight
        squared_weight_sum += weight * weight
    if weight_sum * weight_sum >= MIN_RELATIVE_ESS * replica_count * squared_weight_sum:
        return False

    cumulative_count = uniform_draw
    assigned_count = 0
    for replica in range(replica_count):
        weight = math.exp(log_weights[replica] - max_log_weight)
        cumulative_count += weight * replica_count / weight_sum
        is_last = replica == replica_count - 1
        end = replica_count if is_last else min(int(cumulative_count), replica_count)
        copy_counts[replica] = end - assigned_count
        assigned_count = end
        log_weights[replica] = 0
    return True


@kernel
def copy_replicas(batches: np.ndarray, copy_counts: np.ndarray) -> None:
    """Overwrite the replicas whose entry of `copy_counts` is 0 with those whose entry exceeds 1."""
    source = 0
    for target in range(copy_counts.size):
        if copy_counts[target] == 0:
            while copy_counts[source] < 2:
                source += 1
            copy_counts[source] -= 1
            source_spins = batches[source // LANES]
            target_spins = batches[target // LANES]
            source_lane = np.uint64(source % LANES)
            target_lane = np.uint64(target % LANES)
            for i in range(np.uint64(len(source_spins))):
                target_spins[i, target_lane] = source_spins[i, source_lane]


@kernel
def gather_states(
    batches: np.ndarray, replica_indices: np.ndarray, node_indices: np.ndarray, out: np.ndarray
) -> None:
    """Write the selected replicas to `out` as rows of ±1, with the ghost spin gauged to +1."""
    for tile_start in range(0, node_indices.size, _TILE_SIZE):
        tile_end = min(tile_start + _TILE_SIZE, node_indices.size)
        for row in range(replica_indices.size):
            spins = batches[replica_indices[row] // LANES]
            lane = np.uint64(replica_indices[row] % LANES)
            ghost_spin = spins[-1, lane]
            for i in range(np.uint64(tile_start), np.uint64(tile_end)):
                out[row, i] = 1 if spins[node_indices[i], lane] == ghost_spin else -1


@kernel
def sum_rows(indptr: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Write the row sums of a CSR matrix to `out`."""
    for row in range(out.size):
        row_sum = 0.0
        for k in range(indptr[row], indptr[row + 1]):
            row_sum += values[k]
        out[row] = row_sum
