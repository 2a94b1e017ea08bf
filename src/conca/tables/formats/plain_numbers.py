"""The fast path of type inference: a column of unambiguous numbers without grouping or units."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from conca.tables.formats.cell_bytes import CellBytes, mask_cells
from conca.tables.schema.value_format import NUMERIC_NA_VALUES

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+][0-9]+)?")
_NON_GROUPING_POINT = re.compile(r"(?!-?[1-9]\d{0,2}\.\d{3}$).*\.")
_MAX_EXACT_MAGNITUDE = 1e15  # an integer with more digits is a code


class PlainNumbers(NamedTuple):
    """A parsed column."""

    #: int64 if every cell is an integer, and otherwise float64 with NaN for missing cells.
    values: np.ndarray
    has_decimal_point: bool
    #: The distinct missing-value tokens in the column.
    na_tokens: list[str]


def parse_plain_numbers(cell_bytes: CellBytes, sample: list[str]) -> PlainNumbers | None:
    """Parse stripped cells, or return None if they need the general `infer_formats`.

    `sample` is a few of the non-missing cells. The others are checked by their bytes, because a
    regular expression takes longer than the conversion itself.
    """
    if not sample or not all(map(_PLAIN_NUMBER.fullmatch, sample)):
        return None
    content = cell_bytes.content
    has_decimal_point = b"." in content
    if has_decimal_point and not any(map(_NON_GROUPING_POINT.match, sample)):
        return None
    if b"E" in content and not any("E" in text for text in sample):  # a code such as "12E3"
        return None

    cells = cell_bytes.cells
    is_number = _find_number_cells(cell_bytes)
    na_tokens = []
    if not is_number.all():
        na_tokens = cells.take(np.flatnonzero(~is_number)).unique().to_pylist()
        if not NUMERIC_NA_VALUES.issuperset(na_tokens):
            return None
        cells = mask_cells(cells, is_number)
    # Arrow parses integers faster than floats, but it also accepts hexadecimal ones.
    is_integer = not any(character in content for character in b".eExX")
    try:
        numbers = cells.cast(pa.int64() if is_integer else pa.float64())
    except pa.ArrowInvalid:
        return None
    values = numbers.to_numpy(zero_copy_only=False, writable=True)
    if (
        np.fmax.reduce(values) >= _MAX_EXACT_MAGNITUDE
        or np.fmin.reduce(values) <= -_MAX_EXACT_MAGNITUDE
    ):
        return None
    if not is_integer and not has_decimal_point and np.array_equal(values, np.round(values)):
        values = values.astype(np.int64)
    return PlainNumbers(values, has_decimal_point, na_tokens)


def _find_number_cells(cell_bytes: CellBytes) -> np.ndarray:
    """Return a mask of the cells that end in a digit and do not start as a numeric code does."""
    is_number = (
        (cell_bytes.lengths > 0) & _is_digit(cell_bytes.last) & (cell_bytes.first != ord("+"))
    )
    starts_with_zero = (cell_bytes.first == ord("0")) & (cell_bytes.lengths > 1)
    if starts_with_zero.any():
        is_number &= ~(starts_with_zero & _is_digit(cell_bytes.second))
    return is_number


def _is_digit(characters: np.ndarray) -> np.ndarray:
    return (characters >= ord("0")) & (characters <= ord("9"))
