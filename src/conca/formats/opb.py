"""The reader of the pseudo-Boolean competition's OPB format, with products of literals."""

import math
import re
from collections.abc import Iterator
from functools import partial

from conca.formats.dimod_models import (
    Constraint,
    PolynomialProblem,
    Program,
    Term,
    Variable,
    scale_terms,
)
from conca.formats.parsed_problem import ParsedProblem
from conca.utils.exceptions import LineError

_COMMENT_LINE = re.compile(r"^[ \t]*\*.*", re.MULTILINE)
_CONSTRAINT_COUNT = re.compile(r"\s*\*.*#constraint= *(\d{1,30})")
_OBJECTIVE = re.compile(r"(min|max) *:", re.IGNORECASE)
_COMPARISON = re.compile(r"([<>]?=)")
_TOKEN = re.compile(r"(?P<number>[-+]?\s*\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)|(~?[A-Za-z_]\w*)|[^\s*]+")
_MAX_NEGATION_COUNT = 16  # each negated literal doubles the expansion of a product


def parse_opb(text: str) -> ParsedProblem:
    """Parse an optional objective and the constraints, each of which ends in a semicolon."""
    program = Program()
    has_objective = False
    for line_number, statement in _iterate_statements(text):
        objective = _OBJECTIVE.match(statement)
        if objective and not has_objective:
            has_objective = True
            program.maximize = objective[1].lower() == "max"
            program.objective = _parse_terms(statement[objective.end() :], line_number)
        else:
            label = f"R{len(program.constraints) + 1}"
            program.constraints.append(_parse_constraint(statement, label, line_number))
    if not has_objective and not program.constraints:
        raise ValueError("the file contains no objective and no constraints")
    declaration = _CONSTRAINT_COUNT.match(text)
    if declaration and int(declaration[1]) != len(program.constraints):
        raise ValueError(
            f"the header declares {int(declaration[1]):,} constraints, but the file has "
            f"{len(program.constraints):,}: it may be truncated"
        )

    if max(map(len, program.objective), default=0) > 3:
        return _describe_polynomial(program)
    expressions = [program.objective, *(constraint.terms for constraint in program.constraints)]
    names = {name for terms in expressions for term in terms for name in term[:-1]}
    for name in sorted(names, key=lambda name: (len(name), name)):  # x2 precedes x10
        program.variables[name] = Variable(upper=1, is_integer=True)
    return program.describe_problem("opb")


def _describe_polynomial(program: Program) -> ParsedProblem:
    if program.constraints:
        raise ValueError(
            "the objective has a product of more than 2 variables, which is supported only "
            "without constraints"
        )
    terms = scale_terms(program.objective, -1 if program.maximize else 1)
    create_model = partial(PolynomialProblem, [(term[:-1], term[-1]) for term in terms], "BINARY")
    return ParsedProblem("opb", "objective", program.maximize, create_model)


def _iterate_statements(text: str) -> Iterator[tuple[int, str]]:
    """Yield the line number and the text of each statement."""
    *statements, remainder = _COMMENT_LINE.sub("", text).split(";")
    line_number = 1
    for statement in statements:
        stripped = statement.lstrip()
        line_number += statement.count("\n")
        yield line_number - stripped.count("\n"), stripped
    if remainder.strip():
        line_number += remainder.rstrip().count("\n")
        raise LineError(line_number, "the last statement has no ';': the file may be truncated")


def _parse_constraint(statement: str, label: str, line_number: int) -> Constraint:
    if statement.startswith(("[", "soft")):
        raise LineError(line_number, "the soft constraints of the WBO format are not supported")
    parts = _COMPARISON.split(statement)
    limit_terms = _parse_terms(parts[-1], line_number) if len(parts) == 3 else []
    if [len(term) for term in limit_terms] != [1]:
        problem = f"expected terms, a comparison and a number, got {statement[:60]!r}"
        raise LineError(line_number, problem)
    terms = _parse_terms(parts[0], line_number)
    if max(map(len, terms), default=0) > 3:
        raise LineError(line_number, "a product of more than 2 variables is not supported here")
    limit = limit_terms[0][0]
    lower = -math.inf if parts[1] == "<=" else limit
    upper = math.inf if parts[1] == ">=" else limit
    return Constraint(label, terms, lower, upper)


def _parse_terms(text: str, line_number: int) -> list[Term]:
    """Parse coefficients, each followed by the literals that it multiplies."""
    products: list[tuple[float, list[str]]] = []
    for match in _TOKEN.finditer(text):
        if match["number"]:
            products.append((float("".join(match[0].split())), []))
        elif match[2] and products:
            products[-1][1].append(match[0])
        else:
            problem = f"expected a coefficient and then literals, got {match[0][:40]!r}"
            raise LineError(line_number, problem)
    return [
        term
        for coefficient, literals in products
        for term in _expand_product(coefficient, literals, line_number)
    ]


def _expand_product(coefficient: float, literals: list[str], line_number: int) -> list[Term]:
    """Return the terms of a product, in which ~x is 1 - x."""
    distinct_literals = dict.fromkeys(literals)
    negated_names = [literal[1:] for literal in distinct_literals if literal[0] == "~"]
    if len(negated_names) > _MAX_NEGATION_COUNT:
        raise LineError(
            line_number,
            f"a product has {len(negated_names)} negated literals, above the limit of "
            f"{_MAX_NEGATION_COUNT}",
        )
    plain_names = [literal for literal in distinct_literals if literal[0] != "~"]
    terms: list[Term] = [(*plain_names, coefficient)]
    for name in negated_names:
        extra_names = () if name in distinct_literals else (name,)
        terms += [(*term[:-1], *extra_names, -term[-1]) for term in terms]
    return terms
