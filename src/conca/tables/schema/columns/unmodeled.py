"""The column types without visible units."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from conca.tables.schema.cell_parsing import TYPE_PROBE_CELL_COUNT, convert_dtype
from conca.tables.schema.columns.base import Column, ColumnOptions, UnmodeledColumn
from conca.tables.schema.levels import Level

#: `Generator.choice` requires a population size that fits in int64.
_MAX_IDENTIFIER_POPULATION = 2**62
#: Surrogates must be exact in float64. Those of a longer identifier are short integers instead.
_MAX_SURROGATE_DIGIT_COUNT = 14
_LONG_IDENTIFIER_SURROGATE_COUNT = 999_999
#: RFC 2606 reserves this domain, so no surrogate address can receive mail.
_SURROGATE_DOMAIN = "@example.invalid"


class IgnoredColumn(UnmodeledColumn):
    """A column that the user excluded from the model."""

    role = "ignore"


class TextColumn(UnmodeledColumn):
    """Free text: labels of several words that rarely repeat."""

    role = "text"


class EmptyColumn(UnmodeledColumn):
    """A column in which every training cell was missing."""

    role = "empty"
    is_selectable = False

    @classmethod
    def from_cells(cls, cells: pd.Series, options: ColumnOptions) -> Column:
        return cls(name=cells.name, dtype=str(cells.dtype), note="no values", missing_rate=1.0)


@dataclass(eq=False, kw_only=True)
class ConstantColumn(UnmodeledColumn):
    """A column with the same `value` in every training row."""

    role = "constant"
    is_selectable = False

    value: Level

    def repeat_value(self, row_count: int) -> pd.Series:
        """Return `row_count` cells that contain `value`, with the training dtype."""
        return convert_dtype([self.value] * row_count, self.dtype)

    def generate_placeholders(self, row_count: int, rng: np.random.Generator) -> pd.Series:
        return self.repeat_value(row_count)

    def to_saved(self) -> dict[str, Any]:
        return super().to_saved() | {"examples": [self.value]}

    @classmethod
    def _deserialize_fields(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        return super()._deserialize_fields(saved) | {"value": saved["examples"][0]}


@dataclass(eq=False, kw_only=True)
class IdentifierColumn(UnmodeledColumn):
    """Labels of rows, people or accounts. Synthetic rows get surrogates."""

    role = "identifier"

    #: The range of the surrogates of an integer identifier.
    integer_range: tuple[int, int] | None = None
    #: The text that follows each surrogate label, such as a domain for e-mail addresses.
    suffix: str = ""

    @classmethod
    def from_cells(cls, cells: pd.Series, options: ColumnOptions) -> Column:
        return cls.from_description(cells, "as you chose")

    @classmethod
    def from_description(cls, cells: pd.Series, note: str) -> Self:
        """Create the column for training `cells`, which no surrogate will equal."""
        present_cells = cells.dropna()
        has_addresses = any("@" in str(cell) for cell in present_cells[:TYPE_PROBE_CELL_COUNT])
        is_numeric = cells.dtype.kind in "iuf" and len(present_cells) > 0
        return cls(
            name=cells.name,
            dtype=str(cells.dtype),
            note=note,
            missing_rate=1 - len(present_cells) / len(cells),
            integer_range=_choose_surrogate_range(present_cells) if is_numeric else None,
            suffix=_SURROGATE_DOMAIN if has_addresses else "",
        )

    def generate_placeholders(self, row_count: int, rng: np.random.Generator) -> pd.Series:
        """Generate `row_count` unique identifiers, within `integer_range` if they fit."""
        if self.integer_range is None:
            numbers = range(1, row_count + 1)
            labels = pd.Series([f"synthetic-{number}{self.suffix}" for number in numbers])
            return labels.mask(rng.random(row_count) < self.missing_rate)
        minimum, maximum = self.integer_range
        population_size = max(min(maximum - minimum + 1, _MAX_IDENTIFIER_POPULATION), row_count)
        identifiers = minimum + np.sort(rng.choice(population_size, row_count, replace=False))
        has_integer_dtype = self.dtype.lower().startswith(("int", "uint"))
        is_narrow = has_integer_dtype and "64" not in self.dtype
        cells = convert_dtype(identifiers, "int64" if is_narrow else self.dtype)
        return cells.mask(rng.random(row_count) < self.missing_rate)

    def to_saved(self) -> dict[str, Any]:
        saved = super().to_saved() | {"examples": list(self.integer_range or ())}
        return saved | {"suffix": self.suffix} if self.suffix else saved

    @classmethod
    def _deserialize_fields(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        integer_range = tuple(saved["examples"]) or None
        fields = {"integer_range": integer_range, "suffix": saved.get("suffix", "")}
        return super()._deserialize_fields(saved) | fields


def _choose_surrogate_range(cells: pd.Series) -> tuple[int, int]:
    """Choose the integers with one digit more than any of `cells`, which reveals only a length."""
    digit_count = len(f"{min(abs(cells.max()), _MAX_IDENTIFIER_POPULATION):.0f}")
    if digit_count > _MAX_SURROGATE_DIGIT_COUNT:
        return 1, _LONG_IDENTIFIER_SURROGATE_COUNT
    return 10**digit_count, 10 ** (digit_count + 1) - 1
