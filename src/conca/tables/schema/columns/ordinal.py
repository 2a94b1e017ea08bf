"""The ordinal column type."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from conca.tables.schema.cell_parsing import parse_numeric_cells
from conca.tables.schema.columns.base import Column, ColumnOptions
from conca.tables.schema.columns.category import CategoryColumn, describe_levels
from conca.tables.schema.level_order import sort_levels
from conca.tables.schema.levels import Level, to_level
from conca.tables.schema.value_format import ValueFormat, format_value

#: An imputed level has at least this fraction of the mode's probability. It is heuristic.
_MIN_RELATIVE_PROBABILITY = 0.25


@dataclass(eq=False, kw_only=True)
class OrdinalColumn(CategoryColumn):
    """A category whose `levels` are in ascending order, with one state each."""

    role = "ordinal"

    #: The number that each level represents, or else its rank.
    level_positions: np.ndarray
    #: Whether `level_positions` are the numbers that the levels represent.
    has_numeric_levels: bool
    #: The categories of an ordered categorical dtype, including unused ones. An interval is
    #: stored as [left, right, closed].
    categories: list[Any] | None = None

    @classmethod
    def from_cells(cls, cells: pd.Series, options: ColumnOptions) -> Column:
        column = CategoryColumn.from_cells(cells, options)
        if not isinstance(column, CategoryColumn):
            return column
        ordinal_column = cls.from_category(column, cells)
        if ordinal_column is None:
            raise ValueError(
                f"column {cells.name!r} cannot have the role 'ordinal', because its levels "
                f"({column.note}) are too many or have no known order: choose another role, or "
                "use numbers or an ordered categorical type"
            )
        return ordinal_column

    @classmethod
    def from_category(cls, column: CategoryColumn, cells: pd.Series) -> OrdinalColumn | None:
        """Order the levels of `column`, which has the training `cells`, or return None."""
        dtype = cells.dtype
        numbers = parse_numeric_cells(column.levels, column.value_format or ValueFormat())
        categories = None
        order: list[int] | None
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
            categories = [_serialize_category(category) for category in dtype.categories]
            level_indices = column.parse_cells(dtype.categories.tolist())
            order = list(dict.fromkeys(level_indices[np.isfinite(level_indices)].astype(int)))
        elif np.isfinite(numbers).all():
            order = np.argsort(numbers).tolist()
        else:
            order = sort_levels(column.levels)
        if order is None or not column.exact_state_mask.all():
            return None
        numbers = numbers[order]
        has_numeric_levels = bool(np.isfinite(numbers).all() and np.all(np.diff(numbers) > 0))
        levels = [column.levels[index] for index in order]
        return cls(
            name=column.name,
            dtype=column.dtype,
            note=column.note.replace(describe_levels(column.levels), describe_levels(levels), 1),
            missing_rate=column.missing_rate,
            levels=levels,
            level_counts=column.level_counts[order],
            level_states=np.arange(len(order)),
            value_format=column.value_format,
            has_omitted_labels=column.has_omitted_labels,
            level_positions=numbers if has_numeric_levels else np.arange(len(order), dtype=float),
            has_numeric_levels=has_numeric_levels,
            categories=categories,
        )

    def to_saved(self) -> dict[str, Any]:
        return super().to_saved() | {
            "positions": self.level_positions,
            "is_numeric": self.has_numeric_levels,
            "categories": self.categories,
        }

    @classmethod
    def _deserialize_fields(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        return super()._deserialize_fields(saved) | {
            "level_positions": np.array(saved["positions"], float),
            "has_numeric_levels": saved["is_numeric"],
            "categories": saved["categories"],
        }

    @property
    def state_positions(self) -> np.ndarray:
        return self.level_positions

    def parse_cells_approximately(self, cells: pd.Series) -> np.ndarray:
        """Round an unseen number to the nearest level, unless it is far outside the scale."""
        if not self.has_numeric_levels:
            return self.parse_cells(cells)
        return self._round_to_levels(cells, max_distance=np.ptp(self.level_positions))

    def parse_number(self, text: str) -> float:
        if self.has_numeric_levels:
            return super().parse_number(text)
        return self.to_numeric_values(self.parse_cells([text]))[0]

    def to_cells(self, values: np.ndarray) -> pd.Series:
        if self.categories is None:
            return super().to_cells(values)
        categories = [
            pd.Interval(*category) if isinstance(category, list) else category
            for category in self.categories
        ]
        code_by_text = {format_value(category): code for code, category in enumerate(categories)}
        level_codes = np.array([*(code_by_text[format_value(level)] for level in self.levels), -1])
        codes = level_codes[np.where(np.isfinite(values), values, -1).astype(int)]
        return pd.Series(pd.Categorical.from_codes(codes, categories, ordered=True))

    def estimate_values(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the level with the least expected absolute error that is not improbable.

        That is the median, unless it lies between two modes, as for integers that are codes.
        """
        distances = probabilities @ np.abs(self.level_positions - self.level_positions[:, None])
        min_probabilities = _MIN_RELATIVE_PROBABILITY * probabilities.max(axis=1, keepdims=True)
        return np.where(probabilities >= min_probabilities, distances, np.inf).argmin(axis=1)


def _serialize_category(category: object) -> Level | list[Any]:
    """Convert a category of a pandas dtype to JSON data."""
    if isinstance(category, pd.Interval) and not isinstance(to_level(category.left), str):
        return [to_level(category.left), to_level(category.right), category.closed]
    return to_level(category)
