"""The reader of a warm start: JSON, a list of values, or lines with a name and a value."""

import json
import re
from collections.abc import Hashable, Iterable
from typing import Any

from conca.io.delimited import is_float_literal
from conca.io.files import FilePath, decode_text, read_bytes
from conca.ising.labels import decode_label

_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_SEPARATORS = re.compile(r"[\s,;]+")
_ASSIGNMENT = re.compile(r"(?P<name>.*[^\s,;=:])[\s,;=:]+(?P<value>[^\s,;=:]+)")


def read_state(path: FilePath, variables: Iterable[Hashable] | None) -> Any:
    """Return the `initial_state` in a file. A name is the text of one of the labels `variables`."""
    text = decode_text(read_bytes(path), path)[0].lstrip("\ufeff")
    try:
        state = _parse_json(text) if text.lstrip().startswith(("{", "[")) else _parse_text(text)
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{path} does not contain a state: {error}") from error
    if not isinstance(state, dict):
        return state
    if variables is None:
        raise ValueError(
            f"{path} has names, but the problem's variables have none: list the values"
        )
    label_by_name = {str(label): label for label in variables}
    return {label_by_name.get(name, name): value for name, value in state.items()}


def _parse_json(text: str) -> Any:
    """Parse a list, an object by name, or the output of `conca solve`."""
    document = json.loads(text)
    if not (isinstance(document, dict) and isinstance(document.get("state"), list)):
        return document
    if "variables" not in document:
        return document["state"]
    names = (str(decode_label(label)) for label in document["variables"])
    return dict(zip(names, document["state"], strict=True))


def _parse_text(text: str) -> list[float] | dict[str, float]:
    text = _COMMENT.sub("", text)
    tokens = [token for token in _SEPARATORS.split(text) if token]
    if all(map(is_float_literal, tokens)):
        return [float(token) for token in tokens]
    state = {}
    for line_number, line in enumerate(text.splitlines(), 1):
        match = _ASSIGNMENT.fullmatch(line.strip())
        if match and is_float_literal(match["value"]):
            state[match["name"]] = float(match["value"])
        elif line.strip():
            raise ValueError(f"line {line_number} is {line[:40]!r}, expected a name and a value")
    return state
