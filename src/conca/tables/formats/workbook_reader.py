"""Reading the table in a workbook. A cell that has a type is never parsed as text."""

import datetime
import io
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
lazy from lxml import etree
lazy from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from conca.io.delimited import HEAD_RECORD_COUNT, Record
from conca.io.files import check_file_size
from conca.runtime.progress import track_items
from conca.tables.formats.column_analysis import FormatHints
from conca.tables.formats.column_naming import assign_column_names
from conca.tables.formats.dialect import Dialect, TableFile
from conca.tables.formats.footer_detection import TAIL_RECORD_COUNT, count_footer_rows
from conca.tables.formats.header_detection import detect_layout
from conca.tables.formats.header_rows import find_repeated_headers
from conca.tables.formats.read_log import ReadLog
from conca.tables.formats.sheet_formulas import SheetFormulas, find_formulas
from conca.tables.formats.size_limits import check_has_rows, check_table_size
from conca.tables.formats.sources import CellRange, SheetSource
from conca.tables.formats.type_inference import MAX_EXACT_INTEGER, build_typed_frame
from conca.tables.schema.value_format import INFINITY_TOKENS, NUMERIC_NA_VALUES, format_value
from conca.utils.validation import check_choice

#: The cells of each row by its 1-based number. An empty cell is "".
type _SheetRows = dict[int, list[Any]]

_ZIP_SIGNATURE = b"PK\x03\x04"  # xlsx, xlsb and ods
_COMPOUND_FILE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # xls
_OPENDOCUMENT_MEMBER = b"mimetype"  # the required first member
_ZIP_MEMBER_NAME_OFFSET = 30
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def is_workbook(content: bytes) -> bool:
    """Return whether `content` starts with the signature of a workbook container."""
    return content.startswith((_ZIP_SIGNATURE, _COMPOUND_FILE_SIGNATURE))


def read_workbook(
    content: bytes,
    sheet_name: str | None,
    has_header: bool | None,
    hints: FormatHints,
    log: ReadLog,
) -> TableFile:
    """Read the table in the sheet `sheet_name`, or by default in the first visible sheet."""
    if content.startswith(_ZIP_SIGNATURE):
        _verify_archive(content)
    sheet = _select_sheet(content, sheet_name, log)
    check_table_size(sheet.height, sheet.width)
    formulas = _read_formulas(content, sheet.name, log)
    first_row_index, first_column_index = sheet.start or (0, 0)
    numbered_rows = enumerate(sheet.to_python(), start=first_row_index + 1)
    rows = {number: row for number, row in numbered_rows if _has_values(row)}

    table = TableFile(pd.DataFrame(), notes=log.notes)
    header, data_rows = _select_data_rows(rows, has_header, table, log)
    merged_ranges = (sheet.merged_cell_ranges or []) if _supports_merged_cells(content) else []
    _repeat_merged_cells(data_rows, merged_ranges, first_column_index)
    fields = list(zip(*data_rows.values(), strict=True))
    field_indices = assign_column_names(header, lambda index: _has_values(fields[index]), log)
    columns: dict[str, Sequence[Any]] = {
        name: fields[index] for name, index in field_indices.items()
    }
    table.frame, text_column_names = _build_frame(columns, table.dialect, hints)
    table.lines = np.column_stack([list(data_rows), list(data_rows)])
    table.places = list(field_indices.values())
    first_table_row_number = table.header_lines[0] if table.header_lines else table.lines[0, 0]
    merged_column_counts = [
        right_index + 1
        for (top_index, _), (bottom_index, right_index) in merged_ranges
        if top_index < table.lines[-1, 0] and bottom_index + 1 >= first_table_row_number
    ]
    table.source = SheetSource(
        content=content,
        sheet_name=sheet.name,
        first_column_index=first_column_index,
        free_column_index=max(
            first_column_index + sheet.width, formulas.free_column_index, *merged_column_counts
        ),
        spanning_ranges=[*merged_ranges, *formulas.array_ranges],
        text_column_names=text_column_names,
    )
    return table


def _read_formulas(content: bytes, sheet_name: str, log: ReadLog) -> SheetFormulas:
    """Find the sheet's formulas, and report those whose values are unknown."""
    try:
        formulas = find_formulas(content, sheet_name)
    except etree.XMLSyntaxError, LookupError:
        return SheetFormulas()  # the values are readable, and `patch_workbook` reports the defect
    references = formulas.uncalculated_references
    if references:
        log.add_skip_note(
            f"formulas without a stored result are read as missing: {len(references):,}, starting "
            f"with {references[0]}. To calculate them, save the file in a spreadsheet application"
        )
    return formulas


def _verify_archive(content: bytes) -> None:
    """Check the size and every checksum. The parser would skip a corrupt list of cell formats."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except _ARCHIVE_ERRORS as error:
        raise _create_format_error(error) from error
    check_file_size(sum(member.file_size for member in archive.infolist()), "the unpacked file")
    try:
        corrupt_name = archive.testzip()
    except _ARCHIVE_ERRORS as error:
        raise _create_format_error(error) from error
    if corrupt_name is not None:
        raise _create_format_error(f"its part {corrupt_name} is corrupt")


def _create_format_error(cause: object) -> ValueError:
    return ValueError(
        f"the file is not a workbook that can be read ({cause}): save it as xlsx or CSV"
    )


def _supports_merged_cells(content: bytes) -> bool:
    """Return False for an ods file, whose merged ranges the parser cannot read."""
    return not content.startswith(_OPENDOCUMENT_MEMBER, _ZIP_MEMBER_NAME_OFFSET)


def _select_sheet(content: bytes, sheet_name: str | None, log: ReadLog) -> CalamineSheet:
    """Load `sheet_name`, or by default the first visible sheet with several rows and columns."""
    has_merged_cells = _supports_merged_cells(content)
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
        if sheet_name:
            names = [check_choice("sheet", sheet_name, workbook.sheet_names)]
        if not names:
            raise _create_format_error("it has no visible worksheet")
        sheets = []
        for name in names:
            sheets.append(workbook.get_sheet_by_name(name, load_merged_cells=has_merged_cells))
            if sheets[-1].height > 1 and sheets[-1].width > 1:
                break
    except CalamineError as error:
        raise _create_format_error(error) from error
    sheet = max(sheets, key=lambda sheet: (sheet.height > 1, sheet.width > 1))
    if len(names) > 1:
        log.add_note(f"read the sheet {sheet.name}, of {', '.join(names)}")
    return sheet


def _has_values(cells: Sequence[object]) -> bool:
    return any(not isinstance(cell, str) or cell.strip() for cell in cells)


def _select_data_rows(
    rows: _SheetRows, has_header: bool | None, table: TableFile, log: ReadLog
) -> tuple[list[str], _SheetRows]:
    """Return the column names and the data rows, and store the header's position in `table`."""
    row_numbers = list(rows)
    head = _format_records(rows, row_numbers[:HEAD_RECORD_COUNT])
    layout = detect_layout(head, has_header, log)
    table.dialect.header = layout.header_index is not None
    if layout.header_index is not None:
        table.header_lines = (row_numbers[layout.header_index], row_numbers[layout.header_index])
    row_numbers = row_numbers[layout.first_data_index :]
    if layout.header_index is not None:
        header = head[layout.header_index]
        first_cell = rows[header.first_line][0]
        candidate_numbers = [number for number in row_numbers if rows[number][0] == first_cell]
        candidates = _format_records(rows, candidate_numbers)
        repeated_numbers = find_repeated_headers(header.cells, candidates, log)
        row_numbers = [number for number in row_numbers if number not in repeated_numbers]
    check_has_rows(len(row_numbers))

    def count_label(field_index: int, label: str) -> int:
        return [rows[number][field_index] for number in row_numbers].count(label)

    tail = _format_records(rows, row_numbers[-TAIL_RECORD_COUNT:])
    row_count = len(row_numbers) - count_footer_rows(tail, count_label, log)
    return layout.column_names, {number: rows[number] for number in row_numbers[:row_count]}


def _format_records(rows: _SheetRows, row_numbers: list[int]) -> list[Record]:
    """Convert rows to text, from which only the header and the footer are detected."""
    return [Record(number, number, list(map(_format_cell, rows[number]))) for number in row_numbers]


def _format_cell(value: object) -> str:
    """Convert a cell to text, omitting a time of day of midnight."""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return format_value(value)


def _repeat_merged_cells(
    rows: _SheetRows, merged_ranges: list[CellRange], first_column_index: int
) -> None:
    """Copy the value of each merged range to all rows that it spans."""
    last_row_number = next(reversed(rows))
    for (top_index, left_index), (bottom_index, _) in merged_ranges:
        top_row = rows.get(top_index + 1, [])
        field_index = left_index - first_column_index
        if not 0 <= field_index < len(top_row):
            continue
        for row_number in range(top_index + 2, min(bottom_index + 1, last_row_number) + 1):
            if row_number in rows:
                rows[row_number][field_index] = top_row[field_index]


def _build_frame(
    columns: dict[str, Sequence[Any]], dialect: Dialect, hints: FormatHints
) -> tuple[pd.DataFrame, frozenset[str]]:
    """Return the typed frame, and the names of the columns that have only text cells."""
    typed_columns = {}
    text_columns = {}
    with track_items("reading", columns.items()) as items:
        for name, cells in items:
            texts = [cell if isinstance(cell, str) else "" for cell in cells]
            typed_cells = [None if isinstance(cell, str) else cell for cell in cells]
            if typed_cells.count(None) < len(cells):
                typed_columns[name] = _convert_typed_cells(typed_cells)
                tokens = {text.strip() for text in set(texts)}
                if "NA" in tokens:
                    hints = replace(hints, is_na_missing=True)
                other_tokens = tokens - NUMERIC_NA_VALUES
                if not other_tokens:
                    continue
                if other_tokens <= INFINITY_TOKENS and typed_columns[name].dtype.kind == "f":
                    typed_columns[name] = _insert_infinities(typed_columns[name], texts)
                    continue
            text_columns[name] = pa.chunked_array([texts], pa.string())
    text_column_names = frozenset(columns.keys() - typed_columns.keys())

    frame_columns = dict(build_typed_frame(text_columns, dialect, hints).items())
    dialect.decimal = "."  # typed cells have no locale
    for name, typed_series in typed_columns.items():
        if name in frame_columns:
            dialect.styles.pop(name, None)
            typed_series = _merge_cells(typed_series, frame_columns[name])
        frame_columns[name] = typed_series
    return pd.DataFrame({name: frame_columns[name] for name in columns}), text_column_names


def _convert_typed_cells(cells: list[Any]) -> pd.Series:
    """Convert `cells`, with None for missing ones, to the dtype that their types share."""
    cell_types = set(map(type, cells))
    is_complete = type(None) not in cell_types
    cell_types.discard(type(None))
    if cell_types <= {int, float}:
        numbers = np.array(cells, np.float64)
        is_integer = (numbers == np.round(numbers)) & (np.abs(numbers) < MAX_EXACT_INTEGER)
        return pd.Series(numbers.astype(np.int64) if is_integer.all() else numbers)
    if cell_types == {bool}:
        return pd.Series(cells, dtype="bool" if is_complete else "boolean")
    if cell_types <= {datetime.date, datetime.datetime}:
        return pd.Series(cells, dtype="datetime64[us]")
    return pd.Series(
        cells, dtype="timedelta64[us]" if cell_types == {datetime.timedelta} else object
    )


def _insert_infinities(numbers: pd.Series, texts: list[str]) -> pd.Series:
    """Add to `numbers` the infinities in `texts`. A sheet can store an infinity only as text."""
    infinities = [float(text) if text.strip() in INFINITY_TOKENS else np.nan for text in texts]
    return numbers.fillna(pd.Series(infinities))


def _merge_cells(typed_cells: pd.Series, text_cells: pd.Series) -> pd.Series:
    """Combine a column's typed cells and parsed text cells, as objects if their types differ."""
    typed_values = typed_cells.astype(object).where(typed_cells.notna(), None)
    text_values = text_cells.astype(object).where(text_cells.notna(), None)
    has_time_zone = isinstance(text_cells.dtype, pd.DatetimeTZDtype)
    merged = typed_values.where(typed_cells.notna(), text_values)
    if typed_cells.dtype.kind == text_cells.dtype.kind == "M" and not has_time_zone:
        return merged.astype(typed_cells.dtype)
    return _convert_typed_cells(merged.tolist())
