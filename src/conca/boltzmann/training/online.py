"""Online training for `partial_fit`, with no known end and no validation rows."""

import math
from collections.abc import Mapping

import numpy as np

from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training.config import PRIOR_HEURISTICS, TrainingConfig
from conca.boltzmann.training.dataset import Dataset
from conca.boltzmann.training.optimizer import GradientOptimizer

# The heuristic learning rate schedule: a linear warm-up, then inverse square root decay.
_WARMUP_UPDATE_COUNT = 5
_DECAY_UPDATE_COUNT = 100
# A warm start enters the schedule at this update, where the steps are already small.
_WARM_START_UPDATE_COUNT = 10_000


class OnlineTrainer:
    """An optimizer and its learning rate schedule, kept between calls of `partial_fit`."""

    def __init__(
        self,
        initial_parameters: RBMParameters,
        dataset: Dataset,
        config: TrainingConfig,
        rng: np.random.Generator,
    ) -> None:
        self.optimizer = GradientOptimizer(initial_parameters, config.update, rng)
        self._config = config
        self._schedule_offset = 0
        if config.is_warm_start:
            self._schedule_offset = _WARM_START_UPDATE_COUNT
            self.optimizer.reset_negative_chains(dataset.training_subsample)

    def has_parameters(self, arrays: Mapping[str, np.ndarray | None]) -> bool:
        """Whether the optimizer's parameters equal `arrays`, named as in `RBMParameters`."""
        for name, view in self.optimizer.get_parameter_views().items():
            array = arrays[name]
            if array is None or not np.array_equal(view, array):
                return False
        return True

    def run_pass(self, dataset: Dataset, thread_count: int) -> None:
        """Train on each row once. The first rows also complete the last mini-batch."""
        optimizer = self.optimizer
        config = self._config
        batch_size = config.update.batch_size
        update_count = math.ceil(dataset.row_count / batch_size)
        row_indices = dataset.training_indices
        if dataset.weights is not None:
            index_count = update_count * batch_size
            row_indices = dataset.draw_passes(index_count, optimizer.rng, includes_held_out=True)
        batch_indices = np.resize(row_indices, (update_count, batch_size))

        previous_count = self._schedule_offset + optimizer.update_count
        update_numbers = previous_count + np.arange(1, update_count + 1)
        warmup = update_numbers / _WARMUP_UPDATE_COUNT
        decay = (1 + update_numbers / _DECAY_UPDATE_COUNT) ** -0.5
        learning_rates = config.learning_rate * np.minimum(warmup, decay) / 2

        total_count = previous_count + update_count
        seen_row_count = total_count * batch_size
        prior = config.choose_default_prior(seen_row_count)
        ramp_progress = total_count / PRIOR_HEURISTICS.ramp_update_count
        optimizer.set_penalties(config.compute_penalties(prior, seen_row_count, ramp_progress))

        has_missing = dataset.has_missing
        chunk_size = config.update.compute_chunk_size(optimizer.initial_parameters, has_missing)
        for start in range(0, update_count, chunk_size):
            chunk = slice(start, start + chunk_size)
            optimizer.run_updates(
                dataset.rows,
                batch_indices[chunk],
                learning_rates[chunk],
                has_missing=has_missing,
                thread_count=thread_count,
            )
