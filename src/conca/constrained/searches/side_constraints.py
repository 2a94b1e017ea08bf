"""The search for sequences with forbidden positions or further constraints."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from conca.constrained.program import Constraints, IntegerProgram
from conca.constrained.searches.layout import compute_row_scales, convert_rows
from conca.constrained.searches.permutation import Grid
from conca.constrained.searches.sequence import (
    SequenceLayout,
    SequenceSearch,
    create_sequence_layout,
)
from conca.kernels.constrained.common import SparseRows
from conca.kernels.constrained.side_constraints import (
    SideModel,
    SideState,
    anneal_constrained_sequence,
)


@dataclass(frozen=True)
class SideConfig:
    """Heuristics, adapted from `ChainConfig` and checked on random tours of 40 cities."""

    weight_growth: float = 1.1
    weight_decay: float = 0.98
    #: Weights times coefficients, relative to the range of the sequence's costs.
    min_weight: float = 1e-4
    max_weight: float = 1e6


SIDE = SideConfig()


class SideLayout(NamedTuple):
    sequence: SequenceLayout
    model: SideModel


def create_side_layout(program: IntegerProgram, grid: Grid) -> SideLayout | None:
    """Return the layout if the objective is that of a sequence on `grid`."""
    layout = create_sequence_layout(program, grid)
    if layout is None:
        return None
    constraints = program.constraints.select_rows(grid.is_side_constraint)
    cells = layout.grid.rows * grid.size + layout.grid.columns
    cell_count = grid.size**2
    # A last constraint requires that no cell without a variable is set.
    is_forbidden = np.bincount(cells, minlength=cell_count) == 0
    matrix = constraints.matrix
    cell_matrix = sparse.csr_array(
        (matrix.data, cells[matrix.indices], matrix.indptr), (constraints.count, cell_count)
    )
    columns = sparse.vstack([cell_matrix, sparse.csr_array(is_forbidden[None].astype(float))])
    products, product_rows = _group_products(constraints, cells, cell_count)

    is_hard = np.append(constraints.is_hard, True)
    soft_weights = np.append(constraints.weights, np.inf)
    unit_weights = layout.cost_range / np.append(compute_row_scales(constraints), 1)
    model = SideModel(
        columns=convert_rows(columns.tocsc()),
        products=products,
        product_rows=product_rows,
        row_lower=np.append(constraints.lower, 0),
        row_upper=np.append(constraints.upper, 0),
        is_hard=is_hard,
        is_squared=np.append(constraints.is_squared, False),
        min_weights=np.where(is_hard, SIDE.min_weight * unit_weights, soft_weights),
        max_weights=np.where(is_hard, SIDE.max_weight * unit_weights, soft_weights),
        weight_growth=SIDE.weight_growth,
        weight_decay=SIDE.weight_decay,
        is_cycle=layout.is_cycle,
    )
    return SideLayout(layout, model)


def _group_products(
    constraints: Constraints, cells: np.ndarray, cell_count: int
) -> tuple[SparseRows, np.ndarray]:
    """Return the `products` and `product_rows` of a `SideModel`."""
    rows, firsts, seconds, values = constraints.products
    order = np.lexsort((cells[seconds], cells[firsts]))
    indptr = np.searchsorted(cells[firsts][order], np.arange(cell_count + 1))
    other_cells = cells[seconds][order].astype(np.uint32)
    products = SparseRows(indptr.astype(np.uint32), other_cells, values[order])
    return products, rows[order].astype(np.uint32)


class ConstrainedSequenceSearch(SequenceSearch):
    def __init__(self, layout: SideLayout, rng: np.random.Generator) -> None:
        super().__init__(layout.sequence, rng)
        model = layout.model
        size = layout.sequence.grid.size
        self._side_model = model
        self._side_state = SideState(
            accepted_items=self._state.items.copy(),
            rotation=np.zeros(1, np.int64),
            cells=np.empty(size, np.uint32),
            best_cells=np.arange(size, dtype=np.uint32) * np.uint32(size + 1),
            is_set=np.zeros(size**2, bool),
            activities=np.empty(len(model.is_hard)),
            weights=np.minimum(model.min_weights / SIDE.min_weight, model.max_weights),
        )

    def get_best_state(self) -> np.ndarray:
        grid = self._layout.grid
        return grid.encode_permutation(self._side_state.best_cells % grid.size)

    def load_state(self, state: np.ndarray) -> None:
        super().load_state(state)
        if self._layout.is_cycle:
            items = self._layout.grid.decode_permutation(state)
            self._side_state.rotation[0] = -items.argmin() % len(items)

    def start_run(self) -> None:
        # Reheating alone does not cross the barriers between separate feasible regions.
        self.rng.shuffle(self._state.items[1:-1])

    def run_kernel(self, temperature: float, work_limit: float, is_stale: bool) -> float:
        return anneal_constrained_sequence(
            self._layout.model,
            self._state,
            self._side_model,
            self._side_state,
            temperature,
            work_limit,
        )
