"""Sparse-dense matrix products, which compute every field and every gradient.

Few units are active, and fewer change in one step, so adding their weight rows is faster than a
dense product.
"""

import numpy as np

from conca.kernels.boltzmann.arrays import LANES, NetworkArrays, SparseBuffer
from conca.kernels.jit import inline, kernel
from conca.kernels.simd import (
    Vector,
    convert,
    load,
    reduce_sum,
    reinterpret,
    splat,
    store,
    to_bitmask,
    where,
)
from conca.kernels.simd_shuffle import TILE_SIDE, interleave_blocks, permute_lanes, transpose_tile
from conca.kernels.vector_math import absolute

_STRIP_WIDTH = 4 * LANES  # output columns whose accumulators fit in registers
_HALF_STRIP_WIDTH = _STRIP_WIDTH // 2
_HALF_LANES = LANES // 2

# Lookup tables indexed by an 8-bit mask: its population count, and the indices of its set bits.
_BYTE_BITS = np.arange(256)[:, None] >> np.arange(8) & 1
_POPULATION_COUNTS = _BYTE_BITS.sum(axis=1).astype(np.uint8)
_SET_BIT_INDICES = np.argsort(-_BYTE_BITS, axis=1, kind="stable").astype(np.uint8)


@inline
def fill_zeros(array: np.ndarray) -> None:
    """Set every entry of a contiguous float32 array to zero."""
    for index in range(0, array.size, LANES):
        store(array, index, splat(0, np.float32, LANES))


@inline
def add_scaled(out: np.ndarray, scale: float, source: np.ndarray) -> None:
    """Compute `out += scale * source` over the first `out.size` entries."""
    for index in range(0, out.size, LANES):
        store(out, index, load(out, index, LANES) + load(source, index, LANES) * scale)


@inline
def compress_row(dense_row: np.ndarray, width: int, sparse: SparseBuffer, row: int) -> None:
    """Write the nonzero entries of `dense_row[:width]` into row `row` of `sparse`."""
    indices = sparse.indices[row]
    values = sparse.values[row]
    count = 0
    # Lookup tables replace a per-entry branch, which the CPU could not predict.
    for start in range(0, width, 8):
        entries = load(dense_row, start, 8)
        nonzero_mask = np.uint64(to_bitmask(entries != 0))
        nonzero_lanes = convert(load(_SET_BIT_INDICES, 8 * nonzero_mask, 8), np.int32)
        store(indices, count, nonzero_lanes + start)
        store(values, count, permute_lanes(entries, nonzero_lanes))
        count += _POPULATION_COUNTS[nonzero_mask]
    sparse.counts[row] = count


@kernel
def compress_matrix(matrix: np.ndarray, sparse: SparseBuffer) -> None:
    """Write the nonzero entries of `matrix` into `sparse`."""
    for row in range(len(matrix)):
        compress_row(matrix[row], matrix.shape[1], sparse, row)


@inline
def replace_state(
    state: np.ndarray,
    new_state: np.ndarray,
    other_input: np.ndarray,
    changes: SparseBuffer,
    chain: int,
    force_recompute: bool,
) -> None:
    """Copy `new_state` to `state`, and record in `changes` what the other layer's input lacks.

    That is the changed units. If there are no fewer of those than active units, or with
    `force_recompute`, it is the active units, and `other_input` is zeroed. Overwrites `new_state`.
    """
    changed_minus_active = splat(0, np.int32, LANES)
    for index in range(0, state.size, LANES):
        value = load(new_state, index, LANES)
        delta = value - load(state, index, LANES)
        changed_minus_active += convert(delta != 0, np.int32) - convert(value != 0, np.int32)
        store(state, index, value)
        store(new_state, index, delta)
    pending = new_state
    if force_recompute or reduce_sum(changed_minus_active) >= 0:
        fill_zeros(other_input)
        pending = state
    compress_row(pending, state.size, changes, chain)


@inline
def _pack_pair(first: Vector, second: Vector) -> Vector:
    """Pack two float32 vectors into one, with a relative error of at most 0.4% each.

    The low half of each word holds the upper 16 bits of `second`. The whole word is the float
    nearest to `first` that ends in those bits.
    """
    low = (reinterpret(second, np.uint32) + 0x8000) >> 16
    first = where(absolute(first) > 1e-20, first, 1e-20)  # a packed zero would be a slow denormal
    high = reinterpret(first, np.uint32) + 0x8000 - low
    return reinterpret((high & 0xFFFF0000) | low, np.float32)


@inline
def _unpack_second(words: Vector) -> Vector:
    """Return the second operand of `_pack_pair`. The words themselves approximate the first."""
    return reinterpret(reinterpret(words, np.uint32) << 16, np.float32)


@inline
def pack_row(row: np.ndarray, width: int, packed_row: np.ndarray) -> None:
    """Pack each `LANES` entries of `row[:width]` into `LANES // 2` words of `packed_row`."""
    for index in range(0, width, LANES):
        first = load(row, index, _HALF_LANES)
        second = load(row, index + _HALF_LANES, _HALF_LANES)
        store(packed_row, index // 2, _pack_pair(first, second))


@inline
def load_entries(matrix: np.ndarray, row: int, column: int, is_packed: bool) -> Vector:
    """Load `matrix[row, column : column + LANES]`, unpacking the entries if `is_packed`."""
    if is_packed:
        words = load(matrix, row * matrix.shape[1] + column // 2, _HALF_LANES)
        return interleave_blocks(words, _unpack_second(words))
    return load(matrix, row * matrix.shape[1] + column, LANES)


@kernel
def add_product(
    out: np.ndarray, sparse: SparseBuffer, matrix: np.ndarray, is_packed: bool, lower_only: bool
) -> None:
    """Compute `out += sparse @ matrix`. With `lower_only`, skip the tiles above the diagonal.

    The product is bound by cache bandwidth, so a packed `matrix` takes half the time.
    """
    row_count, width = out.shape
    stride = matrix.shape[1]
    remainder_start = width - width % _STRIP_WIDTH
    # The column loop is outermost, so that one strip of `matrix` stays in cache for all rows.
    for column in range(0, remainder_start, _STRIP_WIDTH):
        for row in range(column if lower_only else 0, row_count):
            indices = sparse.indices[row]
            values = sparse.values[row]
            offset = row * width + column
            if is_packed:
                first_sums = splat(0, np.float32, _HALF_STRIP_WIDTH)
                second_sums = splat(0, np.float32, _HALF_STRIP_WIDTH)
                for entry in range(sparse.counts[row]):
                    words = load(matrix, indices[entry] * stride + column // 2, _HALF_STRIP_WIDTH)
                    first_sums += words * values[entry]
                    second_sums += _unpack_second(words) * values[entry]
                sums = load(out, offset, _STRIP_WIDTH) + interleave_blocks(first_sums, second_sums)
            else:
                sums = load(out, offset, _STRIP_WIDTH)
                for entry in range(sparse.counts[row]):
                    strip = load(matrix, indices[entry] * stride + column, _STRIP_WIDTH)
                    sums += strip * values[entry]
            store(out, offset, sums)
    # The remaining columns use two accumulators, to hide the latency of the additions.
    for column in range(remainder_start, width, LANES):
        for row in range(column if lower_only else 0, row_count):
            indices = sparse.indices[row]
            values = sparse.values[row]
            count = sparse.counts[row]
            even_sums = load(out, row * width + column, LANES)
            odd_sums = splat(0, np.float32, LANES)
            indices[count] = indices[0]  # a zero sentinel completes the last pair of entries
            values[count] = 0
            for entry in range(0, count, 2):
                even = np.uint64(entry)
                odd = np.uint64(entry + 1)
                even_sums += load_entries(matrix, indices[even], column, is_packed) * values[even]
                odd_sums += load_entries(matrix, indices[odd], column, is_packed) * values[odd]
            store(out, row * width + column, even_sums + odd_sums)


@kernel
def pack_weights(weights: np.ndarray, network: NetworkArrays, scratch: np.ndarray) -> None:
    """Write `weights` into both weight matrices of a packed `network`.

    `scratch` has `LANES // 2` rows that are at least as wide as the hidden layer.
    """
    hidden_width = len(network.transposed_weights)
    for i in range(0, len(weights), LANES):
        for offset in range(_HALF_LANES):
            first_row = weights[i + offset]
            second_row = weights[i + offset + _HALF_LANES]
            pack_row(first_row, hidden_width, network.weights[i + offset])
            pack_row(second_row, hidden_width, network.weights[i + offset + _HALF_LANES])
            for j in range(0, hidden_width, LANES):
                words = _pack_pair(load(first_row, j, LANES), load(second_row, j, LANES))
                store(scratch[offset], j, words)
        for j in range(0, hidden_width, TILE_SIDE):
            transpose_tile(scratch, (np.int64(0), j), network.transposed_weights, (j, i // 2))


@kernel
def mirror_lower_triangle(matrix: np.ndarray) -> None:
    """Make `matrix` symmetric by copying its lower triangle to its upper triangle."""
    for tile_row in range(0, len(matrix), TILE_SIDE):
        for tile_column in range(0, tile_row, TILE_SIDE):
            transpose_tile(matrix, (tile_row, tile_column), matrix, (tile_column, tile_row))
        for row in range(tile_row, tile_row + TILE_SIDE):
            for column in range(tile_row, row):
                matrix[column, row] = matrix[row, column]
