"""The formats that contain a matrix or an edge list: their detection and their meaning."""

import re
from functools import partial

import numpy as np

from conca.formats import coordinates
from conca.formats.dense_matrix import read_dense_matrix
from conca.formats.numeric_lines import NumericLines
from conca.formats.parsed_problem import ParsedProblem, check_problem_kind
from conca.ising.graph.coefficients import MatrixEntries, extract_upper_triangle
from conca.ising.model import Ising

FORMATS = ("gset", "biqmac", "qs", "qbsolv", "mtx", "csv")
OBJECTIVE_BY_PROBLEM = {"maxcut": "cut weight", "qubo": "x'Qx", "ising": "energy"}

_OFFSET_COMMENT = re.compile(r"^#[ \t]*ObjectiveOffset[ \t:=]*(\S*)", re.MULTILINE | re.IGNORECASE)


def parse_matrix(
    text: str, suffix: str, format: str | None, problem: str | None, content: bytes | None = None
) -> ParsedProblem:
    """Parse `text` in one of `FORMATS`, or in the one that its shape suggests.

    With `content`, the bytes of the whole file, `text` is only its start.
    """
    lines = NumericLines.from_text(text, content)
    if format == "mtx":
        entries, is_pattern, is_triangle = coordinates.read_matrix_market(text, lines)
        problem = problem or ("maxcut" if is_pattern else "qubo")
        return describe_matrix(format, entries, problem, is_triangle=is_triangle)
    if not lines:
        raise ValueError("the file contains no numbers")
    format = format or _detect_format_by_shape(lines, suffix)
    if format == "csv":
        lines.check_is_complete()
        return describe_matrix(format, read_dense_matrix(lines), problem or "qubo")

    check_problem_kind(problem, format, "maxcut" if format == "gset" else "qubo")
    if format == "qbsolv":
        return describe_matrix(format, coordinates.read_qbsolv(lines), "qubo")
    entries = coordinates.read_edge_list(lines, allow_diagonal=format != "gset")
    if format == "gset":
        return describe_matrix(format, entries, "maxcut", is_triangle=True)
    return describe_matrix(format, entries, "qubo", is_triangle=True, offset=_parse_offset(text))


def describe_matrix(
    format: str,
    entries: MatrixEntries,
    problem: str,
    *,
    is_triangle: bool = False,
    offset: float = 0,
) -> ParsedProblem:
    """Return the problem of kind `problem` with the matrix `entries`.

    With `is_triangle`, they list each pair of a symmetric matrix once.
    """
    create_model = partial(_create_model, entries, problem, is_triangle, offset)
    return ParsedProblem(format, OBJECTIVE_BY_PROBLEM[problem], problem == "maxcut", create_model)


def _create_model(entries: MatrixEntries, problem: str, is_triangle: bool, offset: float) -> Ising:
    if problem == "qubo":
        if is_triangle:
            is_diagonal = entries.rows == entries.columns
            entries = entries._replace(values=np.where(is_diagonal, 1, 2) * entries.values)
        return Ising.from_entries(entries, offset, is_binary=True)
    couplings = entries
    if not is_triangle:
        couplings = extract_upper_triangle(entries, "the matrix", "otherwise read it as a 'qubo'")
    if problem == "maxcut":
        return Ising.from_cut_edges(couplings)
    return Ising.from_entries(couplings, is_binary=False, linear=entries.extract_diagonal())


def _parse_offset(text: str) -> float:
    """Return the constant of QOBLIB's comment `# ObjectiveOffset`, or 0 if there is none."""
    match = _OFFSET_COMMENT.search(text)
    if match is None:
        return 0.0
    line_number = 1 + text.count("\n", 0, match.start())
    return NumericLines([match[0]], [line_number]).parse_number(0, match[1])


def _detect_format_by_shape(lines: NumericLines, suffix: str) -> str:
    """Choose among the formats without a signature, by the token counts."""
    if coordinates.find_qbsolv_header(lines) is not None:
        return "qbsolv"
    body = coordinates.skip_title_lines(lines)
    first_token_count = len(body.split_line(0))
    last_token_count = len(body.split_line(-1))
    if suffix in (".csv", ".tsv"):
        is_edge_list = first_token_count == 2 and (last_token_count == 3 or len(body) > 3)
        return "gset" if is_edge_list else "csv"
    if first_token_count == 2 and len(body) > 1 and len(body.split_line(1)) == 3:
        return "gset"
    is_three_by_three = first_token_count == last_token_count == len(body) == 3
    return "csv" if last_token_count > 3 or is_three_by_three else "gset"
