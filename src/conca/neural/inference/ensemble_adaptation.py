"""Adaptation of HMC from ensembles of chains, and a Gaussian fit to each ensemble.

Ensemble states have shape (ensembles, chains, variables).
"""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import torch
from torch import Tensor

from conca.neural.distributions.covariance import (
    MAX_DENSE_DIMENSION,
    compute_log_determinant,
    estimate_covariance_factor,
    invert_factor,
    is_diagonal,
    multiply_by_factor,
    multiply_by_transposed_factor,
)
from conca.neural.inference.hmc import (
    EvaluatedStates,
    adapt_step_size,
    jitter_step_size,
    run_hmc_step,
)
from conca.neural.inference.lbfgs import UNBOUNDED_ENERGY_MESSAGE
from conca.neural.tensors import EnergyFunction


@dataclass(frozen=True)
class AdaptationConfig:
    """Settings of the ensemble adaptation. The values are heuristic unless a reason is given."""

    target_acceptance_rate: float = 0.8
    #: How far the median acceptance rate may be below its target in a stationary step.
    acceptance_tolerance: float = 0.15
    min_step_size: float = 1e-6
    max_step_size: float = 1.4
    max_leapfrog_count: int = 32
    #: Added to the squared curvature. It limits the metric to 10 times the ensemble's scale.
    curvature_ridge: float = 1e-4
    #: An ensemble with a larger standard deviation indicates an improper density.
    max_std: float = 1e12
    max_step_count: int = 60
    #: Upper bound on the sum of two squared z-scores in a stationary step.
    max_drift_statistic: float = 12
    #: Consecutive stationary steps that end the adaptation.
    stationary_step_count: int = 2
    #: A larger error in the Hamiltonian divides a chain's own step size by 4. Others double it, up
    #: to that of its ensemble, so a chain in a region of high curvature does not remain stuck.
    max_stable_error: float = 8.0
    min_chain_step_factor: float = 1e-4


ADAPTATION_CONFIG = AdaptationConfig()

#: A clamp under which sums of squared gradients do not overflow in float32.
MAX_WHITENED_GRADIENT = 1e15


class _Metric(NamedTuple):
    """A covariance factor, and the ensemble's largest standard deviation after whitening by it."""

    factor: Tensor
    max_whitened_std: Tensor


@dataclass(frozen=True)
class EnsembleStatistics:
    """Two Gaussian approximations of each ensemble's mode: by moments and by score matching.

    Score matching minimizes the Fisher divergence. It is exact for a Gaussian target, even if the
    ensemble is far from equilibrium, so its covariance factor is the HMC `metric`.
    """

    mean: Tensor
    covariance_factor: Tensor
    score_matched_mean: Tensor
    metric: Tensor
    #: The largest standard deviation of each ensemble in the coordinates that `metric` whitens.
    max_whitened_std: Tensor

    @classmethod
    def from_chains(cls, states: Tensor, gradient: Tensor) -> Self:
        """Estimate the statistics from the `states` of the chains and the energy `gradient`."""
        mean = states.mean(1, keepdim=True)
        deviations = states - mean
        covariance_factor = estimate_covariance_factor(deviations)
        if not covariance_factor.abs().amax() < ADAPTATION_CONFIG.max_std:
            raise ValueError(UNBOUNDED_ENERGY_MESSAGE)

        gradient = gradient.nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)
        mean_gradient = gradient.mean(1, keepdim=True)
        whitened_gradient = multiply_by_transposed_factor(
            gradient - mean_gradient, covariance_factor
        ).clamp(-MAX_WHITENED_GRADIENT, MAX_WHITENED_GRADIENT)
        if is_diagonal(covariance_factor):
            metric = _estimate_diagonal_metric(deviations, whitened_gradient, covariance_factor)
        else:
            metric = _estimate_dense_metric(whitened_gradient, covariance_factor)
        newton_step = multiply_by_factor(
            multiply_by_transposed_factor(mean_gradient, metric.factor), metric.factor
        )
        return cls(
            mean, covariance_factor, mean - newton_step, metric.factor, metric.max_whitened_std
        )

    def select(self, mask: Tensor) -> Self:
        """Return the statistics of the ensembles in `mask`."""
        return type(self)(*(getattr(self, field.name)[mask] for field in fields(self)))


def _estimate_diagonal_metric(
    deviations: Tensor, whitened_gradient: Tensor, stds: Tensor
) -> _Metric:
    chain_count, dimension = deviations.shape[1:]
    gradient_variances = whitened_gradient.square().mean(1, keepdim=True)
    factor = stds * (gradient_variances + ADAPTATION_CONFIG.curvature_ridge) ** -0.25
    whitened = deviations / factor
    mean_variance = whitened.square().mean((1, 2))
    top_eigenvalue = torch.linalg.matrix_norm(whitened, 2) ** 2 / chain_count
    # The Marchenko-Pastur law gives the upward bias of the top sample eigenvalue.
    bias = mean_variance * ((1 + math.sqrt(dimension / chain_count)) ** 2 - 1)
    return _Metric(factor, mean_variance.maximum(top_eigenvalue - bias).sqrt())


def _estimate_dense_metric(whitened_gradient: Tensor, covariance_factor: Tensor) -> _Metric:
    chain_count = whitened_gradient.shape[1]
    _, gradient_stds, axes = torch.linalg.svd(
        whitened_gradient / math.sqrt(chain_count), full_matrices=False
    )
    squared_curvatures = gradient_stds.square() + ADAPTATION_CONFIG.curvature_ridge
    factor = squared_curvatures[..., None] ** -0.25 * axes @ covariance_factor
    return _Metric(factor, squared_curvatures[:, 0] ** 0.25)


class EnsembleGaussians(NamedTuple):
    """A Gaussian per ensemble. `means` has shape (ensembles, 1, variables)."""

    means: Tensor
    factors: Tensor

    def compute_log_density(self, states: Tensor) -> Tensor:
        """Compute the log density of each ensemble under its own Gaussian, without the 2π term."""
        whitened = multiply_by_factor(states - self.means, invert_factor(self.factors))
        return -0.5 * whitened.square().sum(-1) - compute_log_determinant(self.factors)[:, None]

    def transform_noise(self, noise: Tensor) -> Tensor:
        """Convert standard normal `noise` to draws from the Gaussians."""
        return multiply_by_factor(noise, self.factors) + self.means


def fit_ensemble_gaussians(states: Tensor, statistics: EnsembleStatistics) -> EnsembleGaussians:
    """Choose between the two Gaussians of each ensemble by their penalized mean log likelihood.

    Score matching fails next to a boundary of the support. The moment estimate maximizes the
    likelihood of these same states, so it is penalized by its number of parameters.
    """
    chain_count, dimension = states.shape[1:]
    score_matched = EnsembleGaussians(statistics.score_matched_mean, statistics.metric)
    moment_matched = EnsembleGaussians(statistics.mean, statistics.covariance_factor)
    gains = moment_matched.compute_log_density(states) - score_matched.compute_log_density(states)
    penalty = (statistics.covariance_factor[0].numel() + 2 * dimension) / chain_count
    use_score_matching = (gains.mean(1) < penalty)[:, None, None]
    return EnsembleGaussians(
        torch.where(use_score_matching, score_matched.means, moment_matched.means),
        torch.where(use_score_matching, score_matched.factors, moment_matched.factors),
    )


class EnsembleAdaptation:
    """HMC on ensembles of chains, each of which adapts its own metric and step size.

    Parameters
    ----------
    energy : callable
        The negative log density.
    position : EvaluatedStates
        The initial states, with shape (ensembles, chains, variables).
    generator : torch.Generator
        The source of random numbers.
    mode_centers : Tensor of shape (modes, variables), optional
        For a single ensemble that spans several modes. The nearest center is subtracted from each
        state, so that the statistics are those within the modes.
    """

    def __init__(
        self,
        energy: EnergyFunction,
        position: EvaluatedStates,
        generator: torch.Generator,
        mode_centers: Tensor | None = None,
    ) -> None:
        self._energy = energy
        self._generator = generator
        self._mode_centers = mode_centers
        self.position = position
        self.statistics = self._compute_statistics()
        dimension = position.states.shape[2]
        self.step_size = torch.full_like(self.statistics.max_whitened_std, dimension**-0.25)
        #: The number of gradient evaluations of the ensembles so far.
        self.gradient_count = 0
        self._chain_step_factors = torch.ones_like(position.energies)
        self._stationary_step_counts = torch.zeros_like(self.step_size)

    @property
    def has_been_stationary(self) -> Tensor:
        """A mask of the ensembles that have passed the stationarity test in consecutive steps."""
        return self._stationary_step_counts >= ADAPTATION_CONFIG.stationary_step_count

    @property
    def leapfrog_count(self) -> int:
        """The steps in a quarter period along the widest axis, which decorrelates a Gaussian."""
        trajectory_length = math.pi / 2 * self.statistics.max_whitened_std.clamp_min(0.5)
        median_count = float((trajectory_length / self.step_size).median())
        return min(ADAPTATION_CONFIG.max_leapfrog_count, math.ceil(median_count))

    def run_until_stationary(
        self,
        max_gradient_count: float,
        max_step_count: int = ADAPTATION_CONFIG.max_step_count,
        is_required: Tensor | None = None,
    ) -> bool:
        """Adapt until most ensembles, and all those in the mask `is_required`, are stationary.

        It also stops when `gradient_count` exceeds `max_gradient_count`. The result is False if
        it ran `max_step_count` steps instead.
        """
        config = ADAPTATION_CONFIG
        min_acceptance_rate = config.target_acceptance_rate - config.acceptance_tolerance
        for _ in range(max_step_count):
            previous_energies = self.position.energies
            previous_factor = self.statistics.covariance_factor
            acceptance_rates = self.run_step()
            drift = self._compute_drift_statistic(previous_energies, previous_factor)
            is_stationary = (drift < config.max_drift_statistic) & (
                acceptance_rates > min_acceptance_rate
            )
            self._stationary_step_counts = torch.where(
                is_stationary | self.has_been_stationary, self._stationary_step_counts + 1, 0.0
            )
            is_pending = ~self.has_been_stationary
            is_converged = 2 * is_pending.sum() < len(is_pending)
            if is_required is not None:
                is_converged &= ~(is_pending & is_required).any()
            if is_converged or self.gradient_count > max_gradient_count:
                return True
        return False

    def run_step(self) -> Tensor:
        """Run one HMC step, update the step sizes and statistics, and return acceptance rates."""
        config = ADAPTATION_CONFIG
        factors = self._chain_step_factors
        step_sizes = (self.step_size[:, None] * factors)[..., None]
        leapfrog_count = self.leapfrog_count
        self.gradient_count += leapfrog_count
        self.position, energy_error = run_hmc_step(
            self._energy,
            self.position,
            jitter_step_size(step_sizes, self.position.states, self._generator),
            leapfrog_count,
            self._generator,
            self.statistics.metric,
        )
        # Chains with a reduced step size say little about that of their ensemble.
        acceptances = energy_error.clamp(0, 50).neg().exp()
        acceptance_rates = (acceptances * factors).sum(1) / factors.sum(1)
        step_size = adapt_step_size(self.step_size, acceptance_rates, config.target_acceptance_rate)
        self.step_size = step_size.clamp(config.min_step_size, config.max_step_size)
        factors = torch.where(energy_error > config.max_stable_error, factors / 4, 2 * factors)
        self._chain_step_factors = factors.clamp(config.min_chain_step_factor, 1)
        self.statistics = self._compute_statistics()
        return acceptance_rates

    def retain_ensembles(self, mask: Tensor) -> None:
        """Drop the ensembles that are not in `mask`."""
        self.position = EvaluatedStates(*(tensor[mask] for tensor in self.position))
        self.statistics = self.statistics.select(mask)
        self.step_size = self.step_size[mask]
        self._chain_step_factors = self._chain_step_factors[mask]
        self._stationary_step_counts = self._stationary_step_counts[mask]

    def _compute_statistics(self) -> EnsembleStatistics:
        states = self.position.states
        if self._mode_centers is not None and len(self._mode_centers) > 1:
            distances = torch.cdist(
                states[0], self._mode_centers, compute_mode="donot_use_mm_for_euclid_dist"
            )
            states = states - self._mode_centers[distances.argmin(1)]
        return EnsembleStatistics.from_chains(states, self.position.gradient)

    def _compute_drift_statistic(
        self, previous_energies: Tensor, previous_factor: Tensor
    ) -> Tensor:
        """Sum the squared z-scores of each ensemble's changes in mean energy and log volume."""
        chain_count, dimension = self.position.states.shape[1:]
        energy_changes = self.position.energies - previous_energies
        effect_size = energy_changes.mean(1) / (energy_changes.std(1) + 1e-9)
        log_volume = compute_log_determinant(self.statistics.covariance_factor)
        log_volume_change = log_volume - compute_log_determinant(previous_factor)
        return effect_size**2 * chain_count + log_volume_change**2 * chain_count / dimension


def choose_ensemble_size(dimension: int, mode_count: int) -> int:
    """Choose the number of chains per mode. A dense covariance needs several per variable."""
    if dimension > MAX_DENSE_DIMENSION:
        return 64
    return max(32, 256 // mode_count, 4 * dimension)
