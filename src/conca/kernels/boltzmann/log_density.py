"""The unnormalized log density of visible states along the annealing path.

The path leads from a factorized reference at beta = 0 to the RBM at beta = 1. Biases and precisions
are interpolated linearly in beta, and weights and couplings are multiplied by beta.
"""

import numpy as np

from conca.kernels.boltzmann.arrays import (
    LANES,
    REFERENCE,
    TARGET,
    ChainBatch,
    NetworkArrays,
    get_beta,
)
from conca.kernels.jit import inline, kernel
from conca.kernels.simd import Vector, convert, load, reduce_sum, splat
from conca.kernels.vector_math import absolute, exp, log, maximum

_UNITS_PER_PRODUCT = 64 * LANES  # 64 factors of at most 2 per lane cannot overflow float32


@inline
def interpolate_parameter(endpoints: np.ndarray, index: int, beta: np.float32) -> Vector:
    """Interpolate `LANES` entries between the `REFERENCE` and `TARGET` rows of `endpoints`."""
    reference = load(endpoints, index, LANES)
    return reference * (1 - beta) + load(endpoints, endpoints.shape[1] + index, LANES) * beta


@kernel
def sum_hidden_softplus(bias: np.ndarray, hidden_input: np.ndarray, beta: np.float32) -> float:
    """Sum log(1 + exp(field)) over the hidden units, with one logarithm per block of factors."""
    result = 0.0
    for start in range(0, hidden_input.size, _UNITS_PER_PRODUCT):
        linear_part = splat(0, np.float32, LANES)
        product = splat(1, np.float32, LANES)
        for j in range(start, min(start + _UNITS_PER_PRODUCT, hidden_input.size), LANES):
            field = interpolate_parameter(bias, j, beta) + load(hidden_input, j, LANES) * beta
            linear_part += maximum(field, 0.0)
            product += product * exp(0 - absolute(field))
        result += reduce_sum(convert(linear_part + log(product), np.float64))
    return result


@kernel
def _sum_visible_terms(
    network: NetworkArrays, batch: ChainBatch, chain: int, endpoint: int
) -> float:
    """Sum the log density terms without hidden units at `endpoint`, `REFERENCE` or `TARGET`."""
    sums = splat(0, np.float32, LANES)
    for i in range(0, batch.visible.shape[1], LANES):
        value = load(batch.visible[chain], i, LANES)
        field = load(network.visible_bias[endpoint], i, LANES)
        if network.precision.size:
            field -= load(network.precision[endpoint], i, LANES) * value * 0.5
        if endpoint == TARGET and batch.coupling_input.size:
            field += load(batch.coupling_input[chain], i, LANES) * 0.5
        sums += field * value
    return reduce_sum(convert(sums, np.float64))


@kernel
def compute_log_density(
    network: NetworkArrays, batch: ChainBatch, betas: np.ndarray, out: np.ndarray
) -> None:
    """Write each chain's marginal log density at each row of `betas` to `out[row, chain]`."""
    for chain in range(len(batch.visible)):
        reference_terms = _sum_visible_terms(network, batch, chain, np.int64(REFERENCE))
        difference = _sum_visible_terms(network, batch, chain, np.int64(TARGET)) - reference_terms
        for row in range(len(betas)):
            beta = get_beta(betas[row], chain)
            hidden_terms = sum_hidden_softplus(network.hidden_bias, batch.hidden_input[chain], beta)
            out[row, chain] = reference_terms + beta * difference + hidden_terms
