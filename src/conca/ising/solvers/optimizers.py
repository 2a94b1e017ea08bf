"""The `Optimizer`s that connect the graph searches to `minimize`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from conca.inference.energy_enumeration import EnergyEnumeration
from conca.inference.protocols import MAX_SOLUTION_STATES, Candidates, Optimizer, SearchConfig
from conca.ising.graph.enumeration import enumerate_states
from conca.ising.graph.reduction import Reduction, reduce_graph
from conca.ising.graph.spin_graph import SpinGraph
from conca.ising.solvers.compilation import compile_search_kernels
from conca.ising.solvers.local_search import GraphSearcher
from conca.ising.solvers.recombination import recombine_states
from conca.ising.solvers.ties import find_tied_states
from conca.runtime.budget import Budget


@dataclass(frozen=True)
class OptimizerConfig:
    """Cost limits of a restart, in seconds or in passes over the edges. All are heuristic."""

    #: The cost of the first restart: a base plus a number of passes.
    base_initial_cost: float = 2e-4
    initial_passes: int = 10
    #: The cost of the shortest restarts of a later round, relative to the first restart.
    short_restart_factor: int = 10
    #: The total cost before restarts may be considered converged: a base plus passes per spin.
    base_min_cost: float = 0.02
    min_passes_per_spin: int = 25
    #: With less time than this, a restart returns a greedy state without building any layout.
    setup_passes: int = 40
    #: The time reserved for expanding, polishing and evaluating a restart's states.
    postprocessing_passes: int = 10
    #: A cheaper restart does not amortize graph reduction.
    min_reduction_cost: float = 4e-4
    reduction_time_fraction: float = 0.5
    #: Recombination across restarts needs this budget, and uses at most this many states.
    min_recombination_passes: int = 60
    max_parent_count: int = 16
    #: Up to this many spins, "auto" evaluates all states and returns the best few.
    max_exhaustive_spin_count: int = 10
    #: Up to this cost, "auto" enumerates a problem that is not well-conditioned.
    max_split_enumeration_cost: float = 0.2


OPTIMIZER = OptimizerConfig()


class SpinProblem(Protocol):
    """What the optimizers need of a conditioned model."""

    @property
    def graph(self) -> SpinGraph:
        """The energy over the free spins."""

    @property
    def is_well_conditioned(self) -> bool:
        """Whether the search graph resolves every term, so that its minimum is the model's."""

    def create_enumeration(self) -> EnergyEnumeration:
        """Return the enumeration of the original coefficients, which loses no term to rounding."""

    def estimate_minimization_cost(self) -> float:
        """Return the cost of finding the lowest states with `create_enumeration`."""

    def create_search_graph(self) -> SpinGraph:
        """Return a graph with the same ground states as `graph`, possibly better conditioned."""

    def compute_energies(self, states: np.ndarray) -> np.ndarray:
        """Return the energy of each state under the original coefficients."""

    def polish_state(self, state: np.ndarray, budget: Budget) -> None:
        """Descend in place to a local minimum under the original coefficients."""


class _PreparedSearch[Searcher: GraphSearcher](NamedTuple):
    reduction: Reduction
    searcher: Searcher


def _create_search_config(graph: SpinGraph) -> SearchConfig:
    min_pass_count = OPTIMIZER.min_passes_per_spin * graph.spin_count
    return SearchConfig(
        initial_cost=OPTIMIZER.base_initial_cost + OPTIMIZER.initial_passes * graph.pass_cost,
        min_cost=OPTIMIZER.base_min_cost + min_pass_count * graph.pass_cost,
        short_restart_factor=OPTIMIZER.short_restart_factor,
    )


class ExhaustiveOptimizer(Optimizer):
    """Evaluates every state of a problem with very few spins."""

    def __init__(self, problem: SpinProblem) -> None:
        self.config = _create_search_config(problem.graph)
        self._problem = problem
        self._lower_bound = -math.inf

    @property
    def lower_bound(self) -> float:
        """The minimum energy after the first restart, and -inf before it."""
        return self._lower_bound

    def run_restart(self, budget: Budget) -> Candidates:
        """Return the best few of all states."""
        states = enumerate_states(self._problem.graph.spin_count)
        energies = self._problem.compute_energies(states)
        self._lower_bound = float(energies.min())
        # Return them in enumeration order, so that rounding errors do not break ties.
        indices = np.sort(energies.argsort(kind="stable")[:MAX_SOLUTION_STATES])
        return Candidates(states[indices], energies[indices])


class GraphOptimizer[Searcher: GraphSearcher](Optimizer):
    """Calls `run_search(searcher, budget)` in each restart, and evaluates its states exactly.

    With `uses_reduction`, low-degree spins are eliminated first, and the results of different
    restarts are recombined. Without `is_heuristic`, the search only enumerates, and so needs no
    replica kernel.
    """

    def __init__(
        self,
        problem: SpinProblem,
        create_searcher: Callable[[SpinGraph], Searcher],
        run_search: Callable[[Searcher, Budget], np.ndarray],
        *,
        uses_reduction: bool,
        is_heuristic: bool = True,
    ) -> None:
        self.config = _create_search_config(problem.graph)
        self._problem = problem
        self._graph = problem.create_search_graph()
        self._create_searcher = create_searcher
        self._run_search = run_search
        self._uses_reduction = uses_reduction
        self._is_heuristic = is_heuristic
        self._lower_bound = -math.inf
        self._postprocessing_cost = OPTIMIZER.postprocessing_passes * self._graph.pass_cost
        # Keyed by whether the graph is reduced, and shared by all restarts.
        self._prepared_searches: dict[bool, _PreparedSearch[Searcher]] = {}

    @property
    def lower_bound(self) -> float:
        """The minimum energy once a restart has proved it, and -inf before that."""
        return self._lower_bound

    def run_restart(self, budget: Budget) -> Candidates:
        """Search until `budget` is exhausted."""
        if self._is_heuristic:
            compile_search_kernels(self._graph)
        setup_cost = OPTIMIZER.setup_passes * self._graph.pass_cost
        if not self._prepared_searches and budget.remaining_seconds < setup_cost:
            states = self._graph.create_greedy_state()[None]
            return Candidates(states, self._problem.compute_energies(states))

        reduction, searcher = self._prepare_search(budget)
        has_edges = searcher.graph.edge_count > 0
        if has_edges:
            states = self._run_search(searcher, self._create_search_budget(budget))
        else:
            states = np.ones((1, searcher.graph.spin_count + 1), np.int8)
        states = reduction.expand_states(states)
        self._problem.polish_state(states[0], budget)
        energies = self._problem.compute_energies(states)
        if (searcher.has_proved_optimum or not has_edges) and self._problem.is_well_conditioned:
            self._lower_bound = float(energies.min())
        return Candidates(states, energies)

    def recombine_states(self, states: np.ndarray, budget: Budget) -> np.ndarray:
        """Return one recombination of the best `states`, or none if `budget` is too small."""
        reduced_search = self._prepared_searches.get(True)
        min_cost = OPTIMIZER.min_recombination_passes * self._graph.pass_cost
        if reduced_search is None or not reduced_search.searcher.graph.edge_count:
            return states[:0]
        if len(states) < 2 or budget.remaining_cost < min_cost:
            return states[:0]
        searcher = GraphSearcher(self._graph, reduced_search.searcher.get_schedule())
        stage_budget = budget.create_stage(1.0, reserved_seconds=self._postprocessing_cost)
        child = recombine_states(searcher, states[: OPTIMIZER.max_parent_count], stage_budget)
        self._problem.polish_state(child, budget)
        return child[None]

    def improve_state(self, state: np.ndarray, budget: Budget) -> np.ndarray:
        """Return the best states that reheating or tabu search reaches from `state`."""
        setup_cost = OPTIMIZER.setup_passes * self._graph.pass_cost
        if not self._graph.edge_count or budget.remaining_seconds < setup_cost:
            return state[None][:0]
        states = self._warm_searcher.search_near_state(state, self._create_search_budget(budget))
        self._problem.polish_state(states[0], budget)
        return states

    def find_tied_states(self, states: np.ndarray, budget: Budget) -> np.ndarray:
        """Return the states of equal energy that follow from `states` without a search."""
        reduced_search = self._prepared_searches.get(True)
        reduction = None if reduced_search is None else reduced_search.reduction
        return find_tied_states(self._graph, reduction, states, budget)

    @cached_property
    def _warm_searcher(self) -> Searcher:
        """The searcher of the unreduced graph, in which every state can be represented."""
        return self._create_searcher(self._graph)

    def _prepare_search(self, budget: Budget) -> _PreparedSearch[Searcher]:
        is_reduced = self._uses_reduction and budget.cost_limit > OPTIMIZER.min_reduction_cost
        if is_reduced not in self._prepared_searches:
            reduction = Reduction(self._graph)
            if is_reduced:
                reduction_budget = budget.create_stage(OPTIMIZER.reduction_time_fraction)
                reduction = reduce_graph(self._graph, reduction_budget)
            # `setdefault` makes concurrent restarts agree on one instance.
            prepared = _PreparedSearch(reduction, self._create_searcher(reduction.graph))
            self._prepared_searches.setdefault(is_reduced, prepared)
        return self._prepared_searches[is_reduced]

    def _create_search_budget(self, budget: Budget) -> Budget:
        stage_budget = budget.create_stage(1.0, reserved_seconds=self._postprocessing_cost)
        if math.isfinite(budget.target_energy):
            # The graph's energies differ from the model's by rounding errors.
            stage_budget.target_energy += 1e-12 * abs(budget.target_energy)
        return stage_budget
