"""Tokenization of the numeric lines of a problem file, with errors that name the line."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conca.io.delimited import detect_numeric_delimiter
from conca.ising.graph.coefficients import MAX_COEFFICIENT
from conca.utils.exceptions import LineError

_COMMENT_PREFIX = re.compile(r"[#%]|//|```|[cC](\s|$)")
_PADDING_CHARACTERS = " \t\r,;|\"'\ufeff\xa0\x1a"
_THOUSANDS_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_MAX_QUOTED_LENGTH = 40  # characters of a token in an error message


@dataclass
class NumericLines:
    """The lines of a file that are neither empty nor comments, with their 1-based line numbers."""

    texts: list[str]
    line_numbers: Sequence[int]
    #: The bytes of the whole file, if these lines are only its start.
    content: bytes | None = None
    #: Whether a tab is a blank. Otherwise it may be a delimiter, which can enclose empty cells.
    are_tabs_blanks: bool = False

    @classmethod
    def from_text(cls, text: str, content: bytes | None = None) -> NumericLines:
        """Split `text` into lines, and drop the empty lines and the comments."""
        all_lines = text.replace("\u2212", "-").replace("\xa0", " ").splitlines()
        # Fast path: every line starts with a digit, since ":" follows "9" in Unicode.
        if all_lines and "0" <= min(all_lines) <= max(all_lines) < ":":
            return cls(all_lines, range(1, len(all_lines) + 1), content)
        line_numbers = [
            line_number
            for line_number, line in enumerate(all_lines, 1)
            if line[:1].isdigit() or _has_content(line)
        ]
        texts = [all_lines[line_number - 1] for line_number in line_numbers]
        return cls(texts, line_numbers, content)

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def delimiter(self) -> str | None:
        """The delimiter between tokens. None means whitespace."""
        delimiter = detect_numeric_delimiter(self.texts)
        return None if delimiter == "\t" and self.are_tabs_blanks else delimiter

    def check_is_complete(self) -> None:
        """Raise a `ValueError` if these lines are only the start of the file."""
        if self.content is not None:
            raise ValueError("the file needs the general parser")

    def skip_lines(self, count: int) -> NumericLines:
        """Return the lines after the first `count`."""
        return replace(self, texts=self.texts[count:], line_numbers=self.line_numbers[count:])

    def drop_lines(self, prefixes: tuple[str, ...]) -> NumericLines:
        """Return the lines that start with none of `prefixes`."""
        indices = [index for index, text in enumerate(self.texts) if not text.startswith(prefixes)]
        texts = [self.texts[index] for index in indices]
        return replace(self, texts=texts, line_numbers=[self.line_numbers[i] for i in indices])

    def create_error(self, index: int, reason: str) -> LineError:
        """Return an error that names the file's line number of the line at `index`."""
        self.check_is_complete()
        return LineError(self.line_numbers[index], reason)

    def split_line(self, index: int) -> list[str]:
        """Return the tokens of the line at `index`, without trailing empty ones."""
        line = self.texts[index].lstrip("\ufeff")
        if self.delimiter is None or self.delimiter not in line:
            return [token.strip(_PADDING_CHARACTERS) for token in line.split()]
        tokens = [token.strip() for token in next(csv.reader([line], delimiter=self.delimiter))]
        while len(tokens) > 1 and not tokens[-1]:
            tokens.pop()
        return tokens

    def split_all_lines(self) -> list[list[str]]:
        """Return the tokens of every line."""
        return [self.split_line(index) for index in range(len(self))]

    def parse_number(self, index: int, token: str) -> float:
        """Parse `token`, from the line at `index`, with a point or a comma as decimal separator."""
        try:
            value = float(token.replace(",", "."))
        except ValueError:
            reason = f"{token[:_MAX_QUOTED_LENGTH]!r} is not a number"
            raise self.create_error(index, reason) from None
        if not abs(value) <= MAX_COEFFICIENT:
            raise self.create_error(
                index,
                f"{token[:_MAX_QUOTED_LENGTH]!r} is not a finite number of absolute value "
                f"at most {MAX_COEFFICIENT:g}",
            )
        return value

    def check_token_count(self, index: int, tokens: list[str], expected_count: int) -> None:
        """Raise a `LineError` unless the line at `index` has `expected_count` tokens."""
        if len(tokens) != expected_count:
            raise self.create_error(index, f"expected {expected_count} numbers, got {len(tokens)}")

    def check_decimal_commas(self, rows: list[list[str]]) -> None:
        """Raise a `LineError` if the commas in the tokens of `rows` may be thousands separators."""
        comma_tokens = [
            (index, token) for index, row in enumerate(rows) for token in row if "," in token
        ]
        if not comma_tokens:
            return
        comma_index, comma_token = comma_tokens[0]
        for index, row in enumerate(rows):
            for token in row:
                if "." in token:
                    raise self.create_error(
                        index,
                        f"{token!r} has a point and {comma_token!r} has a comma: "
                        "write all numbers without thousands separators",
                    )
        if all(_THOUSANDS_GROUPED.fullmatch(token) for _, token in comma_tokens):
            raise self.create_error(
                comma_index,
                f"the comma in {comma_token!r} could be a decimal or a thousands separator: "
                "write the number without a comma",
            )

    def parse_table(self, column_count: int) -> np.ndarray:
        """Return all lines as finite numbers, shape (lines, `column_count`)."""
        self.check_is_complete()
        if not self.texts:
            return np.empty((0, column_count))
        try:
            table = np.loadtxt(self.texts, delimiter=self.delimiter, ndmin=2, comments=None)
            if table.shape[1] == column_count and np.abs(table).max() <= MAX_COEFFICIENT:
                return table
        except ValueError:
            pass  # the slow path accepts more number formats, and locates the invalid line
        rows = self.split_all_lines()
        self.check_decimal_commas(rows)
        table = np.empty((len(rows), column_count))
        for index, row in enumerate(rows):
            self.check_token_count(index, row, column_count)
            table[index] = [self.parse_number(index, token) for token in row]
        return table

    def extract_indices(self, table: np.ndarray, index_base: int, index_count: int) -> np.ndarray:
        """Return the first two columns of `table` as zero-based indices, shape (2, lines)."""
        indices = table[:, :2] - index_base
        is_invalid = (indices < 0) | (indices >= index_count) | (indices != np.floor(indices))
        if is_invalid.any():
            row, column = np.argwhere(is_invalid)[0]
            raise self.create_error(
                row,
                f"the index {table[row, column]:g} is not an integer "
                f"from {index_base} to {index_count - 1 + index_base}",
            )
        return indices.T.astype(np.int64, order="C")


def _has_content(line: str) -> bool:
    stripped = line.strip(_PADDING_CHARACTERS)
    return bool(stripped) and not _COMMENT_PREFIX.match(stripped)
