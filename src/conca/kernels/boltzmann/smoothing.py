"""The proximal step of a prior under which neighboring visible units have similar weights.

With m the neighborhood mean of the weights and s the neighborhood mean of their absolute values,
the penalty on a weight w is

    _L1_STRENGTH |w| / (s + _L1_SCALE_FLOOR) + ½ _L2_STRENGTH (w - m)² / (s + _L2_SCALE_FLOOR)².
"""

import numpy as np

from conca.kernels.boltzmann.arrays import LANES, TARGET, NetworkArrays, SparseBuffer
from conca.kernels.boltzmann.gradient_update import (
    apply_soft_threshold,
    compensate_biases,
    compute_step_size,
)
from conca.kernels.boltzmann.optimizer_state import OptimizerState
from conca.kernels.boltzmann.sparse_matmul import add_product, fill_zeros, pack_weights
from conca.kernels.jit import kernel
from conca.kernels.simd import load, reduce_sum, splat, store
from conca.kernels.vector_math import absolute, maximum, minimum

_L1_STRENGTH = 1.2
_L1_SCALE_FLOOR = 0.03
_L2_STRENGTH = 1.5
_L2_SCALE_FLOOR = 0.1


@kernel
def apply_smoothing_prior(
    network: NetworkArrays,
    state: OptimizerState,
    neighbor_weights: SparseBuffer,
    scratch: np.ndarray,
    learning_rate: float,
) -> None:
    """Shrink each weight toward its neighborhood mean, and toward zero where that is small.

    `learning_rate` is the sum of the learning rates since the last call, times the prior's strength
    per training row. `scratch` has shape (3, rows of `neighbor_weights`, hidden width).
    """
    weights = state.weights.values
    hidden_width = state.hidden.center.size
    magnitudes = scratch[0]
    local_scales = scratch[1]
    local_means = scratch[2]
    max_scales = state.scratch[0, :hidden_width]
    observed_count = len(magnitudes)

    for i in range(observed_count):
        for j in range(0, hidden_width, LANES):
            store(magnitudes[i], j, absolute(load(weights[i], j, LANES)))
    fill_zeros(local_scales)
    fill_zeros(local_means)
    fill_zeros(max_scales)
    add_product(local_scales, neighbor_weights, magnitudes, np.bool_(False), np.bool_(False))
    add_product(local_means, neighbor_weights, weights, np.bool_(False), np.bool_(False))
    for i in range(observed_count):
        for j in range(0, hidden_width, LANES):
            scale = load(local_scales[i], j, LANES)
            store(max_scales, j, maximum(load(max_scales, j, LANES), scale))

    hidden_bias = network.hidden_bias[TARGET]
    for i in range(observed_count):
        row_center = state.visible.center[i]
        bias_shift = splat(0, np.float32, LANES)
        for j in range(0, hidden_width, LANES):
            old_values = load(weights[i], j, LANES)
            # A hidden unit whose scales are all below 1 gets a weaker penalty on its normalized
            # scales, so that its weights can still grow.
            normalizer = minimum(load(max_scales, j, LANES) + 1e-9, 1.0)
            second_moment = load(state.weights.second_moments[i], j, LANES)
            step_size = compute_step_size(second_moment, learning_rate) * normalizer
            scale = load(local_scales[i], j, LANES) / normalizer
            l2_scale = scale + _L2_SCALE_FLOOR
            shrinkage = step_size * _L2_STRENGTH / (l2_scale * l2_scale)
            smoothed = (old_values + shrinkage * load(local_means[i], j, LANES)) / (1 + shrinkage)
            threshold = step_size * _L1_STRENGTH / (scale + _L1_SCALE_FLOOR)
            new_values = apply_soft_threshold(smoothed, threshold)
            store(weights[i], j, new_values)
            steps = new_values - old_values
            bias_shift += compensate_biases(hidden_bias, state.hidden, j, steps, row_center)
        network.visible_bias[TARGET, i] -= reduce_sum(bias_shift)
    pack_weights(weights, network, state.scratch)
