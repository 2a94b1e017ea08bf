"""The difference between the frame of a `TableFile` and a modified copy."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from conca.tables.formats.dialect import TableFile
from conca.tables.schema.dtypes import find_changed_rows
from conca.utils.exceptions import ParameterError


class ColumnEdit(NamedTuple):
    """The changed cells of one column."""

    #: The column's entry in `TableFile.places`.
    field_index: int
    row_indices: np.ndarray
    #: The new cell of each of `row_indices`, as a Series with the column's name.
    cells: pd.Series


class FrameEdits(NamedTuple):
    """All that an output changes in its source."""

    changed_columns: list[ColumnEdit]
    added_columns: pd.DataFrame


def find_edits(table: TableFile, frame: pd.DataFrame) -> FrameEdits:
    """Compare `frame` with `table.frame`, by row position and column name."""
    if len(frame) != len(table.frame):
        raise ParameterError(
            "frame",
            f"has {len(frame):,} rows, expected the {len(table.frame):,} of the table: "
            "use write_table to add or remove rows",
        )
    changed_columns = []
    for name, field_index in zip(table.frame.columns, table.places, strict=True):
        if name not in frame.columns:
            raise ParameterError(
                "frame", f"lacks the table's column {name!r}: use write_table to remove columns"
            )
        row_indices = find_changed_rows(table.frame[name], frame[name])
        if len(row_indices) > 0:
            cells = frame[name].iloc[row_indices]
            changed_columns.append(ColumnEdit(field_index, row_indices, cells))
    return FrameEdits(changed_columns, frame.loc[:, ~frame.columns.isin(table.frame.columns)])
