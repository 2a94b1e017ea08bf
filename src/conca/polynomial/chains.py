"""Heat-bath Markov chains over a `TermSum`, for sampling and annealed importance sampling."""

import math
from dataclasses import dataclass

import numpy as np

from conca.inference.protocols import SamplerConfig
from conca.kernels.polynomial.terms import LANES, run_heat_bath_sweeps
from conca.kernels.random import create_random_stream
from conca.polynomial.costs import COSTS
from conca.polynomial.term_sum import TermSum


class TermChains:
    """`Chains` on the path exp(-beta * energy / temperature), initialized uniformly at random."""

    def __init__(
        self, term_sum: TermSum, chain_count: int, temperature: float, rng: np.random.Generator
    ) -> None:
        self._term_sum = term_sum
        self._chain_count = chain_count
        self._temperature = temperature
        states = rng.integers(2, size=(chain_count, term_sum.variable_count), dtype=np.int8)
        self._batches = term_sum.to_batches(states)
        self._stream = create_random_stream(rng)

    def advance(self, betas: np.ndarray) -> None:
        """Run one heat-bath sweep per row of `betas`."""
        term_sum = self._term_sum
        lane_betas = np.zeros((len(betas), len(self._batches) * LANES))
        lane_betas[:, : self._chain_count] = betas / self._temperature
        low_value = float(term_sum.low_value)
        run_heat_bath_sweeps(
            term_sum.terms, term_sum.occurrences, self._batches, low_value, lane_betas, self._stream
        )

    def compute_log_density(self, betas: np.ndarray) -> np.ndarray:
        """Return the unnormalized log density of each chain at each row of `betas`."""
        energies = self._term_sum.compute_batch_energies(self._batches)[: self._chain_count]
        return betas * (energies / -self._temperature)

    def get_states(self, chain_indices: np.ndarray) -> np.ndarray:
        """Return a copy of the states of the selected chains, one per row."""
        batch_indices, lane_indices = np.divmod(chain_indices % self._chain_count, LANES)
        return (self._batches[batch_indices, 0::2, lane_indices] > 0).astype(np.int8)


@dataclass(frozen=True)
class TermChainFactory:
    """The `ChainFactory` of `TermChains`. Heat-bath updates need no adaptation."""

    term_sum: TermSum
    temperature: float

    @property
    def config(self) -> SamplerConfig:
        """The cost of a sweep, in which each literal of a term evaluates the whole term."""
        factor_count = float(np.square(self.term_sum.degrees).sum())
        sweep_cost = COSTS.heat_bath_per_variable * (1 + self.term_sum.variable_count)
        sweep_cost += COSTS.per_delta_update * factor_count
        return SamplerConfig(step_cost=sweep_cost / LANES)

    @property
    def reference_log_z(self) -> float:
        """The log of the number of states."""
        return self.term_sum.variable_count * math.log(2)

    def create_chains(self, chain_count: int, rng: np.random.Generator) -> TermChains:
        """Return `chain_count` chains in uniformly random states."""
        return TermChains(self.term_sum, chain_count, self.temperature, rng)
