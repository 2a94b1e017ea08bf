"""The basic ground-state heuristics, and the cached layouts that they share on one graph."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from conca.inference.energy_enumeration import EnergyEnumeration
from conca.ising.graph.enumeration import SpinEnumerator, estimate_enumeration_cost
from conca.ising.graph.spin_graph import SpinGraph
from conca.ising.replicas.batch import (
    Precision,
    ReplicaBatch,
    SimdGraphLayout,
    choose_search_precision,
    estimate_batch_sweep_cost,
)
from conca.ising.replicas.biased_batch import BiasedLayout, BiasedReplicaBatch, BiasVariation
from conca.ising.replicas.single import SingleReplica, SingleReplicaLayout
from conca.ising.solvers.annealing import Population, anneal_population, anneal_replica
from conca.ising.solvers.schedule import (
    Schedule,
    estimate_schedule,
    estimate_tuning_cost,
    tune_schedule,
)
from conca.runtime.budget import Budget


@dataclass(frozen=True)
class LocalSearchConfig:
    """Parameters shared by the heuristics. All values are heuristic."""

    #: With fewer spins, the run time of a replica batch is dominated by Python overhead.
    min_batch_spin_count: int = 150
    #: A batch sweep is preferred if it costs less than this many single-replica sweeps.
    max_batch_cost_ratio: int = 32
    #: Above this field ratio most spins are frozen, which speeds up only a single replica, so the
    #: cost ratio is multiplied by `strong_field_discount`.
    strong_field_ratio: float = 0.5
    strong_field_discount: float = 0.4
    #: Beyond this length, more annealing runs are more effective than a longer one.
    max_sweeps_per_spin: int = 50
    #: A longer run of one batch gains little beyond this many sweeps, or one sweep per spin.
    min_saturation_sweeps: int = 2500
    #: The batch count of a biased population is this power of its budget, in units of such a run.
    widening_exponent: float = 0.7
    #: The schedule is tuned if a run costs at least this many times as much as tuning.
    min_tuning_cost_ratio: int = 10
    #: The number of best distinct states that a search retains.
    elite_count: int = 8
    #: The number of best replicas that one annealing run of a batch contributes.
    states_per_batch: int = 4
    #: Costs in passes over the edges: ranking the elite, and reading the result of a run.
    ranking_passes: int = 4
    readout_passes: int = 8
    #: Another attempt needs the cost of this many sweeps and passes, plus this fraction of the
    #: cost so far.
    min_attempt_sweeps: int = 10
    min_attempt_fraction: float = 0.03
    #: One run from a warm start: its length, and its initial temperature over `Schedule.hot`.
    reheating_sweep_count: int = 300
    reheating_range: tuple[float, float] = (0.4, 0.8)


LOCAL_SEARCH = LocalSearchConfig()


class RankedStates(NamedTuple):
    """States as rows in order of increasing energy, and the energy of the first."""

    states: np.ndarray
    min_energy: float


def _select_best_replicas(population: Population, state_count: int) -> RankedStates:
    energies = population.compute_energies()
    order = energies.argsort(kind="stable")
    return RankedStates(population.get_states(order[:state_count]), float(energies[order[0]]))


class GraphSearcher:
    """Ground-state searches on one graph.

    Each `search_*` method takes a budget and returns low-energy states as rows, best first. The
    cached layouts and schedules are shared by concurrent restarts. They depend on no seed, so a
    race to compute them is harmless.
    """

    #: Whether populations run on the CPU, where `anneal_biased_population` can replace them.
    supports_biased_sweeps = True

    def __init__(self, graph: SpinGraph, schedule: Schedule | None = None) -> None:
        self.graph = graph
        #: Whether a search has enumerated all states.
        self.has_proved_optimum = False
        self._schedule = schedule
        self._tuned_schedule: Schedule | None = None

    @cached_property
    def single_layout(self) -> SingleReplicaLayout:
        """The single-replica layout for annealing."""
        return SingleReplicaLayout(self.graph)

    @cached_property
    def precise_layout(self) -> SingleReplicaLayout:
        """The single-replica layout for searches that are sensitive to rounding."""
        is_exact = self.graph.statistics.unit and self.single_layout.dtype.kind == "i"
        return self.single_layout if is_exact else SingleReplicaLayout(self.graph, precise=True)

    @cached_property
    def batch_layout(self) -> SimdGraphLayout:
        """The layout for replica batches."""
        return SimdGraphLayout(self.graph, self._batch_precision, fix_ghost_spin=True)

    @cached_property
    def biased_layout(self) -> BiasedLayout:
        """The layout for biased sweeps of replica batches."""
        return BiasedLayout(self.batch_layout)

    @cached_property
    def _batch_precision(self) -> Precision:
        return choose_search_precision(self.graph)

    @property
    def batch_sweep_cost(self) -> float:
        """The estimated cost in seconds of one sweep of a population."""
        return estimate_batch_sweep_cost(self.graph, self._batch_precision.dtype)

    @cached_property
    def uses_batches(self) -> bool:
        """Whether replica batches are more efficient than single replicas on this graph."""
        if self.graph.spin_count < LOCAL_SEARCH.min_batch_spin_count:
            return False
        max_cost = self.single_layout.sweep_cost * LOCAL_SEARCH.max_batch_cost_ratio
        # The int8 cost is a lower bound that avoids choosing a precision.
        if estimate_batch_sweep_cost(self.graph, np.int8) > max_cost:
            return False
        if self.graph.field_ratio > LOCAL_SEARCH.strong_field_ratio:
            max_cost *= LOCAL_SEARCH.strong_field_discount
        return self.batch_sweep_cost < max_cost

    @property
    def sweep_cost(self) -> float:
        """The estimated cost in seconds of one sweep in the preferred layout."""
        return self.batch_sweep_cost if self.uses_batches else self.single_layout.sweep_cost

    @property
    def saturation_sweep_count(self) -> int:
        """The run length beyond which more replicas gain more than a longer run of one batch."""
        return max(LOCAL_SEARCH.min_saturation_sweeps, self.graph.spin_count)

    def get_schedule(self, run_cost: float = 0.0) -> Schedule:
        """Return the cached schedule, tuned by pilot runs if `run_cost` amortizes them."""
        if self._schedule is None:
            self._schedule = estimate_schedule(self.single_layout)
        if run_cost < LOCAL_SEARCH.min_tuning_cost_ratio * estimate_tuning_cost(self.single_layout):
            return self._schedule
        if self._tuned_schedule is None:
            self._tuned_schedule = tune_schedule(self._schedule, self.single_layout)
        return self._tuned_schedule

    def select_elite(self, states: Sequence[np.ndarray]) -> RankedStates:
        """Return the best distinct `states`. Ties keep their order."""
        distinct_states = np.array(list({state.tobytes(): state for state in states}.values()))
        energies = self.graph.compute_energies(distinct_states)
        if len(distinct_states) == 1:
            return RankedStates(distinct_states, float(energies[0]))
        unit = self.graph.statistics.unit
        # Counting in weight units prevents rounding errors from breaking ties.
        sort_keys = np.rint((energies - energies[0]) / unit) if unit else energies
        order = sort_keys.argsort(kind="stable")[: LOCAL_SEARCH.elite_count]
        return RankedStates(distinct_states[order], float(energies[order[0]]))

    def repeat_attempts(
        self,
        run_attempt: Callable[[], Sequence[np.ndarray]],
        budget: Budget,
        recombine_elite: Callable[[np.ndarray, Budget], np.ndarray] | None = None,
    ) -> np.ndarray:
        """Call `run_attempt` until `budget` is exhausted, and return the elite of its states.

        After each attempt, `recombine_elite` derives one more candidate from the elite.
        """
        elite = np.empty(0)
        while True:
            elite, min_energy = self.select_elite([*run_attempt(), *elite])
            budget.record_cost(LOCAL_SEARCH.ranking_passes * self.graph.pass_cost)
            if recombine_elite and len(elite) > 1 and min_energy > budget.target_energy:
                elite, min_energy = self.select_elite([recombine_elite(elite, budget), *elite])
            budget.report_energy(min_energy)
            min_attempt_cost = (
                LOCAL_SEARCH.min_attempt_sweeps * (self.sweep_cost + self.graph.pass_cost)
                + LOCAL_SEARCH.min_attempt_fraction * budget.spent_cost
            )
            if min_energy <= budget.target_energy or budget.remaining_cost < min_attempt_cost:
                return elite

    def allocate_run_budget(
        self, budget: Budget, fraction: float = 1.0, max_sweep_count: float = math.inf
    ) -> Budget:
        """Return a stage of `budget` for one run, with time reserved for reading its result."""
        sweep_count = min(max_sweep_count, LOCAL_SEARCH.max_sweeps_per_spin * self.graph.spin_count)
        readout_cost = LOCAL_SEARCH.readout_passes * self.graph.pass_cost
        return budget.create_stage(
            fraction, sweep_count * self.sweep_cost, reserved_seconds=readout_cost
        )

    def create_population(
        self, rng: np.random.Generator, initial_state: np.ndarray | None
    ) -> Population:
        """Return replicas that are copies of `initial_state`, or random if it is None."""
        initial_states = None if initial_state is None else initial_state[None]
        return ReplicaBatch(self.batch_layout, rng, initial_states)

    def anneal_single_replica(self, budget: Budget) -> SingleReplica:
        """Return a new replica after one annealing run."""
        schedule = self.get_schedule(budget.remaining_cost)
        replica = SingleReplica(self.single_layout, budget.rng)
        anneal_replica(replica, schedule, budget)
        return replica

    def anneal_replica_batch(
        self,
        budget: Budget,
        state_count: int,
        schedule: Schedule | None = None,
        *,
        initial_state: np.ndarray | None = None,
        resample: bool = False,
    ) -> RankedStates:
        """Return the best `state_count` replicas of a new population after one annealing run."""
        if schedule is None:
            schedule = self.get_schedule(budget.remaining_cost)
        population = self.create_population(budget.rng, initial_state)
        anneal_population(population, schedule, budget, resample=resample)
        return _select_best_replicas(population, state_count)

    def anneal_biased_population(
        self,
        budget: Budget,
        state_count: int,
        schedule: Schedule,
        variation: BiasVariation,
        *,
        initial_state: np.ndarray | None = None,
        resample: bool,
    ) -> RankedStates:
        """Return the best `state_count` replicas of a new population after a biased run.

        A long run of one batch ends in few basins, so a large budget adds batches.
        """
        layout = self.biased_layout
        sweep_count = budget.remaining_cost / layout.coarse_layout.sweep_cost
        length_ratio = sweep_count / self.saturation_sweep_count
        batch_count = max(1, int(length_ratio**LOCAL_SEARCH.widening_exponent))
        population = BiasedReplicaBatch(
            layout,
            schedule.hot,
            schedule.cold,
            budget.rng,
            initial_states=None if initial_state is None else initial_state[None],
            batch_count=batch_count,
            variation=variation,
        )
        anneal_population(population, schedule, budget, resample=resample)
        return _select_best_replicas(population, state_count)

    def run_tabu_search(
        self, budget: Budget, initial_state: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the best state of one tabu search."""
        replica = SingleReplica(self.precise_layout, budget.rng, initial_state)
        replica.run_tabu_search(budget)
        return replica.get_best_state()

    def search_by_enumeration(self, budget: Budget) -> np.ndarray:
        """Enumerate states until the deadline, and return the best ones."""
        enumeration = EnergyEnumeration([SpinEnumerator(self.graph)])
        states, is_complete = enumeration.find_lowest_states(budget)
        if is_complete:
            self.has_proved_optimum = True
        budget.record_cost(estimate_enumeration_cost(self.graph))
        return states

    def search_near_state(self, state: np.ndarray, budget: Budget) -> np.ndarray:
        """Repeat mild reheating or tabu search from the best state so far, at first `state`."""
        best_state = state

        def run_attempt() -> list[np.ndarray]:
            nonlocal best_state
            run_budget = self.allocate_run_budget(budget, 1.0, LOCAL_SEARCH.reheating_sweep_count)
            if self.uses_batches:
                factor = budget.rng.uniform(*LOCAL_SEARCH.reheating_range)
                schedule = self.get_schedule().create_reheating_schedule(factor)
                run = self.anneal_replica_batch(run_budget, 1, schedule, initial_state=best_state)
                new_state = run.states[0]
            else:
                new_state = self.run_tabu_search(run_budget, best_state)
            best_state = self.select_elite([new_state, best_state]).states[0]
            return [best_state]

        return self.repeat_attempts(run_attempt, budget)

    def search_by_hill_climbing(self, budget: Budget) -> np.ndarray:
        """Repeat local minimization from random states."""

        def run_attempt() -> list[np.ndarray]:
            replica = SingleReplica(self.precise_layout, budget.rng)
            descent_cost = replica.minimize_locally(budget)
            budget.record_cost(self.graph.pass_cost + descent_cost)
            return [replica.get_state()]

        return self.repeat_attempts(run_attempt, budget)

    def search_by_annealing(self, budget: Budget) -> np.ndarray:
        """Repeat simulated annealing."""

        def run_attempt() -> list[np.ndarray]:
            run_budget = self.allocate_run_budget(budget)
            if not self.uses_batches:
                return [self.anneal_single_replica(run_budget).get_best_state()]
            return list(self.anneal_replica_batch(run_budget, LOCAL_SEARCH.states_per_batch).states)

        return self.repeat_attempts(run_attempt, budget)

    def search_by_population_annealing(self, budget: Budget) -> np.ndarray:
        """Repeat population annealing."""

        def run_attempt() -> list[np.ndarray]:
            run_budget = self.allocate_run_budget(budget)
            state_count = LOCAL_SEARCH.states_per_batch
            return list(self.anneal_replica_batch(run_budget, state_count, resample=True).states)

        return self.repeat_attempts(run_attempt, budget)

    def search_by_tabu(self, budget: Budget) -> np.ndarray:
        """Repeat tabu search from random states."""

        def run_attempt() -> list[np.ndarray]:
            return [self.run_tabu_search(self.allocate_run_budget(budget))]

        return self.repeat_attempts(run_attempt, budget)
