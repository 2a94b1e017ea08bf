"""Log-linear pooling of the terms' conditionals for one column.

    log p(state | row) = log frequency(state) + Σ_term weight(term) × log ratio(term, state, row)

A ratio is the term's conditional probability of the state over its marginal probability. Each
column has a set of weights for each of three regimes: rows in which one, some or all of the other
cells are known. A row interpolates between them.

References
----------
Genest and Zidek (1986). Combining probability distributions. Statistical Science 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.kernels.tables.normal import compute_log_masses
from conca.tables.distribution.coordinates import Coordinates
from conca.tables.distribution.gaussian import GaussianTerm, Normal
from conca.tables.distribution.mixture import MixtureTerm
from conca.tables.distribution.target_term import TargetTerm
from conca.utils.numerics import logsumexp

#: The indices of the terms in `Pool.weights`. A column may lack the last two.
RBM_TERM, GAUSSIAN_TERM, MIXTURE_TERM, TARGET_TERM = range(4)
TERM_COUNT = 4
REGIME_COUNT = 3


@dataclass(frozen=True)
class PoolingConfig:
    """The values were chosen on the development tables of `benchmarks/tables.py`."""

    #: A negative log ratio r of a normal distribution becomes -scale × log1p(-r / scale). That
    #: gives it the tails of a t distribution, so that it cannot exclude a state on its own.
    tail_scale: float = 4.0
    #: The weights for complete rows have the share completeness ** this exponent.
    completeness_exponent: int = 3

    #: The means of the Gaussian prior on the weights, by regime and term, are proportional to the
    #: entries of the terms that the column has, and sum to `prior_weight_sum`.
    relative_prior_weights: tuple[tuple[float, ...], ...] = (
        (1.0, 0.1, 0.4, 0),
        (0.7, 0.3, 0.4, 0.1),
        (0.65, 0.35, 0.4, 2.0),
    )
    prior_weight_sum: float = 1.05
    #: The prior's precisions: of each weight, and of its difference between adjacent regimes.
    weight_precision: float = 4.0
    difference_precision: float = 8.0
    max_weight: float = 3.0
    #: Newton's method stops at this predicted gain in log-likelihood.
    tolerance: float = 0.05
    max_iteration_count: int = 20


POOLING = PoolingConfig()


class TermOutputs(NamedTuple):
    """What the terms predict for one column in some rows."""

    #: The indices of the terms that the column has, as in `Pool.list_terms`.
    terms: list[int]
    #: Shape (term_count, value_state_count, row_count), for fast reductions over the states.
    log_ratios: np.ndarray
    #: Shape (value_state_count, 1).
    log_frequencies: np.ndarray
    #: Shape (value_state_count, row_count): the energy of the structural zeros.
    zero_energies: np.ndarray
    #: Shape (REGIME_COUNT, row_count); see `compute_regime_shares`.
    shares: np.ndarray
    #: For a number, the distribution of its coordinate under each term after the RBM.
    normals: list[Normal]

    def compute_logits(self, weights: np.ndarray) -> np.ndarray:
        """Pool the terms, with `weights` of shape (REGIME_COUNT, term_count)."""
        row_weights = (weights.T @ self.shares).astype(np.float32)
        return self.log_frequencies + np.einsum("tr,tsr->sr", row_weights, self.log_ratios)

    def limit_structural_zeros(self, logits: np.ndarray) -> np.ndarray:
        """Limit the log probability of each structural zero to log frequency - its energy.

        The terms have learned from the same rows that the state is improbable, so subtracting the
        energy from `logits` would count that evidence twice.
        """
        if not self.zero_energies.any():
            return logits
        log_normalizers = logsumexp(logits - self.zero_energies, axis=0)
        limits = log_normalizers + self.log_frequencies - self.zero_energies
        return np.where(self.zero_energies > 0, np.minimum(logits, limits), logits)

    def select_rows(self, rows: np.ndarray) -> TermOutputs:
        return TermOutputs(
            self.terms,
            self.log_ratios[..., rows],
            self.log_frequencies,
            self.zero_energies[:, rows],
            self.shares[:, rows],
            [normal.select_rows(rows) for normal in self.normals],
        )

    @classmethod
    def from_parts(cls, parts: Sequence[TermOutputs]) -> TermOutputs:
        """Concatenate the rows of `parts`."""
        return cls(
            parts[0].terms,
            np.concatenate([part.log_ratios for part in parts], axis=-1),
            parts[0].log_frequencies,
            np.concatenate([part.zero_energies for part in parts], axis=-1),
            np.concatenate([part.shares for part in parts], axis=-1),
            [
                Normal(*np.hstack(normals))
                for normals in zip(*(part.normals for part in parts), strict=True)
            ],
        )


@dataclass(frozen=True)
class Pool:
    """The terms other than the RBM, and the weights of all terms."""

    gaussian: GaussianTerm
    mixture: MixtureTerm | None
    target: TargetTerm | None
    #: For each column, the weighted number of training rows in each value state.
    state_counts: list[np.ndarray]
    #: Shape (column_count, REGIME_COUNT, TERM_COUNT).
    weights: np.ndarray
    #: For each number, a high quantile of the absolute z-scores of its validation residuals.
    residual_limits: np.ndarray
    tail_scale: float = POOLING.tail_scale

    @property
    def coordinates(self) -> Coordinates:
        return self.gaussian.coordinates

    def get_target_term(self, column_index: int) -> TargetTerm | None:
        """Return the target term if it belongs to `column_index`."""
        is_target = self.target is not None and self.target.column_index == column_index
        return self.target if is_target else None

    def list_terms(self, column_index: int) -> list[int]:
        """List the indices of the terms that predict `column_index`."""
        terms = [RBM_TERM, GAUSSIAN_TERM]
        if self.mixture is not None:
            terms.append(MIXTURE_TERM)
        if self.get_target_term(column_index) is not None:
            terms.append(TARGET_TERM)
        return terms

    def compute_log_frequencies(self, column_index: int, pseudocount: float = 1e-6) -> np.ndarray:
        """Compute the log frequencies of the value states, as a matrix with one column."""
        counts = self.state_counts[column_index] + pseudocount
        return np.log(counts / counts.sum()).astype(np.float32)[:, None]

    def convert_normal(self, column_index: int, normal: Normal) -> np.ndarray:
        """Compute the log ratio of each state's probability under `normal` and under N(0, 1)."""
        edges = self.coordinates.number_axes[column_index].edges
        with_marginal = Normal(np.append(normal.means, 0), np.append(normal.stds, 1))
        log_masses = integrate_normal(with_marginal, edges)
        return self.soften_tails((log_masses[:, :-1] - log_masses[:, -1:]).astype(np.float32))

    def convert_indicator_logits(self, column_index: int, logits: np.ndarray) -> np.ndarray:
        """Compute the log ratio of each state from the Gaussian's `logits` of the indicators."""
        log_ratios = np.zeros((len(self.state_counts[column_index]), len(logits)), np.float32)
        log_ratios[self.coordinates.indicator_states[column_index]] = logits.T
        log_ratios -= logsumexp(log_ratios + self.compute_log_frequencies(column_index), axis=0)
        return self.soften_tails(log_ratios)

    def soften_tails(self, log_ratios: np.ndarray) -> np.ndarray:
        """Compress the negative `log_ratios`; see `PoolingConfig.tail_scale`."""
        tails = self.tail_scale * np.log1p(np.maximum(-log_ratios, 0) / self.tail_scale)
        return np.maximum(log_ratios, 0) - tails


def integrate_normal(normal: Normal, edges: np.ndarray) -> np.ndarray:
    """Compute the log probability between consecutive `edges`, of shape (bin_count, row_count)."""
    log_masses = np.empty((len(edges) - 1, len(normal.means)))
    compute_log_masses(*map(np.ascontiguousarray, normal), edges, log_masses)
    return log_masses


def compute_regime_shares(known_counts: np.ndarray, completeness: np.ndarray) -> np.ndarray:
    """Compute the share of each regime in each row, from the number and fraction of known cells.

    Without a known cell all shares are 0, which leaves the frequencies of the training rows.
    """
    complete_shares = completeness**POOLING.completeness_exponent
    sparse_shares = (1 - complete_shares) / np.maximum(known_counts, 1)
    shares = [sparse_shares, 1 - sparse_shares - complete_shares, complete_shares]
    return np.where(known_counts > 0, shares, 0)


def compute_prior_weights(terms: Sequence[int]) -> np.ndarray:
    """Compute the weights without validation rows, of shape (REGIME_COUNT, len(terms))."""
    weights = np.array(POOLING.relative_prior_weights)[:, terms]
    return POOLING.prior_weight_sum * weights / weights.sum(axis=1, keepdims=True)


def fit_pool_weights(
    outputs: TermOutputs, states: np.ndarray, row_weights: np.ndarray
) -> np.ndarray:
    """Maximize the posterior of the weights given the true `states`, by projected Newton steps."""
    log_ratios = outputs.log_ratios
    term_count = len(log_ratios)
    rows = np.arange(len(states))
    prior_mean = compute_prior_weights(outputs.terms).ravel()
    differences = np.diff(np.eye(REGIME_COUNT), axis=0)
    regime_precision = POOLING.weight_precision * np.eye(REGIME_COUNT)
    regime_precision += POOLING.difference_precision * differences.T @ differences
    prior_precision = np.kron(regime_precision, np.eye(term_count))
    weighted_shares = outputs.shares * row_weights
    share_products = weighted_shares[:, None] * outputs.shares
    true_ratios = log_ratios[:, states, rows]

    best_weights = weights = prior_mean
    best_loss = np.inf
    for _ in range(POOLING.max_iteration_count):
        logits = outputs.compute_logits(weights.reshape(REGIME_COUNT, term_count))
        logits -= outputs.zero_energies
        logits -= logits.max(axis=0)
        probabilities = np.exp(np.maximum(logits, -40))
        normalizers = probabilities.sum(axis=0)
        prior_gradient = prior_precision @ (weights - prior_mean)
        loss = row_weights @ (np.log(normalizers) - logits[states, rows])
        loss += prior_gradient @ (weights - prior_mean) / 2
        if loss >= best_loss:  # Backtrack.
            weights = (weights + best_weights) / 2
            continue
        best_loss = loss
        best_weights = weights

        probabilities /= normalizers
        means = np.einsum("sr,tsr->tr", probabilities, log_ratios)
        deviations = log_ratios - means[:, None]
        covariances = np.einsum("tsr,usr->tur", deviations * probabilities, deviations)
        gradient = (weighted_shares @ (means - true_ratios).T).ravel() + prior_gradient
        hessian = np.tensordot(share_products, covariances, (2, 2)).transpose(0, 2, 1, 3)
        hessian = hessian.reshape(prior_precision.shape) + prior_precision
        weights = _minimize_quadratic(weights, gradient, hessian)
        if gradient @ (best_weights - weights) < 2 * POOLING.tolerance:
            best_weights = weights
            break
    return best_weights.reshape(REGIME_COUNT, term_count)


def _minimize_quadratic(point: np.ndarray, gradient: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """Take a Newton step from `point`, fixing each weight that would leave [0, max_weight]."""
    is_free = np.ones(len(point), bool)
    step = np.zeros(len(point))
    while is_free.any():
        free_gradient = (gradient + hessian @ step)[is_free]
        step[is_free] -= np.linalg.solve(hessian[np.ix_(is_free, is_free)], free_gradient)
        bounded_step = np.clip(step, -point, POOLING.max_weight - point)
        is_clipped = bounded_step != step
        step = bounded_step
        if not is_clipped.any():
            break
        is_free &= ~is_clipped
    return point + step
