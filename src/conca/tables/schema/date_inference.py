"""The candidate formats of a column of dates, and the century of its two-digit years."""

import datetime
import itertools
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conca.tables.schema.date_text import ISO_DATE_PATTERN, get_years, parse_dates
from conca.tables.schema.value_format import ValueFormat
lazy from conca.tables.schema.name_semantics import NameSemantics


@dataclass(frozen=True)
class DateInferenceConfig:
    """Thresholds of date inference. All values are heuristic."""

    #: Number of leading texts on which each format is tried.
    probe_count: int = 3
    #: The median of a column of two-digit years is at most this many years in the future.
    max_median_lead_years: int = 10
    #: The same limit in a column whose name suggests future dates.
    max_expiry_lead_years: int = 50


CONFIG = DateInferenceConfig()

_UNAMBIGUOUS_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%Y-%m")
_MONTH_NAME_DATES = (
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
    *("%d-%b-%Y", "%d-%b-%y", "%d %b %y"),
)
_DAY_FIRST_DATES = ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y")
_MONTH_FIRST_DATES = ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y")
_DATE_FORMATS = (*_UNAMBIGUOUS_DATES, *_MONTH_NAME_DATES, *_DAY_FIRST_DATES, *_MONTH_FIRST_DATES)
_TIME_FORMATS = (
    *("", " %H:%M:%S", " %H:%M", "T%H:%M:%S", " %H.%M.%S", " %I:%M %p", " %I:%M:%S %p"),
    *(", %H:%M:%S", ", %H:%M", ", %I:%M %p", ", %I:%M:%S %p"),
)
DATE_LIKE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d|\d{4}-\d\d$|[A-Za-z]+ \d+,|\d+[- ][A-Za-z]{3}")
_EXPIRY_NAME = re.compile(r"(?i)expir|matur|until|(?<![a-z])(due|end)|scaden|ablauf|vencim")


def generate_date_formats(sample: list[str], texts: pa.Array) -> Iterator[ValueFormat]:
    """Yield the date formats that parse one of the first texts of `sample`, a subset of `texts`."""
    date_like_texts = [text for text in sample if DATE_LIKE.match(text)]
    if len(date_like_texts) < len(sample) / 2:
        return
    probes = date_like_texts[: CONFIG.probe_count]
    if all(map(ISO_DATE_PATTERN.fullmatch, probes)):
        yield _infer_iso_format(texts, probes[0])
        return
    for date_format, time_format in itertools.product(_DATE_FORMATS, _TIME_FORMATS):
        if any(_matches_date_format(text, date_format, time_format) for text in probes):
            yield ValueFormat(date=date_format + time_format)


def _infer_iso_format(texts: pa.Array, valid_text: str) -> ValueFormat:
    """Return the format of the most precise of `texts`, with their offset if they share one."""
    longest_text = texts[np.argmax(pc.binary_length(texts).to_numpy())].as_py()
    match = ISO_DATE_PATTERN.fullmatch(longest_text) or ISO_DATE_PATTERN.fullmatch(valid_text)
    assert match is not None
    date_format = "%Y-%m-%d"
    if match["separator"]:
        date_format += match["separator"] + ("%H:%M:%S" if match["seconds"] else "%H:%M")
    utc_offset = match["offset"] or ""
    if utc_offset and not pc.all(pc.ends_with(texts, utc_offset)).as_py():
        utc_offset = "+00:00"
    return ValueFormat(
        date=date_format, fraction_digit_count=len(match["fraction"] or ""), utc_offset=utc_offset
    )


def _matches_date_format(text: str, date_format: str, time_format: str) -> bool:
    """Return whether `text` parses as `date_format` followed by `time_format`."""
    # Compare the separators first, because `strptime` compiles a pattern for each format.
    full_format = date_format + time_format
    if any(text.count(separator) != full_format.count(separator) for separator in ":-/.,"):
        return False
    try:
        time.strptime(text, full_format)
    except ValueError:
        return False
    return True


def infer_century(value_format: ValueFormat, texts: pa.Array, column_name: str) -> ValueFormat:
    """Return `value_format` with the `max_year` for the two-digit years of `texts`.

    Dates of birth are in the past. Other years are kept close together, with their median at most
    `CONFIG.max_median_lead_years` in the future.
    """
    today = datetime.date.today()
    dates = parse_dates(texts, value_format.date, today.year)
    dates = dates[~np.isnat(dates)]
    if len(dates) == 0:
        return value_format
    if NameSemantics.from_name(column_name).is_birth:
        has_future_date = dates.astype("datetime64[D]").max() > np.datetime64(today)
        return replace(value_format, max_year=today.year - 1 if has_future_date else today.year)

    # The years form a circle of length 100, which is cut in the middle of its widest gap.
    years = np.unique(get_years(dates))
    gaps = np.diff(years, append=years[0] + 100)
    max_year = int(years[gaps.argmax()] + gaps.max() // 2)
    median_year = int(np.median(max_year - (max_year - years) % 100))
    is_expiry = _EXPIRY_NAME.search(column_name) is not None
    lead_years = CONFIG.max_expiry_lead_years if is_expiry else CONFIG.max_median_lead_years
    century_shift = (today.year + lead_years - median_year) // 100
    return replace(value_format, max_year=max_year + 100 * century_shift)
