"""The categorical column type."""

import numbers
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from conca.tables.schema.cell_parsing import (
    Cells,
    convert_dtype,
    factorize_cells,
    parse_numeric_cells,
)
from conca.tables.schema.column_names import format_closest_matches
from conca.tables.schema.columns.base import (
    UNKNOWN_STATE,
    Column,
    ColumnOptions,
    ModeledColumn,
    PredictionErrors,
)
from conca.tables.schema.columns.unmodeled import EmptyColumn
from conca.tables.schema.levels import (
    MAX_LEVEL_COUNT,
    LabelCounts,
    Level,
    assign_level_states,
    count_labels,
    merge_equivalent_labels,
)
from conca.tables.schema.value_format import (
    BOOLEAN_TOKENS,
    NA_VALUES,
    ValueFormat,
    format_value,
    is_missing,
    normalize_text,
)
lazy from conca.tables.schema.personal_data import is_sensitive_label

#: A note lists the levels if the list has at most this many characters, and else counts them.
_MAX_LEVEL_LIST_LENGTH = 40
#: Keeps a uniform draw inside its state's interval despite the rounding of cumulative sums.
_SAMPLING_MARGIN = 1e-9
_CHECK_MARKS = ("x", "✓", "✔", "☑", "checked", "ticked", "selected", "on")
#: A comma that cannot be a thousands separator.
_DECIMAL_COMMA = re.compile(r",(?!\d{3}\b)")


@dataclass(eq=False, kw_only=True)
class CategoryColumn(ModeledColumn):
    """One state per level, except that the rare levels of a high-cardinality column share one.

    A value of this column is an index into `levels`.
    """

    role = "category"

    #: The distinct labels in sorted order.
    levels: list[Level]
    #: The number of training cells with each level.
    level_counts: np.ndarray
    #: The state of each level.
    level_states: np.ndarray
    #: Whether numeric levels are codes, which have no order.
    is_nominal: bool = False
    #: The format of numeric levels in text.
    value_format: ValueFormat | None = None
    #: Whether training labels that contain free text or an identifier were left out of `levels`.
    has_omitted_labels: bool = False

    def __post_init__(self) -> None:
        lengths = (len(self.levels), len(self.level_counts), len(self.level_states))
        if len(set(lengths)) > 1:
            raise ValueError(
                f"the levels, counts and states of column {self.name!r} have lengths {lengths}, "
                "expected equal lengths"
            )
        if self.level_states.min() < 0 or self.level_counts.min() <= 0:
            raise ValueError(
                f"column {self.name!r} has minimum state {self.level_states.min()} and minimum "
                f"level count {self.level_counts.min()}, expected at least 0 and 1"
            )

    @classmethod
    def from_cells(cls, cells: pd.Series, options: ColumnOptions) -> Column:
        label_counts = count_labels(cells)
        if not label_counts.labels:
            return EmptyColumn.from_cells(cells, options)
        if label_counts.distinct_count > MAX_LEVEL_COUNT:
            raise ValueError(
                f"column {cells.name!r} has {label_counts.distinct_count:,} levels, above the "
                f"limit of {MAX_LEVEL_COUNT:,}: group its levels or give it the role 'ignore'"
            )
        return cls.from_labels(cells, label_counts, options)

    @classmethod
    def from_labels(
        cls, cells: pd.Series, label_counts: LabelCounts, options: ColumnOptions
    ) -> Self:
        """Create the column from the `label_counts` of its training `cells`."""
        merged = merge_equivalent_labels(label_counts)
        level_states, rare_level_count = assign_level_states(merged.counts, options.max_state_count)
        notes = [describe_levels(merged.levels), *merged.notes]
        if rare_level_count > 1:
            notes.append(f"the {rare_level_count:,} rarest share a state")
        return cls(
            name=cells.name,
            dtype=str(cells.dtype),
            note="; ".join(notes),
            missing_rate=1 - int(merged.counts.sum()) / len(cells),
            levels=merged.levels,
            level_counts=merged.counts,
            level_states=level_states,
            is_nominal=len(merged.levels) > 2,
            value_format=options.value_format,
        )

    def to_saved(self) -> dict[str, Any]:
        saved = super().to_saved() | {
            "levels": list(self.levels),
            "counts": self.level_counts,
            "states": self.level_states,
        }
        if self.is_nominal:
            saved["is_nominal"] = True
        if self.value_format is not None:
            saved["style"] = self.value_format.to_saved()
        if self.has_omitted_labels:
            saved["has_omitted_labels"] = True
        return saved

    @classmethod
    def _deserialize_fields(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        return super()._deserialize_fields(saved) | {
            "levels": saved["levels"],
            "level_counts": np.array(saved["counts"]),
            "level_states": np.array(saved["states"]),
            "is_nominal": saved.get("is_nominal", False),
            "value_format": ValueFormat.from_saved(saved["style"]) if "style" in saved else None,
            "has_omitted_labels": saved.get("has_omitted_labels", False),
        }

    @property
    def is_checkbox(self) -> bool:
        has_one_meaning = len(self.levels) == 1 or all(map(_is_check_mark, self.levels))
        return has_one_meaning and self.missing_rate > 0

    # States

    @cached_property
    def value_state_count(self) -> int:
        return int(self.level_states.max()) + 1

    @property
    def exact_state_mask(self) -> np.ndarray:
        return np.bincount(self.level_states) == 1

    @cached_property
    def state_positions(self) -> np.ndarray | None:
        has_numeric_levels = all(isinstance(level, numbers.Real) for level in self.levels)
        if has_numeric_levels and not self.is_nominal and self.exact_state_mask.all():
            return np.array(self.levels, float)
        return None

    @property
    def state_quantiles(self) -> np.ndarray:
        assert self.state_positions is not None
        return self.state_positions[:, None]

    @cached_property
    def _level_fractions(self) -> np.ndarray:
        """P(level | state of the level) for each level."""
        state_totals = np.bincount(self.level_states, self.level_counts)
        return self.level_counts / state_totals[self.level_states]

    @cached_property
    def _modal_levels(self) -> np.ndarray:
        """The index of the most frequent level of each state."""
        order = np.lexsort((-self.level_counts, self.level_states))
        return order[np.searchsorted(self.level_states[order], np.arange(self.value_state_count))]

    # Conversions among cells, values and states

    @cached_property
    def _level_index_by_text(self) -> dict[str, int]:
        """The level index for every accepted text. Later entries override earlier ones."""
        index_by_text: dict[str, int] = {}
        booleans = [BOOLEAN_TOKENS.get(normalize_text(level)) for level in self.levels]
        if None not in booleans and len(self.levels) <= 2:
            for token, boolean in BOOLEAN_TOKENS.items():
                if boolean in booleans:
                    index_by_text[token] = booleans.index(boolean)
        # In ascending order of count, so that an ambiguous text maps to the most frequent level.
        for level_index in np.argsort(self.level_counts).tolist():
            text = format_value(self.levels[level_index])
            if text.isdecimal():  # Spreadsheets strip the leading zeros of numeric codes.
                index_by_text[text.lstrip("0") or "0"] = level_index
            index_by_text[normalize_text(text)] = level_index
        for level_index, level in enumerate(self.levels):
            index_by_text[format_value(level)] = level_index
        return index_by_text

    def _parse_cell(self, cell: object) -> float:
        """Return the level index of `cell`: NaN if it is missing and infinity if it is unseen."""
        if is_missing(cell):
            return np.nan
        text = format_value(cell).strip()
        for key in (text, normalize_text(text)):
            if key in self._level_index_by_text:
                return self._level_index_by_text[key]
        if text in NA_VALUES:
            return np.nan
        number = self._parse_numeric_text(text) if any(map(str.isdigit, text)) else np.nan
        if not np.isfinite(number):
            return np.inf
        return self._level_index_by_text.get(format_value(number), np.inf)

    def parse_cells(self, cells: Cells) -> np.ndarray:
        indices, unique_cells = factorize_cells(cells)
        return np.array([*map(self._parse_cell, unique_cells), np.nan], float)[indices]

    def parse_cells_approximately(self, cells: pd.Series) -> np.ndarray:
        """Round to the nearest level in a format 1 model, which has no ordinal columns."""
        return self._round_to_levels(cells, max_distance=np.inf)

    def _round_to_levels(self, cells: pd.Series, max_distance: float) -> np.ndarray:
        """Parse `cells`, with an unseen number as the nearest of three or more ordered levels."""
        values = self.parse_cells(cells)
        positions = self.state_positions
        is_unseen = np.isinf(values)
        if positions is not None and len(self.levels) > 2 and is_unseen.any():
            numbers = parse_numeric_cells(cells[is_unseen], self.value_format or ValueFormat())
            midpoints = positions[1:] / 2 + positions[:-1] / 2
            nearest_levels = midpoints.searchsorted(numbers)
            is_near = np.abs(numbers - positions[nearest_levels]) < max_distance
            values[is_unseen] = np.where(is_near, nearest_levels, np.inf)
        return values

    def find_unexpected_cells(self, cells: pd.Series, values: np.ndarray) -> np.ndarray:
        is_unexpected = np.isinf(values)
        if self.has_omitted_labels:
            unseen_cells = cells[is_unexpected].tolist()
            is_unexpected[np.isinf(values)] = [
                not is_sensitive_label(cell) for cell in unseen_cells
            ]
        return is_unexpected

    def parse_number(self, text: str) -> float:
        return self._parse_numeric_text(text)

    def _parse_numeric_text(self, text: str) -> float:
        """Parse `text` in the column's format, or else with a decimal point or comma."""
        if self.value_format is not None:
            [number] = parse_numeric_cells([text], self.value_format)
            if np.isfinite(number):
                return number
        return pd.to_numeric(_DECIMAL_COMMA.sub(".", text), errors="coerce")

    def encode_values(self, values: np.ndarray) -> np.ndarray:
        level_indices = _to_level_indices(values)
        return np.where(level_indices < 0, UNKNOWN_STATE, self.level_states[level_indices])

    def to_numeric_values(self, values: np.ndarray) -> np.ndarray:
        assert self.state_positions is not None
        return np.append(self.state_positions, np.nan)[_to_level_indices(values)]

    def to_cells(self, values: np.ndarray) -> pd.Series:
        labels = np.array([*self.levels, None], object)
        if self.dtype == "category":
            return pd.Series(pd.Categorical(labels[_to_level_indices(values)], self.levels))
        return convert_dtype(labels[_to_level_indices(values)], self.dtype)

    def to_cells_like(self, values: np.ndarray, reference_cells: pd.Series) -> pd.Series:
        dtype = reference_cells.dtype
        labels: list[object] = list(self.levels)
        if pd.api.types.is_string_dtype(dtype) and not pd.api.types.is_object_dtype(dtype):
            labels = [format_value(level) for level in self.levels]
        if isinstance(dtype, pd.CategoricalDtype):
            reference_labels = reference_cells.cat.categories
        else:
            reference_labels = reference_cells.value_counts().index
        # In reverse, so that the most frequent variant of a level is assigned last.
        for label in reversed(reference_labels.tolist()):
            level_index = self._parse_cell(label) if isinstance(label, Hashable) else np.nan
            if np.isfinite(level_index):
                labels[int(level_index)] = label
        return pd.Series(np.array(labels, object)[values.astype(int)]).infer_objects()

    def to_probability_frame(self, probabilities: np.ndarray, index: pd.Index) -> pd.DataFrame:
        level_probabilities = probabilities[:, self.level_states] * self._level_fractions
        return pd.DataFrame(level_probabilities, index, self.levels)

    # Statistics of a distribution over the states

    def get_typical_values(self, states: np.ndarray) -> np.ndarray:
        return self._modal_levels[states]

    def sample_values(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # The fractions of each state sum to 1, so state s spans (s, s + 1) of the cumulative sum.
        order = np.argsort(self.level_states, kind="stable")
        cumulative_fractions = self._level_fractions[order].cumsum()
        uniform_draws = rng.uniform(_SAMPLING_MARGIN, 1 - _SAMPLING_MARGIN, len(states))
        return order[np.searchsorted(cumulative_fractions, states + uniform_draws)]

    def estimate_values(self, probabilities: np.ndarray) -> np.ndarray:
        return self.predict_values(probabilities)

    def predict_values(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the most probable level of each row."""
        modal_probabilities = probabilities * self._level_fractions[self._modal_levels]
        return self._modal_levels[modal_probabilities.argmax(axis=1)]

    def compute_value_fractions(self, values: np.ndarray) -> np.ndarray:
        return self._level_fractions[_to_level_indices(values)]

    def compute_prediction_errors(
        self, probabilities: np.ndarray, true_values: np.ndarray
    ) -> PredictionErrors:
        """Compute the misclassification rates of the model and of the most frequent level."""
        return PredictionErrors(
            model=float(np.mean(self.predict_values(probabilities) != true_values)),
            baseline=float(np.mean(self.level_counts.argmax() != true_values)),
        )

    # Text

    def format_values(self, values: np.ndarray) -> list[str]:
        return [format_value(self.levels[int(value)]) for value in values]

    def format_parse_error(self, cell: object) -> str:
        closest_levels = format_closest_matches(cell, self.levels)
        return f"column {self.name!r} has no level {cell!r}: expected one of {closest_levels}"

    def format_prediction_error(self, error: float) -> str:
        return f"{1 - error:.0%} right"


def describe_levels(levels: list[Level]) -> str:
    """List `levels`, or count them if the list is long."""
    summary = ", ".join(map(format_value, levels))
    return summary if len(summary) <= _MAX_LEVEL_LIST_LENGTH else f"{len(levels):,} levels"


def _is_check_mark(level: Level) -> bool:
    """Test whether `level` is a spelling of "checked", such as "Y", "yes" or "x"."""
    text = normalize_text(level)
    return text in _CHECK_MARKS or BOOLEAN_TOKENS.get(text, False)


def _to_level_indices(values: np.ndarray) -> np.ndarray:
    """Convert `values` to integers, with -1 for non-finite values."""
    return np.where(np.isfinite(values), values, -1).astype(int)
