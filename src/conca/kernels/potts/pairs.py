"""Kernels on *pair blocks*: one q × q block per pair of columns i > j, at index i (i - 1) / 2 + j.

A block's first axis is the state of column i. Slabs are described in `conca.kernels.potts.dense`.
"""

import numpy as np

from conca.kernels.jit import inline, kernel
from conca.kernels.potts.dense import LANES


@inline
def _get_first_pair(column: int) -> int:
    return column * (column - 1) // 2


@inline
def _locate_block(column: int, other: int, state_count: int) -> tuple[int, int, int]:
    """Return the pair of two columns, and the flat strides of their states within its block."""
    if other < column:
        return _get_first_pair(column) + other, state_count, 1
    return _get_first_pair(other) + column, 1, state_count


@kernel
def fill_slab(blocks: np.ndarray, column: int, slab: np.ndarray) -> None:
    """Copy the `blocks` of `column` to `slab`, whose other entries must already be zero."""
    state_count = blocks.shape[1]
    for other in range(slab.shape[1] // (state_count * LANES)):
        if other == column:
            continue
        pair, stride, other_stride = _locate_block(column, other, state_count)
        block = blocks[pair].flat
        for state in range(state_count):
            entries = slab[state // LANES, other * state_count * LANES + state % LANES :]
            for other_state in range(state_count):
                entries[other_state * LANES] = block[state * stride + other_state * other_stride]


@kernel
def add_slab(slab: np.ndarray, column: int, blocks: np.ndarray) -> None:
    """Add `slab` to the `blocks` of `column`. This is the transpose of `fill_slab`."""
    state_count = blocks.shape[1]
    for other in range(slab.shape[1] // (state_count * LANES)):
        if other == column:
            continue
        pair, stride, other_stride = _locate_block(column, other, state_count)
        block = blocks[pair].flat
        for state in range(state_count):
            entries = slab[state // LANES, other * state_count * LANES + state % LANES :]
            for other_state in range(state_count):
                block[state * stride + other_state * other_stride] += entries[other_state * LANES]


@kernel
def compute_column_covariances(
    states: np.ndarray, weights: np.ndarray, frequencies: np.ndarray, column: int, out: np.ndarray
) -> None:
    """Write the covariances of `column` with each earlier column to its blocks of `out`.

    `weights` sums to 1, and `frequencies`, of shape (column_count, q), holds the weighted means.
    """
    blocks = out[_get_first_pair(column) : _get_first_pair(column + 1)]
    state_count = frequencies.shape[1]
    for other in range(column):
        for state in range(state_count):
            for other_state in range(state_count):
                product = frequencies[column, state] * frequencies[other, other_state]
                blocks[other, state, other_state] = -product
    for row in range(len(states)):
        sequence = states[row]
        state = sequence[column]
        weight = weights[row]
        for other in range(column):
            blocks[other, state, sequence[other]] += weight


@kernel
def add_block_products(blocks: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    """Add the product of the symmetric matrix of `blocks` with `vectors` to `out`, both (L, q)."""
    column_count, state_count = vectors.shape
    for column in range(column_count):
        for other in range(column):
            block = blocks[_get_first_pair(column) + other]
            for state in range(state_count):
                product = 0.0
                for other_state in range(state_count):
                    product += block[state, other_state] * vectors[other, other_state]
                    out[other, other_state] += block[state, other_state] * vectors[column, state]
                out[column, state] += product
