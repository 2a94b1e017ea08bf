"""The negative log conditional likelihood of one column, and its gradient.

Couplings are taken relative to each column's consensus state, so a sequence only has slots for
the columns at which it differs from the consensus. The layout is that of `dense.py`.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.jit import inline, kernel
from conca.kernels.potts.dense import LANES, exponentiate_energies, gather_local_energies
from conca.kernels.simd import load, reduce_sum, splat, store, where
from conca.kernels.simd_shuffle import transpose_tile
from conca.kernels.vector_math import log


class ColumnTerms(NamedTuple):
    """The couplings and fields of one column, or the gradient with respect to them."""

    slab: np.ndarray
    fields: np.ndarray


class SequenceTiles(NamedTuple):
    """Tiles of sequences. Slots are padded with consensus units, and weights with 0."""

    slots: np.ndarray
    tile_starts: np.ndarray
    #: The state of each sequence in the column, as uint8.
    targets: np.ndarray
    weights: np.ndarray


@kernel
def subtract_consensus(terms: ColumnTerms, frequencies: np.ndarray, consensus: np.ndarray) -> None:
    """Convert `terms` of centered units to equivalent terms with zero consensus couplings."""
    column_count, state_count = frequencies.shape
    for block in range(len(terms.slab)):
        rows = terms.slab[block]
        fields = load(terms.fields, block * LANES, LANES)
        for column in range(column_count):
            start = column * state_count * LANES
            consensus_row = load(rows, start + consensus[column] * LANES, LANES)
            for state in range(state_count):
                row = load(rows, start + state * LANES, LANES) - consensus_row
                store(rows, start + state * LANES, row)
                fields -= row * frequencies[column, state]
        store(terms.fields, block * LANES, fields)


@kernel
def restore_consensus(
    gradient: ColumnTerms, frequencies: np.ndarray, consensus: np.ndarray
) -> None:
    """Apply the chain rule of `subtract_consensus` to `gradient`, in place."""
    column_count, state_count = frequencies.shape
    for block in range(len(gradient.slab)):
        rows = gradient.slab[block]
        field_gradient = load(gradient.fields, block * LANES, LANES)
        for column in range(column_count):
            start = column * state_count * LANES
            consensus_row = splat(0, np.float32, LANES)
            for state in range(state_count):
                if state != consensus[column]:
                    row = load(rows, start + state * LANES, LANES)
                    row -= field_gradient * frequencies[column, state]
                    store(rows, start + state * LANES, row)
                    consensus_row -= row
            store(rows, start + consensus[column] * LANES, consensus_row)


@inline
def _convert_to_residuals(
    energies: np.ndarray, state_count: int, tiles: SequenceTiles, tile: int
) -> float:
    """Replace a tile's local `energies` by the gradient of its loss, and return that loss."""
    targets = load(tiles.targets, tile * LANES, LANES)
    weights = load(tiles.weights, tile * LANES, LANES)
    target_energies = load(energies, 0, LANES)
    for state in range(1, state_count):
        state_energies = load(energies, state * LANES, LANES)
        target_energies = where(targets == state, state_energies, target_energies)
    min_energy, total = exponentiate_energies(energies, state_count, splat(1, np.float32, LANES))
    scale = weights / total
    for state in range(state_count):
        expected_weights = load(energies, state * LANES, LANES) * scale
        store(energies, state * LANES, where(targets == state, weights, 0) - expected_weights)
    return reduce_sum(weights * (target_energies - min_energy + log(total)))


@kernel
def accumulate_gradient(
    terms: ColumnTerms,
    state_count: int,
    tiles: SequenceTiles,
    tile_buffer: np.ndarray,
    local_energies: np.ndarray,
    gradient: ColumnTerms,
) -> float:
    """Add the gradient of the weighted loss of `tiles` to `gradient`, and return that loss.

    The padding of `terms` must be zero, which keeps the padding of `gradient` zero.
    """
    tile_count = len(tiles.tile_starts) - 1
    gather_local_energies(
        terms.slab, terms.fields, tiles.slots, tiles.tile_starts, tile_buffer, local_energies
    )
    loss = 0.0
    for tile in range(tile_count):
        loss += _convert_to_residuals(local_energies[tile], state_count, tiles, tile)
    for block in range(len(gradient.slab)):
        rows = gradient.slab[block]
        field_gradient = splat(0, np.float32, LANES)
        for tile in range(tile_count):
            transpose_tile(local_energies[tile], (block * LANES, 0), tile_buffer, (0, 0))
            slots = tiles.slots[tiles.tile_starts[tile] : tiles.tile_starts[tile + 1]]
            # One sequence at a time: its slots are distinct, so the updates are independent.
            for lane in range(LANES):
                residuals = load(tile_buffer, lane * LANES, LANES)
                field_gradient += residuals
                for slot in range(len(slots)):
                    offset = slots[slot, lane]
                    store(rows, offset, load(rows, offset, LANES) + residuals)
        field_gradient += load(gradient.fields, block * LANES, LANES)
        store(gradient.fields, block * LANES, field_gradient)
    return loss
