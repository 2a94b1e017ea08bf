"""Conversions between pandas cells of any dtype and float64 values."""

import datetime
import decimal
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from conca.tables.schema.format_inference import infer_formats
from conca.tables.schema.value_format import (
    NUMERIC_NA_VALUES,
    ValueFormat,
    create_date_format,
    format_value,
    is_missing,
    to_seconds,
)

#: The cells of one column. A list must be short, because it is not deduplicated.
type Cells = pd.Series | Sequence[Any]

#: The number of leading cells that are inspected to find strings in an object column.
TYPE_PROBE_CELL_COUNT = 100

#: The format of dates that are stored as integers, such as 20240131.
INTEGER_DATE_FORMAT = ValueFormat(date="%Y%m%d")
#: The integers that represent a missing date.
INTEGER_NULL_DATES = (0, 99_999_999)
_MIN_INTEGER_DATE = 1800_01_01
_MAX_INTEGER_DATE = 99_999_999

#: Up to this many cells, a Python loop is faster than `pandas.factorize`.
_MAX_LOOP_CELL_COUNT = 16


@dataclass(frozen=True)
class FormatDetectionConfig:
    """The fraction of distinct strings that a format must parse. All values are heuristic."""

    #: If the user requested the number or date role.
    min_fraction_if_requested: float = 0.5
    #: Otherwise. It is below 1 so that a few invalid tokens do not make a numeric column text.
    min_fraction: float = 0.9
    #: Without a requested role, a column with at most this many strings must parse completely.
    max_strict_count: int = 10


FORMAT_DETECTION = FormatDetectionConfig()


class FactorizedCells(NamedTuple):
    """Cells in the form `[*unique_cells, None][index] for index in indices`."""

    indices: np.ndarray
    unique_cells: list[Any]


def factorize_cells(cells: Cells) -> FactorizedCells:
    """Deduplicate `cells`, so that each distinct cell is parsed once.

    Short inputs are returned unchanged, so `unique_cells` may contain duplicates and missing cells.
    """
    if len(cells) <= _MAX_LOOP_CELL_COUNT:
        return FactorizedCells(np.arange(len(cells)), list(cells))
    try:
        indices, unique_cells = pd.factorize(cells)
    except TypeError:  # Lists and dicts are unhashable.
        indices, unique_cells = pd.factorize(pd.Series(cells).astype("str"))
    return FactorizedCells(indices, unique_cells.tolist())


def has_text_cells(cells: pd.Series) -> bool:
    """Test whether `cells` has a string dtype, or the object dtype with a string near its start."""
    if pd.api.types.is_object_dtype(cells.dtype):
        return any(isinstance(cell, str) for cell in cells.iloc[:TYPE_PROBE_CELL_COUNT])
    return pd.api.types.is_string_dtype(cells.dtype)


def detect_cell_format(cells: pd.Series, expects_dates: bool | None = None) -> ValueFormat | None:
    """Detect the number or date format of `cells`, or return None if they are labels.

    `expects_dates` is True if the user requested dates, False for numbers and None for neither.
    """
    if isinstance(cells.dtype, pd.CategoricalDtype) and expects_dates is None:
        return None
    if cells.dtype.kind in "biufm":
        return None if expects_dates else ValueFormat()
    if cells.dtype.kind == "M":
        return create_date_format(cells)
    unique_cells = [cell for cell in factorize_cells(cells).unique_cells if not is_missing(cell)]
    if unique_cells:
        if all(isinstance(cell, datetime.date) for cell in unique_cells):
            return ValueFormat(date="%Y-%m-%d")
        if all(isinstance(cell, numbers.Real | decimal.Decimal) for cell in unique_cells):
            return ValueFormat()
    texts = pd.Series([format_value(cell) for cell in unique_cells], dtype="str")
    texts = texts.str.strip().drop_duplicates()
    texts = texts[~texts.isin(NUMERIC_NA_VALUES)]
    if expects_dates is None:
        return _detect_text_format(texts)
    return _detect_requested_text_format(texts, expects_dates)


def has_integer_dates(cells: pd.Series) -> bool:
    """Test whether numeric `cells` are many valid dates such as 20240131, or null dates."""
    if cells.dtype.kind not in "iuf":
        return False
    maximum = cells.to_numpy(float, na_value=0).max()
    if not _MIN_INTEGER_DATE <= maximum <= _MAX_INTEGER_DATE:
        return False
    distinct_cells = cells.dropna().drop_duplicates()
    distinct_cells = distinct_cells[~distinct_cells.isin(INTEGER_NULL_DATES)]
    if len(distinct_cells) <= FORMAT_DETECTION.max_strict_count:
        return False
    if distinct_cells.min() < _MIN_INTEGER_DATE:
        return False
    return bool(np.isfinite(parse_numeric_cells(distinct_cells, INTEGER_DATE_FORMAT)).all())


def _detect_text_format(texts: pd.Series) -> ValueFormat | None:
    """Detect the format of distinct `texts`. Dates with an ambiguous format count as labels."""
    is_strict = len(texts) <= FORMAT_DETECTION.max_strict_count
    candidates = infer_formats(texts, 1.0 if is_strict else FORMAT_DETECTION.min_fraction)
    if not candidates:
        return None
    value_format = candidates[0].value_format
    return None if value_format.date and len(candidates) > 1 else value_format


def _detect_requested_text_format(texts: pd.Series, expects_dates: bool) -> ValueFormat | None:
    """Detect a date format of distinct `texts` if `expects_dates`, and else a number format."""
    if not expects_dates:  # `infer_formats` treats leading zeros as evidence of a code.
        texts = texts.str.replace(r"^0+(\d)", r"\1", regex=True)
    candidates = infer_formats(texts, FORMAT_DETECTION.min_fraction_if_requested)
    if candidates and bool(candidates[0].value_format.date) == expects_dates:
        return candidates[0].value_format
    return None


def parse_numeric_cells(cells: Cells, value_format: ValueFormat) -> np.ndarray:
    """Convert `cells` to float64: NaN where missing, and infinity where `value_format` fails."""
    if isinstance(cells, pd.Series):
        if cells.dtype.kind in "biuf" and not value_format.date:
            return cells.to_numpy(np.float64, na_value=np.nan)
        if cells.dtype.kind == "m":
            return cells.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        if cells.dtype.kind == "M" and value_format.date:
            return to_seconds(cells)
    indices, unique_cells = factorize_cells(cells)
    unique_values = np.full(len(unique_cells) + 1, np.nan)
    unparsed_texts = {}
    accepts_integers = value_format == INTEGER_DATE_FORMAT
    for index, cell in enumerate(unique_cells):
        if accepts_integers and isinstance(cell, numbers.Real) and not is_missing(cell):
            unparsed_texts[index] = format_value(cell)
        elif isinstance(cell, str):
            if cell.strip() not in NUMERIC_NA_VALUES:
                unparsed_texts[index] = cell.strip()
        elif not is_missing(cell):
            unique_values[index] = _convert_scalar(cell, value_format)
    # A query may use the default format even if the training file used another.
    default_format = ValueFormat(date="ISO8601" if value_format.date else "")
    for candidate_format in (value_format, default_format):
        if not unparsed_texts:
            break
        parsed = candidate_format.parse_texts(list(unparsed_texts.values()))
        unique_values[list(unparsed_texts)] = np.where(np.isnan(parsed), np.inf, parsed)
        unparsed_texts = {
            index: text for index, text in unparsed_texts.items() if np.isinf(unique_values[index])
        }
    return unique_values[indices]


def _convert_scalar(cell: Any, value_format: ValueFormat) -> float:
    """Convert a `cell` that is not a string to a value, or to infinity if its type is wrong."""
    try:
        if value_format.date:
            return np.inf if isinstance(cell, numbers.Real) else to_seconds([cell])[0]
        return cell.total_seconds() if hasattr(cell, "total_seconds") else float(cell)
    except TypeError, ValueError, OverflowError:
        return np.inf


def convert_dtype(elements: Cells | np.ndarray, dtype: str) -> pd.Series:
    """Convert `elements` to `dtype`, or to its nullable counterpart if any element is missing."""
    cells = pd.Series(elements, dtype=object if dtype in ("object", "category") else None)
    is_nullable = not dtype.startswith(("int", "uint", "bool")) or "[" in dtype
    if not is_nullable and cells.isna().any():
        dtype = "boolean" if dtype.startswith("bool") else "Int64"
    try:
        return cells.astype(dtype)
    except TypeError, ValueError:  # The name of a parametric dtype may not define it.
        return cells.infer_objects()
