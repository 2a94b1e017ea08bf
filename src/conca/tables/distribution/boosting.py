"""Gradient boosted trees on the states of a row, stored as arrays.

One sequence of trees is boosted per split of the rows. All sequences stop at the round with the
least total validation loss, and the ensemble averages them.

References
----------
Friedman (2002). Stochastic gradient boosting. Computational Statistics & Data Analysis 38.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.kernels.tables.trees import (
    CHANNEL_LANES,
    MAX_SLOT,
    TILE_ROW_COUNT,
    TreeBuffers,
    TreeData,
    accumulate_tree_outputs,
    grow_tree,
)
from conca.runtime.executor import Task
from conca.tables.distribution.coordinates import Coordinates
from conca.tables.distribution.sample_design import RowSplit
from conca.utils.numerics import softmax


@dataclass(frozen=True)
class BoostingConfig:
    """The values were chosen on the development tables of `benchmarks/tables.py`."""

    min_leaf_size: float = 5.0
    #: The fractions of the rows and columns on which each tree grows, and the least column count.
    row_fraction: float = 0.7
    column_fraction: float = 0.7
    min_column_count: int = 8
    max_tree_row_count: int = 16_384
    #: Boosting stops after `early_stopping_round_count` rounds without a relative improvement of
    #: `min_improvement`, at `max_round_count`, or after `max_cost` additions in histograms.
    early_stopping_round_count: int = 10
    min_improvement: float = 1e-3
    max_round_count: int = 80
    max_cost: float = 2e9


BOOSTING = BoostingConfig()


@dataclass(frozen=True)
class TreeConfig:
    """The size and the regularization of the trees of one sequence."""

    learning_rate: float
    l2_penalty: float
    #: The depth is the greatest at which a leaf has this many rows on average, within bounds.
    rows_per_leaf: int
    min_depth: int = 4
    max_depth: int = 6

    def choose_depth(self, row_count: int) -> int:
        depth = int(math.log2(1 + row_count / self.rows_per_leaf))
        return min(max(depth, self.min_depth), self.max_depth)


class LossTerms(NamedTuple):
    """Each row's loss, and its derivatives by the outputs, of shape (row_count, output_count)."""

    losses: np.ndarray
    gradients: np.ndarray
    hessians: np.ndarray


#: Maps the outputs and the responses of some rows to their loss.
type LossFunction = Callable[[np.ndarray, np.ndarray], LossTerms]


def compute_squared_loss(outputs: np.ndarray, responses: np.ndarray) -> LossTerms:
    residuals = outputs - responses[:, None]
    return LossTerms(residuals[:, 0] ** 2, residuals, np.ones_like(residuals))


def compute_softmax_loss(outputs: np.ndarray, states: np.ndarray) -> LossTerms:
    """Compute the log loss of `states` for the logits `expand_logits(outputs)`."""
    probabilities = softmax(expand_logits(outputs))
    true_cells = (np.arange(len(states)), states)
    losses = -np.log(probabilities[true_cells] + np.finfo(float).tiny)
    hessians = probabilities * (1 - probabilities)
    probabilities[true_cells] -= 1
    output_count = outputs.shape[1]
    return LossTerms(losses, probabilities[:, -output_count:], hessians[:, -output_count:])


def expand_logits(outputs: np.ndarray) -> np.ndarray:
    """Return a logit per state in column-major order. A single output is the second of two."""
    if outputs.shape[1] > 1:
        return np.asfortranarray(outputs)
    return np.vstack([np.zeros(len(outputs)), outputs[:, 0]]).T


def to_slots(coordinates: Coordinates, points: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Convert rows to the input of the trees: 0 for a cell without a value, and else from 1.

    A slot is a state, or for a number one of the intervals between its `fine_edges`.
    """
    slots = codes + 1
    for index, axis in coordinates.number_axes.items():
        slots[:, index] = 1 + axis.fine_edges.searchsorted(points[:, coordinates.offsets[index]])
    return np.ascontiguousarray(np.where(coordinates.has_values(codes), slots, 0), np.int16)


def _split_into_tiles(slots: np.ndarray) -> np.ndarray:
    """Rearrange `slots` to the shape (tile_count, column_count, TILE_ROW_COUNT), padded with 0."""
    row_count, column_count = slots.shape
    tile_count = math.ceil(row_count / TILE_ROW_COUNT)
    padded_slots = np.zeros((tile_count * TILE_ROW_COUNT, column_count), np.int16)
    padded_slots[:row_count] = slots
    return padded_slots.reshape(tile_count, TILE_ROW_COUNT, column_count).mT.copy()


@dataclass(frozen=True)
class TreeEnsemble:
    """Trees whose outputs are summed. `kernels.tables.trees` documents the layout."""

    #: Shape (tree_count, leaf_count - 1, 3), int16.
    splits: np.ndarray
    #: Shape (tree_count, leaf_count, output_count), float32.
    leaves: np.ndarray

    def check_arrays(self, column_count: int, output_count: int) -> None:
        """Raise a ValueError if the kernel, which checks no bounds, cannot evaluate the trees."""
        tree_count, leaf_count, *output_shape = self.leaves.shape
        is_complete = leaf_count.bit_count() == 1 and output_shape == [output_count]
        if not is_complete or self.splits.shape != (tree_count, leaf_count - 1, 3):
            raise ValueError(
                f"the trees' splits and leaves have the shapes {self.splits.shape} and "
                f"{self.leaves.shape}, expected complete binary trees with {output_count} outputs"
            )
        split_columns = self.splits[:, :, 0]
        if np.any((split_columns < 0) | (split_columns >= column_count)):
            raise ValueError(f"a tree splits on a column index outside 0 to {column_count - 1}")

    def extend_depth(self, leaf_count: int) -> TreeEnsemble:
        """Return equivalent trees with `leaf_count` leaves, whose new splits separate nothing."""
        tree_count, old_leaf_count, output_count = self.leaves.shape
        splits = np.tile(np.array([0, 0, MAX_SLOT], np.int16), (tree_count, leaf_count - 1, 1))
        splits[:, : old_leaf_count - 1] = self.splits
        leaves = np.zeros((tree_count, leaf_count, output_count), np.float32)
        leaves[:, :: leaf_count // old_leaf_count] = self.leaves
        return TreeEnsemble(splits, leaves)

    def compute_outputs(self, slots: np.ndarray) -> np.ndarray:
        """Compute the outputs of each row of `slots`, of shape (row_count, output_count)."""
        outputs = np.zeros((len(slots), self.leaves.shape[2]))
        self.add_outputs(_split_into_tiles(slots), outputs)
        return outputs

    def add_outputs(self, slot_tiles: np.ndarray, outputs: np.ndarray) -> None:
        """Add the outputs of the rows in `slot_tiles`, from `_split_into_tiles`, to `outputs`."""
        leaf_indices = np.empty(TILE_ROW_COUNT, np.uint16)
        accumulate_tree_outputs(slot_tiles, self.splits, self.leaves, leaf_indices, outputs)


class BoostingProblem(NamedTuple):
    """The training rows of the trees."""

    #: Whether the slots of each column are ordered.
    is_ordered: np.ndarray
    #: The columns on which trees may split.
    input_indices: np.ndarray
    slots: np.ndarray
    responses: np.ndarray
    weights: np.ndarray
    compute_loss: LossFunction


class BoostingResult(NamedTuple):
    #: The trees of each split.
    members: list[TreeEnsemble]
    #: The total gain of the splits on each column.
    column_gains: np.ndarray
    #: The outputs of each member in its validation rows, concatenated.
    validation_outputs: np.ndarray


class _Booster:
    """The sequence of trees of one split, and its current outputs in all rows."""

    def __init__(
        self,
        problem: BoostingProblem,
        slot_tiles: np.ndarray,
        config: TreeConfig,
        split: RowSplit,
        outputs: np.ndarray,
    ) -> None:
        self._problem = problem
        self._slot_tiles = slot_tiles
        self._learning_rate = config.learning_rate
        self._split = split
        self._outputs = outputs.copy()
        slot_counts = (1 + problem.slots.max(axis=0)).tolist()
        self._data = TreeData(
            slots=problem.slots,
            slot_offsets=np.cumsum([0, *slot_counts]),
            is_ordered=problem.is_ordered,
            output_count=outputs.shape[1],
            l2_penalty=config.l2_penalty,
            min_leaf_size=BOOSTING.min_leaf_size,
        )
        depth = config.choose_depth(len(outputs))
        leaf_count = 2**depth
        row_count = math.ceil(BOOSTING.row_fraction * len(split.training_rows))
        self._row_count = min(row_count, BOOSTING.max_tree_row_count)
        input_count = len(problem.input_indices)
        column_count = math.ceil(BOOSTING.column_fraction * input_count)
        self._column_count = min(input_count, max(column_count, BOOSTING.min_column_count))
        output_count = outputs.shape[1]
        channel_count = CHANNEL_LANES * math.ceil((2 * output_count + 1) / CHANNEL_LANES)
        self._buffers = TreeBuffers(
            row_nodes=np.zeros(self._row_count, np.int64),
            histograms=np.zeros((leaf_count // 2, sum(slot_counts), channel_count)),
            node_sums=np.zeros((leaf_count, channel_count)),
            interval_sums=np.zeros(channel_count),
        )
        self._derivatives = np.ones((self._row_count, channel_count))
        self.splits = np.zeros((BOOSTING.max_round_count, leaf_count - 1, 3), np.int16)
        self.leaves = np.zeros((BOOSTING.max_round_count, leaf_count, output_count), np.float32)
        self.column_gains = np.zeros((BOOSTING.max_round_count, len(slot_counts)))
        cell_count = depth * self._row_count * self._column_count + leaf_count * sum(slot_counts)
        #: The number of additions that one tree takes.
        self.tree_cost = channel_count * cell_count

    def add_tree(self, round_index: int, rng: np.random.Generator) -> None:
        problem = self._problem
        rows = rng.choice(self._split.training_rows, self._row_count, replace=False, shuffle=False)
        columns = rng.permutation(problem.input_indices)[: self._column_count]
        _, gradients, hessians = problem.compute_loss(
            self._outputs.take(rows, axis=0), problem.responses[rows]
        )
        derivatives = np.hstack([gradients, hessians]) * problem.weights[rows, None]
        self._derivatives[:, : derivatives.shape[1]] = derivatives
        tree = slice(round_index, round_index + 1)
        grow_tree(
            self._data,
            self._derivatives,
            rows,
            columns,
            self._buffers,
            self.splits[round_index],
            self.leaves[round_index],
            self.column_gains[round_index],
        )
        self.leaves[tree] *= self._learning_rate
        new_tree = TreeEnsemble(self.splits[tree], self.leaves[tree])
        new_tree.add_outputs(self._slot_tiles, self._outputs)

    @property
    def validation_outputs(self) -> np.ndarray:
        return self._outputs[self._split.validation_rows]


def compute_validation_loss(
    problem: BoostingProblem, splits: Sequence[RowSplit], outputs: np.ndarray
) -> float:
    """Compute the mean loss of `outputs`, which belong to the validation rows of all `splits`."""
    rows = np.concatenate([split.validation_rows for split in splits])
    weights = problem.weights[rows]
    return float(
        weights @ problem.compute_loss(outputs, problem.responses[rows]).losses / weights.sum()
    )


def boost_trees(
    problem: BoostingProblem,
    config: TreeConfig,
    splits: Sequence[RowSplit],
    initial_outputs: Sequence[np.ndarray],
    rng: np.random.Generator,
) -> Task[BoostingResult]:
    """Boost trees on each split, from its `initial_outputs` of shape (row_count, output_count)."""
    slot_tiles = _split_into_tiles(problem.slots)
    boosters = [
        _Booster(problem, slot_tiles, config, split, outputs)
        for split, outputs in zip(splits, initial_outputs, strict=True)
    ]
    round_cost = sum(booster.tree_cost for booster in boosters)
    round_count = min(BOOSTING.max_round_count, int(BOOSTING.max_cost / round_cost))
    best_outputs = np.vstack([booster.validation_outputs for booster in boosters])
    best_loss = compute_validation_loss(problem, splits, best_outputs)
    tree_count = 0
    for round_index in range(round_count):
        for booster in boosters:
            booster.add_tree(round_index, rng)
            yield round_index / round_count
        outputs = np.vstack([booster.validation_outputs for booster in boosters])
        loss = compute_validation_loss(problem, splits, outputs)
        if loss < (1 - BOOSTING.min_improvement) * best_loss:
            best_loss = loss
            best_outputs = outputs
            tree_count = round_index + 1
        if round_index + 1 - tree_count >= BOOSTING.early_stopping_round_count:
            break
    members = [
        TreeEnsemble(booster.splits[:tree_count], booster.leaves[:tree_count])
        for booster in boosters
    ]
    column_gains = np.sum([booster.column_gains[:tree_count] for booster in boosters], axis=(0, 1))
    return BoostingResult(members, column_gains, best_outputs)
