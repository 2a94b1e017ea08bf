"""The choice of searches by a program's structure, and the race among them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from conca.constrained.program import IntegerProgram
from conca.constrained.searches import dense_rows, permutation, weighting
from conca.constrained.searches.base import LocalSearch, Record
from conca.constrained.searches.ejection_chain import ChainSearch, create_chain_model
from conca.constrained.searches.layout import create_objective, estimate_objective_scale
from conca.constrained.searches.one_hot import OneHotSearch, create_one_hot_layout
from conca.constrained.searches.sequence import SequenceSearch, create_sequence_layout
from conca.constrained.searches.side_constraints import (
    ConstrainedSequenceSearch,
    create_side_layout,
)
from conca.kernels.jit import compile_group
from conca.runtime.budget import Budget


class SearchFactory(Protocol):
    """A `partial` of a `LocalSearch` class that binds its layout."""

    @property
    def func(self) -> Callable[..., LocalSearch]:
        """The class."""

    def __call__(self, rng: np.random.Generator) -> LocalSearch:
        """Return a new search that draws from `rng`."""


@dataclass(frozen=True)
class RaceConfig:
    """Heuristic shares of a restart's budget."""

    #: All searches split this fraction, and the best of them split the rest.
    trial_fraction: float = 0.3
    #: A search's best state is evaluated exactly at most this often, in sweeps of that search.
    evaluation_period: int = 100


RACE = RaceConfig()


class Score(NamedTuple):
    """The exact evaluation of a state. A lower score is better."""

    violation: float
    objective: float


def select_searches(program: IntegerProgram) -> list[SearchFactory]:
    """Return the searches that suit a presolved program, the most specific first."""
    grid = permutation.find_grid(program)
    is_permutation = grid is not None and not grid.is_side_constraint.any()
    factories: list[SearchFactory] = []
    if grid is not None and is_permutation and program.variable_count == grid.size**2:
        if sequence_layout := create_sequence_layout(program, grid):
            return [partial(SequenceSearch, sequence_layout)]
    elif grid is not None and (side_layout := create_side_layout(program, grid)):
        factories.append(partial(ConstrainedSequenceSearch, side_layout))
    scale = estimate_objective_scale(program)
    if grid is not None and is_permutation:
        layout = permutation.create_permutation_layout(program, grid, scale)
        return [
            *factories,
            partial(permutation.SwapAnnealing, layout),
            partial(permutation.SwapTabuSearch, layout),
        ]

    objective = create_objective(program.linear, program.quadratic, program.is_binary)
    if one_hot_layout := create_one_hot_layout(program, scale):
        factories.append(partial(OneHotSearch, one_hot_layout))
    elif dense_rows.has_dense_rows(program):
        dense_model = dense_rows.create_dense_model(program, objective, scale)
        factories.append(partial(dense_rows.DenseSearch, dense_model, scale))
    elif weighting.is_binary_linear(program):
        weighting_model = weighting.create_weighting_model(program)
        factories.append(partial(weighting.WeightingSearch, weighting_model))
    return [*factories, partial(ChainSearch, create_chain_model(program, objective, scale), scale)]


class _Entrant:
    """One search of a race, with the best of its states that were evaluated exactly."""

    def __init__(self, search: LocalSearch, score_state: Callable[[np.ndarray], Score]) -> None:
        self.state = search.get_best_state().astype(np.float64)
        self.score = Score(math.inf, math.inf)
        self._search = search
        self._score_state = score_state
        self._scored_record: Record | None = None

    def run_search(self, budget: Budget, warm_start: np.ndarray | None) -> bool:
        """Search until `budget` is used. Return whether its target energy was reached earlier."""
        period = RACE.evaluation_period * self._search.sweep_cost
        next_evaluation_cost = period
        for _ in self._search.iterate_slices(budget, warm_start):
            if budget.spent_cost >= next_evaluation_cost:
                next_evaluation_cost = budget.spent_cost + period
                if self._evaluate_record(budget):
                    return True
        return self._evaluate_record(budget)

    def _evaluate_record(self, budget: Budget) -> bool:
        if self._search.record == self._scored_record:
            return False
        self._scored_record = self._search.record
        state = self._search.get_best_state().astype(np.float64)
        score = self._score_state(state)
        if score < self.score:
            self.score = score
            self.state = state
        if score.violation > 0:
            return False
        budget.report_energy(score.objective)
        return score.objective <= budget.target_energy


def race_searches(
    factories: list[SearchFactory],
    score_state: Callable[[np.ndarray], Score],
    budget: Budget,
    warm_start: np.ndarray | None = None,
) -> np.ndarray:
    """Try each search, give the rest of `budget` to the best, and return one state per search."""
    # The race may end before a search's turn, which would leave its kernel to a later run.
    for create_search in factories:
        compile_group(
            "constrained", create_search.func.__name__, partial(_run_slice, create_search)
        )
    entrants: list[_Entrant] = []
    is_finished = False
    trial_budget = budget.create_stage(RACE.trial_fraction if len(factories) > 1 else 1.0)
    for index, create_search in enumerate(factories):
        entrants.append(_Entrant(create_search(budget.rng), score_state))
        stage_budget = trial_budget.create_stage(1 / (len(factories) - index))
        is_finished = entrants[-1].run_search(stage_budget, warm_start) or budget.is_expired
        if is_finished:
            break
    if len(entrants) > 1 and not is_finished:
        best_score = min(entrant.score for entrant in entrants)
        winners = [entrant for entrant in entrants if entrant.score == best_score]
        for index, entrant in enumerate(winners):
            if entrant.run_search(budget.create_stage(1 / (len(winners) - index)), warm_start):
                break
    return np.array([entrant.state for entrant in entrants])


def _run_slice(create_search: SearchFactory) -> None:
    """Make one short kernel call of a new search, on a random stream of its own."""
    rng = np.random.default_rng(0)
    next(create_search(rng).iterate_slices(Budget(rng, cost_limit=1e-6), warm_start=None))
