"""Formatting and printing of command output."""

import contextlib
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from conca.io.streams import STDOUT_DESCRIPTOR, find_output_descriptor

_MAX_CELL_WIDTH = 60
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def print_result(
    as_json: bool, result: Mapping[str, object], text: str, *output_paths: Path | None
) -> None:
    """Print `result` as one JSON object if `as_json` is true, and otherwise print `text`.

    If one of the command's `output_paths` is standard output, this prints on standard error.
    """
    descriptors = [find_output_descriptor(path) for path in output_paths if path is not None]
    stream = sys.stderr if STDOUT_DESCRIPTOR in descriptors else sys.stdout
    if stream is not None:
        print(json.dumps(result, allow_nan=False) if as_json else text, file=stream, flush=True)


def print_diagnostic(message: str) -> None:
    """Print an error, warning or note as one line on standard error, if that is writable."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError):  # a closed pipe must not prevent writing the outputs
            print("conca:", " ".join(message.splitlines()), file=sys.stderr)


def sanitize_text(value: object) -> str:
    """Convert `value` to text with spaces for control characters, which a terminal interprets."""
    return _CONTROL_CHARACTER.sub(" ", str(value))


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or the regular plural of `noun`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_table(rows: Iterable[Sequence[object]]) -> str:
    """Format `rows` as indented, left-aligned columns. All but the last column are truncated."""
    text_rows = []
    for row in rows:
        *leading_cells, last_cell = map(sanitize_text, row)
        text_rows.append([*map(_truncate_cell, leading_cells), last_cell])
    widths = [max(map(len, column)) for column in zip(*text_rows, strict=True)]
    lines = ("  " + "  ".join(map(str.ljust, cells, widths, strict=True)) for cells in text_rows)
    return "\n".join(line.rstrip() for line in lines)


def _truncate_cell(text: str) -> str:
    return text if len(text) <= _MAX_CELL_WIDTH else f"{text[: _MAX_CELL_WIDTH - 3]}..."
