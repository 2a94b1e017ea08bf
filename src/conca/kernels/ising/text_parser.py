"""A parser for lines `i j value` that rounds as `float` does, and gives up on anything else."""

from typing import NamedTuple

import numpy as np

from conca.kernels.ising.edge_list import EdgeList, write_edge
from conca.kernels.jit import inline, kernel

#: `parse_coordinate_lines` reads decimal exponents of at most this magnitude.
MAX_EXPONENT = 80
#: The position that `parse_coordinate_lines` returns for text that it does not accept.
REJECTED = -1

_GROUP_DIGITS = 15  # any integer of this many digits is exact in float64
_MAX_EXACT_EXPONENT = 22  # of a power of ten in float64
_SPLITTER = 2.0**27 + 1
_ERROR_BOUND = 2.0**-90  # the relative error of the double-double product, with a wide margin
_NEWLINE, _RETURN, _SPACE, _TAB, _PLUS, _MINUS, _POINT, _ZERO = b"\n\r \t+-.0"
_LOWER_C, _LOWER_E, _UPPER_E, _PERCENT = b"ceE%"


class LineFormat(NamedTuple):
    """The layout of a line, and the range of its two indices."""

    #: The byte between numbers besides optional blanks, or a space if there are only blanks.
    delimiter: int
    #: Without values, each line has two numbers and the value 1.
    has_values: bool
    index_base: int
    index_count: int


def create_power_table() -> np.ndarray:
    """Return 10**k as the sum of two floats in row k + `MAX_EXPONENT`."""
    table = np.empty((2 * MAX_EXPONENT + 1, 2))
    for row, exponent in enumerate(range(-MAX_EXPONENT, MAX_EXPONENT + 1)):
        numerator = 10 ** max(exponent, 0)
        denominator = 10 ** max(-exponent, 0)
        leading = numerator / denominator
        leading_numerator, leading_denominator = leading.as_integer_ratio()
        remainder = numerator * leading_denominator - leading_numerator * denominator
        table[row] = leading, remainder / (denominator * leading_denominator)
    return table


@inline
def _get_byte(data: np.ndarray, position: int) -> int | np.int64:
    return np.int64(data[np.uint64(position)]) if position < data.size else _NEWLINE


@inline
def _skip_blanks(data: np.ndarray, position: int) -> int:
    while _get_byte(data, position) == _SPACE or _get_byte(data, position) == _TAB:
        position += 1
    return position


@inline
def _split_float(value: float) -> tuple[float, float]:
    scaled = _SPLITTER * value
    leading = scaled - (scaled - value)
    return leading, value - leading


@inline
def _scale_digits(leading: int, tail: float, exponent: int, powers: np.ndarray) -> float:
    """Return (`leading` + `tail`) * 10**`exponent` correctly rounded, or NaN if that is unsure."""
    if abs(exponent) > MAX_EXPONENT:
        return np.nan
    if tail == 0 and -_MAX_EXACT_EXPONENT <= exponent <= 0:
        return leading / powers[MAX_EXPONENT - exponent, 0]
    power = powers[MAX_EXPONENT + exponent, 0]
    product = leading * power
    # Dekker's algorithm gives the rounding error of the product.
    digits_high, digits_low = _split_float(float(leading))
    power_high, power_low = _split_float(power)
    error = digits_high * power_high - product + digits_high * power_low + digits_low * power_high
    error += digits_low * power_low
    error += leading * powers[MAX_EXPONENT + exponent, 1] + tail * power
    result = product + (error + product * _ERROR_BOUND)
    return result if result == product + (error - product * _ERROR_BOUND) else np.nan


@inline
def _parse_exponent(data: np.ndarray, position: int) -> tuple[int, int]:
    """Return the end and the value of the signed integer at `position`, huge if it is absent."""
    sign = _get_byte(data, position)
    if sign in (_MINUS, _PLUS):
        position += 1
    start = position
    exponent = 0
    while 0 <= _get_byte(data, position) - _ZERO <= 9:
        exponent = min(10 * exponent + _get_byte(data, position) - _ZERO, 2**40)
        position += 1
    if position == start:
        return position, 2**40
    return position, -exponent if sign == _MINUS else exponent


@inline
def _parse_number(data: np.ndarray, position: int, powers: np.ndarray) -> tuple[int, float]:
    """Return the end and the value of the number at `position`, which is NaN if it is invalid."""
    sign = _get_byte(data, position)
    if sign in (_MINUS, _PLUS):
        position += 1
    leading = 0
    tail_digits = 0
    tail_count = 0
    exponent = 0
    has_digits = False
    has_point = False
    while True:
        byte = _get_byte(data, position)
        if 0 <= byte - _ZERO <= 9:
            has_digits = True
            if leading < 10 ** (_GROUP_DIGITS - 1):
                leading = 10 * leading + byte - _ZERO
                exponent -= 1 if has_point else 0
            else:
                exponent += 0 if has_point else 1
                if tail_count < _GROUP_DIGITS:
                    tail_digits = 10 * tail_digits + byte - _ZERO
                    tail_count += 1
        elif byte == _POINT and not has_point:
            has_point = True
        else:
            break
        position += 1
    if not has_digits:
        return position, np.nan
    if byte in (_LOWER_E, _UPPER_E):
        position, written_exponent = _parse_exponent(data, position + 1)
        exponent += written_exponent
    value = float(leading)
    if exponent or tail_digits:
        tail = tail_digits * powers[MAX_EXPONENT - tail_count, 0]
        value = _scale_digits(leading, tail, exponent, powers)
    return position, -value if sign == _MINUS else value


@inline
def _find_data_line(data: np.ndarray, position: int) -> int:
    """Return the first position that is not in white space or in a comment line of `c` or `%`."""
    while position < data.size:
        byte = data[position]
        if byte == _PERCENT or (byte == _LOWER_C and _get_byte(data, position + 1) <= _SPACE):
            while _get_byte(data, position) not in (_NEWLINE, _RETURN):
                position += 1
        elif byte not in (_NEWLINE, _RETURN, _SPACE, _TAB):
            break
        position += 1
    return min(position, data.size)


@kernel
def parse_coordinate_lines(
    data: np.ndarray, position: int, layout: LineFormat, powers: np.ndarray, out: EdgeList
) -> int:
    """Fill `out` with zero-based entries from the bytes of `data`, starting at `position`.

    Returns the position of the next data line, the size of `data` at its end, or `REJECTED`.
    """
    for line_index in range(out.weights.size):
        position = _find_data_line(data, position)
        row = 0.0
        column = 0.0
        value = 1.0
        for field in range(3 if layout.has_values else 2):
            if field:
                end = position
                position = _skip_blanks(data, end)
                if layout.delimiter != _SPACE and _get_byte(data, position) == layout.delimiter:
                    position = _skip_blanks(data, position + 1)
                elif layout.delimiter != _SPACE or position == end:
                    return REJECTED
            position, number = _parse_number(data, position, powers)
            if field == 0:
                row = number - layout.index_base
            elif field == 1:
                column = number - layout.index_base
            else:
                value = number
        position = _skip_blanks(data, position)
        for index in row, column:
            if not (0 <= index < layout.index_count and index == np.floor(index)):
                return REJECTED
        if np.isnan(value) or _get_byte(data, position) not in (_NEWLINE, _RETURN):
            return REJECTED
        write_edge(out, line_index, int(row), int(column), value)
    return _find_data_line(data, position)
