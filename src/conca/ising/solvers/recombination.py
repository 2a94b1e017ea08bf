"""Recombination of low-energy states by genetic renormalization.

References
----------
Houdayer and Martin (1999), "Renormalization for discrete optimization".
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from conca.ising.graph.enumeration import estimate_enumeration_cost
from conca.ising.graph.reduction import reduce_graph
from conca.ising.graph.spin_graph import SpinGraph
from conca.ising.solvers.local_search import GraphSearcher
from conca.runtime.budget import Budget


@dataclass(frozen=True)
class RecombinationConfig:
    """Parameters of `recombine_states`. All values are heuristic."""

    #: Costs in passes over the edges: a complete recombination, and its contraction step.
    total_passes: int = 40
    contraction_passes: int = 12
    #: Half of the parents are dropped if contraction leaves more than this fraction of the spins.
    max_cluster_fraction: float = 0.9
    #: The contracted graph is enumerated if that costs less than this many seconds.
    max_enumeration_cost: float = 2e-4
    #: Otherwise a batch anneals for this many sweeps, or a single replica for twice as many.
    sweep_count: int = 100
    #: Seconds by which the tabu search after a single-replica run exceeds that run.
    extra_tabu_cost: float = 5e-5
    #: The fraction of the remaining time that each stage may use.
    stage_time_fraction: float = 0.7


RECOMBINATION = RecombinationConfig()
#: The number of states that the strategies recombine; heuristic.
PARENT_COUNT = 8


def estimate_recombination_cost(graph: SpinGraph) -> float:
    """Return the typical cost in seconds of `recombine_states`."""
    return RECOMBINATION.total_passes * graph.pass_cost


def recombine_states(searcher: GraphSearcher, parents: np.ndarray, budget: Budget) -> np.ndarray:
    """Return a state whose energy is at most that of `parents[0]`.

    Adjacent spins with the same relative orientation in all `parents` are contracted into one
    spin. The contracted graph is reduced and then solved recursively.
    """
    graph = searcher.graph
    if len(parents) < 2 or budget.remaining_seconds < estimate_recombination_cost(graph):
        return parents[0]
    labels = graph.label_rigid_clusters(parents)
    budget.record_cost(RECOMBINATION.contraction_passes * graph.pass_cost)
    cluster_count = labels[-1]
    if cluster_count > RECOMBINATION.max_cluster_fraction * graph.spin_count:
        return recombine_states(searcher, parents[: len(parents) // 2], budget)

    reduction = reduce_graph(graph.contract_nodes(labels, parents[0]), budget)
    cluster_searcher = GraphSearcher(reduction.graph, searcher.get_schedule())
    reduced_state = _solve_contracted_graph(cluster_searcher, len(parents), budget)
    cluster_spins = reduction.expand_states(reduced_state[None])[0]
    child = cluster_spins.take(labels) * parents[0]
    return searcher.select_elite([child, parents[0]]).states[0]


def _solve_contracted_graph(
    searcher: GraphSearcher, parent_count: int, budget: Budget
) -> np.ndarray:
    graph = searcher.graph
    if not graph.edge_count:
        return np.ones(graph.spin_count + 1, np.int8)
    if estimate_enumeration_cost(graph) < RECOMBINATION.max_enumeration_cost:
        return searcher.search_by_enumeration(_allocate_fixed_cost(budget, 1.0))[0]
    if searcher.uses_batches:
        run_budget = _allocate_fixed_cost(budget, RECOMBINATION.sweep_count * searcher.sweep_cost)
        parents = searcher.anneal_replica_batch(run_budget, parent_count).states
        return recombine_states(searcher, parents, budget)
    run_cost = 2 * RECOMBINATION.sweep_count * searcher.sweep_cost
    replica = searcher.anneal_single_replica(_allocate_fixed_cost(budget, run_cost))
    tabu_budget = _allocate_fixed_cost(budget, run_cost + RECOMBINATION.extra_tabu_cost)
    return searcher.run_tabu_search(tabu_budget, replica.get_best_state())


def _allocate_fixed_cost(budget: Budget, cost: float) -> Budget:
    """Return a stage that may spend `cost` even if `budget` cannot, with no target energy."""
    stage_budget = budget.create_stage(RECOMBINATION.stage_time_fraction)
    return replace(stage_budget, cost_limit=cost, target_energy=-math.inf)
