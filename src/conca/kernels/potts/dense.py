"""Energies and heat-bath sweeps on dense couplings, with an equal state count for all variables.

The local energies of a variable are a sum of one row of its *slab* per active unit. A slab has
shape (block_count, unit_count * LANES): it holds `LANES` of the variable's states at a time, so
that the rows in use fit in the L1 cache. Configurations are processed in *tiles* of `LANES`. Their
active units are stored as offsets into a slab, in *slots* of one offset per configuration.
"""

import numpy as np

from conca.kernels.categorical import fill_uniforms
from conca.kernels.jit import inline, kernel
from conca.kernels.prefetch import prefetch_range
from conca.kernels.simd import Vector, convert, load, splat, store
from conca.kernels.simd_shuffle import TILE_SIDE, transpose_tile
from conca.kernels.vector_math import exp, minimum

LANES = TILE_SIDE
# With few tiles most rows of a block are never read, so requesting all of them would be slower.
_MAX_PREFETCH_COUNT = 2048


@kernel
def compute_dense_energies(
    couplings: np.ndarray, fields: np.ndarray, states: np.ndarray, out: np.ndarray
) -> None:
    """Write the float64 energy of each row of `states` to `out`. `fields` has shape (n, q)."""
    variable_count, state_count = fields.shape
    for row in range(len(states)):
        out[row] = 0.0
    # With the variable outermost, only its own rows of `couplings` need to stay in the cache.
    for variable in range(variable_count):
        for row in range(len(states)):
            state = states[row]
            unit_couplings = couplings[variable * state_count + state[variable]]
            energy = fields[variable, state[variable]]
            for other in range(variable):
                energy += unit_couplings[np.uint64(other * state_count + state[other])]
            out[row] += energy


@inline
def _sum_slab_rows(rows: np.ndarray, slots: np.ndarray, start: Vector, out: np.ndarray) -> None:
    """Write `start` plus the sum of the `rows` at `slots[:, k]` to `out[k]`."""
    for lane in range(0, LANES, 4):  # four sums at a time hide the latency of an addition
        first_sum = second_sum = third_sum = fourth_sum = start
        for slot in range(len(slots)):
            first_sum += load(rows, slots[slot, lane], LANES)
            second_sum += load(rows, slots[slot, lane + 1], LANES)
            third_sum += load(rows, slots[slot, lane + 2], LANES)
            fourth_sum += load(rows, slots[slot, lane + 3], LANES)
        store(out, lane * LANES, first_sum)
        store(out, (lane + 1) * LANES, second_sum)
        store(out, (lane + 2) * LANES, third_sum)
        store(out, (lane + 3) * LANES, fourth_sum)


@inline
def gather_local_energies(
    slab: np.ndarray,
    fields: np.ndarray,
    slots: np.ndarray,
    tile_starts: np.ndarray,
    tile_buffer: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write one variable's local energies to `out`, with the axes (tile, state, lane).

    Tile t owns the `slots` from `tile_starts[t]` to `tile_starts[t + 1]`.
    """
    tile_count = len(tile_starts) - 1
    block_size = slab.shape[1]
    # Each tile requests a part of the next block in memory, which hides the latency of reading it.
    prefetch_count = min(block_size // tile_count, _MAX_PREFETCH_COUNT)
    for block in range(len(slab)):
        block_fields = load(fields, block * LANES, LANES)
        for tile in range(tile_count):
            prefetch_range(slab, (block + 1) * block_size + tile * prefetch_count, prefetch_count)
            tile_slots = slots[tile_starts[tile] : tile_starts[tile + 1]]
            _sum_slab_rows(slab[block], tile_slots, block_fields, tile_buffer)
            transpose_tile(tile_buffer, (0, 0), out[tile], (block * LANES, 0))


@inline
def exponentiate_energies(
    energies: np.ndarray, state_count: int, betas: Vector
) -> tuple[Vector, Vector]:
    """Replace a tile's `energies` by exp(-beta * (energy - minimum)); return minimum and sum."""
    min_energy = load(energies, 0, LANES)
    for state in range(1, state_count):
        min_energy = minimum(min_energy, load(energies, state * LANES, LANES))
    total = splat(0, np.float32, LANES)
    for state in range(state_count):
        weight = exp(betas * (min_energy - load(energies, state * LANES, LANES)))
        store(energies, state * LANES, weight)
        total += weight
    return min_energy, total


@inline
def _draw_values(energies: np.ndarray, state_count: int, betas: Vector, uniforms: Vector) -> Vector:
    """Draw one state per lane from a tile's local `energies`, by inversion."""
    _, total = exponentiate_energies(energies, state_count, betas)
    remainder = uniforms * total
    values = splat(0, np.uint32, LANES)
    for state in range(state_count - 1):
        remainder -= load(energies, state * LANES, LANES)
        values += convert(remainder > 0, np.uint32)
    return values


@kernel
def run_dense_sweeps(
    slabs: np.ndarray,
    fields: np.ndarray,
    state_count: int,
    slots: np.ndarray,
    tile_starts: np.ndarray,
    betas: np.ndarray,
    stream: np.ndarray,
    uniforms: np.ndarray,
    tile_buffer: np.ndarray,
    local_energies: np.ndarray,
) -> None:
    """Run one heat-bath sweep per row of `betas`, which has one column per lane of each tile.

    Each tile has one slot per variable. `uniforms` has at least one entry per chain.
    """
    for sweep in range(len(betas)):
        for variable in range(len(slabs)):
            gather_local_energies(
                slabs[variable], fields[variable], slots, tile_starts, tile_buffer, local_energies
            )
            fill_uniforms(stream, uniforms)
            for tile in range(len(tile_starts) - 1):
                tile_betas = load(betas[sweep], tile * LANES, LANES)
                tile_uniforms = load(uniforms, tile * LANES, LANES)
                values = _draw_values(local_energies[tile], state_count, tile_betas, tile_uniforms)
                offsets = (values + variable * state_count) * LANES
                store(slots, (tile_starts[tile] + variable) * LANES, offsets)
