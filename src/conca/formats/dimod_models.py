"""dimod models that remember their problem file, and their construction from a parsed one."""

import copy
import io
import math
import struct
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import dimod

from conca.formats.parsed_problem import ParsedProblem
from conca.inference.results import Solution
from conca.io.files import check_file_size
from conca.ising.metadata import ProblemMetadata

#: Zero to two variable names followed by a coefficient, as dimod takes it.
type Term = tuple[Any, ...]

_MAX_INTEGER = 2**53 - 1  # dimod's bound of an unbounded integer variable
_MAX_REAL = 1e30  # dimod's bound of an unbounded real variable
_CORRUPT_FILE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
)


class _FileModel:
    """The members that every result of `read_problem` has."""

    source: ProblemMetadata
    variables: Any

    @property
    def n_variables(self) -> int:
        """The number of variables."""
        return len(self.variables)

    def answer(self, solution: Solution) -> dict[str, Any]:
        """Convert a result of `minimize` to JSON-serializable data, as `Ising.answer` does."""
        return self.source.describe_solution(solution)


class ConstrainedProblem(dimod.ConstrainedQuadraticModel, _FileModel):
    """A constrained model from a file."""

    def __neg__(self) -> Self:
        negated = copy.deepcopy(self)
        objective = self.objective
        quadratic_terms = [(*pair, -bias) for pair, bias in objective.quadratic.items()]
        linear_terms = [(variable, -bias) for variable, bias in objective.linear.items()]
        negated.set_objective([(-objective.offset,), *linear_terms, *quadratic_terms])
        return negated


class PolynomialProblem(dimod.BinaryPolynomial, _FileModel):
    """An unconstrained higher-order objective from a file."""

    def __neg__(self) -> Self:
        return type(self)({term: -bias for term, bias in self.items()}, self.vartype)


@dataclass
class Variable:
    """The domain of a variable. The defaults are those of the LP format."""

    lower: float = 0.0
    upper: float = math.inf
    is_integer: bool = False


class Constraint(NamedTuple):
    """`lower` <= the sum of `terms` <= `upper`, where either bound may be infinite."""

    label: str
    terms: list[Term]
    lower: float
    upper: float


@dataclass
class Program:
    """A mathematical program in the terms of its file."""

    variables: dict[str, Variable] = field(default_factory=dict)
    objective: list[Term] = field(default_factory=list)
    constraints: list[Constraint] = field(default_factory=list)
    maximize: bool = False

    def describe_problem(self, format: str) -> ParsedProblem:
        """Return this program as the content of a file in `format`."""
        return ParsedProblem(format, "objective", self.maximize, self.create_model)

    def create_model(self) -> ConstrainedProblem:
        """Return the dimod model. A range becomes two constraints, "_lower" and "_upper"."""
        model = ConstrainedProblem()
        for name, variable in self.variables.items():
            _add_variable(model, name, variable)
        model.set_objective(scale_terms(self.objective, -1 if self.maximize else 1))
        for label, terms, lower, upper in self.constraints:
            if lower == math.inf or upper == -math.inf:
                raise ValueError(
                    f"constraint {label!r} has an infinite bound that nothing satisfies"
                )
            if lower == upper:
                model.add_constraint_from_iterable(terms, "==", lower, label)
                continue
            is_range = math.isfinite(lower) and math.isfinite(upper)
            for sense, bound, suffix in (">=", lower, "_lower"), ("<=", upper, "_upper"):
                if math.isfinite(bound):
                    side_label = label + suffix if is_range else label
                    model.add_constraint_from_iterable(terms, sense, bound, side_label)
        return model


def scale_terms(terms: Iterable[Term], factor: float) -> list[Term]:
    """Return `terms` with their coefficients multiplied by `factor`."""
    return [(*term[:-1], factor * term[-1]) for term in terms]


def _add_variable(model: ConstrainedProblem, name: str, variable: Variable) -> None:
    limit = _MAX_INTEGER if variable.is_integer else _MAX_REAL
    lower = min(max(variable.lower, -limit), limit)
    upper = min(max(variable.upper, -limit), limit)
    if variable.is_integer:
        lower = math.ceil(lower)
        upper = math.floor(upper)
    if lower > upper:
        raise ValueError(
            f"variable {name!r} has no value between its bounds {variable.lower:g} and "
            f"{variable.upper:g}"
        )
    if variable.is_integer and (lower, upper) == (0, 1):
        model.add_variable("BINARY", name)
    else:
        vartype = "INTEGER" if variable.is_integer else "REAL"
        model.add_variable(vartype, name, lower_bound=lower, upper_bound=upper)


def parse_cqm_file(data: bytes) -> ParsedProblem:
    """Parse the output of `ConstrainedQuadraticModel.to_file`, whose members have checksums."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_file_size(sum(member.file_size for member in archive.infolist()), "the model")
            corrupt_name = archive.testzip()
        if corrupt_name is not None:
            raise ValueError(f"the member {corrupt_name!r} is corrupt")
        model = ConstrainedProblem.from_file(io.BytesIO(data))
    except _CORRUPT_FILE_ERRORS as error:
        raise ValueError(f"not a valid dimod ConstrainedQuadraticModel ({error!r})") from error
    return ParsedProblem("cqm", "objective", False, lambda: model)
