"""The masked pseudo-likelihood gradient and the Adam step of the table RBM.

`conditionals` documents the array layouts. The trained parameters are `coefficients`, of shape
(feature_count, hidden_count). The weights of a visible unit are a sparse linear combination of
their rows, so that adjacent bins of a number share statistical strength.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.jit import inline, kernel
from conca.kernels.simd import load, reduce_sum, splat, store, where
from conca.kernels.tables.conditionals import (
    GAUSSIAN_COUNT,
    HIDDEN_COUNT,
    LANES,
    LOWEST_LOGIT,
    MIN_EXPONENT,
    add_scaled_row,
    apply_softmax,
    compute_hidden_inputs,
    compute_state_terms,
    normalize_hidden_groups,
)
from conca.kernels.vector_math import exp, log, maximum

#: Lower bound on a categorical weight, so that one erroneous cell cannot disable a hidden unit.
MIN_WEIGHT = -12.0
#: Backpropagation skips the states whose residual is at most this value in magnitude.
_NEGLIGIBLE_RESIDUAL = 1e-5

_FIRST_MOMENT_DECAY = 0.9
_SECOND_MOMENT_DECAY = 0.99
_ADAM_EPSILON = 1e-7
#: Added to every gradient, to keep the moments out of the slow subnormal range.
_GRADIENT_OFFSET = 1e-15


class FeatureBasis(NamedTuple):
    """The map from coefficients to weights."""

    #: A CSR matrix of shape (visible_count + 1, feature_count).
    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray
    state_offsets: np.ndarray
    #: The marginal frequency of each visible unit within its column.
    state_frequencies: np.ndarray
    #: The factor from coefficients to the weights of Gaussian units.
    gaussian_scale: float


class MaskedBatch(NamedTuple):
    """Training rows with some cells masked. All arrays have shape (row_count, column_count)."""

    #: The codes, with the masked cells unknown.
    masked_codes: np.ndarray
    true_codes: np.ndarray
    #: The weight of each cell in the loss. It is nonzero only for masked cells.
    loss_weights: np.ndarray


class LossBuffers(NamedTuple):
    """The scratch arrays of `run_minibatches`. S is the largest state count plus `LANES`."""

    #: (batch_size, hidden_count): the hidden means, and the gradient of the hidden inputs.
    hidden: np.ndarray
    hidden_gradient: np.ndarray
    #: (S,): for one cell, the logits, then the probabilities, then the weighted residuals.
    logits: np.ndarray
    #: (S × LANES,): for one cell, the normalizer ratios of each state, then their gradients.
    ratios: np.ndarray
    #: (S,): the offset in the weights of each state whose residual is not negligible.
    active_offsets: np.ndarray


class AdamState(NamedTuple):
    """Flat float32 arrays with one element per trained parameter."""

    parameters: np.ndarray
    #: The running average of `parameters` over the steps.
    averaged_parameters: np.ndarray
    gradient: np.ndarray
    #: The precision of each parameter's Gaussian prior.
    prior_precision: np.ndarray
    first_moments: np.ndarray
    second_moments: np.ndarray


class ParameterViews(NamedTuple):
    """The two parts of a flat array of `AdamState`."""

    #: (feature_count, hidden_count)
    coefficients: np.ndarray
    #: (visible_count,): the visible biases minus the log frequencies, over `gaussian_scale`.
    bias_coefficients: np.ndarray


class Block(NamedTuple):
    """One block of hidden units, whose arrays `run_minibatches` computes from the parameters."""

    basis: FeatureBasis
    hidden_temperature: float
    log_frequencies: np.ndarray
    visible_biases: np.ndarray
    weights: np.ndarray
    exp_weights: np.ndarray
    weight_gradient: np.ndarray


class StepSchedule(NamedTuple):
    """The number (from 1) and the rates of each Adam step. Without steps, nothing is trained."""

    steps: np.ndarray
    learning_rates: np.ndarray
    averaging_rates: np.ndarray


@kernel
def run_minibatches(
    batch: MaskedBatch,
    block: Block,
    parameters: ParameterViews,
    gradient: ParameterViews,
    adam_state: AdamState,
    schedule: StepSchedule,
    buffers: LossBuffers,
) -> float:
    """Sum the loss of `parameters` over the minibatches of `batch`.

    If `schedule` has steps, one follows each minibatch, and `parameters` and `gradient` must be
    views of `adam_state`. Many steps share one call, because threads contend for the GIL between
    calls.
    """
    basis = block.basis
    is_training = len(schedule.steps) > 0
    batch_size = len(buffers.hidden)
    loss = 0.0
    for index, start in enumerate(range(0, len(batch.true_codes), batch_size)):
        if is_training or index == 0:
            _expand_coefficients(parameters.coefficients, basis, block.weights, block.exp_weights)
            for unit, coefficient in enumerate(parameters.bias_coefficients):
                offset = basis.gaussian_scale * coefficient
                block.visible_biases[unit] = block.log_frequencies[unit] + offset
        rows = slice(start, start + batch_size)
        minibatch = MaskedBatch(
            batch.masked_codes[rows], batch.true_codes[rows], batch.loss_weights[rows]
        )
        loss += _compute_masked_loss(
            minibatch, block, buffers, gradient.bias_coefficients, is_training
        )
        if is_training:
            _backpropagate_expansion(block, gradient)
            _apply_adam_step(
                adam_state,
                schedule.steps[index],
                schedule.learning_rates[index],
                schedule.averaging_rates[index],
            )
    return loss


@inline
def _expand_coefficients(
    coefficients: np.ndarray, basis: FeatureBasis, weights: np.ndarray, exp_weights: np.ndarray
) -> None:
    """Compute `weights` and `exp_weights` from `coefficients`."""
    indptr, indices, data, state_offsets, state_frequencies, gaussian_scale = basis
    for visible_unit in range(len(weights)):
        for unit in range(0, HIDDEN_COUNT, LANES):
            offset = visible_unit * HIDDEN_COUNT + unit
            weight = splat(0.0, np.float32, LANES)
            for entry in range(indptr[visible_unit], indptr[visible_unit + 1]):
                coefficient = load(coefficients, indices[entry] * HIDDEN_COUNT + unit, LANES)
                weight += coefficient * data[entry]
            if unit >= HIDDEN_COUNT - GAUSSIAN_COUNT:
                weight *= gaussian_scale
                store(exp_weights, offset, weight)
            store(weights, offset, weight)
    _normalize_weights(state_offsets, state_frequencies, weights, exp_weights)


@inline
def _normalize_weights(
    state_offsets: np.ndarray,
    state_frequencies: np.ndarray,
    weights: np.ndarray,
    exp_weights: np.ndarray,
) -> None:
    """Shift each categorical unit's weights so that `exp_weights` has mean 1 in every column.

    The mean is weighted by `state_frequencies`. Each hidden group is then a mixture model, in which
    omitting a cell marginalizes it exactly.
    """
    for column in range(len(state_offsets) - 1):
        start = state_offsets[column]
        stop = state_offsets[column + 1]
        for unit in range(0, HIDDEN_COUNT - GAUSSIAN_COUNT, LANES):
            max_weight = splat(LOWEST_LOGIT, np.float32, LANES)
            for visible_unit in range(start, stop):
                offset = visible_unit * HIDDEN_COUNT + unit
                max_weight = maximum(max_weight, load(weights, offset, LANES))
            mean = splat(0.0, np.float32, LANES)
            for visible_unit in range(start, stop):
                offset = visible_unit * HIDDEN_COUNT + unit
                exp_weight = exp(maximum(load(weights, offset, LANES) - max_weight, MIN_EXPONENT))
                store(exp_weights, offset, exp_weight)
                mean += exp_weight * state_frequencies[visible_unit]
            shift = max_weight + log(mean)
            scale = 1 / mean
            for visible_unit in range(start, stop):
                offset = visible_unit * HIDDEN_COUNT + unit
                store(weights, offset, maximum(load(weights, offset, LANES) - shift, MIN_WEIGHT))
                exp_weight = load(exp_weights, offset, LANES) * scale
                store(exp_weights, offset, maximum(exp_weight, np.exp(MIN_WEIGHT)))


@inline
def _compute_masked_loss(
    batch: MaskedBatch,
    block: Block,
    buffers: LossBuffers,
    bias_gradient: np.ndarray,
    computes_gradient: bool,
) -> float:
    """Compute the sum of `loss_weights` × -log p(true state | unmasked cells) over `batch`.

    If `computes_gradient`, add the gradient to `block.weight_gradient` and `bias_gradient`.
    """
    basis, hidden_temperature, _, visible_biases, weights, exp_weights, weight_gradient = block
    state_offsets = basis.state_offsets
    masked_codes, true_codes, loss_weights = batch
    hidden, hidden_gradient, logits, ratios, active_offsets = buffers
    row_count, column_count = masked_codes.shape
    for row in range(row_count):
        compute_hidden_inputs(masked_codes[row], state_offsets, weights, hidden, row, HIDDEN_COUNT)
        normalize_hidden_groups(hidden, row, HIDDEN_COUNT)
        _zero_row(hidden_gradient, row)

    loss = 0.0
    for column in range(column_count):  # Column-major order keeps the column's weights in cache.
        first_unit = state_offsets[column]
        state_count = state_offsets[column + 1] - first_unit
        for row in range(row_count):
            loss_weight = loss_weights[row, column]
            if loss_weight == 0:
                continue
            for state in range(state_count):
                state_ratios, terms = compute_state_terms(
                    exp_weights, first_unit + state, hidden, row, HIDDEN_COUNT
                )
                logit = reduce_sum(log(state_ratios) * hidden_temperature + terms)
                logits[state] = logit + visible_biases[first_unit + state]
                store(ratios, state * LANES, state_ratios)
            true_state = true_codes[row, column]
            loss -= loss_weight * logits[true_state]
            loss += loss_weight * apply_softmax(logits, state_count)
            if not computes_gradient:
                continue

            # Compact the states with a significant residual to the front of the buffers.
            logits[true_state] -= 1
            active_count = 0
            for state in range(state_count):
                if abs(logits[state]) > _NEGLIGIBLE_RESIDUAL:
                    residual = logits[state] * loss_weight
                    bias_gradient[first_unit + state] += residual
                    state_ratios = load(ratios, state * LANES, LANES)
                    ratio_gradient = residual * hidden_temperature / state_ratios
                    store(ratios, active_count * LANES, ratio_gradient)
                    logits[active_count] = residual
                    active_offsets[active_count] = (first_unit + state) * HIDDEN_COUNT
                    active_count += 1
            _backpropagate_cell(buffers, active_count, row, exp_weights, weight_gradient)

    if computes_gradient:
        _backpropagate_hidden_inputs(masked_codes, state_offsets, hidden_gradient, weight_gradient)
    return loss


@inline
def _zero_row(matrix: np.ndarray, row: int) -> None:
    """Set `matrix[row]` to zero."""
    for unit in range(0, HIDDEN_COUNT, LANES):
        store(matrix, row * HIDDEN_COUNT + unit, splat(0.0, np.float32, LANES))


@inline
def _backpropagate_cell(
    buffers: LossBuffers,
    active_count: int,
    row: int,
    exp_weights: np.ndarray,
    weight_gradient: np.ndarray,
) -> None:
    """Add the gradients of one masked cell's weights and of the hidden inputs of its `row`."""
    hidden, hidden_gradient, residuals, ratio_gradients, active_offsets = buffers
    for unit in range(0, HIDDEN_COUNT, LANES):
        hidden_mean = load(hidden, row * HIDDEN_COUNT + unit, LANES)
        input_gradient = load(hidden_gradient, row * HIDDEN_COUNT + unit, LANES)
        if unit < HIDDEN_COUNT - GAUSSIAN_COUNT:
            for index in range(active_count):
                offset = active_offsets[index] + unit
                ratio_gradient = load(ratio_gradients, index * LANES, LANES)
                increment = ratio_gradient * load(exp_weights, offset, LANES) * hidden_mean
                store(weight_gradient, offset, load(weight_gradient, offset, LANES) + increment)
                input_gradient += increment
        else:
            for index in range(active_count):
                offset = active_offsets[index] + unit
                increment = hidden_mean * residuals[index]
                store(weight_gradient, offset, load(weight_gradient, offset, LANES) + increment)
                input_gradient += load(exp_weights, offset, LANES) * residuals[index]
        store(hidden_gradient, row * HIDDEN_COUNT + unit, input_gradient)


@inline
def _backpropagate_hidden_inputs(
    masked_codes: np.ndarray,
    state_offsets: np.ndarray,
    hidden_gradient: np.ndarray,
    weight_gradient: np.ndarray,
) -> None:
    """Add `hidden_gradient` to the gradients of the hidden biases and of the unmasked cells."""
    bias_row = len(weight_gradient) - 1
    for row in range(len(masked_codes)):
        add_scaled_row(weight_gradient, bias_row, hidden_gradient, row, 1.0, HIDDEN_COUNT)
        for column in range(len(state_offsets) - 1):
            if masked_codes[row, column] >= 0:
                visible_unit = state_offsets[column] + masked_codes[row, column]
                add_scaled_row(
                    weight_gradient, visible_unit, hidden_gradient, row, 1.0, HIDDEN_COUNT
                )


@inline
def _backpropagate_expansion(block: Block, gradient: ParameterViews) -> None:
    """Convert the gradients of the weights and visible biases to those of the parameters.

    `block.weight_gradient` is reset to zero.
    """
    basis, _, _, _, weights, exp_weights, weight_gradient = block
    coefficient_gradient, bias_gradient = gradient
    indptr, indices, data, state_offsets, state_frequencies, gaussian_scale = basis
    _backpropagate_normalization(
        weight_gradient, state_offsets, state_frequencies, weights, exp_weights
    )
    for visible_unit in range(len(weights)):
        row_stop = (visible_unit + 1) * HIDDEN_COUNT
        for offset in range(row_stop - GAUSSIAN_COUNT, row_stop, LANES):
            store(weight_gradient, offset, load(weight_gradient, offset, LANES) * gaussian_scale)
        for entry in range(indptr[visible_unit], indptr[visible_unit + 1]):
            add_scaled_row(
                coefficient_gradient,
                indices[entry],
                weight_gradient,
                visible_unit,
                data[entry],
                HIDDEN_COUNT,
            )
        _zero_row(weight_gradient, visible_unit)
    for visible_unit in range(len(bias_gradient)):
        bias_gradient[visible_unit] *= gaussian_scale


@inline
def _backpropagate_normalization(
    weight_gradient: np.ndarray,
    state_offsets: np.ndarray,
    state_frequencies: np.ndarray,
    weights: np.ndarray,
    exp_weights: np.ndarray,
) -> None:
    """Replace `weight_gradient` by the gradient of the input of `_normalize_weights`."""
    for column in range(len(state_offsets) - 1):
        start = state_offsets[column]
        stop = state_offsets[column + 1]
        for unit in range(0, HIDDEN_COUNT - GAUSSIAN_COUNT, LANES):
            gradient_sum = splat(0.0, np.float32, LANES)
            for visible_unit in range(start, stop):
                offset = visible_unit * HIDDEN_COUNT + unit
                is_unclipped = load(weights, offset, LANES) > MIN_WEIGHT
                gradient = where(is_unclipped, load(weight_gradient, offset, LANES), 0.0)
                store(weight_gradient, offset, gradient)
                gradient_sum += gradient
            for visible_unit in range(start, stop):
                offset = visible_unit * HIDDEN_COUNT + unit
                exp_weight = load(exp_weights, offset, LANES)
                correction = gradient_sum * exp_weight * state_frequencies[visible_unit]
                store(weight_gradient, offset, load(weight_gradient, offset, LANES) - correction)


@inline
def _apply_adam_step(
    state: AdamState, step: int, learning_rate: float, averaging_rate: float
) -> None:
    """Take Adam step number `step` (from 1) on the loss plus the prior, and zero the gradient.

    See Kingma and Ba, "Adam: A Method for Stochastic Optimization", ICLR 2015.
    """
    parameters, averages, gradient, prior_precision, first_moments, second_moments = state
    step_size = np.float32(
        learning_rate * np.sqrt(1 - _SECOND_MOMENT_DECAY**step) / (1 - _FIRST_MOMENT_DECAY**step)
    )
    first_moment_rate = np.float32(1 - _FIRST_MOMENT_DECAY)
    second_moment_rate = np.float32(1 - _SECOND_MOMENT_DECAY)
    average_rate = np.float32(averaging_rate)
    for index in range(len(parameters)):
        prior_gradient = prior_precision[index] * parameters[index]
        total_gradient = gradient[index] + prior_gradient + np.float32(_GRADIENT_OFFSET)
        gradient[index] = 0
        first_moments[index] += first_moment_rate * (total_gradient - first_moments[index])
        squared_gradient = total_gradient * total_gradient
        second_moments[index] += second_moment_rate * (squared_gradient - second_moments[index])
        denominator = np.sqrt(second_moments[index]) + np.float32(_ADAM_EPSILON)
        parameters[index] -= step_size * first_moments[index] / denominator
        averages[index] += average_rate * (parameters[index] - averages[index])
