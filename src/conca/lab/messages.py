"""Translation of the library's exceptions and warnings into text for the lab's users."""

from conca.utils.exceptions import AmbiguousInput, ParameterError

# The label of the form field that supplies each parameter of the library.
_FIELD_LABELS = {
    "choose": "I can change",
    "columns": "Columns to fill",
    "dayfirst": "Dates",
    "decimal": "Decimal mark",
    "encoding": "Encoding",
    "given": "What do you know?",
    "header": "First row",
    "maximize": "Goal",
    "missing_values": "Missing codes",
    "model": "Your problem",
    "n": "Rows",
    "problem": "A bare matrix is",
    "roles": "Role",
    "separator": "Separator",
    "sheet": "Sheet",
    "want": "To get",
}
# The parameters whose fields are inside the table view's collapsed panel.
_COLLAPSED_PARAMETERS = ("dayfirst", "decimal", "encoding", "header", "separator", "sheet")


def format_exception_message(exception: Exception) -> str:
    """Return the text that the page shows for an error or a warning."""
    if isinstance(exception, AmbiguousInput) and exception.parameter in _FIELD_LABELS:
        label = _FIELD_LABELS[exception.parameter]
        location = " in Reading options" if exception.parameter in _COLLAPSED_PARAMETERS else ""
        return f"{exception.problem}: say which under “{label}”{location}"
    if isinstance(exception, ParameterError) and exception.parameter in _FIELD_LABELS:
        return f"“{_FIELD_LABELS[exception.parameter]}” {exception.problem}"
    if isinstance(exception, ValueError | Warning):
        return str(exception)
    if isinstance(exception, MemoryError):
        return "this needs more memory than the computer has free: try a smaller file"
    return f"conca failed with {exception!r}: the terminal has the details"
