"""Detection of a table's header, and of the leading rows that are not data."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from conca.io.delimited import Record, is_formatted_number
from conca.tables.formats.header_rows import (
    Row,
    combine_header_rows,
    find_numeric_columns,
    has_number,
    has_numeric_labels,
    is_annotation_row,
)
from conca.tables.formats.read_log import ReadLog
from conca.tables.schema.value_format import NUMERIC_NA_VALUES


@dataclass(frozen=True)
class HeaderDetectionConfig:
    """Thresholds of header detection. All values are heuristic."""

    #: A row of text is data if at least this fraction of its cells recur in their columns.
    recurring_fraction: float = 0.8
    #: Maximum number of title and metadata rows above the header.
    max_preamble_row_count: int = 30
    #: Maximum number of rows of units or labels below the header.
    max_annotation_row_count: int = 2


CONFIG = HeaderDetectionConfig()


class TableLayout(NamedTuple):
    """The position of a table among the non-empty records of a file."""

    #: One name for each field of a data row; "" for an unnamed column.
    column_names: list[str]
    #: Index of the header's first record, or None if there is no header.
    header_index: int | None
    #: Index of the first data record.
    first_data_index: int


def detect_layout(head: list[Record], has_header: bool | None, log: ReadLog) -> TableLayout:
    """Locate the header and the first data row in `head`, the leading non-empty records.

    If `has_header` is None, it is detected. Each decision is added to `log`.
    """
    if not head:
        raise ValueError("the file is empty: expected at least 1 row")
    rows = [list(map(str.strip, record.cells)) for record in head]
    declares_delimiter = len(rows) > 1 and rows[0][0].lower().startswith("sep=")
    start = 1 if declares_delimiter else 0
    start += _count_preamble_rows(head[start:], rows[start:])
    layout = None if has_header is False else _find_two_row_header(head, rows, start)
    if layout is not None and layout.header_index is not None:
        start = layout.header_index
        log.add_note(f"combined the two header rows from line {head[start].first_line}")
    if start > 0:
        log.add_skip_note(f"skipped the text above line {head[start].first_line}")

    if layout is None:
        first_row, *body = rows[start:]
        if has_header is None:
            has_header = _is_header(first_row, body)
            if not has_header:
                log.add_note("found no header, so the columns are numbered")
        if not has_header:
            return TableLayout([""] * len(first_row), header_index=None, first_data_index=start)
        layout = TableLayout(first_row, header_index=start, first_data_index=start + 1)

    data_index = layout.first_data_index
    for _ in range(CONFIG.max_annotation_row_count):
        if len(rows) < data_index + 2:
            break
        if not is_annotation_row(rows[data_index], layout.column_names, rows[data_index + 1 :]):
            break
        line_number = head[data_index].first_line
        log.add_skip_note(f"skipped line {line_number}, which contains units or labels")
        data_index += 1
    return TableLayout(_align_header(layout.column_names, rows[data_index:]), start, data_index)


def _find_two_row_header(head: list[Record], rows: list[Row], start: int) -> TableLayout | None:
    """Find a header of two adjacent rows that includes row `start` or follows one-cell titles."""
    title_count = next((i for i, row in enumerate(rows) if _count_nonempty_cells(row) > 1), 0)
    for index in sorted({title_count, start - 1, start}):
        if 0 <= index < len(rows) - 2 and head[index + 1].first_line == head[index].last_line + 1:
            names = combine_header_rows(rows[index], rows[index + 1], rows[index + 2 :])
            if names is not None:
                return TableLayout(names, header_index=index, first_data_index=index + 2)
    return None


def _count_nonempty_cells(row: Row) -> int:
    return len(row) - row.count("")


def _count_recurring_cells(row: Row, body: list[Row]) -> int:
    """Count the cells of `row` that also occur in the same column of `body`."""
    recurring_count = 0
    for index, cell in enumerate(row):
        if any(index < len(body_row) and body_row[index] == cell for body_row in body):
            recurring_count += 1
    return recurring_count


def _is_header(row: Row, body: list[Row]) -> bool:
    """Return whether the cells of `row` differ in type or in values from the columns of `body`."""
    labels = []
    has_number_above_numbers = False
    for index in find_numeric_columns(body, len(row)):
        cell = row[index]
        if is_formatted_number(cell):
            has_number_above_numbers = True
        elif cell not in NUMERIC_NA_VALUES and not cell.startswith(("<", ">", "*")):
            return True
        labels.append(cell)
    if has_number_above_numbers:
        return has_numeric_labels(row, body)
    recurring_count = _count_recurring_cells(row, body)
    return not any(labels) and recurring_count < CONFIG.recurring_fraction * len(row)


def _count_preamble_rows(records: list[Record], rows: list[Row]) -> int:
    """Count the title, metadata and column-group rows above the table.

    A preamble row has fewer non-empty cells than a typical row, and the last is followed by a
    header. `rows` are the stripped cells of `records`.
    """
    column_count = Counter(map(len, rows)).most_common(1)[0][0]
    typical_cell_count = sorted(map(_count_nonempty_cells, rows))[len(rows) * 3 // 4]
    for index in range(min(len(rows) - 1, CONFIG.max_preamble_row_count)):
        cell_count = _count_nonempty_cells(rows[index])
        if cell_count >= typical_cell_count:
            break
        is_sparse = cell_count <= max(typical_cell_count / 2, 1)
        precedes_empty_line = records[index + 1].first_line > records[index].last_line + 1
        is_title = is_sparse or precedes_empty_line

        next_row, *body = rows[index + 1 :]
        is_next_row_complete = (
            _count_nonempty_cells(next_row) >= typical_cell_count
            and len(next_row) >= column_count - 1
        )
        if is_next_row_complete and _is_header_below_preamble(next_row, body, is_title=is_title):
            return index + 1
        if not is_title and cell_count > 2:
            break
    return 0


def _is_header_below_preamble(row: Row, body: list[Row], *, is_title: bool) -> bool:
    """Return whether `row` is the header. `is_title` tells if the row above resembles a title.

    Text above numeric columns is sufficient evidence. Weaker evidence requires `is_title`.
    """
    numeric_indices = list(find_numeric_columns(body, len(row)))
    if numeric_indices and not has_number(row):
        return any(row[index] not in NUMERIC_NA_VALUES for index in numeric_indices)
    return is_title and _is_header(row, body)


def _align_header(header: Row, data_rows: list[Row]) -> list[str]:
    """Return the column names with collapsed whitespace, one for each field of `data_rows`.

    Trailing delimiters in the header alone, or in every data row, do not cause a length mismatch.
    """
    names = [" ".join(name.split()) for name in header]
    field_counts = set(map(len, data_rows))
    if len(field_counts) != 1:
        return names
    field_count = field_counts.pop()
    has_extra_names = any(header[field_count:])
    has_extra_cells = any(any(row[len(header) :]) for row in data_rows)
    if has_extra_names or has_extra_cells:
        return names
    return names[:field_count] + [""] * (field_count - len(names))
