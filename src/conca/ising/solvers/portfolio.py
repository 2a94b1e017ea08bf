"""The algorithm portfolio behind `method="auto"`, which chooses by the graph's structure."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from conca.ising.costs import COSTS
from conca.ising.graph.enumeration import estimate_enumeration_cost
from conca.ising.replicas.single import PENALTY_FIELD_RATIO, SingleReplica
from conca.ising.solvers.annealing import anneal_replica
from conca.ising.solvers.local_search import LOCAL_SEARCH, GraphSearcher
from conca.ising.solvers.recombination import (
    PARENT_COUNT,
    estimate_recombination_cost,
    recombine_states,
)
from conca.ising.solvers.sparse_search import SparseSearch
from conca.runtime.budget import Budget


@dataclass(frozen=True)
class PortfolioConfig:
    """Thresholds of the choice among the strategies. All values are heuristic."""

    #: Enumeration is chosen if it costs less than half of the budget, or less than this.
    negligible_enumeration_cost: float = 1e-4
    #: A smaller budget does not amortize estimating a schedule, so it goes to tabu search.
    min_annealing_cost: float = 6e-4
    min_lattice_spin_count: int = 75


@dataclass(frozen=True)
class LatticeConfig:
    """Parameters of the strategy for lattice-like graphs. All values are heuristic."""

    #: The run length is log-uniform from `min_sweep_fraction` times this count to this count.
    max_sweep_count: int = 600
    min_sweep_fraction: float = 0.05
    #: The fraction of the budget that generates parents.
    annealing_fraction: float = 0.6
    #: The parent count doubles if the budget exceeds the cost of this many recombinations.
    doubling_cost_ratio: int = 3


@dataclass(frozen=True)
class DenseConfig:
    """Parameters of the strategy for dense graphs. All values are heuristic."""

    #: The factor applied to `Schedule.hot`.
    hot_factor: float = 0.83
    #: A replica is replaced after the largest of: this many seconds, this many passes over the
    #: edges, and `spin_count**2 / replica_sweep_divisor` sweeps.
    min_replica_cost: float = 0.02
    min_replica_passes: int = 300
    replica_sweep_divisor: int = 200
    #: The base run length is the largest of: `min_sweep_count`, `spin_count / linear_divisor`
    #: and `spin_count**2 / quadratic_divisor`.
    min_sweep_count: int = 30
    linear_divisor: int = 6
    quadratic_divisor: int = 4000
    #: Run lengths are multiplied by u ** -`length_exponent`, with u uniform. The heavy tail covers
    #: problems that need long runs.
    length_exponent: float = 0.6
    #: The fraction of the remaining budget that one annealing run may use.
    annealing_fraction: float = 0.6
    tabu_moves_per_spin: int = 3
    #: Another cycle needs the cost of this many sweeps, plus the setup of a run.
    min_cycle_sweeps: int = 20


PORTFOLIO = PortfolioConfig()
LATTICE = LatticeConfig()
DENSE = DenseConfig()


def search_by_portfolio(searcher: GraphSearcher, budget: Budget) -> np.ndarray:
    """Run the strategy that suits the graph, and return low-energy states as rows, best first."""
    graph = searcher.graph
    max_enumeration_cost = max(budget.remaining_cost / 2, PORTFOLIO.negligible_enumeration_cost)
    if estimate_enumeration_cost(graph) < max_enumeration_cost:
        return searcher.search_by_enumeration(budget)
    if budget.cost_limit < PORTFOLIO.min_annealing_cost and not searcher.uses_batches:
        return searcher.run_tabu_search(budget)[None]

    recombine_elite = partial(recombine_states, searcher)
    can_recombine = (
        searcher.uses_batches or budget.remaining_cost > 2 * estimate_recombination_cost(graph)
    )
    is_large = graph.spin_count >= PORTFOLIO.min_lattice_spin_count
    if can_recombine and is_large and graph.is_lattice_like:
        run_attempt = partial(_search_lattice, searcher, budget)
        return searcher.repeat_attempts(run_attempt, budget, recombine_elite)
    if searcher.uses_batches:
        search = SparseSearch(searcher, budget)
        return searcher.repeat_attempts(search.run_attempt, budget, recombine_elite)
    return searcher.repeat_attempts(partial(_search_dense_graph, searcher, budget), budget)


def _search_lattice(searcher: GraphSearcher, budget: Budget) -> list[np.ndarray]:
    """Recombine short independent annealing runs, whose defects lie in different regions."""
    sweep_count = LATTICE.max_sweep_count * LATTICE.min_sweep_fraction ** budget.rng.random()
    parent_count = PARENT_COUNT
    recombination_cost = estimate_recombination_cost(searcher.graph)
    if budget.remaining_cost > LATTICE.doubling_cost_ratio * recombination_cost:
        parent_count *= 2

    if searcher.uses_batches:
        run_budget = searcher.allocate_run_budget(budget, LATTICE.annealing_fraction, sweep_count)
        parents = searcher.anneal_replica_batch(run_budget, parent_count).states
    else:
        run_fraction = LATTICE.annealing_fraction / parent_count
        replicas = []
        for _ in range(parent_count):
            run_budget = searcher.allocate_run_budget(budget, run_fraction, sweep_count)
            replicas.append(searcher.anneal_single_replica(run_budget))
        replicas.sort(key=lambda replica: replica.best_energy)
        parents = np.array([replica.get_best_state() for replica in replicas])
    return [recombine_states(searcher, parents, budget)]


def _search_dense_graph(searcher: GraphSearcher, budget: Budget) -> list[np.ndarray]:
    """Alternate short annealing runs with tabu search, which outperforms long runs of either."""
    graph = searcher.graph
    spin_count = graph.spin_count
    # Penalty terms push the objective into the least significant digits of the weights.
    needs_precision = (
        spin_count < LOCAL_SEARCH.min_batch_spin_count or graph.field_ratio > PENALTY_FIELD_RATIO
    )
    layout = searcher.precise_layout if needs_precision else searcher.single_layout
    replica = SingleReplica(layout, budget.rng)
    schedule = searcher.get_schedule(budget.remaining_cost)
    schedule = replace(schedule, hot=max(DENSE.hot_factor * schedule.hot, schedule.cold))

    # Replacing the replica periodically discards the rounding errors in its cached fields.
    replica_cost = max(
        DENSE.min_replica_cost,
        DENSE.min_replica_passes * graph.pass_cost,
        spin_count**2 * layout.sweep_cost / DENSE.replica_sweep_divisor,
    )
    readout_cost = LOCAL_SEARCH.readout_passes * graph.pass_cost
    replica_budget = budget.create_stage(1.0, replica_cost, reserved_seconds=readout_cost)
    base_sweep_count = max(
        DENSE.min_sweep_count,
        spin_count / DENSE.linear_divisor,
        spin_count**2 / DENSE.quadratic_divisor,
    )
    min_cycle_cost = DENSE.min_cycle_sweeps * layout.sweep_cost + COSTS.annealing_setup
    while True:
        length_factor = (1 - budget.rng.random()) ** -DENSE.length_exponent
        annealing_cost = length_factor * base_sweep_count * layout.sweep_cost
        run_budget = replica_budget.create_stage(DENSE.annealing_fraction, annealing_cost)
        anneal_replica(replica, schedule, run_budget)
        if replica.best_energy > budget.target_energy:
            move_count = length_factor * DENSE.tabu_moves_per_spin * spin_count
            tabu_cost = move_count * layout.tabu_move_cost
            replica.run_tabu_search(replica_budget.create_stage(1.0, tabu_cost))
        is_target_reached = replica.best_energy <= budget.target_energy
        if is_target_reached or replica_budget.remaining_cost < min_cycle_cost:
            return [replica.get_best_state()]
