"""The exact text of cells whose type an output format lacks."""

import json
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from conca.tables.schema.dtypes import has_nested_dtype, normalize_cells, to_value_array
from conca.tables.schema.value_format import format_value

_NESTED_TYPES = (list, tuple, dict, np.ndarray)


def format_cell(cell: object) -> str:
    """Convert `cell` to text without loss: a list or a struct to JSON, and bytes to hexadecimal."""
    if isinstance(cell, _NESTED_TYPES):
        return json.dumps(cell, ensure_ascii=False, default=_to_json_value)
    return cell.hex() if isinstance(cell, bytes) else format_value(cell)


def _to_json_value(value: Any) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else format_cell(value)


def deduplicate_cells(cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Return each cell's index into a series of values, or -1 if it is missing, and that series."""
    cells = _convert_arrow_cells(cells)
    if cells.dtype == object or has_nested_dtype(cells):
        # Cells of several types keep their duplicates, because True equals 1.
        is_present = cells.notna().to_numpy()
        return np.where(is_present, is_present.cumsum() - 1, -1), cells[is_present]
    codes, unique_cells = pd.factorize(cells)
    return codes, pd.Series(unique_cells).astype(cells.dtype)  # `factorize` widens float16


def _convert_arrow_cells(cells: pd.Series) -> pd.Series:
    """Convert the Arrow types that `factorize` rejects, or in which it keeps missing cells."""
    if not isinstance(cells.dtype, pd.ArrowDtype) or has_nested_dtype(cells):
        return cells
    arrow_type = cells.dtype.pyarrow_dtype
    if pa.types.is_dictionary(arrow_type):  # Polars exports unsigned indices, which cannot be -1
        return _convert_arrow_cells(pd.Series(pd.arrays.ArrowExtensionArray(to_value_array(cells))))
    if pa.types.is_floating(arrow_type):  # in Arrow, NaN is not null
        return pd.Series(cells.to_numpy(cells.dtype.numpy_dtype, na_value=np.nan))
    return normalize_cells(cells) if isinstance(arrow_type, pa.BaseExtensionType) else cells


def widen_floats(cells: pd.Series) -> pd.Series:
    """Convert narrow floats to the float64 with the same shortest decimal form, such as 0.1."""
    if cells.dtype.kind != "f" or isinstance(cells.dtype, pd.SparseDtype):
        return cells
    numbers = cells.to_numpy(getattr(cells.dtype, "numpy_dtype", cells.dtype), na_value=np.nan)
    if numbers.dtype.itemsize >= np.dtype(np.float64).itemsize:
        return cells
    return pd.Series(numbers.astype(str).astype(np.float64), cells.index, name=cells.name)
