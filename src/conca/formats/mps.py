"""The reader of free and fixed MPS files, through HiGHS."""

import re
import tempfile
from pathlib import Path
from typing import Any

import highspy
import numpy as np
from scipy import sparse

from conca.formats.dimod_models import Constraint, Program, Term, Variable
from conca.formats.parsed_problem import ParsedProblem
from conca.utils.exceptions import LineError

_SUPPORTED_SECTIONS = (
    *("NAME", "OBJSENSE", "ROWS", "COLUMNS", "RHS", "RANGES", "BOUNDS"),
    *("QUADOBJ", "QMATRIX", "ENDATA"),
)
_SECTION_LINE = re.compile(r"^[^\s*]\S*", re.MULTILINE)
# HiGHS ignores both "OBJSENSE MAXIMIZE" on one line and the comment in which PuLP writes the sense.
_SENSE_SECTION = re.compile(r"^OBJSENSE\s+(?:\*.*\s+)*(MIN|MAX)", re.MULTILINE | re.IGNORECASE)
_SENSE_COMMENT = re.compile(r"^\*SENSE:(MIN|MAX)", re.MULTILINE | re.IGNORECASE)
# Without these, HiGHS drops tiny coefficients and rejects large ones.
_LIMITS = {"small_matrix_value": 1e-12, "large_matrix_value": 1e100, "infinite_cost": 1e100}


def parse_mps(text: str) -> ParsedProblem:
    """Parse a linear or quadratic objective with linear constraints."""
    _check_sections(text)
    model = _load_model(text)
    lp = model.lp_
    names = lp.col_names_
    sense = _SENSE_SECTION.search(text) or _SENSE_COMMENT.search(text)
    program = Program(maximize=sense is not None and sense[1].upper() == "MAX")
    integralities = lp.integrality_ or [highspy.HighsVarType.kContinuous] * len(names)
    domains = zip(names, lp.col_lower_, lp.col_upper_, integralities, strict=True)
    for name, lower, upper, integrality in domains:
        if integrality not in (highspy.HighsVarType.kContinuous, highspy.HighsVarType.kInteger):
            raise ValueError(f"variable {name!r} is semi-continuous, which is not supported")
        program.variables[name] = Variable(
            lower, upper, integrality == highspy.HighsVarType.kInteger
        )

    linear_terms = zip(names, np.asarray(lp.col_cost_).tolist(), strict=True)
    program.objective = [(lp.offset_,), *linear_terms, *_convert_hessian(model.hessian_, names)]
    matrix = _convert_columns(lp.a_matrix_, (lp.num_row_, lp.num_col_)).tocsr()
    limits = zip(lp.row_names_, lp.row_lower_, lp.row_upper_, strict=True)
    for row, (label, lower, upper) in enumerate(limits):
        entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
        row_names = [names[column] for column in matrix.indices[entries]]
        terms: list[Term] = list(zip(row_names, matrix.data[entries].tolist(), strict=True))
        program.constraints.append(Constraint(label, terms, lower, upper))
    return program.describe_problem("mps")


def _check_sections(text: str) -> None:
    """Reject unsupported sections, some of which HiGHS skips."""
    name = ""
    for match in _SECTION_LINE.finditer(text):
        name = match[0].upper()
        if name not in _SUPPORTED_SECTIONS and not name.startswith(("MIN", "MAX")):
            raise LineError(
                1 + text.count("\n", 0, match.start()),
                f"the section {match[0][:40]!r} is not supported, expected one of "
                f"{', '.join(_SUPPORTED_SECTIONS)}: data lines must be indented",
            )
    if name != "ENDATA":
        raise ValueError("the file ends without 'ENDATA': it may be truncated")


def _load_model(text: str) -> Any:
    """Return the `HighsModel` of `text`. Any warning is an error, since it means dropped data."""
    highs = highspy.Highs()
    with tempfile.TemporaryDirectory() as directory:  # HiGHS reads only named files
        path = Path(directory, "model.mps")
        log_path = Path(directory, "log.txt")
        path.write_text(text, encoding="utf-8")
        options: dict[str, Any] = {"log_to_console": False, "log_file": str(log_path), **_LIMITS}
        for name, value in options.items():
            highs.setOptionValue(name, value)
        status = highs.readModel(str(path))
        highs.setOptionValue("log_file", "")
        log = log_path.read_text(encoding="utf-8", errors="replace").replace(directory, "")
    problems = re.findall(r"^(?:WARNING|ERROR): *(.*)", log, re.MULTILINE)
    problems = [problem for problem in problems if "fixed format" not in problem]
    if problems or status == highspy.HighsStatus.kError:
        raise ValueError(f"not a valid MPS file: {'; '.join(problems[:2]) or 'HiGHS rejects it'}")
    return highs.getModel()


def _convert_columns(matrix: Any, shape: tuple[int, int]) -> sparse.csc_array:
    return sparse.csc_array((matrix.value_, matrix.index_, matrix.start_), shape=shape)


def _convert_hessian(hessian: Any, names: list[str]) -> list[Term]:
    """Return the terms of xᵀHx / 2, given the lower triangle of H."""
    if not hessian.dim_:
        return []
    triangle = _convert_columns(hessian, (hessian.dim_, hessian.dim_)).tocoo()
    coefficients = np.where(triangle.row == triangle.col, triangle.data / 2, triangle.data)
    entries = zip(triangle.row, triangle.col, coefficients.tolist(), strict=True)
    return [(names[row], names[column], value) for row, column, value in entries if value]
