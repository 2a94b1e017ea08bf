"""The optimizer of an integer program: enumeration if it is small, and otherwise local search."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conca.constrained.presolve import presolve_program
from conca.constrained.program import Evaluation, IntegerProgram
from conca.inference.enumeration import check_enumeration_cost
from conca.inference.protocols import MAX_SOLUTION_STATES, Candidates, Optimizer, SearchConfig
from conca.runtime.budget import Budget
from conca.runtime.clock import import_untimed
lazy from conca.constrained.searches import portfolio

METHODS = ("auto", "exact", "search")


@dataclass(frozen=True)
class ProgramCosts:
    """Heuristic costs, in estimated seconds."""

    #: The cost of the first restart: a base, plus a cost per term of the program.
    base_initial_cost: float = 3e-3
    initial_term_cost: float = 2e-8
    #: Restarts count as converged only after this multiple of the first one's cost.
    min_cost_ratio: int = 100
    #: The cost limit of a search for the least violation, once infeasibility is proven.
    max_infeasible_cost: float = 0.3
    #: The cost of enumerating one state, its further cost per term, and the values in a block.
    enumeration_state_cost: float = 6e-8
    enumeration_term_cost: float = 3e-9
    block_value_count: int = 2**20
    #: Enumeration is chosen if it costs less than this, or than half of a restart's budget.
    negligible_enumeration_cost: float = 0.03
    #: An enumeration that the deadline ends is worse than a search, so it may be expected to take
    #: at most this fraction of the remaining time.
    max_enumeration_time_fraction: float = 0.2


COSTS = ProgramCosts()


class ProgramOptimizer(Optimizer):
    """States hold the values of all the program's variables, as `dtype`."""

    def __init__(
        self,
        program: IntegerProgram,
        dtype: type[np.integer],
        method: str = "auto",
        order: np.ndarray | None = None,
    ) -> None:
        self._program = program
        self._dtype = dtype
        self._method = method
        self._reduced, self._variable_map, is_infeasible = presolve_program(program, order)
        self._lower_bound = _compute_termwise_bound(program)

        log_state_count = np.log(self._reduced.upper - self._reduced.lower + 1).sum()
        state_count = math.exp(min(log_state_count, 100))
        state_cost = COSTS.enumeration_state_cost + program.term_count * COSTS.enumeration_term_cost
        self._enumeration_cost = state_count * state_cost
        if method == "exact":
            check_enumeration_cost(self._enumeration_cost)
        initial_cost = COSTS.base_initial_cost + COSTS.initial_term_cost * program.term_count
        self.config = SearchConfig(initial_cost, COSTS.min_cost_ratio * initial_cost)
        if is_infeasible:
            self.config = SearchConfig(initial_cost, max_cost=COSTS.max_infeasible_cost)

    @property
    def lower_bound(self) -> float:
        """A bound from the objective's terms; after enumeration, the minimum (inf if none)."""
        return self._lower_bound

    @cached_property
    def _search_factories(self) -> list[portfolio.SearchFactory]:
        import_untimed("conca.constrained.searches.portfolio")
        return portfolio.select_searches(self._reduced)

    def run_restart(self, budget: Budget) -> Candidates:
        """Enumerate if that is cheap or was requested, and otherwise race the local searches."""
        max_cost = max(budget.remaining_cost / 2, COSTS.negligible_enumeration_cost)
        max_seconds = COSTS.max_enumeration_time_fraction * budget.remaining_seconds
        max_cost = min(max_cost, max(max_seconds, COSTS.base_initial_cost))
        is_cheap = self._method == "auto" and self._enumeration_cost < max_cost
        if is_cheap or self._method == "exact" or not self._reduced.variable_count:
            states = self._enumerate_states(budget)
        else:
            states = self._search_states(budget, warm_start=None)
        return Candidates(states, self._program.evaluate_states(states).energies)

    def improve_state(self, state: np.ndarray, budget: Budget) -> np.ndarray:
        """Start each run of the local searches from `state`."""
        if self._method == "exact" or self._enumeration_cost < COSTS.negligible_enumeration_cost:
            return state[None][:0]
        reduced_state = self._variable_map.reduce_state(state)
        warm_start = np.clip(reduced_state, self._reduced.lower, self._reduced.upper)
        return self._search_states(budget, warm_start)

    def _search_states(self, budget: Budget, warm_start: np.ndarray | None) -> np.ndarray:
        factories = self._search_factories
        search_budget = budget.create_stage(1.0)
        search_budget.target_energy = max(budget.target_energy, self._lower_bound)
        states = portfolio.race_searches(factories, self._score_state, search_budget, warm_start)
        return self._variable_map.expand_states(states).astype(self._dtype)

    def _score_state(self, state: np.ndarray) -> portfolio.Score:
        evaluation = self._program.evaluate_states(self._variable_map.expand_states(state[None]))
        return portfolio.Score(float(evaluation.violations[0]), float(evaluation.objectives[0]))

    def _enumerate_states(self, budget: Budget) -> np.ndarray:
        """Return the best states. Only the deadline or a stop request ends this early."""
        lower = self._reduced.lower
        radices = (self._reduced.upper - lower + 1).astype(np.int64)
        strides = np.cumprod(radices) // radices
        state_count = int(radices.prod())
        block_size = max(1, COSTS.block_value_count // max(1, self._program.term_count))
        best_states = np.empty((0, self._program.variable_count))
        for start in range(0, state_count, block_size):
            if start and budget.is_expired:
                break
            indices = np.arange(start, min(start + block_size, state_count))
            block = self._variable_map.expand_states(lower + indices[:, None] // strides % radices)
            states = np.concatenate([best_states, block])
            evaluation = self._program.evaluate_states(states)
            best_states = states[_rank_states(evaluation)]
            budget.report_energy(evaluation.energies.min())
        else:
            self._lower_bound = float(evaluation.energies.min())
        budget.record_cost(self._enumeration_cost)
        return best_states.astype(self._dtype)


def _rank_states(evaluation: Evaluation) -> np.ndarray:
    """Return the indices of the best states, by violation and then by objective."""
    violations = evaluation.violations
    count = min(MAX_SOLUTION_STATES, len(violations))
    indices = np.flatnonzero(violations <= np.partition(violations, count - 1)[count - 1])
    return indices[np.lexsort((evaluation.objectives[indices], violations[indices]))[:count]]


def _compute_termwise_bound(program: IntegerProgram) -> float:
    """Return the sum of the minima of the objective's terms, if it can be computed exactly."""
    if program.quadratic.nnz and not ((program.lower >= 0) & (program.upper <= 1)).all():
        return -math.inf
    linear_minima = np.minimum(program.linear * program.lower, program.linear * program.upper)
    minima = np.concatenate(
        [[program.offset], linear_minima, program.quadratic.data[program.quadratic.data < 0]]
    )
    # Rounding errors in a sum of large terms could make the bound too high.
    is_exact = np.abs(minima).sum() < 2**40
    return float(minima.sum()) if is_exact else -math.inf
