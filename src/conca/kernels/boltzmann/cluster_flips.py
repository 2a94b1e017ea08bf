"""Metropolis steps that flip a cluster of binary units, with the hidden layer marginalized."""

import numpy as np

from conca.kernels.boltzmann.arrays import (
    LANES,
    REFERENCE,
    TARGET,
    ChainBatch,
    NetworkArrays,
    get_beta,
)
from conca.kernels.boltzmann.log_density import sum_hidden_softplus
from conca.kernels.boltzmann.sparse_matmul import add_scaled, fill_zeros, load_entries
from conca.kernels.jit import inline, kernel
from conca.kernels.random import draw_uniform
from conca.kernels.simd import load, store
from conca.kernels.vector_math import log


@inline
def _compute_visible_log_ratio(
    network: NetworkArrays, batch: ChainBatch, chain: int, cluster: np.ndarray, beta: np.float32
) -> float:
    """Compute the change in the visible terms if `cluster` flips; -inf if a unit is clamped."""
    state = batch.visible[chain]
    coupling_input = batch.coupling_input[chain]
    log_ratio = 0.0
    for position, i in enumerate(cluster):
        field = np.float64(network.visible_bias[TARGET, i])
        if coupling_input.size:
            field += coupling_input[i]
            for flipped in cluster[:position]:
                field += (1 - 2 * state[flipped]) * network.couplings[i, flipped]
        reference_field = network.visible_bias[REFERENCE, i]
        log_ratio += (1 - 2 * state[i]) * (beta * field + (1 - beta) * reference_field)
        if not batch.is_free[chain, i]:
            log_ratio = -np.inf
    return log_ratio


@kernel
def run_cluster_flips(network: NetworkArrays, batch: ChainBatch, betas: np.ndarray) -> None:
    """Propose `proposal_count` flips of uniformly chosen clusters in each chain."""
    starts, units, proposal_count = network.flip_clusters
    proposed_input = batch.scratch[0, : len(network.transposed_weights)]
    draws = batch.changes.values[0]  # `LANES` uniforms to choose, then `LANES` log thresholds
    for chain in range(len(batch.visible)):
        state = batch.visible[chain]
        hidden_input = batch.hidden_input[chain]
        coupling_input = batch.coupling_input[chain]
        beta = get_beta(betas, chain)
        hidden_terms = sum_hidden_softplus(network.hidden_bias, hidden_input, beta)
        for proposal in range(proposal_count):
            lane = proposal % LANES
            if lane == 0:
                store(draws, 0, draw_uniform(batch.rng_states[chain]))
                store(draws, LANES, log(draw_uniform(batch.rng_states[chain])))
            cluster_index = int(np.float64(draws[lane]) * (len(starts) - 1))
            cluster = units[starts[cluster_index] : starts[cluster_index + 1]]
            visible_log_ratio = _compute_visible_log_ratio(network, batch, chain, cluster, beta)
            for j in range(0, proposed_input.size, LANES):
                inputs = load(hidden_input, j, LANES)
                for i in cluster:
                    weights = load_entries(network.weights, i, j, network.is_packed)
                    inputs += weights * (1 - 2 * state[i])
                store(proposed_input, j, inputs)
            proposed_terms = sum_hidden_softplus(network.hidden_bias, proposed_input, beta)
            if draws[LANES + lane] < visible_log_ratio + proposed_terms - hidden_terms:
                hidden_terms = proposed_terms
                fill_zeros(hidden_input)
                add_scaled(hidden_input, 1, proposed_input)
                for i in cluster:
                    if coupling_input.size:
                        add_scaled(coupling_input, 1 - 2 * state[i], network.couplings[i])
                    state[i] = 1 - state[i]
