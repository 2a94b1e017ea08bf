"""The default backend: chains and optimizers that run the Numba kernels."""

from collections.abc import Callable

import numpy as np

from conca.inference.energy_enumeration import EnumerationOptimizer
from conca.inference.enumeration import check_enumeration_cost
from conca.inference.protocols import ChainFactory, Optimizer
from conca.inference.tempering import run_tempering_search
from conca.ising.graph.enumeration import estimate_enumeration_cost
from conca.ising.graph.spin_graph import SpinGraph
from conca.ising.replicas.chains import SpinChainFactory
from conca.ising.replicas.clusters import ClusterChainFactory
from conca.ising.solvers.local_search import GraphSearcher
from conca.ising.solvers.optimizers import (
    OPTIMIZER,
    ExhaustiveOptimizer,
    GraphOptimizer,
    SpinProblem,
)
from conca.ising.solvers.portfolio import PORTFOLIO, search_by_portfolio
from conca.runtime.budget import Budget

_MAX_TEMPERATURE_FACTOR = 1.3  # the ladder's highest temperature over `Schedule.hot`; heuristic


def _search_exactly(searcher: GraphSearcher, budget: Budget) -> np.ndarray:
    check_enumeration_cost(estimate_enumeration_cost(searcher.graph))
    return searcher.search_by_enumeration(budget)


_SEARCH_FUNCTIONS: dict[str, Callable[[GraphSearcher, Budget], np.ndarray]] = {
    "auto": search_by_portfolio,
    "annealing": GraphSearcher.search_by_annealing,
    "exact": _search_exactly,
    "hill_climbing": GraphSearcher.search_by_hill_climbing,
    "population_annealing": GraphSearcher.search_by_population_annealing,
    "tabu": GraphSearcher.search_by_tabu,
}


class _TemperingSearch:
    """Parallel tempering over the temperature range of the annealing schedule."""

    def __init__(self, graph: SpinGraph) -> None:
        self._graph = graph
        self._factories: dict[float, SpinChainFactory] = {}  # by minimum temperature

    def __call__(self, searcher: GraphSearcher, budget: Budget) -> np.ndarray:
        schedule = searcher.get_schedule(budget.remaining_cost)
        if schedule.cold not in self._factories:
            self._factories[schedule.cold] = SpinChainFactory.from_graph(self._graph, schedule.cold)
        factory = self._factories[schedule.cold]
        max_temperature = _MAX_TEMPERATURE_FACTOR * schedule.hot
        return run_tempering_search(factory, budget, max_temperature, schedule.cold)[None]


class NumbaBackend:
    """The `SpinBackend` for the CPU."""

    is_thread_safe = True
    optimizer_names = (*_SEARCH_FUNCTIONS, "tempering")

    def create_chain_factory(self, graph: SpinGraph, temperature: float) -> ChainFactory:
        """Return the factory of cluster chains where they help, and else of heat-bath chains."""
        cluster_factory = ClusterChainFactory.from_graph(graph, temperature)
        return cluster_factory or SpinChainFactory.from_graph(graph, temperature)

    def create_optimizer(self, problem: SpinProblem, method: str) -> Optimizer:
        """Return the optimizer for `method`. Only "auto" reduces the graph."""
        if method in ("auto", "exact") and not problem.is_well_conditioned:
            cost = problem.estimate_minimization_cost()
            if method == "exact" or cost < OPTIMIZER.max_split_enumeration_cost:
                check_enumeration_cost(cost)
                enumeration = problem.create_enumeration()
                return EnumerationOptimizer(enumeration, cost, problem.compute_energies)
        if method == "auto" and problem.graph.spin_count <= OPTIMIZER.max_exhaustive_spin_count:
            return ExhaustiveOptimizer(problem)
        run_search = (
            _TemperingSearch(problem.graph) if method == "tempering" else _SEARCH_FUNCTIONS[method]
        )
        is_tiny = estimate_enumeration_cost(problem.graph) < PORTFOLIO.negligible_enumeration_cost
        is_enumerated = method == "exact" or (method == "auto" and is_tiny)
        return GraphOptimizer(
            problem,
            GraphSearcher,
            run_search,
            uses_reduction=method == "auto",
            is_heuristic=not is_enumerated,
        )
