"""The reader of DIMACS graphs, as MaxCut problems."""

import re

import numpy as np

from conca.formats.coordinates import check_header_size
from conca.formats.matrices import describe_matrix
from conca.formats.numeric_lines import NumericLines
from conca.formats.parsed_problem import ParsedProblem
from conca.ising.graph.coefficients import MatrixEntries
from conca.utils.exceptions import LineError

_HEADER = re.compile(r"p\s+(?:edges?|col)\s+(\d{1,30})\s+(\d{1,30})\s*")


def parse_dimacs_graph(text: str) -> ParsedProblem:
    """Parse `p edge n m` and lines `e i j` or `e i j weight`, 1-based.

    Many of these files list each edge in both directions, so a repeated edge counts once.
    """
    header, edge_lines = _split_lines(text)
    match = _HEADER.fullmatch(header.texts[0]) if len(header) == 1 else None
    if match is None:
        line_number = header.line_numbers[-1] if header else 1
        raise LineError(line_number, "expected one header 'p edge nodes edges'")
    node_count = int(match[1])
    edge_count = int(match[2])
    check_header_size(header, node_count, edge_count)

    has_weights = len(edge_lines) > 0 and len(edge_lines.split_line(0)) > 2
    table = edge_lines.parse_table(3 if has_weights else 2)
    rows, columns = edge_lines.extract_indices(table, index_base=1, index_count=node_count)
    weights = table[:, 2] if has_weights else np.ones(len(table))
    keys = np.minimum(rows, columns) * node_count + np.maximum(rows, columns)
    _, first_indices, edge_indices = np.unique(keys, return_index=True, return_inverse=True)
    is_conflicting = weights != weights[first_indices][edge_indices]
    if is_conflicting.any():
        raise edge_lines.create_error(
            int(is_conflicting.argmax()), "this edge was listed before with another weight"
        )
    # The header counts the lines, the edges, or both directions of each edge.
    if edge_count not in (len(table), len(first_indices), 2 * len(first_indices)):
        raise header.create_error(
            0,
            f"the header declares {edge_count:,} edges, but the file lists {len(table):,}: "
            "it may be truncated",
        )
    entries = MatrixEntries(
        node_count, rows[first_indices], columns[first_indices], weights[first_indices]
    )
    return describe_matrix("dimacs", entries, "maxcut", is_triangle=True)


def _split_lines(text: str) -> tuple[NumericLines, NumericLines]:
    """Return the header lines, and the numbers of the edge lines."""
    texts: dict[str, list[str]] = {"p": [], "e": []}
    line_numbers: dict[str, list[int]] = {"p": [], "e": []}
    for line_number, raw_line in enumerate(text.lower().split("\n"), 1):
        line = raw_line.strip()
        kind = line[:1]
        if kind in texts:
            texts[kind].append(line.removeprefix("e").replace("\t", " "))
            line_numbers[kind].append(line_number)
        elif kind not in ("", "c", "%", "#"):
            raise LineError(
                line_number,
                f"{raw_line[:40]!r} is not supported: expected only comments, the header 'p edge' "
                "and edges 'e i j', without node weights",
            )
    return NumericLines(texts["p"], line_numbers["p"]), NumericLines(texts["e"], line_numbers["e"])
