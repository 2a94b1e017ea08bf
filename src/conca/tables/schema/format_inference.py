"""Inference of the number or date format of a column of text."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from conca.tables.schema.date_inference import DATE_LIKE, generate_date_formats, infer_century
from conca.tables.schema.date_text import ISO_DATE_PATTERN
from conca.tables.schema.value_format import (
    Texts,
    ValueFormat,
    join_texts,
    match_pattern,
    to_string_array,
)


@dataclass(frozen=True)
class FormatInferenceConfig:
    """Sample sizes and thresholds of format inference. All values are heuristic."""

    #: Approximate number of texts from which candidate formats are generated.
    sample_size: int = 40
    #: In a column with more texts than this, a candidate is screened on the sample first.
    screening_text_count: int = 200
    #: Amount by which the sample's parsed fraction may fall short of the required fraction.
    screening_tolerance: float = 0.15
    #: With at most this many distinct texts, values such as "2 days" are category levels.
    max_level_count_with_unit: int = 10
    #: A longer text is neither a number nor a date.
    max_text_length: int = 80


CONFIG = FormatInferenceConfig()

#: Codes that resemble numbers. Conversion would lose their leading zeros, their digits after the
#: 15th or the plus sign of a phone number, or would read the letter of "12E3" as an exponent.
NUMERIC_CODE = r"^(0\d+|[-+]?\d{16,}|\+\d{9,}|\d{2,}E\d+)$"

_NUMBER_WITH_AFFIXES = re.compile(
    r"[-+(]?(?P<prefix>[$€£¥₹] ?)?[-+]?[\d.,' ]*\d"
    r"(?P<suffix> ?[$€£¥₹%]| [^\W\d][\w/]{0,4}| ?°[CF]?)?[-)]?"
)
# A number has no letter before its first digit, and no slash or colon between digits.
_NUMBER_LIKE = re.compile(r"\W*\d(?!.*[/:]\d)")
_DIGIT = re.compile(r"\d")
# Each thousands separator, with the characters that NFKC normalization or parsing maps to it.
_THOUSANDS_VARIANTS = {".": ".", ",": ",", "'": "'’", " ": " \xa0\u202f"}


class ParseCandidate(NamedTuple):
    """A format that fits a column, and the float64 `values` that it gives, NaN where it fails."""

    value_format: ValueFormat
    values: np.ndarray


def infer_formats(
    texts: Texts, min_fraction: float = 1.0, column_name: str = ""
) -> list[ParseCandidate]:
    """Find the number or date formats that parse the largest count of `texts`.

    Parameters
    ----------
    texts : Series or Arrow array of str
        Stripped texts, without missing-value tokens.
    min_fraction : float
        Fraction of `texts` that a format must parse.
    column_name : str
        Evidence for the century of two-digit years.

    Returns
    -------
    list of ParseCandidate
        One candidate for each distinct result; empty if the column is text. Several candidates
        mean that the column is ambiguous, as "1.234" and "01/02/2024" are. The format with a
        decimal point, or with the day first, then precedes the other.
    """
    texts = to_string_array(texts)
    sample = draw_sample(texts)
    min_sample_count = len(sample) if min_fraction == 1 else min_fraction * len(sample) / 2
    short_texts = [text for text in sample if len(text) <= CONFIG.max_text_length]
    texts_with_digits = list(filter(_DIGIT.search, short_texts))
    if not sample or len(texts_with_digits) < min_sample_count:
        return []

    number_like_texts = [
        text
        for text in texts_with_digits
        if _NUMBER_LIKE.match(text) and not ISO_DATE_PATTERN.fullmatch(text)
    ]
    if len(number_like_texts) >= min_sample_count:
        number_formats = _generate_number_formats(texts_with_digits, texts)
        candidates = _select_best_formats(number_formats, texts, sample, min_fraction)
        if candidates:
            return [] if match_pattern(texts, NUMERIC_CODE).any() else candidates
    date_formats = (
        infer_century(date_format, texts, column_name) if "%y" in date_format.date else date_format
        for date_format in generate_date_formats(texts_with_digits, texts)
    )
    return _select_best_formats(date_formats, texts, sample, min_fraction)


def may_be_formatted(sample: list[str]) -> bool:
    """Return False if one of the non-missing texts in `sample` is neither a number nor a date."""
    return all(
        len(text) <= CONFIG.max_text_length and (_NUMBER_LIKE.match(text) or DATE_LIKE.match(text))
        for text in sample
    )


def draw_sample(texts: pa.Array) -> list[str]:
    """Return about `CONFIG.sample_size` evenly spaced elements of `texts`."""
    return texts.take(np.arange(0, len(texts), get_sample_step(len(texts)))).to_pylist()


def get_sample_step(text_count: int) -> int:
    """Return the distance between the sampled elements of `text_count` texts."""
    return max(1, text_count // CONFIG.sample_size)


def _select_best_formats(
    formats: Iterable[ValueFormat], texts: pa.Array, sample: list[str], min_fraction: float
) -> list[ParseCandidate]:
    """Return the `formats` that parse the most `texts`, keeping the first of equal results."""
    candidates: list[ParseCandidate] = []
    best_count = min_fraction * len(texts)
    max_failure_rate = 0 if min_fraction == 1 else 1 + CONFIG.screening_tolerance - min_fraction
    for value_format in formats:
        if len(texts) > CONFIG.screening_text_count:
            failure_rate = np.isnan(value_format.parse_texts(sample)).mean()
            if failure_rate > max_failure_rate:
                continue
        values = value_format.parse_texts(texts)
        parsed_count = np.isfinite(values).sum()
        if parsed_count > best_count:
            candidates = []
            best_count = parsed_count
        is_duplicate = any(
            np.array_equal(values, candidate.values, equal_nan=True) for candidate in candidates
        )
        if parsed_count == best_count and not is_duplicate:
            candidates.append(ParseCandidate(value_format, values))
    return candidates


def _infer_affixes(sample: list[str]) -> ValueFormat:
    """Return a format with the prefix and suffix of the first number in `sample`."""
    for text in sample:
        normalized = unicodedata.normalize("NFKC", text).replace("’", "'")
        match = _NUMBER_WITH_AFFIXES.fullmatch(normalized)
        if match:
            return ValueFormat(prefix=match["prefix"] or "", suffix=match["suffix"] or "")
    return ValueFormat()


def _generate_number_formats(sample: list[str], texts: pa.Array) -> Iterator[ValueFormat]:
    """Yield each combination of a decimal separator and a thousands separator seen in `texts`."""
    base_format = _infer_affixes(sample)
    has_unit = base_format.suffix.strip().isalpha()
    if has_unit and len(texts) <= CONFIG.max_level_count_with_unit:
        return
    content = join_texts(texts)
    seen_separators = [
        thousands
        for thousands, variants in _THOUSANDS_VARIANTS.items()
        if any(variant.encode() in content for variant in variants)
    ]
    # Without a point or a comma, both decimal separators give the same values.
    for decimal in ".," if {".", ","} & set(seen_separators) else ".":
        yield replace(base_format, decimal=decimal)
        for thousands in seen_separators:
            if thousands != decimal:
                yield replace(base_format, decimal=decimal, thousands=thousands)
