"""Split R-hat and autocorrelation time, from the variance between the means of half chains.

References
----------
Vehtari, Gelman, Simpson, Carpenter and Bürkner, "Rank-normalization, folding, and localization: an
improved R-hat for assessing convergence of MCMC", Bayesian Analysis, 2021.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy import special

#: The split R-hat above which chains count as not converged (Gelman et al., 2013, section 11.5).
MAX_R_HAT = 1.1
#: Wider states are monitored at evenly spaced variables.
_MAX_MONITORED_VARIABLES = 1024
#: Ranking requires sorting, so it uses at most this many variables and chains.
_MAX_RANKED_VARIABLES = 32
_MAX_RANKED_CHAINS = 192
#: The probability of each tail whose indicator determines the tail ESS.
_TAIL_PROBABILITY = 0.05


@dataclass(frozen=True)
class ChainDiagnostics:
    """The diagnostics of the slowest monitored quantity."""

    #: The number of consecutive draws per independent draw.
    autocorrelation_time: float
    r_hat: float

    def combine_worst(self, other: ChainDiagnostics) -> ChainDiagnostics:
        """Return the larger of each diagnostic."""
        autocorrelation_time = max(self.autocorrelation_time, other.autocorrelation_time)
        return ChainDiagnostics(autocorrelation_time, max(self.r_hat, other.r_hat))


class Moments(NamedTuple):
    """Arrays of shape (half_chain_count, quantity_count)."""

    means: np.ndarray
    variances: np.ndarray


class SplitChainMoments:
    """Running moments of the monitored quantities, for each half of each chain."""

    def __init__(self, draw_count: int) -> None:
        self.half_length = draw_count // 2
        self._added_count = 0
        # Sums are taken about the first draw, because sums of squares about 0 lose precision.
        self._origin = np.empty(0)
        self._sums = np.empty(0)
        self._squared_sums = np.empty(0)

    def add_draws(self, states: np.ndarray, energies: np.ndarray) -> None:
        """Add `states` of shape (draw_count, chain_count, ...) and their `energies`."""
        values = _compute_monitored_values(states, energies)
        if self._added_count == 0:
            self._origin = values[0].copy()
            self._sums = np.zeros((2, *self._origin.shape))
            self._squared_sums = np.zeros_like(self._sums)
        values -= self._origin
        for half_index in range(2):
            start = half_index * self.half_length - self._added_count
            half_values = values[max(start, 0) : max(start + self.half_length, 0)]
            self._sums[half_index] += half_values.sum(axis=0)
            self._squared_sums[half_index] += np.einsum("dvc,dvc->vc", half_values, half_values)
        self._added_count += len(values)

    def compute_moments(self) -> Moments:
        means = self._sums / self.half_length
        variances = self._squared_sums / self.half_length - means**2
        return Moments(np.hstack([*(means + self._origin)]).T, np.hstack([*variances]).T)


def compute_diagnostics(accumulators: list[SplitChainMoments]) -> ChainDiagnostics:
    """Combine the moments of several batches of chains of equal length."""
    moments = [accumulator.compute_moments() for accumulator in accumulators]
    means = np.concatenate([batch.means for batch in moments])
    variances = np.concatenate([batch.variances for batch in moments])
    return _summarize_moments(Moments(means, variances), accumulators[0].half_length)


def compute_rank_diagnostics(states: np.ndarray, energies: np.ndarray) -> ChainDiagnostics:
    """Return the rank-normalized R-hat, and the autocorrelation time of the bulk or the tails.

    `states` has shape (draw_count, chain_count, variable_count), and is continuous. A variable
    without variance is therefore a failure, with an infinite R-hat and one effective draw.
    """
    draw_count = len(states) // 2 * 2
    ranked_states = states[:draw_count, :_MAX_RANKED_CHAINS]
    if (ranked_states == ranked_states[0, 0]).all(axis=(0, 1)).any():
        return ChainDiagnostics(autocorrelation_time=float(energies.size), r_hat=math.inf)
    stride = math.ceil(states.shape[2] / _MAX_RANKED_VARIABLES)
    variables = ranked_states[..., ::stride].transpose(2, 0, 1)
    values = np.concatenate([energies[None, :draw_count, :_MAX_RANKED_CHAINS], variables])
    bulk_scores = _compute_normal_scores(values)
    folded_scores = _compute_normal_scores(
        np.abs(values - np.median(values, (1, 2), keepdims=True))
    )

    scores = np.concatenate([bulk_scores, folded_scores])
    half_chains = np.concatenate(np.split(scores, 2, axis=1), axis=2)
    r_hat = _summarize_chains(half_chains).r_hat
    # Entire chains capture the correlation between their halves, which the mean's error includes.
    threshold = special.ndtri(_TAIL_PROBABILITY)
    quantities = np.concatenate([bulk_scores, bulk_scores < threshold, bulk_scores > -threshold])
    return ChainDiagnostics(_summarize_chains(quantities).autocorrelation_time, r_hat)


def _compute_normal_scores(values: np.ndarray) -> np.ndarray:
    """Replace each entry of `values[i]` by the normal quantile of its mean rank among them."""
    count = values[0].size
    half_integer_ranks = np.arange(2, 2 * count + 1) / 2
    quantiles = special.ndtri((half_integer_ranks - 3 / 8) / (count + 1 / 4))
    scores = []
    for quantity in values:
        _, indices, tie_counts = np.unique(quantity, return_inverse=True, return_counts=True)
        scores.append(quantiles[2 * tie_counts.cumsum() - tie_counts - 1][indices])
    return np.array(scores)


def _summarize_chains(values: np.ndarray) -> ChainDiagnostics:
    """Summarize `values` of shape (quantity_count, draw_count, chain_count)."""
    moments = Moments(values.mean(axis=1).T, values.var(axis=1).T)
    return _summarize_moments(moments, values.shape[1])


def _summarize_moments(moments: Moments, length: int) -> ChainDiagnostics:
    """Summarize chains of `length` draws. The first quantity is the energy."""
    means, variances = moments
    between_variance = means.var(axis=0, ddof=1)
    within_variance = np.maximum(variances.mean(axis=0), 0)
    rounding_variance = 1e-24 * np.mean(means**2, axis=0)
    is_varying = between_variance + within_variance > rounding_variance
    if not is_varying.any():
        return ChainDiagnostics(autocorrelation_time=1.0, r_hat=1.0)
    between_variance = between_variance[is_varying]
    within_variance = within_variance[is_varying]

    times = length * between_variance / (between_variance + within_variance)
    # The maximum of many noisy estimates is biased upwards by about this factor.
    maximum_bias_factor = 1 + 2 * np.sqrt(np.log(len(times)) / (len(means) - 1))
    energy_time = times[0]
    autocorrelation_time = max(1, energy_time, times.mean(), times.max() / maximum_bias_factor)
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = np.sqrt((length - 1) / length * (1 + np.max(between_variance / within_variance)))
    return ChainDiagnostics(float(autocorrelation_time), float(max(1, r_hat)))


def _compute_monitored_values(states: np.ndarray, energies: np.ndarray) -> np.ndarray:
    """Return the energy, variables and pair products, as (draw_count, quantity_count, chain_count).

    Products reveal slow modes that a symmetry hides from the variables' means, and squares reveal
    a slow scale of continuous variables. Chains are the last axis, so that loops stay vectorized
    for models of few variables.
    """
    flat_states = states.reshape(*energies.shape, -1)
    monitored_states = flat_states[..., :: 1 + flat_states.shape[-1] // _MAX_MONITORED_VARIABLES]
    draw_count, chain_count, width = monitored_states.shape
    shifts = [(1 + width // 3) % width] if width else []
    if monitored_states.dtype.kind == "f" and width > 1:
        shifts.append(0)
    values = np.empty((draw_count, 1 + width * (1 + len(shifts)), chain_count))
    values[:, 0] = energies
    variables = values[:, 1 : 1 + width]
    variables[...] = monitored_states.transpose(0, 2, 1)
    for index, shift in enumerate(shifts, start=1):
        products = values[:, 1 + index * width : 1 + (index + 1) * width]
        np.multiply(variables[:, shift:], variables[:, : width - shift], out=products[:, shift:])
        np.multiply(variables[:, :shift], variables[:, width - shift :], out=products[:, :shift])
    return values
