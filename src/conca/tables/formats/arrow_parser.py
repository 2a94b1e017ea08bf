"""The fast path for delimited text: Arrow's CSV parser, where it agrees with the `csv` module."""

import itertools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from pyarrow import csv

from conca.io.delimited import DELIMITERS, iterate_lines
from conca.tables.formats.size_limits import is_within_size_limits
from conca.tables.schema.value_format import get_text_offsets, join_texts

_SCAN_BYTE_COUNT = 2**18  # bounds the size of the temporary masks
_MIN_THREADED_BYTE_COUNT = 2**20  # one block of Arrow's reader


class ParsedRows(NamedTuple):
    """The data rows of a file, as unstripped text."""

    #: One string array of length row_count for each field.
    fields: list[pa.ChunkedArray]
    #: The first and last line number of each row, with shape (row_count, 2).
    line_ranges: np.ndarray

    def filter(self, mask: np.ndarray) -> ParsedRows:
        """Return the rows at which the boolean `mask` is true."""
        return ParsedRows([cells.filter(mask) for cells in self.fields], self.line_ranges[mask])


def parse_rows_with_arrow(
    text: bytes, delimiter: str, first_line: int, column_count: int
) -> ParsedRows | None:
    """Parse UTF-8 `text` from line number `first_line`, dropping the rows that are empty.

    Returns None unless every record has `column_count` fields with standard quoting, within the
    size limits. The caller then uses the `csv` module, which reports errors by line.
    """
    if delimiter not in DELIMITERS:
        return None
    leading_lines = itertools.islice(iterate_lines(text), first_line - 1)
    body_offset = sum(len(line.encode()) for line in leading_lines)
    body = pa.py_buffer(text).slice(body_offset)
    has_quotes = text.find(b'"', body_offset) >= 0
    if has_quotes and not _has_standard_quoting(body, delimiter):
        return None
    try:
        fields = _read_string_columns(body, delimiter, column_count, has_quotes)
    except pa.ArrowInvalid:
        return None
    row_count = len(fields[0])
    if not is_within_size_limits(row_count, column_count):
        return None

    line_counts = _count_record_lines(fields) if has_quotes else np.ones(row_count, int)
    last_lines = first_line - 1 + line_counts.cumsum()
    line_ranges = np.column_stack([last_lines - line_counts + 1, last_lines])
    empty_indices = _find_empty_rows(fields)
    if len(empty_indices) == 0:
        return ParsedRows(fields, line_ranges)
    row_indices = np.delete(np.arange(row_count), empty_indices)
    if (
        row_indices[-1] == len(row_indices) - 1
    ):  # only trailing rows are empty, so nothing is copied
        return ParsedRows([cells[: len(row_indices)] for cells in fields], line_ranges[row_indices])
    return ParsedRows([cells.take(row_indices) for cells in fields], line_ranges[row_indices])


def _has_standard_quoting(body: pa.Buffer, delimiter: str) -> bool:
    """Return whether quotes enclose only whole cells. The two parsers differ on other quotes.

    Quotes then alternate between opening and closing, where a doubled quote closes and reopens.
    """
    characters = np.frombuffer(body, np.uint8)
    is_boundary = np.isin(np.arange(256), list(f'{delimiter}"\r\n'.encode()))
    quote_count = 0
    for start in range(0, len(characters), _SCAN_BYTE_COUNT):
        quotes = start + np.flatnonzero(characters[start : start + _SCAN_BYTE_COUNT] == ord('"'))
        opening_quotes = quotes[quote_count % 2 :: 2]
        closing_quotes = quotes[1 - quote_count % 2 :: 2]
        neighbors = np.concatenate([opening_quotes - 1, closing_quotes + 1])
        # At either end of `body`, clipping selects the quote itself.
        if not is_boundary.take(characters.take(neighbors, mode="clip")).all():
            return False
        quote_count += len(quotes)
    return quote_count % 2 == 0


def _read_string_columns(
    body: pa.Buffer, delimiter: str, column_count: int, has_quotes: bool
) -> list[pa.ChunkedArray]:
    """Parse `body` into `column_count` string arrays, without type conversion."""
    names = [str(index) for index in range(column_count)]
    table = csv.read_csv(
        pa.BufferReader(body),
        csv.ReadOptions(column_names=names, use_threads=body.size > _MIN_THREADED_BYTE_COUNT),
        csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=has_quotes, ignore_empty_lines=False
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    return table.columns


def _count_record_lines(fields: list[pa.ChunkedArray]) -> np.ndarray:
    """Count the lines of each record: 1, plus the line terminators inside its cells."""
    line_counts = np.ones(len(fields[0]), int)
    for cells in fields:
        start = 0
        for chunk in cells.chunks:
            line_counts[start : start + len(chunk)] += _count_line_terminators(chunk)
            start += len(chunk)
    return line_counts


def _count_line_terminators(cells: pa.Array) -> np.ndarray | int:
    """Count LF, CRLF and CR in each of `cells`."""
    content = join_texts(cells)
    if b"\r" in content:
        return pc.count_substring_regex(cells, r"\r\n|\r|\n").to_numpy()
    if b"\n" not in content:
        return 0
    offsets = get_text_offsets(cells)
    newline_offsets = offsets[0] + np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n"))
    return np.diff(newline_offsets.searchsorted(offsets))


def _find_empty_rows(fields: list[pa.ChunkedArray]) -> np.ndarray:
    """Return the indices of the rows in which every field is empty or whitespace."""
    row_indices = np.flatnonzero(_is_blank(fields[0]))
    for cells in fields[1:]:
        if len(row_indices) == 0:
            break
        row_indices = row_indices[_is_blank(cells.take(row_indices))]
    return row_indices


def _is_blank(cells: pa.ChunkedArray) -> np.ndarray:
    return (pc.binary_length(cells).to_numpy() == 0) | pc.utf8_is_space(cells).to_numpy()
