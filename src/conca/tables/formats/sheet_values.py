"""Conversion of cells to the types that a worksheet stores. Any other value becomes exact text."""

import datetime
import decimal
import enum
import math
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from conca.tables.formats.cell_text import format_cell

#: The limit of the xlsx format on one cell, in UTF-16 code units.
MAX_TEXT_LENGTH = 32_767
#: In characters. A date that is wider than its column is displayed as "####".
DATE_COLUMN_WIDTH = 18

_MAX_DIGIT_COUNT = 15
_DAY = datetime.timedelta(days=1)
_EPOCH_1900 = datetime.datetime(1899, 12, 30)
_EPOCH_1904 = datetime.datetime(1904, 1, 1)
# Applications disagree on earlier dates, because Excel counts a 29 February 1900.
_MIN_DATE = datetime.datetime(1900, 3, 1)
# The characters that XML cannot contain, and an underscore that would start their escape.
_ESCAPED_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


class NumberFormat(enum.IntEnum):
    """The identifiers of built-in number formats. Dates are displayed in the user's locale."""

    GENERAL = 0
    DATE = 14
    TIME = 21
    DATE_AND_TIME = 22
    DURATION = 46


class SerialNumber(NamedTuple):
    """A date, a time of day or a duration, as a count of days."""

    days: float
    number_format: NumberFormat


type SheetValue = bool | int | float | str | SerialNumber


def format_number(number: float) -> str:
    """Return the exact text of `number` in a cell's value element."""
    return repr(number).removesuffix(".0")


def to_sheet_value(cell: object, uses_1904_dates: bool) -> SheetValue:
    """Convert a `cell` that is not missing to a value that a worksheet stores without loss."""
    match cell:
        case str():
            return _escape_text(cell)
        case np.number() | np.bool_() if not isinstance(cell, np.longdouble):
            return to_sheet_value(cell.item(), uses_1904_dates)
        case bool():
            return cell
        case float() if math.isfinite(cell):
            return cell
        case int() if abs(cell) < 10**_MAX_DIGIT_COUNT:
            return cell
        case decimal.Decimal() if _is_exact_float(cell):
            return float(cell)
        case datetime.date() | datetime.time() | datetime.timedelta():
            serial_number = _to_serial_number(cell, uses_1904_dates)
            if serial_number is not None:
                return serial_number
    return _escape_text(format_cell(cell))


def _is_exact_float(number: decimal.Decimal) -> bool:
    return number.is_finite() and decimal.Decimal(f"{float(number):.{_MAX_DIGIT_COUNT}g}") == number


def _to_serial_number(
    cell: datetime.date | datetime.time | datetime.timedelta, uses_1904_dates: bool
) -> SerialNumber | None:
    """Convert `cell`, or return None if it has an offset, is too early or is finer than 1 ms."""
    if getattr(cell, "tzinfo", None) is not None:
        return None
    epoch = _EPOCH_1904 if uses_1904_dates else _EPOCH_1900
    if isinstance(cell, datetime.timedelta):
        duration = cell
        number_format = NumberFormat.DURATION
    elif isinstance(cell, datetime.time):
        duration = datetime.datetime.combine(epoch, cell) - epoch
        number_format = NumberFormat.TIME
    else:
        timestamp = pd.Timestamp(cell)
        if timestamp.nanosecond or timestamp < max(_MIN_DATE, epoch + _DAY):
            return None
        duration = timestamp.to_pydatetime() - epoch
        number_format = NumberFormat.DATE_AND_TIME if duration % _DAY else NumberFormat.DATE
    if duration.days < 0 or duration % datetime.timedelta(milliseconds=1):
        return None
    return SerialNumber(duration / _DAY, number_format)


def _escape_text(text: str) -> str:
    """Apply the format's `_xHHHH_` escapes, or raise `ValueError` if `text` is too long."""
    if len(text) > MAX_TEXT_LENGTH // 2 and len(text.encode("utf-16-le")) > 2 * MAX_TEXT_LENGTH:
        raise ValueError(
            f"the cell that starts with {text[:20]!r} has {len(text):,} characters, above the "
            f"limit of {MAX_TEXT_LENGTH:,} for a sheet: use the suffix .csv or .parquet"
        )
    return _ESCAPED_CHARACTER.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
