"""The search for programs whose variables form one-hot groups, with only conflicts between them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from conca.constrained.program import Constraints, IntegerProgram
from conca.constrained.searches.base import LocalSearch
from conca.constrained.searches.layout import (
    ObjectiveScale,
    create_grouped_objective,
    label_variables,
    select_disjoint_rows,
)
from conca.kernels.constrained.one_hot import OneHotModel, OneHotState, search_groups


@dataclass(frozen=True)
class OneHotConfig:
    """Chosen on the tuning instances of benchmarks/constrained.py."""

    #: Each run draws the tenure per improvable group from this range.
    tenure_factor_range: tuple[float, float] = (0.2, 1.0)
    #: The fraction of the groups that a new run reassigns at random.
    perturbed_fraction: float = 0.05
    #: At-most-one constraints become pairs only up to this many pairs per coefficient.
    max_pair_ratio: int = 20


ONE_HOT = OneHotConfig()


class OneHotLayout(NamedTuple):
    model: OneHotModel
    #: The program's variable for each variable of `model`.
    variables: np.ndarray


def create_one_hot_layout(program: IntegerProgram, scale: ObjectiveScale) -> OneHotLayout | None:
    """Return the layout in which conflicts are prohibitive couplings, or None if none exists."""
    constraints = program.constraints
    is_one_hot = constraints.is_cardinality & (constraints.lower == 1) & (constraints.upper == 1)
    if not program.is_binary or not is_one_hot.any():
        return None
    group_rows = select_disjoint_rows(constraints, is_one_hot)
    groups = label_variables(constraints, group_rows)
    if (groups < 0).any():
        return None
    is_other = np.ones(constraints.count, bool)
    is_other[group_rows] = False
    conflicts = _find_conflicts(constraints.select_rows(is_other))
    if conflicts is None:
        return None
    if conflicts.nnz:
        program = replace(program, quadratic=program.quadratic + 2 * scale.maximum * conflicts)

    variables = np.argsort(groups, kind="stable")
    objective = create_grouped_objective(program, variables.argsort(), program.linear, (groups,))
    group_starts = np.searchsorted(groups[variables], np.arange(len(group_rows) + 1))
    indptr, indices, values = objective.couplings
    min_fields = objective.linear + np.bincount(indices, np.minimum(values, 0), len(indptr) - 1)
    min_fields = np.minimum.reduceat(min_fields, group_starts[:-1])
    model = OneHotModel(objective, group_starts.astype(np.uint32), min_fields)
    return OneHotLayout(model, variables)


def _find_conflicts(constraints: Constraints) -> sparse.csr_array | None:
    """Return the pairs that may not both be 1, or None if a constraint requires anything else."""
    matrix = constraints.matrix
    rows, firsts, seconds, values = constraints.products
    row_sizes = np.diff(matrix.indptr)
    is_at_most_one = constraints.is_cardinality & (constraints.upper == 1)
    is_zero_product = constraints.is_hard & (row_sizes == 0) & (constraints.upper == 0)
    is_zero_product[rows[values < 0]] = False
    if not ((is_at_most_one | is_zero_product) & (constraints.lower <= 0)).all():
        return None
    if np.square(row_sizes, dtype=float).sum() > ONE_HOT.max_pair_ratio * matrix.nnz:
        return None
    pairs = sparse.csr_array((np.ones(len(rows)), (firsts, seconds)), (matrix.shape[1],) * 2)
    return pairs + sparse.triu(matrix.T @ matrix, 1, "csr") if matrix.nnz else pairs


class OneHotSearch(LocalSearch):
    def __init__(self, layout: OneHotLayout, rng: np.random.Generator) -> None:
        variable_count = len(layout.variables)
        group_count = len(layout.model.min_fields)
        coupling_count = len(layout.model.objective.couplings.values)
        super().__init__(rng, 10 * variable_count + coupling_count * group_count / variable_count)
        self._layout = layout
        self._tenure_factor = 0.0
        choices = self._draw_choices()
        self._state = OneHotState(
            choices=choices,
            best_choices=choices.copy(),
            fields=np.empty(variable_count),
            tabu_steps=np.zeros(variable_count),
            status=self.status,
            seed=self.seed,
        )

    def get_best_state(self) -> np.ndarray:
        state = np.zeros(len(self._layout.variables))
        state[self._layout.variables[self._state.best_choices]] = 1
        return state

    def load_state(self, state: np.ndarray) -> None:
        ones = np.flatnonzero(state[self._layout.variables])
        groups = np.searchsorted(self._layout.model.group_starts, ones, side="right") - 1
        self._state.choices[groups] = ones

    def start_run(self) -> None:
        self._tenure_factor = self.rng.uniform(*ONE_HOT.tenure_factor_range)
        is_perturbed = self.rng.random(len(self._state.choices)) < ONE_HOT.perturbed_fraction
        np.copyto(self._state.choices, self._draw_choices(), where=is_perturbed)

    def run_kernel(self, temperature: float, work_limit: float, is_stale: bool) -> float:
        search_groups(self._layout.model, self._state, self._tenure_factor, work_limit, is_stale)
        return 0.0

    def _draw_choices(self) -> np.ndarray:
        starts = self._layout.model.group_starts
        return self.rng.integers(starts[:-1], starts[1:], dtype=np.uint32)
