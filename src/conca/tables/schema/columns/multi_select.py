"""The column type for cells that list several options, such as "Python;SQL"."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from conca.tables.schema.cell_parsing import Cells, convert_dtype, factorize_cells
from conca.tables.schema.column_names import format_closest_matches
from conca.tables.schema.columns.base import (
    UNKNOWN_STATE,
    Column,
    ColumnOptions,
    ModeledColumn,
    PredictionErrors,
)
from conca.tables.schema.columns.unmodeled import EmptyColumn
from conca.tables.schema.levels import LabelCounts, count_labels
from conca.tables.schema.value_format import NA_VALUES, format_value, is_missing, normalize_text
lazy from conca.tables.schema.personal_data import is_sensitive_label

#: A value is a bit mask, and float64 represents integers of 53 bits exactly.
MAX_OPTION_COUNT = 52

_SEPARATORS = (";", "|", ",")


@dataclass(frozen=True)
class MultiSelectConfig:
    """The thresholds of detection. All values are heuristic."""

    #: The number of distinct labels that are inspected.
    sample_size: int = 2000
    #: The number and the fraction of the distinct labels that must list several options.
    min_combination_count: int = 3
    min_combination_fraction: float = 0.3
    #: The fraction of all selections that the `MAX_OPTION_COUNT` most frequent options must have.
    min_coverage: float = 0.8
    #: The mean number of distinct labels in which an option must occur.
    min_labels_per_option: float = 2.5
    #: The fraction of the options that must occur both first and later in a label. It separates
    #: a set of options from fields such as "city, state".
    min_movable_fraction: float = 0.3


MULTI_SELECT = MultiSelectConfig()


@dataclass(eq=False, kw_only=True)
class MultiSelectColumn(ModeledColumn):
    """A set of options. Its value is a bit mask, and its state is the size of the set.

    Each option also has a derived binary column, from which queries assemble the value.
    """

    role = "multi_select"

    #: The options in the order in which cells list them, and the number of cells with each.
    options: list[str]
    option_counts: np.ndarray
    separator: str
    #: The distinct numbers of selected options in ascending order, and their counts.
    sizes: np.ndarray
    size_counts: np.ndarray
    #: Whether the training cells had further options, which are rare and are ignored.
    has_omitted_options: bool

    @classmethod
    def from_cells(cls, cells: pd.Series, options: ColumnOptions) -> Column:
        label_counts = count_labels(cells)
        if not label_counts.labels:
            return EmptyColumn.from_cells(cells, options)
        texts = list(map(format_value, label_counts.labels))
        separator = detect_separator(label_counts) or max(
            _SEPARATORS, key=lambda separator: sum(separator in text for text in texts)
        )
        selections = [_split_options(text, separator) for text in texts]
        counts = _count_options(selections, label_counts.counts)
        retained = [
            option
            for option, count in counts.most_common(MAX_OPTION_COUNT)
            if count > 1 or not (len(counts) > MAX_OPTION_COUNT or is_sensitive_label(option))
        ]
        retained_keys = set(map(normalize_text, retained))
        size_counts: Counter[int] = Counter()
        for selection, count in zip(selections, label_counts.counts, strict=True):
            size_counts[len(retained_keys.intersection(map(normalize_text, selection)))] += count
        sorted_options = _sort_options(retained, selections)
        has_space = 2 * sum(f"{separator} " in text for text in texts) > sum(
            separator in text for text in texts
        )
        return cls(
            name=cells.name,
            dtype=str(cells.dtype),
            note=f"{len(retained)} options, separated by {separator!r}",
            missing_rate=1 - sum(label_counts.counts) / len(cells),
            options=sorted_options,
            option_counts=np.array([counts[option] for option in sorted_options]),
            separator=f"{separator} " if has_space else separator,
            sizes=np.array(sorted(size_counts)),
            size_counts=np.array([size_counts[size] for size in sorted(size_counts)]),
            has_omitted_options=len(retained) < len(counts),
        )

    def to_saved(self) -> dict[str, Any]:
        return super().to_saved() | {
            "options": self.options,
            "option_counts": self.option_counts,
            "separator": self.separator,
            "sizes": self.sizes,
            "size_counts": self.size_counts,
            "has_omitted_options": self.has_omitted_options,
        }

    @classmethod
    def _deserialize_fields(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        return super()._deserialize_fields(saved) | {
            "options": saved["options"],
            "option_counts": np.array(saved["option_counts"]),
            "separator": saved["separator"],
            "sizes": np.array(saved["sizes"]),
            "size_counts": np.array(saved["size_counts"]),
            "has_omitted_options": saved["has_omitted_options"],
        }

    # States

    @property
    def value_state_count(self) -> int:
        return len(self.sizes)

    @property
    def exact_state_mask(self) -> np.ndarray:
        return np.zeros(len(self.sizes), bool)

    @property
    def state_positions(self) -> None:
        return None

    @property
    def state_quantiles(self) -> np.ndarray:
        raise TypeError(f"column {self.name!r} has no numeric order")

    # Conversions among cells, values and states

    @cached_property
    def _bit_by_key(self) -> dict[str, int]:
        return {normalize_text(option): 1 << index for index, option in enumerate(self.options)}

    def _parse_cell(self, cell: object) -> float:
        """Return the bit mask of `cell`: NaN if it is missing, infinity for an unseen option."""
        if is_missing(cell):
            return np.nan
        text = format_value(cell).strip()
        keys = map(normalize_text, _split_options(text, self.separator.strip()))
        bits = {self._bit_by_key.get(key, 0) for key in keys}
        if bits == {0} and text in NA_VALUES:
            return np.nan
        return np.inf if 0 in bits and not self.has_omitted_options else sum(bits)

    def parse_cells(self, cells: Cells) -> np.ndarray:
        indices, unique_cells = factorize_cells(cells)
        return np.array([*map(self._parse_cell, unique_cells), np.nan], float)[indices]

    def parse_number(self, text: str) -> float:
        return np.nan

    def encode_values(self, values: np.ndarray) -> np.ndarray:
        is_finite = np.isfinite(values)
        sizes = np.bitwise_count(np.where(is_finite, values, 0).astype(np.int64))
        states = np.minimum(self.sizes.searchsorted(sizes), len(self.sizes) - 1)
        return np.where(is_finite, states, UNKNOWN_STATE)

    def to_numeric_values(self, values: np.ndarray) -> np.ndarray:
        raise TypeError(f"column {self.name!r} has no numeric order")

    def to_cells(self, values: np.ndarray) -> pd.Series:
        return convert_dtype([text or None for text in self.format_values(values)], self.dtype)

    def to_cells_like(self, values: np.ndarray, reference_cells: pd.Series) -> pd.Series:
        return pd.Series(self.format_values(values))

    def to_probability_frame(self, probabilities: np.ndarray, index: pd.Index) -> pd.DataFrame:
        """Label `probabilities` by the number of selected options."""
        return pd.DataFrame(probabilities, index, self.sizes)

    # Statistics of a distribution over the states

    def get_typical_values(self, states: np.ndarray) -> np.ndarray:
        """Return the sets of the most frequent options."""
        bits = 2.0 ** np.argsort(-self.option_counts, kind="stable")
        return np.append(0, bits.cumsum())[self.sizes[states]]

    def sample_values(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw options without replacement by their frequencies, with the Gumbel-top-k method."""
        keys = np.log(self.option_counts) + rng.gumbel(size=(len(states), len(self.options)))
        bits = 2.0 ** np.argsort(-keys, axis=1)
        return np.sum(bits, axis=1, where=np.arange(len(self.options)) < self.sizes[states, None])

    def estimate_values(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the typical set of the most probable size, which is not empty if possible."""
        is_allowed = (self.sizes > 0) | (len(self.sizes) == 1)
        return self.get_typical_values(np.where(is_allowed, probabilities, -1).argmax(axis=1))

    def compute_value_fractions(self, values: np.ndarray) -> np.ndarray:
        return np.ones(len(values))

    def compute_prediction_errors(
        self, probabilities: np.ndarray, true_values: np.ndarray
    ) -> PredictionErrors:
        """Compute the root mean squared errors of the number of selected options."""
        true_sizes = self.sizes[self.encode_values(true_values)]
        squared_errors = (probabilities @ self.sizes - true_sizes) ** 2
        return PredictionErrors(float(np.sqrt(squared_errors.mean())), float(true_sizes.std()))

    # Text

    def format_values(self, values: np.ndarray) -> list[str]:
        bit_masks = np.where(np.isfinite(values), values, 0).astype(np.int64).tolist()
        text_by_mask = {
            mask: self.separator.join(
                option for index, option in enumerate(self.options) if mask >> index & 1
            )
            for mask in set(bit_masks)
        }
        return [text_by_mask[mask] for mask in bit_masks]

    def describe_value(self, value: float) -> str:
        return f"{int(value).bit_count()} of the options"

    def format_parse_error(self, cell: object) -> str:
        closest_options = format_closest_matches(cell, self.options)
        return f"column {self.name!r} has an unseen option in {cell!r}: expected {closest_options}"

    def format_prediction_error(self, error: float) -> str:
        return f"±{error:.2g} options"


def detect_separator(label_counts: LabelCounts) -> str | None:
    """Return the separator at which the labels split into a small set of options, or None."""
    config = MULTI_SELECT
    texts = list(map(format_value, label_counts.labels[: config.sample_size]))
    for separator in _SEPARATORS:
        combination_count = sum(separator in text for text in texts)
        min_count = max(config.min_combination_count, config.min_combination_fraction * len(texts))
        if combination_count < min_count:
            continue
        selections = [_split_options(text, separator) for text in texts]
        counts = Counter(option for selection in selections for option in selection)
        frequent = dict(counts.most_common(MAX_OPTION_COUNT))
        first_options = {option for selection in selections for option in selection[:1]}
        later_options = {option for selection in selections for option in selection[1:]}
        movable_count = len(first_options & later_options & frequent.keys())
        # In a small set of options, all of them occurring alone is evidence enough.
        has_standalone_options = all([option] in selections for option in frequent)
        is_recombined = sum(frequent.values()) >= config.min_labels_per_option * len(frequent)
        if (
            sum(frequent.values()) >= config.min_coverage * counts.total()
            and movable_count >= max(2, config.min_movable_fraction * len(frequent))
            and (is_recombined or has_standalone_options)
        ):
            return separator
    return None


def _split_options(text: str, separator: str) -> list[str]:
    """Split `text` into its distinct, nonblank options."""
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(separator)))))


def _count_options(selections: list[list[str]], cell_counts: list[int]) -> Counter[str]:
    """Count the cells with each option, under the first of its variants in letter case."""
    option_by_key: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for selection, cell_count in zip(selections, cell_counts, strict=True):
        for option in selection:
            counts[option_by_key.setdefault(normalize_text(option), option)] += cell_count
    return counts


def _sort_options(options: list[str], selections: list[list[str]]) -> list[str]:
    """Sort `options` as all cells list them, or alphabetically if the cells disagree."""
    sorter: TopologicalSorter[str] = TopologicalSorter({option: [] for option in sorted(options)})
    for selection in selections[: MULTI_SELECT.sample_size]:
        for first, second in itertools.pairwise(selection):
            sorter.add(second, first)
    try:
        return [option for option in sorter.static_order() if option in options]
    except CycleError:
        return sorted(options)
