"""The reader of a square matrix in delimited text, with optional row and column labels."""

import numpy as np

from conca.formats.numeric_lines import NumericLines
from conca.io.delimited import is_float_literal
from conca.ising.graph.coefficients import MatrixEntries, read_matrix


def read_dense_matrix(lines: NumericLines) -> MatrixEntries:
    """Read a square matrix whose lower triangle may be empty. Unique labels name the variables."""
    rows = lines.split_all_lines()
    body_start = _find_body_start(rows)
    header = rows[body_start - 1] if body_start else []
    rows = rows[body_start:]
    lines = lines.skip_lines(body_start)
    if not rows:
        raise ValueError("the file contains no numbers, expected a square matrix")

    size = len(rows)
    labels = header
    if _has_row_labels(rows, header):
        labels = [row[0] for row in rows]
        column_labels = header[-size:]
        if column_labels != labels and sorted(column_labels) == sorted(labels):
            raise lines.create_error(
                0, "the row labels are in a different order than the column labels: reorder them"
            )
        rows = [row[1:] for row in rows]

    entries = read_matrix(_parse_matrix(lines, rows), "the matrix")
    are_labels_unique = len(labels) == len(set(labels)) == size
    if are_labels_unique and not all(map(is_float_literal, labels)):
        return entries._replace(variables=tuple(labels))
    return entries


def _find_body_start(rows: list[list[str]]) -> int:
    """Return the index of the first matrix row, after any title lines and the header."""
    numeric_indices = (index for index, row in enumerate(rows) if _has_numbers(row))
    start = next(numeric_indices, len(rows))
    if start >= len(rows) - 1:
        return start
    has_text_header = start > 0 and len(rows[start - 1]) == len(rows[start]) > 1
    if not has_text_header and _is_numeric_header(rows[start], rows[start + 1 :]):
        return start + 1
    return start


def _has_numbers(row: list[str]) -> bool:
    """Return whether `row` contains a number, ignoring a first token that may be a label."""
    return any(map(is_float_literal, row[1:] or row))


def _is_numeric_header(row: list[str], body: list[list[str]]) -> bool:
    """Return whether `row` numbers the columns of the square matrix `body`, as pandas writes it."""
    for index_base in 0, 1:
        if row == [str(index + index_base) for index in range(len(body))]:
            return True
    return not row[0] and row[1:] == [body_row[0] for body_row in body]


def _has_row_labels(rows: list[list[str]], header: list[str]) -> bool:
    first_column = [row[0] for row in rows]
    if len(rows[0]) != len(rows) + 1 or not all(first_column):
        return False
    return not any(map(is_float_literal, first_column)) or header[1:] == first_column


def _parse_matrix(lines: NumericLines, rows: list[list[str]]) -> np.ndarray:
    size = len(rows)
    lines.check_decimal_commas(rows)
    if len(rows[0]) != size:
        raise lines.create_error(
            -1,
            f"the matrix has {len(rows[0])} columns and ends after {size} rows, "
            "so it is truncated or not square",
        )
    matrix = np.zeros((size, size))
    for index, row in enumerate(rows):
        lines.check_token_count(index, row, size)
        is_lower_triangle_empty = not any(row[:index])
        start = index if is_lower_triangle_empty else 0
        matrix[index, start:] = [lines.parse_number(index, token) for token in row[start:]]
    return matrix
