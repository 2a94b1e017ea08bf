"""Conversion between a sheet's references, such as "B7", and zero-based indices."""

import functools
import string

lazy from lxml import etree

from conca.tables.formats.sources import CellRange


@functools.cache
def format_column_name(column_index: int) -> str:
    """Return the letters of the zero-based `column_index`: A to Z, then AA."""
    prefix_index, letter_index = divmod(column_index, len(string.ascii_uppercase))
    prefix = format_column_name(prefix_index - 1) if prefix_index else ""
    return prefix + string.ascii_uppercase[letter_index]


@functools.cache
def parse_column_name(letters: str) -> int:
    """Return the zero-based index of the column `letters`."""
    number = 0
    for letter in letters.upper():
        number = number * len(string.ascii_uppercase) + string.ascii_uppercase.index(letter) + 1
    return number - 1


def index_cells(row: etree._Element) -> dict[int, etree._Element]:
    """Return the cells of `row` by column index. A cell can omit its reference."""
    cells = {}
    column_index = -1
    for cell in row.iterchildren("{*}c"):
        letters = cell.get("r", "").rstrip(string.digits)
        column_index = parse_column_name(letters) if letters else column_index + 1
        cells[column_index] = cell
    return cells


def parse_range(reference: str) -> CellRange:
    """Convert a `reference` such as "B7" or "$B$7:$C$9" to the indices of its corners."""
    corners = []
    for corner in reference.replace("$", "").split(":"):
        letters = corner.rstrip(string.digits)
        row_number = int(corner.removeprefix(letters) or 1)
        corners.append((row_number - 1, parse_column_name(letters)))
    return corners[0], corners[-1]
