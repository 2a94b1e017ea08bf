"""The strategy for sparse graphs that are not lattices: population annealing, then reheating.

Long runs converge to the widest basin, which need not contain the ground state. So only a part of
a large budget goes to one long run. The rest goes to short runs with randomized dynamics, which
end in different basins, and to reheating cycles that search each basin.
"""

import math
from dataclasses import dataclass

import numpy as np

from conca.ising.replicas.biased_batch import NO_VARIATION, BiasVariation
from conca.ising.solvers.local_search import GraphSearcher, RankedStates
from conca.ising.solvers.recombination import (
    PARENT_COUNT,
    estimate_recombination_cost,
    recombine_states,
)
from conca.ising.solvers.schedule import Schedule
from conca.runtime.budget import Budget


@dataclass(frozen=True)
class SparseConfig:
    """Parameters of an attempt. All values are heuristic.

    Run lengths are in units of `GraphSearcher.saturation_sweep_count`.
    """

    #: The fraction of the remaining budget that a run from random states may use.
    annealing_fraction: float = 0.88
    #: The length of the long run is the geometric mean of the budget and this length.
    long_run_length: float = 15
    #: Short runs have this length times u ** -`length_exponent`, with u uniform.
    short_run_length: float = 0.55
    length_exponent: float = 0.4
    #: Short runs and randomized dynamics need a budget of this length.
    min_varied_length: float = 4
    bias_strength_range: tuple[float, float] = (0.15, 1.0)
    bias_spread: float = 0.7
    #: The probabilities of resampling and of biased sweeps once longer runs have stopped improving.
    resampling_probability: float = 0.5
    bias_probability: float = 0.8
    #: Biased sweeps need a run of this many passes over the edges, which amortizes their layout,
    #: and weak fields. Strong ones usually come from penalties, beside which coarse weights would
    #: lose the objective.
    min_biased_passes: int = 15
    max_biased_field_ratio: float = 0.5


@dataclass(frozen=True)
class ReheatingConfig:
    """Parameters of the cycles that follow a run. All values are heuristic."""

    #: All cycles together cost at most this many times as much as the run.
    max_cost_ratio: int = 8
    #: Recombination is skipped if less than its cost divided by this remains.
    recombination_cost_divisor: int = 3
    #: A cycle has `sweep_fraction` of the saturation length, unless the budget would then allow
    #: fewer than `max_stalled_count` cycles. It never has fewer than `min_sweep_count` sweeps.
    sweep_fraction: float = 0.22
    min_sweep_count: int = 200
    #: The range of the initial temperature, relative to `Schedule.hot`.
    temperature_range: tuple[float, float] = (0.45, 0.8)
    #: Reheating ends after this many consecutive cycles without an improvement.
    max_stalled_count: int = 5


SPARSE = SparseConfig()
REHEATING = ReheatingConfig()


class SparseSearch:
    """The attempts of one restart."""

    def __init__(self, searcher: GraphSearcher, budget: Budget) -> None:
        self._searcher = searcher
        self._budget = budget
        self._rng = budget.rng
        self._schedule = searcher.get_schedule(budget.remaining_cost)
        self._unit_cost = searcher.saturation_sweep_count * searcher.sweep_cost
        self._is_budget_large = budget.remaining_cost > SPARSE.min_varied_length * self._unit_cost
        self._is_long_run_pending = not (self._is_budget_large and budget.prefers_diversity)

    def run_attempt(self) -> list[np.ndarray]:
        """Anneal a population from random states, and improve its best states by reheating."""
        budget = self._budget
        searcher = self._searcher
        is_stalled = budget.sufficient_restart_cost < math.inf
        resample = not is_stalled or self._rng.random() < SPARSE.resampling_probability
        is_biased = not is_stalled or self._rng.random() < SPARSE.bias_probability
        sweep_count = self._choose_run_cost(is_stalled=is_stalled) / searcher.sweep_cost
        run_budget = searcher.allocate_run_budget(budget, SPARSE.annealing_fraction, sweep_count)
        is_biased = is_biased and self._can_bias_sweeps(run_budget)
        parents, min_energy = self._anneal_population(
            run_budget, self._schedule, None, is_biased=is_biased, resample=resample
        )
        self._is_long_run_pending = False

        cycle_budget = budget.create_stage(1.0, REHEATING.max_cost_ratio * run_budget.spent_cost)
        recombination_cost = estimate_recombination_cost(searcher.graph)
        min_cost = recombination_cost / REHEATING.recombination_cost_divisor
        if min_energy <= budget.target_energy or cycle_budget.remaining_cost < min_cost:
            return list(parents[:2])
        state = recombine_states(searcher, parents, cycle_budget)
        return [self._reheat_state(state, cycle_budget, is_biased=is_biased)]

    def _choose_run_cost(self, *, is_stalled: bool) -> float:
        budget = self._budget
        if is_stalled:
            # Each doubling of the run length gets equal time.
            return min(budget.sufficient_restart_cost, self._unit_cost) / (1 - self._rng.random())
        if self._is_long_run_pending:
            return math.sqrt(SPARSE.long_run_length * self._unit_cost * budget.remaining_cost)
        length_factor = (1 - self._rng.random()) ** -SPARSE.length_exponent
        return length_factor * SPARSE.short_run_length * self._unit_cost

    def _can_bias_sweeps(self, run_budget: Budget) -> bool:
        graph = self._searcher.graph
        return (
            self._searcher.supports_biased_sweeps
            and graph.field_ratio <= SPARSE.max_biased_field_ratio
            and run_budget.remaining_cost > SPARSE.min_biased_passes * graph.pass_cost
        )

    def _anneal_population(
        self,
        budget: Budget,
        schedule: Schedule,
        initial_state: np.ndarray | None,
        *,
        is_biased: bool,
        resample: bool,
    ) -> RankedStates:
        searcher = self._searcher
        if not is_biased:
            return searcher.anneal_replica_batch(
                budget, PARENT_COUNT, schedule, initial_state=initial_state, resample=resample
            )
        variation = NO_VARIATION
        if self._is_budget_large and not self._is_long_run_pending:
            strength = self._rng.uniform(*SPARSE.bias_strength_range)
            variation = BiasVariation(strength, SPARSE.bias_spread)
        return searcher.anneal_biased_population(
            budget,
            PARENT_COUNT,
            schedule,
            variation,
            initial_state=initial_state,
            resample=resample,
        )

    def _reheat_state(self, state: np.ndarray, budget: Budget, *, is_biased: bool) -> np.ndarray:
        """Repeatedly anneal copies of the best state from below `hot`, and recombine them."""
        searcher = self._searcher
        affordable_count = budget.remaining_cost / REHEATING.max_stalled_count / searcher.sweep_cost
        sweep_count = min(
            affordable_count, REHEATING.sweep_fraction * searcher.saturation_sweep_count
        )
        sweep_count = max(sweep_count, REHEATING.min_sweep_count)
        energy = searcher.select_elite([state]).min_energy
        stalled_count = 0
        while (
            energy > budget.target_energy
            and stalled_count < REHEATING.max_stalled_count
            and budget.remaining_cost > sweep_count * searcher.sweep_cost
        ):
            factor = self._rng.uniform(*REHEATING.temperature_range)
            children = self._anneal_population(
                searcher.allocate_run_budget(budget, 1.0, sweep_count),
                self._schedule.create_reheating_schedule(factor),
                state,
                is_biased=is_biased,
                resample=True,
            )
            # A child that ties with `state` replaces it, so that the search can cross a plateau.
            parents = searcher.select_elite([*children.states[:-1], state]).states
            state = recombine_states(searcher, parents, budget)
            previous_energy = energy
            energy = searcher.select_elite([state]).min_energy
            stalled_count = 0 if energy < previous_energy else stalled_count + 1
        return state
