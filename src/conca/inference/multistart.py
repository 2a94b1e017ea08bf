"""Multistart optimization: rounds of independent restarts, with a growing cost limit."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from conca.inference.archive import Archive, reaches_target
from conca.inference.protocols import (
    MAX_SOLUTION_STATES,
    Candidates,
    ConditionedModel,
    Optimizer,
    SupportsConstraints,
)
from conca.inference.restart_plan import plan_round
from conca.inference.results import Interrupted, Solution
from conca.runtime.budget import Budget, EnergyMonitor
from conca.runtime.clock import is_clock_paused, read_clock
from conca.runtime.cost_model import COST_MODEL
from conca.runtime.executor import Executor, ThreadExecutor
from conca.runtime.progress import ProgressReporter, ignore_progress, track_progress

#: Called as `callback(seconds, best_energy)`. Returning True ends the search.
SearchCallback = Callable[[float, float], bool | None]


@dataclass(frozen=True)
class MultistartConfig:
    """Heuristic settings of `minimize`."""

    #: The successes after which a search without a time limit has converged.
    min_success_count: int = 6
    #: The successes after which their cost limit counts as sufficient.
    sufficient_success_count: int = 3
    #: The cost limit grows by this factor per round; slowly, since the end may be near.
    cost_growth: int = 2
    #: The factor when only a time limit ends the search, so that the last round has most time.
    timed_cost_growth: int = 5
    #: The cost limit of recombination, as a divisor of the cost limit of a restart.
    recombination_cost_divisor: int = 20
    #: The fraction of each round's first restart that searches near a warm start.
    warm_start_fraction: float = 0.5
    #: The search for further optima costs at most this fraction of the total, or `min_tie_cost`.
    tie_cost_fraction: float = 0.1
    min_tie_cost: float = 0.05
    #: It ends after this many consecutive restarts per known optimum have found no new one.
    stalled_restarts_per_optimum: int = 6
    #: From this many seconds on, the callback is called even if there is no energy to report.
    max_callback_delay: float = 0.1


MULTISTART_CONFIG = MultistartConfig()


@dataclass(frozen=True)
class StoppingCriteria:
    """The caller's limits on a search."""

    #: The reading of `read_clock` from which `time_limit` counts.
    start_time: float
    time_limit: float = math.inf
    target_energy: float = -math.inf
    callback: SearchCallback | None = None

    @property
    def has_time_limit(self) -> bool:
        return self.time_limit < math.inf

    @property
    def has_target_energy(self) -> bool:
        return self.target_energy > -math.inf

    @property
    def deadline(self) -> float:
        return self.start_time + self.time_limit

    @property
    def elapsed_seconds(self) -> float:
        return read_clock() - self.start_time


class _RestartTask(NamedTuple):
    budget: Budget
    #: The state near which a part of `budget` is spent, if any.
    warm_start: np.ndarray | None


class _RestartResult(NamedTuple):
    """All that a restart changed, since it may have run in another process."""

    candidates: Candidates
    #: The result of `Optimizer.improve_state`, which does not count as an independent success.
    improved_states: np.ndarray
    lower_bound: float
    spent_cost: float


class _RestartSummary(NamedTuple):
    min_energy: float
    cost_limit: float


class MultistartSearch:
    """The state of one call of `minimize`."""

    def __init__(
        self,
        model: ConditionedModel,
        optimizer: Optimizer,
        criteria: StoppingCriteria,
        rng: np.random.Generator,
        executor: Executor,
    ) -> None:
        self._model = model
        self._optimizer = optimizer
        self._criteria = criteria
        self._rng = rng
        self._executor = executor
        self._constraints = model if isinstance(model, SupportsConstraints) else None
        self._archive = Archive(self._constraints)
        self._monitor = EnergyMonitor()
        self._report_progress: ProgressReporter = ignore_progress
        self._lower_bound = optimizer.lower_bound
        self._total_cost = 0.0
        self._has_warm_start = False
        self._is_stop_requested = False
        self._restarts: list[_RestartSummary] = []
        self._trace: list[tuple[float, float]] = []

    def find_solution(self, warm_start: np.ndarray | None = None) -> Solution:
        """Run the search. Ctrl-C raises `Interrupted` once there is a solution."""
        if warm_start is not None:
            self._has_warm_start = True
            states = warm_start[None]
            self._add_candidates(Candidates(states, self._model.compute_energies(states)))
            if reaches_target(self._archive.best_energy, self._criteria.target_energy):
                return self._create_solution()
        try:
            with track_progress("searching") as self._report_progress:
                self._run_rounds()
                self._collect_optima()
                return self._create_solution()
        except KeyboardInterrupt:
            if not self._archive:
                raise
            raise Interrupted(self._create_solution()) from None

    def _run_rounds(self) -> None:
        criteria = self._criteria
        cost_growth = MULTISTART_CONFIG.cost_growth
        if criteria.has_time_limit and not criteria.has_target_energy:
            cost_growth = MULTISTART_CONFIG.timed_cost_growth
        restart_cost = self._optimizer.config.initial_cost
        seconds_per_cost = 1.0
        while True:
            round_start_time = read_clock()
            # A round that leaves too little time for the next one takes all remaining time.
            two_round_seconds = (1 + cost_growth) * restart_cost * seconds_per_cost
            is_last_round = criteria.deadline - round_start_time < two_round_seconds
            costs = self._plan_restarts(restart_cost, round_start_time, is_last_round)
            budgets = self._create_budgets(costs, round_start_time, is_last_round)
            spent_cost = self._run_round(budgets)
            self._total_cost += math.fsum(costs)
            seconds_per_cost = min(4, (read_clock() - round_start_time) / max(spent_cost, 1e-9))
            if self._is_stop_requested:
                return
            if len(budgets) > 1 and not self._is_sufficient(self._archive.best_energy):
                self._recombine_states(restart_cost)
            self._poll_caller()
            if self._is_stop_requested or self._is_finished():
                return
            if is_last_round and criteria.deadline - read_clock() < restart_cost:
                return
            restart_cost *= cost_growth

    def _plan_restarts(
        self, restart_cost: float, start_time: float, is_last_round: bool
    ) -> list[float]:
        """Return the cost of each restart of the next round."""
        criteria = self._criteria
        expected_seconds = criteria.deadline - start_time if is_last_round else restart_cost
        is_pilot_round = not self._restarts and not is_last_round
        if is_pilot_round or expected_seconds < COST_MODEL.min_thread_cost:
            return [restart_cost]
        if criteria.has_time_limit:
            return [restart_cost] * self._executor.worker_count
        success_costs = self._get_success_costs()
        is_converging = (
            not criteria.has_target_energy
            and 1 < len(success_costs) < MULTISTART_CONFIG.min_success_count
        )
        config = self._optimizer.config
        return plan_round(
            restart_cost,
            min_short_cost=config.short_restart_factor * config.initial_cost,
            min_success_cost=min(success_costs, default=math.inf),
            is_converging=is_converging,
        )

    def _create_budgets(
        self, costs: list[float], start_time: float, is_last_round: bool
    ) -> list[Budget]:
        criteria = self._criteria
        success_costs = self._get_success_costs()
        sufficient_cost = math.inf
        if len(success_costs) >= MULTISTART_CONFIG.sufficient_success_count:
            sufficient_cost = success_costs[0]
        # The rest of the time is for building the solution.
        deadline = start_time + 0.98 * (criteria.deadline - start_time)
        rngs = self._rng.spawn(len(costs)) if len(costs) > 1 else [self._rng]
        cost_limits = [math.inf] * len(costs) if is_last_round else costs
        return [
            Budget(
                rng,
                cost_limit,
                deadline,
                criteria.target_energy,
                sufficient_cost,
                prefers_diversity=index % 2 == 1,
                monitor=self._monitor,
            )
            for index, (rng, cost_limit) in enumerate(zip(rngs, cost_limits, strict=True))
        ]

    def _run_round(self, budgets: list[Budget]) -> float:
        """Run one restart per budget, and return the cost that the first of them spent."""
        run_restart = partial(_run_restart, self._optimizer)
        tasks = [_RestartTask(budget, warm_start=None) for budget in budgets]
        if self._has_warm_start:
            tasks[0] = _RestartTask(budgets[0], warm_start=self._archive.states[0])
        tokens = [budget.token for budget in budgets]
        results: dict[int, _RestartResult] = {}

        def store_result(index: int, result: _RestartResult) -> None:
            results[index] = result
            budgets[index].report_energy(result.candidates.energies.min())
            if self._is_sufficient(result.candidates.energies.min(), result.lower_bound):
                # Without a time limit, earlier restarts finish, so scheduling cannot pick a result.
                first_cancelled = 0 if self._criteria.has_time_limit else index + 1
                for token in tokens[first_cancelled:]:
                    token.cancel()

        def poll_caller() -> None:
            self._poll_caller()
            if self._is_stop_requested:
                for token in tokens:
                    token.cancel()

        # A single restart stays in this process: it advances the search's own random stream, and
        # the optimizer's caches that it fills are then sent to the workers.
        is_single = len(budgets) == 1
        executor = ThreadExecutor(1) if is_single else self._executor
        try:
            if is_single and budgets[0].remaining_cost < 10 * COST_MODEL.min_thread_cost:
                store_result(0, run_restart(tasks[0]))
            else:
                executor.run_items(run_restart, tasks, tokens, store_result, poll_caller)
        finally:
            self._record_results(results, budgets)
        return results[min(results)].spent_cost

    def _record_results(self, results: dict[int, _RestartResult], budgets: list[Budget]) -> None:
        """Record restarts in order; without a time limit, up to the first sufficient one."""
        for index, result in sorted(results.items()):
            self._lower_bound = max(self._lower_bound, result.lower_bound)
            candidates = result.candidates
            if not self._is_sufficient(candidates.energies.min()):
                candidates = self._optimizer.deduplicate_minima(candidates)
            self._add_candidates(candidates)
            self._add_states(result.improved_states)
            min_energy = float(candidates.energies.min())
            self._restarts.append(_RestartSummary(min_energy, budgets[index].cost_limit))
            if not self._criteria.has_time_limit and self._is_sufficient(min_energy):
                break

    def _recombine_states(self, restart_cost: float) -> None:
        cost_limit = restart_cost / MULTISTART_CONFIG.recombination_cost_divisor
        budget = Budget(self._rng, cost_limit, self._criteria.deadline)
        recombine_archive = partial(self._optimizer.recombine_states, self._archive.states)
        self._add_states(self._run_interruptibly(recombine_archive, budget, restart_cost))

    def _collect_optima(self) -> None:
        """Spend a small budget on further states of the best energy, unless asked to stop."""
        criteria = self._criteria
        archive = self._archive
        config = MULTISTART_CONFIG
        if self._is_stop_requested or reaches_target(archive.best_energy, criteria.target_energy):
            return
        if not archive.is_feasible:
            return
        cost_limit = max(config.min_tie_cost, config.tie_cost_fraction * self._total_cost)
        deadline = criteria.start_time + 0.99 * criteria.time_limit
        budget = Budget(self._rng, cost_limit, deadline, archive.best_energy)
        self._add_tied_states(budget)
        if self._is_sufficient(archive.best_energy):
            return  # repeating a proof would return the same states
        restart_cost = min(self._get_success_costs(), default=math.inf)
        stalled_count = 0
        while (
            2 * restart_cost < budget.remaining_cost
            and stalled_count < config.stalled_restarts_per_optimum * archive.optimum_count
            and archive.optimum_count < MAX_SOLUTION_STATES
            and not self._is_stop_requested
        ):
            previous_count = archive.optimum_count
            restart_budget = Budget(self._rng, restart_cost, deadline, archive.best_energy)
            run_restart = self._optimizer.run_restart
            candidates = self._run_interruptibly(run_restart, restart_budget, restart_cost)
            budget.record_cost(max(restart_budget.spent_cost, self._optimizer.config.initial_cost))
            self._add_candidates(self._optimizer.deduplicate_minima(candidates))
            stalled_count += 1
            if archive.optimum_count != previous_count:
                self._add_tied_states(budget)
                stalled_count = 0
            self._poll_caller()

    def _add_tied_states(self, budget: Budget) -> None:
        if self._archive.optimum_count < MAX_SOLUTION_STATES:
            self._add_states(self._optimizer.find_tied_states(self._archive.optimal_states, budget))

    def _run_interruptibly[Result](
        self, function: Callable[[Budget], Result], budget: Budget, cost: float
    ) -> Result:
        """Return `function(budget)`, and poll the caller meanwhile unless `cost` is small."""
        if cost < 10 * COST_MODEL.min_thread_cost:
            return function(budget)
        results: dict[int, Result] = {}

        def poll_caller() -> None:
            self._poll_caller()
            if self._is_stop_requested:
                budget.token.cancel()

        executor = ThreadExecutor(1)
        executor.run_items(function, [budget], [budget.token], results.__setitem__, poll_caller)
        return results[0]

    def _add_states(self, states: np.ndarray) -> None:
        if len(states):
            candidates = Candidates(states, self._model.compute_energies(states))
            self._add_candidates(self._optimizer.deduplicate_minima(candidates))

    def _add_candidates(self, candidates: Candidates) -> None:
        previous_best_energy = self._archive.best_energy
        self._archive.add_candidates(candidates)
        if self._archive.best_energy < previous_best_energy:
            self._trace.append((self._criteria.elapsed_seconds, self._archive.best_energy))

    def _poll_caller(self) -> None:
        """Report progress, and record whether the callback requests a stop."""
        criteria = self._criteria
        if criteria.has_time_limit:
            fraction = criteria.elapsed_seconds / criteria.time_limit
        else:
            fraction = self._total_cost / self._optimizer.config.max_cost
        best_energy = min(self._archive.best_energy, self._monitor.min_energy)
        if best_energy < math.inf:
            self._report_progress(fraction, f"(best energy {best_energy:.10g})")
        else:
            self._report_progress(fraction)
            if is_clock_paused() or criteria.elapsed_seconds < MULTISTART_CONFIG.max_callback_delay:
                return
        if criteria.callback and criteria.callback(criteria.elapsed_seconds, best_energy):
            self._is_stop_requested = True

    def _get_success_costs(self) -> list[float]:
        """Return the cost limit of each restart that reached the best energy."""
        return [
            restart.cost_limit
            for restart in self._restarts
            if reaches_target(restart.min_energy, self._archive.best_energy)
        ]

    def _is_sufficient(self, energy: float, lower_bound: float = -math.inf) -> bool:
        """Return whether `energy` reaches the target energy or a lower bound.

        An infinite lower bound proves that no state is feasible.
        """
        threshold = max(self._criteria.target_energy, self._lower_bound, lower_bound)
        return threshold == math.inf or reaches_target(energy, threshold)

    def _is_finished(self) -> bool:
        criteria = self._criteria
        if self._is_sufficient(self._archive.best_energy):
            return True
        if criteria.has_time_limit:
            return criteria.elapsed_seconds > 0.97 * criteria.time_limit
        config = self._optimizer.config
        is_converged = (
            len(self._get_success_costs()) >= MULTISTART_CONFIG.min_success_count
            and self._total_cost >= config.min_cost
        )
        # The next round would cost about as much as all earlier ones together.
        is_budget_exhausted = 2 * self._total_cost > config.max_cost
        return is_budget_exhausted or (is_converged and not criteria.has_target_energy)

    def _create_solution(self) -> Solution:
        states = self._model.insert_fixed_values(self._archive.states)
        variables = self._model.variables
        best_state: object = states[0]
        if variables is not None:
            best_state = dict(zip(variables, states[0].tolist(), strict=True))
        violations = {}
        if self._constraints is not None:
            violations = self._constraints.find_violations(self._archive.states[0])
        return Solution(
            state=best_state,
            energy=float(self._archive.energies[0]),
            seconds=self._criteria.elapsed_seconds,
            hits=max(1, len(self._get_success_costs())),
            restarts=len(self._restarts),
            optimal=reaches_target(self._archive.best_energy, self._lower_bound),
            states=states,
            energies=self._archive.energies,
            trace=np.reshape(self._trace, (-1, 2)),
            variables=variables,
            feasible=self._archive.is_feasible,
            violations=violations,
        )


def _run_restart(optimizer: Optimizer, task: _RestartTask) -> _RestartResult:
    budget = task.budget
    budget.start_time = read_clock()
    if task.warm_start is None:
        candidates = optimizer.run_restart(budget)
        improved_states = candidates.states[:0]
    else:
        warm_budget = budget.create_stage(MULTISTART_CONFIG.warm_start_fraction)
        improved_states = optimizer.improve_state(task.warm_start, warm_budget)
        candidates = optimizer.run_restart(budget.create_stage(1.0))
    return _RestartResult(candidates, improved_states, optimizer.lower_bound, budget.spent_cost)
