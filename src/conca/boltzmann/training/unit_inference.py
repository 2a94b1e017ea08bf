"""Inference of unit types, locations and scales from a data matrix."""

import numbers
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from conca.boltzmann.matrices import Matrix, iterate_dense_chunks
from conca.boltzmann.units import BINARY, BINARY_RANGE_TOLERANCE, GAUSSIAN, VisibleUnits

UNIT_TYPES = ("auto", "binary", "gaussian", "categorical")
MAX_LEVELS = 10_000

#: One of `UNIT_TYPES` or a level count, for all columns or for each column.
type UnitSpecification = str | int | Iterable[str | int]

_MIN_GRAYSCALE_COLUMNS = 16
_RELATIVE_ROUNDING_ERROR = 1e-14  # of a few float64 operations


class _Range(NamedTuple):
    """The minimum and maximum of each column, or of several columns together."""

    minimum: np.ndarray
    maximum: np.ndarray


class _Moments(NamedTuple):
    mean: np.ndarray
    std: np.ndarray


def infer_units(X: Matrix, units: UnitSpecification) -> VisibleUnits:
    """Choose the type, location and scale of each column of `X`, as the `RBM` docstring states."""
    column_count = X.shape[1]
    specifications = _expand_specification(units, column_count)
    types = np.array([item if isinstance(item, str) else "categorical" for item in specifications])
    minimum, maximum = _compute_column_ranges(X)
    levels = np.full(column_count, BINARY)
    location = np.zeros(column_count)
    scale = np.ones(column_count)

    is_candidate = (types == "auto") | (types == "binary")
    is_probability = (minimum >= -BINARY_RANGE_TOLERANCE) & (maximum <= 1 + BINARY_RANGE_TOLERANCE)
    if not is_probability[is_candidate].all():
        shared_range = _Range(minimum[is_candidate].min(), maximum[is_candidate].max())
        if _is_binary_range(X, is_candidate, shared_range):
            location[is_candidate] = shared_range.minimum
            scale[is_candidate] = shared_range.maximum - shared_range.minimum
        else:
            keeps_scale = (types == "binary") & is_probability
            is_two_valued = (minimum < maximum) & _has_only_extremes(X, _Range(minimum, maximum))
            is_rescaled = is_candidate & ~keeps_scale & is_two_valued
            location[is_rescaled] = minimum[is_rescaled]
            scale[is_rescaled] = (maximum - minimum)[is_rescaled]
            # Columns declared binary stay binary, and encoding reports their invalid values.
            types = np.where((types == "auto") & ~is_rescaled, "gaussian", types)

    is_gaussian = types == "gaussian"
    if is_gaussian.any():
        mean, std = _compute_column_moments(X)
        levels[is_gaussian] = GAUSSIAN
        location[is_gaussian] = mean[is_gaussian]
        scale[is_gaussian] = np.where((minimum < maximum) & (std > 0), std, 1)[is_gaussian]

    for column in np.flatnonzero(types == "categorical"):
        declared = specifications[column]
        level_count = max(2, maximum[column] + 1) if isinstance(declared, str) else declared
        if level_count > MAX_LEVELS:
            raise ValueError(
                f"column {column} of X would have {level_count:,.0f} levels, above the limit of "
                f"{MAX_LEVELS:,}: encode its categories as consecutive integers from 0"
            )
        levels[column] = level_count
    return VisibleUnits(levels, location, scale)


def _expand_specification(units: UnitSpecification, column_count: int) -> list[str | int]:
    """Validate `units` and return one entry per column."""
    specifications: list[str | int]
    if isinstance(units, str | int) or not np.iterable(units):
        specifications = [units] * column_count
    else:
        specifications = list(units)
    if len(specifications) != column_count:
        raise ValueError(
            f"units has {len(specifications)} entries, expected one for each of the "
            f"{column_count} columns of X"
        )
    for item in specifications:
        is_level_count = isinstance(item, numbers.Integral) and int(item) >= 2
        if not is_level_count and item not in UNIT_TYPES:
            raise ValueError(
                f"unknown units {item!r}: choose from {', '.join(UNIT_TYPES)}, or a level count "
                "of at least 2"
            )
    return specifications


def _compute_column_ranges(X: Matrix) -> _Range:
    """Compute each column's range, ignoring NaN. A column without values has the range (0, 0)."""
    minimum = np.full(X.shape[1], np.nan)
    maximum = np.full(X.shape[1], np.nan)
    for chunk in iterate_dense_chunks(X):
        minimum = np.fmin(minimum, np.fmin.reduce(chunk), dtype=np.float64)
        maximum = np.fmax(maximum, np.fmax.reduce(chunk), dtype=np.float64)
    return _Range(np.nan_to_num(minimum), np.nan_to_num(maximum))


def _has_only_extremes(X: Matrix, value_range: _Range) -> np.ndarray:
    """Mask the columns that have no value inside `value_range` by more than a rounding error."""
    minimum, maximum = value_range
    margin = _RELATIVE_ROUNDING_ERROR * (maximum - minimum)
    has_interior_value = np.zeros(X.shape[1], bool)
    for chunk in iterate_dense_chunks(X):
        is_interior = (chunk > minimum + margin) & (chunk < maximum - margin)
        has_interior_value |= is_interior.any(axis=0)
    return ~has_interior_value


def _is_binary_range(X: Matrix, columns: np.ndarray, shared_range: _Range) -> bool:
    """Whether the masked `columns` contain two values in total, or 8-bit grayscale values."""
    minimum, maximum = shared_range
    if minimum < maximum and _has_only_extremes(X, shared_range)[columns].all():
        return True
    if minimum != 0 or maximum != 255 or columns.sum() < _MIN_GRAYSCALE_COLUMNS:
        return False
    return not any((chunk[:, columns] % 1 > 0).any() for chunk in iterate_dense_chunks(X))


def _compute_column_moments(X: Matrix) -> _Moments:
    """Compute each column's mean and standard deviation in two passes, ignoring NaN."""
    counts = np.zeros(X.shape[1], np.int64)
    sums = np.zeros(X.shape[1])
    for chunk in iterate_dense_chunks(X):
        counts += (~np.isnan(chunk)).sum(axis=0)
        sums += np.nansum(chunk, axis=0, dtype=np.float64)
    counts = np.maximum(counts, 1)
    mean = sums / counts
    squared_deviations = np.zeros(X.shape[1])
    for chunk in iterate_dense_chunks(X):
        squared_deviations += np.nansum((chunk - mean) ** 2, axis=0)
    return _Moments(mean, np.sqrt(squared_deviations / counts))
