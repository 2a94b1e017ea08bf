"""Selection of the derived columns that the training rows support."""

import calendar
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from conca.tables.schema.binning import count_values
from conca.tables.schema.columns import (
    CategoryColumn,
    ColumnOptions,
    DateColumn,
    ModeledColumn,
    MultiSelectColumn,
    NumberColumn,
)
from conca.tables.schema.columns.derivation import (
    SECONDS_PER_HOUR,
    CalendarFeature,
    CalendarPart,
    Derivation,
    Duration,
    LevelEncoding,
    OptionIndicator,
    compute_calendar_part,
    compute_level_encodings,
)
from conca.tables.schema.g_test import GTest, run_g_test
from conca.tables.schema.levels import MAX_LOW_CARDINALITY, Level
from conca.tables.schema.value_format import SECONDS_PER_DAY, ValueFormat


@dataclass(frozen=True)
class DerivationConfig:
    """The thresholds for adding a derived column. All values are heuristic."""

    #: The number of rows with all sources known that a duration or a calendar part needs.
    min_row_count: int = 20
    #: At most this many date columns, categories and responses are searched.
    max_column_count: int = 50
    #: A duration is added if its interdecile range is below this fraction of the end date's. If
    #: it is never negative, the fraction is 1.
    max_duration_spread: float = 0.5
    #: The fraction that a constant duration counts as.
    min_duration_spread: float = 1e-4
    #: Dates on at most this many days of the month are monthly.
    max_monthly_day_count: int = 4
    #: An ordered column is tested against a calendar part in this many groups of states.
    test_group_count: int = 4
    #: A category gets level encodings from this number of levels.
    min_encoded_level_count: int = 50
    max_encodings_per_category: int = 3
    #: An encoding must remove this fraction of its response's error out of fold, and this many
    #: standard errors.
    min_error_reduction: float = 0.03
    min_z_score: float = 3


DERIVATION = DerivationConfig()

#: The number of values of each part, and the range of dates in days below which bins resolve it.
_PART_SIZES: dict[CalendarPart, int] = {"hour": 24, "weekday": 7, "day": 31, "month": 12}
_MIN_SPAN_DAYS: dict[CalendarPart, int] = {"hour": 2, "weekday": 14, "day": 90, "month": 540}


def create_option_columns(columns: Sequence[ModeledColumn]) -> Iterator[ModeledColumn]:
    """Create a binary column for each option of each multi-select column."""
    for index, column in enumerate(columns):
        if not isinstance(column, MultiSelectColumn):
            continue
        for option_index, option in enumerate(column.options):
            count = column.option_counts[option_index]
            yield _create_category(
                f"{column.name} ({option})",
                OptionIndicator(source_index=index, option_index=option_index),
                levels=["no", "yes"],
                counts=np.array([column.size_counts.sum() - count, count]),
            )


def find_derived_columns(
    columns: Sequence[ModeledColumn],
    values: np.ndarray,
    target_index: int | None,
    options: ColumnOptions,
) -> Iterator[ModeledColumn]:
    """Find the durations, calendar parts and level encodings that the training `values` support."""
    values = np.where(np.isfinite(values), values, np.nan)
    dates = [
        (index, column) for index, column in enumerate(columns) if isinstance(column, DateColumn)
    ]
    dates = dates[: DERIVATION.max_column_count]
    for duration in _find_durations(columns, [index for index, _ in dates], values):
        end = columns[duration.source_index]
        name = f"days from {columns[duration.start_index].name} to {end.name}"
        yield _create_number(name, duration, values, options)
    for index, column in dates:
        yield from _find_calendar_columns(columns, values, index, column)
    categories = [
        (index, column)
        for index, column in enumerate(columns)
        if isinstance(column, CategoryColumn)
        and len(column.levels) >= DERIVATION.min_encoded_level_count
        and index != target_index
    ]
    for index, category in categories[: DERIVATION.max_column_count]:
        for encoding in _find_level_encodings(columns, values, index, category, target_index):
            yield _create_encoding_column(columns, values, encoding, options)


def _create_category(
    name: str, derivation: Derivation, levels: list[Level], counts: np.ndarray
) -> CategoryColumn:
    """Create a derived column with one state for each of `levels`."""
    return CategoryColumn(
        name=name,
        note="derived",
        dtype="object",
        missing_rate=0.0,
        derivation=derivation,
        levels=levels,
        level_counts=np.maximum(counts, 1),
        level_states=np.arange(len(levels)),
        is_nominal=True,
    )


def _create_number(
    name: str, derivation: Derivation, values: np.ndarray, options: ColumnOptions
) -> NumberColumn:
    """Create a derived column with the bins of its training values."""
    cells = pd.Series(derivation.compute_training_values(values), name=name)
    column = NumberColumn.from_values(cells, count_values(cells.to_numpy()), ValueFormat(), options)
    return replace(column, missing_rate=0.0, derivation=derivation)


# Durations


def _find_durations(
    columns: Sequence[ModeledColumn], date_indices: list[int], values: np.ndarray
) -> Iterator[Duration]:
    """Link the dates by the spanning forest of durations with the most information.

    References
    ----------
    Chow and Liu (1968). Approximating discrete probability distributions with dependence trees.
    IEEE Transactions on Information Theory 14.
    """
    sorted_indices = sorted(date_indices, key=lambda index: np.nanmean(values[:, index]))
    durations = [
        _orient_duration(columns, values, start_index, end_index)
        for start_index, end_index in itertools.combinations(sorted_indices, 2)
    ]
    gains = {duration: _compute_information_gain(duration, values) for duration in durations}
    component_by_index = {index: index for index in date_indices}
    for duration in sorted(durations, key=gains.__getitem__, reverse=True):
        first, second = (component_by_index[index] for index in duration.source_indices)
        if gains[duration] > 0 and first != second:
            component_by_index |= {
                index: first for index, other in component_by_index.items() if other == second
            }
            yield duration


def _orient_duration(
    columns: Sequence[ModeledColumn], values: np.ndarray, start_index: int, end_index: int
) -> Duration:
    """Create the duration between two dates in the direction in which it is mostly positive."""

    def create_duration(start: int, end: int) -> Duration:
        return Duration(source_index=end, start_index=start, end_step=columns[end].resolution)

    duration = create_duration(start_index, end_index)
    days = duration.compute_values(values)
    if np.count_nonzero(days < 0) > np.count_nonzero(days > 0):
        return create_duration(end_index, start_index)
    return duration


def _compute_information_gain(duration: Duration, values: np.ndarray) -> float:
    """Estimate the log likelihood that `duration` gains over all rows, or 0 if it is too wide."""
    days = duration.compute_values(values)
    is_known = np.isfinite(days)
    if np.count_nonzero(is_known) < DERIVATION.min_row_count:
        return 0.0
    end_days = values[is_known, duration.source_index] / SECONDS_PER_DAY
    spread, end_spread = np.ptp(np.quantile([days[is_known], end_days], [0.1, 0.9], axis=1), axis=0)
    max_fraction = 1 if days[is_known].min() >= 0 else DERIVATION.max_duration_spread
    if not spread < max_fraction * end_spread:
        return 0.0
    relative_spread = max(spread / end_spread, DERIVATION.min_duration_spread)
    return float(-np.count_nonzero(is_known) * np.log(relative_spread))


# Calendar parts


def _find_calendar_columns(
    columns: Sequence[ModeledColumn], values: np.ndarray, date_index: int, column: DateColumn
) -> Iterator[CategoryColumn]:
    """Find the parts of a date that are not uniform, or that depend on another column."""
    values = values[np.isfinite(values[:, date_index])]
    dates = values[:, date_index]
    if len(dates) < DERIVATION.min_row_count or not column.is_continuous:
        return
    days_of_month = np.unique(compute_calendar_part(dates, "day", column.time_zone))
    is_monthly = len(days_of_month) <= DERIVATION.max_monthly_day_count
    parts: list[CalendarPart] = ["day" if is_monthly else "weekday", "month"]
    if column.step <= SECONDS_PER_HOUR:
        parts.insert(0, "hour")
    for part in parts:
        if np.ptp(dates) < _MIN_SPAN_DAYS[part] * SECONDS_PER_DAY:
            continue
        part_values = compute_calendar_part(dates, part, column.time_zone).astype(int)
        tests = itertools.chain(
            [_test_uniformity(dates, part, part_values)],
            _test_independence(columns, values, part_values, _PART_SIZES[part]),
        )
        if any(test.is_significant(len(columns)) for test in tests):
            levels, counts = np.unique(part_values, return_counts=True)
            feature = CalendarFeature(
                source_index=date_index,
                part=part,
                levels=levels.tolist(),
                time_zone=column.time_zone,
            )
            labels = [_format_part(part, level) for level in feature.levels]
            yield _create_category(f"{part} of {column.name}", feature, labels, counts)


def _test_uniformity(dates: np.ndarray, part: CalendarPart, part_values: np.ndarray) -> GTest:
    """Test `part_values` against the frequencies of dates that are uniform over their range."""
    part_size = _PART_SIZES[part]
    expected_counts = np.ones(part_size, int)
    if part == "month":  # A range of partial years contains some months more often.
        days = np.arange(dates.min(), dates.max(), SECONDS_PER_DAY)
        expected_counts = np.bincount(compute_calendar_part(days, part, None).astype(int))
    expected = expected_counts * len(dates) / expected_counts.sum()
    counts = np.bincount(part_values, minlength=part_size)
    return GTest(2 * float(counts @ np.log(np.maximum(counts, 1) / expected)), part_size - 1)


def _test_independence(
    columns: Sequence[ModeledColumn], values: np.ndarray, part_values: np.ndarray, part_size: int
) -> Iterator[GTest]:
    """Test `part_values` for independence of each column other than a date."""
    for index, column in enumerate(columns):
        # The G statistic of a sparse table is biased upward.
        is_sparse = not column.is_quantitative and column.value_state_count > MAX_LOW_CARDINALITY
        if is_sparse or isinstance(column, DateColumn):
            continue
        is_known = np.isfinite(values[:, index])
        groups = column.encode_values(values[is_known, index])
        if column.is_quantitative:
            groups = groups * DERIVATION.test_group_count // column.value_state_count
        cells = groups * part_size + part_values[is_known]
        table = np.bincount(cells, minlength=column.value_state_count * part_size)
        yield run_g_test(table.reshape(-1, part_size).astype(float))


def _format_part(part: CalendarPart, level: int) -> Level:
    """Label the zero-based `level` of `part`."""
    match part:
        case "weekday":
            return calendar.Day(level).name.title()
        case "month":
            return calendar.Month(level + 1).name.title()
        case "day":
            return level + 1
        case "hour":
            return level


# Level encodings


def _find_level_encodings(
    columns: Sequence[ModeledColumn],
    values: np.ndarray,
    source_index: int,
    source: CategoryColumn,
    target_index: int | None,
) -> list[LevelEncoding]:
    """Find the encodings of `source` that predict their responses best, the target's first."""
    response_indices = [
        index
        for index, column in enumerate(columns)
        if index != source_index and _is_encodable(column)
    ]
    response_indices.sort(key=lambda index: index != target_index)
    gain_by_encoding = {}
    for index in response_indices[: DERIVATION.max_column_count]:
        response = columns[index]
        is_mode = not response.is_ordered and response.value_state_count > 2
        levels, responses = values[:, [source_index, index]].T
        is_complete = np.isfinite(levels) & np.isfinite(responses)
        level_count = len(source.levels)
        encodings = compute_level_encodings(
            levels[is_complete], responses[is_complete], level_count, is_mode=is_mode
        )
        # The encoding of a level with one row would store that row's cell.
        row_counts = np.bincount(levels[is_complete].astype(int), minlength=level_count)
        encoding = LevelEncoding(
            source_index=source_index,
            response_index=index,
            is_mode=is_mode,
            encodings=np.where(row_counts > 1, encodings, np.nan),
        )
        gain = _compute_error_reduction(encoding, values)
        if gain >= DERIVATION.min_error_reduction:
            gain_by_encoding[encoding] = np.inf if index == target_index else gain
    ranking = sorted(gain_by_encoding, key=gain_by_encoding.__getitem__, reverse=True)
    return ranking[: DERIVATION.max_encodings_per_category]


def _is_encodable(column: ModeledColumn) -> bool:
    """Test whether the values of `column` have a mean, or a mode among few levels."""
    if isinstance(column, CategoryColumn):
        return 1 < len(column.levels) <= MAX_LOW_CARDINALITY
    return column.is_quantitative


def _compute_error_reduction(encoding: LevelEncoding, values: np.ndarray) -> float:
    """Compute the fraction of the response's error that `encoding` removes, if significant."""
    predictions = encoding.compute_training_values(values)
    responses = values[:, encoding.response_index]
    is_known = np.isfinite(predictions) & np.isfinite(responses)
    predictions = predictions[is_known]
    responses = responses[is_known]
    if len(responses) < DERIVATION.min_row_count:
        return 0.0
    if encoding.is_mode:
        baseline_errors = (responses != np.bincount(responses.astype(int)).argmax()).astype(float)
        errors = (responses != predictions).astype(float)
    else:
        # Absolute errors keep a few extreme responses from deciding the test.
        baseline_errors = np.abs(responses - responses.mean())
        errors = np.abs(responses - predictions)
    gains = baseline_errors - errors
    if not gains.mean() > DERIVATION.min_z_score * gains.std() / np.sqrt(len(gains)):
        return 0.0
    return float(gains.mean() / baseline_errors.mean())


def _create_encoding_column(
    columns: Sequence[ModeledColumn],
    values: np.ndarray,
    encoding: LevelEncoding,
    options: ColumnOptions,
) -> ModeledColumn:
    """Create the column of `encoding`, which has the levels of its response if it is a mode."""
    response = columns[encoding.response_index]
    name = f"{response.name} by {columns[encoding.source_index].name}"
    if encoding.is_mode:
        assert isinstance(response, CategoryColumn)
        return _create_category(f"modal {name}", encoding, response.levels, response.level_counts)
    return _create_number(f"mean {name}", encoding, values, options)
