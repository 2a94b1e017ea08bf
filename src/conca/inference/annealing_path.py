"""The spacing of inverse temperatures between the reference distribution and the target."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from conca.inference.protocols import ChainFactory, Chains, GradientChains
from conca.runtime.cost_model import COST_MODEL


@dataclass(frozen=True)
class PilotConfig:
    """Heuristic settings of the pilot anneal that measures the path."""

    steps_per_beta: int = 6
    #: The intended standard deviation of the log weight increment between consecutive betas.
    target_increment_std: float = 0.7
    #: The minimum relative growth of beta, which bounds the number of betas on large models.
    min_beta_growth: float = 0.02
    #: The estimated seconds after which gradient chains take one step per doubling of beta.
    max_gradient_cost: float = 6.0


PILOT_CONFIG = PilotConfig()


@dataclass(frozen=True)
class AnnealingPath:
    """Increasing `betas` from 0 to 1, with the cumulative thermodynamic length at each.

    One unit of length changes the log density by one standard deviation. Tempering and AIS are
    most efficient with betas that are equally spaced in this length.
    """

    betas: np.ndarray
    cumulative_lengths: np.ndarray

    @property
    def length(self) -> float:
        return float(self.cumulative_lengths[-1])

    def create_schedule(self, beta_count: int) -> np.ndarray:
        """Return `beta_count` betas from 0 to 1, equally spaced in thermodynamic length."""
        lengths = np.linspace(0, self.length, beta_count)
        return np.interp(lengths, self.cumulative_lengths, self.betas)


def measure_annealing_path(factory: ChainFactory, rng: np.random.Generator) -> AnnealingPath:
    """Anneal one batch of chains, with steps in beta adapted to the variance of the log weights."""
    config = PILOT_CONFIG
    chains = factory.create_chains(factory.config.chain_batch_size, rng)
    betas = [0.0]
    segment_lengths = [0.0]
    beta_step = 1.0
    increment_std = float(np.std(compute_log_ratio(chains, 0.0, 1.0)))
    max_beta_count = math.inf
    if isinstance(chains, GradientChains):
        batch_step_cost = factory.config.chain_batch_size * factory.config.step_cost
        max_cost = factory.config.cost_factor * config.max_gradient_cost
        max_beta_count = max_cost / (config.steps_per_beta * batch_step_cost)
    while betas[-1] < 1:
        beta = betas[-1]
        is_affordable = len(betas) <= max_beta_count
        beta_step = beta_step * config.target_increment_std / max(increment_std, 1e-12)
        if beta > 0:
            min_growth = config.min_beta_growth if is_affordable else 1.0
            beta_step = float(np.clip(beta_step, min_growth * beta, beta))
        next_beta = min(1.0, beta + beta_step)
        beta_step = next_beta - beta
        # Use the variance within chains: that between frozen chains persists at every beta.
        previous_increments = compute_log_ratio(chains, beta, next_beta)
        chains.advance(np.full((config.steps_per_beta if is_affordable else 1, 1), next_beta))
        differences = compute_log_ratio(chains, beta, next_beta) - previous_increments
        increment_std = float(np.std(differences) / np.sqrt(2))
        betas.append(next_beta)
        segment_lengths.append(max(increment_std, config.target_increment_std / 10))
    return AnnealingPath(np.array(betas), np.cumsum(segment_lengths))


def compute_log_ratio(chains: Chains, beta: float, next_beta: float) -> np.ndarray:
    """Return each chain's log density at `next_beta` minus that at `beta`."""
    log_densities = chains.compute_log_density(np.array([[beta], [next_beta]]))
    return log_densities[1] - log_densities[0]


def get_steps_per_call(batch_step_cost: float) -> int:
    """Return how many steps one call of `Chains.advance` may take and remain interruptible."""
    return max(1, int(10 * COST_MODEL.time_slice / batch_step_cost))


def advance_interruptibly(
    chains: Chains, betas: np.ndarray, batch_step_cost: float
) -> Iterator[float]:
    """Run `chains.advance(betas)` in short calls, yielding the completed fraction."""
    steps_per_call = get_steps_per_call(batch_step_cost)
    for start in range(0, len(betas), steps_per_call):
        chains.advance(betas[start : start + steps_per_call])
        yield start / len(betas)
