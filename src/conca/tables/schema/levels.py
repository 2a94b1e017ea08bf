"""The levels of a categorical column: counting labels, merging variants and assigning states."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from conca.tables.schema.cell_parsing import factorize_cells
from conca.tables.schema.value_format import (
    BOOLEAN_TOKENS,
    format_value,
    is_missing,
    normalize_text,
)

#: A label in a type that JSON can store.
type Level = str | int | float

MAX_LEVEL_COUNT = 20_000
#: A column with more levels than this has high cardinality: its singleton levels share a state.
MAX_LOW_CARDINALITY = 30

#: Shorter labels keep their letter case, which is significant in codes such as "aa" and "Aa".
_MIN_CASE_INSENSITIVE_LENGTH = 3
_MAX_MERGE_NOTE_COUNT = 2


class LabelCounts(NamedTuple):
    """The non-missing labels of a column with their counts, in descending order of count."""

    labels: list[Level]
    counts: list[int]

    @property
    def distinct_count(self) -> int:
        """The number of distinct labels. `labels` may contain duplicates."""
        return len(set(self.labels))


class MergedLevels(NamedTuple):
    """Sorted levels with their counts, and notes on the label variants that were merged."""

    levels: list[Level]
    counts: np.ndarray
    notes: list[str]


class LevelStates(NamedTuple):
    """The state of each level, and the number of rare levels that share the last state."""

    states: np.ndarray
    rare_level_count: int


def count_labels(cells: pd.Series) -> LabelCounts:
    """Count the non-missing labels in `cells`."""
    indices, unique_cells = factorize_cells(cells)
    counts = np.bincount(indices + 1, minlength=len(unique_cells) + 1)[1:]
    order = np.argsort(-counts, kind="stable").tolist()
    order = [index for index in order if not is_missing(unique_cells[index])]
    return LabelCounts([to_level(unique_cells[index]) for index in order], counts[order].tolist())


def to_level(cell: object) -> Level:
    """Convert `cell` to a type that a model file can store."""
    if isinstance(cell, np.number | np.bool_):
        cell = cell.item()
    return cell if isinstance(cell, str | int | float) else str(cell)


def has_boolean_labels(labels: list[Level]) -> bool:
    """Test whether all `labels` are boolean tokens, and both true and false occur."""
    booleans = set()
    for label in labels:
        boolean = BOOLEAN_TOKENS.get(normalize_text(label))
        if boolean is None:
            return False
        booleans.add(boolean)
    # Beside "Y" and "N", a lone "F" or "T" is a third code.
    has_lone_letter = len({"t", "f"}.intersection(map(normalize_text, labels))) == 1
    return len(booleans) == 2 and not has_lone_letter


def _compute_merge_key(label: Level, is_boolean: bool) -> str | bool:
    """Compute the key that all variants of `label` have in common."""
    normalized = normalize_text(label)
    if is_boolean:
        return BOOLEAN_TOKENS[normalized]
    if len(normalized) < _MIN_CASE_INSENSITIVE_LENGTH and normalized != "no":
        return format_value(label).strip()
    return normalized


def merge_equivalent_labels(label_counts: LabelCounts) -> MergedLevels:
    """Merge the variants of each label into one level, named by its most frequent variant."""
    is_boolean = has_boolean_labels(label_counts.labels)
    level_by_key: dict[str | bool, Level] = {}
    count_by_key: Counter[str | bool] = Counter()
    note_by_label = {}
    for label, count in zip(label_counts.labels, label_counts.counts, strict=True):
        key = _compute_merge_key(label, is_boolean)
        level = level_by_key.setdefault(key, label)
        count_by_key[key] += count
        if format_value(level).strip() != format_value(label).strip():
            note_by_label[label] = f"{format_value(label)} read as {format_value(level)}"

    notes = list(note_by_label.values())
    omitted_count = len(notes) - _MAX_MERGE_NOTE_COUNT
    if omitted_count > 0:
        notes = [*notes[:_MAX_MERGE_NOTE_COUNT], f"{omitted_count} more spellings merged"]
    # Numbers sort before strings, since the two types are not comparable.
    keys = sorted(
        level_by_key, key=lambda key: (isinstance(level_by_key[key], str), level_by_key[key])
    )
    levels = [level_by_key[key] for key in keys]
    return MergedLevels(levels, np.array([count_by_key[key] for key in keys]), notes)


def assign_level_states(level_counts: np.ndarray, max_state_count: int) -> LevelStates:
    """Give the `max_state_count` most frequent levels one state each, and the rest a shared one."""
    has_own_state = np.zeros(len(level_counts), bool)
    has_own_state[np.argsort(-level_counts, kind="stable")[:max_state_count]] = True
    if len(level_counts) > MAX_LOW_CARDINALITY:
        has_own_state &= level_counts > 1
    own_state_count = int(np.count_nonzero(has_own_state))
    states = np.where(has_own_state, has_own_state.cumsum() - 1, own_state_count)
    return LevelStates(states, len(level_counts) - own_state_count)
