"""Setting cells in the XML of one worksheet, which is streamed in batches of rows."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

lazy from lxml import etree

from conca.tables.formats.cell_references import format_column_name, index_cells, parse_range
from conca.tables.formats.sheet_values import (
    DATE_COLUMN_WIDTH,
    NumberFormat,
    SerialNumber,
    SheetValue,
    format_number,
    to_sheet_value,
)
from conca.tables.formats.sources import CellRange
from conca.tables.formats.xlsx_package import (
    PARSER_OPTIONS,
    XlsxPackage,
    create_child,
    serialize_xml,
)

_BATCH_ROW_COUNT = 500
_ROWS_PLACEHOLDER = "conca-rows"
_XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"


class RowEdit(NamedTuple):
    """The new cells of one row, by zero-based column index. None clears a cell."""

    row_number: int
    cells: Mapping[int, object]


class SheetEditor:
    """Applies edits to the sheet `sheet_name` of `package`.

    Attributes
    ----------
    locked_cells : list of (int, int)
        The row number and column index of each cell that was not set, because it contains a
        formula, or is in one of `spanning_ranges` and not its first cell.
    """

    def __init__(
        self, package: XlsxPackage, sheet_name: str, spanning_ranges: list[CellRange]
    ) -> None:
        self.locked_cells: list[tuple[int, int]] = []
        self._package = package
        self._part_name = package.find_sheet_part(sheet_name)
        self._uses_1904_dates = package.uses_1904_dates
        self._spanning_ranges = spanning_ranges
        self._column_styles: dict[int, int] = {}
        self._date_column_indices: set[int] = set()
        self._last_row_number = 1
        self._last_column_index = 0
        self._root: etree._Element = None

    def copy_column_styles(self, example_row_numbers: Mapping[int, int]) -> None:
        """Give the new cells of each column index the style of its cell in the example row."""
        pending = defaultdict(list)
        for column_index, row_number in example_row_numbers.items():
            pending[row_number].append(column_index)
        for row_number, row in self._iterate_rows():
            if not pending:
                break
            for column_index in pending.pop(row_number, []):
                cell = index_cells(row).get(column_index)
                self._column_styles[column_index] = 0 if cell is None else int(cell.get("s", 0))
            row.getparent().remove(row)

    def apply_edits(self, edits: Iterable[RowEdit]) -> None:
        """Replace the sheet's part. `edits` are in ascending order of `row_number`."""
        row_batches = []
        for rows in itertools.batched(self._edit_rows(iter(edits)), _BATCH_ROW_COUNT, strict=False):
            # Below a parent with the sheet's namespaces, the rows need not declare them.
            batch = etree.Element(self._root.tag, nsmap=self._root.nsmap)
            batch.extend(rows)
            xml = etree.tostring(batch, encoding="UTF-8")
            row_batches.append(xml[xml.index(b">") + 1 : xml.rindex(b"<")])
        self._extend_dimension()
        self._widen_date_columns()
        placeholder = etree.Comment(_ROWS_PLACEHOLDER)
        self._root.find("{*}sheetData").append(placeholder)
        head, tail = serialize_xml(self._root).split(etree.tostring(placeholder))
        self._package.replace_part(self._part_name, b"".join([head, *row_batches, tail]))

    def _iterate_rows(self) -> Iterator[tuple[int, etree._Element]]:
        """Yield each row with its number, once the parser has passed it and it can be moved."""
        with self._package.open_part(self._part_name) as file:
            events = etree.iterparse(file, tag=("{*}row", "{*}worksheet"), **PARSER_OPTIONS)
            elements = (element for _, element in events)
            row_number = 0
            element = next(elements)
            self._root = element.getroottree().getroot()
            for next_element in elements:
                if element.getparent().tag.endswith("sheetData"):  # drawings also have a "row"
                    row_number = int(element.get("r", row_number + 1))
                    yield row_number, element
                element = next_element

    def _edit_rows(self, edits: Iterator[RowEdit]) -> Iterator[etree._Element]:
        """Yield the existing rows with their edits, and then a new row for each remaining edit."""
        edit = next(edits, None)
        for row_number, row in self._iterate_rows():
            if edit is not None and edit.row_number == row_number:
                self._edit_row(row, edit)
                edit = next(edits, None)
            yield row
        sheet_data = self._root.find("{*}sheetData")
        for new_edit in itertools.chain([edit] if edit else [], edits):
            row = create_child(sheet_data, "row")
            self._edit_row(row, new_edit)
            yield row

    def _edit_row(self, row: etree._Element, edit: RowEdit) -> None:
        row.set("r", str(edit.row_number))
        row.attrib.pop("spans", None)  # an optional summary of the occupied columns
        cells = index_cells(row)
        has_existing_cells = bool(cells)
        for column_index, value in edit.cells.items():
            reference = f"{format_column_name(column_index)}{edit.row_number}"
            cell = cells.get(column_index)
            has_formula = cell is not None and cell.find("{*}f") is not None
            if has_formula or self._is_spanned(edit.row_number - 1, column_index):
                self.locked_cells.append((edit.row_number, column_index))
            elif cell is not None or value is not None:
                if cell is None:
                    cell = cells[column_index] = create_child(row, "c")
                self._set_cell(cell, reference, column_index, value)
        if has_existing_cells:  # the format requires ascending columns
            extensions = row.findall("{*}extLst")
            for column_index, cell in sorted(cells.items()):
                cell.set("r", f"{format_column_name(column_index)}{edit.row_number}")
                row.append(cell)
            row.extend(extensions)
        self._last_row_number = edit.row_number
        self._last_column_index = max(self._last_column_index, *cells, 0)

    @functools.cached_property
    def _spanning_ranges_by_row(self) -> dict[int, list[CellRange]]:
        ranges_by_row = defaultdict(list)
        for cell_range in self._spanning_ranges:
            (top_index, _), (bottom_index, _) = cell_range
            for row_index in range(top_index, bottom_index + 1):
                ranges_by_row[row_index].append(cell_range)
        return ranges_by_row

    def _is_spanned(self, row_index: int, column_index: int) -> bool:
        for first_cell, last_cell in self._spanning_ranges_by_row.get(row_index, ()):
            if first_cell[1] <= column_index <= last_cell[1]:
                return (row_index, column_index) != first_cell
        return False

    def _set_cell(
        self, cell: etree._Element, reference: str, column_index: int, value: object
    ) -> None:
        """Replace the content of `cell`, keeping its style apart from the number format."""
        sheet_value = None if value is None else to_sheet_value(value, self._uses_1904_dates)
        style_index = int(cell.get("s", self._column_styles.get(column_index, 0)))
        number_format = self._select_number_format(sheet_value, style_index, column_index)
        if number_format is not None:
            style_index = self._package.derive_style(style_index, number_format)
        cell.clear()
        cell.set("r", reference)
        if style_index:
            cell.set("s", str(style_index))
        if isinstance(sheet_value, SerialNumber):
            self._date_column_indices.add(column_index)
            # Without a number format, a serial number would be read as a plain number.
            sheet_value = sheet_value.days if self._package.has_styles else str(value)
        if sheet_value is not None:
            _set_content(cell, sheet_value)

    def _select_number_format(
        self, value: SheetValue | None, style_index: int, column_index: int
    ) -> int | None:
        """Return the number format that `value` needs, or None if `style_index` is suitable."""
        column_style = self._column_styles.get(column_index, 0)
        if isinstance(value, SerialNumber):
            return self._package.get_number_format(column_style) or value.number_format
        if style_index == column_style or not isinstance(value, int | float):
            return None
        has_own_format = self._package.get_number_format(style_index) != NumberFormat.GENERAL
        return None if has_own_format else self._package.get_number_format(column_style)

    def _extend_dimension(self) -> None:
        """Extend the declared range of the cells, to which some readers restrict themselves."""
        dimension = self._root.find("{*}dimension")
        if dimension is None:
            return
        reference = dimension.get("ref", "A1")
        _, (bottom_index, right_index) = parse_range(reference)
        row_number = max(self._last_row_number, bottom_index + 1)
        letters = format_column_name(max(self._last_column_index, right_index))
        dimension.set("ref", f"{reference.partition(':')[0]}:{letters}{row_number}")

    def _widen_date_columns(self) -> None:
        """Set the width of each column that received its first dates and has no width."""
        columns = self._root.find("{*}cols")
        last_sized_number = max(
            (int(column.get("max")) for column in self._root.iterfind("{*}cols/{*}col")), default=0
        )
        for column_index in sorted(self._date_column_indices - self._column_styles.keys()):
            if column_index < last_sized_number:
                continue
            if columns is None:
                columns = create_child(self._root, "cols")
                self._root.find("{*}sheetData").addprevious(columns)
            number = str(column_index + 1)
            create_child(columns, "col").attrib.update(
                {"min": number, "max": number, "width": str(DATE_COLUMN_WIDTH), "customWidth": "1"}
            )


def _set_content(cell: etree._Element, value: bool | float | str) -> None:
    """Store `value` in the empty `cell`. An inline string is never evaluated as a formula."""
    if isinstance(value, str):
        cell.set("t", "inlineStr")
        text = create_child(create_child(cell, "is"), "t")
        text.text = value
        if value != value.strip():
            text.set(_XML_SPACE, "preserve")
    elif isinstance(value, bool):
        cell.set("t", "b")
        create_child(cell, "v").text = str(int(value))
    else:
        create_child(cell, "v").text = format_number(value)
