"""The reader of the CPLEX LP format, with quadratic objectives, quadratic and range constraints.

dimod's reader drops SOS sections without an error, and rejects ranges and names such as x[0].
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from conca.formats.dimod_models import Constraint, Program, Term, Variable, scale_terms
from conca.formats.parsed_problem import ParsedProblem
from conca.utils.exceptions import LineError

_COMMENT = re.compile(r"\\\*.*?\*\\|\\[^\n]*", re.DOTALL)
# A keyword starts a section unless an operator follows, which makes it a name.
_SECTION = re.compile(
    r"""\s*(?:
        (?P<unsupported>semi-continuous|semis?|sos[12]?|pwlobj|scenario|user\s+cuts
            |gen(?:eral)?\s*con(?:str(?:aint)?)?s?)
        |(?P<constraints>subject\s+to|such\s+that|s\.t\.|st\.?|lazy\s+constraints)
        |(?P<bounds>bounds?)|(?P<binary>binary|binaries|bin)
        |(?P<general>generals?|gen|integers?)|(?P<end>end)
    )(?:\s*:?\s*$|\s+(?![\s:<>=+*^-]|free\b))""",
    re.IGNORECASE | re.VERBOSE,
)
_SENSE = re.compile(r"\s*(?P<sense>min|max)(?:imi[sz]e|imum)?\b[ \t]*:?", re.IGNORECASE)
_TOKEN = re.compile(
    r"""(?P<label>[^\s:<>=]{1,255}+)\s*:
    |(?P<number>(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?(?![^\s<>=]))
    |(?P<indicator>->)|(?P<comparison>[<>]=?|=[<>=]?)|(?P<sign>[-+])|(?P<symbol>[][*^/:])
    |(?P<name>(?:[^][\s<>=+*^:-]|\[[^][\s]*\])+)""",
    re.IGNORECASE | re.VERBOSE,
)
_INFINITE_BOUND = 1e20  # CPLEX treats bounds from here on as infinite


class _Token(NamedTuple):
    kind: str
    text: str
    line_number: int


def parse_lp(text: str) -> ParsedProblem:
    """Parse a file from its objective section to its line `End`."""
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    match = _SENSE.match(text)
    if match is None:
        line_number = 1 + text.count("\n", 0, len(text) - len(text.lstrip()))
        raise LineError(line_number, "expected 'Minimize' or 'Maximize' at the start of an LP file")
    tokens = _iterate_tokens(text[match.end() :], 1 + match[0].count("\n"))
    program = _Parser(tokens).parse_program()
    program.maximize = match["sense"].lower() == "max"
    return program.describe_problem("lp")


def _iterate_tokens(text: str, first_line_number: int) -> Iterator[_Token]:
    for line_number, line in enumerate(text.split("\n"), first_line_number):
        section = _SECTION.match(line)
        if section:
            yield _Token(str(section.lastgroup), section[0].strip(), line_number)
        for match in _TOKEN.finditer(line, section.end() if section else 0):
            kind = str(match.lastgroup)
            yield _Token(kind, match[kind], line_number)
    raise LineError(line_number, "the file ends without 'End': it may be truncated")


class _Parser:
    """A recursive descent parser with one token of lookahead."""

    _SECTION_KINDS = ("constraints", "bounds", "binary", "general", "unsupported", "end")

    def __init__(self, tokens: Iterator[_Token]) -> None:
        self._tokens = tokens
        self._token = next(tokens)
        self._previous_line_number = 0
        self._program = Program()

    def parse_program(self) -> Program:
        """Consume all sections."""
        self._accept_token("label")
        if self._token.kind not in self._SECTION_KINDS:
            self._program.objective = self._parse_expression()
        binary_variables = []
        while self._token.kind != "end":
            if self._token.kind not in self._SECTION_KINDS:
                raise self._create_error("a sign, or a section such as 'Subject To'")
            section = self._consume_token()
            while self._token.kind not in self._SECTION_KINDS:
                if section.kind == "unsupported":
                    problem = f"the section {section.text!r} is not supported"
                    raise LineError(section.line_number, problem)
                if section.kind == "constraints":
                    self._parse_constraint()
                elif section.kind == "bounds":
                    self._parse_bound()
                else:
                    variable = self._program.variables[self._parse_name()]
                    variable.is_integer = True
                    if section.kind == "binary":
                        binary_variables.append(variable)
        for variable in binary_variables:
            variable.lower = max(variable.lower, 0)
            variable.upper = min(variable.upper, 1)
        return self._program

    def _consume_token(self) -> _Token:
        token = self._token
        self._previous_line_number = token.line_number
        self._token = next(self._tokens)
        return token

    def _accept_token(self, kind: str, text: str | None = None) -> str | None:
        """Consume the next token and return its text, if it has this `kind` and `text`."""
        if self._token.kind == kind and text in (None, self._token.text.lower()):
            return self._consume_token().text
        return None

    def _require_token(self, kind: str, text: str | None = None) -> str:
        accepted_text = self._accept_token(kind, text)
        if accepted_text is None:
            raise self._create_error(f"a {kind}" if text is None else repr(text))
        return accepted_text

    def _create_error(self, expected: str) -> LineError:
        kind, text, line_number = self._token
        if kind == "indicator":
            return LineError(line_number, "indicator constraints ('->') are not supported")
        return LineError(line_number, f"expected {expected}, got {text[:40]!r}")

    def _parse_name(self) -> str:
        name = self._require_token("name")
        if name not in self._program.variables:
            self._program.variables[name] = Variable()
        return name

    def _parse_sign(self) -> float:
        sign = 1.0
        while self._token.kind == "sign":
            if self._consume_token().text == "-":
                sign = -sign
        return sign

    def _parse_limit(self) -> float:
        """Parse a signed constant, which may be infinite."""
        value = self._parse_sign() * float(self._require_token("number"))
        return value if abs(value) < _INFINITE_BOUND else math.copysign(math.inf, value)

    def _parse_expression(self) -> list[Term]:
        terms: list[Term] = []
        while True:
            sign = self._parse_sign()
            if self._accept_token("symbol", "["):
                bracketed_terms = self._parse_expression()
                self._require_token("symbol", "]")
                if self._accept_token("symbol", "/"):
                    self._require_token("number", "2")
                    sign /= 2
                terms += scale_terms(bracketed_terms, sign)
            else:
                terms.append(self._parse_term(sign))
            if self._token.kind != "sign":
                return terms

    def _parse_term(self, sign: float) -> Term:
        number = self._accept_token("number")
        coefficient = sign * float(number or 1)
        if (
            number is not None
            and not self._accept_token("symbol", "*")
            and self._token.kind != "name"
        ):
            return (coefficient,)
        name = self._parse_name()
        if self._accept_token("symbol", "*"):
            return (name, self._parse_name(), coefficient)
        if self._accept_token("symbol", "^"):
            self._require_token("number", "2")
            return (name, name, coefficient)
        return (name, coefficient)

    def _parse_constraint(self) -> None:
        """Parse `expression <= limit` with any comparison, or `limit <= expression <= limit`."""
        label = self._accept_token("label") or f"R{len(self._program.constraints) + 1}"
        terms = [] if self._token.kind == "comparison" else self._parse_expression()
        comparison = self._require_token("comparison")
        limits = Variable(lower=-math.inf)
        is_constant = len(terms) == 1 and len(terms[0]) == 1
        if is_constant:
            _apply_comparison(limits, comparison, terms[0][0], is_reversed=True)
            terms = self._parse_expression()
        if not is_constant:
            _apply_comparison(limits, comparison, self._parse_limit())
        elif self._token.kind == "comparison":
            _apply_comparison(limits, self._consume_token().text, self._parse_limit())
        if self._token.line_number == self._previous_line_number and self._token.kind != "label":
            raise self._create_error("the end of the line after the constant right-hand side")
        self._program.constraints.append(Constraint(label, terms, limits.lower, limits.upper))

    def _parse_bound(self) -> None:
        """Parse `x free`, or a variable with a comparison on one or both sides."""
        if self._token.kind == "name":
            variable = self._program.variables[self._parse_name()]
            if self._accept_token("name", "free"):
                variable.lower = -math.inf
                variable.upper = math.inf
            else:
                _apply_comparison(variable, self._require_token("comparison"), self._parse_limit())
            return
        limit = self._parse_limit()
        comparison = self._require_token("comparison")
        variable = self._program.variables[self._parse_name()]
        _apply_comparison(variable, comparison, limit, is_reversed=True)
        if self._token.kind == "comparison":
            _apply_comparison(variable, self._consume_token().text, self._parse_limit())


def _apply_comparison(
    bounds: Variable, comparison: str, limit: float, *, is_reversed: bool = False
) -> None:
    """Set `bounds` from `value comparison limit` or, if reversed, `limit comparison value`."""
    upper_symbol, lower_symbol = "><" if is_reversed else "<>"
    if upper_symbol not in comparison:
        bounds.lower = limit
    if lower_symbol not in comparison:
        bounds.upper = limit
