"""Microaggregation: replacement of the values that occur once by values derived from group means.

Bins are built from the result, so that their quantiles and bounds are not cells of single rows.

References
----------
Domingo-Ferrer and Mateo-Sanz (2002). Practical data-oriented microaggregation for statistical
disclosure control. IEEE Transactions on Knowledge and Data Engineering 14.
"""

from dataclasses import dataclass

import numpy as np

from conca.tables.schema.binning import ValueCounts, merge_values, round_to_step


@dataclass(frozen=True)
class MicroaggregationConfig:
    """The grouping of adjacent singletons. All values are heuristic."""

    group_size: int = 5
    #: No group spans a gap of this fraction of the range of the values, without the extremes.
    max_gap_fraction: float = 0.25
    #: The replacements cover this fraction of the widest interval around the group's mean that
    #: lies within the group.
    spread_fraction: float = 0.9
    #: A value outside all groups is rounded to a power of ten of at most these fractions of the gap
    #: to its neighbor and of its magnitude. Larger ones would bias the mean of a heavy tail.
    max_rounding_gap_fraction: float = 0.25
    max_rounding_magnitude_fraction: float = 0.1
    #: Values that span fewer steps, such as ages, are too coarse to identify a row.
    min_step_count: int = 200


MICROAGGREGATION = MicroaggregationConfig()

#: Treats a quotient that float64 puts just below an integer as that integer.
_ROUNDING_TOLERANCE = 1e-3
#: Below this ratio of a unit to a value, the error of their quotient exceeds that tolerance.
_MIN_RELATIVE_UNIT = 1e-12


def aggregate_singletons(value_counts: ValueCounts, step: float) -> ValueCounts:
    """Replace each group of adjacent singletons by evenly spaced values with the same mean.

    The minimum and the maximum are kept; see `coarsen_extremes`.
    """
    config = MICROAGGREGATION
    values, counts = value_counts
    indices = 1 + np.flatnonzero(counts[1:-1] == 1)
    if len(indices) == 0:
        return value_counts
    singletons = values[indices]
    max_gap = config.max_gap_fraction * (values[-2] - values[1])
    starts_run = np.append(True, np.diff(singletons) > max_gap)
    ranks = np.arange(len(singletons))
    ranks_in_run = ranks - np.maximum.accumulate(np.where(starts_run, ranks, 0))
    group_starts = np.flatnonzero(ranks_in_run % config.group_size == 0)
    sizes = np.diff(group_starts, append=len(singletons))

    means = np.add.reduceat(singletons, group_starts) / sizes
    half_widths = config.spread_fraction * np.minimum(
        means - singletons[group_starts], singletons[group_starts + sizes - 1] - means
    )
    spacings = 2 * half_widths / np.maximum(sizes - 1, 1)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    centered_ranks = ranks - (group_starts + (sizes - 1) / 2)[groups]
    new_values = values.copy()
    new_values[indices] = round_to_step(means[groups] + spacings[groups] * centered_ranks, step)
    for index in indices[sizes[groups] == 1].tolist():
        new_values[index] = _round_value(values, index, step, direction=-1)
    return merge_values(np.clip(new_values, values[0], values[-1]), counts)


def coarsen_extremes(value_counts: ValueCounts, step: float) -> ValueCounts:
    """Round the minimum up and the maximum down, if they occur once."""
    values, counts = value_counts
    new_values = values.copy()
    for index, direction in ((0, 1), (len(values) - 1, -1)):
        if counts[index] == 1:
            new_values[index] = _round_value(values, index, step, direction)
    return merge_values(new_values, counts)


def compute_covering_range(value_counts: ValueCounts, step: float) -> np.ndarray:
    """Return the minimum rounded down and the maximum rounded up, if they occur once."""
    values, counts = value_counts
    return np.array(
        [
            _round_value(values, index, step, direction) if counts[index] == 1 else values[index]
            for index, direction in ((0, -1), (len(values) - 1, 1))
        ]
    )


def _round_value(values: np.ndarray, index: int, step: float, direction: int) -> float:
    """Move `values[index]` to the next round number in `direction`, which is 1 or -1.

    The result has the sign of the value, and does not pass a neighbor.
    """
    config = MICROAGGREGATION
    value = float(values[index])
    magnitude_limit = config.max_rounding_magnitude_fraction * abs(value)
    is_coarse = np.ptp(values) <= config.min_step_count * step
    if is_coarse or magnitude_limit <= step:
        return value
    gap = np.diff(values[max(index - 1, 0) : index + 2]).min()
    max_unit = max(min(config.max_rounding_gap_fraction * gap, magnitude_limit), step)
    base_unit = step or 1.0
    unit = base_unit * 10 ** np.floor(np.log10(max_unit / base_unit))
    if not unit > _MIN_RELATIVE_UNIT * abs(value):
        return value
    multiple = np.floor(direction * value / unit + _ROUNDING_TOLERANCE) + 1
    return float(round_to_step(np.array(direction * multiple * unit), step))
