"""Weighted frequencies and connected correlations of aligned sequences."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conca.kernels.potts.pairs import compute_column_covariances
from conca.runtime.executor import ThreadExecutor


@dataclass(frozen=True, eq=False)
class WeightedSequences:
    """uint8 `states` of shape (sequence_count, column_count), with positive float64 `weights`."""

    states: np.ndarray
    weights: np.ndarray
    state_count: int

    @classmethod
    def from_states(cls, states: np.ndarray, state_count: int) -> WeightedSequences:
        """Give each row of the integer `states` the weight 1."""
        return cls(states.astype(np.uint8), np.ones(len(states)), state_count)

    @property
    def column_count(self) -> int:
        return self.states.shape[1]

    @property
    def block_shape(self) -> tuple[int, int, int]:
        """The shape of the pair blocks."""
        pair_count = self.column_count * (self.column_count - 1) // 2
        return pair_count, self.state_count, self.state_count

    @cached_property
    def total_weight(self) -> float:
        """The effective number of sequences."""
        return float(self.weights.sum())

    @cached_property
    def frequencies(self) -> np.ndarray:
        """The weighted frequency of each state in each column, of shape (L, q)."""
        counts = [np.bincount(column, self.weights, self.state_count) for column in self.states.T]
        return np.array(counts) / self.total_weight

    @cached_property
    def smoothed_frequencies(self) -> np.ndarray:
        """`frequencies` with one uniform pseudo-sequence, which keeps them positive."""
        counts = self.total_weight * self.frequencies + 1 / self.state_count
        return counts / (self.total_weight + 1)

    def compute_covariances(self, executor: ThreadExecutor) -> np.ndarray:
        """Return the connected correlations f_ij(a, b) - f_i(a) f_j(b), as float32 pair blocks."""
        covariances = np.empty(self.block_shape, np.float32)
        weights = (self.weights / self.total_weight).astype(np.float32)
        frequencies = self.frequencies

        def compute_worker_columns(worker_index: int) -> Iterator[float]:
            for column in range(worker_index, self.column_count, executor.worker_count):
                compute_column_covariances(self.states, weights, frequencies, column, covariances)
                yield column / self.column_count

        executor.run_tasks(compute_worker_columns, range(executor.worker_count))
        return covariances
