"""Stochastic gradient training of one block of hidden units."""

import math
from typing import NamedTuple

import numpy as np

from conca.kernels.aligned_arrays import allocate_aligned_zeros
from conca.kernels.tables.conditionals import (
    GAUSSIAN_COUNT,
    GROUP_COUNT,
    GROUP_SIZE,
    HIDDEN_COUNT,
    LANES,
)
from conca.kernels.tables.gradient_update import (
    AdamState,
    Block,
    LossBuffers,
    MaskedBatch,
    ParameterViews,
    StepSchedule,
    run_minibatches,
)
from conca.runtime.executor import Task
from conca.tables.distribution.features import TableFeatures
from conca.tables.distribution.masking import mask_rows
from conca.tables.distribution.sample_design import RowSplit
from conca.tables.distribution.training_config import TrainingConfig

#: The estimated seconds of one kernel call, between which training can be interrupted.
_MAX_CALL_COST = 0.01
_NO_STEPS = StepSchedule(np.empty(0, int), np.empty(0), np.empty(0))


class TrainingData(NamedTuple):
    """The inputs that all blocks of an ensemble share."""

    codes: np.ndarray
    row_weights: np.ndarray
    features: TableFeatures
    #: The column that the masks prefer, if any.
    target_index: int | None


class BlockParameters(NamedTuple):
    """One block's slice of the parameters of `TableRBM`."""

    weights: np.ndarray
    visible_biases: np.ndarray


class BlockTrainer:
    """The parameters, optimizer state and buffers of one block.

    Each array of `adam_state` is a flattened coefficient matrix of shape (feature_count,
    HIDDEN_COUNT), followed by the visible bias coefficients and by padding to a SIMD vector.
    """

    def __init__(
        self, data: TrainingData, split: RowSplit, config: TrainingConfig, rng: np.random.Generator
    ) -> None:
        self._data = data
        self._split = split
        self._config = config
        self._rng = rng
        self._cumulative_weights = data.row_weights[split.training_rows].cumsum()
        basis = data.features.basis
        visible_count = int(basis.state_offsets[-1])
        step_cost = config.estimate_step_cost(data.codes.shape[1], visible_count)
        self._steps_per_call = math.ceil(_MAX_CALL_COST / step_cost)

        self.coefficient_count = int(data.features.feature_offsets[-1]) * HIDDEN_COUNT
        self._bias_slice = slice(self.coefficient_count, self.coefficient_count + visible_count)
        parameter_count = self.coefficient_count + math.ceil(visible_count / LANES) * LANES
        self.adam_state = AdamState(
            *allocate_aligned_zeros(len(AdamState._fields), parameter_count)
        )
        coefficients = self._get_coefficients(self.adam_state.parameters)
        # The last row, which determines the hidden biases, starts at zero.
        coefficients[:-1] = rng.normal(0, config.initial_std, coefficients[:-1].shape)
        coefficients[:, -GAUSSIAN_COUNT:] *= config.initial_gaussian_factor

        log_frequencies = np.log(basis.state_frequencies)
        self.block = Block(
            basis,
            config.hidden_temperature,
            log_frequencies,
            log_frequencies.copy(),
            *allocate_aligned_zeros(3, visible_count + 1, HIDDEN_COUNT),
        )

        padded_state_count = int(np.diff(basis.state_offsets).max()) + LANES
        hidden, hidden_gradient = allocate_aligned_zeros(2, config.batch_size, HIDDEN_COUNT)
        self._buffers = LossBuffers(
            hidden=hidden,
            hidden_gradient=hidden_gradient,
            logits=allocate_aligned_zeros(padded_state_count),
            ratios=allocate_aligned_zeros(padded_state_count * LANES),
            active_offsets=np.zeros(padded_state_count, np.int64),
        )

    def train_block(self) -> Task[BlockParameters]:
        """Train the block, and return the averaged parameters with the lowest validation loss."""
        config = self._config
        row_count, column_count = self._data.codes.shape
        block = self.block
        step_count = config.compute_step_count(row_count, column_count, len(block.visible_biases))
        round_count = math.ceil(step_count / config.prior.update_interval)
        validation_batch = self._create_validation_batch(self._split.validation_rows)
        next_validation_round = config.first_validation_round
        best_parameters = None
        best_loss = np.inf
        for round_index in range(round_count):
            yield from self._run_round(round_index, round_count)
            if round_index + 1 < min(next_validation_round, round_count):
                continue
            next_validation_round *= config.validation_interval_growth
            loss = 0.0
            for part in self._split_batch(validation_batch):
                loss += self.compute_loss(self.adam_state.averaged_parameters, part)
                yield round_index / round_count
            if loss <= best_loss:
                best_loss = loss
                best_parameters = BlockParameters(block.weights.copy(), block.visible_biases.copy())
        assert best_parameters is not None
        return best_parameters

    def _run_round(self, round_index: int, round_count: int) -> Task[None]:
        """Update the prior, and then take one Adam step on each of several minibatches."""
        config = self._config
        steps_per_round = config.prior.update_interval
        rows = self._split.training_rows
        self._update_prior_precision(len(rows))
        draws = self._rng.random(steps_per_round * config.batch_size) * self._cumulative_weights[-1]
        batch = self._mask_rows(rows[self._cumulative_weights.searchsorted(draws)])
        decay_factor = 1 - config.learning_rate_decay * round_index / round_count
        steps = round_index * steps_per_round + 1 + np.arange(steps_per_round)
        warmup_factors = np.minimum(1, steps / config.warmup_step_count)
        schedule = StepSchedule(
            steps=steps,
            learning_rates=config.learning_rate * decay_factor * warmup_factors,
            averaging_rates=np.minimum(1, config.averaging_factor / steps),
        )
        for index, part in enumerate(self._split_batch(batch)):
            start = index * self._steps_per_call
            self.take_steps(part, StepSchedule(*(array[start:] for array in schedule)))
            yield round_index / round_count

    def compute_loss(self, parameters: np.ndarray, batch: MaskedBatch) -> float:
        """Compute the loss of the flat array `parameters`, and leave its weights in `block`."""
        return self._run_kernel(parameters, batch, _NO_STEPS)

    def take_steps(self, batch: MaskedBatch, schedule: StepSchedule) -> None:
        """Take one step of `schedule` on each `batch_size` rows of `batch`."""
        self._run_kernel(self.adam_state.parameters, batch, schedule)

    def _run_kernel(
        self, parameters: np.ndarray, batch: MaskedBatch, schedule: StepSchedule
    ) -> float:
        views = [
            ParameterViews(self._get_coefficients(array), array[self._bias_slice])
            for array in (parameters, self.adam_state.gradient)
        ]
        return run_minibatches(batch, self.block, *views, self.adam_state, schedule, self._buffers)

    def _update_prior_precision(self, row_count: int) -> None:
        """Majorize the group lasso penalty by a quadratic at the current coefficients.

        The penalty removes most links between columns and hidden units, which suits tables in which
        most pairs of columns are independent.
        """
        prior = self._config.prior
        batch_size = self._config.batch_size
        feature_offsets = self._data.features.feature_offsets
        coefficients = self._get_coefficients(self.adam_state.parameters)
        squared_norms = np.add.reduceat(coefficients**2, feature_offsets[:-1])
        categorical_norms = squared_norms[:, :-GAUSSIAN_COUNT]
        group_norms = categorical_norms.reshape(len(squared_norms), -1, GROUP_COUNT).mean(axis=1)
        categorical_norms[:] = np.tile(group_norms, GROUP_SIZE)

        wide_table_factor = prior.max_column_count / len(squared_norms)
        small_table_factor = prior.small_table_factor + row_count / prior.small_table_row_count
        strength = prior.strength * min(1, wide_table_factor, small_table_factor)
        # The loss is a sum over one minibatch, so it gets that minibatch's fraction of the prior.
        precision = strength * batch_size / row_count / np.sqrt(squared_norms + prior.smoothing)
        precision[:, -GAUSSIAN_COUNT:] *= prior.gaussian_factor
        prior_precision = self.adam_state.prior_precision
        feature_precision = np.repeat(precision, np.diff(feature_offsets), axis=0)
        self._get_coefficients(prior_precision)[:] = feature_precision
        prior_precision[self.coefficient_count :] = prior.bias_precision * batch_size / row_count

    def _get_coefficients(self, flat_array: np.ndarray) -> np.ndarray:
        """Return the coefficient part of an array of `adam_state`, as a matrix view."""
        return flat_array[: self.coefficient_count].reshape(-1, HIDDEN_COUNT)

    def _create_validation_batch(self, rows: np.ndarray) -> MaskedBatch:
        """Mask the held-out `rows`, repeated up to `min_validation_batch_size`."""
        if len(rows) == 0:  # One row without weight makes the kernel compute the block's weights.
            batch = self._mask_rows(self._split.training_rows[:1])
            batch.loss_weights[:] = 0
            return batch
        rows = np.resize(rows, max(len(rows), self._config.min_validation_batch_size))
        batch = self._mask_rows(rows)
        batch.loss_weights[:] *= self._data.row_weights[rows, None]
        return batch

    def _mask_rows(self, rows: np.ndarray) -> MaskedBatch:
        return mask_rows(self._data.codes[rows], self._data.target_index, self._rng)

    def _split_batch(self, batch: MaskedBatch) -> list[MaskedBatch]:
        """Split `batch` into the views for one kernel call each."""
        row_count = self._steps_per_call * self._config.batch_size
        return [
            MaskedBatch(*(array[start : start + row_count] for array in batch))
            for start in range(0, len(batch.true_codes), row_count)
        ]
