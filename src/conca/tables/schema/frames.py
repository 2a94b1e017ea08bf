"""Conversion of the table types that users pass to a pandas frame, and back to their dtypes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from conca.tables.schema.dtypes import (
    find_changed_rows,
    has_nested_dtype,
    normalize_cells,
    patch_cells,
)


@dataclass
class FrameHolder:
    """A `frame` with metadata, which is accepted wherever a table is."""

    frame: pd.DataFrame


def is_frame(table: Any) -> bool:
    """Return whether `table` has named columns: a frame of any library, or a `FrameHolder`."""
    return isinstance(table, FrameHolder) or hasattr(table, "columns")


def as_frame(table: Any) -> pd.DataFrame:
    """Convert `table` as `as_source_frame` does, with the dtypes that `normalize_cells` gives."""
    source = as_source_frame(table)
    frame = source
    for position, dtype in enumerate(source.dtypes):
        if isinstance(dtype, pd.ArrowDtype | pd.PeriodDtype):
            frame = source.copy(deep=False) if frame is source else frame
            frame.isetitem(position, normalize_cells(source.iloc[:, position]))
    return frame


def as_source_frame(table: Any) -> pd.DataFrame:
    """Convert a frame of any library, a matrix, a mapping of columns or one row to pandas.

    Nothing is lost: the columns of an Arrow table or a Polars frame stay in Arrow.
    """
    if isinstance(table, FrameHolder):
        table = table.frame
    if isinstance(table, pd.Series):
        table = table.to_dict()
    if isinstance(table, Mapping):
        if any(map(pd.api.types.is_list_like, table.values())):
            return pd.DataFrame(dict(table))
        return pd.DataFrame([dict(table)], dtype=object)
    if not isinstance(table, pd.DataFrame):
        table = _convert_foreign_frame(table)
    if isinstance(table, str | os.PathLike):
        raise ValueError(
            f"the table is the path {str(table)!r}, expected a data frame: "
            "read the file with conca.read_table"
        )
    if _is_row_sequence(table):
        table = pd.DataFrame(table).infer_objects()
    if not isinstance(table, pd.DataFrame):
        raise ValueError(
            f"the table has type {type(table).__name__}, expected a data frame or a matrix"
        )
    if table.columns.has_duplicates:
        duplicate_name = table.columns[table.columns.duplicated()].tolist()[0]
        raise ValueError(f"two columns are named {duplicate_name!r}: rename one")
    return table


def restore_dtypes(table: Any, filled: pd.DataFrame) -> pd.DataFrame:
    """Patch `table` with the cells in which `filled` differs from `as_frame(table)`.

    Each column keeps its dtype, unless that cannot hold its new cells.
    """
    source = as_source_frame(table)
    restored = filled.copy(deep=False)
    for position, (dtype, filled_dtype) in enumerate(
        zip(source.dtypes, filled.dtypes, strict=True)
    ):
        if dtype != filled_dtype or pd.api.types.is_object_dtype(dtype):
            cells = _restore_dtype(source.iloc[:, position], filled.iloc[:, position])
            restored.isetitem(position, cells)
    return restored


def _restore_dtype(cells: pd.Series, filled_cells: pd.Series) -> pd.Series:
    if has_nested_dtype(cells):  # never imputed, and its normalized cells are approximate
        return cells
    row_indices = find_changed_rows(normalize_cells(cells), filled_cells)
    if len(row_indices) == 0:
        return cells
    # The NumPy dtype of a column without values is a default, not the caller's choice.
    is_untyped = cells.dtype in (np.float64, object) and cells.isna().all()
    if is_untyped or isinstance(cells.dtype, pd.CategoricalDtype):
        return filled_cells
    try:
        return patch_cells(cells, row_indices, filled_cells.iloc[row_indices])
    except pa.ArrowException:
        return filled_cells


def _convert_foreign_frame(table: Any) -> Any:
    """Convert the frame of a library other than pandas, and return any other `table` unchanged."""
    if hasattr(table, "to_arrow"):  # Polars otherwise exports view types, which pandas lacks
        table = table.to_arrow()
    if hasattr(table, "__arrow_c_stream__") and not isinstance(table, pa.ChunkedArray):
        return pa.table(table).to_pandas(types_mapper=pd.ArrowDtype)
    return table.to_pandas() if hasattr(table, "to_pandas") else table


def _is_row_sequence(table: object) -> bool:
    """Test whether `table` is a matrix or a sequence of mappings, by its first element."""
    if not isinstance(table, list | tuple | np.ndarray):
        return False
    first_rows = table[:1]
    has_mapping_rows = any(isinstance(row, Mapping) for row in first_rows)
    return np.ndim(first_rows) == (1 if has_mapping_rows else 2)
