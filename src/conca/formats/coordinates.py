"""Readers of the coordinate text formats: G-set, Biq Mac, qbsolv and Matrix Market."""

import functools
import itertools
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conca.formats.numeric_lines import NumericLines
from conca.io.delimited import is_float_literal
from conca.ising.graph.coefficients import MatrixEntries, ProblemSizeError, check_problem_size
from conca.ising.graph.spin_graph import allocate_edges, select_edges
from conca.kernels.ising.text_parser import (
    REJECTED,
    LineFormat,
    create_power_table,
    parse_coordinate_lines,
)
from conca.utils.exceptions import LineError

_MAX_TITLE_LINES = 20
_COUNT_TOKEN = re.compile(r"\+?(\d{1,30})(?:[.,]0*)?")
_QBSOLV_HEADER = re.compile(r"\W*p\W+qubo\b", re.IGNORECASE)
_DIMACS_HEADER = re.compile(
    r"^[ \t]*p\s+\w+\s+(\d{1,30})\s+(\d{1,30})", re.MULTILINE | re.IGNORECASE
)
_MATRIX_MARKET_QUALIFIERS = (
    "(coordinate|array) (real|double|integer|unsigned-integer|pattern) "
    "(general|symmetric|skew-symmetric|hermitian)"
)
_MAX_HEADER_BYTES = 2**14
_MIN_LINE_BYTES = 4
_LINES_PER_KERNEL_CALL = 2**20  # Ctrl-C takes effect between calls

_get_power_table = functools.cache(create_power_table)


class HeaderSizeError(LineError):
    """A header line declares a problem that exceeds a size limit."""


class MatrixMarketFile(NamedTuple):
    """The content of a Matrix Market file."""

    entries: MatrixEntries
    #: Whether the file has a sparsity pattern without values.
    is_pattern: bool
    #: Whether `entries` has only one triangle of a symmetric matrix.
    is_triangle: bool


def skip_title_lines(lines: NumericLines) -> NumericLines:
    """Return `lines` from the first line that contains only numbers."""
    for index in range(min(len(lines), _MAX_TITLE_LINES)):
        if all(map(is_float_literal, lines.split_line(index))):
            return lines.skip_lines(index)
    return lines


def read_edge_list(lines: NumericLines, *, allow_diagonal: bool) -> MatrixEntries:
    """Read a header `n m` and m lines `i j value`, 1-based and with each pair listed once.

    Without `allow_diagonal` the entries are graph edges, whose value is 1 if omitted.
    """
    lines = skip_title_lines(replace(lines, are_tabs_blanks=True))
    variable_count, entry_count = _parse_header_counts(
        lines, lines.split_line(0), 2, "'n m' (node count, entry count)"
    )
    is_unweighted = not allow_diagonal and len(lines) > 1 and len(lines.split_line(1)) == 2
    entries = _read_coordinates(
        lines, variable_count, entry_count, index_base=1, has_values=not is_unweighted
    )
    is_diagonal = entries.rows == entries.columns
    if not allow_diagonal and is_diagonal.any():
        entry_index = int(is_diagonal.argmax())
        raise lines.create_error(
            1 + entry_index,
            f"node {entries.rows[entry_index] + 1} has a self-loop: "
            "if this is a Biq Mac QUBO, specify the format 'biqmac'",
        )
    _check_pairs_listed_once(lines, entries)
    return entries


def find_qbsolv_header(lines: NumericLines) -> int | None:
    """Return the index of the line `p qubo ...`, or None if there is none."""
    uncommented_lines = (line for line in enumerate(lines.texts) if line[1][0] not in "cC")
    for index, text in itertools.islice(uncommented_lines, _MAX_TITLE_LINES):
        if _QBSOLV_HEADER.match(text):
            return index
    return None


def read_qbsolv(lines: NumericLines) -> MatrixEntries:
    """Read a header `p qubo topology nodes diagonals couplers` and lines `i j value`, 0-based."""
    lines = replace(lines, are_tabs_blanks=True).drop_lines(("c", "C"))
    if not lines:
        raise ValueError("the file contains only comments")
    lines = lines.skip_lines(find_qbsolv_header(lines) or 0)
    variable_count, diagonal_count, coupler_count = _parse_header_counts(
        lines, lines.split_line(0)[3:], 3, "'p qubo 0 nodes diagonals couplers'"
    )
    return _read_coordinates(lines, variable_count, diagonal_count + coupler_count, index_base=0)


def read_matrix_market(text: str, lines: NumericLines) -> MatrixMarketFile:
    """Read the banner from `text`, and then its `lines`. SciPy's reader can crash on bad input."""
    banner = " ".join(text.lstrip().partition("\n")[0].lower().split())
    match = re.fullmatch(f"%%matrixmarket matrix {_MATRIX_MARKET_QUALIFIERS}", banner)
    if not (match and lines):
        raise LineError(
            1,
            f"expected the banner '%%MatrixMarket matrix {_MATRIX_MARKET_QUALIFIERS}' followed by "
            f"a matrix, got {banner[:80]!r} and {len(lines):,} data lines",
        )
    storage, field, symmetry = match.groups()
    is_pattern = field == "pattern"

    lines = replace(lines, are_tabs_blanks=True)
    header = lines.split_line(0)
    if storage == "coordinate":
        size, column_count, entry_count = _parse_header_counts(
            lines, header, 3, "'rows columns entries'"
        )
        _check_square(lines, size, column_count)
        entries = _read_coordinates(
            lines, size, entry_count, index_base=1, has_values=not is_pattern
        )
    else:
        size, column_count = _parse_header_counts(lines, header, 2, "'rows columns'")
        _check_square(lines, size, column_count)
        entries = _read_column_major_array(lines, size, symmetry)
    if symmetry == "skew-symmetric":
        return MatrixMarketFile(_append_negated_transpose(entries), is_pattern, is_triangle=False)
    return MatrixMarketFile(entries, is_pattern, is_triangle=symmetry != "general")


def check_header_size(lines: NumericLines, variable_count: int, entry_count: int) -> None:
    """Raise a `HeaderSizeError` for the first of `lines` if these counts exceed a limit."""
    try:
        check_problem_size("the header", variable_count, entry_count)
    except ProblemSizeError as error:
        raise HeaderSizeError(lines.line_numbers[0], str(error)) from error


def check_dimacs_header(text: str) -> None:
    """Raise a `HeaderSizeError` if the line `p kind n m` of `text` exceeds a limit."""
    match = _DIMACS_HEADER.search(text)
    if match:
        header = NumericLines([match[0]], [1 + text.count("\n", 0, match.start())])
        check_header_size(header, int(match[1]), int(match[2]))


def _parse_header_counts(
    lines: NumericLines, tokens: list[str], expected_count: int, expected_header: str
) -> list[int]:
    matches = [_COUNT_TOKEN.fullmatch(token) for token in tokens]
    if len(matches) != expected_count or not all(matches):
        raise lines.create_error(
            0, f"expected the header {expected_header}, got {lines.texts[0].strip()[:80]!r}"
        )
    return [int(match[1]) for match in matches if match]


def _check_square(lines: NumericLines, row_count: int, column_count: int) -> None:
    if row_count != column_count:
        raise lines.create_error(
            0, f"the matrix has shape ({row_count}, {column_count}), expected a square matrix"
        )


def _read_body(
    lines: NumericLines, variable_count: int, entry_count: int, column_count: int
) -> np.ndarray:
    """Return the lines after the header as numbers, shape (`entry_count`, `column_count`)."""
    check_header_size(lines, variable_count, entry_count)
    body = lines.skip_lines(1)
    table = body.parse_table(column_count)
    if len(body) < entry_count:
        raise lines.create_error(
            -1,
            f"the file ends after {len(body):,} of the {entry_count:,} entries that its header "
            "declares: it may be truncated",
        )
    if len(body) > entry_count:
        raise body.create_error(
            entry_count, f"more entries than the {entry_count:,} that the header declares"
        )
    return table


def _read_coordinates(
    lines: NumericLines,
    variable_count: int,
    entry_count: int,
    *,
    index_base: int,
    has_values: bool = True,
) -> MatrixEntries:
    """Read the lines `i j value` after the header. Without `has_values`, every value is 1."""
    if lines.content is not None:
        layout = LineFormat(ord(lines.delimiter or " "), has_values, index_base, variable_count)
        return _parse_regular_lines(lines, lines.content, entry_count, layout)
    table = _read_body(lines, variable_count, entry_count, 3 if has_values else 2)
    rows, columns = lines.skip_lines(1).extract_indices(table, index_base, variable_count)
    values = table[:, 2] if has_values else np.ones(entry_count)
    return MatrixEntries(variable_count, rows, columns, values)


def _parse_regular_lines(
    lines: NumericLines, content: bytes, entry_count: int, layout: LineFormat
) -> MatrixEntries:
    """Parse the `content` after the first of `lines` with the kernel, or raise a `ValueError`."""
    check_header_size(lines, layout.index_count, entry_count)
    *previous_lines, header, _ = content[:_MAX_HEADER_BYTES].split(b"\n", lines.line_numbers[0])
    position = sum(len(line) + 1 for line in (*previous_lines, header))
    is_header_found = header.rstrip(b"\r") == lines.texts[0].encode("ascii")
    if not is_header_found or entry_count > len(content) // _MIN_LINE_BYTES:
        raise ValueError("the header does not match the content")
    data = np.frombuffer(content, np.uint8)
    edges = allocate_edges(entry_count)
    powers = _get_power_table()
    for start in range(0, entry_count, _LINES_PER_KERNEL_CALL):
        chunk = select_edges(edges, slice(start, start + _LINES_PER_KERNEL_CALL))
        position = parse_coordinate_lines(data, position, layout, powers, chunk)
        if position == REJECTED:
            break
    if position != len(content):
        raise ValueError("a line is irregular, or the number of lines differs from the header")
    return MatrixEntries(layout.index_count, *edges)


def _read_column_major_array(lines: NumericLines, size: int, symmetry: str) -> MatrixEntries:
    """Read one value per line: the full matrix, or its lower triangle if it has a `symmetry`."""
    if symmetry == "general":
        first_diagonal = -size
        entry_count = size**2
    else:
        first_diagonal = 1 if symmetry == "skew-symmetric" else 0
        entry_count = size * (size + 1) // 2 - first_diagonal * size
    values = _read_body(lines, size, entry_count, 1)[:, 0]
    columns, rows = np.triu_indices(size, first_diagonal)
    return MatrixEntries(size, rows, columns, values)


def _append_negated_transpose(entries: MatrixEntries) -> MatrixEntries:
    variable_count, rows, columns, values, _ = entries
    return MatrixEntries(
        variable_count,
        np.append(rows, columns),
        np.append(columns, rows),
        np.append(values, -values),
    )


def _check_pairs_listed_once(lines: NumericLines, entries: MatrixEntries) -> None:
    """Reject a file that lists every pair in both orders, which would double its weights."""
    variable_count, rows, columns, _, _ = entries
    is_lower = rows > columns
    is_upper = rows < columns
    if not is_lower.any() or is_lower.sum() != is_upper.sum():
        return
    pair_keys = np.minimum(rows, columns) * np.int64(variable_count) + np.maximum(rows, columns)
    if np.array_equal(np.sort(pair_keys[is_lower]), np.sort(pair_keys[is_upper])):
        entry_index = int(max(is_lower.argmax(), is_upper.argmax()))
        raise lines.create_error(
            1 + entry_index,
            "every pair is listed as both 'i j' and 'j i', but this format lists each pair once",
        )
