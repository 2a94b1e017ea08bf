"""The positions of a sheet's formulas, which the parser of its values does not report."""

import re
from dataclasses import dataclass, field

lazy from lxml import etree

from conca.tables.formats.cell_references import format_column_name, index_cells, parse_range
from conca.tables.formats.sources import CellRange
from conca.tables.formats.xlsx_package import PARSER_OPTIONS, XlsxPackage, detect_package_suffix

_FORMULA_TAG = re.compile(rb"f(?<=[<:]f)[\s/>]")
_SCAN_BYTE_COUNT = 2**22


@dataclass
class SheetFormulas:
    """A summary of the formulas in one sheet."""

    #: The index of the first column to the right of all formulas.
    free_column_index: int = 0
    #: The results of array formulas and data tables. Only the first cell stores the formula.
    array_ranges: list[CellRange] = field(default_factory=list)
    #: The cells whose formula has no stored result, as in a workbook that a program wrote.
    uncalculated_references: list[str] = field(default_factory=list)


def find_formulas(content: bytes, sheet_name: str) -> SheetFormulas:
    """Summarize the formulas of `sheet_name`. The result is empty unless `content` is xlsx."""
    formulas = SheetFormulas()
    if detect_package_suffix(content) is None:
        return formulas
    package = XlsxPackage(content)
    part_name = package.find_sheet_part(sheet_name)
    if not _may_have_formulas(package, part_name):
        return formulas
    with package.open_part(part_name) as file:
        row_number = 0
        for _, row in etree.iterparse(file, tag="{*}row", **PARSER_OPTIONS):
            row_number = int(row.get("r", row_number + 1))
            if next(row.iter("{*}f"), None) is not None:
                _record_row_formulas(formulas, row, row_number)
            row.clear()
    return formulas


def _may_have_formulas(package: XlsxPackage, part_name: str) -> bool:
    """Search the part's bytes for a formula's tag, which is far faster than parsing them."""
    with package.open_part(part_name) as file:
        overlap = b""
        while chunk := file.read(_SCAN_BYTE_COUNT):
            if _FORMULA_TAG.search(overlap + chunk):
                return True
            overlap = chunk[-2:]
    return False


def _record_row_formulas(formulas: SheetFormulas, row: etree._Element, row_number: int) -> None:
    for column_index, cell in index_cells(row).items():
        formula = next(cell.iterchildren("{*}f"), None)
        if formula is None:
            continue
        last_column_index = column_index
        if formula.get("t") in ("array", "dataTable") and formula.get("ref"):
            formulas.array_ranges.append(parse_range(formula.get("ref")))
            _, (_, last_column_index) = formulas.array_ranges[-1]
        formulas.free_column_index = max(formulas.free_column_index, last_column_index + 1)
        has_text_result = cell.get("t") in ("str", "inlineStr")  # which can be empty
        if not has_text_result and not cell.findtext("{*}v"):
            reference = f"{format_column_name(column_index)}{row_number}"
            formulas.uncalculated_references.append(reference)
