"""The XML of a new worksheet, formatted as text because lxml takes several times as long."""

import html

import pandas as pd

from conca.runtime.progress import track_items
from conca.tables.formats.cell_references import format_column_name
from conca.tables.formats.cell_text import deduplicate_cells, widen_floats
from conca.tables.formats.sheet_values import (
    DATE_COLUMN_WIDTH,
    SerialNumber,
    format_number,
    to_sheet_value,
)
from conca.tables.formats.xlsx_package import XlsxPackage

_CHUNK_ROW_COUNT = 10_000
_FIRST_DATA_ROW_NUMBER = 2
_WORKSHEET_START = (
    '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
    '<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">'
)


def serialize_sheet(frame: pd.DataFrame, package: XlsxPackage) -> bytes:
    """Return a worksheet with the header and cells of `frame`. Date styles go to `package`."""
    formatter = _RowFormatter(package)
    header = pd.DataFrame([list(map(str, frame.columns))], dtype=object)
    row_chunks = [formatter.format_rows(header, first_row_number=1)]
    with track_items("writing", range(0, len(frame), _CHUNK_ROW_COUNT)) as chunk_starts:
        for start in chunk_starts:
            chunk = frame.iloc[start : start + _CHUNK_ROW_COUNT]
            row_chunks.append(formatter.format_rows(chunk, _FIRST_DATA_ROW_NUMBER + start))
    last_reference = f"{format_column_name(max(len(frame.columns) - 1, 0))}{len(frame) + 1}"
    head = (
        f'{_WORKSHEET_START}<dimension ref="A1:{last_reference}"/>'
        f"{_format_column_widths(formatter.date_column_indices)}<sheetData>"
    )
    return b"".join([head.encode(), *row_chunks, b"</sheetData></worksheet>"])


def _format_column_widths(date_column_indices: set[int]) -> str:
    """Return the `cols` element, which must not be empty, or "" if no column has dates."""
    columns = "".join(
        f'<col min="{index + 1}" max="{index + 1}" width="{DATE_COLUMN_WIDTH}" customWidth="1"/>'
        for index in sorted(date_column_indices)
    )
    return f"<cols>{columns}</cols>" if columns else ""


class _RowFormatter:
    """Formats `row` elements, and collects the indices of the columns that contain dates."""

    def __init__(self, package: XlsxPackage) -> None:
        self.date_column_indices: set[int] = set()
        self._package = package
        self._uses_1904_dates = package.uses_1904_dates

    def format_rows(self, frame: pd.DataFrame, first_row_number: int) -> bytes:
        """Return the rows of `frame` in UTF-8, numbered from `first_row_number`."""
        row_numbers = list(map(str, range(first_row_number, first_row_number + len(frame))))
        columns = [
            self._format_cells(cells, column_index, row_numbers)
            for column_index, (_, cells) in enumerate(frame.items())
        ]
        rows = (
            f'<row r="{row_number}">{"".join(cells)}</row>'
            for row_number, *cells in zip(row_numbers, *columns, strict=True)
        )
        return "".join(rows).encode()

    def _format_cells(
        self, cells: pd.Series, column_index: int, row_numbers: list[str]
    ) -> list[str]:
        """Return the `c` element of each of `cells`, or "" for a missing one."""
        codes, unique_cells = deduplicate_cells(cells)
        contents = [
            self._format_content(cell, column_index) for cell in widen_floats(unique_cells).tolist()
        ]
        letters = format_column_name(column_index)
        return [
            f'<c r="{letters}{row_number}"{contents[code]}</c>' if code >= 0 else ""
            for row_number, code in zip(row_numbers, codes.tolist(), strict=True)
        ]

    def _format_content(self, cell: object, column_index: int) -> str:
        """Return the part of a `c` element between its reference and its end tag."""
        match to_sheet_value(cell, self._uses_1904_dates):
            case str(text):  # an inline string is never evaluated as a formula
                attributes = "" if text == text.strip() else ' xml:space="preserve"'
                escaped_text = html.escape(text, quote=False)
                return f' t="inlineStr"><is><t{attributes}>{escaped_text}</t></is>'
            case bool(flag):
                return f' t="b"><v>{flag:d}</v>'
            case SerialNumber(days, number_format):
                self.date_column_indices.add(column_index)
                style_index = self._package.derive_style(0, number_format)
                return f' s="{style_index}"><v>{format_number(days)}</v>'
            case number:
                return f"><v>{format_number(number)}</v>"
