"""Non-reversible parallel tempering with adaptive temperatures (Syed et al., arXiv 1905.02939)."""

from dataclasses import dataclass

import numpy as np

from conca.inference.annealing_path import AnnealingPath
from conca.inference.protocols import ChainFactory, Chains
from conca.runtime.budget import Budget
from conca.runtime.cost_model import COST_MODEL


@dataclass(frozen=True)
class TemperingConfig:
    """Heuristic settings of parallel tempering."""

    steps_per_swap: int = 2
    #: The thermodynamic length between adjacent temperatures; about half of the swaps succeed.
    temperature_spacing: float = 1.2
    #: A floor on estimated rejection rates, which keeps temperatures where no swap was rejected.
    min_rejection_rate: float = 0.02
    #: A search adapts its temperatures after this many rounds, and then at each doubling.
    first_adaptation_round: int = 16


TEMPERING_CONFIG = TemperingConfig()


def get_temperature_count(path: AnnealingPath) -> int:
    return 2 + int(path.length / TEMPERING_CONFIG.temperature_spacing)


class ParallelTempering:
    """Independent temperature ladders. Chains swap temperatures, so no state is copied.

    `chains` has `ladder_count * len(betas)` chains. With one beta, they are ordinary chains.
    """

    def __init__(
        self, chains: Chains, ladder_count: int, betas: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.chains = chains
        self.betas = betas
        #: The chain at each temperature of each ladder, shape (ladder_count, len(betas)).
        self.chain_indices = np.arange(ladder_count * len(betas)).reshape(ladder_count, len(betas))
        self._rng = rng
        #: The swap statistics since the last `adapt_betas`.
        self.rejection_sums = np.zeros(len(betas) - 1)
        self.round_count = 0

    @property
    def target_chain_indices(self) -> np.ndarray:
        """The index of each ladder's chain at beta = 1."""
        return self.chain_indices[:, -1]

    def get_target_states(self) -> np.ndarray:
        return self.chains.get_states(self.target_chain_indices)

    def to_chain_betas(self, ladder_betas: np.ndarray) -> np.ndarray:
        """Convert betas of shape (row_count, temperature_count) to (row_count, chain_count)."""
        chain_betas = np.empty((len(ladder_betas), self.chain_indices.size))
        chain_betas[:, self.chain_indices] = ladder_betas[:, None, :]
        return chain_betas

    def run_round(self, step_count: int) -> None:
        """Advance all chains, then propose swaps to the even or the odd pairs, alternately."""
        if len(self.betas) == 1:
            self.chains.advance(np.full((step_count, 1), self.betas[0]))
            return
        temperature_indices = np.arange(len(self.betas))
        hot_indices = temperature_indices[self.round_count % 2 : -1 : 2]
        partner_indices = temperature_indices.copy()
        partner_indices[hot_indices] = hot_indices + 1
        partner_indices[hot_indices + 1] = hot_indices
        # Row 0 has each chain's current beta, and row 1 its beta after a swap.
        betas = self.to_chain_betas(self.betas[np.stack([temperature_indices, partner_indices])])
        self.chains.advance(np.broadcast_to(betas[0], (step_count, self.chain_indices.size)))
        self.round_count += 1
        if hot_indices.size:
            log_densities = self.chains.compute_log_density(betas)
            self._propose_swaps(hot_indices, log_densities[1] - log_densities[0])

    def adapt_betas(self) -> None:
        """Move the interior betas to equalize the rejection rates since the last adaptation."""
        if len(self.betas) > 2 and self.round_count > 1:
            rejection_rates = np.maximum(
                2 * self.rejection_sums / self.round_count, TEMPERING_CONFIG.min_rejection_rate
            )
            barrier = AnnealingPath(self.betas, np.concatenate([[0], np.cumsum(rejection_rates)]))
            self.betas = barrier.create_schedule(len(self.betas))
        self.rejection_sums[:] = 0
        self.round_count = 0

    def _propose_swaps(self, hot_indices: np.ndarray, log_ratios: np.ndarray) -> None:
        hot_chains = self.chain_indices[:, hot_indices]
        cold_chains = self.chain_indices[:, hot_indices + 1]
        acceptance = np.exp(np.minimum(log_ratios[hot_chains] + log_ratios[cold_chains], 0))
        self.rejection_sums[hot_indices] += 1 - acceptance.mean(axis=0)
        is_swapped = self._rng.random(acceptance.shape) < acceptance
        self.chain_indices[:, hot_indices] = np.where(is_swapped, cold_chains, hot_chains)
        self.chain_indices[:, hot_indices + 1] = np.where(is_swapped, hot_chains, cold_chains)


def run_tempering_search(
    factory: ChainFactory, budget: Budget, max_temperature: float, min_temperature: float
) -> np.ndarray:
    """Return the lowest-energy state that one ladder visits. `factory` is at `min_temperature`."""
    steps_per_swap = TEMPERING_CONFIG.steps_per_swap
    chain_count = factory.config.chain_batch_size
    chains = factory.create_chains(chain_count, budget.rng)
    betas = np.geomspace(min_temperature / max_temperature, 1, chain_count)
    ladder = ParallelTempering(chains, 1, betas, budget.rng)
    round_cost = (steps_per_swap + 1) * chain_count * factory.config.step_cost
    round_cost += COST_MODEL.search_round_overhead

    best_state = ladder.get_target_states()[0]
    best_log_density = -np.inf
    round_count = 0
    next_adaptation_round = TEMPERING_CONFIG.first_adaptation_round
    while True:
        ladder.run_round(steps_per_swap)
        log_densities = chains.compute_log_density(np.ones((1, 1)))[0]
        if log_densities.max() > best_log_density:
            best_state = chains.get_states(log_densities.argmax(keepdims=True))[0]
            best_log_density = log_densities.max()
        best_energy = -best_log_density * min_temperature
        if budget.record_cost(round_cost) >= 1 or best_energy <= budget.target_energy:
            return best_state
        round_count += 1
        if round_count == next_adaptation_round:
            ladder.adapt_betas()
            next_adaptation_round *= 2
