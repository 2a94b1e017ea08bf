"""MCMC warm-up: find the typical set, reparameterize it, adapt HMC and fit the reference.

All adaptation happens here, so the chains that follow leave the target exactly invariant.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from conca.neural.distributions.covariance import MAX_DENSE_DIMENSION
from conca.neural.distributions.mixture import Mixture
from conca.neural.inference.ensemble_adaptation import EnsembleAdaptation, choose_ensemble_size
from conca.neural.inference.exploration import (
    TypicalSet,
    adapt_ensembles,
    explore_target,
    summarize_pool,
)
from conca.neural.inference.hmc import (
    EvaluatedStates,
    adapt_step_size,
    compute_acceptance_rate,
    compute_gradient_norms,
    jitter_step_size,
    run_hmc_step,
)
from conca.neural.inference.latent_energy import (
    LatentEnergy,
    can_use_float64,
    measure_rounding_error,
)
from conca.neural.inference.lbfgs import UNBOUNDED_ENERGY_MESSAGE
from conca.neural.inference.mode_search import find_modes
from conca.neural.inference.modes import draw_mode_ensembles, find_noise_scales
from conca.neural.inference.potential import Potential
from conca.neural.inference.reference import Pilot, fit_reference, run_pilot
from conca.neural.inference.transport_adaptation import adapt_transport, is_transport_affordable
from conca.runtime.progress import ProgressReporter


@dataclass(frozen=True)
class WarmupConfig:
    """Settings of the warm-up, with costs in estimated seconds. Heuristic unless explained."""

    #: The cost limit of each stage: mode search, exploration, transport map and pooled adaptation.
    stage_cost: float = 6.0
    #: The rounding error of float32 energies, in nats, above which warm-up restarts in float64.
    max_rounding_error: float = 0.004
    #: The probability that rounding may truncate at the bounds. A larger one restarts warm-up in
    #: float64, and if it persists, the result is unreliable.
    max_truncated_mass: float = 0.002
    #: The spacing of floating-point energies in nats, or of states in standard deviations, above
    #: which the result is unreliable.
    max_float_spacing: float = 0.5
    #: The standard deviation of the log weights below which a Gaussian needs no transport map.
    max_gaussian_misfit: float = 0.1
    #: The same for a target that seems to have several modes.
    max_mode_misfit: float = 1.5
    #: A map distorts an ensemble if it stretches that one beyond this standard deviation.
    max_latent_std: float = 30.0
    #: A map may distort only the ensembles whose log mass is further below the heaviest one's.
    max_essential_deficit: float = 4.0
    #: Ensembles whose log mass is further below that of the transported one are dropped.
    max_log_mass_deficit: float = 9.0
    #: The fraction of the mass from which one ensemble alone determines the HMC parameters.
    min_dominant_mass: float = 0.9
    #: The quantile of the gradient norms above which a chain reduces its step size.
    gradient_norm_quantile: float = 0.95
    #: The fraction of pilot draws with non-finite energy that indicates a limited support.
    min_boundary_fraction: float = 0.05
    mala_acceptance_rate: float = 0.6
    mala_adaptation_steps: int = 8
    #: Unadjusted step size relative to MALA's. It inflates a Gaussian's variance by under 2%.
    langevin_step_ratio: float = 0.25 / 1.7


WARMUP_CONFIG = WarmupConfig()


@dataclass(frozen=True)
class WarmupResult:
    """The adapted parameters of the chains, which stay fixed during sampling."""

    #: The target, in the latent variables to which all other attributes refer.
    energy: LatentEnergy
    #: The distribution at beta = 0, and the proposal of the independence steps.
    reference: Mixture
    #: The states of chains that ran only HMC, and so never used the reference.
    states: Tensor
    #: The stationary acceptance rate of independence steps, capped by the reference's coverage.
    independence_rate: float
    #: Tempered energies are clamped to this value, which no chain at beta = 1 reaches. Larger
    #: ones would dominate the variance of the log weights, which determines the spacing of betas.
    max_energy: float
    metric: Tensor
    step_size: Tensor
    #: The whitened gradient norm above which `step_size` is reduced in proportion.
    max_gradient_norm: Tensor
    leapfrog_count: int
    #: The text of a convergence warning for a fault that the chain diagnostics cannot detect.
    warning_message: str | None
    #: The likely cause of a failure to converge, and its remedy.
    remedy: str


class _CostTracker:
    """Reports the accumulated cost of the energy's calls as progress."""

    def __init__(self, report_progress: ProgressReporter) -> None:
        self._report_progress = report_progress
        self._total_cost = 0.0

    def __call__(self, cost: float) -> None:
        self._total_cost += cost
        self._report_progress(min(1.0, self._total_cost / (4 * WARMUP_CONFIG.stage_cost)))


class _AdaptedTarget(NamedTuple):
    """The target in its final variables, with one adapted ensemble that spans its typical set."""

    energy: LatentEnergy
    typical_set: TypicalSet
    adaptation: EnsembleAdaptation
    #: Many draws of the heaviest ensemble, if that one is dominant and not Gaussian.
    pool: EvaluatedStates | None


def run_warmup(
    potential: Potential,
    temperature: float,
    transition: str,
    generator: torch.Generator,
    report_progress: ProgressReporter,
) -> WarmupResult:
    """Adapt the `transition` "auto", "hmc", "mala" or "langevin" to exp(-potential / temperature).

    `report_progress` receives the fraction of the cost limit that has been spent.
    """
    energy = LatentEnergy(potential, temperature, record_cost=_CostTracker(report_progress))
    search = find_modes(energy, WARMUP_CONFIG.stage_cost, generator)
    target = _adapt_with_sufficient_precision(energy, search.modes, generator)
    energy, typical_set, adaptation, pool = target

    metric = adaptation.statistics.metric[0]
    position = adaptation.position
    has_missed_modes = search.has_missed_modes and typical_set.is_multimodal
    extra_minima = energy.transport.invert(search.minima.to(metric)) if has_missed_modes else None
    reference, coverage = fit_reference(energy, typical_set, pool, extra_minima, metric, generator)
    pilot = run_pilot(energy, reference, generator)
    if not pilot.log_weights.isfinite().any():
        raise ValueError(
            f"the energy is not finite at any of {len(pilot.energies)} states around its minimum: "
            "pass the limits of the variables as bounds=(lower, upper)"
        )
    target_log_weights = -position.energies[0] - reference.log_prob(position.states[0])
    coverage = min(coverage, pilot.estimate_coverage(target_log_weights))

    if transition in ("mala", "langevin"):
        step_size = _adapt_langevin_step_size(energy, adaptation, transition, generator)
        leapfrog_count = 1
    else:
        step_size = adaptation.step_size[0]
        leapfrog_count = adaptation.leapfrog_count
    remedy = _choose_remedy(typical_set, pilot)
    warning_message = None
    if _is_rounding_too_coarse(energy, position):
        remedy = "use dtype=torch.float64, or subtract the large offset from the energy or states"
        dtype = energy.potential.fixed_values.dtype
        warning_message = f"{dtype} cannot resolve the typical states or their energies: {remedy}"
    elif _is_truncated_at_bounds(energy, position):
        remedy = "write the energy in the logarithm of the distance to that limit"
        dtype = energy.potential.fixed_values.dtype
        warning_message = f"{dtype} cannot resolve the mass next to a limit in bounds: {remedy}"
    elif search.has_diverged_starts:
        warning_message = f"the result covers only the modes found, as {UNBOUNDED_ENERGY_MESSAGE}"
    return WarmupResult(
        energy=replace(energy, record_cost=None),
        reference=reference,
        states=position.states[0],
        independence_rate=min(coverage, pilot.independence_rate),
        max_energy=_choose_max_energy(position.energies, pilot.energies),
        metric=metric,
        step_size=step_size,
        max_gradient_norm=_choose_max_gradient_norm(position.gradient[0], metric),
        leapfrog_count=leapfrog_count,
        warning_message=warning_message,
        remedy=remedy,
    )


def _adapt_with_sufficient_precision(
    energy: LatentEnergy, modes: Tensor, generator: torch.Generator
) -> _AdaptedTarget:
    """Restart in float64 if float32 fails near the lowest mode, or later in the typical set."""
    max_error = WARMUP_CONFIG.max_rounding_error
    draw_probes = partial(_draw_near_mode, mode=modes[:1], generator=generator)
    if measure_rounding_error(energy, draw_probes) <= max_error:
        target = _adapt_to_target(energy, modes, generator)
        rows = target.energy.transport(target.adaptation.position.states[0]).rows
        error = measure_rounding_error(energy, lambda _: rows.double())
        is_truncated = _is_truncated_at_bounds(target.energy, target.adaptation.position)
        if error <= max_error and not (is_truncated and can_use_float64(energy, modes)):
            return target
    return _adapt_to_target(energy.to_float64(), modes.double(), generator)


def _is_rounding_too_coarse(energy: LatentEnergy, position: EvaluatedStates) -> bool:
    """Return whether even the final dtype rounds typical energies or states too coarsely."""
    epsilon = torch.finfo(energy.potential.fixed_values.dtype).eps
    max_magnitude = WARMUP_CONFIG.max_float_spacing / epsilon
    rows = energy.to_rows(position.states[0]).rows
    has_large_states = (rows.abs().amin(0) > max_magnitude * rows.std(0)).any()
    return bool(has_large_states or position.energies.abs().median() > max_magnitude)


def _is_truncated_at_bounds(energy: LatentEnergy, position: EvaluatedStates) -> bool:
    """Return whether a significant mass is closer to a limit than the dtype can represent."""
    transform = energy.potential.bounds_transform
    if transform is None:
        return False
    rows = energy.to_rows(position.states[0]).rows
    return transform.estimate_truncated_mass(rows) > WARMUP_CONFIG.max_truncated_mass


def _draw_near_mode(energy: LatentEnergy, mode: Tensor, generator: torch.Generator) -> Tensor:
    mode = mode.to(energy.potential.reference_tensor)
    scales = find_noise_scales(energy, mode, generator)
    return draw_mode_ensembles(energy, mode, scales, 16, generator)[0]


def _adapt_to_target(
    energy: LatentEnergy, modes: Tensor, generator: torch.Generator
) -> _AdaptedTarget:
    config = WARMUP_CONFIG
    typical_set = explore_target(energy, modes, config.stage_cost, generator)
    min_misfit = config.max_gaussian_misfit
    if typical_set.is_multimodal:
        # Stalled descents in a funnel look like modes. With two variables, a mixture fits either.
        min_misfit = config.max_mode_misfit if modes.shape[1] > 2 else math.inf
    if typical_set.misfit > min_misfit and is_transport_affordable(energy, config.stage_cost):
        target = _adapt_with_transport(energy, typical_set, generator)
        if target is not None:
            return target
    adaptation = _adapt_pooled_ensemble(energy, typical_set, generator)
    return _AdaptedTarget(energy, typical_set, adaptation, pool=None)


def _adapt_with_transport(
    energy: LatentEnergy, typical_set: TypicalSet, generator: torch.Generator
) -> _AdaptedTarget | None:
    """Fit a transport map to the heaviest ensemble. Return None if it distorts the others."""
    config = WARMUP_CONFIG
    main_index = int(typical_set.log_masses.argmax())
    main_states = typical_set.states[main_index]
    energy, adaptation, pool = adapt_transport(energy, main_states, config.stage_cost, generator)
    main_set = summarize_pool(pool)
    states = energy.transport.invert(typical_set.states.flatten(0, 1))
    states = states.view_as(typical_set.states).clone()
    states[main_index] = pool.states[0, -len(main_states) :]
    deficits = main_set.log_masses - typical_set.log_masses
    deficits[main_index] = 0
    is_significant = deficits < config.max_essential_deficit
    is_representable = energy(states).isfinite().all(1)
    is_representable &= states.std(1).amax(1) < config.max_latent_std
    if (is_significant & ~is_representable).any():
        return None
    is_retained = is_representable & (deficits < config.max_log_mass_deficit)
    if is_retained.sum() == 1:
        return _AdaptedTarget(energy, main_set, adaptation, pool)

    is_from_mode = typical_set.is_from_mode[is_retained]
    max_cost = config.stage_cost / 4
    latent_set = adapt_ensembles(energy, states[is_retained], is_from_mode, max_cost, generator)
    if not latent_set.is_covering(states[is_significant]):
        return None  # A distorted mode can seem to lose its mass.
    # The pool can stand for the heaviest ensemble only if that one is in the same region.
    log_densities = main_set.mixture.log_prob(latent_set.states[latent_set.log_masses.argmax()])
    is_main = log_densities.median() >= main_set.mixture.log_prob(pool.states[0]).min()
    if is_main and latent_set.log_masses.softmax(0).max() > config.min_dominant_mass:
        return _AdaptedTarget(energy, latent_set, adaptation, pool)
    if latent_set.misfit > typical_set.misfit:
        return None
    adaptation = _adapt_pooled_ensemble(energy, latent_set, generator)
    return _AdaptedTarget(energy, latent_set, adaptation, pool=None)


def _adapt_pooled_ensemble(
    energy: LatentEnergy, typical_set: TypicalSet, generator: torch.Generator
) -> EnsembleAdaptation:
    """Resample one ensemble from all others, since a chain uses the same metric everywhere."""
    states = typical_set.states
    _, chains_per_ensemble, dimension = states.shape
    chain_count = choose_ensemble_size(dimension, mode_count=1)
    ensemble_indices = torch.multinomial(
        typical_set.log_masses.softmax(0), chain_count, replacement=True, generator=generator
    )
    chain_indices = torch.arange(chain_count, device=states.device) % chains_per_ensemble
    position = EvaluatedStates.from_energy(energy, states[ensemble_indices, chain_indices][None])
    adaptation = EnsembleAdaptation(energy, position, generator, mode_centers=states.mean(1))
    gradient_cost = energy.cost.estimate_gradient_cost(chain_count)
    adaptation.run_until_stationary(WARMUP_CONFIG.stage_cost / gradient_cost)
    return adaptation


def _adapt_langevin_step_size(
    energy: LatentEnergy,
    adaptation: EnsembleAdaptation,
    transition: str,
    generator: torch.Generator,
) -> Tensor:
    """Adapt the step size of MALA, and reduce it if `transition` is the unadjusted "langevin"."""
    config = WARMUP_CONFIG
    position = adaptation.position
    step_size = adaptation.step_size
    for _ in range(config.mala_adaptation_steps):
        chain_step_sizes = jitter_step_size(step_size, position.states, generator)
        position, energy_error = run_hmc_step(
            energy, position, chain_step_sizes, 1, generator, adaptation.statistics.metric
        )
        acceptance_rate = compute_acceptance_rate(energy_error)
        step_size = adapt_step_size(step_size, acceptance_rate, config.mala_acceptance_rate)
    return step_size[0] if transition == "mala" else step_size[0] * config.langevin_step_ratio


def _choose_max_gradient_norm(gradient: Tensor, metric: Tensor) -> Tensor:
    """Choose a norm that few chains exceed, and at least that of a standard normal's tail."""
    norms = compute_gradient_norms(gradient, metric).nan_to_num()
    quantile = norms.sort().values[int(WARMUP_CONFIG.gradient_norm_quantile * len(norms))]
    return quantile.clamp_min(math.sqrt(gradient.shape[1]) + 2)


def _choose_max_energy(target_energies: Tensor, reference_energies: Tensor) -> float:
    """Choose a clamp far above the energies of typical target and reference states."""
    target_median = float(target_energies.median())
    reference_median = float(reference_energies[reference_energies.isfinite()].median())
    discrepancy = abs(reference_median - target_median)
    return target_median + 1e4 + 1e-3 * abs(target_median) + 100 * discrepancy


def _choose_remedy(typical_set: TypicalSet, pilot: Pilot) -> str:
    """Name the most likely cause of slow mixing among those that warm-up has observed."""
    boundary_fraction = 1 - pilot.energies.isfinite().float().mean()
    if boundary_fraction > WARMUP_CONFIG.min_boundary_fraction:
        return (
            f"the energy is not finite at {boundary_fraction:.0%} of the proposals; pass the "
            "limits of the variables as bounds=(lower, upper), or use unconstrained variables"
        )
    if typical_set.is_multimodal:
        return (
            "the energy has separated modes; raise temperature, fix variables with given=, or "
            "remove a symmetry with bounds="
        )
    if typical_set.states.shape[2] > MAX_DENSE_DIMENSION:
        return (
            f"the metric is diagonal above {MAX_DENSE_DIMENSION} variables; write the energy in "
            "less correlated variables, or fix some with given="
        )
    return (
        "the curvature of the energy varies strongly; reparameterize it, for example with "
        "non-centered effects and logarithms of scales"
    )
