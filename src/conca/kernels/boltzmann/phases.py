"""The positive and negative phases of training, and the loop over mini-batches."""

import math

import numpy as np

from conca.kernels.boltzmann.arrays import LANES, ChainBatch, NetworkArrays, SparseRows
from conca.kernels.boltzmann.gibbs import (
    recompute_coupling_input,
    recompute_inputs,
    run_gibbs_steps,
    sample_visible_layer,
    update_hidden_input,
    update_visible_input,
)
from conca.kernels.boltzmann.gradient_update import apply_gradient
from conca.kernels.boltzmann.optimizer_state import OptimizerState
from conca.kernels.boltzmann.sparse_matmul import add_scaled, compress_matrix, fill_zeros
from conca.kernels.jit import kernel
from conca.kernels.random import draw_uniform
from conca.kernels.simd import convert, load, splat, store, where


@kernel
def _restart_chains(network: NetworkArrays, batch: ChainBatch, betas: np.ndarray) -> None:
    """Run Gibbs steps from `batch.visible`, and record the active visible units in `changes`."""
    recompute_inputs(network, batch)
    if len(betas):
        run_gibbs_steps(network, batch, betas)
        compress_matrix(batch.visible, batch.changes)


@kernel
def run_positive_phase(
    network: NetworkArrays,
    rows: SparseRows,
    row_indices: np.ndarray,
    initial_means: np.ndarray,
    batch: ChainBatch,
    betas: np.ndarray,
) -> None:
    """Clamp each chain to one of `row_indices`, and sample its missing values.

    Missing values start from `initial_means` and get one Gibbs step per row of `betas`.
    """
    fill_zeros(batch.visible)
    active = batch.changes
    is_complete_binary = rows.observed_count == rows.unit_count and not len(betas)
    for chain in range(len(row_indices)):
        state = batch.visible[chain]
        is_free = batch.is_free[chain]
        has_fractional_values = False
        for i in range(0, state.size, LANES):
            store(is_free, i, splat(0, np.uint8, LANES))
        for i in range(rows.observed_count, rows.unit_count):
            state[i] = initial_means[i]
            is_free[i] = 1
        start = rows.starts[row_indices[chain]]
        count = rows.starts[row_indices[chain] + 1] - start
        active.counts[chain] = count
        for entry in range(count):
            unit = rows.indices[np.uint64(start + entry)]
            value = rows.values[np.uint64(start + entry)]
            state[np.uint64(unit)] = value
            active.values[chain, entry] = value
            active.indices[chain, entry] = unit
            if value != 1:
                has_fractional_values = True
                is_complete_binary = False
                if math.isnan(value):
                    state[unit] = initial_means[unit]
                    is_free[unit] = 1
        if has_fractional_values:  # a binary unit's value in (0, 1) is its activation probability
            for i in range(0, state.size, LANES):
                values = load(state, i, LANES)
                samples = convert(draw_uniform(batch.rng_states[chain]) < values, np.float32)
                store(state, i, where(load(network.is_binary, i, LANES) != 0, samples, values))
    if is_complete_binary:
        fill_zeros(batch.hidden_input)
        update_hidden_input(network, batch)
    else:
        _restart_chains(network, batch, betas)


@kernel
def run_negative_phase(
    network: NetworkArrays,
    positive: ChainBatch,
    negative: ChainBatch,
    betas: np.ndarray,
    is_persistent: bool,
) -> None:
    """Advance the `negative` chains by one Gibbs step per row of `betas`.

    Non-persistent chains restart at `positive.visible`. Persistent chains continue from the hidden
    layer that `apply_gradient` sampled, which saves one matrix product.
    """
    if not is_persistent:
        fill_zeros(negative.visible)
        add_scaled(negative.visible, 1, positive.visible)
    if not (is_persistent and len(betas)):
        _restart_chains(network, negative, betas)
        return
    if len(network.couplings):
        compress_matrix(negative.visible, negative.changes)
        recompute_coupling_input(network, negative)
    compress_matrix(negative.hidden, negative.changes)
    fill_zeros(negative.visible_input)
    update_visible_input(network, negative)
    sample_visible_layer(network, negative, betas[0], np.bool_(True))
    update_hidden_input(network, negative)
    if len(betas) > 1:
        run_gibbs_steps(network, negative, betas[1:])
        compress_matrix(negative.visible, negative.changes)


@kernel
def run_updates(
    network: NetworkArrays,
    rows: SparseRows,
    batch_indices: np.ndarray,
    learning_rates: np.ndarray,
    positive: ChainBatch,
    negative: ChainBatch,
    state: OptimizerState,
    positive_betas: np.ndarray,
    negative_betas: np.ndarray,
    is_persistent: bool,
) -> None:
    """Run both phases and one gradient step for each row of `batch_indices`.

    The loop is compiled because Python's call overhead would dominate on small models.
    """
    for update in range(len(learning_rates)):
        run_positive_phase(
            network, rows, batch_indices[update], state.visible.center, positive, positive_betas
        )
        run_negative_phase(network, positive, negative, negative_betas, is_persistent)
        apply_gradient(network, positive, negative, state, learning_rates[update])
