"""Conversion between the text of dates and microseconds since the Unix epoch."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MICROSECONDS_PER_SECOND = 1_000_000
#: The last year that `strptime` assigns to a two-digit year.
POSIX_MAX_YEAR = 2068

#: An ISO 8601 date with an optional time of day, fraction of a second and UTC offset.
ISO_DATE_PATTERN = re.compile(
    r"\d{4}-\d\d-\d\d(?:(?P<separator>[T ])\d\d:\d\d(?P<seconds>:\d\d(?:\.(?P<fraction>\d+))?)?"
    r"(?P<offset> ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?)?"
)

_ISO_FORMAT = re.compile(r"ISO8601|%Y-%m-%d([T ]%H:%M(:%S)?)?")
_NUMERIC_OFFSET = re.compile(r"(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?")
_MIN_FOUR_DIGIT_DATE = np.datetime64("1000-01-01")
_MICROSECOND_DIGIT_COUNT = 6
_EPOCH_YEAR = 1970
_MONTHS_PER_CENTURY = 1200


def parse_utc_offset(text: str) -> int:
    """Return the seconds east of UTC that a suffix such as "+02:00", "Z" or "" denotes."""
    match = _NUMERIC_OFFSET.search(text)
    if match is None:
        return 0
    seconds = 3600 * int(match["hours"]) + 60 * int(match["minutes"] or 0)
    return -seconds if match["sign"] == "-" else seconds


def parse_dates(texts: pa.Array, date_format: str, max_year: int) -> np.ndarray:
    """Parse `texts` to datetime64[us] in UTC, with NaT where a text does not match `date_format`.

    An ISO 8601 format matches every precision and offset. A two-digit year is assigned to the 100
    years that end with `max_year`.
    """
    if _ISO_FORMAT.fullmatch(date_format):
        return _parse_iso_dates(texts)
    timestamps = pc.strptime(texts, date_format, "us", error_is_null=True)
    dates = timestamps.to_numpy(zero_copy_only=False)
    if "%y" in date_format:
        return _shift_centuries(dates, max_year)
    # The C library also accepts a two-digit year for %Y.
    return np.where(dates >= _MIN_FOUR_DIGIT_DATE, dates, np.datetime64("NaT", "us"))


def _parse_iso_dates(texts: pa.Array) -> np.ndarray:
    first_match = ISO_DATE_PATTERN.match(texts[0].as_py() or "") if len(texts) else None
    time_zone = "UTC" if first_match and first_match["offset"] else None
    try:
        return texts.cast(pa.timestamp("us", time_zone)).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:  # pandas is slower, but it accepts more forms and marks each failure
        cells = pd.Series(texts, dtype="str").str.removesuffix("UTC")
        dates = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
        return dates.dt.tz_localize(None).to_numpy("datetime64[us]")


def get_years(dates: np.ndarray) -> np.ndarray:
    """Return the calendar year of each of the datetime64 `dates`."""
    return dates.astype("datetime64[Y]").astype(np.int64) + _EPOCH_YEAR


def _shift_centuries(dates: np.ndarray, max_year: int) -> np.ndarray:
    """Move each of `dates` by whole centuries into the 100 years that end with `max_year`."""
    century_shifts = np.where(np.isnat(dates), 0, (max_year - get_years(dates)) // 100)
    months = dates.astype("datetime64[M]")
    month_shifts = (century_shifts * _MONTHS_PER_CENTURY).astype("timedelta64[M]")
    return (months + month_shifts) + (dates - months)


def format_dates(
    dates: np.ndarray, date_format: str, fraction_digit_count: int, utc_offset: str
) -> list[str]:
    """Format the datetime64[us] `dates`, which are in UTC, in the time zone of `utc_offset`.

    NaT gives an empty string.
    """
    if date_format == "ISO8601":
        date_format = "%Y-%m-%dT%H:%M:%S"
    local_dates = dates + np.timedelta64(parse_utc_offset(utc_offset), "s")
    whole_seconds = local_dates.astype("datetime64[s]")
    texts = pc.strftime(pa.array(whole_seconds, from_pandas=True), date_format).to_pylist()
    suffixes = [utc_offset] * len(texts)
    if fraction_digit_count:
        microseconds = (local_dates - whole_seconds).astype(np.int64).tolist()
        fractions = (f"{count:0{_MICROSECOND_DIGIT_COUNT}}" for count in microseconds)
        suffixes = [f".{digits[:fraction_digit_count]}{utc_offset}" for digits in fractions]
    return [text + suffix if text else "" for text, suffix in zip(texts, suffixes, strict=True)]


def format_timestamps(cells: pd.Series) -> pd.Series:
    """Format datetime `cells` in ISO 8601 without loss, with the fewest fields that suffice."""
    timestamps = pa.array(cells)
    time_zone = timestamps.type.tz
    for unit in ("s", "ms", "us"):
        coarse_timestamps = timestamps.cast(pa.timestamp(unit, time_zone), safe=False)
        if coarse_timestamps.cast(timestamps.type).equals(timestamps):
            timestamps = coarse_timestamps
            break
    if time_zone is not None:
        utc_timestamps = timestamps.cast(pa.timestamp(timestamps.type.unit, "UTC"))
        # An ISO 8601 offset has no seconds, unlike local mean times such as Rome's until 1893.
        if not pc.second(pc.local_timestamp(timestamps)).equals(pc.second(utc_timestamps)):
            timestamps = utc_timestamps
        texts = pc.strftime(timestamps, "%Y-%m-%d %H:%M:%S%Ez")
    elif pc.floor_temporal(timestamps, unit="day").equals(timestamps):
        texts = timestamps.cast(pa.date32()).cast(pa.string())
    else:
        texts = timestamps.cast(pa.string())
    return pd.Series(pd.array(texts, dtype="str"), cells.index, name=cells.name)
