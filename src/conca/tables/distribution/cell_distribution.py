"""The predictive distribution of one column in each of some rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from conca.kernels.tables.normal import compute_truncated_quantiles
from conca.tables.distribution.coordinates import NumberAxis
from conca.tables.distribution.gaussian import Normal
from conca.tables.distribution.pooling import integrate_normal
from conca.tables.distribution.rbm import sample_states
from conca.tables.schema.columns import BinnedColumn, ModeledColumn, NumberColumn
from conca.tables.schema.columns.base import MIN_PROBABILITY, PredictionErrors
from conca.utils.numerics import softmax

#: An extreme value bounds extrapolation if it is this many times as probable as the average state.
_MIN_BOUNDARY_MASS_RATIO = 2
#: A column without negative values gets one only if its mean is this many deviations below zero.
_MIN_NEGATIVE_Z_SCORE = 3


@dataclass(frozen=True)
class CellDistribution:
    """A distribution over the value states, with the training distribution within each state."""

    column: ModeledColumn
    #: Shape (row_count, value_state_count).
    logits: np.ndarray

    @cached_property
    def probabilities(self) -> np.ndarray:
        return softmax(self.logits)

    def subtract_penalties(self, penalties: np.ndarray) -> Self:
        """Return the distribution with the energies `penalties` added to its states."""
        return replace(self, logits=self.logits - penalties[:, : self.logits.shape[1]])

    def predict_values(self) -> np.ndarray:
        """Compute the point estimates of `predict`, which need not be valid cell values."""
        return self.column.predict_values(self.probabilities)

    def estimate_values(self) -> np.ndarray:
        """Compute point estimates that are valid cell values."""
        return self.column.estimate_values(self.probabilities)

    def estimate_robust_values(self) -> np.ndarray:
        """Compute point estimates that are insensitive to the tails."""
        return self.column.estimate_robust_values(self.probabilities)

    def compute_quantiles(self, level: float) -> np.ndarray:
        return self.column.compute_quantiles(self.probabilities, level)

    def compute_interval_ends(self, level: float) -> np.ndarray:
        """Compute the end at the quantile `level` of each row's closed central interval."""
        return self.compute_quantiles(level)

    def sample_values(self, rng: np.random.Generator) -> np.ndarray:
        return self.column.sample_values(sample_states(self.logits, rng), rng)

    def compute_prediction_errors(self, true_values: np.ndarray) -> PredictionErrors:
        return self.column.compute_prediction_errors(self.probabilities, true_values)


class Extrapolation(NamedTuple):
    """The Gaussian term in the rows that have an input outside its training range."""

    rows: np.ndarray
    #: The conditional given the true inputs.
    normal: Normal
    #: The change in its mean from the inputs clipped to their ranges.
    shifts: np.ndarray


@dataclass(frozen=True)
class NumberDistribution(CellDistribution):
    """Bin probabilities, refined within each bin by a truncated `normal`, and extrapolated.

    Where `normal` is wide relative to a bin, the bin keeps its training distribution, which keeps
    the mean of a heavy tail unbiased. Outside the training range of the inputs, the distribution
    at the nearest inputs in range is translated along the linear trend.
    """

    column: BinnedColumn
    axis: NumberAxis
    normal: Normal
    extrapolation: Extrapolation | None
    #: The lower and upper limit of extrapolation; see `find_hard_limits`.
    limits: tuple[float, float]

    def _compute_normal_shares(self, states: np.ndarray) -> np.ndarray:
        """Compute the weight of `normal` within the bins `states`, whose last axis is the row."""
        is_spread = ~self.column.exact_state_mask | self.column.continuous_bin_mask
        widths = np.where(is_spread, np.diff(self.axis.bounded_edges), 0)
        sharpness = np.square(np.square(widths[states] / (2 * self.normal.stds)))
        return sharpness / (1 + sharpness)

    def _compute_means(self) -> np.ndarray:
        edges = self.axis.bounded_edges
        means, stds = self.normal
        log_densities = -np.square((edges[:, None] - means) / stds) / 2 - math.log(2 * math.pi) / 2
        log_masses = integrate_normal(self.normal, edges)
        # The bound absorbs rounding errors in bins that are very narrow or very improbable.
        lower_terms = np.exp(np.minimum(log_densities[:-1] - log_masses, 30))
        upper_terms = np.exp(np.minimum(log_densities[1:] - log_masses, 30))
        coordinates = np.clip(
            means + stds * (lower_terms - upper_terms), edges[:-1, None], edges[1:, None]
        )
        shares = self._compute_normal_shares(np.arange(len(edges) - 1)[:, None])
        bin_means = self.column.bin_means[:, None]
        bin_means = bin_means + shares * (self.axis.to_numbers(coordinates) - bin_means)
        return np.einsum("rs,sr->r", self.probabilities, bin_means)

    def _interpolate_bins(self, states: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Evaluate the quantile function within each row's bin `states` at `levels`."""
        edges = self.axis.bounded_edges
        means, stds = self.normal
        z_scores = np.empty(len(states))
        compute_truncated_quantiles(
            (edges[states] - means) / stds, (edges[states + 1] - means) / stds, levels, z_scores
        )
        quantiles = self.column.interpolate_bins(states, levels)
        refined_quantiles = self.axis.to_numbers(means + stds * z_scores)
        return quantiles + self._compute_normal_shares(states) * (refined_quantiles - quantiles)

    def _round_within_range(self, values: np.ndarray) -> np.ndarray:
        lower, upper = self.column.state_bounds
        return np.clip(self.column.round_values(values), lower[0], upper[-1])

    def _extrapolate_values(
        self, values: np.ndarray, z_score: float = 0, *, rounds: bool = True
    ) -> np.ndarray:
        """Translate `values` in place. A quantile also moves out to the Gaussian's at `z_score`."""
        if self.extrapolation is None:
            return values
        rows, (means, stds), shifts = self.extrapolation
        coordinates = self.axis.to_coordinates(values[rows]) + shifts
        # The second factor makes the interval continuous at the boundary of the training range.
        excesses = np.maximum(np.sign(z_score) * (means + z_score * stds - coordinates), 0)
        coordinates += np.sign(z_score) * excesses * np.minimum(np.abs(shifts) / stds, 1)
        numbers = np.clip(self.axis.to_numbers(coordinates), *self.limits)
        if self.column.state_bounds.lower[0] >= 0:
            may_be_negative = self.axis.to_numbers(means + _MIN_NEGATIVE_Z_SCORE * stds) < 0
            numbers = np.where(may_be_negative, numbers, np.maximum(numbers, 0))
        values[rows] = self.column.round_values(numbers) if rounds else numbers
        return values

    def predict_values(self) -> np.ndarray:
        if not isinstance(self.column, NumberColumn):
            return self.estimate_values()
        return self._extrapolate_values(self._compute_means(), rounds=False)

    def estimate_values(self) -> np.ndarray:
        return self._extrapolate_values(self._round_within_range(self._compute_means()))

    def estimate_robust_values(self) -> np.ndarray:
        return self.compute_quantiles(0.5)

    def _locate_quantiles(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Find each row's bin that contains the quantile at `level`, and the level within it."""
        cumulative = self.probabilities.cumsum(axis=1)
        states = np.count_nonzero(cumulative[:, :-1] < level, axis=1)
        cells = (np.arange(len(states)), states)
        bin_masses = np.maximum(self.probabilities[cells], MIN_PROBABILITY)
        return states, np.clip(1 - (cumulative[cells] - level) / bin_masses, 0, 1)

    def _evaluate_quantiles(self, states: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return self._round_within_range(self._interpolate_bins(states, levels))

    def compute_quantiles(self, level: float) -> np.ndarray:
        quantiles = self._evaluate_quantiles(*self._locate_quantiles(level))
        return self._extrapolate_values(quantiles, NormalDist().inv_cdf(level))

    def compute_interval_ends(self, level: float) -> np.ndarray:
        """Compute quantiles, but exclude a tied value of which most lies outside the interval.

        A closed interval contains all the probability of its ends, so between plain quantiles of
        rounded or recurring values it would exceed its nominal coverage.
        """
        states, levels = self._locate_quantiles(level)
        value_counts = 1 + np.count_nonzero(np.diff(self.column.bin_quantiles), axis=1)
        levels += np.sign(0.5 - level) / (2 * value_counts[states])
        state_steps = np.floor(levels).astype(int)
        levels = np.where(state_steps == 0, levels, np.where(state_steps < 0, 1, 0))
        states = np.clip(states + state_steps, 0, len(value_counts) - 1)
        medians = self._evaluate_quantiles(*self._locate_quantiles(0.5))
        select_outer = np.minimum if level < 0.5 else np.maximum
        ends = select_outer(self._evaluate_quantiles(states, levels), medians)
        return self._extrapolate_values(ends, NormalDist().inv_cdf(level))

    def sample_values(self, rng: np.random.Generator) -> np.ndarray:
        states = sample_states(self.logits, rng)
        draws = self._interpolate_bins(states, rng.random(len(states)))
        # A bin of a few recurring values produces only those values.
        rows = np.flatnonzero(~self.column.continuous_bin_mask[states])
        candidates = self.column.bin_quantiles[states[rows]]
        nearest = np.abs(candidates - draws[rows, None]).argmin(axis=1)
        draws[rows] = candidates[np.arange(len(rows)), nearest]
        return self._extrapolate_values(self._round_within_range(draws))

    def compute_prediction_errors(self, true_values: np.ndarray) -> PredictionErrors:
        errors = super().compute_prediction_errors(true_values)
        scale = errors.baseline or 1.0  # Prevents overflow of the squares.
        residuals = self._compute_means() - np.clip(true_values, *self.column.inlier_range)
        return errors._replace(model=float(scale * np.sqrt(np.mean((residuals / scale) ** 2))))


def find_hard_limits(column: BinnedColumn, state_counts: np.ndarray) -> tuple[float, float]:
    """Return each extreme of `column` if values accumulate at it, as at 100%, or else infinity."""
    is_limit = column.exact_state_mask & (
        state_counts >= _MIN_BOUNDARY_MASS_RATIO * state_counts.mean()
    )
    lower, upper = column.state_bounds
    return lower[0] if is_limit[0] else -np.inf, upper[-1] if is_limit[-1] else np.inf
