"""The search for the typical set: ensembles of chains from independent starts, and their masses.

In many dimensions the mass may be far from every mode, as in a funnel or a scale mixture. So
ensembles start not only at the modes, but also in the shells around them where the mass along
random rays peaks, and from a broad Gaussian that does not depend on the modes.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from conca.neural.distributions.mixture import Mixture
from conca.neural.inference.ensemble_adaptation import (
    EnsembleAdaptation,
    EnsembleStatistics,
    choose_ensemble_size,
    fit_ensemble_gaussians,
)
from conca.neural.inference.hmc import EvaluatedStates
from conca.neural.inference.latent_energy import LatentEnergy
from conca.neural.inference.modes import (
    draw_mode_ensembles,
    find_noise_scales,
    shrink_offsets,
)
from conca.neural.tensors import draw_normal


@dataclass(frozen=True)
class ExplorationConfig:
    """Settings of the search, chosen on the tuning targets of `benchmarks/neural_suite.py`."""

    #: Shells are sought around this many of the lowest modes, and this many are retained.
    max_shell_count: int = 3
    #: The largest radius of a shell, relative to the scale of its mode.
    max_shell_ratio: float = 1e6
    #: The scale of the broad ensemble, relative to the radius with the largest mass.
    overdispersion: float = 2.0
    #: Ensembles whose log mass is further below the largest one are dropped.
    max_log_mass_deficit: float = 14
    #: The adaptation steps between two checks for negligible ensembles, and the number of checks.
    steps_per_check: int = 6
    max_check_count: int = 10
    #: The number of checks in which a drifting ensemble that began away from a mode is retained.
    protected_check_count: int = 5
    #: An ensemble duplicates others if its own Gaussian fits it better by fewer nats than this.
    min_distinct_gain: float = 1.0
    #: A mode with a smaller mass, relative to the largest, does not make the target multimodal.
    min_significant_mass: float = 0.02


EXPLORATION_CONFIG = ExplorationConfig()


class TypicalSet(NamedTuple):
    """The distinct ensembles with non-negligible mass, and a Gaussian for each."""

    mixture: Mixture
    #: The states, with shape (ensembles, chains, variables).
    states: Tensor
    log_masses: Tensor
    #: The standard deviation of each ensemble's log weights, which is 0 for a Gaussian target.
    log_weight_stds: Tensor
    #: A mask of the ensembles that began at a mode.
    is_from_mode: Tensor

    @property
    def is_multimodal(self) -> bool:
        """Whether several modes have a significant mass."""
        threshold = self.log_masses.max() + math.log(EXPLORATION_CONFIG.min_significant_mass)
        return int((self.is_from_mode & (self.log_masses > threshold)).sum()) > 1

    @property
    def misfit(self) -> float:
        """The mean of `log_weight_stds`, weighted by mass."""
        return float(self.log_masses.softmax(0) @ self.log_weight_stds)

    def is_covering(self, states: Tensor) -> bool:
        """Return whether `mixture` reaches the median state of each ensemble in `states`."""
        own_log_densities = self.mixture.log_prob(self.states.flatten(0, 1))
        log_densities = self.mixture.log_prob(states.flatten(0, 1)).view(states.shape[:2])
        threshold = own_log_densities.min() - EXPLORATION_CONFIG.max_log_mass_deficit
        return bool(log_densities.median(1).values.min() >= threshold)


def explore_target(
    energy: LatentEnergy, modes: Tensor, max_cost: float, generator: torch.Generator
) -> TypicalSet:
    """Adapt ensembles from `modes`, from their shells and from a broad Gaussian."""
    chain_count = choose_ensemble_size(modes.shape[1], len(modes) + 1)
    scales = find_noise_scales(energy, modes, generator)
    mode_states = draw_mode_ensembles(energy, modes, scales, chain_count, generator)
    spheres = _find_shells(energy, modes, scales, generator) + _find_broad_sphere(energy, generator)
    ensembles = [_draw_ensemble(energy, sphere, chain_count, generator) for sphere in spheres]
    states = torch.cat([mode_states, *ensembles])
    is_from_mode = torch.arange(len(states), device=states.device) < len(modes)
    return adapt_ensembles(energy, states, is_from_mode, max_cost, generator)


def adapt_ensembles(
    energy: LatentEnergy,
    states: Tensor,
    is_from_mode: Tensor,
    max_cost: float,
    generator: torch.Generator,
) -> TypicalSet:
    """Run HMC until the ensembles are stationary, dropping those with negligible mass."""
    config = EXPLORATION_CONFIG
    adaptation = EnsembleAdaptation(energy, EvaluatedStates.from_energy(energy, states), generator)
    gradient_cost = energy.cost.estimate_gradient_cost(states.shape[0] * states.shape[1])
    max_gradient_count = max_cost / gradient_cost
    for check_index in range(1, config.max_check_count + 1):
        is_protected = ~is_from_mode & (check_index <= config.protected_check_count)
        is_finished = adaptation.run_until_stationary(
            max_gradient_count, config.steps_per_check, is_required=is_protected
        )
        candidates, is_massive = _estimate_masses(energy, adaptation, is_from_mode, generator)
        if is_finished or check_index == config.max_check_count:
            break
        is_retained = is_massive | (is_protected & ~adaptation.has_been_stationary)
        adaptation.retain_ensembles(is_retained)
        is_from_mode = is_from_mode[is_retained]
    return _select_distinct_ensembles(candidates, is_massive)


def summarize_pool(pool: EvaluatedStates) -> TypicalSet:
    """Describe the draws of a single ensemble by a Gaussian."""
    statistics = EnsembleStatistics.from_chains(pool.states, pool.gradient)
    gaussians = fit_ensemble_gaussians(pool.states, statistics)
    log_weights = -pool.energies - gaussians.compute_log_density(pool.states)
    weights = log_weights.new_ones(1)
    mixture = Mixture(weights, gaussians.means[:, 0], gaussians.factors)
    return TypicalSet(mixture, pool.states, log_weights.mean(1), log_weights.std(1), weights.bool())


class _Sphere(NamedTuple):
    """An isotropic Gaussian, and the log mass per log radius at its standard deviation."""

    center: Tensor
    scale: Tensor
    log_mass: float


def _scan_radii(
    energy: LatentEnergy, center: Tensor, scales: Tensor, generator: torch.Generator
) -> Tensor:
    """Estimate the log mass per log radius at `scales`, from two random lines through `center`."""
    dimension = len(center)
    directions = draw_normal(center, generator, 2, dimension)
    directions *= math.sqrt(dimension) / directions.norm(dim=1, keepdim=True)
    probes = center + scales[:, None, None] * torch.cat([directions, -directions])
    log_masses = dimension * scales.log() - energy(probes).mean(1)
    return log_masses.nan_to_num(nan=-math.inf, posinf=-math.inf, neginf=-math.inf)


def _find_shells(
    energy: LatentEnergy, modes: Tensor, mode_scales: Tensor, generator: torch.Generator
) -> list[_Sphere]:
    """Return the peaks of the radial mass around each mode, except for the innermost one."""
    config = EXPLORATION_CONFIG
    dimension = modes.shape[1]
    # A shell's relative width decreases as the dimension increases.
    log_step = max(0.25, min(0.7, 1.5 / math.sqrt(dimension)))
    ratios = torch.arange(-1, math.log(config.max_shell_ratio), log_step).exp().to(modes)
    shells = []
    for mode, mode_scale in zip(modes[: config.max_shell_count], mode_scales, strict=False):
        scales = mode_scale.min() * ratios
        log_masses = _scan_radii(energy, mode, scales, generator)
        is_increasing = log_masses[1:] > log_masses[:-1]
        peak_indices = (is_increasing[:-1] & ~is_increasing[1:]).nonzero()[:, 0] + 1
        min_log_mass = log_masses.max() - config.max_log_mass_deficit - 2 * dimension
        shells += [
            _Sphere(mode, scales[index], float(log_masses[index]))
            for index in peak_indices[1:].tolist()
            if log_masses[index] > min_log_mass
        ]
    return sorted(shells, key=lambda shell: -shell.log_mass)[: config.max_shell_count]


def _find_broad_sphere(energy: LatentEnergy, generator: torch.Generator) -> list[_Sphere]:
    """Return an overdispersed Gaussian around the default center, if the energy is finite there.

    With one variable there is none, since the shells and the starts of the mode search suffice.
    """
    center = energy.potential.get_default_center()
    if len(center) == 1:
        return []
    scales = 2.0 ** torch.arange(-20, 21).to(center)
    log_mass, index = _scan_radii(energy, center, scales, generator).max(0)
    if not (log_mass.isfinite() and energy(center[None]).isfinite()):
        return []
    return [_Sphere(center, EXPLORATION_CONFIG.overdispersion * scales[index], float(log_mass))]


def _draw_ensemble(
    energy: LatentEnergy, sphere: _Sphere, chain_count: int, generator: torch.Generator
) -> Tensor:
    """Draw states of shape (1, chains, variables), and shrink those with outlying energies."""
    dimension = len(sphere.center)
    offsets = sphere.scale * draw_normal(sphere.center, generator, 1, chain_count, dimension)
    energies = energy(sphere.center + offsets).nan_to_num(nan=math.inf, posinf=math.inf)
    max_energy = energies.median().nan_to_num() + 2 + dimension
    return shrink_offsets(energy, sphere.center[None], offsets, max_energy)


class _MassEstimate(NamedTuple):
    candidates: TypicalSet
    #: A mask of the ensembles whose mass may not be negligible.
    is_massive: Tensor


def _estimate_masses(
    energy: LatentEnergy,
    adaptation: EnsembleAdaptation,
    is_from_mode: Tensor,
    generator: torch.Generator,
) -> _MassEstimate:
    """Bound each ensemble's mass from above by its states, and from below by fresh draws."""
    position = adaptation.position
    gaussians = fit_ensemble_gaussians(position.states, adaptation.statistics)
    log_weights = -position.energies - gaussians.compute_log_density(position.states)
    upper_bounds = log_weights.mean(1).nan_to_num(nan=-math.inf, posinf=-math.inf)
    log_weight_stds = log_weights.std(1).nan_to_num(nan=0.0)

    draws = gaussians.transform_noise(draw_normal(position.states, generator))
    draw_log_weights = -energy(draws) - gaussians.compute_log_density(draws)
    draw_log_weights = draw_log_weights.nan_to_num(nan=-math.inf, posinf=-math.inf)
    lower_bounds = draw_log_weights.logsumexp(1) - math.log(draws.shape[1])
    lower_bounds = lower_bounds.minimum(upper_bounds).maximum(upper_bounds - 4 * log_weight_stds**2)

    min_log_mass = lower_bounds.max() - EXPLORATION_CONFIG.max_log_mass_deficit
    is_massive = upper_bounds + 2 * log_weight_stds >= min_log_mass
    mixture = Mixture(torch.ones_like(upper_bounds), gaussians.means[:, 0], gaussians.factors)
    log_masses = lower_bounds.lerp(upper_bounds, 0.5)
    candidates = TypicalSet(mixture, position.states, log_masses, log_weight_stds, is_from_mode)
    return _MassEstimate(candidates, is_massive)


def _select_distinct_ensembles(candidates: TypicalSet, is_massive: Tensor) -> TypicalSet:
    """Drop the ensembles that those with a higher priority cover, and weight the others."""
    mixture, states, log_masses, log_weight_stds, is_from_mode = candidates
    ensemble_count, chain_count, dimension = states.shape
    log_densities = mixture.log_joint(states.flatten(0, 1)).view(-1, ensemble_count, chain_count)
    # A Gaussian fits its own states better by about its number of parameters per state.
    overfit = mixture.factors[0].numel() / chain_count * (log_weight_stds**2).clamp_max(1)
    min_gains = EXPLORATION_CONFIG.min_distinct_gain + overfit

    # Modes come first, since a broad ensemble that spans several would cover each of them.
    by_mass = log_masses.argsort(descending=True)
    by_mass = by_mass[is_massive[by_mass]]
    order = by_mass[is_from_mode[by_mass]].tolist() + by_mass[~is_from_mode[by_mass]].tolist()
    indices = order[:1]
    for index in order[1:]:
        gains = log_densities[index, index] - log_densities[indices, index].amax(0)
        # In low dimension, overlapping modes are still useful as components of the reference.
        is_overlap_allowed = dimension <= 2 and is_from_mode[index]
        if is_overlap_allowed or not gains.median() < min_gains[index]:
            indices.append(index)

    # The weights are tempered as the log weights become noisier, and none is negligible.
    temperature = 1 + log_weight_stds[indices].median() / 8
    weights = (log_masses[indices] / temperature).softmax(0) + 0.01 / len(indices)
    return TypicalSet(
        Mixture(weights, mixture.means[indices], mixture.factors[indices]),
        states[indices],
        log_masses[indices],
        log_weight_stds[indices],
        is_from_mode[indices],
    )
