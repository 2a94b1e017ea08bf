"""The choice of the reference distribution, which is also the proposal of independence steps."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from conca.neural.distributions.elliptical import (
    DEGREES_OF_FREEDOM,
    fit_gaussian,
    fit_radial_profile,
)
from conca.neural.distributions.mixture import Mixture
from conca.neural.inference.ensemble_adaptation import EnsembleStatistics
from conca.neural.inference.exploration import TypicalSet
from conca.neural.inference.hmc import EvaluatedStates
from conca.neural.inference.latent_energy import LatentEnergy
from conca.neural.inference.population_monte_carlo import (
    ReferenceFit,
    compute_importance_weights,
    estimate_independence_rate,
    refine_reference,
)


@dataclass(frozen=True)
class ReferenceConfig:
    """Settings of the reference distribution. The values are heuristic."""

    #: The target cost, in estimated seconds, of evaluating the pilot draws.
    pilot_cost: float = 2e-3
    #: The dimension up to which draws from one global Gaussian still reach the missed modes.
    max_low_dimension: int = 4
    #: The dimension above which importance samples are too few to refit a mixture.
    max_refinement_dimension: int = 10
    #: Above low dimension, the acceptance rate from which a single component is not refined.
    sufficient_rate: float = 0.5


REFERENCE_CONFIG = ReferenceConfig()


class Pilot(NamedTuple):
    """The energies and log importance weights of draws from a reference distribution."""

    energies: Tensor
    log_weights: Tensor

    @property
    def independence_rate(self) -> float:
        """The estimated acceptance rate of independence steps, which is 0 without finite draws."""
        weights = compute_importance_weights(self.log_weights)
        return estimate_independence_rate(weights) if weights.any() else 0.0

    def estimate_coverage(self, target_log_weights: Tensor) -> float:
        """Estimate the relative ESS from the log weights of draws of the target.

        Unlike the pilot's own draws, those reveal the regions in which the reference is too light.
        """
        finite_log_weights = self.log_weights[self.log_weights.isfinite()]
        log_z = finite_log_weights.logsumexp(0) - math.log(len(self.log_weights))
        mean_weight = (target_log_weights - log_z).exp().mean()
        return float(1 / mean_weight.nan_to_num(nan=math.inf).clamp_min(1))


def run_pilot(energy: LatentEnergy, reference: Mixture, generator: torch.Generator) -> Pilot:
    """Evaluate `energy` on draws from `reference`."""
    count = int(min(1024, max(64, REFERENCE_CONFIG.pilot_cost / energy.cost.per_row)))
    states = reference.draw(count, generator)
    energies = energy(states)
    return Pilot(energies, -energies - reference.log_prob(states))


def fit_reference(
    energy: LatentEnergy,
    typical_set: TypicalSet,
    pool: EvaluatedStates | None,
    extra_minima: Tensor | None,
    metric: Tensor,
    generator: torch.Generator,
) -> ReferenceFit:
    """Choose the reference by dimension. Coverage is 1 where it is not estimated.

    `pool` has many draws of the heaviest ensemble. `extra_minima` are given if the
    ensembles represent only some of the modes.
    """
    config = REFERENCE_CONFIG
    points = typical_set.states.flatten(0, 1)
    if extra_minima is not None:
        points = torch.cat([points, extra_minima])
    dimension = points.shape[1]
    is_low_dimensional = dimension <= config.max_low_dimension
    is_refinable = dimension <= config.max_refinement_dimension
    if extra_minima is not None and not is_low_dimensional:
        # A mixture of only some modes would pass the diagnostics while omitting the others.
        return ReferenceFit(fit_gaussian(points).widened(1.2), coverage=1.0)
    mixture = typical_set.mixture
    if pool is not None and not is_low_dimensional:
        main_component, rate = _select_elliptical_reference(energy, pool, generator)
        if rate >= config.sufficient_rate or not is_refinable:
            return ReferenceFit(_replace_heaviest_component(mixture, main_component), coverage=1.0)
    if not is_refinable:
        return ReferenceFit(mixture, coverage=1.0)
    return refine_reference(
        energy,
        mixture,
        fit_gaussian(points),
        metric,
        generator,
        has_missed_modes=extra_minima is not None,
    )


def _replace_heaviest_component(mixture: Mixture, component: Mixture) -> Mixture:
    """Return `mixture` with the single `component`, and its degrees of freedom, substituted."""
    if len(mixture) == 1:
        return component
    index = mixture.weights.argmax()
    means = mixture.means.clone()
    means[index] = component.means[0]
    factors = mixture.factors.clone()
    is_same_format = component.factors.shape[1:] == factors.shape[1:]
    factors[index] = component.factors[0] if is_same_format else component.factors[0, 0].diag()
    return Mixture(mixture.weights, means, factors, component.freedom)


class _RatedReference(NamedTuple):
    reference: Mixture
    independence_rate: float


def _select_elliptical_reference(
    energy: LatentEnergy, pool: EvaluatedStates, generator: torch.Generator
) -> _RatedReference:
    """Fit distributions with several covariance estimates, and keep the best proposal."""
    points = pool.states[0]
    statistics = EnsembleStatistics.from_chains(pool.states, pool.gradient)
    weights = points.new_ones(1)
    gaussians = [
        Mixture(weights, statistics.score_matched_mean[0], statistics.metric),
        Mixture(weights, statistics.mean[0], statistics.covariance_factor),
        Mixture(weights, statistics.mean[0], points.std(0)[None, None]),
    ]
    # Tails slightly heavier than a Gaussian's bound the weights, at little cost.
    defensive_freedom = 6 + 2 * points.shape[1]
    candidates = []
    for gaussian in gaussians:
        reference = fit_radial_profile(gaussian, points)
        if reference.freedom:
            # Chains get stuck in the tails if those of the target are slightly heavier.
            lower_freedoms = [value for value in DEGREES_OF_FREEDOM if value < reference.freedom]
            reference = reference.widened(1.0, max(lower_freedoms, default=reference.freedom))
        if defensive_freedom <= max(DEGREES_OF_FREEDOM):
            reference = reference.widened(
                1.0, min(reference.freedom or defensive_freedom, defensive_freedom)
            )
        rate = run_pilot(energy, reference, generator).independence_rate
        candidates.append(_RatedReference(reference, rate))
    return max(candidates, key=lambda candidate: candidate.independence_rate)
