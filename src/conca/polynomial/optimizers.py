"""The heuristic `Optimizer`s for polynomials and for MaxSAT.

References
----------
Glover, Hao and Kochenberger (2011), "Polynomial unconstrained binary optimisation".

Lei and Cai (2018), "Solving (weighted) partial MaxSAT by dynamic local search for SAT".
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conca.inference.protocols import MAX_SOLUTION_STATES, Candidates, Optimizer, SearchConfig
from conca.ising.solvers.annealing import FINAL_QUENCH_SWEEPS, iterate_annealing
from conca.ising.solvers.schedule import SCHEDULE, Schedule, fit_schedule
from conca.polynomial.replica import Replica, SearchLayout
from conca.polynomial.term_sum import TermSum
from conca.runtime.budget import Budget


@dataclass(frozen=True)
class OptimizerConfig:
    """How a restart is divided into runs. All values are heuristic."""

    #: The first restart, and the minimum of any further run, in units of the setup cost of a walk.
    initial_setups: int = 8
    min_run_setups: int = 3
    #: The total cost before restarts may be considered converged: a base, plus these sweeps per
    #: variable.
    base_min_cost: float = 0.05
    min_sweeps_per_variable: int = 200
    #: Run lengths are multiplied by u ** -`length_exponent`, with u uniform. The heavy tail covers
    #: problems that need long runs.
    length_exponent: float = 0.6
    #: The base length of a run, in sweeps per variable and in setup costs; the larger applies.
    sweeps_per_variable: int = 2
    base_run_setups: int = 30
    #: The base length of a run with clause weighting, whose weights take long to settle.
    weighting_run_setups: int = 2000
    #: A tabu move scans all variables, so "auto" only anneals above this many.
    max_tabu_variable_count: int = 2000
    #: The fraction of a run of "auto" that anneals before the tabu search.
    annealing_fraction: float = 0.5
    #: The initial temperature of a warm start, relative to `Schedule.hot`.
    reheating_factor: float = 0.5


OPTIMIZER = OptimizerConfig()


class _WalkOptimizer(Optimizer):
    """Repeats runs of a `Replica` over `layout`, and evaluates their best states exactly."""

    def __init__(
        self,
        layout: SearchLayout,
        setup_cost: float,
        compute_energies: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self._compute_energies = compute_energies
        self._variable_count = layout.term_sum.variable_count
        self._layout = layout
        self._setup_cost = setup_cost
        self._lower_bound = layout.lower_bound
        min_sweep_count = OPTIMIZER.min_sweeps_per_variable * self._variable_count
        self.config = SearchConfig(
            initial_cost=OPTIMIZER.initial_setups * setup_cost,
            min_cost=OPTIMIZER.base_min_cost + min_sweep_count * layout.sweep_cost,
        )

    @property
    def lower_bound(self) -> float:
        """The sum of the minima of all terms, which a satisfiable formula reaches."""
        return self._lower_bound

    @property
    @abstractmethod
    def _base_run_cost(self) -> float:
        """The cost of the shortest runs."""

    @abstractmethod
    def _advance_replica(self, replica: Replica, budget: Budget, *, is_warm: bool) -> None:
        """Run `replica` for all of `budget`. With `is_warm`, it should stay near its state."""

    def run_restart(self, budget: Budget) -> Candidates:
        """Repeat runs from random states until `budget` is exhausted."""
        ranks: dict[bytes, float] = {}
        while True:
            state = budget.rng.integers(2, size=self._variable_count, dtype=np.int8)
            length_factor = (1 - budget.rng.random()) ** -OPTIMIZER.length_exponent
            replica = self._run_walk(state, budget, length_factor * self._base_run_cost)
            ranks[replica.best_state.tobytes()] = replica.best_penalized_energy
            is_sufficient = replica.best_energy <= max(budget.target_energy, self._lower_bound)
            if is_sufficient or budget.remaining_cost < OPTIMIZER.min_run_setups * self._setup_cost:
                break
        best_keys = sorted(ranks, key=ranks.__getitem__)[:MAX_SOLUTION_STATES]
        states = np.array([np.frombuffer(key, np.int8) for key in best_keys])
        return Candidates(states, self._compute_energies(states))

    def improve_state(self, state: np.ndarray, budget: Budget) -> np.ndarray:
        """Return the best state of one run from `state`."""
        return self._run_walk(state, budget, math.inf, is_warm=True).best_state[None]

    def find_tied_states(self, states: np.ndarray, budget: Budget) -> np.ndarray:
        """Return the complement of the first state, and its neighbors with an equal energy."""
        if budget.remaining_cost < OPTIMIZER.min_run_setups * self._setup_cost:
            return states[:0]
        budget.record_cost(OPTIMIZER.min_run_setups * self._setup_cost)
        deltas = Replica(self._layout, states[0], budget.rng).flip_deltas
        flip_indices = np.flatnonzero(deltas == 0)[: MAX_SOLUTION_STATES - 1]
        neighbors = np.tile(states[0], (len(flip_indices) + 1, 1))
        neighbors[np.arange(len(flip_indices)), flip_indices] ^= 1
        neighbors[-1] ^= 1
        return neighbors[self._compute_energies(neighbors) <= self._compute_energies(states[:1])]

    def _run_walk(
        self, state: np.ndarray, budget: Budget, max_cost: float, *, is_warm: bool = False
    ) -> Replica:
        replica = Replica(self._layout, state, budget.rng)
        budget.record_cost(self._setup_cost)
        run_budget = budget.create_stage(1.0, max_cost, reserved_seconds=2 * self._setup_cost)
        run_budget.target_energy = max(budget.target_energy, self._lower_bound)
        self._advance_replica(replica, run_budget, is_warm=is_warm)
        return replica


class LocalSearchOptimizer(_WalkOptimizer):
    """Simulated annealing, tabu search or, with the method "auto", one after the other."""

    def __init__(self, term_sum: TermSum, method: str) -> None:
        layout = SearchLayout(term_sum)
        super().__init__(layout, layout.setup_cost, term_sum.compute_energies)
        is_large = term_sum.variable_count > OPTIMIZER.max_tabu_variable_count
        if method == "annealing" or (method == "auto" and is_large):
            self._annealing_fraction = 1.0
        elif method == "tabu" or layout.packed_layout is not None:
            self._annealing_fraction = 0.0
        else:
            self._annealing_fraction = OPTIMIZER.annealing_fraction

    @property
    def _base_run_cost(self) -> float:
        sweep_count = OPTIMIZER.sweeps_per_variable * self._variable_count
        min_cost = OPTIMIZER.base_run_setups * self._setup_cost
        return max(sweep_count * self._layout.sweep_cost, min_cost)

    @cached_property
    def _schedule(self) -> Schedule:
        """The schedule for the flip deltas after a quench with a fixed seed."""
        rng = np.random.default_rng(0)
        state = rng.integers(2, size=self._variable_count, dtype=np.int8)
        replica = Replica(self._layout, state, rng)
        replica.run_sweeps(np.zeros(SCHEDULE.quench_sweep_count))
        max_weight = float(np.abs(self._layout.term_sum.terms.weights).max(initial=0))
        return fit_schedule(replica.flip_deltas, max_weight)

    def _advance_replica(self, replica: Replica, budget: Budget, *, is_warm: bool) -> None:
        uses_tabu_search = self._annealing_fraction < 1
        if not uses_tabu_search or (self._annealing_fraction and not is_warm):
            schedule = self._schedule
            if is_warm:
                schedule = schedule.create_reheating_schedule(OPTIMIZER.reheating_factor)
            _anneal_replica(replica, schedule, budget.create_stage(self._annealing_fraction))
        if uses_tabu_search:
            replica.run_tabu_search(budget)


def _anneal_replica(replica: Replica, schedule: Schedule, budget: Budget) -> None:
    sweep_count = max(2, int(budget.remaining_cost / replica.sweep_cost))
    for _ in iterate_annealing(replica, schedule, sweep_count, budget):
        budget.report_energy(replica.best_energy)
        if replica.best_energy <= budget.target_energy:
            break
    replica.run_sweeps(np.zeros(FINAL_QUENCH_SWEEPS))


class WeightingOptimizer(_WalkOptimizer):
    """Dynamic clause weighting. `violation_cost` exceeds the total weight of `soft_terms`."""

    def __init__(
        self,
        hard_terms: TermSum,
        soft_terms: TermSum,
        violation_cost: float,
        compute_energies: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self._hard_layout = SearchLayout(hard_terms)
        self._violation_cost = violation_cost
        layout = SearchLayout(soft_terms)
        setup_cost = layout.setup_cost + self._hard_layout.setup_cost
        super().__init__(layout, setup_cost, compute_energies)

    @property
    def _base_run_cost(self) -> float:
        return OPTIMIZER.weighting_run_setups * self._setup_cost

    def _advance_replica(self, replica: Replica, budget: Budget, *, is_warm: bool) -> None:
        replica.run_weighting_search(self._hard_layout, self._violation_cost, budget)
