"""Hamiltonian Monte Carlo (HMC) on a batch of chains. With one leapfrog step it is MALA.

References
----------
Neal, "MCMC using Hamiltonian dynamics", Handbook of Markov Chain Monte Carlo, 2011.
Bou-Rabee, Carpenter and Marsden, "GIST: Gibbs self-tuning for locally adaptive Hamiltonian Monte
Carlo", 2024.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from conca.neural.distributions.covariance import multiply_by_factor, multiply_by_transposed_factor
from conca.neural.inference.latent_energy import LatentEnergy
from conca.neural.tensors import (
    EnergyFunction,
    compute_energy_and_gradient,
    draw_normal,
    draw_uniform,
)

#: Error in the Hamiltonian above which a trajectory counts as divergent.
DIVERGENCE_THRESHOLD = 1000.0

#: A jittered step size is its upper limit times a uniform variable to this power.
JITTER_EXPONENT = 0.3


class EvaluatedStates(NamedTuple):
    """States of shape (..., variables), with their energies and the energy gradient."""

    states: Tensor
    energies: Tensor
    gradient: Tensor

    @classmethod
    def from_energy(cls, energy: EnergyFunction, states: Tensor) -> Self:
        """Evaluate `energy` and its gradient at `states`."""
        if isinstance(energy, LatentEnergy):
            return cls(states, *energy.compute_energy_and_gradient(states))
        return cls(states, *compute_energy_and_gradient(energy, states))

    def replace_where(self, mask: Tensor, other: EvaluatedStates) -> EvaluatedStates:
        """Take the entries of `other` where `mask`, with the shape of `energies`, is True."""
        row_mask = mask.unsqueeze(-1)
        return EvaluatedStates(
            torch.where(row_mask, other.states, self.states),
            torch.where(mask, other.energies, self.energies),
            torch.where(row_mask, other.gradient, self.gradient),
        )


class HMCResult(NamedTuple):
    """The position after the Metropolis test, and each trajectory's error in the Hamiltonian."""

    position: EvaluatedStates
    energy_error: Tensor


def run_hmc_step(
    energy: EnergyFunction,
    start: EvaluatedStates,
    step_size: Tensor,
    leapfrog_count: int,
    generator: torch.Generator | None,
    metric: Tensor | None = None,
    *,
    is_adjusted: bool = True,
    compute_log_correction: Callable[[EvaluatedStates], Tensor] | None = None,
) -> HMCResult:
    """Run one HMC transition of each chain.

    Parameters
    ----------
    energy : callable
        The negative log density, up to a constant.
    start : EvaluatedStates
        The current position of the chains.
    step_size : Tensor
        The leapfrog step size, broadcastable to `start.states`.
    leapfrog_count : int
        The number of leapfrog steps.
    generator : torch.Generator or None
        The source of momenta and of the uniform draws of the Metropolis test.
    metric : Tensor, optional
        A covariance factor of the inverse mass matrix. The default is the identity.
    is_adjusted : bool, default=True
        Whether to apply the Metropolis test. If False, only divergent trajectories are rejected.
    compute_log_correction : callable, optional
        Maps the end of the trajectories to an additional term of the log Metropolis ratio.

    Returns
    -------
    HMCResult
        A non-finite `energy_error` is reported as infinity.
    """

    def whiten_gradient(position: EvaluatedStates) -> Tensor:
        if metric is None:
            return position.gradient
        return multiply_by_transposed_factor(position.gradient, metric)

    initial_momentum = draw_normal(start.states, generator)
    momentum = initial_momentum
    end = start
    for step_index in range(leapfrog_count):
        # The closing half step of the momentum is merged with the next opening half step.
        step_fraction = 0.5 if step_index == 0 else 1
        momentum = torch.addcmul(momentum, step_size, whiten_gradient(end), value=-step_fraction)
        velocity = momentum if metric is None else multiply_by_factor(momentum, metric)
        end = EvaluatedStates.from_energy(energy, torch.addcmul(end.states, step_size, velocity))
    momentum = torch.addcmul(momentum, step_size, whiten_gradient(end), value=-0.5)

    squared_norm_change = torch.linalg.vecdot(
        momentum - initial_momentum, momentum + initial_momentum
    )
    energy_error = torch.add(end.energies - start.energies, squared_norm_change, alpha=0.5)
    energy_error.nan_to_num_(nan=math.inf, posinf=math.inf, neginf=math.inf)
    if is_adjusted:
        thresholds = draw_uniform(energy_error, generator).log_().neg_()
        if compute_log_correction is not None:
            thresholds += compute_log_correction(end)
        is_accepted = energy_error < thresholds
    else:
        is_accepted = energy_error < DIVERGENCE_THRESHOLD
    return HMCResult(start.replace_where(is_accepted, end), energy_error)


def run_locally_scaled_hmc_step(
    energy: EnergyFunction,
    start: EvaluatedStates,
    step_size: Tensor,
    leapfrog_count: int,
    generator: torch.Generator,
    metric: Tensor,
    *,
    max_gradient_norm: Tensor,
) -> HMCResult:
    """Run HMC with a jittered step size, reduced where the gradient exceeds `max_gradient_norm`.

    In equilibrium, the squared norm of the gradient estimates the trace of the local Hessian. The
    step size depends on the state, so the Metropolis ratio includes the ratio of its densities at
    the two ends of the trajectory.
    """

    def compute_reductions(position: EvaluatedStates) -> Tensor:
        return (max_gradient_norm / compute_gradient_norms(position.gradient, metric)).clamp_max(1)

    def compute_log_correction(end: EvaluatedStates) -> Tensor:
        ratios = start_reductions / compute_reductions(end)
        # The reverse move must be able to draw the same step size.
        return (ratios.log() / JITTER_EXPONENT).where(fractions * ratios <= 1, -math.inf)

    start_reductions = compute_reductions(start)
    fractions = draw_uniform(start.energies, generator).pow_(JITTER_EXPONENT)
    step_sizes = (1 + JITTER_EXPONENT) * step_size * fractions * start_reductions
    return run_hmc_step(
        energy,
        start,
        step_sizes[..., None],
        leapfrog_count,
        generator,
        metric,
        compute_log_correction=compute_log_correction,
    )


def compute_gradient_norms(gradient: Tensor, metric: Tensor) -> Tensor:
    """Compute the norm of each row of `gradient` in the coordinates that `metric` whitens."""
    return torch.linalg.vector_norm(multiply_by_transposed_factor(gradient, metric), dim=-1)


def compute_acceptance_rate(energy_error: Tensor) -> Tensor:
    """Compute the mean Metropolis acceptance probability over the last axis."""
    return energy_error.clamp(0, 50).neg().exp().mean(-1)


def count_divergences(energy_error: Tensor) -> int:
    """Count the trajectories whose `energy_error` exceeds `DIVERGENCE_THRESHOLD`."""
    return int((energy_error > DIVERGENCE_THRESHOLD).sum())


def adapt_step_size(
    step_size: Tensor, acceptance_rate: Tensor, target_rate: float, gain: float = 1.5
) -> Tensor:
    """Update log(`step_size`) in proportion to `acceptance_rate - target_rate`.

    One step of a batch of chains estimates the rate precisely, so no dual averaging is needed.
    """
    return step_size * (gain * (acceptance_rate - target_rate)).exp()


def jitter_step_size(
    step_size: Tensor, states: Tensor, generator: torch.Generator | None
) -> Tensor:
    """Draw a step size per chain, with mean `step_size` and shape (..., 1).

    Jitter prevents periodic trajectories, and the small draws enter regions of high curvature.
    """
    fractions = draw_uniform(states, generator, *states.shape[:-1], 1).pow_(JITTER_EXPONENT)
    return fractions.mul_((1 + JITTER_EXPONENT) * step_size)
