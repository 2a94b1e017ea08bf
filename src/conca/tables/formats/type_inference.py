"""Conversion of a file's text columns to a typed frame, by the conventions of the whole file."""

import datetime
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conca.tables.formats.cell_bytes import mask_cells
from conca.tables.formats.column_analysis import AnalyzedColumn, FormatHints, analyze_columns
from conca.tables.formats.dialect import Dialect
from conca.tables.formats.plain_numbers import PlainNumbers
from conca.tables.formats.read_log import INTERNAL_FILE_PREFIXES
from conca.tables.schema.date_text import parse_dates, parse_utc_offset
from conca.tables.schema.format_inference import ParseCandidate, draw_sample
from conca.tables.schema.value_format import (
    NA_VALUES,
    ValueFormat,
    join_texts,
    match_pattern,
    to_dates,
)
from conca.utils.exceptions import AmbiguousInputError, AmbiguousInputWarning

#: float64 represents every integer of smaller magnitude.
MAX_EXACT_INTEGER = 2**53

# From this many seconds since the Unix epoch, in 2106, float64 loses microseconds.
_MAX_EXACT_SECONDS = 2**32
_LOCAL_TIME_PATTERN = r"[T ]\d\d:\d\d[:.\d]*$"
_STRING_DTYPE = pd.StringDtype(na_value=np.nan)
_UPPERCASE_CODE = re.compile(r"[A-Z][A-Z0-9&/_-]{1,5}")


def build_typed_frame(
    text_columns: dict[str, pa.ChunkedArray], dialect: Dialect, hints: FormatHints
) -> pd.DataFrame:
    """Convert each column to numbers, dates or strings. `text_columns` is emptied to save memory.

    An ambiguous column follows `hints`, or else the unambiguous columns. This also sets `decimal`,
    `blank` and `styles` of `dialect`.
    """
    columns = analyze_columns(text_columns, hints)
    plain_columns = {
        name: column for name, column in columns.items() if isinstance(column, PlainNumbers)
    }
    other_columns = [column for column in columns.values() if isinstance(column, AnalyzedColumn)]
    has_plain_point = any(numbers.has_decimal_point for numbers in plain_columns.values())
    resolver = _AmbiguityResolver(other_columns, has_plain_point, hints, dialect.separator)
    dialect.decimal = resolver.decimal or "."
    na_token_counts = _count_numeric_na_tokens(plain_columns.values(), other_columns)
    is_na_missing = hints.is_na_missing or "NA" in na_token_counts

    arrays = {}
    for name, numbers in plain_columns.items():
        arrays[name] = numbers.values
        decimal = "." if numbers.has_decimal_point else dialect.decimal
        dialect.styles[name] = ValueFormat(decimal=decimal)
    for column in other_columns:
        candidate = resolver.select_candidate(column)
        if candidate is None:
            arrays[column.name] = _convert_to_strings(column, is_na_missing, na_token_counts)
        else:
            arrays[column.name], dialect.styles[column.name] = _convert_to_values(
                column, candidate, dialect.decimal
            )
    dialect.blank = max(na_token_counts, key=na_token_counts.__getitem__, default="")
    return pd.DataFrame({name: arrays[name] for name in columns}, copy=False)


def _count_numeric_na_tokens(
    plain_columns: Iterable[PlainNumbers], other_columns: list[AnalyzedColumn]
) -> Counter[str]:
    """Count the columns of numbers or dates in which each missing-value token occurs."""
    token_counts = Counter(token for numbers in plain_columns for token in numbers.na_tokens)
    for column in other_columns:
        if column.candidates:
            token_counts.update(column.na_tokens)
    return token_counts


class _AmbiguityResolver:
    """Selects among a column's candidate formats by the conventions of the whole file.

    `decimal` and `dayfirst` are those conventions, or None where nothing determines them.
    """

    def __init__(
        self,
        columns: list[AnalyzedColumn],
        has_plain_point: bool,
        hints: FormatHints,
        delimiter: str,
    ) -> None:
        unambiguous_columns = [column for column in columns if len(column.candidates) == 1]
        self._hints = hints
        self._delimiter = delimiter
        file_decimal = "." if has_plain_point else _infer_decimal_separator(unambiguous_columns)
        self.decimal = hints.decimal or file_decimal
        self.dayfirst = hints.dayfirst
        if self.dayfirst is None:
            self.dayfirst = _infer_dayfirst(unambiguous_columns)

    def select_candidate(self, column: AnalyzedColumn) -> ParseCandidate | None:
        """Return the candidate with which to parse `column`, or None if it remains text."""
        if not column.candidates:
            return None
        if len(column.candidates) == 1:
            return None if _warn_if_offset_is_missing(column) else column.candidates[0]
        if column.candidates[0].value_format.date:
            return self._select_date_candidate(column)
        candidate = self._select_number_candidate(column)
        if candidate is not None and self._hints.decimal is None:
            _warn_if_likely_grouped(column, candidate.value_format)
        return candidate

    def _select_date_candidate(self, column: AnalyzedColumn) -> ParseCandidate | None:
        if self.dayfirst is not None:
            return _find_candidate(
                column, lambda value_format: value_format.date.startswith("%d") == self.dayfirst
            )
        candidate = self._find_reference_candidate(column)
        if candidate is None:
            problem = (
                f"{_get_ambiguous_text(column)} in column {column.name} may have its day or its "
                "month first, so the column is read as text"
            )
            warnings.warn(
                AmbiguousInputWarning(problem, "dayfirst", (True, False)),
                skip_file_prefixes=INTERNAL_FILE_PREFIXES,
            )
        return candidate

    def _select_number_candidate(self, column: AnalyzedColumn) -> ParseCandidate | None:
        if self.decimal is None:
            candidate = self._find_reference_candidate(column)
            if candidate is not None:
                return candidate
            self._check_decimal_point_default(column)
        decimal = self.decimal or "."
        return _find_candidate(column, lambda value_format: value_format.decimal == decimal)

    def _check_decimal_point_default(self, column: AnalyzedColumn) -> None:
        """Raise `AmbiguousInputError` unless the delimiter justifies assuming a decimal point.

        Comma delimiters imply a decimal point. Semicolons suggest a decimal comma without proving
        it, and other delimiters give no evidence about a comma inside a number.
        """
        text = _get_ambiguous_text(column)
        if self._delimiter == ";" or (self._delimiter != "," and "," in text):
            problem = (
                f"{text} in column {column.name} may have a decimal separator or a thousands "
                "separator"
            )
            raise AmbiguousInputError(problem, "decimal", (".", ","))

    def _find_reference_candidate(self, column: AnalyzedColumn) -> ParseCandidate | None:
        """Return the candidate with the format that the column has in the reference dialect."""
        reference_format = self._hints.get_reference_format(column.name)
        return _find_candidate(column, lambda value_format: value_format == reference_format)


def _find_candidate(
    column: AnalyzedColumn, predicate: Callable[[ValueFormat], bool]
) -> ParseCandidate | None:
    """Return the first candidate whose format satisfies `predicate`, or None."""
    return next(
        (candidate for candidate in column.candidates if predicate(candidate.value_format)), None
    )


def _get_ambiguous_text(column: AnalyzedColumn) -> str:
    """Return the first text to which the first two candidates give different values."""
    first, second, *_ = column.candidates
    return column.value_texts[np.argmax(first.values != second.values)].as_py()


def _warn_if_offset_is_missing(column: AnalyzedColumn) -> bool:
    """Warn and return True if only some times of `column` have a UTC offset."""
    utc_offset = column.candidates[0].value_format.utc_offset
    if not utc_offset or pc.all(pc.ends_with(column.value_texts, utc_offset)).as_py():
        return False
    is_local = match_pattern(column.value_texts, _LOCAL_TIME_PATTERN)
    if is_local.any():
        warnings.warn(
            f"{column.value_texts[is_local.argmax()]} in column {column.name} has no UTC offset, "
            "unlike other cells, so the column is read as text: add the offset",
            skip_file_prefixes=INTERNAL_FILE_PREFIXES,
        )
    return bool(is_local.any())


def _warn_if_likely_grouped(column: AnalyzedColumn, value_format: ValueFormat) -> None:
    """Warn if a text such as "1.080" is parsed as a fraction in a column with 3-digit integers."""
    if not value_format.thousands and match_pattern(column.value_texts, r"^\d\d\d$").any():
        warnings.warn(
            f"{_get_ambiguous_text(column)} in column {column.name} is read as a fraction, "
            "although the column also has 3-digit integers: if it contains a thousands separator, "
            "remove the separator",
            skip_file_prefixes=INTERNAL_FILE_PREFIXES,
        )


def _infer_decimal_separator(unambiguous_columns: Iterable[AnalyzedColumn]) -> str | None:
    """Return the decimal separator that occurs in the numeric columns; the point if both do."""
    separators = set()
    for column in unambiguous_columns:
        value_format = column.candidates[0].value_format
        if not value_format.date and _has_decimal_separator(column, value_format):
            separators.add(value_format.decimal)
    if "." in separators:
        return "."
    return "," if separators else None


def _infer_dayfirst(unambiguous_columns: Iterable[AnalyzedColumn]) -> bool | None:
    """Return whether dates start with the day, or None if both orders occur or neither does."""
    date_formats = [column.candidates[0].value_format.date for column in unambiguous_columns]
    has_day_first = any(date_format.startswith("%d") for date_format in date_formats)
    has_month_first = any(date_format.startswith("%m") for date_format in date_formats)
    return has_day_first if has_day_first != has_month_first else None


def _has_decimal_separator(column: AnalyzedColumn, value_format: ValueFormat) -> bool:
    return value_format.decimal.encode() in join_texts(column.value_texts)


def _convert_to_values(
    column: AnalyzedColumn, candidate: ParseCandidate, file_decimal: str
) -> tuple[np.ndarray | pd.arrays.DatetimeArray, ValueFormat]:
    """Return the column's cells as dates, floats or integers, and the format for new cells."""
    value_format = candidate.value_format
    if value_format.date:
        return _convert_to_dates(column, candidate), value_format
    values = _expand_to_rows(column, candidate.values, np.nan)
    if _has_decimal_separator(column, value_format):
        return values, value_format
    if ((values == np.round(values)) & (np.abs(values) < MAX_EXACT_INTEGER)).all():
        values = values.astype(np.int64)
    # Ungrouped integers do not determine a decimal separator, so the file's applies.
    if not value_format.thousands:
        value_format = replace(value_format, decimal=file_decimal)
    return values, value_format


def _convert_to_dates(column: AnalyzedColumn, candidate: ParseCandidate) -> pd.arrays.DatetimeArray:
    value_format = candidate.value_format
    if np.abs(candidate.values).max() < _MAX_EXACT_SECONDS:
        timestamps = to_dates(candidate.values).to_numpy()
    else:
        timestamps = parse_dates(column.value_texts, value_format.date, value_format.max_year)
    dates = pd.DatetimeIndex(_expand_to_rows(column, timestamps, np.datetime64("NaT", "us")))
    if value_format.utc_offset:
        offset = datetime.timedelta(seconds=parse_utc_offset(value_format.utc_offset))
        dates = dates.tz_localize("UTC").tz_convert(datetime.timezone(offset))
    return dates.array


def _expand_to_rows(
    column: AnalyzedColumn, values: np.ndarray, missing_value: float | np.datetime64
) -> np.ndarray:
    """Convert the `values` of `column.value_texts` to one value per row."""
    if column.is_na.any():
        text_values = np.full(len(column.texts), missing_value)
        text_values[~column.is_na] = values
        values = text_values
    return values.copy() if column.codes is None else values[column.codes]


def _convert_to_strings(
    column: AnalyzedColumn, is_na_missing: bool, na_token_counts: Counter[str]
) -> pd.api.extensions.ExtensionArray:
    """Return the column's cells as strings, and add its NA tokens to `na_token_counts`."""
    na_tokens = [token for token in column.na_tokens if token in NA_VALUES]
    if "NA" in na_tokens and not is_na_missing and _has_uppercase_codes(column.value_texts):
        na_tokens.remove("NA")
    na_token_counts.update(na_tokens)
    texts = column.texts.cast(pa.large_string())
    if na_tokens:
        indices = np.flatnonzero(column.is_na)
        is_valid = np.ones(len(texts), bool)
        is_valid[indices] = ~np.asarray(pc.is_in(texts.take(indices), pa.array(na_tokens)))
        texts = mask_cells(texts, is_valid)
    if column.codes is not None:
        texts = texts.take(column.codes)
    return pd.arrays.ArrowStringArray(texts, dtype=_STRING_DTYPE)


def _has_uppercase_codes(texts: pa.Array) -> bool:
    """Return whether most `texts` are codes, among which "NA" is Namibia or North America."""
    sample = draw_sample(texts)
    codes = list(filter(_UPPERCASE_CODE.fullmatch, sample))
    return len(codes) > 0 and len(codes) >= len(sample) / 2
