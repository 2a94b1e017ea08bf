"""Numbers and dates that belong to a subject, and repeat in each of the subject's rows.

Such a value is as personal as the cell of a single row, so its bins count each subject once.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from conca.tables.schema.binning import ValueCounts, count_values
from conca.tables.schema.cell_parsing import factorize_cells
from conca.tables.schema.columns import (
    Column,
    ColumnOptions,
    DateColumn,
    IdentifierColumn,
    NumberColumn,
)
from conca.tables.schema.name_semantics import NameSemantics

#: A heuristic minimum. With fewer subjects, microaggregation would distort the distribution.
_MIN_SUBJECT_COUNT = 10


def rebin_subject_columns(
    frame: pd.DataFrame, columns: Sequence[Column], max_state_count: int
) -> list[Column]:
    """Rebuild each of `columns` that is a date of birth, or is constant for an identifier."""
    labelings = [
        factorize_cells(frame[column.name]).indices
        for column in columns
        if isinstance(column, IdentifierColumn)
    ]
    repeated_labelings = [
        labels
        for labels in labelings
        if _MIN_SUBJECT_COUNT <= labels.max() + 1 < np.count_nonzero(labels >= 0)
    ]
    options = ColumnOptions(max_state_count)
    return [
        _rebin_column(column, frame[column.name], repeated_labelings, options) for column in columns
    ]


def _rebin_column(
    column: Column, cells: pd.Series, labelings: Sequence[np.ndarray], options: ColumnOptions
) -> Column:
    """Rebuild `column` from one value per subject, or return it if `cells` vary within subjects."""
    if type(column) is not NumberColumn and type(column) is not DateColumn:
        return column
    is_birth_date = type(column) is DateColumn and NameSemantics.from_name(column.name).is_birth
    if not (is_birth_date or labelings):
        return column
    if column.missing_codes is not None:
        cells = column.missing_codes.remove_codes(cells)
    values = column.parse_cells(cells)
    if is_birth_date:
        value_counts = _count_distinct_values(values)
    else:
        candidates = (_count_subject_values(values, labels) for labels in labelings)
        value_counts = next(filter(None, candidates), None)
    if value_counts is None:
        return column
    rebinned = column.from_values(cells, value_counts, column.value_format, options)
    codes = column.missing_codes
    return replace(
        rebinned,
        note=rebinned.note if codes is None else f"{rebinned.note}; {codes.note}",
        dtype=column.dtype,
        missing_rate=column.missing_rate,
        missing_codes=codes,
    )


def _count_distinct_values(values: np.ndarray) -> ValueCounts | None:
    """Count each distinct finite value once, or return None if there are too few."""
    value_counts = count_values(np.unique(values))
    return value_counts if value_counts.total_count >= _MIN_SUBJECT_COUNT else None


def _count_subject_values(values: np.ndarray, labels: np.ndarray) -> ValueCounts | None:
    """Count one value per label, or return None unless `values` repeat and vary only by label."""
    is_finite = np.isfinite(values)
    is_labeled = is_finite & (labels >= 0)
    subject_values = np.full(labels.max() + 1, np.nan)
    subject_values[labels[is_labeled]] = values[is_labeled]
    if not np.array_equal(subject_values[labels[is_labeled]], values[is_labeled]):
        return None
    value_counts = count_values(np.append(subject_values, values[~is_labeled]))
    has_repeats = _MIN_SUBJECT_COUNT <= value_counts.total_count < np.count_nonzero(is_finite)
    return value_counts if has_repeats else None
