"""Alternation of HMC in the latent space of a transport map with refits of that map."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from conca.neural.inference.ensemble_adaptation import EnsembleAdaptation, choose_ensemble_size
from conca.neural.inference.exploration import summarize_pool
from conca.neural.inference.hmc import EvaluatedStates
from conca.neural.inference.latent_energy import LatentEnergy
from conca.neural.inference.transport import TransportMap
from conca.neural.inference.transport_fit import fit_transport, score_transport


@dataclass(frozen=True)
class TransportAdaptationConfig:
    """Settings of the refits, chosen on the tuning targets of `benchmarks/neural_suite.py`."""

    max_dimension: int = 512
    #: A step of few chains costs almost as much as one of many, so a fit pools few steps of many.
    min_chain_count: int = 512
    #: The HMC steps whose states make up the data of one fit.
    pooled_step_count: int = 3
    #: Up to this dimension, half as many chains suffice.
    max_low_dimension: int = 4
    #: The standard deviation of the log weights under a Gaussian, below which refits end.
    target_misfit: float = 0.15
    #: The limit on the steps that precede them.
    max_settling_step_count: int = 8
    max_refit_count: int = 8
    #: The gain in mean log likelihood, in nats, for which a new map replaces the current one.
    min_gain: float = 0.1
    #: The map is also replaced if this quantile moves outwards by `min_expansion` deviations.
    tail_probability: float = 0.01
    min_expansion: float = 0.3


TRANSPORT_ADAPTATION_CONFIG = TransportAdaptationConfig()


class AdaptedTransport(NamedTuple):
    """The energy in the final latent space, its single ensemble, and that ensemble's last steps."""

    energy: LatentEnergy
    adaptation: EnsembleAdaptation
    #: States of shape (1, draws, variables).
    pool: EvaluatedStates


def is_transport_affordable(energy: LatentEnergy, max_cost: float) -> bool:
    """Return whether `max_cost` allows two fits with short trajectories."""
    config = TRANSPORT_ADAPTATION_CONFIG
    gradient_cost = energy.cost.estimate_gradient_cost(config.min_chain_count)
    is_cheap = 16 * config.pooled_step_count * gradient_cost < max_cost
    return is_cheap and energy.potential.dimension <= config.max_dimension


def adapt_transport(
    energy: LatentEnergy, states: Tensor, max_cost: float, generator: torch.Generator
) -> AdaptedTransport:
    """Refit the map until the chains stop spreading. `states` has a row per chain."""
    config = TRANSPORT_ADAPTATION_CONFIG
    dimension = states.shape[1]
    chain_count = max(config.min_chain_count, 2 * choose_ensemble_size(dimension, mode_count=1))
    if dimension <= config.max_low_dimension:
        chain_count //= 2
    rows = states[torch.arange(chain_count, device=states.device) % len(states)]
    current = _draw_pool(energy, rows, max_cost, generator)
    previous_rows = None
    for _ in range(config.max_refit_count):
        gradient_cost = current.energy.cost.estimate_gradient_cost(chain_count)
        max_cost -= current.adaptation.gradient_count * gradient_cost
        transport = current.energy.transport
        rows = transport(current.pool.states[0]).rows
        is_expanding = previous_rows is None or _is_expanding(transport, previous_rows, rows)
        # Without drivers, the first fit already had draws from the entire distribution.
        if max_cost <= 0 or not (is_expanding or transport.driver_indices):
            break
        gradient = EvaluatedStates.from_energy(energy, rows).gradient
        fit = fit_transport(rows, gradient.nan_to_num(nan=0.0, posinf=0.0, neginf=0.0))
        if not fit.transport.layers:
            break
        if not is_expanding and fit.score < score_transport(transport, rows) + config.min_gain:
            break
        latents = fit.transport.invert(rows[-chain_count:])
        current = _draw_pool(replace(energy, transport=fit.transport), latents, max_cost, generator)
        if summarize_pool(current.pool).log_weight_stds < config.target_misfit:
            break
        previous_rows = rows
    return current


def _is_expanding(transport: TransportMap, previous_rows: Tensor, rows: Tensor) -> bool:
    """Return whether `rows` reach much further into a tail than the data of the last fit."""
    config = TRANSPORT_ADAPTATION_CONFIG
    columns = transport.driver_indices or slice(None)
    tail_count = 1 + int(config.tail_probability * len(rows))

    def compute_extents(values: Tensor) -> Tensor:
        return torch.cat([values, -values], 1).topk(tail_count, dim=0).values[-1]

    previous_values = previous_rows[:, columns]
    expansions = compute_extents(rows[:, columns]) - compute_extents(previous_values)
    relative_expansions = expansions.view(2, -1).amax(0) / previous_values.std(0)
    # One driver suffices, whereas one of many other variables may expand by chance.
    expansion = (
        relative_expansions.max() if transport.driver_indices else relative_expansions.median()
    )
    return bool(expansion > config.min_expansion)


def _draw_pool(
    energy: LatentEnergy, latents: Tensor, max_cost: float, generator: torch.Generator
) -> AdaptedTransport:
    config = TRANSPORT_ADAPTATION_CONFIG
    position = EvaluatedStates.from_energy(energy, latents[None])
    adaptation = EnsembleAdaptation(energy, position, generator)
    max_gradient_count = max_cost / energy.cost.estimate_gradient_cost(len(latents))
    adaptation.run_until_stationary(max_gradient_count, config.max_settling_step_count)
    positions = [adaptation.position]
    for _ in range(1, config.pooled_step_count):
        adaptation.run_step()
        positions.append(adaptation.position)
    pool = EvaluatedStates(*(torch.cat(parts, 1) for parts in zip(*positions, strict=True)))
    return AdaptedTransport(energy, adaptation, pool)
