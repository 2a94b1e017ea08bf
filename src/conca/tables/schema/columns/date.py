"""The column type for dates and timestamps."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from conca.tables.schema.binning import ValueCounts
from conca.tables.schema.cell_parsing import INTEGER_DATE_FORMAT, convert_dtype
from conca.tables.schema.columns.base import ColumnOptions
from conca.tables.schema.columns.binned import BinnedColumn
from conca.tables.schema.value_format import SECONDS_PER_DAY, ValueFormat, to_dates, to_seconds

#: 1900-01-03 and 2099-12-30 in seconds. A remote date in a query beyond them is a placeholder.
_MAX_EARLY_PLACEHOLDER = -2_208_816_000
_MIN_LATE_PLACEHOLDER = 4_102_272_000


@dataclass(eq=False, kw_only=True)
class DateColumn(BinnedColumn):
    """Dates and timestamps, as seconds since 1970-01-01 UTC."""

    role = "date"
    has_date_format = True
    comparative_adjective = "later"

    #: Whether all values are midnights in `time_zone`, which `step` cannot express.
    has_local_dates: bool = False

    @classmethod
    def from_values(
        cls,
        cells: pd.Series,
        value_counts: ValueCounts,
        value_format: ValueFormat,
        options: ColumnOptions,
        measured_values: np.ndarray | None = None,
    ) -> Self:
        column = super().from_values(cells, value_counts, value_format, options, measured_values)
        if column.time_zone is not None:
            dates = cells.dropna()
            column.has_local_dates = bool((dates == dates.dt.normalize()).all())
        return column

    def to_saved(self) -> dict[str, Any]:
        saved = super().to_saved()
        return saved | {"has_local_dates": True} if self.has_local_dates else saved

    @classmethod
    def _deserialize_fields(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        has_local_dates = saved.get("has_local_dates", False)
        return super()._deserialize_fields(saved) | {"has_local_dates": has_local_dates}

    def round_values(self, values: np.ndarray) -> np.ndarray:
        if not self.has_local_dates:
            return super().round_values(values)
        dates = to_dates(values + SECONDS_PER_DAY / 2).tz_localize("UTC").tz_convert(self.time_zone)
        return to_seconds(pd.Series(dates.floor("D", ambiguous=False, nonexistent="shift_forward")))

    def remove_unseen_codes(self, values: np.ndarray) -> np.ndarray:
        """Make early placeholders missing, and open ends unknown, so that `fill` keeps those."""
        lower, upper = self._stored_range
        is_early = values < min(lower, _MAX_EARLY_PLACEHOLDER)
        is_late = np.isfinite(values) & (values > max(upper, _MIN_LATE_PLACEHOLDER))
        if not (self.detects_unseen_codes and (is_early | is_late).any()):
            return values
        placeholders = np.where(is_early, np.nan, np.inf)
        return np.where(
            (is_early | is_late) & self._find_remote_values(values), placeholders, values
        )

    @property
    def time_zone(self) -> str | None:
        """The name of the time zone of the training cells, or None if they had no named one."""
        match = re.fullmatch(r"datetime64\[\w+, ([\w/+:-]+)\]", self.dtype)
        return match[1] if match else None

    def _approximate_value(self, value: float) -> str:
        return f"in {to_dates(np.array([value]))[0]:%Y-%m}"

    def format_prediction_error(self, error: float) -> str:
        return f"{super().format_prediction_error(error / SECONDS_PER_DAY)} days"

    def to_predictions(self, values: np.ndarray) -> pd.Series:
        if self.value_format == INTEGER_DATE_FORMAT:
            return self._convert_to_native_cells(values, "float64")
        return super().to_predictions(values)

    def _convert_to_native_cells(self, values: np.ndarray, dtype: str) -> pd.Series:
        if self.value_format == INTEGER_DATE_FORMAT and not dtype.startswith("datetime"):
            texts = self.value_format.format_values(values)
            return convert_dtype(np.array([float(text or "nan") for text in texts]), dtype)
        dates = pd.Series(to_dates(values))
        has_time_zone = dtype.startswith("datetime64") and "," in dtype
        return convert_dtype(dates.dt.tz_localize("UTC") if has_time_zone else dates, dtype)
