"""Errors whose fields let an interface describe them in its own terms.

Messages name Python parameters. The command line and the lab read the fields, and name their own
options and form fields in place of the parameters.
"""


class ParameterError(ValueError):
    """An argument has an invalid value. The message is `parameter` followed by `problem`."""

    def __init__(self, parameter: str, problem: str) -> None:
        super().__init__(parameter, problem)
        self.parameter = parameter
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.parameter} {self.problem}"


class NotFittedError(ValueError, AttributeError):
    """A fitted attribute was read before `fit`. `hasattr` then returns False."""


class AmbiguousInput(Exception):
    """An input has several valid interpretations, which the `choices` of `parameter` select."""

    def __init__(self, problem: str, parameter: str, choices: tuple[object, ...]) -> None:
        super().__init__(problem, parameter, choices)
        self.problem = problem
        self.parameter = parameter
        self.choices = choices

    def __str__(self) -> str:
        return f"{self.problem}: pass {self.parameter}={' or '.join(map(repr, self.choices))}"


class AmbiguousInputError(AmbiguousInput, ValueError):
    """The call cannot continue until the ambiguity is resolved."""


class AmbiguousInputWarning(AmbiguousInput, UserWarning):
    """The call continues, and leaves the ambiguous input uninterpreted."""


class EncodingError(ValueError):
    """A file's bytes are not valid text in the detected or the requested encoding."""


class LineError(ValueError):
    """One line of a text file is invalid. `line_number` starts at 1."""

    def __init__(self, line_number: int, problem: str) -> None:
        super().__init__(line_number, problem)
        self.line_number = line_number
        self.problem = problem

    def __str__(self) -> str:
        return f"line {self.line_number}: {self.problem}"
