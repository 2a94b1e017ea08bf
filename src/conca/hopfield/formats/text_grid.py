"""Parser and formatter of binary grids in text.

A parsed grid is an int8 array of `FOREGROUND`, `BACKGROUND` and `UNKNOWN` cells.
"""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from conca.io.delimited import DELIMITERS, find_delimiter
from conca.io.files import FilePath

FOREGROUND = 1
BACKGROUND = -1
UNKNOWN = 0

_TOKEN_VALUES = (
    dict.fromkeys([*"#x*@+1█■●", "true"], FOREGROUND)
    | dict.fromkeys([*".-_0·□○", "-1", "false"], BACKGROUND)
    | dict.fromkeys(["?", "nan", "na", "n/a"], UNKNOWN)
)
# The values of "o" and of the empty token depend on the other tokens in the file.
_CELL_TOKENS = {*_TOKEN_VALUES, "o", ""}
# Matches 0, 1 and -1 in any float format, and captures the integer.
_NUMERIC_TOKEN = re.compile(r"\+?(-?[01])(?:[.,]0*)?(?:e[+-]0+)?")
_CHARACTER_REPLACEMENTS = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " ", '"': None, "\x1a": None}
)
_SYNTAX_HINT = "write foreground as # or 1, background as . or 0, and an unknown cell as ?"


class Grid(NamedTuple):
    """One grid of a file, with its title if it has one."""

    name: str | None
    cells: np.ndarray
    #: Whether spaces represent the background, so that trailing columns may be missing.
    has_space_background: bool = False


class _Row(NamedTuple):
    line_number: int
    text: str
    tokens: list[str]


class _Block(NamedTuple):
    """Consecutive rows, and the title line above them ("" if there is none)."""

    title: str
    rows: list[_Row]


def parse_grids(text: str, path: FilePath) -> list[Grid]:
    """Parse the grids in `text`, which are separated by blank lines or titles.

    `path` is used in error messages only.
    """
    text = text.translate(_CHARACTER_REPLACEMENTS)
    blocks = _split_blocks(text, path, spaces_are_cells=False)
    used_tokens = {token for block in blocks for row in block.rows for token in set(row.tokens)}
    token_values = _infer_token_values(used_tokens)
    has_space_background = token_values[""] == BACKGROUND
    if has_space_background:
        blocks = _split_blocks(text, path, spaces_are_cells=True)
    if not blocks:
        raise ValueError(f"{path} contains no grid: {_SYNTAX_HINT}")

    rows = [row for block in blocks for row in block.rows]
    if has_space_background:
        _pad_rows(rows, len(text), path)
    else:
        _remove_empty_trailing_columns(rows)
        _validate_row_widths(rows, path)

    grids = []
    for block in blocks:
        name = block.title.strip(DELIMITERS + " #:") or None
        cells = [list(map(token_values.__getitem__, row.tokens)) for row in block.rows]
        grids.append(Grid(name, np.array(cells, np.int8), has_space_background))
    return grids


def format_grid(grid: np.ndarray) -> list[str]:
    """Format each row with # for positive cells, ? for NaN and . for all other cells."""
    tokens = np.where(np.isnan(grid), "?", np.where(grid > 0, "#", "."))
    return ["".join(row) for row in np.atleast_2d(tokens)]


def _infer_token_values(used_tokens: set[str]) -> dict[str, int]:
    """Return the cell value of every token, resolving the ambiguous "o", "0" and empty tokens."""
    token_values = dict(_TOKEN_VALUES)
    used_values = {token_values.get(token) for token in used_tokens}
    # "o" is the background in a grid of x and o, and the foreground in a grid of o and dots.
    has_only_foreground = FOREGROUND in used_values and BACKGROUND not in used_values
    token_values["o"] = BACKGROUND if has_only_foreground else FOREGROUND

    has_background_token = any(token_values.get(token) == BACKGROUND for token in used_tokens)
    is_numeric_or_boolean = "1" in used_tokens or "true" in used_tokens
    token_values[""] = UNKNOWN if has_background_token or is_numeric_or_boolean else BACKGROUND

    if "-1" in used_tokens and "0" in used_tokens:
        token_values["0"] = UNKNOWN
    return token_values


def _tokenize_line(line: str, *, spaces_are_cells: bool) -> list[str]:
    """Split `line` into normalized tokens, with "" for an empty cell."""
    line = line.lower()
    delimiter = find_delimiter(line)
    if delimiter:
        tokens = line.strip(" []").split(delimiter)
    elif spaces_are_cells:
        tokens = list(line.rstrip())
    else:
        words = line.strip(" []").split()
        tokens = list(words[0]) if len(words) == 1 else words
    # A row has few distinct tokens, so each is normalized only once.
    normalized_tokens = {token: _normalize_token(token) for token in set(tokens)}
    return [normalized_tokens[token] for token in tokens]


def _normalize_token(token: str) -> str:
    token = token.strip()
    match = _NUMERIC_TOKEN.fullmatch(token)
    return match[1] if match else token


def _split_blocks(text: str, path: FilePath, *, spaces_are_cells: bool) -> list[_Block]:
    """Split `text` into blocks at blank lines, Markdown code fences and titles."""
    blocks: list[_Block] = []
    title = ""
    is_in_block = False
    for line_number, line in enumerate(text.splitlines(), 1):
        is_blank = not line.strip(DELIMITERS + " []").strip()
        if is_blank or line.startswith("```"):
            is_in_block = False
            continue
        row = _Row(line_number, line, _tokenize_line(line, spaces_are_cells=spaces_are_cells))
        if _is_title(row, path, follows_row=is_in_block):
            title = line
            is_in_block = False
        elif is_in_block:
            blocks[-1].rows.append(row)
        else:
            blocks.append(_Block(title, [row]))
            title = ""
            is_in_block = True

    for index, block in enumerate(blocks):
        if _is_first_row_title(block.rows, spaces_are_cells=spaces_are_cells):
            blocks[index] = _Block(block.rows[0].text, block.rows[1:])
    return blocks


def _is_title(row: _Row, path: FilePath, *, follows_row: bool) -> bool:
    """Return whether `row` has tokens that are not cells. Raise if they look like a typo."""
    invalid_tokens = [token for token in row.tokens if token not in _CELL_TOKENS]
    if not invalid_tokens:
        return False
    token_count = len(row.tokens) - row.tokens.count("")
    is_mostly_cells = 3 * len(invalid_tokens) <= token_count and not row.text.strip().isalpha()
    has_letters = any(map(str.isalpha, row.text))
    if token_count > 2 and (is_mostly_cells or (follows_row and not has_letters)):
        raise ValueError(
            f"{path}, line {row.line_number}: {invalid_tokens[0]!r} is not a cell: {_SYNTAX_HINT}"
        )
    return True


def _is_first_row_title(rows: list[_Row], *, spaces_are_cells: bool) -> bool:
    """Detect a title that consists of cell tokens, such as "X" or "# 1", from the rows below it."""
    first_tokens, *body_tokens = ([token for token in row.tokens if token] for row in rows)
    if len(body_tokens) < 2 or len(first_tokens) not in (1, 2) or not first_tokens[-1].isalnum():
        return False
    if not spaces_are_cells:
        return min(map(len, body_tokens)) > 2
    if find_delimiter(rows[1].text) and not find_delimiter(rows[0].text):
        return True
    return all(first_tokens[-1] not in tokens for tokens in body_tokens)


def _pad_rows(rows: list[_Row], text_length: int, path: FilePath) -> None:
    """Append empty tokens to each row, up to the width of the longest row."""
    longest_row = max(rows, key=lambda row: len(row.tokens))
    width = len(longest_row.tokens)
    max_cell_count = 8 * text_length + 2**20  # Padding must not make memory use quadratic.
    if width * len(rows) > max_cell_count:
        raise ValueError(
            f"{path}, line {longest_row.line_number}: the row has {width:,} cells, far more than "
            f"the other rows: {_SYNTAX_HINT}"
        )
    for row in rows:
        row.tokens.extend([""] * (width - len(row.tokens)))


def _remove_empty_trailing_columns(rows: list[_Row]) -> None:
    """Remove the empty columns that spreadsheets export to the right of the data."""
    while all(row.tokens and not row.tokens[-1] for row in rows):
        for row in rows:
            row.tokens.pop()


def _validate_row_widths(rows: list[_Row], path: FilePath) -> None:
    width_counts = Counter(len(row.tokens) for row in rows)
    expected_width, _ = width_counts.most_common(1)[0]
    for row in rows:
        if len(row.tokens) != expected_width:
            raise ValueError(
                f"{path}, line {row.line_number}: {len(row.tokens)} cells, expected "
                f"{expected_width} as in the other rows"
            )
