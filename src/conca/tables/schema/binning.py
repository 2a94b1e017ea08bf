"""Discretization of a numeric column into bins."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class BinningConfig:
    """The parameters of discretization. All values are heuristic."""

    #: The target number of bins is the square root of the number of values, within these bounds.
    min_bin_count: int = 16
    max_bin_count: int = 64
    #: Up to this multiple of the target number of bins, each distinct value has its own bin.
    exact_bin_ratio: float = 1.25
    #: The number of order statistics that are stored for each bin.
    quantile_count: int = 33
    #: A value has its own bin if its count reaches both this minimum and this multiple of the
    #: mean bin size.
    min_point_mass_count: int = 5
    point_mass_ratio: float = 1.5
    #: Bins have equal widths on a weighted sum of three scales. Ranks alone would give wide bins
    #: in the tails, and values alone would give few bins in the center of a skewed distribution.
    rank_weight: float = 0.5
    normal_score_weight: float = 0.25
    value_weight: float = 0.25
    #: A bin is continuous if more than this fraction of its values occur once.
    min_singleton_fraction: float = 0.25
    #: Outliers begin at a value whose distance from the median distinct value is more than this
    #: multiple of the preceding value's distance.
    outlier_distance_ratio: float = 3
    #: In the upper tail of nonnegative values, logarithms must also exceed this multiple.
    outlier_log_distance_ratio: float = 2
    #: Each tail has at most one outlier, plus one per this many values.
    values_per_outlier: int = 200
    #: The number of distinct values next to the median that are never outliers.
    min_inlier_count: int = 4
    #: With at most this many distinct values, a common divisor can be a coincidence, so the step
    #: is a power of ten.
    max_coincidental_count: int = 20


BINNING = BinningConfig()

_MAX_STEP_DECIMAL_COUNT = 8
#: The relative tolerance of the integrality test. Above its inverse, every float64 would pass.
_INTEGER_TOLERANCE = 1e-14
_MAX_SCALED_MAGNITUDE = 1e14
_NORMAL_GRID = np.linspace(-5.5, 5.5, 221)
_NORMAL_CDF = np.array([NormalDist().cdf(point) for point in _NORMAL_GRID.tolist()])


class ValueCounts(NamedTuple):
    """The distinct finite values of a column in ascending order, with their counts."""

    values: np.ndarray
    counts: np.ndarray

    @property
    def total_count(self) -> int:
        """The number of finite values, including repetitions."""
        return int(self.counts.sum())


class Bins(NamedTuple):
    """The statistics of each bin. `BinnedColumn` documents the fields."""

    quantiles: np.ndarray
    means: np.ndarray
    continuous_mask: np.ndarray


def count_values(values: np.ndarray) -> ValueCounts:
    """Count the distinct finite elements of `values`."""
    return ValueCounts(*np.unique(values[np.isfinite(values)], return_counts=True))


def merge_values(values: np.ndarray, counts: np.ndarray) -> ValueCounts:
    """Sort `values`, and sum the `counts` of equal ones."""
    distinct_values, positions = np.unique(values, return_inverse=True)
    return ValueCounts(distinct_values, np.bincount(positions, counts).astype(counts.dtype))


def round_to_step(values: np.ndarray, step: float) -> np.ndarray:
    """Round `values` to multiples of `step`, unless it is 0."""
    if step:
        decimal_digits = f"{step:.12f}".rstrip("0").partition(".")[2]
        values = np.round(np.round(values / step) * step, len(decimal_digits))
    return values + 0.0  # Converts -0.0 to 0.0.


def compute_normal_scores(frequencies: np.ndarray) -> np.ndarray:
    """Compute the standard normal quantile at the mid-rank of each ordered class."""
    return np.interp(_compute_mid_ranks(frequencies), _NORMAL_CDF, _NORMAL_GRID)


def _compute_mid_ranks(frequencies: np.ndarray) -> np.ndarray:
    """Compute the cumulative frequency at the center of each ordered class."""
    return frequencies.cumsum() - frequencies / 2


def find_inlier_range(value_counts: ValueCounts) -> np.ndarray:
    """Find the minimum and the maximum value, excluding outliers."""
    values, counts = value_counts
    return np.array(
        [_find_last_inlier(values[::-1], counts[::-1]), _find_last_inlier(values, counts)]
    )


def create_bins(value_counts: ValueCounts, inlier_range: np.ndarray, max_state_count: int) -> Bins:
    """Partition the values into at most about `max_state_count` bins."""
    values, counts = value_counts
    clipped_values = np.clip(values, *inlier_range)
    target_bin_count = np.clip(
        np.sqrt(value_counts.total_count), BINNING.min_bin_count, BINNING.max_bin_count
    )
    target_bin_count = int(min(target_bin_count, max_state_count / BINNING.exact_bin_ratio))
    bin_starts = _find_bin_starts(clipped_values, counts, target_bin_count)
    bin_sizes = np.add.reduceat(counts, bin_starts)
    singleton_counts = np.add.reduceat(counts == 1, bin_starts, dtype=int)
    return Bins(
        quantiles=_compute_bin_quantiles(value_counts, bin_sizes),
        means=np.add.reduceat(clipped_values * counts, bin_starts) / bin_sizes,
        continuous_mask=singleton_counts > BINNING.min_singleton_fraction * bin_sizes,
    )


def _find_last_inlier(values: np.ndarray, counts: np.ndarray) -> float:
    """Find the last of the sorted `values` before the outliers at the end of the array."""
    median_index = len(values) // 2
    distances = np.abs(values[median_index:] - values[median_index])
    tail_counts = counts[median_index:][::-1].cumsum()[::-1]
    max_outlier_count = 1 + counts.sum() // BINNING.values_per_outlier
    precedes_gap = distances[1:] > BINNING.outlier_distance_ratio * distances[:-1]
    if values[median_index] > 0 and values[-1] > values[0] >= 0:
        # The large values of a heavy tail belong in the mean. They show no gap in logarithms.
        log_distances = np.log(values[median_index:]) - np.log(values[median_index])
        precedes_gap &= log_distances[1:] > BINNING.outlier_log_distance_ratio * log_distances[:-1]
    precedes_outlier = precedes_gap & (tail_counts[1:] <= max_outlier_count)
    precedes_outlier[: BINNING.min_inlier_count] = False
    if precedes_outlier.any():
        return values[median_index + precedes_outlier.argmax()]
    return values[-1]


def _find_bin_starts(values: np.ndarray, counts: np.ndarray, target_bin_count: int) -> np.ndarray:
    """Find the index at which each bin starts in the sorted `values`, which have no outliers."""
    if len(values) <= BINNING.exact_bin_ratio * target_bin_count:
        return np.arange(len(values))
    min_point_mass_count = max(
        BINNING.min_point_mass_count, BINNING.point_mass_ratio * counts.sum() / target_bin_count
    )
    is_point_mass = counts >= min_point_mass_count
    continuous_counts = np.where(is_point_mass, 1, counts)
    frequencies = continuous_counts / continuous_counts.sum()
    positions = (
        _rescale_coordinates(_compute_mid_ranks(frequencies), BINNING.rank_weight)
        + _rescale_coordinates(compute_normal_scores(frequencies), BINNING.normal_score_weight)
        + _rescale_coordinates(values, BINNING.value_weight)
    )
    continuous_bin_count = target_bin_count - np.count_nonzero(is_point_mass)
    # The last factor keeps position 1 inside the last bin.
    bin_indices = np.floor(positions * continuous_bin_count * (1 - 1e-9))
    starts_new_bin = (np.diff(bin_indices) > 0) | is_point_mass[1:] | is_point_mass[:-1]
    return np.flatnonzero(np.append(True, starts_new_bin))


def _rescale_coordinates(coordinates: np.ndarray, length: float) -> np.ndarray:
    """Map ascending `coordinates` linearly to the interval [0, length]."""
    return length * (coordinates - coordinates[0]) / (coordinates[-1] - coordinates[0])


def _compute_bin_quantiles(value_counts: ValueCounts, bin_sizes: np.ndarray) -> np.ndarray:
    """Compute evenly spaced order statistics of each bin, of shape (bin_count, quantile_count)."""
    first_ranks = bin_sizes.cumsum() - bin_sizes
    quantile_levels = np.linspace(0, 1, BINNING.quantile_count)
    ranks_in_bin = (quantile_levels * bin_sizes[:, None]).astype(int)
    ranks = first_ranks[:, None] + np.minimum(ranks_in_bin, bin_sizes[:, None] - 1)
    return value_counts.values[value_counts.counts.cumsum().searchsorted(ranks, side="right")]


def find_step(values: np.ndarray, period: int | None = None) -> float:
    """Find the largest decimal number that divides all distinct `values`, or 0 if none does.

    If `period` is given, the step divides it too.
    """
    for decimal_count in range(_MAX_STEP_DECIMAL_COUNT + 1):
        scale = 10**decimal_count
        scaled = values * float(scale)
        if np.abs(scaled).max() > _MAX_SCALED_MAGNITUDE:
            break
        if not np.allclose(scaled, np.round(scaled), rtol=_INTEGER_TOLERANCE, atol=0):
            continue
        divisor = int(np.gcd.reduce(np.round(scaled).astype(np.int64)))
        if period is not None:
            return float(np.gcd(divisor, period * scale)) / scale
        if len(values) <= BINNING.max_coincidental_count:
            return 1 / scale
        return divisor / scale
    return 0.0
