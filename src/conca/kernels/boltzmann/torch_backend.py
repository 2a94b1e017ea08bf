"""Torch implementations of the Gibbs step and the gradient update, for GPUs.

They operate on dense, padded copies of the kernels' arrays and never synchronize with the host.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from conca.kernels.boltzmann.arrays import REFERENCE, TARGET, NetworkArrays, SparseRows
from conca.kernels.boltzmann.optimizer_state import (
    CENTERING_RATE,
    COUPLING_PENALTIES,
    MAX_PRECISION,
    RMSPROP_DECAY,
    RMSPROP_EPSILON,
    SECOND_MOMENT_FLOOR,
    WEIGHT_PENALTIES,
    MatrixOptimizerState,
    OptimizerState,
)

_MIN_UNIFORM_DRAW = 2.0**-25  # a float32 draw of exactly 0 would activate a unit at any field

type ArrayPair = tuple[np.ndarray, Tensor]


class TorchGibbsSampler:
    """A copy of `network` on the device of `generator`. `weights` is the unpacked weight matrix."""

    def __init__(
        self, network: NetworkArrays, weights: np.ndarray, generator: torch.Generator
    ) -> None:
        self.device = generator.device
        self.generator = generator
        self.weights = self.to_tensor(weights[:, : len(network.transposed_weights)])
        self.couplings = self.to_tensor(network.couplings[:, : len(network.couplings)])
        self.visible_bias = self.to_tensor(network.visible_bias)
        self.hidden_bias = self.to_tensor(network.hidden_bias)
        self.precision = self.to_tensor(network.precision)
        self.is_binary = self.to_tensor(network.is_binary > 0)
        # With couplings, variables are sampled sequentially. Without, the categorical variables
        # that share a level count are sampled at once, through a (variables, levels) unit index.
        self._sequential_variables: list[slice] = []
        self._categorical_indices: list[Tensor] = []
        ranges = network.categorical_ranges
        if len(network.couplings):
            binary_units = np.flatnonzero(network.is_binary).tolist()
            self._sequential_variables += [slice(start, stop) for start, stop in ranges.tolist()]
            self._sequential_variables += [slice(unit, unit + 1) for unit in binary_units]
        else:
            level_counts = ranges[:, 1] - ranges[:, 0]
            for level_count in np.unique(level_counts):
                starts = ranges[level_counts == level_count, :1]
                self._categorical_indices.append(self.to_tensor(starts + np.arange(level_count)))

    def get_array_pairs(self, network: NetworkArrays, weights: np.ndarray) -> list[ArrayPair]:
        """Pair each host array of parameters with its device copy."""
        return [
            (weights[:, : len(network.transposed_weights)], self.weights),
            (network.couplings[:, : len(network.couplings)], self.couplings),
            (network.visible_bias, self.visible_bias),
            (network.hidden_bias, self.hidden_bias),
            (network.precision, self.precision),
        ]

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Copy `array` to the device."""
        return torch.tensor(array, device=self.device)

    def _draw_uniform(self, reference_tensor: Tensor) -> Tensor:
        draws = reference_tensor.new_empty(reference_tensor.shape)
        return draws.uniform_(_MIN_UNIFORM_DRAW, 1, generator=self.generator)

    def _sample_bernoulli(self, fields: Tensor) -> Tensor:
        return self._draw_uniform(fields).lt_(fields.sigmoid())

    def _sample_one_hot(self, fields: Tensor) -> Tensor:
        """Sample one level along the last axis of `fields` by the Gumbel-max method."""
        scores = fields - self._draw_uniform(fields).log_().neg_().log_()
        return torch.zeros_like(fields).scatter_(-1, scores.argmax(-1, keepdim=True), 1.0)

    def _sample_coupled_variables(
        self, visible: Tensor, fields: Tensor, is_free: Tensor | None, beta: Tensor | None
    ) -> Tensor:
        """Resample the discrete variables one at a time, each given the current others."""
        state = visible.clone()
        for units in self._sequential_variables:
            coupling_input = state @ self.couplings[:, units]
            if beta is not None:
                coupling_input = beta * coupling_input
            unit_fields = fields[:, units] + coupling_input
            if unit_fields.shape[1] == 1:
                samples = self._sample_bernoulli(unit_fields)
            else:
                samples = self._sample_one_hot(unit_fields)
            if is_free is not None:
                samples = samples.where(is_free[:, units], state[:, units])
            state[:, units] = samples
        return state

    def run_gibbs_step(
        self, visible: Tensor, is_free: Tensor | None = None, beta: Tensor | None = None
    ) -> Tensor:
        """Return the visible states after one block Gibbs step.

        `is_free` masks the units to resample, by default all. `beta` has shape (chains or 1, 1) and
        defaults to 1.
        """
        hidden_fields = _compute_fields(self.hidden_bias, visible, self.weights, beta)
        hidden = self._sample_bernoulli(hidden_fields)
        fields = _compute_fields(self.visible_bias, hidden, self.weights.T, beta)
        if self._sequential_variables:
            state = self._sample_coupled_variables(visible, fields, is_free, beta)
        else:
            state = self._sample_bernoulli(fields) * self.is_binary
        for units in self._categorical_indices:
            state[:, units] = self._sample_one_hot(fields[:, units])
        if self.precision.numel():
            precision = self.precision[TARGET]
            if beta is not None:
                precision = torch.lerp(self.precision[REFERENCE], precision, beta)
            noise = torch.randn(fields.shape, generator=self.generator, device=self.device)
            state = state.where(precision == 0, (fields + noise * precision.sqrt()) / precision)
        return state if is_free is None else state.where(is_free, visible)

    def compute_log_density(self, visible: Tensor, betas: Tensor) -> Tensor:
        """Compute the marginal log density, (rows, chains), for `betas` of (rows, chains or 1)."""
        visible_terms = visible @ self.visible_bias.T
        if self.precision.numel():
            visible_terms -= visible.square() @ self.precision.T / 2
        if len(self.couplings):
            visible_terms[:, TARGET] += (visible @ self.couplings * visible).sum(1) / 2
        fields = _compute_fields(self.hidden_bias, visible, self.weights, betas[..., None])
        softplus = torch.nn.functional.softplus(fields).sum(2)
        return torch.lerp(visible_terms[:, REFERENCE], visible_terms[:, TARGET], betas) + softplus

    def run_positive_phase(self, rows: Tensor, initial_means: Tensor, step_count: int) -> Tensor:
        """Binarize fractional values, and sample missing ones starting from `initial_means`."""
        is_missing = rows.isnan()
        visible = torch.where(is_missing, initial_means, rows)
        visible = torch.where(self.is_binary, self._draw_uniform(rows).lt_(visible), visible)
        for _ in range(step_count):
            visible = self.run_gibbs_step(visible, is_missing)
        return visible


def _compute_fields(bias: Tensor, states: Tensor, weights: Tensor, beta: Tensor | None) -> Tensor:
    """Compute `states @ weights + bias` at `beta` on the annealing path. None means beta = 1."""
    fields = torch.addmm(bias[TARGET], states, weights)
    return fields if beta is None else torch.lerp(bias[REFERENCE], fields, beta)


class _LayerTensors(NamedTuple):
    center: Tensor
    second_moments: Tensor


class _MatrixTensors(NamedTuple):
    second_moments: Tensor
    trainable_mask: Tensor | None


class TorchOptimizer:
    """A device copy of `state` that updates the parameters of `sampler` in place."""

    def __init__(self, sampler: TorchGibbsSampler, state: OptimizerState) -> None:
        self._sampler = sampler
        to_tensor = sampler.to_tensor
        self.visible = _LayerTensors(
            to_tensor(state.visible.center), to_tensor(state.visible.second_moments)
        )
        self._hidden = _LayerTensors(
            to_tensor(state.hidden.center), to_tensor(state.hidden.second_moments)
        )
        self._weights = self._copy_matrix_state(state.weights)
        self._couplings = self._copy_matrix_state(state.couplings)
        self._precision_second_moments = to_tensor(state.precision_second_moments)
        self._penalties = to_tensor(state.penalties)

    def _copy_matrix_state(self, state: MatrixOptimizerState) -> _MatrixTensors:
        to_tensor = self._sampler.to_tensor
        mask = to_tensor(state.trainable_mask) if len(state.trainable_mask) else None
        return _MatrixTensors(to_tensor(state.second_moments), mask)

    def get_array_pairs(self, state: OptimizerState) -> list[ArrayPair]:
        """Pair each host array of `state` that can change with its device copy."""
        return [
            (state.visible.center, self.visible.center),
            (state.hidden.center, self._hidden.center),
            (state.visible.second_moments, self.visible.second_moments),
            (state.hidden.second_moments, self._hidden.second_moments),
            (state.weights.second_moments, self._weights.second_moments),
            (state.couplings.second_moments, self._couplings.second_moments),
            (state.precision_second_moments, self._precision_second_moments),
            (state.penalties, self._penalties),
        ]

    def apply_gradient(
        self, positive: Tensor, negative: Tensor, learning_rate: float, has_sparse_weights: bool
    ) -> None:
        """Lower the energy of the `positive` rows and raise that of as many `negative` rows.

        `has_sparse_weights` enables the weights' sparsity penalty. Couplings always have one.
        """
        sampler = self._sampler
        batch_size = len(positive)
        visible_bias = sampler.visible_bias[TARGET]
        hidden_bias = sampler.hidden_bias[TARGET]
        rows = torch.cat([positive, negative])
        visible = rows - self.visible.center
        hidden = torch.addmm(hidden_bias, rows, sampler.weights).sigmoid_()
        hidden.sub_(self._hidden.center)
        row_weights = rows.new_full((2 * batch_size,), 1 / batch_size)
        row_weights[batch_size:].neg_()
        weighted_columns = visible.T * row_weights

        steps = _apply_matrix_gradient(
            sampler.weights,
            weighted_columns @ hidden,
            self._weights,
            self._penalties[WEIGHT_PENALTIES],
            learning_rate,
            is_sparse=has_sparse_weights,
        )
        visible_bias.addmv_(steps, self._hidden.center, alpha=-1)
        hidden_bias.addmv_(steps.T, self.visible.center, alpha=-1)
        if len(sampler.couplings):
            steps = _apply_matrix_gradient(
                sampler.couplings,
                weighted_columns @ visible,
                self._couplings,
                self._penalties[COUPLING_PENALTIES],
                learning_rate,
                is_sparse=True,
            )
            sampler.couplings += steps.T  # the trainable mask covers only the lower triangle
            visible_bias.addmv_(steps + steps.T, self.visible.center, alpha=-1)

        layers = [(visible_bias, visible, self.visible), (hidden_bias, hidden, self._hidden)]
        for bias, centered, layer in layers:
            gradient = row_weights @ centered
            bias.addcmul_(gradient, _adapt_step_size(layer.second_moments, gradient, learning_rate))
            positive_weights = row_weights[:batch_size]
            layer.center.addmv_(centered[:batch_size].T, positive_weights, alpha=CENTERING_RATE)
        if sampler.precision.numel():
            gradient = -row_weights @ rows.square()
            step_size = _adapt_step_size(self._precision_second_moments, gradient, learning_rate)
            sampler.precision[TARGET].mul_((gradient * step_size).exp()).clamp_(max=MAX_PRECISION)


def _apply_matrix_gradient(
    matrix: Tensor,
    gradient: Tensor,
    state: _MatrixTensors,
    penalties: Tensor,
    learning_rate: float,
    *,
    is_sparse: bool,
) -> Tensor:
    """Add one penalized RMSprop step to `matrix` and return that step. Overwrites `gradient`."""
    weight_decay, sparsity = penalties
    gradient.addcmul_(matrix, weight_decay, value=-1)
    step_size = _adapt_step_size(state.second_moments, gradient, learning_rate)
    steps = gradient.mul_(step_size)
    if is_sparse:
        threshold = step_size * sparsity / (1 + 2 * matrix.abs())
        steps -= (matrix + steps).clamp(-threshold, threshold)
    if state.trainable_mask is not None:
        steps *= state.trainable_mask
    matrix += steps
    return steps


def _adapt_step_size(second_moments: Tensor, gradient: Tensor, learning_rate: float) -> Tensor:
    """Update `second_moments` with `gradient`, and return the RMSprop step sizes."""
    second_moments.lerp_(gradient.square().add_(SECOND_MOMENT_FLOOR), 1 - RMSPROP_DECAY)
    return learning_rate / second_moments.sqrt().add_(RMSPROP_EPSILON)


class TorchSparseRows:
    """A device copy of `rows`. Densifying batches on the host would take longer than training."""

    def __init__(self, sampler: TorchGibbsSampler, rows: SparseRows) -> None:
        self._sampler = sampler
        self.rows = rows
        self._indices = sampler.to_tensor(rows.indices)
        self._values = sampler.to_tensor(rows.values)

    def gather_dense_rows(self, row_indices: np.ndarray) -> Tensor:
        """Return the rows at `row_indices`, padded to the width of the sampler's visible layer."""
        sampler = self._sampler
        stops = self.rows.starts[row_indices + 1]
        counts = stops - self.rows.starts[row_indices]
        entry_count = int(counts.sum())
        output_rows = torch.repeat_interleave(sampler.to_tensor(counts), output_size=entry_count)
        entries = sampler.to_tensor(stops - counts.cumsum())[output_rows]
        entries += torch.arange(entry_count, device=sampler.device)
        matrix = self._values.new_zeros((len(row_indices), len(sampler.weights)))
        matrix[:, self.rows.observed_count : self.rows.unit_count] = torch.nan
        matrix[output_rows, self._indices[entries]] = self._values[entries]
        return matrix
