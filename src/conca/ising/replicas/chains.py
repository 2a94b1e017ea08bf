"""Heat-bath Markov chains on a spin graph, for sampling and for annealed importance sampling."""

import math
from dataclasses import dataclass

import numpy as np

from conca.inference.protocols import SamplerConfig
from conca.ising.costs import COSTS
from conca.ising.graph.spin_graph import SpinGraph
from conca.ising.replicas.batch import Precision, SimdGraphLayout, estimate_batch_sweep_cost
from conca.kernels.ising.replica_batch import LANES, run_heat_bath_sweeps
from conca.kernels.random import create_random_stream

_MAX_FLOAT32_REDUCED_FIELD = 1e3  # field / temperature up to which 7 significant digits suffice
_MAX_FLOAT32_INTEGER_FIELD = 2**22  # field / weight unit up to which float32 sums are exact


def choose_sampling_precision(graph: SpinGraph, temperature: float) -> Precision:
    """Return the floating-point format whose rounding error is negligible at `temperature`."""
    statistics = graph.statistics
    max_field = statistics.strengths.max()
    is_float32_sufficient = (
        max_field < _MAX_FLOAT32_REDUCED_FIELD * temperature
        or max_field < _MAX_FLOAT32_INTEGER_FIELD * statistics.unit
    )
    return Precision(np.float32 if is_float32_sufficient else np.float64, statistics.scale)


def compute_uniform_log_z(graph: SpinGraph) -> float:
    """Return log Z at beta = 0, which is the log of the number of states."""
    return graph.spin_count * math.log(2)


class SpinChains:
    """`Chains` on the path exp(-beta * energy / temperature), initialized uniformly at random."""

    def __init__(
        self,
        layout: SimdGraphLayout,
        chain_count: int,
        temperature: float,
        rng: np.random.Generator,
    ) -> None:
        self._layout = layout
        self._chain_count = chain_count
        self._temperature = temperature
        self._batches = layout.draw_random_batches(math.ceil(chain_count / LANES), rng)
        self._stream = create_random_stream(rng)
        self._uniform_draws = np.empty(LANES, np.float32)

    def advance(self, betas: np.ndarray) -> None:
        """Run one heat-bath sweep per row of `betas`."""
        lane_betas = np.zeros((len(betas), len(self._batches) * LANES))
        lane_betas[:, : self._chain_count] = betas * (self._layout.scale / self._temperature)
        run_heat_bath_sweeps(
            self._layout.adjacency, self._batches, lane_betas, self._stream, self._uniform_draws
        )

    def compute_log_density(self, betas: np.ndarray) -> np.ndarray:
        """Return the unnormalized log density of each chain at each row of `betas`."""
        energies = self._layout.compute_energies(self._batches)[: self._chain_count]
        return betas * (energies / -self._temperature)

    def get_states(self, chain_indices: np.ndarray) -> np.ndarray:
        """Return a copy of the states of the selected chains, one per row."""
        return self._layout.extract_states(self._batches, chain_indices)


@dataclass(frozen=True)
class SpinChainFactory:
    """The `ChainFactory` of `SpinChains`. Heat-bath updates need no adaptation."""

    layout: SimdGraphLayout
    temperature: float
    config: SamplerConfig
    reference_log_z: float

    @classmethod
    def from_graph(cls, graph: SpinGraph, temperature: float) -> SpinChainFactory:
        """Lay out `graph` for sampling at `temperature`."""
        # Flipping the ghost spin is a global flip, which connects the two modes of a ferromagnet
        # at any temperature.
        precision = choose_sampling_precision(graph, temperature)
        layout = SimdGraphLayout(graph, precision, fix_ghost_spin=False)
        sweep_cost = estimate_batch_sweep_cost(graph, np.float32)
        sweep_cost += COSTS.heat_bath_per_spin * graph.spin_count
        config = SamplerConfig(step_cost=sweep_cost / LANES, chain_batch_size=LANES)
        return cls(layout, temperature, config, compute_uniform_log_z(graph))

    def create_chains(self, chain_count: int, rng: np.random.Generator) -> SpinChains:
        """Return `chain_count` chains with uniformly random spins."""
        return SpinChains(self.layout, chain_count, self.temperature, rng)
