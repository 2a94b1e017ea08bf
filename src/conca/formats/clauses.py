"""The reader of DIMACS CNF, and of WCNF with a header or in the MaxSAT Evaluation's 2022 form."""

import re
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from conca.formats.coordinates import check_dimacs_header
from conca.formats.parsed_problem import ParsedProblem
from conca.io.delimited import is_float_literal
from conca.ising.graph.coefficients import MAX_VARIABLES
from conca.polynomial.maxsat import MaxSat
from conca.utils.exceptions import LineError

_COMMENT_LINE = re.compile(r"^[ \t]*c.*", re.MULTILINE)
_HEADER_LINE = re.compile(r"^[ \t]*p\b.*", re.MULTILINE)
_HEADER = re.compile(r"\s*p\s+(w?cnf)\s+(\d{1,30})\s+(\d{1,30})(?:\s+(\d+\.?\d*))?\s*")
_SATLIB_TRAILER = re.compile(r"^%\s*0?\s*\Z", re.MULTILINE)
_HARD_MARK = re.compile(r"^[ \t]*h(?=\s)", re.MULTILINE)


class _Header(NamedTuple):
    format: str
    variable_count: int | None = None
    clause_count: int | None = None
    #: Clauses of at least this weight are hard.
    top_weight: float = np.inf


def parse_clauses(text: str, format: str) -> ParsedProblem:
    """Parse clauses that each end in 0. Only the "wcnf" `format` may omit the header."""
    # Each substitution keeps the line breaks, so that errors can name the line.
    text = _SATLIB_TRAILER.sub("", _COMMENT_LINE.sub("", text.lower()))
    header = _parse_header(text, format)
    is_weighted = header.format == "wcnf"
    text = _HEADER_LINE.sub("", text, count=1)
    if is_weighted:
        text = _HARD_MARK.sub("inf", text)
    tokens = _parse_numbers(text)
    if header.clause_count is None and not len(tokens):
        raise ValueError("the file contains no clauses")

    is_end = _find_clause_ends(tokens) if is_weighted else tokens == 0
    if len(tokens) and not is_end[-1]:
        _raise_token_error(
            text, len(tokens) - 1, "the last clause does not end in 0: the file may be truncated"
        )
    ends = np.flatnonzero(is_end)
    if header.clause_count not in (None, len(ends)):
        raise ValueError(
            f"the header declares {header.clause_count:,} clauses, but the file has "
            f"{len(ends):,}: it may be truncated"
        )
    starts = np.append(0, ends + 1)[:-1]
    is_literal = ~is_end
    weights = np.ones(len(ends))
    if is_weighted:
        is_literal[starts] = False
        weights = np.where(tokens[starts] >= header.top_weight, np.inf, tokens[starts])
        if not (weights >= 0).all():
            token_index = starts[(weights >= 0).argmin()]
            _raise_token_error(text, token_index, "the weight must be a non-negative number")
        starts += 1

    max_variable = MAX_VARIABLES if header.variable_count is None else header.variable_count
    is_invalid = is_literal & ~((np.abs(tokens) <= max_variable) & (tokens == np.floor(tokens)))
    if is_invalid.any():
        token_index = int(is_invalid.argmax())
        problem = (
            f"the literal {tokens[token_index]:g} is not a variable from 1 to {max_variable:,}"
        )
        _raise_token_error(text, token_index, problem)
    literals = tokens[is_literal].astype(np.int64)
    create_model = partial(
        MaxSat.from_literals, literals, ends - starts, weights, header.variable_count
    )
    objective = "violated weight" if is_weighted else "violated clauses"
    return ParsedProblem(header.format, objective, False, create_model)


def _parse_header(text: str, format: str) -> _Header:
    line = _HEADER_LINE.search(text)
    if line is None and format == "wcnf":
        return _Header(format)
    line_number = 1 + text.count("\n", 0, line.start() if line else 0)
    match = _HEADER.fullmatch(line[0]) if line else None
    if match is None:
        raise LineError(
            line_number, "expected the header 'p cnf variables clauses' or 'p wcnf ... top'"
        )
    check_dimacs_header(text)
    return _Header(match[1], int(match[2]), int(match[3]), float(match[4] or np.inf))


def _parse_numbers(text: str) -> np.ndarray:
    if not text or text.isspace():
        return np.empty(0)
    try:
        return np.fromstring(text, sep=" ")
    except ValueError:
        for line_number, line in enumerate(text.split("\n"), 1):
            for token in line.split():
                if not is_float_literal(token) or "," in token:
                    problem = f"{token[:40]!r} is not a literal: only plain clauses are supported"
                    raise LineError(line_number, problem) from None
        raise


def _find_clause_ends(tokens: np.ndarray) -> np.ndarray:
    """Return the mask of the zeros that end a clause. A zero right after one is a weight."""
    indices = np.arange(len(tokens))
    # The start of the file counts as the end of a clause at index -1.
    previous_nonzero_indices = np.maximum.accumulate(np.where(tokens == 0, -2, indices))
    return (indices - previous_nonzero_indices) % 2 == 1


def _raise_token_error(text: str, token_index: int, problem: str) -> NoReturn:
    token_counts = np.cumsum([len(line.split()) for line in text.split("\n")])
    raise LineError(1 + int(token_counts.searchsorted(token_index, side="right")), problem)
