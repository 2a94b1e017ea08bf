"""Minimization of an RBM's free energy by simulated annealing."""

from dataclasses import dataclass

import numpy as np

from conca.boltzmann.inference import costs
from conca.boltzmann.inference.chain_factory import GibbsSampler
from conca.boltzmann.inference.chains import SingleSiteChains
from conca.inference.protocols import Candidates, Chains, Optimizer, SearchConfig
from conca.runtime.budget import Budget
from conca.runtime.cost_model import COST_MODEL


@dataclass(frozen=True)
class AnnealingConfig:
    """Heuristic settings of one restart."""

    #: A schedule has at least this many stages over the whole budget.
    min_stage_count: int = 32
    #: The temperature at which annealing ends and local descent begins.
    final_temperature: float = 0.03
    descent_temperature: float = 1e-9
    max_descent_steps: int = 200
    gaussian_tolerance: float = 1e-9


ANNEALING_CONFIG = AnnealingConfig()


class FreeEnergyAnnealer(Optimizer):
    """Block Gibbs annealing to temperature 1, single-site annealing below it, and local descent.

    Block Gibbs steps alone would minimize the joint energy, whose minimum differs from that of the
    free energy. Each annealing phase gets half of the budget.
    """

    def __init__(self, sampler: GibbsSampler, energy_offset: float) -> None:
        self._sampler = sampler
        self._parameters = sampler.parameters
        self._energy_offset = energy_offset
        self._chain_count = sampler.chain_batch_size
        self._gibbs_step_cost = self._chain_count * costs.estimate_gibbs_step_cost(self._parameters)
        self.config = SearchConfig.from_sweep_cost(self._gibbs_step_cost)

    def run_restart(self, budget: Budget) -> Candidates:
        sampler = self._sampler
        rng = budget.rng
        block_chains = sampler.move_to_device(sampler.create_chains(self._chain_count, rng), rng)
        chains = SingleSiteChains(self._parameters, self._chain_count, rng, sampler.network, 1.0)
        used_fraction = self._anneal_blocks(block_chains, budget)
        chains.set_states(block_chains.get_states(np.arange(self._chain_count)))
        self._anneal_single_sites(chains, budget, used_fraction)
        states = self._descend_chains(chains, budget)
        energies = self._parameters.compute_free_energy(states) + self._energy_offset
        return Candidates(states, energies)

    def improve_state(self, state: np.ndarray, budget: Budget) -> np.ndarray:
        """Return the local minima that greedy sweeps reach from copies of `state`."""
        network = self._sampler.network
        chains = SingleSiteChains(self._parameters, self._chain_count, budget.rng, network, 1.0)
        chains.set_states(np.tile(state, (self._chain_count, 1)))
        return self._descend_chains(chains, budget)

    def _descend_chains(self, chains: SingleSiteChains, budget: Budget) -> np.ndarray:
        self._descend_discrete_units(chains, budget)
        states = chains.visible.astype(np.float64)
        if self._parameters.units.is_gaussian.any():
            self._descend_gaussian_units(states)
        return states

    def _anneal_blocks(self, chains: Chains, budget: Budget) -> float:
        """Raise beta quadratically from 0 to 1, and return the used fraction of `budget`."""
        step_count = _count_stage_steps(budget, self._gibbs_step_cost)
        used_fraction = 0.0
        while used_fraction < 0.5:
            chains.advance(np.full((step_count, 1), (2 * used_fraction) ** 2))
            used_fraction = budget.record_cost(step_count * self._gibbs_step_cost)
        return used_fraction

    def _anneal_single_sites(
        self, chains: SingleSiteChains, budget: Budget, used_fraction: float
    ) -> None:
        """Lower the temperature geometrically from 1 to `final_temperature`."""
        sweep_cost = self._chain_count * costs.estimate_single_site_sweep_cost(self._parameters)
        step_count = _count_stage_steps(budget, sweep_cost)
        while used_fraction < 1:
            chains.temperature = ANNEALING_CONFIG.final_temperature ** (2 * used_fraction - 1)
            chains.run_target_steps(step_count)
            used_fraction = budget.record_cost(step_count * sweep_cost)

    def _descend_discrete_units(self, chains: SingleSiteChains, budget: Budget) -> None:
        """Run greedy sweeps until the discrete units stop changing."""
        units = self._parameters.units
        is_discrete = ~units.is_gaussian
        # Levels are proposed at random, so a variable with more levels needs more sweeps.
        max_stalled_sweeps = 3 * units.levels.max(initial=1) - 2
        stalled_sweep_count = 0
        chains.temperature = ANNEALING_CONFIG.descent_temperature
        for _ in range(ANNEALING_CONFIG.max_descent_steps):
            previous_states = chains.visible[:, is_discrete]
            chains.run_target_steps(1)
            if np.array_equal(previous_states, chains.visible[:, is_discrete]):
                stalled_sweep_count += 1
            else:
                stalled_sweep_count = 0
            if stalled_sweep_count >= max_stalled_sweeps or budget.is_expired:
                break

    def _descend_gaussian_units(self, states: np.ndarray) -> None:
        """Update the Gaussian units of `states` in place by EM, which lowers the free energy."""
        is_gaussian = self._parameters.units.is_gaussian
        for _ in range(ANNEALING_CONFIG.max_descent_steps):
            updated = self._parameters.reconstruct_visible(states)[:, is_gaussian]
            max_change = np.abs(updated - states[:, is_gaussian]).max()
            states[:, is_gaussian] = updated
            if max_change < ANNEALING_CONFIG.gaussian_tolerance:
                break


def _count_stage_steps(budget: Budget, step_cost: float) -> int:
    """Return the number of steps between two changes of temperature."""
    stage_cost = min(COST_MODEL.time_slice, budget.cost_limit / ANNEALING_CONFIG.min_stage_count)
    return max(1, int(stage_cost / step_cost))
