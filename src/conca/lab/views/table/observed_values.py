"""The training table's parsed cells, against which queries and synthetic rows are compared."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

import conca
from conca.lab.views.table.fields import Field

# In the annotations of a named tuple, `pd.DataFrame` would import pandas at start-up.
type _Frame = pd.DataFrame

_MAX_NOTE_COUNT = 3
_MAX_BIN_COUNT = 10
# Histogram bins have equal widths between these quantiles. The outer bins include the tails.
_HISTOGRAM_QUANTILES = (0.01, 0.99)


class ParsedTable(NamedTuple):
    """The `cells` of a table, and their `values` from `TableModel.parse`."""

    cells: _Frame
    values: _Frame


class DistributionComparison(NamedTuple):
    """The fraction of a column's non-missing real and synthetic cells in each labeled bin."""

    labels: list[str]
    real_frequencies: np.ndarray
    synthetic_frequencies: np.ndarray


class ObservedValues:
    """The cells of the columns `fields` in `frame`, as `model` parses them."""

    def __init__(
        self, model: conca.TableModel, frame: pd.DataFrame, fields: Mapping[Hashable, Field]
    ) -> None:
        self._model = model
        self._fields = fields
        self._table = ParsedTable(frame, model.parse(frame))
        self._columns = {name: self._table.values[name].to_numpy() for name in fields}

    def describe_extrapolation(self, given: Mapping[Hashable, str]) -> list[str]:
        """Describe the values of `given` that the table lacks, alone or in pairs."""
        notes = self._generate_extrapolation_notes(given)
        return list(itertools.islice(notes, _MAX_NOTE_COUNT))

    def compare_distributions(
        self, name: Hashable, synthetic_table: ParsedTable
    ) -> DistributionComparison:
        """Bin column `name` of the training table and of `synthetic_table` alike."""
        if self._fields[name].is_multi_select:
            return _compare_options(self._fields[name], self._table, synthetic_table)
        real_values = _drop_missing(self._columns[name])
        synthetic_values = _drop_missing(synthetic_table.values[name].to_numpy())
        if self._fields[name].is_categorical:
            return self._compare_levels(name, real_values, synthetic_values)
        lower_edges = _choose_lower_edges(real_values)
        bin_masks = (
            (self._columns[name] >= lower) & (self._columns[name] < upper)
            for lower, upper in itertools.pairwise([*lower_edges, np.inf])
        )
        return DistributionComparison(
            [self._format_range(name, mask) for mask in bin_masks],
            _compute_frequencies(np.digitize(real_values, lower_edges[1:]), len(lower_edges)),
            _compute_frequencies(np.digitize(synthetic_values, lower_edges[1:]), len(lower_edges)),
        )

    def _compare_levels(
        self, name: Hashable, real_values: np.ndarray, synthetic_values: np.ndarray
    ) -> DistributionComparison:
        """Give each of the most frequent levels a bin, and all others a last one."""
        levels, counts = np.unique(real_values, return_counts=True)
        top_levels = np.sort(levels[np.argsort(-counts, kind="stable")[:_MAX_BIN_COUNT]])
        labels = [self._format_range(name, self._columns[name] == level) for level in top_levels]
        if len(top_levels) < len(levels):
            labels.append("all others")

        def compute_level_frequencies(values: np.ndarray) -> np.ndarray:
            is_top = np.isin(values, top_levels)
            bin_indices = np.where(is_top, np.searchsorted(top_levels, values), len(top_levels))
            return _compute_frequencies(bin_indices, len(labels))

        return DistributionComparison(
            labels,
            compute_level_frequencies(real_values),
            compute_level_frequencies(synthetic_values),
        )

    def _generate_extrapolation_notes(self, given: Mapping[Hashable, str]) -> Iterator[str]:
        values = self._model.parse(dict(given)).iloc[0].dropna().to_dict()
        level_masks = {}
        numeric_names = []
        for name, value in values.items():
            column = self._columns[name]
            if self._fields[name].is_multi_select:
                continue  # A new combination of known options is no extrapolation.
            if self._fields[name].is_categorical:
                level_masks[name] = column == value
            elif _is_outside_range(value, column):
                value_range = self._format_range(name, ~np.isnan(column))
                yield f"{name}: {given[name]} is outside the table's range, {value_range}."
            else:
                numeric_names.append(name)
        for first, second in itertools.combinations(level_masks, 2):
            if not (level_masks[first] & level_masks[second]).any():
                yield f"No row has both {first}: {given[first]} and {second}: {given[second]}."
        for level_name, name in itertools.product(level_masks, numeric_names):
            mask = level_masks[level_name] & ~np.isnan(self._columns[name])
            if _is_outside_range(values[name], self._columns[name][mask]):
                value_range = self._format_range(name, mask)
                yield f"In rows with {level_name}: {given[level_name]}, {name} is {value_range}."

    def _format_range(self, name: Hashable, mask: np.ndarray) -> str:
        """Format the smallest and the largest cell of column `name` in the rows of `mask`."""
        row_indices = np.flatnonzero(mask)
        values = self._columns[name][row_indices]
        cells = self._table.cells[name].iloc[row_indices[[values.argmin(), values.argmax()]]]
        lower, upper = (self._model.spell(name, cell) for cell in cells)
        return lower if lower == upper else f"{lower} to {upper}"


def _compare_options(
    field: Field, real_table: ParsedTable, synthetic_table: ParsedTable
) -> DistributionComparison:
    """Give each of the most frequent options of a multi-select `field` a bin."""
    real_frequencies = _compute_option_frequencies(field, real_table)
    synthetic_frequencies = _compute_option_frequencies(field, synthetic_table)
    top_indices = np.argsort(-real_frequencies, kind="stable")[:_MAX_BIN_COUNT]
    labels = [field.group_labels[index] for index in top_indices]
    return DistributionComparison(
        labels, real_frequencies[top_indices], synthetic_frequencies[top_indices]
    )


def _compute_option_frequencies(field: Field, table: ParsedTable) -> np.ndarray:
    """Return the fraction of the non-missing cells that list each of `field.group_labels`."""
    cells = table.cells[field.name][table.values[field.name].notna()]
    frequencies: defaultdict[str, float] = defaultdict(float)
    for cell, frequency in cells.value_counts(normalize=True).items():
        for key in {option.strip().casefold() for option in field.split_options(str(cell))}:
            frequencies[key] += frequency
    return np.array([frequencies[label.casefold()] for label in field.group_labels])


def _drop_missing(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _is_outside_range(value: float, observed: np.ndarray) -> bool:
    observed = _drop_missing(observed)
    return observed.size > 0 and not observed.min() <= value <= observed.max()


def _choose_lower_edges(values: np.ndarray) -> np.ndarray:
    """Return the lower edge of each bin. Each is one of `values`, so that no bin is empty."""
    unique_values = np.unique(values)
    if len(unique_values) <= _MAX_BIN_COUNT:
        return unique_values
    low, high = np.quantile(values, _HISTOGRAM_QUANTILES)
    inner_edges = np.linspace(low, high, _MAX_BIN_COUNT, endpoint=False)[1:]
    return unique_values[np.unique([0, *np.searchsorted(unique_values, inner_edges)])]


def _compute_frequencies(bin_indices: np.ndarray, bin_count: int) -> np.ndarray:
    return np.bincount(bin_indices, minlength=bin_count)[:bin_count] / max(1, len(bin_indices))
