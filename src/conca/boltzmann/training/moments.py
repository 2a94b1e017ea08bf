"""The comparison of a model's means and correlations with those of its data."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.boltzmann.inference.stratified_ais import WeightedDraws
from conca.utils.numerics import softmax


@dataclass(frozen=True)
class MomentCheckConfig:
    """Heuristic settings of the comparison. Errors are in units of the data's deviations."""

    #: An error below this passes at any sample size.
    min_tolerance: float = 0.01
    #: The tolerance includes this multiple of the Monte Carlo variance, which also entered the
    #: previous step.
    noise_factor: float = 3.0
    #: A variance along the data's first principal component passes within this relative error.
    relative_component_tolerance: float = 0.05
    #: Disjoint groups of chains, whose estimates give the Monte Carlo variance.
    group_count: int = 4
    #: Correlations are compared among at most this many units.
    max_correlated_unit_count: int = 256
    #: Added to each unit's variance, so that a nearly constant unit does not dominate.
    variance_floor: float = 0.005


MOMENT_CHECK = MomentCheckConfig()


class MomentError(NamedTuple):
    """A root mean square error, its Monte Carlo part, and the largest value that passes."""

    value: float
    noise: float
    tolerance: float

    def is_within(self, tolerance_factor: float = 1.0) -> bool:
        return self.value <= tolerance_factor * self.tolerance


class MomentErrors(NamedTuple):
    means: MomentError
    correlations: MomentError
    #: The error of the correlations along the data's first principal component. It reveals a
    #: common error of many weak correlations, each of which is below its noise.
    component: MomentError
    #: Whether the model's variance along that component exceeds the data's.
    is_overcorrelated: bool

    @property
    def entrywise_total(self) -> float:
        return math.hypot(self.means.value, self.correlations.value)

    @property
    def total(self) -> float:
        return math.hypot(self.entrywise_total, self.component.value)

    @property
    def noise(self) -> float:
        return math.hypot(self.means.noise, self.correlations.noise)

    @property
    def is_tolerable(self) -> bool:
        return all(error.is_within() for error in (self.means, self.correlations, self.component))


class _Moments(NamedTuple):
    means: np.ndarray
    #: Symmetric, with a zero diagonal.
    covariances: np.ndarray


def compare_moments(
    rows: np.ndarray, draws: WeightedDraws, observation_count: float
) -> MomentErrors:
    """Compare `draws` with complete `rows` of the observed units, which are the first ones."""
    config = MOMENT_CHECK
    unit_count = rows.shape[1]
    center = rows.mean(axis=0)
    scale = np.sqrt(rows.var(axis=0) + config.variance_floor)
    states = (draws.states[:, :, :unit_count] - center) / scale
    expected = _compute_moments(((rows - center) / scale)[:, None], np.zeros(len(rows)))
    actual = _compute_moments(states, draws.log_weights)
    groups = [slice(start, None, config.group_count) for start in range(config.group_count)]
    replicates = [_compute_moments(states[group], draws.log_weights[group]) for group in groups]

    estimates = [expected, actual, *replicates]
    data_variance = config.min_tolerance**2 + 1 / observation_count
    pairs = np.triu_indices(len(expected.covariances), 1)

    # Independent errors of unit size give a matrix whose largest eigenvalue is `spectral_scale`.
    spectral_scale = 2 * math.sqrt(len(expected.covariances))
    component = np.linalg.eigh(expected.covariances).eigenvectors[:, -1]
    projections = [component @ item.covariances @ component / spectral_scale for item in estimates]
    # The data's eigenvalue is itself biased upward by its sampling error.
    component_variance = data_variance + 1 / observation_count
    component_variance += (config.relative_component_tolerance * projections[0]) ** 2
    return MomentErrors(
        means=_summarize_error([item.means for item in estimates], data_variance),
        correlations=_summarize_error(
            [item.covariances[pairs] for item in estimates], data_variance
        ),
        component=_summarize_error(projections, component_variance),
        is_overcorrelated=bool(projections[1] > projections[0]),
    )


def _summarize_error(estimates: list[np.ndarray], data_variance: float) -> MomentError:
    """Summarize `estimates` of some moments: the data's, the model's, and its replicates."""
    expected, actual, *replicates = estimates
    entry_count = max(1, np.size(expected))
    variance = float(np.var(replicates, axis=0, ddof=1).sum()) / entry_count / len(replicates)
    return MomentError(
        value=math.sqrt(np.sum((actual - expected) ** 2) / entry_count),
        noise=math.sqrt(variance),
        tolerance=math.sqrt(data_variance + MOMENT_CHECK.noise_factor * variance),
    )


def _compute_moments(states: np.ndarray, log_weights: np.ndarray) -> _Moments:
    """Average `states` (chain_count, draw_count, unit_count) under the chains' `log_weights`."""
    _, draw_count, unit_count = states.shape
    weights = np.repeat(softmax(log_weights) / draw_count, draw_count)
    is_used = weights > 1e-12  # denormal floats would slow the products
    rows = states.reshape(-1, unit_count)[is_used]
    weights = weights[is_used].astype(np.float32)
    means = weights @ rows
    units = slice(None, None, math.ceil(unit_count / MOMENT_CHECK.max_correlated_unit_count))
    scaled = (rows[:, units] - means[units]) * np.sqrt(weights)[:, None]
    covariance = scaled.T @ scaled
    np.fill_diagonal(covariance, 0)
    return _Moments(means, covariance)
