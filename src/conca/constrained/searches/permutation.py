"""The searches for programs whose constraints make the variables a permutation matrix."""

from typing import NamedTuple

import numpy as np

from conca.constrained.program import IntegerProgram
from conca.constrained.searches.base import AcceptanceRange, AnnealingSearch, LocalSearch
from conca.constrained.searches.layout import (
    ObjectiveScale,
    create_grouped_objective,
    label_variables,
    select_disjoint_rows,
)
from conca.kernels.constrained.common import Objective
from conca.kernels.constrained.permutation import PermutationState, anneal_swaps, search_swaps

_MAX_CELLS_PER_VARIABLE = 8  # a sparser grid is left to the general search
_FORBIDDEN_COST_FACTOR = 4  # the cost of a cell without a variable, in units of the largest field
_PERTURBED_FRACTIONS = (0.3, 1.0)  # of the best state's rows, which a new tabu run shuffles


class Grid(NamedTuple):
    """Variable i is cell (`rows[i]`, `columns[i]`) of a permutation matrix of order `size`.

    Rows from `row_count` on have no variables: they absorb the columns that stay unassigned.
    """

    size: int
    row_count: int
    rows: np.ndarray
    columns: np.ndarray
    #: The mask of the program's constraints that are neither a row nor a column.
    is_side_constraint: np.ndarray

    def transpose(self) -> Grid:
        return self._replace(rows=self.columns, columns=self.rows)

    def encode_permutation(self, columns: np.ndarray) -> np.ndarray:
        """Return the state in which row r has the column `columns[r]`."""
        return columns[self.rows] == self.columns

    def decode_permutation(self, state: np.ndarray) -> np.ndarray:
        """Return a column for each row, which keeps the assignments of `state` that can be kept."""
        ones = np.flatnonzero(state)
        ones = ones[np.unique(self.columns[ones], return_index=True)[1]]
        columns = np.full(self.size, -1)
        columns[self.rows[ones]] = self.columns[ones]
        columns[columns < 0] = np.setdiff1d(np.arange(self.size), columns)
        return columns


def find_grid(program: IntegerProgram) -> Grid | None:
    """Return the grid if each variable is in a one-hot row, and in a column with at most one 1."""
    constraints = program.constraints
    is_unit = constraints.is_cardinality & (constraints.upper == 1) & (constraints.lower <= 1)
    is_one_hot = is_unit & (constraints.lower == 1)
    if not (program.is_binary and is_one_hot.any()):
        return None
    # A complete row meets every column, so taking it first keeps the two families apart.
    row_constraints = select_disjoint_rows(constraints, is_one_hot, is_largest_first=True)
    rows = label_variables(constraints, row_constraints)
    is_side_constraint = np.ones(constraints.count, bool)
    is_side_constraint[row_constraints] = False
    if (rows < 0).any():
        return None
    is_column = is_unit & is_side_constraint
    column_constraints = select_disjoint_rows(constraints, is_column, is_largest_first=True)
    columns = label_variables(constraints, column_constraints)
    is_side_constraint[column_constraints] = False
    size = len(column_constraints)
    row_count = len(row_constraints)
    has_optional_columns = size > row_count and not is_one_hot[column_constraints].any()
    is_compact = 1 < size**2 <= _MAX_CELLS_PER_VARIABLE * program.variable_count
    if not (is_compact and (size == row_count or has_optional_columns)):
        return None
    if (columns < 0).any() or np.bincount(rows * size + columns).max() > 1:
        return None
    return Grid(size, row_count, rows, columns, is_side_constraint)


class PermutationLayout(NamedTuple):
    grid: Grid
    objective: Objective
    max_temperature: float


def create_permutation_layout(
    program: IntegerProgram, grid: Grid, scale: ObjectiveScale
) -> PermutationLayout:
    linear = np.zeros(grid.size**2)
    linear[: grid.row_count * grid.size] = _FORBIDDEN_COST_FACTOR * grid.size * scale.maximum
    cells = grid.rows * grid.size + grid.columns
    objective = create_grouped_objective(program, cells, linear, (grid.rows, grid.columns))
    return PermutationLayout(grid, objective, scale.typical)


class _PermutationSearch(LocalSearch):
    """The state that both searches share."""

    def initialize_state(self, layout: PermutationLayout) -> None:
        size = layout.grid.size
        self.layout = layout
        columns = self.rng.permutation(size).astype(np.uint32)
        self.state = PermutationState(
            columns=columns,
            best_columns=columns.copy(),
            fields=np.empty(size * size),
            row_fields=np.empty(size),
            pair_terms=np.empty((size, size)),
            tabu_steps=np.zeros(size * size),
            status=self.status,
            seed=self.seed,
        )

    def get_best_state(self) -> np.ndarray:
        return self.layout.grid.encode_permutation(self.state.best_columns)

    def load_state(self, state: np.ndarray) -> None:
        self.state.columns[:] = self.layout.grid.decode_permutation(state)


def _estimate_sweep_work(layout: PermutationLayout) -> float:
    size = layout.grid.size
    return 10 * size**2 + len(layout.objective.couplings.values) / size / 2


class SwapAnnealing(_PermutationSearch, AnnealingSearch):
    acceptance_range = AcceptanceRange(hot=0.04, cold=1e-3)

    def __init__(self, layout: PermutationLayout, rng: np.random.Generator) -> None:
        super().__init__(rng, _estimate_sweep_work(layout), layout.max_temperature)
        self.initialize_state(layout)

    def start_run(self) -> None:
        # Reheating alone does not leave a deep basin.
        self.rng.shuffle(self.state.columns)

    def run_kernel(self, temperature: float, work_limit: float, is_stale: bool) -> float:
        return anneal_swaps(self.layout.objective, self.state, temperature, work_limit, is_stale)


class SwapTabuSearch(_PermutationSearch):
    def __init__(self, layout: PermutationLayout, rng: np.random.Generator) -> None:
        super().__init__(rng, _estimate_sweep_work(layout))
        self.initialize_state(layout)

    def start_run(self) -> None:
        columns = self.state.columns
        fraction = self.rng.choice(_PERTURBED_FRACTIONS)
        rows = np.flatnonzero(self.rng.random(len(columns)) < fraction)
        columns[:] = self.state.best_columns
        columns[rows] = self.rng.permutation(columns[rows])

    def run_kernel(self, temperature: float, work_limit: float, is_stale: bool) -> float:
        search_swaps(self.layout.objective, self.state, work_limit, is_stale)
        return 0.0
