"""Consistency between derived columns and their sources.

In all functions, `columns` are the modeled columns, and `values` has shape
(row_count, modeled_column_count).
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from conca.tables.schema.columns import UNKNOWN_STATE, ModeledColumn
from conca.tables.schema.columns.derivation import (
    SECONDS_PER_HOUR,
    CalendarFeature,
    CalendarPart,
    Derivation,
    Duration,
    OptionIndicator,
    compute_calendar_part,
)
from conca.tables.schema.value_format import SECONDS_PER_DAY

_MONTHS_PER_YEAR = 12
_DAYS_PER_MONTH = 30.44
#: The offsets in days at which a date with given calendar parts is searched, nearest first.
_DAY_OFFSETS = sorted(range(-31, 32), key=abs)


def find_derivations[Kind: Derivation](
    columns: Sequence[ModeledColumn], source_index: int, derivation_type: type[Kind]
) -> dict[int, Kind]:
    """Find the derivations of `derivation_type` that read `source_index`, by column index."""
    return {
        index: column.derivation
        for index, column in enumerate(columns)
        if isinstance(column.derivation, derivation_type)
        and source_index in column.derivation.source_indices
    }


def list_hidden_indices(columns: Sequence[ModeledColumn], column_index: int) -> list[int]:
    """List the other columns that must be unknown when `column_index` is predicted.

    They are the columns derived from it. For a derived column, they are the source that it
    describes and that source's other derived columns.
    """
    if columns[-1].derivation is None:  # Derived columns come last, so the table has none.
        return []
    source_index = get_source_index(columns, column_index)
    derived_indices = [
        index
        for index, column in enumerate(columns)
        if column.derivation is not None and source_index in column.derivation.source_indices
    ]
    return [index for index in (source_index, *derived_indices) if index != column_index]


def count_table_columns(columns: Sequence[ModeledColumn]) -> int:
    """Count the columns that are not derived, which precede the derived ones."""
    return sum(column.derivation is None for column in columns)


def get_source_index(columns: Sequence[ModeledColumn], column_index: int) -> int:
    """Return the index of the table's column that `column_index` is or describes."""
    derivation = columns[column_index].derivation
    return column_index if derivation is None else derivation.source_index


def update_derived_values(
    columns: Sequence[ModeledColumn],
    values: np.ndarray,
    changed_indices: Collection[int],
    *,
    keeps_pending: bool = False,
) -> list[int]:
    """Recompute in place the columns derived from `changed_indices`, and return their indices.

    If `keeps_pending`, a sampled duration is kept where only its other date is still unknown.
    """
    updated_indices = []
    for index, column in enumerate(columns):
        derivation = column.derivation
        if derivation is None or set(derivation.source_indices).isdisjoint(changed_indices):
            continue
        new_values = derivation.compute_values(values)
        if keeps_pending and isinstance(derivation, Duration):
            is_pending = np.isnan(new_values) & np.isfinite(values[:, list(changed_indices)]).all(1)
            new_values = np.where(is_pending, values[:, index], new_values)
        values[:, index] = new_values
        updated_indices.append(index)
    return updated_indices


def hide_related_states(
    columns: Sequence[ModeledColumn], codes: np.ndarray, column_index: int
) -> np.ndarray:
    """Return `codes` with the columns of `list_hidden_indices` unknown, as a copy if any are."""
    hidden_indices = list_hidden_indices(columns, column_index)
    if hidden_indices:
        codes = codes.copy()
        codes[:, hidden_indices] = UNKNOWN_STATE
    return codes


def _list_durations(columns: Sequence[ModeledColumn]) -> list[Duration]:
    return [column.derivation for column in columns if isinstance(column.derivation, Duration)]


def _list_linked_indices(durations: list[Duration], known_indices: Collection[int]) -> set[int]:
    """List the dates of those `durations` that have a date in `known_indices`."""
    return {
        index
        for duration in durations
        if any(index in known_indices for index in duration.source_indices)
        for index in duration.source_indices
    }


def list_source_indices(
    columns: Sequence[ModeledColumn], fixed_indices: Collection[int] = ()
) -> list[int]:
    """List the sources other than `fixed_indices`, each date after one that it is linked to."""
    durations = _list_durations(columns)
    end_indices = {duration.source_index for duration in durations}
    pending_indices = {
        index
        for column in columns
        if column.derivation is not None
        for index in column.derivation.source_indices
    }.difference(fixed_indices)
    order: list[int] = []
    while pending_indices:
        candidates = pending_indices & _list_linked_indices(durations, {*fixed_indices, *order})
        order.append(min(candidates or pending_indices - end_indices or pending_indices))
        pending_indices.remove(order[-1])
    return order


def sort_for_sampling(columns: Sequence[ModeledColumn], free_indices: list[int]) -> list[int]:
    """Move the sources to the front of `free_indices`, each after what `compose_values` needs.

    The other columns are then conditioned on the final derived values. The derived columns that
    the result omits are only computed.
    """
    durations = _list_durations(columns)
    known_indices = set(range(len(columns))).difference(free_indices)
    order = [index for index in free_indices if columns[index].derivation in durations]
    for index in list_source_indices(columns, known_indices):
        if index not in _list_linked_indices(durations, known_indices):
            order += find_derivations(columns, index, CalendarFeature)
        order += [*find_derivations(columns, index, OptionIndicator), index]
        known_indices.add(index)
    return order + [
        index
        for index in free_indices
        if index not in known_indices and columns[index].derivation is None
    ]


def list_bounded_indices(columns: Sequence[ModeledColumn], free_indices: list[int]) -> list[int]:
    """List the `free_indices` whose samples must lie in their training range.

    A date is exempt if a duration links it to a fixed date, which may be outside that range.
    """
    fixed_indices = set(range(len(columns))).difference(free_indices)
    linked_indices = _list_linked_indices(_list_durations(columns), fixed_indices)
    return [
        index
        for index in free_indices
        if columns[index].derivation is None and index not in linked_indices
    ]


def compose_values(
    columns: Sequence[ModeledColumn],
    values: np.ndarray,
    column_index: int,
    estimates: np.ndarray,
    excluded_parts: Collection[CalendarPart] = (),
) -> np.ndarray:
    """Adjust `estimates` for `column_index`, so that they agree with its derived `values`.

    A multi-select value is assembled from its options. A date is computed from a duration if the
    other date is known, and else moved to match its calendar parts other than `excluded_parts`.
    """
    column = columns[column_index]
    options = find_derivations(columns, column_index, OptionIndicator)
    if options:
        bit_values = [2.0**option.option_index for option in options.values()]
        bit_masks = np.nan_to_num(values[:, list(options)]) @ bit_values
        return np.where((bit_masks > 0) & np.isfinite(estimates), bit_masks, estimates)

    features = {
        index: feature
        for index, feature in find_derivations(columns, column_index, CalendarFeature).items()
        if feature.part not in excluded_parts
    }
    results = _match_calendar(column, estimates, features, values) if features else estimates
    for index, duration in find_derivations(columns, column_index, Duration).items():
        dates = duration.solve_for(column_index, values, values[:, index])
        is_determined = np.isfinite(dates) & np.isfinite(estimates)
        results = np.where(is_determined, column.round_values(dates), results)
    return results


def _match_calendar(
    column: ModeledColumn,
    dates: np.ndarray,
    features: Mapping[int, CalendarFeature],
    values: np.ndarray,
) -> np.ndarray:
    """Move `dates` to nearby ones in the training range whose `features` equal `values`."""
    moved_dates = dates
    for index, feature in features.items():
        if feature.part == "hour":
            hours = _compute_part_differences(moved_dates, feature, values[:, index])
            moved_dates = moved_dates + SECONDS_PER_HOUR * hours
        elif feature.part == "month":
            moved_dates = _shift_months(column, moved_dates, feature, values[:, index])

    results = dates.copy()
    pending_rows = np.flatnonzero(np.isfinite(dates))
    for day_offset in _DAY_OFFSETS:
        if len(pending_rows) == 0:
            break
        candidates = moved_dates[pending_rows] + SECONDS_PER_DAY * day_offset
        is_match = ~column.is_out_of_range(candidates)
        for index, feature in features.items():
            expected = values[pending_rows, index]
            if feature.part != "hour":
                actual = feature.compute_level_indices(candidates)
                is_match &= (actual == expected) | np.isnan(expected)
        results[pending_rows[is_match]] = candidates[is_match]
        pending_rows = pending_rows[~is_match]
    return results


def _compute_part_differences(
    dates: np.ndarray, feature: CalendarFeature, level_indices: np.ndarray
) -> np.ndarray:
    """Subtract the part of `dates` from that of `level_indices`, with 0 if either is NaN."""
    parts = np.append(feature.levels, np.nan)[np.nan_to_num(level_indices, nan=-1).astype(int)]
    return np.nan_to_num(parts - compute_calendar_part(dates, feature.part, feature.time_zone))


def _shift_months(
    column: ModeledColumn, dates: np.ndarray, feature: CalendarFeature, level_indices: np.ndarray
) -> np.ndarray:
    """Shift `dates` by whole months, which keeps their distribution within the month."""

    def add_months(month_counts: np.ndarray) -> np.ndarray:
        return dates + SECONDS_PER_DAY * np.round(_DAYS_PER_MONTH * month_counts)

    differences = _compute_part_differences(dates, feature, level_indices)
    nearest = differences - _MONTHS_PER_YEAR * np.round(differences / _MONTHS_PER_YEAR)
    opposite = nearest - _MONTHS_PER_YEAR * np.sign(nearest)
    return add_months(np.where(column.is_out_of_range(add_months(nearest)), opposite, nearest))
