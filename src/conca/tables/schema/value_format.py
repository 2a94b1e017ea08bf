"""Text representations of cell values: missing-value tokens, booleans, numbers and dates."""

import functools
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conca.tables.schema.date_text import (
    MICROSECONDS_PER_SECOND,
    POSIX_MAX_YEAR,
    format_dates,
    parse_dates,
)

#: Strings, none of which is missing.
type Texts = pd.Series | pa.Array | Sequence[str]

#: Tokens that mean a missing value in any column. "None" is excluded: it is a valid category level
#: and the name of a town.
NA_VALUES = frozenset(
    {"", "?", "NA", "N/A", "n/a", "NaN", "nan", "NaT", "NULL", "null", "<NA>", "\\N"}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"}
)
#: Tokens that mean a missing value in a column of numbers or dates.
NUMERIC_NA_VALUES = NA_VALUES | frozenset(
    {"-", "--", "–", "—", ".", "..", "None", "none", "na", "n.a.", "N.A."}
)
#: The spellings of infinity by Python, R, JavaScript and databases, which `float` parses.
INFINITY_TOKENS = frozenset(
    sign + word for sign in ("", "+", "-") for word in ("inf", "Inf", "INF", "Infinity")
)

_TRUE_TOKENS = (
    *("1", "yes", "y", "true", "t"),
    *("si", "sì", "sí", "ja", "oui", "sim", "vero", "wahr", "vrai"),
)
_FALSE_TOKENS = (
    *("0", "no", "n", "false", "f"),
    *("non", "nein", "nee", "não", "falso", "falsch", "faux"),
)
#: The boolean value of each token, keyed by its `normalize_text` form.
BOOLEAN_TOKENS = dict.fromkeys(_TRUE_TOKENS, True) | dict.fromkeys(_FALSE_TOKENS, False)

SECONDS_PER_DAY = 86_400
#: Significant digits that represent every float64 exactly.
FLOAT64_DIGITS = 17

_EPOCH = pd.Timestamp("1970-01-01", tz="UTC").as_unit("s")
_MAX_FORMATTED_INTEGER = 1e16  # from this magnitude, `str(float)` uses an exponent
_MIN_INTEGER_CODE = 1e15  # from this magnitude, the readers take digits without a point for a code


def is_missing(value: object) -> bool:
    """Return whether `value` is None, a scalar NA, or a string of whitespace only."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (pd.api.types.is_scalar(value) and bool(pd.isna(value)))


def format_value(value: object) -> str:
    """Convert `value` to a string, such that 1, 1.0 and "1" give the same result."""
    if (
        isinstance(value, float | np.floating)
        and float(value).is_integer()
        and -_MAX_FORMATTED_INTEGER < value < _MAX_FORMATTED_INTEGER
    ):
        return str(int(value))
    return str(value)


def normalize_text(value: object) -> str:
    """Return `value` as NFKC, case-folded text with collapsed whitespace and no trailing period."""
    text = unicodedata.normalize("NFKC", format_value(value)).casefold()
    return " ".join(text.split()).rstrip(".")


def to_string_array(texts: Texts) -> pa.Array:
    """Convert `texts` to one Arrow array, on which a call takes a tenth of the time of pandas."""
    if isinstance(texts, pa.Array):
        return texts
    array = pa.array(texts, pa.large_string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def get_text_offsets(texts: pa.Array) -> np.ndarray:
    """Return the `len(texts) + 1` boundaries of `texts` in the array's data buffer."""
    dtype = np.int64 if pa.types.is_large_string(texts.type) else np.int32
    return np.frombuffer(texts.buffers()[1], dtype)[texts.offset : texts.offset + len(texts) + 1]


def join_texts(texts: pa.Array) -> bytes:
    """Return the concatenation of `texts` in UTF-8, for a fast search for a character."""
    if len(texts) == 0:
        return b""
    offsets = get_text_offsets(texts)
    return texts.buffers()[2][offsets[0] : offsets[-1]].to_pybytes()


def match_pattern(texts: Texts, pattern: str) -> np.ndarray:
    """Return a boolean mask of the `texts` that contain a match of the RE2 `pattern`."""
    return np.asarray(pc.match_substring_regex(to_string_array(texts), pattern))


def match_tokens(texts: Texts, tokens: frozenset[str]) -> np.ndarray:
    """Return a boolean mask of the `texts` that equal one of `tokens`."""
    return np.asarray(pc.is_in(to_string_array(texts), options=_create_lookup_options(tokens)))


@functools.cache
def _create_lookup_options(tokens: frozenset[str]) -> pc.SetLookupOptions:
    return pc.SetLookupOptions(pa.array(tokens, pa.string()))


def to_seconds(dates: pd.Series | Sequence[object]) -> np.ndarray:
    """Convert `dates` to float64 seconds since the Unix epoch. NaT is NaN; naive dates are UTC."""
    index = pd.DatetimeIndex(pd.to_datetime(dates, utc=True))
    return np.asarray((index - _EPOCH) / pd.Timedelta(1, "s").as_unit("s"), dtype=np.float64)


def to_dates(seconds: np.ndarray) -> pd.DatetimeIndex:
    """Convert `seconds` since the Unix epoch to naive dates with microsecond resolution."""
    return pd.DatetimeIndex(_to_datetime64(seconds))


def _to_datetime64(seconds: np.ndarray) -> np.ndarray:
    return np.round(seconds * MICROSECONDS_PER_SECOND).astype("datetime64[us]")


@dataclass(frozen=True)
class ValueFormat:
    """The text format of one column of numbers or dates.

    Attributes
    ----------
    decimal : str
        Decimal separator.
    thousands : str
        Thousands separator, or "" if digits are not grouped.
    prefix, suffix : str
        Currency symbol or unit before and after each number, including any space.
    date : str
        A `strftime` format or "ISO8601" for a column of dates, and "" for a column of numbers.
    fraction_digit_count : int
        The number of digits after the seconds of a date.
    utc_offset : str
        The text after each date, such as "Z" or "+02:00", or "" if dates have no time zone.
    max_year : int
        The last of the 100 years that two-digit years denote.
    """

    decimal: str = "."
    thousands: str = ""
    prefix: str = ""
    suffix: str = ""
    date: str = ""
    fraction_digit_count: int = 0
    utc_offset: str = ""
    max_year: int = POSIX_MAX_YEAR

    def parse_texts(self, texts: Texts) -> np.ndarray:
        """Parse stripped `texts` to float64: numbers, or for dates seconds since the Unix epoch.

        A text that does not match the format gives NaN.
        """
        array = to_string_array(texts)
        if self.date:
            dates = parse_dates(array, self.date, self.max_year)
            return np.where(np.isnat(dates), np.nan, dates.view(np.int64) / MICROSECONDS_PER_SECOND)
        array = self._strip_affixes(array)
        is_number = pc.match_substring_regex(array, self._build_number_pattern())
        array = pc.if_else(is_number, array, None)
        if self.thousands:
            array = pc.replace_substring(array, self.thousands, "")
        if self.decimal != ".":
            array = pc.replace_substring(array, self.decimal, ".")
        numbers = array.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def format_values(self, values: np.ndarray, digits: int = 15) -> list[str]:
        """Format `values` with `digits` significant digits, as the inverse of `parse_texts`.

        NaN gives an empty string.
        """
        if self.date:
            dates = _to_datetime64(np.asarray(values))
            return format_dates(dates, self.date, self.fraction_digit_count, self.utc_offset)
        numbers = (values + 0.0).tolist()  # adding 0.0 converts -0.0 to 0.0
        if digits < FLOAT64_DIGITS:
            numbers = [float(f"{number:.{digits}g}") for number in numbers]
        template = self._build_template()
        texts = []
        for number in numbers:
            if number.is_integer() and abs(number) < _MIN_INTEGER_CODE:
                texts.append(template.format(int(number)))
            elif math.isnan(number):
                texts.append("")
            elif math.isinf(number):
                texts.append(str(number))
            else:
                texts.append(template.format(number))
        return self._translate_separators(texts)

    def format_integers(self, integers: list[int]) -> list[str]:
        """Format `integers` exactly, also those that float64 cannot represent."""
        return self._translate_separators(list(map(self._build_template().format, integers)))

    def _build_template(self) -> str:
        return self.prefix + ("{:,}" if self.thousands else "{}") + self.suffix

    def _translate_separators(self, texts: list[str]) -> list[str]:
        """Replace the comma and the point of Python's number format by this format's separators."""
        if not texts or (self.decimal == "." and self.thousands in ("", ",")):
            return texts
        # One `translate` call on the joined texts is faster than one call for each text.
        separators = str.maketrans({",": self.thousands, ".": self.decimal})
        return "\n".join(texts).translate(separators).split("\n")

    def to_saved(self) -> dict[str, Any]:
        """Return the format under the keys of the model file."""
        saved: dict[str, Any] = {
            "decimal": self.decimal,
            "thousands": self.thousands,
            "prefix": self.prefix,
            "suffix": self.suffix,
            "date": self.date,
        }
        if self.fraction_digit_count or self.utc_offset:
            saved["fraction_digit_count"] = self.fraction_digit_count
            saved["utc_offset"] = self.utc_offset
        if self.max_year != POSIX_MAX_YEAR:
            saved["max_year"] = self.max_year
        return saved

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> ValueFormat:
        """Create a format from the result of `to_saved`."""
        return cls(
            decimal=saved["decimal"],
            thousands=saved["thousands"],
            prefix=saved["prefix"],
            suffix=saved["suffix"],
            date=saved["date"],
            # These keys are optional. Format 1 writes "ISO8601" dates in UTC.
            fraction_digit_count=saved.get("fraction_digit_count", 0),
            utc_offset=saved.get("utc_offset", "Z" if saved["date"] == "ISO8601" else ""),
            max_year=saved.get("max_year", POSIX_MAX_YEAR),
        )

    def _strip_affixes(self, texts: pa.Array) -> pa.Array:
        """Remove `prefix` and `suffix`, and convert each notation of a negative number to "-"."""
        content = join_texts(texts)
        if not content.isascii():
            # NFKC would turn the exponent or footnote mark of "120²" into a further digit.
            texts = pc.replace_substring_regex(texts, r"(^|\PL)\p{No}", "?")
            texts = pc.utf8_normalize(texts, "NFKC")
            texts = pc.replace_substring(pc.replace_substring(texts, "−", "-"), "’", "'")
        for affix in {self.prefix.strip(), self.suffix.strip()} - {""}:
            texts = pc.replace_substring(texts, affix, "", max_replacements=1)
            texts = pc.utf8_trim_whitespace(texts)
        # In accounting notation, "(5)" and "5-" are -5.
        if b")" in content or (b"-" in content and pc.any(pc.ends_with(texts, "-")).as_py()):
            texts = pc.replace_substring_regex(texts, r"^\((.+)\)$|^([\d.,].*)-$", r"-\1\2")
        return texts

    def _build_number_pattern(self) -> str:
        """Return the regular expression of a number in this format, without affixes."""
        point = re.escape(self.decimal)
        integer_part = r"\d+"
        if self.thousands:
            integer_part = rf"(\d+|[1-9]\d{{0,2}}({re.escape(self.thousands)}\d{{3}})+)"
        return rf"^[-+]?({integer_part}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?$"


def create_date_format(dates: pd.Series) -> ValueFormat:
    """Return the year-month-day format, with a time of day unless all `dates` are at midnight."""
    has_time_of_day = np.nan_to_num(to_seconds(dates) % SECONDS_PER_DAY).any()
    return ValueFormat(date="%Y-%m-%d %H:%M:%S" if has_time_of_day else "%Y-%m-%d")
