"""Single-site MCMC on exp(-free energy / temperature).

That density is the marginal of an RBM only at temperature 1, so block Gibbs sampling does not apply
at other temperatures. The annealing path here is geometric: reference^(1 - beta) × target^beta.
"""

import math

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
from conca.kernels.boltzmann.sparse_matmul import add_scaled, fill_zeros
from conca.kernels.jit import inline, kernel
from conca.kernels.random import draw_uniform
from conca.kernels.simd import store

_NO_UNIT = -1
_GAUSSIAN_PROPOSAL_WIDTH = 8  # of the uniform random walk, in conditional standard deviations


@inline
def _draw_buffered_uniform(
    rng_state: np.ndarray, buffer: np.ndarray, draw_count: int
) -> tuple[float, int]:
    """Return the next uniform value and the new `draw_count`, refilling `buffer` when empty."""
    if draw_count % LANES == 0:
        store(buffer, 0, draw_uniform(rng_state))
    return buffer[draw_count % LANES], draw_count + 1


@inline
def _compute_unary_change(
    network: NetworkArrays, endpoint: int, unit: int, value: float, delta: float
) -> float:
    """Compute the change in the bias and precision terms if `unit` moves by `delta`."""
    precision = network.precision[endpoint, unit] if network.precision.size else 0.0
    return delta * (network.visible_bias[endpoint, unit] - precision * (value + delta / 2))


@inline
def _propose_change(
    network: NetworkArrays,
    state: np.ndarray,
    first_unit: int,
    level_count: int,
    uniform_draw: float,
    beta: float,
    temperature: float,
) -> tuple[int, float, int]:
    """Make a symmetric proposal for one variable.

    Returns the unit to change, its increment, and the unit to deactivate or `_NO_UNIT`.
    """
    unit = first_unit
    delta = 1.0
    deactivated_unit = _NO_UNIT
    if level_count == 1:
        delta = 1 - 2.0 * state[unit]
    elif level_count == 0:
        precision = (1 - beta) * network.precision[REFERENCE, unit]
        precision += beta * network.precision[TARGET, unit] / temperature
        delta = _GAUSSIAN_PROPOSAL_WIDTH * (uniform_draw - 0.5) / math.sqrt(precision)
    else:
        deactivated_unit = first_unit
        while not state[deactivated_unit] and deactivated_unit < first_unit + level_count - 1:
            deactivated_unit += 1
        level_shift = 1 + int(uniform_draw * (level_count - 1))
        unit += (deactivated_unit - first_unit + level_shift) % level_count
    return unit, delta, deactivated_unit


@kernel
def run_single_site_sweeps(
    network: NetworkArrays,
    batch: ChainBatch,
    variables: np.ndarray,
    betas: np.ndarray,
    temperature: float,
) -> None:
    """For each row of `betas`, propose a value for each variable and apply Barker's rule.

    Each row of `variables` is the variable's first unit and its level count, which is 0 for a
    Gaussian variable and 1 for a binary one.
    """
    one = np.float32(1)
    for chain in range(len(batch.visible)):
        state = batch.visible[chain]
        hidden_input = batch.hidden_input[chain]
        coupling_input = batch.coupling_input[chain]
        rng_state = batch.rng_states[chain]
        proposed_input = batch.scratch[0, : hidden_input.size]
        draws = batch.changes.values[chain]
        draw_count = 0
        hidden_terms = sum_hidden_softplus(network.hidden_bias, hidden_input, one)
        for step in range(len(betas)):
            beta = np.float64(get_beta(betas[step], chain))
            for variable in range(len(variables)):
                first_unit = variables[variable, 0]
                level_count = variables[variable, 1]
                uniform_draw, draw_count = _draw_buffered_uniform(rng_state, draws, draw_count)
                unit, delta, deactivated_unit = _propose_change(
                    network, state, first_unit, level_count, uniform_draw, beta, temperature
                )

                fill_zeros(proposed_input)
                add_scaled(proposed_input, one, hidden_input)
                add_scaled(proposed_input, delta, network.weights[unit])
                value = state[unit]
                reference_change = _compute_unary_change(network, REFERENCE, unit, value, delta)
                target_change = _compute_unary_change(network, TARGET, unit, value, delta)
                if deactivated_unit != _NO_UNIT:
                    add_scaled(proposed_input, -one, network.weights[deactivated_unit])
                    coupling = coupling_input[deactivated_unit] if coupling_input.size else 0.0
                    reference_change -= network.visible_bias[REFERENCE, deactivated_unit]
                    target_change -= network.visible_bias[TARGET, deactivated_unit] + coupling
                if coupling_input.size:
                    target_change += delta * coupling_input[unit]
                proposed_terms = sum_hidden_softplus(network.hidden_bias, proposed_input, one)
                target_change = target_change + proposed_terms - hidden_terms
                log_ratio = (1 - beta) * reference_change + beta * target_change / temperature

                uniform_draw, draw_count = _draw_buffered_uniform(rng_state, draws, draw_count)
                if math.log(uniform_draw / (1 - uniform_draw)) < log_ratio:
                    hidden_terms = proposed_terms
                    fill_zeros(hidden_input)
                    add_scaled(hidden_input, one, proposed_input)
                    state[unit] += delta
                    if coupling_input.size:
                        add_scaled(coupling_input, delta, network.couplings[unit])
                    if deactivated_unit != _NO_UNIT:
                        state[deactivated_unit] = 0
                        if coupling_input.size:
                            add_scaled(coupling_input, -one, network.couplings[deactivated_unit])
