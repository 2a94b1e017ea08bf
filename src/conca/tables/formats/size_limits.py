"""Limits on the size of a table that is read from a file."""

import io
import itertools
import re

import numpy as np

MAX_COLUMN_COUNT = 16_384
MAX_CELL_COUNT = 200_000_000

_HEAD_BYTE_COUNT = 2**20
_HEAD_LINE_COUNT = 9
_CHUNK_BYTE_COUNT = 2**18  # bounds the size of the temporary comparison masks
_QUOTED_TEXT = re.compile(rb'"[^"]*+"?')
_SPACE = ord(" ")
_NEWLINE = ord("\n")


def is_within_size_limits(row_count: int, column_count: int) -> bool:
    """Return whether a table of this shape can be read."""
    return column_count <= MAX_COLUMN_COUNT and row_count * column_count <= MAX_CELL_COUNT


def check_table_size(row_count: int, column_count: int) -> None:
    """Raise `ValueError` if a table with at least this many rows and columns cannot be read."""
    if not is_within_size_limits(row_count, column_count):
        raise _create_size_error(f"at least {row_count:,} rows of {column_count:,} columns")


def check_has_rows(row_count: int) -> None:
    """Raise `ValueError` if no data row follows the header."""
    if row_count == 0:
        raise ValueError("the file has a header but no rows: expected at least 1 data row")


def check_text_size(content: bytes) -> None:
    """Raise `ValueError` if the delimiter counts of `content` show that it exceeds a limit.

    This rejects a file without parsing it, which would take a minute to reach `MAX_CELL_COUNT`.
    """
    leading_lines = itertools.islice(io.BytesIO(content[:_HEAD_BYTE_COUNT]), _HEAD_LINE_COUNT)
    head = _QUOTED_TEXT.sub(b"", b"".join(leading_lines))
    delimiter = max(b",;\t|", key=head.count)
    if delimiter not in head:
        delimiter = _SPACE
    lines = head.splitlines()[:_HEAD_LINE_COUNT]
    field_counts = sorted(1 + line.count(delimiter) for line in lines) or [0]
    column_count = field_counts[len(field_counts) // 2]
    if column_count > MAX_COLUMN_COUNT and delimiter != _SPACE:  # spaces can be padding
        raise _create_size_error(f"about {column_count:,} columns")
    if len(content) <= MAX_CELL_COUNT:
        return
    line_count = _count_byte(content, _NEWLINE)
    cell_count = min(line_count * column_count, line_count + _count_byte(content, delimiter))
    if cell_count > MAX_CELL_COUNT:
        raise _create_size_error(f"about {cell_count:,} cells")


def _count_byte(content: bytes, byte: int) -> int:
    """Count the occurrences of `byte` in `content` with vectorized comparisons."""
    chunks = np.array_split(np.frombuffer(content, np.uint8), len(content) // _CHUNK_BYTE_COUNT)
    return sum(int(np.count_nonzero(chunk == byte)) for chunk in chunks)


def _create_size_error(actual_size: str) -> ValueError:
    return ValueError(
        f"the table has {actual_size}, above the limit of {MAX_COLUMN_COUNT:,} columns and "
        f"{MAX_CELL_COUNT:,} cells: split the file"
    )
