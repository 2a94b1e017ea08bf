"""What each reader returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

from conca.utils.exceptions import ParameterError


class ParsedProblem(NamedTuple):
    """A parsed file. Building the model is deferred, so that the file's bytes are freed first."""

    format: str
    #: The name of the objective function, such as "cut weight".
    objective: str
    #: Whether the file maximizes, in which case the model's energy is minus the objective.
    maximize: bool
    create_model: Callable[[], Any]


def check_problem_kind(problem: str | None, format: str, actual_kind: str | None = None) -> None:
    """Reject a `problem` argument that `format` cannot honor."""
    if problem not in (None, actual_kind):
        raise ParameterError(
            "problem",
            f"is {problem!r}, but the format {format!r} fixes the kind of problem: only 'mtx', "
            "'csv' and a COO file without a vartype can be reinterpreted",
        )
