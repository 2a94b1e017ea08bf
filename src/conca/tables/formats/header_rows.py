"""Tests of single rows near a table's header: year labels, units and a second row of names."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from conca.io.delimited import Record, is_formatted_number
from conca.tables.formats.read_log import ReadLog
from conca.tables.schema.value_format import NUMERIC_NA_VALUES

#: The stripped cells of one record.
type Row = list[str]


@dataclass(frozen=True)
class HeaderRowConfig:
    """Thresholds of the tests. All values are heuristic."""

    #: The number of non-missing cells from which a column's type is judged.
    sample_size: int = 30
    #: A column is numeric if more than this fraction of those cells are numbers.
    numeric_fraction: float = 0.8
    #: The integers that can be years.
    year_range: range = range(1700, 2201)


CONFIG = HeaderRowConfig()

_NUMERIC_DATE = re.compile(r"\d+[-/]\d+[-/]\d")
_HORIZONTAL_RULE = re.compile(r":?[-=]{3,}:?")
_PLACEHOLDERS = ("", "-", "–")
# Survey tools write these below a question that has a single column.
_GENERIC_SUBHEADERS = ("Response", "Open-Ended Response")

_UNIT_SYMBOL = r"[nµμumcdhkMGT]?(?:m|g|s|l|L|mol|Pa|bar|Hz|Wh?|J|N|V|A|B|cal|t)"
_UNIT_WORD = (
    r"(?i:ppm|ppb|ppt|ha|min|h|hrs?|sec|d|yrs?|mi|ft|in|lbs?|oz|mph|kph|knots|psi|rpm|bpm|mmHg|IU|"
    r"deg|K|C|F|pct|percent|pcs|eur|usd|gbp|chf|jpy|count|number|ratio|index|text|string|int|"
    r"integer|float|date|name|(?:year|month|week|day|hour|minute|second|degree|unit|point|"
    r"thousand|million|billion|euro|dollar|met(?:er|re)|gram|tonne|ton|lit(?:er|re))s?)"
)
_UNIT_FACTOR = rf"(?:{_UNIT_SYMBOL}|{_UNIT_WORD}|[%‰$€£]|° ?[CFK]?)(?:\^?-?[123]|[²³]|⁻[¹²³])?"
_UNIT = re.compile(rf"{_UNIT_FACTOR}(?:(?:[ /*·]| per ){_UNIT_FACTOR}){{0,3}}")
_BRACKETED = re.compile(r"\[[^\]]*\]|\([^)]*\)")
# A unit that is also a common marker of a suppressed value.
_CODE_LETTER = re.compile(r"\W?[A-Z]\W?")
_DATE_PLACEHOLDER = re.compile(r"(?i)(?:yy|mm|dd|hh)[ymdhs]*[-/.:][-/.: ymdhs]+")


def has_number(row: Row) -> bool:
    """Return whether any cell of `row` is a number or a numeric date."""
    return any(map(is_formatted_number, row))


def _sample_column(rows: list[Row], index: int) -> list[str]:
    """Return the first non-missing cells of column `index`."""
    cells = (row[index] for row in rows if index < len(row) and row[index] not in NUMERIC_NA_VALUES)
    return list(itertools.islice(cells, CONFIG.sample_size))


def find_numeric_columns(rows: list[Row], column_count: int) -> Iterator[int]:
    """Yield the indices below `column_count` of the columns that are numeric in `rows`."""
    for index in range(column_count):
        cells = _sample_column(rows, index)
        number_count = len(list(filter(is_formatted_number, cells)))
        if number_count > CONFIG.numeric_fraction * len(cells):
            yield index


def _is_year(cell: str) -> bool:
    return len(cell) == 4 and cell.isdecimal() and int(cell) in CONFIG.year_range


def _is_period(cell: str) -> bool:
    return _is_year(cell) or _NUMERIC_DATE.match(cell) is not None


def has_numeric_labels(row: Row, body: list[Row]) -> bool:
    """Return whether the numbers of `row` label their columns: years, dates, or 0, 1, 2, ..."""
    indices = [index for index in find_numeric_columns(body, len(row)) if row[index]]
    labels = [row[index] for index in indices]
    if len(labels) > 2 and labels == list(map(str, range(len(labels)))):
        return row not in body
    if not labels or not all(map(_is_period, labels)):
        return False
    body_cells = [cell for index in indices for cell in _sample_column(body, index)]
    period_count = len(list(filter(_is_period, body_cells)))
    # A single label is weak evidence: the column can be measurements of which one is near 2000.
    if len(labels) == 1:
        has_similar_cell = any(len(cell) == 4 and cell.isdecimal() for cell in body_cells)
        return period_count == 0 and not has_similar_cell
    return period_count < len(body_cells) / 2


def _is_unit(cell: str) -> bool:
    """Return whether `cell` is a known unit, a type name, or any longer word in brackets."""
    if _BRACKETED.fullmatch(cell):
        cell = cell[1:-1].strip()
        # Statistical offices mark suppressed values as "(D)", "[x]" or "(NA)".
        if len(cell) > 2 and any(map(str.isalpha, cell)) and cell not in NUMERIC_NA_VALUES:
            return True
    return bool(_UNIT.fullmatch(cell) or _DATE_PLACEHOLDER.fullmatch(cell))


def _normalize_label(cell: str) -> str:
    return re.sub(r"\W|_", "", cell).casefold()


def is_annotation_row(row: Row, header: Row, body: list[Row]) -> bool:
    """Return whether `row` holds units, question texts or a horizontal rule, and no data.

    Only positive evidence counts, so a row of markers such as "<LOD" or "**" is data.
    """
    if has_number(row):
        return False
    if all(map(_HORIZONTAL_RULE.fullmatch, filter(None, row))) or row[0].startswith('{"ImportId"'):
        return True
    data_rows = list(itertools.dropwhile(lambda body_row: not has_number(body_row), body))
    numeric_indices = list(find_numeric_columns(data_rows, len(row)))
    labels = [row[index] for index in numeric_indices if row[index] not in NUMERIC_NA_VALUES]
    if not labels:  # dashes alone stand for dimensionless units, unless they mark missing cells
        is_empty = len(row) > 1 and set(row) <= set(_PLACEHOLDERS)
        return is_empty and not any(set(filter(None, row)) & set(cells) for cells in body)
    for cell, name in zip(row, header, strict=False):
        if len(cell) > 1 and _normalize_label(cell) == _normalize_label(name) != "":
            return True
    if any(len(label.split()) > 1 and label.endswith("?") for label in labels):
        return True
    other_cells = [cell for index, cell in enumerate(row) if index not in numeric_indices]
    return len(row) > 1 and _are_units(labels, other_cells)


def _are_units(labels: list[str], other_cells: list[str]) -> bool:
    """Return whether the `labels` above numbers are units, given the row's `other_cells`."""
    units = list(filter(_is_unit, labels))
    has_text_value = any(
        cell not in _PLACEHOLDERS and (len(cell) == 1 or not _is_unit(cell)) for cell in other_cells
    )
    if not has_text_value and not all(map(_CODE_LETTER.fullmatch, units)):
        return len(units) >= len(labels) / 2
    # The row resembles data, so one repeated symbol is not enough.
    return len(units) == len(labels) and len(set(units)) > 1


def find_repeated_headers(header: Row, records: Iterable[Record], log: ReadLog) -> set[int]:
    """Return the first line of each record that equals `header`, as in concatenated files."""
    names = list(map(strip_name, header))
    if len(set(filter(None, names))) < 2:  # a single name can also be a value
        return set()
    line_numbers = {
        record.first_line for record in records if list(map(strip_name, record.cells)) == names
    }
    if line_numbers:
        log.add_skip_note(
            f"skipped the lines that repeat the header: {len(line_numbers):,}, "
            f"starting with line {min(line_numbers)}"
        )
    return line_numbers


def strip_name(cell: str) -> str:
    """Strip whitespace, and a byte order mark with the quotes that it hides from the parser."""
    return cell.strip().strip('\ufeff"')


def combine_header_rows(upper: Row, lower: Row, body: list[Row]) -> Row | None:
    """Return the column names if `upper` and `lower` are one header, and otherwise None.

    A name in `upper` spans the empty cells to its right, and `lower` names the columns below it.
    """
    if not _is_two_row_header(upper, lower, body):
        return None
    names = []
    group_name = ""
    for upper_name, lower_name in zip(upper, lower, strict=True):
        group_name = upper_name or group_name
        if not lower_name or lower_name in _GENERIC_SUBHEADERS:
            names.append(upper_name)
        else:
            names.append(f"{group_name}: {lower_name}" if group_name else lower_name)
    return names


def _is_two_row_header(upper: Row, lower: Row, body: list[Row]) -> bool:
    """Return whether both rows are labels, and neither names all columns by itself."""
    upper_names = list(filter(None, upper))
    lower_names = list(filter(None, lower))
    if len(upper) != len(lower) or len(upper_names) < 2:
        return False
    has_gap = any(upper_name and not name for upper_name, name in zip(upper, lower, strict=True))
    if not has_gap and len(set(lower_names)) == len(lower_names):
        return False
    if has_number([name for name in upper_names if not _is_year(name)]):
        return False
    if any(name in _GENERIC_SUBHEADERS for name in lower_names):
        return not any(name in row for row in body for name in _GENERIC_SUBHEADERS)

    spanned_indices = [
        index
        for index in range(upper.index(upper_names[0]), len(upper))
        if not upper[index] and _sample_column(body, index)
    ]
    if not spanned_indices or not all(lower[index] for index in spanned_indices):
        return False
    if has_number(lower):
        return has_numeric_labels(lower, body)
    return next(find_numeric_columns(body, len(lower)), None) is not None
