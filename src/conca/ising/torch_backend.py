"""Chains and optimizers on a torch device. Schedules and recombination are shared with the CPU."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse, special

from conca.inference.protocols import Optimizer, SamplerConfig
from conca.ising.graph.spin_graph import SpinGraph
from conca.ising.replicas.batch import Precision, SweepResult
from conca.ising.replicas.chains import choose_sampling_precision, compute_uniform_log_z
from conca.ising.solvers.local_search import GraphSearcher
from conca.ising.solvers.optimizers import GraphOptimizer, SpinProblem
from conca.ising.solvers.portfolio import search_by_portfolio
from conca.kernels.ising.edge_list import color_greedily
from conca.kernels.ising.replica_batch import LANES, MIN_RELATIVE_ESS
from conca.kernels.ising.torch_backend import TorchCouplings
from conca.runtime.budget import Budget
from conca.runtime.cost_model import COST_MODEL
from conca.utils.random import create_torch_generator

_MAX_REPLICA_COUNT = 1024
_MAX_SCALED_BETA = 1e25  # represents zero temperature without overflowing float32


@dataclass(frozen=True)
class DeviceCosts:
    """Estimated costs in seconds of torch operations.

    The GPU values are derived from launch latency and memory bandwidth. They are not measured.
    """

    call: float
    #: Per replica: the update of one spin, and one entry of a sparse matrix product.
    per_spin: float
    per_sparse_entry: float
    #: How many entries of a dense product cost as much as one sparse entry.
    dense_speedup: int = 10


@dataclass(frozen=True)
class BifurcationConfig:
    """Parameters of simulated bifurcation. All values are heuristic."""

    #: With more colors, call overhead dominates annealing, and "auto" uses bifurcation.
    max_annealing_color_count: int = 100
    #: The half-width of the uniform initial positions and momenta.
    initial_amplitude: float = 0.1
    #: The coupling scale times the RMS local field, so that spins bifurcate as pumping begins.
    coupling_strength: float = 0.5
    calls_per_step: int = 8
    max_steps_per_spin: int = 10
    #: The fraction of the budget for a run, and its cost relative to the tabu search after it.
    run_fraction: float = 0.8
    run_to_tabu_ratio: int = 8


CPU_COSTS = DeviceCosts(call=6e-6, per_spin=1e-8, per_sparse_entry=3e-10)
GPU_COSTS = DeviceCosts(call=8e-6, per_spin=5e-11, per_sparse_entry=1e-11)
BIFURCATION = BifurcationConfig()


class TorchGraphLayout:
    """A graph on a device, with nodes sorted by color. The ghost spin is updated like any other."""

    def __init__(self, graph: SpinGraph, precision: Precision, device: torch.device) -> None:
        self.graph = graph
        self.scale = precision.scale
        self.device = device

        node_count = graph.spin_count + 1
        adjacency = graph.build_adjacency()
        colors = np.empty(node_count, np.int64)
        color_greedily(adjacency, np.full(node_count, -1), colors)
        order = colors.argsort(kind="stable")
        color_sizes = np.bincount(colors)
        self.color_count = len(color_sizes)
        #: The index in this layout of each node of `graph`.
        self.node_indices = order.argsort()
        values = (adjacency.weights / self.scale).astype(precision.dtype)
        matrix = sparse.csr_array(
            (values, adjacency.indices.astype(np.int32), adjacency.indptr.astype(np.int32)),
            shape=(node_count, node_count),
        )
        matrix = matrix[order][:, order].sorted_indices()
        self.couplings = TorchCouplings(matrix, color_sizes, device)

        costs = CPU_COSTS if device.type == "cpu" else GPU_COSTS
        entry_count = node_count**2 / costs.dense_speedup if self.couplings.is_dense else matrix.nnz
        #: Estimated costs in seconds of one torch call, and of each replica in a sweep.
        self.call_cost = costs.call
        self.replica_cost = node_count * costs.per_spin + entry_count * costs.per_sparse_entry
        sweep_overhead = costs.call * (2 + 4 * self.color_count)
        self.batch_size = self.choose_replica_count(sweep_overhead)
        self.sweep_cost = sweep_overhead + self.batch_size * self.replica_cost

    def choose_replica_count(self, overhead: float) -> int:
        """Return the number of replicas whose arithmetic costs about `overhead` seconds."""
        return int(np.clip(overhead / self.replica_cost, LANES, _MAX_REPLICA_COUNT))

    def extract_states(self, spins: torch.Tensor) -> np.ndarray:
        """Return the columns of `spins` as states of `graph`, with the ghost spin gauged to +1."""
        states = spins.T.to(torch.int8).cpu().numpy().take(self.node_indices, axis=1)
        return states * states[:, -1:]

    def compute_energies(self, spins: torch.Tensor) -> np.ndarray:
        """Return the energy of each column of `spins`."""
        return self.couplings.compute_energies(spins) * self.scale + self.graph.offset


def _synchronize_device(tensor: torch.Tensor) -> None:
    """Wait for the queued operations on `tensor`, so that the clock includes them."""
    tensor[0, 0].item()


class TorchReplicas:
    """Heat-bath replicas: a `Population` for the optimizers, and `Chains` for the samplers."""

    def __init__(
        self,
        layout: TorchGraphLayout,
        replica_count: int,
        rng: np.random.Generator,
        temperature: float = 1.0,
    ) -> None:
        self.layout = layout
        self.replica_count = replica_count
        self.sweep_cost = layout.sweep_cost
        self._rng = rng
        self._temperature = temperature
        self._generator = create_torch_generator(rng, layout.device)
        draws = layout.couplings.draw_uniform(replica_count, self._generator, -1, 1)
        self._spins = layout.couplings.compute_signs(draws)

    def set_state(self, state: np.ndarray) -> None:
        """Copy `state` to every replica."""
        self._spins[self.layout.node_indices] = self._spins.new_tensor(state)[:, None]

    def get_states(self, replica_indices: np.ndarray) -> np.ndarray:
        """Return a copy of the selected replicas, one per row."""
        return self.layout.extract_states(self._spins[:, replica_indices.tolist()])

    def compute_energies(self) -> np.ndarray:
        """Return the energy of every replica."""
        return self.layout.compute_energies(self._spins)

    def compute_log_density(self, betas: np.ndarray) -> np.ndarray:
        """Return the unnormalized log density of each replica at each row of `betas`."""
        return betas * (self.compute_energies() / -self._temperature)

    def advance(self, betas: np.ndarray) -> None:
        """Run one heat-bath sweep per row of `betas`."""
        scaled_betas = betas * (self.layout.scale / self._temperature)
        for beta in self._spins.new_tensor(np.minimum(scaled_betas, _MAX_SCALED_BETA)):
            self.layout.couplings.run_heat_bath_sweep(self._spins, self._generator, beta)

    def run_sweeps(self, temperatures: np.ndarray) -> SweepResult:
        """Run one sweep per entry of `temperatures`."""
        with np.errstate(divide="ignore"):
            self.advance(1 / temperatures[:, None])
        _synchronize_device(self._spins)
        return SweepResult(len(temperatures), len(temperatures) * self.sweep_cost)

    def resample_replicas(self, log_weights: np.ndarray) -> None:
        """If the effective sample size is low, resample and reset `log_weights` to zero."""
        weights = special.softmax(log_weights)
        if 1 / (weights @ weights) < MIN_RELATIVE_ESS * self.replica_count:
            quantiles = (np.arange(self.replica_count) + self._rng.random()) / self.replica_count
            self._spins[:] = self._spins[:, np.searchsorted(weights.cumsum()[:-1], quantiles)]
            log_weights[:] = 0


class TorchChainFactory(NamedTuple):
    """The `ChainFactory` of `TorchReplicas`."""

    layout: TorchGraphLayout
    temperature: float
    config: SamplerConfig
    reference_log_z: float

    def create_chains(self, chain_count: int, rng: np.random.Generator) -> TorchReplicas:
        """Return `chain_count` chains with uniformly random spins."""
        return TorchReplicas(self.layout, chain_count, rng, self.temperature)


class TorchGraphSearcher(GraphSearcher):
    """A `GraphSearcher` whose populations are on `device`."""

    uses_batches = True

    supports_biased_sweeps = False

    def __init__(self, graph: SpinGraph, device: torch.device) -> None:
        super().__init__(graph)
        self.device = device

    @cached_property
    def torch_layout(self) -> TorchGraphLayout:
        """The layout on the device, in float32."""
        precision = choose_sampling_precision(self.graph, math.inf)
        return TorchGraphLayout(self.graph, precision, self.device)

    @property
    def batch_sweep_cost(self) -> float:
        """The estimated cost in seconds of one sweep of a population."""
        return self.torch_layout.sweep_cost

    def create_population(
        self, rng: np.random.Generator, initial_state: np.ndarray | None
    ) -> TorchReplicas:
        """Return replicas that are copies of `initial_state`, or random if it is None."""
        replicas = TorchReplicas(self.torch_layout, self.torch_layout.batch_size, rng)
        if initial_state is not None:
            replicas.set_state(initial_state)
        return replicas

    def search_automatically(self, budget: Budget) -> np.ndarray:
        """Use bifurcation on a graph with many colors, and the portfolio on any other."""
        if self.torch_layout.color_count > BIFURCATION.max_annealing_color_count:
            return self.search_by_bifurcation(budget)
        return search_by_portfolio(self, budget)

    def search_by_bifurcation(self, budget: Budget) -> np.ndarray:
        """Repeat simulated bifurcation, each run followed by tabu search from its best replica."""

        def run_attempt() -> list[np.ndarray]:
            run_budget = budget.create_stage(BIFURCATION.run_fraction)
            state = _run_bifurcation(self.torch_layout, run_budget)
            tabu_cost = run_budget.spent_cost / BIFURCATION.run_to_tabu_ratio
            tabu_budget = self.allocate_run_budget(budget.create_stage(1.0, tabu_cost))
            return [self.run_tabu_search(tabu_budget, state)]

        return self.repeat_attempts(run_attempt, budget)


def _run_bifurcation(layout: TorchGraphLayout, budget: Budget) -> np.ndarray:
    """Return the best replica of one run of discrete simulated bifurcation.

    References
    ----------
    Goto et al. (2021), "High-performance combinatorial optimization based on classical mechanics".
    """
    graph = layout.graph
    couplings = layout.couplings
    step_overhead = BIFURCATION.calls_per_step * layout.call_cost
    replica_count = layout.choose_replica_count(step_overhead)
    step_cost = step_overhead + replica_count * layout.replica_cost
    max_step_count = BIFURCATION.max_steps_per_spin * graph.spin_count
    step_count = max(2, int(min(budget.remaining_cost / step_cost, max_step_count)))
    steps_per_slice = math.ceil(COST_MODEL.time_slice / step_cost)

    generator = create_torch_generator(budget.rng, layout.device)
    amplitude = BIFURCATION.initial_amplitude
    positions = couplings.draw_uniform(replica_count, generator, -amplitude, amplitude)
    momenta = couplings.draw_uniform(replica_count, generator, -amplitude, amplitude)
    squared_weight_sum = float(np.square(graph.edges.weights / layout.scale).sum())
    rms_field = math.sqrt(2 * squared_weight_sum / graph.spin_count)
    coupling_scale = BIFURCATION.coupling_strength / rms_field

    step_index = 0
    while step_index < step_count:
        slice_end = min(step_count, step_index + steps_per_slice)
        for step in range(step_index, slice_end):
            pump = step / step_count - 1
            couplings.run_bifurcation_step(positions, momenta, coupling_scale, pump)
        _synchronize_device(positions)
        budget.record_cost((slice_end - step_index) * step_cost)
        # Skip steps if the run has fallen behind the deadline.
        scheduled_index = min(step_count - 1, int(budget.elapsed_fraction * step_count))
        step_index = max(slice_end, scheduled_index)

    spins = couplings.compute_signs(positions)
    best_index = int(layout.compute_energies(spins).argmin())
    return layout.extract_states(spins[:, [best_index]])[0]


_SEARCH_FUNCTIONS: dict[str, Callable[[TorchGraphSearcher, Budget], np.ndarray]] = {
    "auto": TorchGraphSearcher.search_automatically,
    "annealing": TorchGraphSearcher.search_by_annealing,
    "bifurcation": TorchGraphSearcher.search_by_bifurcation,
    "population_annealing": TorchGraphSearcher.search_by_population_annealing,
}


@dataclass(frozen=True)
class TorchBackend:
    """The `SpinBackend` for a torch device."""

    device: torch.device

    is_thread_safe = False
    optimizer_names = tuple(_SEARCH_FUNCTIONS)

    def create_chain_factory(self, graph: SpinGraph, temperature: float) -> TorchChainFactory:
        """Return the factory of heat-bath chains at `temperature`."""
        layout = TorchGraphLayout(graph, choose_sampling_precision(graph, temperature), self.device)
        config = SamplerConfig(
            step_cost=layout.sweep_cost / layout.batch_size, chain_batch_size=layout.batch_size
        )
        return TorchChainFactory(layout, temperature, config, compute_uniform_log_z(graph))

    def create_optimizer(self, problem: SpinProblem, method: str) -> Optimizer:
        """Return the optimizer for `method`. Only "auto" reduces the graph."""
        create_searcher = partial(TorchGraphSearcher, device=self.device)
        return GraphOptimizer(
            problem, create_searcher, _SEARCH_FUNCTIONS[method], uses_reduction=method == "auto"
        )
