"""The values from which a column's bins are built, none of which is the cell of a single row."""

from typing import NamedTuple

import numpy as np

from conca.tables.schema.binning import ValueCounts, find_inlier_range, merge_values
from conca.tables.schema.microaggregation import (
    aggregate_singletons,
    coarsen_extremes,
    compute_covering_range,
)


class ValueSummary(NamedTuple):
    """The values that a model may store, and two ranges that `BinnedColumn` documents."""

    value_counts: ValueCounts
    inlier_range: np.ndarray
    outlier_range: np.ndarray | None
    #: The number of outliers that `value_counts` omits.
    omitted_count: int


def summarize_values(
    value_counts: ValueCounts, step: float, public_values: np.ndarray
) -> ValueSummary:
    """Omit the outliers that occur once, and replace the other values that occur once.

    `public_values` are kept, because they represent labels such as "<0.5" and are not cells.
    """
    values, counts = value_counts
    if step > 0 and len(public_values) == 0:
        # The step of a few values is a power of ten, also if all of them are round numbers.
        step *= max(int(np.gcd.reduce(np.round(values / step).astype(np.int64))), 1)
    is_public = np.isin(values, public_values)
    lower, upper = find_inlier_range(value_counts)
    is_inlier = (values >= lower) & (values <= upper)
    # A count of 2 exempts a value from the treatment of singletons.
    counts = np.where(is_public, np.maximum(counts, 2), counts)
    inliers = ValueCounts(values[is_inlier], counts[is_inlier])
    stored = coarsen_extremes(aggregate_singletons(inliers, step), step)
    is_repeated_outlier = ~is_inlier & (counts > 1)
    stored = merge_values(
        np.append(stored.values, values[is_repeated_outlier]),
        np.append(stored.counts, counts[is_repeated_outlier]),
    )
    is_omitted = ~is_inlier & (counts == 1)
    return ValueSummary(
        stored,
        compute_covering_range(inliers, step),
        _compute_outlier_range(stored.values, values[is_omitted]) if is_omitted.any() else None,
        int(np.count_nonzero(is_omitted)),
    )


def _compute_outlier_range(stored_values: np.ndarray, outliers: np.ndarray) -> np.ndarray:
    """Extend the range of `stored_values` over `outliers`, by powers of ten times its width."""
    bounds = stored_values[[0, -1]]
    width = bounds[1] - bounds[0]
    for side, distance in enumerate((outliers.min() - bounds[0], outliers.max() - bounds[1])):
        direction = 1 if side else -1
        if direction * distance > 0:
            exponent = np.ceil(np.log10(abs(distance)) - np.log10(width))
            with np.errstate(over="ignore"):
                bounds[side] += direction * width * 10**exponent
    return np.nan_to_num(bounds)
