"""The column type for numbers with detection limits, such as "<0.5" and ">100"."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from conca.tables.schema.binning import ValueCounts, count_values, find_step
from conca.tables.schema.cell_parsing import (
    Cells,
    convert_dtype,
    detect_cell_format,
    factorize_cells,
    parse_numeric_cells,
)
from conca.tables.schema.columns.base import ColumnOptions
from conca.tables.schema.columns.number import NumberColumn
from conca.tables.schema.microaggregation import coarsen_extremes
from conca.tables.schema.value_format import ValueFormat

_INEQUALITY = re.compile(r"(?P<operator>[<≤>≥])=?\s*(?P<limit>[^<>]{1,20})")
_OPEN_END = re.compile(r"(?P<limit>\d[\d.,]{0,19}) ?(\+|or (more|over|older))")
_NONDETECT = re.compile(
    r"(?i)bdl|blq|bql|bloq|lod|not detected|non-?detect(ed)?|undetect(ed|able)"
    r"|below (the )?(detection( limit)?|limit( of detection)?|lod|loq)"
)
#: "ND" means "not detected" only if the distribution is truncated, and else "no data".
_AMBIGUOUS_NONDETECT = "ND"
#: A distribution is truncated if its lowest decile of logarithms is at most this many times as wide
#: as the next one. The ratio is heuristic. A normal sample of 100 has about 2.8.
_MAX_TRUNCATED_DECILE_RATIO = 1.5
_MAX_LABEL_COUNT = 30
#: The substitute for an upper limit exceeds it by this fraction of the measured range.
_UPPER_MARGIN = 0.05


class _Censoring(NamedTuple):
    """The meaning of a censored label."""

    is_below: bool
    #: The text of the limit, which is not a number in "<LOD" and is empty in "not detected".
    limit: str


class _Limit(NamedTuple):
    """A `_Censoring` whose limit is a number."""

    is_below: bool
    value: float


@dataclass(eq=False, kw_only=True)
class CensoredColumn(NumberColumn):
    """Numbers, some of which are known only to be below or above a limit.

    The value of a censored cell is a substitute that no measured value equals. Below a positive
    limit it is about half the limit, as is conventional for concentrations.
    """

    #: The substitute for each censored label.
    substitutes: dict[str, float] = field(default_factory=dict)
    #: The minimum and maximum measured value.
    measured_range: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def detect_column(cls, cells: pd.Series, options: ColumnOptions) -> CensoredColumn | None:
        """Create the column if `cells` are numbers and a few censored labels, or return None."""
        indices, unique_cells = factorize_cells(cells)
        censorings = list(map(_parse_censoring, unique_cells))
        label_by_key = {
            _normalize_label(cell): cell.strip()
            for cell, censoring in zip(unique_cells, censorings, strict=True)
            if censoring is not None
        }
        if not 0 < len(label_by_key) <= _MAX_LABEL_COUNT:
            return None
        is_censored = np.array([*map(bool, censorings), False])[indices]
        value_format = detect_cell_format(cells[~is_censored].astype(object))
        if value_format is None or value_format.date:
            return None
        measured_counts = count_values(parse_numeric_cells(cells[~is_censored], value_format))
        measured = measured_counts.values
        labels = list(label_by_key.values())
        if _AMBIGUOUS_NONDETECT in labels and not _is_truncated(measured_counts):
            labels.remove(_AMBIGUOUS_NONDETECT)
        if len(measured) == 0 or not labels:
            return None
        # The substitutes are stored, so they must not be computed from the exact extremes.
        stored = coarsen_extremes(measured_counts, find_step(measured)).values
        substitutes: dict[str, float] = {}
        for label in labels:
            taken = np.append(measured, list(substitutes.values()))
            substitutes[label] = _choose_substitute(label, value_format, stored, taken)
        values = _parse_censored_cells(cells, value_format, substitutes)
        column = cls.from_values(cells, count_values(values), value_format, options, measured)
        return replace(
            column,
            note=f"{column.note}; censored: {', '.join(substitutes)}",
            is_text_encoded=True,
            substitutes=substitutes,
            measured_range=(float(stored[0]), float(stored[-1])),
        )

    def to_saved(self) -> dict[str, Any]:
        fields = {"substitutes": self.substitutes, "measured_range": list(self.measured_range)}
        return super().to_saved() | fields

    @classmethod
    def _deserialize_fields(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        return super()._deserialize_fields(saved) | {
            "substitutes": saved["substitutes"],
            "measured_range": tuple(saved["measured_range"]),
        }

    def parse_cells(self, cells: Cells) -> np.ndarray:
        return _parse_censored_cells(cells, self.value_format, self.substitutes)

    def round_values(self, values: np.ndarray) -> np.ndarray:
        """Round to `step`, or to the nearest substitute for a value beyond a limit."""
        substitutes = np.array(list(self.substitutes.values()))
        nearest = substitutes[np.abs(values[:, None] - substitutes).argmin(axis=1)]
        rounded = super().round_values(values)
        minimum, maximum = self.measured_range
        is_below = (rounded < minimum) & (nearest < minimum)
        is_above = (rounded > maximum) & (nearest > maximum)
        return np.where(is_below | is_above | (values == nearest), nearest, rounded)

    def format_values(self, values: np.ndarray) -> list[str]:
        label_by_value = {value: label for label, value in self.substitutes.items()}
        texts = super().format_values(values)
        return [label_by_value.get(value, text) for value, text in zip(values, texts, strict=True)]

    def _convert_values(self, values: np.ndarray, dtype: str) -> pd.Series:
        if dtype.lower().startswith(("float", "int")):
            return super()._convert_values(values, dtype)
        return convert_dtype([text or None for text in self.format_values(values)], dtype)


def _parse_censoring(cell: object) -> _Censoring | None:
    """Parse a label such as "<0.5", "90+" or "not detected", or return None for another `cell`."""
    if not isinstance(cell, str):
        return None
    text = cell.strip()
    if match := _INEQUALITY.fullmatch(text):
        return _Censoring(is_below=match["operator"] in "<≤", limit=match["limit"])
    if match := _OPEN_END.fullmatch(text):
        return _Censoring(is_below=False, limit=match["limit"])
    if text == _AMBIGUOUS_NONDETECT or _NONDETECT.fullmatch(text):
        return _Censoring(is_below=True, limit="")
    return None


def _parse_limit(cell: object, value_format: ValueFormat) -> _Limit | None:
    """Parse a censored label with a numeric limit, or return None for another `cell`."""
    censoring = _parse_censoring(cell)
    if censoring is None:
        return None
    [value] = parse_numeric_cells([censoring.limit], value_format).tolist()
    return _Limit(censoring.is_below, value) if np.isfinite(value) else None


def _is_truncated(value_counts: ValueCounts) -> bool:
    """Test whether positive values start abruptly, as they do at a detection limit."""
    values, counts = value_counts
    if len(values) == 0 or values[0] <= 0:
        return False
    deciles = np.quantile(np.log(values), [0, 0.1, 0.2], weights=counts, method="inverted_cdf")
    lowest_width, next_width = np.diff(deciles)
    return bool(lowest_width <= _MAX_TRUNCATED_DECILE_RATIO * next_width)


def _normalize_label(label: str) -> str:
    return "".join(label.split()).casefold()


def _parse_censored_cells(
    cells: Cells, value_format: ValueFormat, substitutes: Mapping[str, float]
) -> np.ndarray:
    """Parse `cells` as numbers, with `substitutes` or the limit in place of a censored label."""
    values = parse_numeric_cells(cells, value_format)
    if not np.isinf(values).any():
        return values
    value_by_key = {_normalize_label(label): value for label, value in substitutes.items()}
    indices, unique_cells = factorize_cells(cells)
    value_by_limit = {
        _parse_limit(label, value_format): value for label, value in substitutes.items()
    }

    def find_substitute(cell: object) -> float:
        if (value := value_by_key.get(_normalize_label(str(cell)))) is not None:
            return value
        limit = _parse_limit(cell, value_format)
        if limit is None:
            return np.inf
        is_halved = limit.is_below and limit.value > 0
        return value_by_limit.get(limit, limit.value / 2 if is_halved else limit.value)

    replacements = list(map(find_substitute, unique_cells))
    return np.where(np.isinf(values), np.array([*replacements, np.nan])[indices], values)


def _choose_substitute(
    label: str, value_format: ValueFormat, measured: np.ndarray, taken: np.ndarray
) -> float:
    """Choose the value of a censored `label`. It differs from all `taken` values."""
    censoring = _parse_censoring(label)
    assert censoring is not None
    [limit] = parse_numeric_cells([censoring.limit], value_format)
    if not np.isfinite(limit):
        limit = measured[0] if censoring.is_below else measured[-1]
    margin = max(_UPPER_MARGIN * np.ptp(measured), find_step(measured)) or 1.0
    if not censoring.is_below:
        substitute = limit + margin
    else:
        substitute = limit / 2 if limit > 0 else limit - margin
    while substitute in taken:
        substitute += (limit - substitute) / 1024
    return float(substitute)
