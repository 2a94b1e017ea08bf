"""Refinement of the reference mixture by adaptive importance sampling.

References
----------
Cappé et al., "Adaptive importance sampling in general mixture classes", Statistics and Computing,
2008. Ionides, "Truncated importance sampling", Journal of Computational and Graphical Statistics,
2008.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from conca.neural.distributions.mixture import Mixture
from conca.neural.tensors import EnergyFunction

#: A finite substitute for non-finite energies and log weights.
NON_FINITE_MAGNITUDE = 1e30

#: Importance weights whose log is further below the largest one are set to zero.
MAX_LOG_WEIGHT_RANGE = 30


@dataclass(frozen=True)
class RefinementConfig:
    """Settings of population Monte Carlo. The values are heuristic."""

    max_iterations: int = 9
    em_iterations: int = 5
    #: The coverage above which refinement ends.
    target_coverage: float = 0.8
    #: The mixture grows to this many components, or by `min_added_components` if that is more.
    max_component_count: int = 20
    min_added_components: int = 8
    #: The weight of the defensive component, which covers modes that the local search missed.
    defensive_weight: float = 0.02
    defensive_weight_with_missed_modes: float = 0.25


REFINEMENT_CONFIG = RefinementConfig()


class ReferenceFit(NamedTuple):
    """A reference distribution and its coverage of the target, from 0 to 1.

    Coverage is the relative effective sample size for a target with upweighted tails. An acceptance
    rate cannot replace it, since chains do not visit the tails that the reference misses.
    """

    reference: Mixture
    coverage: float


def compute_importance_weights(log_weights: Tensor) -> Tensor:
    """Exponentiate `log_weights`, scaled to a maximum of 1. Non-finite entries give 0."""
    sentinel = -NON_FINITE_MAGNITUDE
    log_weights = log_weights.nan_to_num(nan=sentinel, posinf=sentinel, neginf=sentinel)
    log_ratios = log_weights - log_weights.max()
    is_nonzero = (log_ratios > -MAX_LOG_WEIGHT_RANGE) & (log_weights > sentinel / 10)
    return torch.where(is_nonzero, log_ratios.clamp_min(-MAX_LOG_WEIGHT_RANGE).exp(), 0.0)


def estimate_independence_rate(weights: Tensor) -> float:
    """Estimate the stationary acceptance rate of independence Metropolis from importance weights.

    The rate is the mean of min(wᵢ, wⱼ) over all pairs, divided by the mean weight. It is capped by
    the relative effective sample size, which is lower when a few weights dominate.
    """
    count = len(weights)
    # The i-th smallest weight is the minimum of 2 (count - 1 - i) ordered pairs.
    pair_counts = torch.arange(2 * count - 2, -1, -2, device=weights.device)
    acceptance_rate = (weights.sort().values * pair_counts).sum() / (weights.sum() * (count - 1))
    relative_ess = weights.mean() ** 2 / weights.square().mean()
    return float(min(acceptance_rate, relative_ess))


def refine_reference(
    energy: EnergyFunction,
    mixture: Mixture,
    global_gaussian: Mixture,
    metric: Tensor,
    generator: torch.Generator,
    *,
    has_missed_modes: bool,
) -> ReferenceFit:
    """Split and refit `mixture` on importance samples until it covers the tails of the target.

    `global_gaussian` spans all modes, and becomes the defensive component. `metric` is the
    covariance factor in whose coordinates components are selected for splitting.
    """
    config = REFINEMENT_CONFIG
    dimension = metric.shape[1]
    max_components = max(config.max_component_count, len(mixture) + config.min_added_components)
    defensive_component = global_gaussian.widened(2.0)
    defensive_weight = (
        config.defensive_weight_with_missed_modes if has_missed_modes else config.defensive_weight
    )
    for iteration in range(1, config.max_iterations + 1):
        defensive_mixture = mixture.joined(defensive_component, defensive_weight)
        reference = defensive_mixture.widened(0.95, freedom=6 + 2 * dimension)
        proposal = defensive_mixture.widened(1.2, freedom=2)
        point_count = 2048 + 64 * len(mixture) * min(4, dimension)
        points = proposal.draw(point_count, generator)
        energies = energy(points).nan_to_num(
            nan=NON_FINITE_MAGNITUDE, posinf=NON_FINITE_MAGNITUDE, neginf=NON_FINITE_MAGNITUDE
        )
        log_proposal = proposal.log_prob(points)
        weights = compute_importance_weights(-energies - log_proposal)
        if not weights.any():
            break
        weights = _upweight_tails(weights, energies, dimension)

        log_ratios = (log_proposal - reference.log_prob(points)).clamp_max(MAX_LOG_WEIGHT_RANGE)
        second_moment = (weights.square() * log_ratios.exp()).sum() * point_count
        coverage = 1 / float(second_moment * (1 - defensive_weight))
        if coverage > config.target_coverage or iteration == config.max_iterations:
            return ReferenceFit(reference, coverage)
        mixture = _refit_on_samples(mixture.split(metric, max_components), points, weights)
    return ReferenceFit(reference, coverage=0.0)


def _upweight_tails(weights: Tensor, energies: Tensor, dimension: int) -> Tensor:
    """Increase the weights of high-energy points, on which moments depend, and normalize them."""
    mean_energy = (weights * energies).sum() / weights.sum()
    excess_energies = energies - mean_energy - math.sqrt(dimension / 2)
    weights = weights * (1 + excess_energies.clamp(0, 30).square() / dimension)
    return weights / weights.sum()


def _refit_on_samples(mixture: Mixture, points: Tensor, weights: Tensor) -> Mixture:
    """Run EM with truncated `weights`, so that no component collapses onto a single point."""
    weights = weights.clamp_max(len(points) ** -0.5)
    is_significant = weights > 1e-3 / len(points)
    return mixture.refitted(
        points[is_significant], weights[is_significant], REFINEMENT_CONFIG.em_iterations
    )
