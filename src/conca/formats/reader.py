"""`read_problem`: format detection, and the conversion of a parsed file to a model."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from conca.formats import matrices
from conca.formats.coordinates import HeaderSizeError, check_dimacs_header
from conca.formats.parsed_problem import ParsedProblem, check_problem_kind
from conca.io.files import FilePath, decode_text, read_bytes
from conca.ising.graph.coefficients import ProblemSizeError
from conca.ising.metadata import FORMAT_DESCRIPTIONS, ProblemMetadata
from conca.utils.exceptions import AmbiguousInput, LineError, ParameterError
from conca.utils.validation import check_choice
lazy from conca.formats import clauses, dimacs_graph, dimod_models, lp, mps, opb
lazy from conca.formats import dimod as bqm_files

_FORMAT_ALIASES = {
    "maxcut": "gset",
    "sparse": "biqmac",
    "biqmac_sparse": "biqmac",
    "qubo": "qbsolv",
}
_FORMAT_BY_MAGIC_BYTES = {b"DIMODBQM": "dimod", b"DIMODCQM": "cqm"}
_MAGIC_BYTE_COUNT = 8
_FORMAT_BY_SUFFIX = {
    ".clq": "dimacs",
    ".cnf": "cnf",
    ".col": "dimacs",
    ".coo": "dimod",
    ".gph": "dimacs",
    ".lp": "lp",
    ".mps": "mps",
    ".opb": "opb",
    ".qs": "qs",
    ".qubo": "qbsolv",
    ".sparse": "biqmac",
    ".wbo": "opb",
    ".wcnf": "wcnf",
}
# Patterns in the lowercase start of a file. A signature takes precedence over the suffix.
_SIGNATURES = {
    "mtx": r"\A\s*%%matrixmarket",
    "dimod": r"\A\s*\{|^[ \t]*#.*vartype *[:=]",
    "qs": r"^#[ \t]*objectiveoffset",
    "cnf": r"^[ \t]*p[ \t]+cnf\b",
    "wcnf": r"^[ \t]*p[ \t]+wcnf\b|^h( -?\d+)+ 0\s*$",
    "dimacs": r"^[ \t]*p[ \t]+(edges?|col)\b",
    "opb": r"^\* *#variable=|^min:.*;\s*$",
    "mps": r"^rows\s*\n\s*[nlge][ \t]",
    "lp": r"^[ \t]*(subject to|such that|s\.t\.|st)\s*$",
}
_PREFIX_BYTES = 2**13
# The header of a coordinate format, and enough lines to detect their layout, end with these.
_NUMERIC_LINES = re.compile(rb"\n(?:[ \t]*\d[^\n]*\n){4}")


def read_problem(
    path: FilePath,
    *,
    format: str | None = None,
    problem: str | None = None,
    maximize: bool | None = None,
) -> Any:
    """Read a problem file as a model whose minimum is the problem's optimum.

    Parameters
    ----------
    path : str or path-like
        The file, which may be gzipped.
    format : str, optional
        Overrides the detected format: "gset", "dimacs", "biqmac", "qs", "qbsolv", "mtx", "csv",
        "dimod", "cqm", "lp", "mps", "opb", "cnf" or "wcnf".
    problem : {"qubo", "maxcut", "ising"}, optional
        The meaning of a matrix in the "mtx" or "csv" format. The default is "qubo", or "maxcut"
        for a Matrix Market pattern. With "ising", the diagonal contains the fields.
    maximize : bool, optional
        Whether to maximize the objective, in which case the energy is its negative. The default is
        the file's own sense. If it has none, a cut is maximized and all else is minimized.

    Returns
    -------
    Ising, MaxSat, dimod.ConstrainedQuadraticModel or dimod.BinaryPolynomial
        The model. Each has the attributes `n_variables` and `source`, which records the format,
        the objective and the sense, and the method `answer`.

    Raises
    ------
    ValueError
        If the file is unreadable, malformed or above a size limit, or if it has a section that is
        not supported. The message names the line.
    """
    if format is not None:
        format = check_choice("format", _FORMAT_ALIASES.get(format, format), FORMAT_DESCRIPTIONS)
    if problem is not None:
        check_choice("problem", problem, matrices.OBJECTIVE_BY_PROBLEM)
    parsed = _parse_file(path, format, problem)
    maximize = parsed.maximize if maximize is None else bool(maximize)
    if maximize and parsed.format in ("cnf", "wcnf"):
        raise ParameterError(
            "maximize", "does not apply to MaxSAT, which minimizes the violated clauses: omit it"
        )
    with _prefix_errors(path):
        model = parsed.create_model()
    if maximize != parsed.maximize:
        model = -model
    model.source = ProblemMetadata(parsed.format, parsed.objective, maximize)
    return model


@contextlib.contextmanager
def _prefix_errors(path: FilePath) -> Iterator[None]:
    """Start the message of each error about the file's content with `path`."""
    try:
        yield
    except LineError as error:
        raise ValueError(f"{path}, {error}") from error
    except ValueError as error:
        is_about_argument = isinstance(error, ParameterError) and error.parameter == "problem"
        if is_about_argument or isinstance(error, AmbiguousInput):
            raise
        raise ValueError(f"{path}: {error}") from error


def _parse_file(path: FilePath, format: str | None, problem: str | None) -> ParsedProblem:
    data = read_bytes(path)
    suffix = Path(Path(path).name.lower().removesuffix(".gz")).suffix
    binary_format = _FORMAT_BY_MAGIC_BYTES.get(data[:_MAGIC_BYTE_COUNT])
    if binary_format is not None and format in (None, "dimod", "cqm"):
        with _prefix_errors(path):
            return _parse_binary(data, binary_format, problem)
    with _prefix_errors(path):
        parsed = _parse_regular_coordinates(data, suffix, format, problem)
    if parsed is not None:
        return parsed
    text = decode_text(data, path)[0].lstrip("\ufeff")
    with _prefix_errors(path):
        return _parse_text(text, suffix, format or _detect_format(text, suffix), problem)


def _parse_binary(data: bytes, format: str, problem: str | None) -> ParsedProblem:
    if format == "dimod":
        return bqm_files.parse_binary_bqm(data, problem)
    check_problem_kind(problem, format)
    return dimod_models.parse_cqm_file(data)


def _parse_regular_coordinates(
    data: bytes, suffix: str, format: str | None, problem: str | None
) -> ParsedProblem | None:
    """Read a coordinate format with the compiled parser, which needs only the header as text.

    Returns None for another format, and for any irregular line, which the general parser then
    accepts or reports. Only a header above a size limit raises here, before the text is decoded.
    """
    numeric_lines = _NUMERIC_LINES.search(data, 0, _PREFIX_BYTES)
    prefix_end = numeric_lines.end() if numeric_lines else data.rfind(b"\n", 0, _PREFIX_BYTES) + 1
    prefix = data[:prefix_end].decode("latin-1")
    format = format or _detect_format(prefix, suffix)
    try:
        if format in ("dimacs", "cnf", "wcnf"):
            check_dimacs_header(prefix)
        if format not in (None, *matrices.FORMATS):
            return None
        return matrices.parse_matrix(prefix, suffix, format, problem, content=data)
    except HeaderSizeError, ProblemSizeError:
        raise
    except ValueError:
        return None


def _detect_format(text: str, suffix: str) -> str | None:
    """Return the format that a signature or `suffix` implies, if any."""
    prefix = text[:_PREFIX_BYTES].lower().replace("\r", "\n")
    for format, pattern in _SIGNATURES.items():
        if re.search(pattern, prefix, re.MULTILINE):
            return format
    return _FORMAT_BY_SUFFIX.get(suffix)


def _parse_text(text: str, suffix: str, format: str | None, problem: str | None) -> ParsedProblem:
    if format is None or format in matrices.FORMATS:
        return matrices.parse_matrix(text, suffix, format, problem)
    if format == "dimod":
        return bqm_files.parse_text_bqm(text, problem)
    check_problem_kind(problem, format, "maxcut" if format == "dimacs" else None)
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    match format:
        case "dimacs":
            return dimacs_graph.parse_dimacs_graph(text)
        case "cnf" | "wcnf":
            return clauses.parse_clauses(text, format)
        case "lp":
            return lp.parse_lp(text)
        case "mps":
            return mps.parse_mps(text)
        case "opb":
            return opb.parse_opb(text)
    raise ValueError("not a file from ConstrainedQuadraticModel.to_file(): its header is missing")
