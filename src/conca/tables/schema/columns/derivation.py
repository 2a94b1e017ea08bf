"""The functions that define derived columns.

A derived column is a modeled column that the table does not contain. Its values are a function of
the values of other modeled columns, its sources, and expose structure that the states of the
sources hide, such as the weekday of a binned date.

In all methods, `values` has shape (row_count, modeled_column_count).
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from conca.tables.schema.value_format import SECONDS_PER_DAY, to_dates

SECONDS_PER_HOUR = 3600

#: The number of folds for the out-of-fold values of a `LevelEncoding`.
_FOLD_COUNT = 10

#: A zero-based part of a date. "day" is the day of the month.
type CalendarPart = Literal["hour", "weekday", "day", "month"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Derivation(ABC):
    """The function from the values of source columns to those of a derived column."""

    #: The name of the class in model files.
    kind: ClassVar[str]

    #: The index of the column that the derived column describes.
    source_index: int

    @property
    def source_indices(self) -> list[int]:
        """The indices of all columns that `compute_values` reads."""
        return [self.source_index]

    @abstractmethod
    def compute_values(self, values: np.ndarray) -> np.ndarray:
        """Compute the derived value of each row, which is NaN if a source is not finite."""

    def compute_training_values(self, values: np.ndarray) -> np.ndarray:
        """Compute the derived values of the training rows, distributed as those of new rows."""
        return self.compute_values(values)

    def to_saved(self) -> dict[str, Any]:
        """Serialize the derivation under the keys of the model file format."""
        return {"kind": self.kind, "source": self.source_index}

    @classmethod
    @abstractmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Self:
        """Deserialize the result of `to_saved`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class CalendarFeature(Derivation):
    """A `part` of a date, as an index into `levels`."""

    kind = "calendar"

    part: CalendarPart
    #: The values of `part` in the training dates, in ascending order.
    levels: list[int]
    #: The time zone in which `part` is evaluated, or None for naive dates.
    time_zone: str | None

    def compute_values(self, values: np.ndarray) -> np.ndarray:
        return self.compute_level_indices(values[:, self.source_index])

    def compute_level_indices(self, dates: np.ndarray) -> np.ndarray:
        """Compute the index in `levels` for each of `dates`, or NaN if there is none."""
        parts = compute_calendar_part(dates, self.part, self.time_zone)
        return np.where(np.isin(parts, self.levels), np.searchsorted(self.levels, parts), np.nan)

    def to_saved(self) -> dict[str, Any]:
        fields = {"part": self.part, "levels": self.levels, "time_zone": self.time_zone}
        return super().to_saved() | fields

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Self:
        return cls(
            source_index=saved["source"],
            part=saved["part"],
            levels=saved["levels"],
            time_zone=saved["time_zone"],
        )


def compute_calendar_part(
    dates: np.ndarray, part: CalendarPart, time_zone: str | None
) -> np.ndarray:
    """Compute `part` of `dates`, which are seconds since the epoch, with NaN if not finite."""
    is_finite = np.isfinite(dates)
    timestamps: pd.DatetimeIndex = to_dates(np.where(is_finite, dates, 0))
    if time_zone is not None:
        timestamps = timestamps.tz_localize("UTC").tz_convert(time_zone)
    match part:
        case "hour":
            parts = timestamps.hour
        case "weekday":
            parts = timestamps.day_of_week
        case "day":
            parts = timestamps.day - 1
        case "month":
            parts = timestamps.month - 1
    return np.where(is_finite, parts, np.nan)


@dataclass(frozen=True, eq=False, kw_only=True)
class Duration(Derivation):
    """The days from the date `start_index` to the date `source_index`."""

    kind = "duration"

    start_index: int
    #: The resolution of the end date in seconds, or 0. The start is rounded down to it, so that a
    #: timestamp is 0 days before the date on which it falls.
    end_step: float

    @property
    def source_indices(self) -> list[int]:
        return [self.source_index, self.start_index]

    def compute_values(self, values: np.ndarray) -> np.ndarray:
        dates = values[:, self.source_indices]
        ends, starts = np.where(np.isfinite(dates), dates, np.nan).T
        return (ends - self._floor_dates(starts)) / SECONDS_PER_DAY

    def solve_for(self, column_index: int, values: np.ndarray, days: np.ndarray) -> np.ndarray:
        """Compute the date `column_index` from `days` and the other date, or NaN without them."""
        seconds = days * SECONDS_PER_DAY
        is_end = column_index == self.source_index
        other_dates = values[:, self.start_index if is_end else self.source_index]
        other_dates = np.where(np.isfinite(other_dates), other_dates, np.nan)
        return self._floor_dates(other_dates) + seconds if is_end else other_dates - seconds

    def _floor_dates(self, dates: np.ndarray) -> np.ndarray:
        return np.floor(dates / self.end_step) * self.end_step if self.end_step >= 1 else dates

    def to_saved(self) -> dict[str, Any]:
        return super().to_saved() | {"start": self.start_index, "end_step": self.end_step}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Self:
        return cls(
            source_index=saved["source"], start_index=saved["start"], end_step=saved["end_step"]
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class OptionIndicator(Derivation):
    """1 if a multi-select cell contains the option `option_index`, and else 0."""

    kind = "option"

    option_index: int

    def compute_values(self, values: np.ndarray) -> np.ndarray:
        bit_masks = values[:, self.source_index]
        return np.where(np.isfinite(bit_masks), bit_masks, np.nan) // 2**self.option_index % 2

    def to_saved(self) -> dict[str, Any]:
        return super().to_saved() | {"option": self.option_index}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Self:
        return cls(source_index=saved["source"], option_index=saved["option"])


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelEncoding(Derivation):
    """The mean or the mode of the column `response_index` for each level of a category.

    References
    ----------
    Micci-Barreca (2001). A preprocessing scheme for high-cardinality categorical attributes in
    classification and prediction problems. SIGKDD Explorations 3.
    """

    kind = "level_encoding"

    response_index: int
    #: Whether the response is unordered, so that its mode is used in place of its mean.
    is_mode: bool
    #: The encoding of each level, or NaN if it has none.
    encodings: np.ndarray

    def compute_values(self, values: np.ndarray) -> np.ndarray:
        levels = values[:, self.source_index]
        indices = np.where(np.isfinite(levels), levels, -1).astype(int)
        return np.append(self.encodings, np.nan)[indices]

    def compute_training_values(self, values: np.ndarray) -> np.ndarray:
        """Compute the encodings out of fold, so that none contains its own row's response."""
        levels = values[:, self.source_index]
        responses = values[:, self.response_index]
        is_known = np.isfinite(levels)
        is_complete = is_known & np.isfinite(responses)
        folds = np.random.default_rng(0).permutation(len(values)) % _FOLD_COUNT
        results = np.full(len(values), np.nan)
        for fold in range(_FOLD_COUNT):
            is_used = is_complete & (folds != fold)
            encodings = compute_level_encodings(
                levels[is_used], responses[is_used], len(self.encodings), is_mode=self.is_mode
            )
            is_held_out = is_known & (folds == fold)
            results[is_held_out] = encodings[levels[is_held_out].astype(int)]
        return results

    def to_saved(self) -> dict[str, Any]:
        encodings = [None if np.isnan(value) else value for value in self.encodings.tolist()]
        fields = {"response": self.response_index, "is_mode": self.is_mode, "encodings": encodings}
        return super().to_saved() | fields

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Self:
        return cls(
            source_index=saved["source"],
            response_index=saved["response"],
            is_mode=saved["is_mode"],
            encodings=np.array(saved["encodings"], float),
        )


def compute_level_encodings(
    levels: np.ndarray, responses: np.ndarray, level_count: int, *, is_mode: bool
) -> np.ndarray:
    """Compute the mode or the shrunken mean of the finite `responses` for each level index.

    The shrinkage is that of a one-way random effects model. A level without rows gets NaN.
    """
    indices = levels.astype(int)
    counts = np.bincount(indices, minlength=level_count)
    if len(indices) == 0:
        return np.full(level_count, np.nan)
    if is_mode:
        class_count = int(responses.max()) + 1
        cells = indices * class_count + responses.astype(int)
        table = np.bincount(cells, minlength=level_count * class_count).reshape(level_count, -1)
        return np.where(counts > 0, table.argmax(axis=1), np.nan)

    grand_mean = responses.mean()
    deviations = responses - grand_mean
    effects = np.bincount(indices, deviations, level_count) / np.maximum(counts, 1)
    degrees_of_freedom = max(len(indices) - np.count_nonzero(counts), 1)
    within_variance = np.sum((deviations - effects[indices]) ** 2) / degrees_of_freedom
    between_variance = max(deviations.var() - within_variance, 0)
    precisions = counts * between_variance
    weights = precisions / np.maximum(precisions + within_variance, np.finfo(float).tiny)
    return np.where(counts > 0, grand_mean + weights * effects, np.nan)


_DERIVATION_TYPES: dict[str, type[Derivation]] = {
    derivation_type.kind: derivation_type
    for derivation_type in (CalendarFeature, Duration, OptionIndicator, LevelEncoding)
}


def load_derivation(saved: Mapping[str, Any]) -> Derivation:
    """Deserialize the result of `Derivation.to_saved` as the class of its kind."""
    return _DERIVATION_TYPES[saved["kind"]].from_saved(saved)
