"""Pairwise contingency tables: informative missingness, dependencies and structural zeros."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.kernels.tables.pair_counts import count_state_pairs
from conca.runtime.progress import track_items
from conca.tables.schema.columns import ModeledColumn
from conca.tables.schema.columns.derivation import LevelEncoding
from conca.tables.schema.derivations import list_hidden_indices
from conca.tables.schema.g_test import run_g_test

_PROGRESS_STAGE = "comparing columns"


@dataclass(frozen=True)
class SignificanceConfig:
    """The significance level, which is Bonferroni-corrected. It is heuristic."""

    #: The negative logarithm of the family-wise error rate of the structural zeros.
    structural_zero_margin: float = 4


SIGNIFICANCE = SignificanceConfig()


class Dependency(NamedTuple):
    """Two dependent columns, with Linfoot's informational correlation in [0, 1]."""

    first_index: int
    second_index: int
    strength: float


@contextlib.contextmanager
def _track_pairs(indices: Sequence[int]) -> Iterator[Iterator[tuple[int, int]]]:
    """Iterate over all unordered pairs of `indices` while reporting progress."""
    with track_items(_PROGRESS_STAGE, indices) as first_indices:
        yield (
            (first_index, second_index)
            for position, first_index in enumerate(first_indices)
            for second_index in indices[position + 1 :]
        )


class ContingencyTables:
    """The co-occurrence counts of all pairs of `columns` in `codes`.

    Unknown cells are counted as one extra, last state of each column.
    """

    def __init__(self, columns: Sequence[ModeledColumn], codes: np.ndarray) -> None:
        self.columns = columns
        missing_states = np.array([column.value_state_count for column in columns], np.int16)
        self._states = np.where(codes < 0, missing_states, codes).T.copy()

    def compute_table(self, first_index: int, second_index: int) -> np.ndarray:
        """Count the float64 contingency table, with a row per state of column `first_index`."""
        shape = [self.columns[index].value_state_count + 1 for index in (first_index, second_index)]
        table = np.zeros(shape)
        count_state_pairs(self._states[first_index], self._states[second_index], table)
        return table

    def has_informative_missingness(self, column_index: int) -> bool:
        """Test whether the missingness of `column_index` depends on any other column."""
        if self.columns[column_index].missing_rate == 0:
            return False
        hidden_indices = list_hidden_indices(self.columns, column_index)
        for other_index in range(len(self.columns)):
            if other_index == column_index or other_index in hidden_indices:
                continue
            table = self.compute_table(column_index, other_index)
            missingness_table = np.array([table[:-1].sum(axis=0), table[-1]])
            if run_g_test(missingness_table).is_significant(len(self.columns)):
                return True
        return False

    def find_dependencies(self, max_count: int) -> list[Dependency]:
        """Find the `max_count` strongest significant dependencies, in descending order."""
        dependencies = []
        with _track_pairs(range(len(self.columns))) as pairs:
            for first_index, second_index in pairs:
                table = self.compute_table(first_index, second_index)[:-1, :-1]
                g_test = run_g_test(table)
                if g_test.is_significant(len(self.columns) ** 2):
                    # Subtracting the degrees of freedom removes the bias of the plug-in estimate.
                    twice_information = (g_test.statistic - g_test.degrees_of_freedom) / table.sum()
                    strength = math.sqrt(-math.expm1(-twice_information))
                    dependencies.append(Dependency(first_index, second_index, strength))
        return sorted(dependencies, key=lambda dependency: -dependency.strength)[:max_count]

    def find_structural_zeros(self) -> np.ndarray:
        """Find the pairs of states that never co-occur, although they would under independence.

        The int32 result has rows of (column index, state, greater column index, state).
        """
        state_classes = [_assign_state_classes(column) for column in self.columns]
        class_counts = [classes.max() + 1 for classes in state_classes]
        test_count = 1 + sum(class_counts) ** 2 / 2
        min_surprisal = SIGNIFICANCE.structural_zero_margin + math.log(test_count)
        column_indices = [index for index, count in enumerate(class_counts) if count > 1]
        structural_zeros = [np.empty((0, 4), np.int32)]
        with _track_pairs(column_indices) as pairs:
            for first_index, second_index in pairs:
                state_pairs = _find_zero_state_pairs(
                    self.compute_table(first_index, second_index),
                    state_classes[first_index],
                    state_classes[second_index],
                    min_surprisal,
                )
                if len(state_pairs) > 0:
                    rows = np.insert(state_pairs, [0, 1], [first_index, second_index], axis=1)
                    structural_zeros.append(rows)
        return np.concatenate(structural_zeros).astype(np.int32)


def _assign_state_classes(column: ModeledColumn) -> np.ndarray:
    """Give each exact state and the missing state its own class, and all others a shared one."""
    # The out-of-fold values of a level encoding differ from those in queries.
    is_exact = column.exact_state_mask & (not isinstance(column.derivation, LevelEncoding))
    if column.has_missing_state:
        is_exact = np.append(is_exact, True)
    return np.where(is_exact, is_exact.cumsum() - 1, np.count_nonzero(is_exact))


def _find_zero_state_pairs(
    table: np.ndarray, row_classes: np.ndarray, column_classes: np.ndarray, min_surprisal: float
) -> np.ndarray:
    """Find the structural zeros of `table` aggregated by class, as an array of state pairs."""
    class_shape = (row_classes.max() + 1, column_classes.max() + 1)
    class_pairs = row_classes[:, None] * class_shape[1] + column_classes
    counts = table[: len(row_classes), : len(column_classes)]
    class_table = np.bincount(class_pairs.ravel(), counts.ravel()).reshape(class_shape)
    if class_table.all() or not class_table.any():
        return np.empty((0, 2), int)
    is_structural = _find_significant_zeros(class_table, min_surprisal)
    is_structural |= _find_significant_zeros(class_table.T, min_surprisal).T
    return np.argwhere(is_structural.ravel()[class_pairs])


def _find_significant_zeros(table: np.ndarray, min_surprisal: float) -> np.ndarray:
    """Mark the zeros of `table` with probability below exp(-min_surprisal) under independence."""
    row_sums = table.sum(axis=1)
    column_frequencies = table.sum(axis=0) / table.sum()
    is_significant = np.outer(row_sums, column_frequencies) >= min_surprisal

    # A row with a single nonzero count determines the state of the other column.
    is_deterministic = np.count_nonzero(table, axis=1) == 1
    implied_frequencies = column_frequencies[table.argmax(axis=1)]
    surprisals = -np.log(implied_frequencies, where=is_deterministic, out=np.zeros(len(table)))
    is_significant[surprisals * row_sums >= min_surprisal] = True

    # In a functional dependency the evidence of all rows is pooled, so rare rows qualify too.
    is_functional = np.array_equal(is_deterministic, row_sums > 0)
    if is_functional and surprisals @ (row_sums - 1) >= 2 * min_surprisal:
        is_significant[is_deterministic] = True
    return is_significant & (table == 0)
