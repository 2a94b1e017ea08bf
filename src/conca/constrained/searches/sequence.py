"""The search for permutations whose rows interact only along a path or a cycle, all alike."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from conca.constrained.program import IntegerProgram
from conca.constrained.searches.base import AcceptanceRange, AnnealingSearch
from conca.constrained.searches.permutation import Grid
from conca.kernels.constrained.sequence import SequenceModel, SequenceState, anneal_sequence

_MIN_SIZE = 5
_NEIGHBOR_COUNT = 10
_RELATIVE_TOLERANCE = 1e-9  # coefficients within this of each other count as equal


class SequenceLayout(NamedTuple):
    model: SequenceModel
    #: Its rows are the positions, in order, and its columns are the items.
    grid: Grid
    #: If not, item 0 of `model` is an extra item that stands for both ends of the path.
    is_cycle: bool

    @property
    def cost_range(self) -> float:
        """The largest difference between two costs of `model`, or 1 if all are equal."""
        return float(np.ptp(self.model.costs)) or 1.0


def create_sequence_layout(program: IntegerProgram, grid: Grid) -> SequenceLayout | None:
    """Return the layout if the grid's rows or columns are positions in a sequence."""
    is_square = grid.size >= _MIN_SIZE and grid.row_count == grid.size
    if not (is_square and grid.size <= program.quadratic.nnz <= 2 * grid.size**3):
        return None
    terms = program.quadratic.tocoo()
    linear = program.linear + program.quadratic.diagonal()
    return _match_sequence(terms, linear, grid) or _match_sequence(terms, linear, grid.transpose())


def _match_sequence(
    terms: sparse.coo_array, linear: np.ndarray, grid: Grid
) -> SequenceLayout | None:
    size = grid.size
    rows = grid.rows.astype(np.int32)
    columns = grid.columns.astype(np.int32)
    first_rows = rows[terms.row]
    second_rows = rows[terms.col]
    first_items = columns[terms.row]
    second_items = columns[terms.col]
    # Products within a row or a column are zero in every permutation.
    is_kept = (first_rows != second_rows) & (first_items != second_items) & (terms.data != 0)
    row_pairs = (first_rows * size + second_rows)[is_kept]
    is_adjacent = np.bincount(row_pairs, minlength=size**2).reshape(size, size) > 0
    is_adjacent |= is_adjacent.T
    order = _find_chain_order(is_adjacent)
    if order is None:
        return None
    positions = order.argsort()
    is_cycle = bool(is_adjacent[order[0], order[-1]])

    is_forward = ((positions - positions[:, None]) % size == 1).ravel()[row_pairs]
    forward_pairs = (first_items * size + second_items)[is_kept]
    backward_pairs = (second_items * size + first_items)[is_kept]
    item_pairs = np.where(is_forward, forward_pairs, backward_pairs)
    values = terms.data[is_kept]
    grid = grid._replace(rows=positions[grid.rows])
    link_counts = _count_links(grid, is_cycle)
    costs = np.bincount(item_pairs, values, size**2) / np.maximum(link_counts.ravel(), 1)
    if (np.abs(costs[item_pairs] - values) > _RELATIVE_TOLERANCE * np.abs(values)).any():
        return None

    position_costs = _create_position_costs(grid, linear, is_cycle)
    model = _create_model(costs.reshape(size, size), position_costs, is_cycle)
    return None if model is None else SequenceLayout(model, grid, is_cycle)


def _count_links(grid: Grid, is_cycle: bool) -> np.ndarray:
    """Return, for two items, the number of positions at which the second can follow the first."""
    has_variable = np.zeros((grid.size, grid.size))
    has_variable[grid.rows, grid.columns] = 1
    if is_cycle:
        return has_variable.T @ np.roll(has_variable, -1, axis=0)
    return has_variable[:-1].T @ has_variable[1:]


def _create_position_costs(grid: Grid, linear: np.ndarray, is_cycle: bool) -> np.ndarray:
    """Return `linear` as a matrix. A cell without a variable has its item's cost elsewhere."""
    is_inner = is_cycle | ((grid.rows > 0) & (grid.rows < grid.size - 1))
    item_costs = np.zeros(grid.size)
    item_costs[grid.columns[is_inner]] = linear[is_inner]
    position_costs = np.tile(item_costs, (grid.size, 1))
    position_costs[grid.rows, grid.columns] = linear
    return position_costs


def _find_chain_order(is_adjacent: np.ndarray) -> np.ndarray | None:
    """Return the nodes in order if the graph is one path or one cycle."""
    degrees = is_adjacent.sum(axis=1)
    if degrees.max() > 2:
        return None
    is_unvisited = np.ones(len(degrees), bool)
    order = [int(degrees.argmin())]
    for _ in range(len(degrees) - 1):
        is_unvisited[order[-1]] = False
        successors = np.flatnonzero(is_adjacent[order[-1]] & is_unvisited)
        if not len(successors):
            return None
        order.append(int(successors[0]))
    return np.array(order)


def _create_model(
    costs: np.ndarray, position_costs: np.ndarray, is_cycle: bool
) -> SequenceModel | None:
    """Return None unless an item's cost depends on its position only at the ends of a path."""
    tolerance = _RELATIVE_TOLERANCE * np.abs(costs).max()
    is_symmetric = bool(np.abs(costs - costs.T).max() <= tolerance)
    excess_costs = position_costs - position_costs[1]
    excess_costs -= excess_costs.min(axis=1, keepdims=True)
    if (excess_costs if is_cycle else excess_costs[1:-1]).max() > tolerance:
        return None
    if not is_cycle:
        costs = np.pad(costs, (1, 0))
        costs[0, 1:] = excess_costs[0]
        costs[1:, 0] = excess_costs[-1]
    # Every item has one predecessor, so the part of a cost that all of them share is irrelevant.
    ranks = costs + np.diag(np.full(len(costs), np.inf))
    ranks -= ranks.min(axis=0)
    neighbors = ranks.argsort(axis=1, kind="stable")[:, : min(_NEIGHBOR_COUNT, len(costs) - 1)]
    return SequenceModel(costs, np.ascontiguousarray(neighbors, np.uint32), is_symmetric)


class SequenceSearch(AnnealingSearch):
    acceptance_range = AcceptanceRange(hot=0.03, cold=1e-3)

    def __init__(self, layout: SequenceLayout, rng: np.random.Generator) -> None:
        item_count = len(layout.model.costs)
        super().__init__(rng, 300 * item_count, layout.cost_range)
        self._layout = layout
        items = np.pad(1 + rng.permutation(item_count - 1), 1).astype(np.uint32)
        positions = np.empty(item_count, np.int64)
        self._state = SequenceState(items, items.copy(), positions, self.status, self.seed)

    def get_best_state(self) -> np.ndarray:
        items = self._state.best_items
        return self._layout.grid.encode_permutation(
            items[:-1] if self._layout.is_cycle else items[1:-1] - 1
        )

    def load_state(self, state: np.ndarray) -> None:
        items = self._layout.grid.decode_permutation(state)
        if self._layout.is_cycle:
            self._state.items[:-1] = np.roll(items, -items.argmin())
        else:
            self._state.items[1:-1] = items + 1

    def start_run(self) -> None:
        """Keep the state, which reheating perturbs."""

    def run_kernel(self, temperature: float, work_limit: float, is_stale: bool) -> float:
        return anneal_sequence(self._layout.model, self._state, temperature, work_limit)
