"""How the training rows were sampled: their weights, their groups and the validation folds."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np


@dataclass(frozen=True)
class FoldConfig:
    """The validation folds. The values were chosen on the development tables of the benchmark."""

    #: Each term has this many members. Member i holds out fold i, of `fold_count` folds.
    member_count: int = 4
    fold_count: int = 8
    max_fold_size: int = 4096
    #: A table with fewer rows has no validation rows.
    min_row_count: int = 24


FOLDS = FoldConfig()


class RowSplit(NamedTuple):
    """The row indices that one member holds out, in random order, and those on which it trains."""

    validation_rows: np.ndarray
    training_rows: np.ndarray


@dataclass(frozen=True)
class SampleDesign:
    """The weight of each training row, and a split of the rows for each member of a term."""

    #: Positive, with a mean of 1.
    weights: np.ndarray
    splits: list[RowSplit]
    #: Kish's effective sample size, with each group as one unit.
    effective_count: float

    @classmethod
    def from_groups(
        cls, weights: np.ndarray, group_indices: np.ndarray, rng: np.random.Generator
    ) -> Self:
        """Create disjoint validation folds of whole groups. `group_indices` are 0, 1, 2, …"""
        weights = weights / weights.max()
        weights /= weights.mean()
        group_weights = np.bincount(group_indices, weights)
        effective_count = group_weights.sum() ** 2 / (group_weights @ group_weights)

        row_count = len(weights)
        group_count = len(group_weights)
        fold_count = max(FOLDS.fold_count, min(row_count // FOLDS.max_fold_size, group_count))
        row_folds = (rng.permutation(group_count) % fold_count)[group_indices]
        has_validation = row_count >= FOLDS.min_row_count and group_count > 1
        rows = rng.permutation(row_count)
        splits = []
        for fold in range(FOLDS.member_count):
            is_held_out = (row_folds[rows] == fold) & has_validation
            splits.append(RowSplit(rows[is_held_out][: FOLDS.max_fold_size], rows[~is_held_out]))
        return cls(weights, splits, float(effective_count))

    def count_states(self, states: np.ndarray, state_count: int) -> np.ndarray:
        """Sum the weights of the rows in each of the first `state_count` states."""
        is_counted = (states >= 0) & (states < state_count)
        return np.bincount(states[is_counted], self.weights[is_counted], state_count).astype(float)
