"""The comparison of a model's frequencies and correlations with those of the data."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from conca.runtime.executor import ThreadExecutor
from conca.sequences.statistics import WeightedSequences


@dataclass(frozen=True)
class MatchingConfig:
    """Heuristic tolerances within which a model reproduces its data."""

    #: The norm of the error of the connected correlations, relative to the norm of the data's.
    max_correlation_error: float = 0.18
    #: A larger error is accepted up to this fraction of the data's own sampling error.
    sampling_error_fraction: float = 0.45
    #: The RMS error of the frequencies, relative to the RMS standard deviation of one-hot states.
    max_frequency_error: float = 0.06
    #: The standard errors of the comparison itself that are added to the tolerance.
    stderr_count: float = 3.0


MATCHING_CONFIG = MatchingConfig()


class MomentComparison(NamedTuple):
    """Estimates for the model itself, without the sampling noise of its chains."""

    #: The Pearson correlation between the model's and the data's connected correlations.
    pearson: float
    is_matched: bool
    #: Whether the error is also larger than the sampling error of the data.
    is_significant: bool


def _sum_pair_products(values: np.ndarray) -> float:
    """Return the sum of `values[i] * values[j]` over i < j."""
    return float(values.sum() ** 2 - values @ values) / 2


@dataclass(frozen=True, eq=False)
class MomentTarget:
    """The `data`, and its connected correlations as pair blocks."""

    data: WeightedSequences
    covariances: np.ndarray

    @cached_property
    def squared_norm(self) -> float:
        return float(np.vdot(self.covariances, self.covariances))

    @cached_property
    def variances(self) -> np.ndarray:
        """The variance of each one-hot state, of shape (L, q)."""
        return self.data.smoothed_frequencies * (1 - self.data.smoothed_frequencies)

    @cached_property
    def squared_noise(self) -> float:
        """The squared norm of the correlations' sampling error, times the sample size."""
        return _sum_pair_products(self.variances.sum(axis=1))

    def compare_states(self, states: np.ndarray, executor: ThreadExecutor) -> MomentComparison:
        """Compare independent draws with the data.

        The noise of the two halves of `states` is independent, so it drops out of their products.
        """
        config = MATCHING_CONFIG
        data = self.data
        halves = [
            WeightedSequences.from_states(rows, data.state_count)
            for rows in np.array_split(states, 2)
        ]
        first, second = (half.compute_covariances(executor) for half in halves)
        model_squared_norm = float(np.vdot(first, second))
        overlap = float(np.vdot(first, self.covariances) + np.vdot(second, self.covariances)) / 2
        squared_error = model_squared_norm - 2 * overlap + self.squared_norm
        stderr = 2 / len(states) * _sum_pair_products(np.sum(self.variances**2, axis=1)) ** 0.5
        excess = squared_error - config.stderr_count * stderr
        squared_sampling_error = self.squared_noise / data.total_weight
        tolerance = max(
            config.max_correlation_error**2 * self.squared_norm,
            config.sampling_error_fraction**2 * squared_sampling_error,
        )

        deviations = [half.frequencies - data.smoothed_frequencies for half in halves]
        frequency_tolerance = config.max_frequency_error**2 * self.variances.sum()
        has_frequency_error = bool(np.vdot(*deviations) > frequency_tolerance)
        is_matched = excess <= tolerance and not has_frequency_error
        norm_product = model_squared_norm * self.squared_norm
        return MomentComparison(
            pearson=min(1.0, overlap / math.sqrt(norm_product)) if norm_product > 0 else math.nan,
            is_matched=is_matched,
            is_significant=has_frequency_error or excess > max(tolerance, squared_sampling_error),
        )
