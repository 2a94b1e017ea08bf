"""Translation of the library's errors and warnings from Python parameters to CLI options."""

from conca.cli.files import READER_PARAMETERS
from conca.utils.exceptions import AmbiguousInput, ParameterError

#: The option that supplies each parameter of the library, other than `READER_PARAMETERS`.
_OPTION_BY_PARAMETER = {
    "choose": "--choose",
    "column": "--for",
    "columns": "--columns",
    "device": "--device",
    "format": "--format",
    "groups": "--groups",
    "hold": "--hold",
    "initial_state": "--initial",
    "maximize": "--maximize",
    "method": "--method",
    "missing_values": "--missing",
    "min_separation": "--min-separation",
    "molecule": "--molecule",
    "n": "-n",
    "n_imputations": "--imputations",
    "n_jobs": "--jobs",
    "port": "--port",
    "problem": "--as",
    "random_state": "--seed",
    "roles": "--role",
    "rule": "--rule",
    "sample_weight": "--weights",
    "seed": "--seed",
    "stop_at": "--stop-at",
    "target": "--target",
    "temperature": "--temperature",
    "time_limit": "--time",
    "want": "--want",
}


def format_error(error: Exception | str) -> str:
    """Return the message of an error or warning, with options in place of Python parameters."""
    if isinstance(error, ParameterError):
        return f"{_get_option_name(error.parameter)} {error.problem}"
    if isinstance(error, AmbiguousInput):
        joiner = "=" if error.parameter in READER_PARAMETERS else " "
        choices = " or ".join(map(_format_choice, error.choices))
        return f"{error.problem}: pass {_get_option_name(error.parameter)}{joiner}{choices}"
    return str(error)


def _get_option_name(parameter: str) -> str:
    """Return the option that supplies `parameter`, or `parameter` itself if none does."""
    if parameter in READER_PARAMETERS:
        return f"--read {parameter}"
    return _OPTION_BY_PARAMETER.get(parameter, parameter)


def _format_choice(choice: object) -> str:
    """Format a Python argument as the value of an option."""
    if isinstance(choice, bool):
        return "yes" if choice else "no"
    return str(choice)
