"""Mean-field inference for the positive phase of a deep Boltzmann machine."""

import numpy as np

from conca.kernels.boltzmann.arrays import LANES, TARGET, ChainBatch, NetworkArrays
from conca.kernels.boltzmann.gibbs import update_hidden_input, update_visible_input
from conca.kernels.boltzmann.gradient_update import approximate_sigmoid
from conca.kernels.boltzmann.sparse_matmul import compress_matrix, compress_row
from conca.kernels.jit import inline, kernel
from conca.kernels.random import draw_uniform
from conca.kernels.simd import Vector, convert, load, store, where
from conca.kernels.vector_math import absolute

# Smaller changes of a mean are deferred until they accumulate, which keeps the products sparse.
_MIN_MEAN_CHANGE = 0.015


@inline
def _update_means(state: np.ndarray, deltas: np.ndarray, index: int, means: Vector) -> None:
    """Set `state` to `means` where they differ by over `_MIN_MEAN_CHANGE`; store the `deltas`."""
    old_means = load(state, index, LANES)
    delta = where(absolute(means - old_means) > _MIN_MEAN_CHANGE, means - old_means, 0.0)
    store(state, index, old_means + delta)
    store(deltas, index, delta)


@inline
def _compute_visible_means(network: NetworkArrays, batch: ChainBatch, chain: int, i: int) -> Vector:
    """Compute the conditional means of free binary units. Other units keep their values."""
    bias = load(network.visible_bias[TARGET], i, LANES)
    field = load(batch.visible_input[chain], i, LANES) + bias
    is_updated = (load(batch.is_free[chain], i, LANES) & load(network.is_binary, i, LANES)) != 0
    return where(is_updated, approximate_sigmoid(field), load(batch.visible[chain], i, LANES))


@kernel
def run_mean_field(network: NetworkArrays, batch: ChainBatch, step_count: int) -> None:
    """Iterate the mean-field equations of binary units, directly after `recompute_inputs`.

    `batch.hidden_input` remains that of the visible means. The visible units are then sampled from
    their means, which makes the gradient sparse without changing its expectation.
    """
    deltas = batch.scratch[0]
    visible_width = batch.visible.shape[1]
    hidden_width = batch.hidden.shape[1]
    for _ in range(step_count):
        for chain in range(len(batch.visible)):
            for j in range(0, hidden_width, LANES):
                bias = load(network.hidden_bias[TARGET], j, LANES)
                field = load(batch.hidden_input[chain], j, LANES) + bias
                _update_means(batch.hidden[chain], deltas, j, approximate_sigmoid(field))
            compress_row(deltas, hidden_width, batch.changes, chain)
        update_visible_input(network, batch)
        for chain in range(len(batch.visible)):
            for i in range(0, visible_width, LANES):
                means = _compute_visible_means(network, batch, chain, i)
                _update_means(batch.visible[chain], deltas, i, means)
            compress_row(deltas, visible_width, batch.changes, chain)
        update_hidden_input(network, batch)
    for chain in range(len(batch.visible)):
        for i in range(0, visible_width, LANES):
            means = _compute_visible_means(network, batch, chain, i)
            is_active = draw_uniform(batch.rng_states[chain]) < means
            store(batch.visible[chain], i, convert(is_active, np.float32))
    compress_matrix(batch.visible, batch.changes)
