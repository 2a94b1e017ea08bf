"""One RMSprop step along the centered log-likelihood gradient (Melchior et al., 2016).

Centering expresses units as deviations from their means, which decouples weights from biases. The
network stores uncentered parameters, so each weight step also shifts the biases.

There is no momentum: persistent chains already lag behind the parameters, and a second lag causes
oscillation.
"""

import math

import numpy as np

from conca.kernels.boltzmann.arrays import LANES, TARGET, ChainBatch, NetworkArrays
from conca.kernels.boltzmann.optimizer_state import (
    CENTERING_RATE,
    COUPLING_PENALTIES,
    L2_PENALTY,
    MAX_PRECISION,
    RMSPROP_DECAY,
    RMSPROP_EPSILON,
    SECOND_MOMENT_FLOOR,
    SPARSITY_PENALTY,
    WEIGHT_PENALTIES,
    LayerOptimizerState,
    OptimizerState,
)
from conca.kernels.boltzmann.sparse_matmul import (
    add_product,
    add_scaled,
    fill_zeros,
    mirror_lower_triangle,
    pack_row,
    pack_weights,
)
from conca.kernels.jit import inline, kernel
from conca.kernels.random import draw_uniform
from conca.kernels.simd import Vector, convert, load, reduce_sum, reinterpret, splat, store, where
from conca.kernels.vector_math import absolute, exp, maximum, minimum

_ROUNDING_OFFSET = 1.5 * 2**23  # adding it to a float32 leaves the nearest integer in the low bits


@inline
def compute_step_size(second_moment: Vector, learning_rate: float) -> Vector:
    """Compute the RMSprop step size `learning_rate / (sqrt(second_moment) + epsilon)`."""
    # Halving the bit pattern approximates the square root to 6%, which suffices for a step size.
    root = reinterpret((reinterpret(second_moment, np.int32) >> 1) + (127 << 22), np.float32)
    return learning_rate / (root + RMSPROP_EPSILON)


@inline
def _adapt_step_size(
    second_moments: np.ndarray, index: int, gradient: Vector, learning_rate: float
) -> Vector:
    """Update `LANES` second moments from `index` with `gradient`, and return the step sizes."""
    decayed = load(second_moments, index, LANES) * RMSPROP_DECAY
    second_moment = decayed + (gradient * gradient + SECOND_MOMENT_FLOOR) * (1 - RMSPROP_DECAY)
    store(second_moments, index, second_moment)
    return compute_step_size(second_moment, learning_rate)


@inline
def apply_soft_threshold(values: Vector, threshold: Vector) -> Vector:
    """Move `values` toward zero by at most `threshold`: the proximal step of an L1 penalty."""
    return values - minimum(maximum(values, 0 - threshold), threshold)


@inline
def compensate_biases(
    column_bias: np.ndarray,
    column_layer: LayerOptimizerState,
    column: int,
    steps: Vector,
    row_center: float,
) -> Vector:
    """Shift `column_bias` so that `steps` in one matrix row leave the centered biases unchanged.

    Returns the terms that the caller must subtract from the bias of that row's unit.
    """
    store(column_bias, column, load(column_bias, column, LANES) - steps * row_center)
    return steps * load(column_layer.center, column, LANES)


@inline
def approximate_sigmoid(field: Vector) -> Vector:
    """Compute the sigmoid to four digits. Results below 2e-9 are 0, so padding stays inactive."""
    exponent = minimum(field, 20.0) * (-1 / math.log(2))
    shifted = exponent + _ROUNDING_OFFSET
    fraction = exponent - (shifted - _ROUNDING_OFFSET)
    series = (1 + fraction * 0.693283) + fraction * fraction * (0.242211 + fraction * 0.0550089)
    inverse_odds = series * reinterpret((reinterpret(shifted, np.int32) + 127) << 23, np.float32)
    return where(field > -20, 1 / (1 + inverse_odds), 0.0)


@inline
def _is_single_vector_wide(state: OptimizerState) -> bool:
    """Whether a gradient row is one vector, so adding to it beats filling `visible_columns`."""
    return state.hidden.center.size == LANES and not len(state.couplings.values)


@kernel
def _accumulate_statistics(
    network: NetworkArrays, batch: ChainBatch, state: OptimizerState, first_row: int, sign: float
) -> None:
    """Add one phase's sufficient statistics, stored from `first_row` of the centered rows.

    The negative phase, where `first_row > 0`, also samples `batch.hidden` for the next update.
    """
    visible = state.visible
    hidden = state.hidden
    columns = state.visible_columns
    active = batch.changes
    row_weight = np.float32(sign / len(batch.visible))
    centered = state.scratch[0]
    for chain in range(len(batch.visible)):
        row = first_row + chain
        values = batch.visible[chain]
        for j in range(0, hidden.center.size, LANES):
            hidden_input = load(batch.hidden_input[chain], j, LANES)
            mean = approximate_sigmoid(hidden_input + load(network.hidden_bias[TARGET], j, LANES))
            if first_row > 0:
                is_active = draw_uniform(batch.rng_states[chain]) < mean
                store(batch.hidden[chain], j, convert(is_active, np.float32))
            deviation = mean - load(hidden.center, j, LANES)
            store(centered, j, deviation)
            gradient = load(hidden.bias_gradient, j, LANES) + deviation * row_weight
            store(hidden.bias_gradient, j, gradient)
        for i in range(0, network.precision.shape[1], LANES):
            value = load(values, i, LANES)
            gradient = load(state.precision_gradient, i, LANES) - value * value * row_weight
            store(state.precision_gradient, i, gradient)

        if _is_single_vector_wide(state):
            add_scaled(visible.bias_gradient, row_weight, values)
            weight_gradient = state.weights.gradient
            deviation = load(centered, 0, LANES) * row_weight
            for entry in range(active.counts[chain]):
                offset = active.indices[chain, entry] * LANES
                previous = load(weight_gradient, offset, LANES)
                store(weight_gradient, offset, previous + deviation * active.values[chain, entry])
            continue

        pack_row(centered, hidden.center.size, hidden.centered_rows[row])
        if len(network.couplings):
            for i in range(0, values.size, LANES):
                store(centered, i, load(values, i, LANES) - load(visible.center, i, LANES))
            pack_row(centered, values.size, visible.centered_rows[row])
        for entry in range(active.counts[chain]):
            unit = np.uint64(active.indices[chain, entry])
            weighted_value = active.values[chain, entry] * row_weight
            position = np.uint64(columns.counts[unit])
            columns.indices[unit, position] = row
            columns.values[unit, position] = weighted_value
            visible.bias_gradient[unit] += weighted_value
            columns.counts[unit] += 1


@kernel
def _apply_matrix_gradient(
    network: NetworkArrays, state: OptimizerState, is_couplings: bool, learning_rate: float
) -> None:
    """Update the weights or, if `is_couplings`, the lower triangle of the couplings."""
    matrix = state.couplings if is_couplings else state.weights
    column_layer = state.visible if is_couplings else state.hidden
    column_bias = network.visible_bias[TARGET] if is_couplings else network.hidden_bias[TARGET]
    penalties = state.penalties[COUPLING_PENALTIES if is_couplings else WEIGHT_PENALTIES]
    weight_decay = penalties[L2_PENALTY]
    sparsity = penalties[SPARSITY_PENALTY]
    width = column_layer.center.size
    zeros = splat(0, np.float32, LANES)
    if not _is_single_vector_wide(state):
        rows = column_layer.centered_rows
        add_product(matrix.gradient, state.visible_columns, rows, np.bool_(True), is_couplings)
    for i in range(len(matrix.values)):
        row_center = state.visible.center[i]
        bias_shift = zeros
        for j in range(0, i if is_couplings else width, LANES):
            offset = i * width + j
            old_values = load(matrix.values[i], j, LANES)
            gradient = load(matrix.gradient, offset, LANES)
            gradient -= load(column_layer.bias_gradient, j, LANES) * row_center
            store(matrix.gradient, offset, zeros)
            gradient -= old_values * weight_decay
            step_size = _adapt_step_size(matrix.second_moments, offset, gradient, learning_rate)
            new_values = old_values + gradient * step_size
            if sparsity:
                threshold = step_size * sparsity / (1 + 2 * absolute(old_values))
                new_values = apply_soft_threshold(new_values, threshold)
            if len(matrix.trainable_mask):
                is_trainable = load(matrix.trainable_mask, offset, LANES) != 0
                new_values = where(is_trainable, new_values, old_values)
            store(matrix.values[i], j, new_values)
            steps = new_values - old_values
            bias_shift += compensate_biases(column_bias, column_layer, j, steps, row_center)
        network.visible_bias[TARGET, i] -= reduce_sum(bias_shift)


@kernel
def _apply_vector_gradient(
    values: np.ndarray, gradients: np.ndarray, second_moments: np.ndarray, learning_rate: float
) -> None:
    """Add one RMSprop step to `values`, and zero `gradients`."""
    for index in range(0, values.size, LANES):
        gradient = load(gradients, index, LANES)
        old_values = load(values, index, LANES)
        step_size = _adapt_step_size(second_moments, index, gradient, learning_rate)
        store(values, index, old_values + gradient * step_size)
    fill_zeros(gradients)


@inline
def _update_bias_and_center(
    bias: np.ndarray, layer: LayerOptimizerState, learning_rate: float
) -> None:
    _apply_vector_gradient(bias, layer.bias_gradient, layer.second_moments, learning_rate)
    add_scaled(layer.center, CENTERING_RATE, layer.center_error)
    fill_zeros(layer.center_error)


@inline
def _update_precision(precision: np.ndarray, state: OptimizerState, learning_rate: float) -> None:
    """Step in log precision, which keeps `precision` positive. Runs after the bias update."""
    log_steps = state.visible.bias_gradient  # zero at this point, so it serves as scratch
    _apply_vector_gradient(
        log_steps, state.precision_gradient, state.precision_second_moments, learning_rate
    )
    for i in range(0, log_steps.size, LANES):
        updated = load(precision, i, LANES) * exp(load(log_steps, i, LANES))
        store(precision, i, minimum(updated, MAX_PRECISION))
    fill_zeros(log_steps)


@kernel
def apply_gradient(
    network: NetworkArrays,
    positive: ChainBatch,
    negative: ChainBatch,
    state: OptimizerState,
    learning_rate: float,
) -> None:
    """Lower the energy of the `positive` rows and raise the energy of the `negative` rows.

    In both batches, `hidden_input` must be current and `changes` must contain the active visible
    units.
    """
    visible = state.visible
    hidden = state.hidden
    for i in range(len(state.visible_columns.counts)):
        state.visible_columns.counts[i] = 0
    _accumulate_statistics(network, positive, state, np.int64(0), np.float64(1))
    add_scaled(hidden.center_error, 1, hidden.bias_gradient)
    add_scaled(visible.center_error, 1, visible.bias_gradient)
    add_scaled(visible.center_error, -1, visible.center)
    _accumulate_statistics(network, negative, state, len(positive.visible), np.float64(-1))

    _apply_matrix_gradient(network, state, np.bool_(False), learning_rate)
    pack_weights(state.weights.values, network, state.scratch)
    if len(network.couplings):
        _apply_matrix_gradient(network, state, np.bool_(True), learning_rate)
        mirror_lower_triangle(network.couplings)
    _update_bias_and_center(network.visible_bias[TARGET], visible, learning_rate)
    _update_bias_and_center(network.hidden_bias[TARGET], hidden, learning_rate)
    if network.precision.size:
        _update_precision(network.precision[TARGET], state, learning_rate)
