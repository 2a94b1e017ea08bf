"""Exact single-cell conditionals of the table RBM. `conditionals` documents the array layouts.

Each SIMD lane is one row of a tile, so that the sums over hidden units need no horizontal
reduction, and a state needs one logarithm per tile instead of one per row.
"""

import math
from typing import NamedTuple

import numpy as np

from conca.kernels.jit import inline, kernel
from conca.kernels.simd import Vector, convert, load, reinterpret, splat, store
from conca.kernels.tables.conditionals import (
    GAUSSIAN_COUNT,
    GROUP_COUNT,
    HIDDEN_COUNT,
    LANES,
    compute_hidden_inputs,
    normalize_hidden_groups,
)
from conca.kernels.vector_math import log

#: The number of blocks in a fitted model is at most this.
MAX_BLOCK_COUNT = 4
#: The product of this many normalizer ratios, each within e^±20, is in the range of float32.
_FACTOR_COUNT = 4
_GAUSSIANS_PER_GROUP = GAUSSIAN_COUNT // GROUP_COUNT
_MANTISSA_BIT_COUNT = 23
_MANTISSA_MASK = 2**_MANTISSA_BIT_COUNT - 1
_ONE_BITS = 0x3F800000  # the float32 1.0
_LN2 = math.log(2)


class Ensemble(NamedTuple):
    """The parameters of all blocks. The weights have a leading axis for them."""

    state_offsets: np.ndarray
    weights: np.ndarray
    exp_weights: np.ndarray
    #: (visible_count,): the sum over the blocks.
    visible_biases: np.ndarray
    hidden_temperature: float


class LogitBuffers(NamedTuple):
    """The scratch arrays of `compute_state_logits`."""

    #: (block_count, LANES, hidden_count): the hidden means of a tile of rows.
    row_means: np.ndarray
    #: (1, hidden_count): those of one block and row, without one of the row's cells.
    cell_means: np.ndarray
    #: (block_count, hidden_count, LANES): the `cell_means` of the tile, with a lane per row.
    tile_means: np.ndarray


@kernel
def compute_state_logits(
    ensemble: Ensemble,
    codes: np.ndarray,
    first_column: int,
    stop_column: int,
    buffers: LogitBuffers,
    logits: np.ndarray,
) -> None:
    """Compute the logit of each state in a range of columns, given the other cells.

    `logits[state, row]` receives the mean over the blocks. Its second axis must be padded to a
    multiple of `LANES`, and the padding is overwritten.
    """
    column_range = (first_column, stop_column)
    hidden_count = ensemble.weights.shape[2]
    if hidden_count == HIDDEN_COUNT:
        _compute_state_logits(ensemble, codes, column_range, buffers, logits, HIDDEN_COUNT)
    else:  # A model of format version 1.
        _compute_state_logits(ensemble, codes, column_range, buffers, logits, hidden_count)


@inline
def _compute_state_logits(
    ensemble: Ensemble,
    codes: np.ndarray,
    column_range: tuple[int, int],
    buffers: LogitBuffers,
    logits: np.ndarray,
    hidden_count: int,
) -> None:
    state_offsets, weights, _, visible_biases, _ = ensemble
    block_share = np.float32(1 / len(weights))
    first_unit = state_offsets[column_range[0]]
    for tile_start in range(0, len(codes), LANES):
        tile_codes = codes[tile_start : tile_start + LANES]
        for block in range(len(weights)):
            means = buffers.row_means[block]
            for row, row_codes in enumerate(tile_codes):
                compute_hidden_inputs(
                    row_codes, state_offsets, weights[block], means, row, hidden_count
                )
                normalize_hidden_groups(means, row, hidden_count)

        for column in range(*column_range):
            _compute_tile_means(ensemble, tile_codes, column, buffers, hidden_count)
            for unit in range(state_offsets[column], state_offsets[column + 1]):
                sums = _sum_block_logits(ensemble, unit, buffers.tile_means, hidden_count)
                offset = (unit - first_unit) * logits.shape[1] + tile_start
                store(logits, offset, (sums + visible_biases[unit]) * block_share)


@inline
def _compute_tile_means(
    ensemble: Ensemble,
    tile_codes: np.ndarray,
    column: int,
    buffers: LogitBuffers,
    hidden_count: int,
) -> None:
    """Set `buffers.tile_means` to the hidden means of the rows, with `column` unknown."""
    row_means, cell_means, tile_means = buffers
    for block in range(len(row_means)):
        exp_weights = ensemble.exp_weights[block]
        for row in range(len(tile_codes)):
            means = row_means[block, row]
            code = tile_codes[row, column]
            if code >= 0:
                active_unit = ensemble.state_offsets[column] + code
                _remove_cell(exp_weights[active_unit], means, cell_means, hidden_count)
                means = cell_means[0]
            offset = block * hidden_count * LANES + row
            for unit in range(hidden_count):
                store(tile_means, offset + unit * LANES, load(means, unit, 1))


@inline
def _remove_cell(
    exp_weights: np.ndarray, means: np.ndarray, cell_means: np.ndarray, hidden_count: int
) -> None:
    """Set `cell_means` to the hidden `means` with the visible unit of `exp_weights` off."""
    categorical_count = hidden_count - GAUSSIAN_COUNT
    normalizers = splat(0.0, np.float32, LANES)
    for unit in range(0, categorical_count, LANES):
        unnormalized_means = load(means, unit, LANES) / load(exp_weights, unit, LANES)
        store(cell_means, unit, unnormalized_means)
        normalizers += unnormalized_means
    reciprocals = 1 / normalizers
    for unit in range(0, categorical_count, LANES):
        store(cell_means, unit, load(cell_means, unit, LANES) * reciprocals)
    for unit in range(categorical_count, hidden_count, LANES):
        store(cell_means, unit, load(means, unit, LANES) - load(exp_weights, unit, LANES))


@inline
def _sum_products(
    exp_weights: np.ndarray, means: np.ndarray, start: int, count: int, step: int
) -> Vector:
    """Sum `exp_weights[unit] * means[unit]` over `count` > 0 units from `start`, `step` apart."""
    sums = load(means, start * LANES, LANES) * exp_weights[np.uint64(start)]
    for index in range(1, count):
        unit = start + index * step
        sums += load(means, unit * LANES, LANES) * exp_weights[np.uint64(unit)]
    return sums


@inline
def _sum_block_logits(
    ensemble: Ensemble, visible_unit: int, tile_means: np.ndarray, hidden_count: int
) -> Vector:
    """Sum the hidden layer's term of `visible_unit` over the blocks, in each row of a tile.

    Turning the unit on multiplies the normalizer of each categorical group by a ratio. The product
    of all ratios is kept as a mantissa and a binary exponent, so that it cannot overflow.
    """
    categorical_count = hidden_count - GAUSSIAN_COUNT
    group_size = categorical_count // GROUP_COUNT
    mantissas = splat(1.0, np.float32, LANES)
    exponents = splat(0, np.int32, LANES)
    gaussian_sums = splat(0.0, np.float32, LANES)
    for block in range(len(tile_means)):
        weights = ensemble.exp_weights[block, visible_unit]
        means = tile_means[block]
        for first_group in range(0, GROUP_COUNT, _FACTOR_COUNT):
            products = splat(1.0, np.float32, LANES)
            for factor in range(_FACTOR_COUNT):
                group = first_group + factor
                products *= _sum_products(weights, means, group, group_size, GROUP_COUNT)
            bits = reinterpret(products, np.int32)
            exponents += (bits - _ONE_BITS) >> _MANTISSA_BIT_COUNT
            mantissas *= reinterpret((bits & _MANTISSA_MASK) | _ONE_BITS, np.float32)
            # Short sums of the Gaussian terms keep the dependency chain of the additions short.
            first_unit = categorical_count + _GAUSSIANS_PER_GROUP * first_group
            unit_count = _GAUSSIANS_PER_GROUP * _FACTOR_COUNT
            gaussian_sums += _sum_products(weights, means, first_unit, unit_count, 1)
    log_ratios = log(mantissas) + convert(exponents, np.float32) * _LN2
    return log_ratios * ensemble.hidden_temperature + gaussian_sums
