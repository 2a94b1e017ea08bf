"""The content of a binary table file in its own typed form, from which outputs are patched."""

from dataclasses import dataclass

import pyarrow as pa

#: The zero-based (row, column) of the first and the last cell of a range.
type CellRange = tuple[tuple[int, int], tuple[int, int]]


@dataclass(frozen=True)
class SheetSource:
    """A workbook, and the position of a table in one of its sheets. Indices are zero-based."""

    content: bytes
    sheet_name: str
    #: The index of the sheet column that holds field 0 of `TableFile.places`.
    first_column_index: int
    #: The index of the first column to the right of all values, formulas and merged table cells.
    free_column_index: int
    #: The merged ranges and array formulas, whose first cell determines the other cells.
    spanning_ranges: list[CellRange]
    #: The names of the columns that store all their values as text.
    text_column_names: frozenset[str]


@dataclass(frozen=True)
class ParquetSource:
    """The content of a Parquet file, and the settings with which it was written."""

    table: pa.Table
    #: The file's key-value metadata.
    metadata: dict[bytes, bytes]
    compression: str
    has_int96_timestamps: bool
    #: Whether list elements are named "element", as the specification requires, and not "item".
    has_compliant_lists: bool
