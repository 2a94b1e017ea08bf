"""The column type for times of day."""

import datetime
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from conca.tables.schema.binning import ValueCounts, count_values
from conca.tables.schema.cell_parsing import Cells, factorize_cells
from conca.tables.schema.columns.base import Column, ColumnOptions
from conca.tables.schema.columns.binned import BinnedColumn
from conca.tables.schema.value_format import (
    NUMERIC_NA_VALUES,
    SECONDS_PER_DAY,
    ValueFormat,
    is_missing,
    to_dates,
)

# A period separates only three fields, because "18.30" is a number.
_TIME_PATTERN = re.compile(
    r"(?P<hour>\d\d?)(?P<separator>:|\.(?=\d\d\.))(?P<minute>[0-5]\d)"
    r"((?P=separator)(?P<second>[0-5]\d(?P<fraction>\.\d+)?))?"
    r"((?P<space> ?)(?P<half>[AaPp])\.?[Mm]\.?)?"
)
_SECONDS_PER_MINUTE = 60
_SECONDS_PER_HOUR = 3600
#: The day is cut at the largest gap between times if it is this many times as long as the gap
#: that contains midnight, and lasts at least `_MIN_CUT_GAP` seconds. Both are heuristic.
_MIN_GAP_RATIO = 2
_MIN_CUT_GAP = 2 * _SECONDS_PER_HOUR


@dataclass(eq=False, kw_only=True)
class TimeColumn(BinnedColumn):
    """Times of day, as seconds since midnight in [day_start, day_start + 24 hours)."""

    role = "time"
    has_date_format = True
    comparative_adjective = "later"

    #: The time at which the 24-hour cycle is cut, so that night times have a mean at night.
    day_start: float = 0.0

    @classmethod
    def from_cells(cls, cells: pd.Series, options: ColumnOptions) -> Column:
        seconds = _parse_times(cells)
        if not np.isfinite(seconds).any():
            raise ValueError(
                f"column {cells.name!r} cannot have the role 'time', because no cell is a time of "
                "day such as 18:30: choose another role"
            )
        day_start = _find_day_start(count_values(seconds))
        value_counts = count_values(
            np.where(seconds < day_start, seconds + SECONDS_PER_DAY, seconds)
        )
        value_format = ValueFormat(date=_infer_time_format(cells[np.isfinite(seconds)]))
        column = cls.from_values(cells, value_counts, value_format, options)
        return replace(column, day_start=day_start)

    def to_saved(self) -> dict[str, Any]:
        return super().to_saved() | {"day_start": self.day_start}

    @classmethod
    def _deserialize_fields(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        return super()._deserialize_fields(saved) | {"day_start": saved["day_start"]}

    def parse_cells(self, cells: Cells) -> np.ndarray:
        seconds = _parse_times(cells)
        return np.where(seconds < self.day_start, seconds + SECONDS_PER_DAY, seconds)

    def to_predictions(self, values: np.ndarray) -> pd.Series:
        return self.to_cells(values)

    def to_probability_frame(self, probabilities: np.ndarray, index: pd.Index) -> pd.DataFrame:
        """Label the bins by the time since midnight, as pandas has no intervals of times."""
        if self.exact_state_mask.all():
            return super().to_probability_frame(probabilities, index)
        lower, upper = (pd.to_timedelta(bounds, "s") for bounds in self.state_bounds)
        intervals = pd.IntervalIndex.from_arrays(lower, upper, closed="both")
        return pd.DataFrame(probabilities, index, intervals)

    def _convert_to_native_cells(self, values: np.ndarray, dtype: str) -> pd.Series:
        return pd.Series(to_dates(values).time, dtype=object).where(np.isfinite(values), None)

    def _approximate_value(self, value: float) -> str:
        return f"about {round(value / _SECONDS_PER_HOUR) % 24}:00"

    def format_prediction_error(self, error: float) -> str:
        return f"{super().format_prediction_error(error / _SECONDS_PER_MINUTE)} minutes"


def is_time_of_day(cell: object) -> bool:
    """Test whether `cell` is a `datetime.time`, or text such as "18:30" or "6:30:15 PM"."""
    return isinstance(cell, str | datetime.time) and bool(np.isfinite(_parse_time(cell)))


def _parse_times(cells: Cells) -> np.ndarray:
    """Convert `cells` to seconds since midnight: NaN where missing and infinity if unparsable."""
    indices, unique_cells = factorize_cells(cells)
    return np.array([*map(_parse_time, unique_cells), np.nan])[indices]


def _parse_time(cell: object) -> float:
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds() % SECONDS_PER_DAY
    text = str(cell).strip()
    if is_missing(cell) or text in NUMERIC_NA_VALUES:
        return np.nan
    match = _TIME_PATTERN.fullmatch(text)
    if text in ("24:00", "24:00:00"):
        return 0.0
    if match is None or int(match["hour"]) > (12 if match["half"] else 23):
        return np.inf
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] in "Pp" else 0)
    minutes_in_seconds = _SECONDS_PER_MINUTE * int(match["minute"])
    return _SECONDS_PER_HOUR * hour + minutes_in_seconds + float(match["second"] or 0)


def _infer_time_format(cells: pd.Series) -> str:
    """Return the `strftime` format of the longest of the parsable `cells`."""
    texts = [str(cell).strip() for cell in factorize_cells(cells).unique_cells]
    match = _TIME_PATTERN.fullmatch(max(texts, key=len))
    if match is None:
        return "%H:%M:%S"
    fields = ["%I" if match["half"] else "%H", "%M"]
    if match["second"]:
        fields.append("%S.%f" if match["fraction"] else "%S")
    return match["separator"].join(fields) + (f"{match['space']}%p" if match["half"] else "")


def _find_day_start(value_counts: ValueCounts) -> float:
    """Find the middle of the largest gap between times, or 0 if midnight is in a similar gap."""
    times = value_counts.values
    gaps = np.diff(times)
    midnight_gap = times[0] + SECONDS_PER_DAY - times[-1]
    if gaps.max(initial=0) < max(_MIN_GAP_RATIO * midnight_gap, _MIN_CUT_GAP):
        return 0.0
    return float(times[gaps.argmax()] + gaps.max() / 2)
