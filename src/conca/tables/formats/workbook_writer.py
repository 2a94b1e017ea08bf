"""Creating a workbook from a frame, and patching the workbook from which a table was read."""

import io
import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd
lazy import xlsxwriter
lazy from lxml import etree

from conca.runtime.progress import track_items
from conca.tables.formats.cell_formatting import format_column
from conca.tables.formats.cell_references import format_column_name
from conca.tables.formats.cell_text import deduplicate_cells, widen_floats
from conca.tables.formats.dialect import Dialect, TableFile
from conca.tables.formats.frame_edits import ColumnEdit, FrameEdits
from conca.tables.formats.read_log import INTERNAL_FILE_PREFIXES
from conca.tables.formats.sheet_editor import RowEdit, SheetEditor
from conca.tables.formats.sheet_serializer import serialize_sheet
from conca.tables.formats.sources import SheetSource
from conca.tables.formats.xlsx_package import XlsxPackage

#: The limits of the xlsx format. One row is reserved for the header.
MAX_SHEET_ROW_COUNT = 1_048_575
MAX_SHEET_COLUMN_COUNT = 16_384

_CHUNK_ROW_COUNT = 2_000


class PatchedWorkbook(NamedTuple):
    """The result of `patch_workbook`."""

    content: bytes
    #: For each column name, the row indices of the changed cells that were not written.
    locked_rows: dict[str, list[int]]


def create_workbook(frame: pd.DataFrame) -> bytes:
    """Return an xlsx workbook whose one sheet has the header and the cells of `frame`."""
    _check_sheet_size(len(frame), len(frame.columns))
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as workbook:
        sheet_name = workbook.add_worksheet().name
    package = XlsxPackage(content.getvalue())
    package.replace_part(package.find_sheet_part(sheet_name), serialize_sheet(frame, package))
    return package.serialize()


def patch_workbook(table: TableFile, edits: FrameEdits, dialect: Dialect) -> PatchedWorkbook:
    """Return the xlsx workbook of `table` with `edits`. All other cells and parts are copied."""
    source = table.source
    assert isinstance(source, SheetSource)
    _check_sheet_size(0, source.free_column_index + len(edits.added_columns.columns))
    try:
        package = XlsxPackage(source.content)
        editor = SheetEditor(package, source.sheet_name, source.spanning_ranges)
        editor.copy_column_styles(_find_example_rows(table, source, edits))
        editor.apply_edits(_iterate_row_edits(table, source, edits, dialect))
    except (etree.XMLSyntaxError, LookupError) as error:
        raise ValueError(
            f"the input workbook is malformed ({error}): save it again, or use the suffix .csv"
        ) from error
    if edits.changed_columns:
        package.request_recalculation()
    if editor.locked_cells:
        row_number, column_index = editor.locked_cells[0]
        reference = f"{format_column_name(column_index)}{row_number}"
        warnings.warn(
            "a cell with a formula or inside a merged range is never changed: skipped "
            f"{len(editor.locked_cells):,}, starting with {reference}",
            skip_file_prefixes=INTERNAL_FILE_PREFIXES,
        )
    return PatchedWorkbook(package.serialize(), _group_cells(table, source, editor.locked_cells))


def _group_cells(
    table: TableFile, source: SheetSource, cells: list[tuple[int, int]]
) -> dict[str, list[int]]:
    """Convert the row number and sheet column index of `cells` to row indices by column name."""
    assert table.lines is not None
    names = dict(zip(table.places, table.frame.columns, strict=True))
    row_indices = table.lines[:, 0].searchsorted([row_number for row_number, _ in cells])
    rows_by_name = defaultdict(list)
    for row_index, (_, column_index) in zip(row_indices.tolist(), cells, strict=True):
        rows_by_name[names[column_index - source.first_column_index]].append(row_index)
    return dict(rows_by_name)


def _check_sheet_size(row_count: int, column_count: int) -> None:
    for count, limit, noun in (
        (row_count, MAX_SHEET_ROW_COUNT, "rows"),
        (column_count, MAX_SHEET_COLUMN_COUNT, "columns"),
    ):
        if count > limit:
            raise ValueError(
                f"the table has {count:,} {noun}, above the limit of {limit:,} for a sheet: "
                "use the suffix .csv or .parquet"
            )


def _find_example_rows(table: TableFile, source: SheetSource, edits: FrameEdits) -> dict[int, int]:
    """Map the index of each changed sheet column to the number of its first row with a value."""
    assert table.lines is not None
    example_row_numbers = {}
    for edit in edits.changed_columns:
        has_value = table.frame[edit.cells.name].notna().to_numpy()
        if has_value.any():
            column_index = source.first_column_index + edit.field_index
            example_row_numbers[column_index] = int(table.lines[has_value.argmax(), 0])
    return example_row_numbers


def _iterate_row_edits(
    table: TableFile, source: SheetSource, edits: FrameEdits, dialect: Dialect
) -> Iterator[RowEdit]:
    """Yield the new cells of the header and of each data row, in ascending order of row."""
    assert table.lines is not None
    row_numbers = table.lines[:, 0]
    changed_cells: dict[int, dict[int, object]] = defaultdict(dict)
    for edit in edits.changed_columns:
        values = _convert_changed_cells(edit, source, dialect)
        for row_number, value in zip(row_numbers[edit.row_indices].tolist(), values, strict=True):
            changed_cells[row_number][source.first_column_index + edit.field_index] = value
    added_columns = edits.added_columns
    if len(added_columns.columns) == 0:
        yield from itertools.starmap(RowEdit, sorted(changed_cells.items()))
        return
    if table.header_lines:
        names = map(str, added_columns.columns)
        yield RowEdit(table.header_lines[0], dict(enumerate(names, source.free_column_index)))
    for row_number, cells in _iterate_new_cells(
        added_columns, row_numbers.tolist(), source.free_column_index
    ):
        yield RowEdit(row_number, {**changed_cells.get(row_number, {}), **cells})


def _convert_changed_cells(edit: ColumnEdit, source: SheetSource, dialect: Dialect) -> list[object]:
    """Return the new cells. In a column of numbers or dates stored as text, they are text too."""
    if edit.cells.name in source.text_column_names and edit.cells.name in dialect.styles:
        return [text or None for text in format_column(edit.cells, dialect).to_pylist()]
    return _to_python_cells(edit.cells)


def _iterate_new_cells(
    frame: pd.DataFrame, row_numbers: Iterable[int], first_column_index: int
) -> Iterator[RowEdit]:
    """Yield each row of `frame` with the next of `row_numbers`, converting one chunk at a time."""
    numbers = iter(row_numbers)
    with track_items("writing", range(0, len(frame), _CHUNK_ROW_COUNT)) as chunk_starts:
        for start in chunk_starts:
            chunk = frame.iloc[start : start + _CHUNK_ROW_COUNT]
            columns = [_to_python_cells(cells) for _, cells in chunk.items()]
            for row in zip(*columns, strict=True):
                yield RowEdit(next(numbers), dict(enumerate(row, first_column_index)))


def _to_python_cells(cells: pd.Series) -> list[object]:
    """Convert `cells` to Python objects, with None for the missing ones."""
    codes, unique_cells = deduplicate_cells(cells)
    values = widen_floats(unique_cells).tolist()
    return [values[code] if code >= 0 else None for code in codes.tolist()]
