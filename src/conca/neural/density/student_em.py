"""Expectation maximization (EM) for a mixture of Student's t distributions, in float64.

Validation rows select the shrinkage of the covariances, and end the iteration.

References
----------
Peel and McLachlan (2000). Robust mixture modelling using the t distribution.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from conca.neural.tensors import MIN_LOG_RATIO


@dataclass(frozen=True)
class StudentEMConfig:
    """Settings of EM on standardized rows. The values are heuristic."""

    #: The candidates for the degrees of freedom. The last one is effectively Gaussian.
    degrees_of_freedom: tuple[float, ...] = (4, 8, 20, 1000)
    #: The candidates for the weight of the shrinkage target, in rows per variable.
    shrinkages: tuple[float, ...] = (0, 0.1, 0.3, 1, 3, 30)
    #: The hyperparameters are selected again after each round of iterations.
    iterations_per_round: int = 5
    max_round_count: int = 8
    #: A round must gain this many nats per variable on the validation rows.
    tolerance: float = 1e-3
    #: Added to each variance, which bounds the density at repeated values.
    min_variance: float = 1e-6
    #: A component with fewer rows is removed, since it would only memorize them.
    min_row_count: float = 4


CONFIG = StudentEMConfig()


class QuadraticFeatures:
    """The pairwise products of 1 and the variables of `rows`.

    Mahalanobis distances and second moments are linear in them, so each half of an EM iteration
    is one matrix product for all components.
    """

    def __init__(self, rows: Tensor) -> None:
        self.rows = rows
        self.row_count, self.feature_count = rows.shape
        augmented = torch.cat([rows.new_ones(1, self.row_count), rows.T])
        size = len(augmented)
        self._first, self._second = torch.triu_indices(size, size, device="cpu")
        self._products = torch.cat([augmented[index] * augmented[index:] for index in range(size)])

    def compute_distances(self, means: Tensor, factors: Tensor) -> Tensor:
        """Return squared Mahalanobis distances (k, rows), for lower Cholesky `factors`.

        They are expectations under added noise of `min_variance`. A variable with a repeated value
        would otherwise contribute 0, and the fit would compensate by shrinking all other variances.
        """
        identity = torch.eye(self.feature_count, device="cpu").to(means).expand_as(factors)
        centering = torch.cat([-means[:, :, None], identity], 2)
        whitening = torch.linalg.solve_triangular(factors, centering, upper=False)
        forms = (whitening.mT @ whitening)[:, self._first, self._second]
        coefficients = forms.where(self._first == self._second, 2 * forms)
        coefficients[:, 0] += CONFIG.min_variance * whitening[:, :, 1:].square().sum((1, 2))
        return (coefficients @ self._products).clamp_min_(0)

    def compute_moments(self, weights: Tensor) -> Tensor:
        """Return the sums of outer products of (1, row), for `weights` of shape (k, rows)."""
        sums = weights @ self._products.T
        moments = sums.new_empty(len(weights), self.feature_count + 1, self.feature_count + 1)
        moments[:, self._first, self._second] = sums
        moments[:, self._second, self._first] = sums
        return moments


class _Statistics(NamedTuple):
    row_counts: Tensor
    means: Tensor
    covariances: Tensor


@dataclass(frozen=True)
class StudentMixture:
    """A mixture of k multivariate t distributions, and the `shrinkage` with which it is fitted."""

    log_weights: Tensor
    means: Tensor
    #: The lower Cholesky factor of each scale matrix.
    factors: Tensor
    degrees_of_freedom: float
    shrinkage: float

    @property
    def log_peaks(self) -> Tensor:
        """The log weights minus half the log determinants, with shape (k, 1)."""
        return (self.log_weights - self.factors.diagonal(0, 1, 2).log().sum(1))[:, None]

    def compute_log_joint(self, distances: Tensor) -> Tensor:
        """Return log(weight × density), for squared Mahalanobis `distances` (k, rows)."""
        degrees = self.degrees_of_freedom
        feature_count = self.means.shape[1]
        exponent = (degrees + feature_count) / 2
        log_gamma_ratio = math.lgamma(exponent) - math.lgamma(degrees / 2)
        log_constant = log_gamma_ratio - feature_count / 2 * math.log(degrees * math.pi)
        log_kernels = (distances / degrees).add_(1).log_().mul_(-exponent)
        return log_kernels.add_(self.log_peaks + log_constant)

    def compute_log_densities(self, features: QuadraticFeatures) -> Tensor:
        """Return the log density of each row."""
        distances = features.compute_distances(self.means, self.factors)
        return self.compute_log_joint(distances).logsumexp(0)


def _compute_statistics(
    features: QuadraticFeatures, responsibilities: Tensor, precision_weights: Tensor
) -> _Statistics:
    """Return the weighted moments of the components that have enough rows."""
    row_counts = responsibilities.sum(1)
    is_retained = row_counts >= row_counts.max().clamp_max(CONFIG.min_row_count)
    moments = features.compute_moments(responsibilities * precision_weights)[is_retained]
    # Division by the total weight instead of the row count has the same fixed point, and converges
    # faster (Kent, Tyler and Vardi, 1994).
    moments = moments / moments[:, :1, :1]
    means = moments[:, 0, 1:]
    covariances = moments[:, 1:, 1:] - means[:, :, None] * means[:, None]
    covariances.diagonal(0, 1, 2).add_(CONFIG.min_variance)
    return _Statistics(row_counts[is_retained], means, covariances)


def _run_e_step(mixture: StudentMixture, features: QuadraticFeatures) -> _Statistics:
    distances = features.compute_distances(mixture.means, mixture.factors)
    log_joint = mixture.compute_log_joint(distances)
    responsibilities = log_joint.sub_(log_joint.amax(0)).clamp_min_(MIN_LOG_RATIO).exp_()
    responsibilities /= responsibilities.sum(0)
    precision_weights = distances.add_(mixture.degrees_of_freedom).reciprocal_()
    return _compute_statistics(features, responsibilities, precision_weights)


def _run_m_step(
    statistics: _Statistics, degrees_of_freedom: float, shrinkage: float
) -> StudentMixture:
    """Shrink each component's correlations to the pooled ones, and those to the identity.

    The variances are not shrunk, so components can differ in scale by orders of magnitude.
    """
    row_counts, means, covariances = statistics
    feature_count = means.shape[1]
    prior_count = shrinkage * feature_count
    weights = row_counts / row_counts.sum()
    stds = covariances.diagonal(0, 1, 2).sqrt()
    std_products = stds[:, :, None] * stds[:, None]
    correlations = covariances / std_products
    pooled = (weights[:, None, None] * correlations).sum(0)
    identity = torch.eye(feature_count, device="cpu").to(means)
    target = pooled.lerp(identity, prior_count / (prior_count + row_counts.sum()))
    target_weights = prior_count / (prior_count + row_counts)
    shrunk = correlations.lerp(target, target_weights[:, None, None]) * std_products
    factors = torch.linalg.cholesky(shrunk)
    return StudentMixture(weights.log(), means, factors, degrees_of_freedom, shrinkage)


def run_em(
    mixture: StudentMixture, features: QuadraticFeatures, iteration_count: int
) -> StudentMixture:
    """Run EM iterations with the hyperparameters of `mixture`."""
    for _ in range(iteration_count):
        statistics = _run_e_step(mixture, features)
        mixture = _run_m_step(statistics, mixture.degrees_of_freedom, mixture.shrinkage)
    return mixture


class ValidatedMixture(NamedTuple):
    """A mixture, and its mean log density per variable on the validation rows."""

    mixture: StudentMixture
    score: float


def _select_hyperparameters(
    mixture: StudentMixture, training: QuadraticFeatures, validation: QuadraticFeatures
) -> ValidatedMixture:
    """Run one EM iteration, with the shrinkage and degrees of freedom that validate best."""

    def validate_mixture(candidate: StudentMixture) -> ValidatedMixture:
        log_density = float(candidate.compute_log_densities(validation).mean())
        return ValidatedMixture(candidate, log_density / validation.feature_count)

    statistics = _run_e_step(mixture, training)
    candidates = [
        validate_mixture(_run_m_step(statistics, mixture.degrees_of_freedom, shrinkage))
        for shrinkage in CONFIG.shrinkages
    ]
    shrunk = max(candidates, key=lambda candidate: candidate.score).mixture
    candidates = [
        validate_mixture(replace(shrunk, degrees_of_freedom=degrees))
        for degrees in CONFIG.degrees_of_freedom
    ]
    return max(candidates, key=lambda candidate: candidate.score)


def _initialize_mixture(
    training: QuadraticFeatures, component_count: int, generator: torch.Generator
) -> StudentMixture:
    """Assign each row to the nearest of `component_count` random rows."""
    rows = training.rows
    order = torch.randperm(len(rows), generator=generator, device="cpu")
    assignments = torch.cdist(rows[order[:component_count]], rows).argmin(0)
    responsibilities = torch.nn.functional.one_hot(assignments, component_count).T.to(rows)
    statistics = _compute_statistics(training, responsibilities, rows.new_ones(()))
    return _run_m_step(statistics, degrees_of_freedom=20, shrinkage=0.3)


def fit_student_mixture(
    training: QuadraticFeatures,
    validation: QuadraticFeatures,
    component_count: int,
    generator: torch.Generator,
) -> ValidatedMixture:
    """Fit at most `component_count` components, from a random initialization."""
    mixture = _initialize_mixture(training, component_count, generator)
    best = ValidatedMixture(mixture, -math.inf)
    for _ in range(CONFIG.max_round_count):
        mixture = run_em(best.mixture, training, CONFIG.iterations_per_round - 1)
        candidate = _select_hyperparameters(mixture, training, validation)
        gain = candidate.score - best.score
        if gain > 0:
            best = candidate
        if gain < CONFIG.tolerance:
            break
    return best
