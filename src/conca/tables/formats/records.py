"""Conversion of delimited text to named columns of strings."""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conca.io.delimited import HEAD_RECORD_COUNT, Record, iterate_lines, parse_records
from conca.runtime.progress import ProgressReporter
from conca.tables.formats.arrow_parser import ParsedRows, parse_rows_with_arrow
from conca.tables.formats.column_naming import assign_column_names
from conca.tables.formats.dialect import TableFile
from conca.tables.formats.footer_detection import TAIL_RECORD_COUNT, count_footer_rows
from conca.tables.formats.formula_escaping import unescape_formulas
from conca.tables.formats.header_detection import TableLayout, detect_layout
from conca.tables.formats.header_rows import find_repeated_headers, strip_name
from conca.tables.formats.read_log import ReadLog
from conca.tables.formats.size_limits import check_has_rows, check_table_size
from conca.tables.schema.value_format import join_texts

#: Fraction of the progress bar that parsing takes. Type inference takes the remainder.
PARSING_PROGRESS_FRACTION = 0.7

_MIN_ARROW_ROW_COUNT = HEAD_RECORD_COUNT // 2
_MIN_CHUNK_ROW_COUNT = 200
_CHUNK_CELL_COUNT = 2**16


def read_text_columns(
    table: TableFile, has_header: bool | None, log: ReadLog, report_progress: ProgressReporter
) -> dict[str, pa.ChunkedArray]:
    """Return the unstripped cells of each column in `table.text`, by name.

    This also sets the source positions of `table` (`header_lines`, `lines` and `places`), and
    `header` and `quoted` of its dialect. If `has_header` is None, it is detected.
    """
    assert table.text is not None
    records = parse_records(iterate_lines(table.text), table.dialect.separator)
    records = (record for record in records if not _is_empty_record(record.cells))
    head = list(itertools.islice(records, HEAD_RECORD_COUNT))
    layout = detect_layout(head, has_header, log)
    _set_header_attributes(table, head, layout)

    column_count = len(layout.column_names)
    data_head = head[layout.first_data_index :]
    check_has_rows(len(data_head))
    rows = None
    short_records: list[Record] = []
    if len(data_head) >= _MIN_ARROW_ROW_COUNT:
        first_line = data_head[0].first_line
        rows = parse_rows_with_arrow(table.text, table.dialect.separator, first_line, column_count)
    if rows is None:
        data_records = itertools.chain(data_head, records)
        padded_records = _pad_final_records(data_records, column_count, table, short_records)
        rows = _transpose_records(padded_records, column_count, table.text, report_progress)

    if layout.header_index is not None:
        rows = _drop_repeated_headers(rows, head[layout.header_index].cells, log)
    rows = _drop_footer(rows, log)
    if short_records and short_records[0].first_line <= rows.line_ranges[-1, 0]:
        raise _create_length_error(short_records[0], column_count, table)
    names = layout.column_names
    if any(name.startswith("'") for name in names):
        names = unescape_formulas(pa.array(names)).to_pylist()
    field_indices = assign_column_names(names, lambda index: _has_values(rows.fields[index]), log)
    table.lines = rows.line_ranges
    table.places = list(field_indices.values())
    return {name: rows.fields[index] for name, index in field_indices.items()}


def _is_empty_record(cells: list[str]) -> bool:
    """Return whether `cells` are all whitespace, or are a Markdown code fence."""
    return not "".join(cells).strip() or (len(cells) == 1 and cells[0].startswith("```"))


def _has_values(cells: pa.ChunkedArray) -> bool:
    return any(join_texts(chunk).strip() for chunk in cells.chunks)


def _set_header_attributes(table: TableFile, head: list[Record], layout: TableLayout) -> None:
    """Store in `table` whether and where it has a header, and whether its text is quoted."""
    assert table.text is not None
    table.dialect.header = layout.header_index is not None
    first_record = head[layout.header_index or 0]
    if table.dialect.header:
        table.header_lines = (first_record.first_line, first_record.last_line)
    line = next(itertools.islice(iterate_lines(table.text), first_record.first_line - 1, None))
    table.dialect.quoted = re.match(r'"\w*"', line) is not None


def _pad_final_records(
    records: Iterator[Record], column_count: int, table: TableFile, short_records: list[Record]
) -> Iterator[Record]:
    """Yield `records` with `column_count` cells, or raise for a length that no footer explains.

    The records that were padded are appended to `short_records`.
    """
    for record in records:
        if len(record.cells) != column_count:
            final_records = [record, *itertools.islice(records, TAIL_RECORD_COUNT)]
            is_too_long = any(len(final.cells) > column_count for final in final_records)
            if is_too_long or len(final_records) > TAIL_RECORD_COUNT:
                raise _create_length_error(record, column_count, table)
            short_records.append(record)
            for final in final_records:
                yield final._replace(cells=final.cells + [""] * (column_count - len(final.cells)))
            return
        yield record


def _create_length_error(record: Record, column_count: int, table: TableFile) -> ValueError:
    reference_row = "the header" if table.dialect.header else "the first row"
    return ValueError(
        f"line {record.first_line} has {len(record.cells)} values, but {reference_row} has "
        f"{column_count}: correct or remove that line"
    )


def _transpose_records(
    records: Iterator[Record], column_count: int, text: bytes, report_progress: ProgressReporter
) -> ParsedRows:
    """Collect the fields of `records` in Arrow arrays, which are far smaller than Python lists."""
    field_chunks = []
    line_range_chunks = []
    row_count = 0
    line_count = text.count(b"\n")
    chunk_size = _MIN_CHUNK_ROW_COUNT + _CHUNK_CELL_COUNT // column_count
    for chunk in itertools.batched(records, chunk_size, strict=False):
        first_lines, last_lines, rows = zip(*chunk, strict=True)
        row_count += len(rows)
        check_table_size(row_count, column_count)
        field_chunks.append([pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)])
        line_range_chunks.append(np.array([first_lines, last_lines]).T)
        last_line = last_lines[-1]
        report_progress(PARSING_PROGRESS_FRACTION * last_line / max(line_count, last_line))
    fields = [pa.chunked_array(chunks) for chunks in zip(*field_chunks, strict=True)]
    return ParsedRows(fields, np.concatenate(line_range_chunks))


def _drop_repeated_headers(rows: ParsedRows, header: list[str], log: ReadLog) -> ParsedRows:
    """Remove the rows that equal `header`."""
    names = {index: name for index, name in enumerate(map(strip_name, header)) if name}
    if len(header) != len(rows.fields) or not names:
        return rows
    # The exact comparison is slow, so it gets only the rows that contain each name.
    candidates = rows
    for index in sorted(names, key=lambda index: rows.fields[index].get_total_buffer_size()):
        has_name = pc.match_substring(candidates.fields[index], names[index])
        if not pc.any(has_name).as_py():
            return rows
        candidates = candidates.filter(np.asarray(has_name))
    line_numbers = find_repeated_headers(header, _to_records(candidates), log)
    is_data = ~np.isin(rows.line_ranges[:, 0], list(line_numbers))
    check_has_rows(int(is_data.sum()))
    return rows.filter(is_data)


def _to_records(rows: ParsedRows) -> list[Record]:
    fields = [cells.to_pylist() for cells in rows.fields]
    return [
        Record(first_line, last_line, cells)
        for (first_line, last_line), *cells in zip(rows.line_ranges.tolist(), *fields, strict=True)
    ]


def _drop_footer(rows: ParsedRows, log: ReadLog) -> ParsedRows:
    """Remove the notes and the row of totals at the end of `rows`."""

    def count_label(field_index: int, label: str) -> int:
        return pc.sum(pc.equal(rows.fields[field_index], label)).as_py()

    line_ranges = rows.line_ranges[-TAIL_RECORD_COUNT:]
    tail_fields = [cells[-len(line_ranges) :] for cells in rows.fields]
    tail = _to_records(ParsedRows(tail_fields, line_ranges))
    row_count = len(rows.line_ranges) - count_footer_rows(tail, count_label, log)
    return ParsedRows([cells[:row_count] for cells in rows.fields], rows.line_ranges[:row_count])
