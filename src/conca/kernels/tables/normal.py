"""Probabilities and quantiles of intervals under univariate normal distributions."""

import math

import numpy as np

from conca.kernels.jit import inline, kernel

#: Below this probability, `erfc` is about to underflow and its asymptotic form takes over.
_MIN_MASS = 1e-290
_LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)
_BISECTION_STEP_COUNT = 40


@inline
def _compute_upper_tail(z_score: float) -> float:
    return 0.5 * math.erfc(z_score * math.sqrt(0.5))


@kernel
def compute_log_masses(
    means: np.ndarray, stds: np.ndarray, edges: np.ndarray, log_masses: np.ndarray
) -> None:
    """Set `log_masses[bin, row]` to log P(edges[bin] < x < edges[bin + 1]) for each row's normal.

    The result keeps its relative precision in both tails.
    """
    for row in range(len(means)):
        lower = (edges[0] - means[row]) / stds[row]
        lower_tail = _compute_upper_tail(abs(lower))
        for index in range(len(edges) - 1):
            upper = (edges[index + 1] - means[row]) / stds[row]
            upper_tail = _compute_upper_tail(abs(upper))
            contains_mean = lower < 0 <= upper
            mass = 1 - lower_tail - upper_tail if contains_mean else abs(lower_tail - upper_tail)
            if mass > _MIN_MASS:
                log_masses[index, row] = math.log(mass)
            else:
                distance = max(min(abs(lower), abs(upper)), 1.0)
                log_masses[index, row] = -(distance**2) / 2 - math.log(distance) - _LOG_SQRT_TWO_PI
            lower = upper
            lower_tail = upper_tail


@kernel
def compute_truncated_quantiles(
    lower_bounds: np.ndarray, upper_bounds: np.ndarray, levels: np.ndarray, quantiles: np.ndarray
) -> None:
    """Find the quantile at each of `levels` of a standard normal between two finite bounds."""
    for row in range(len(levels)):
        lower = lower_bounds[row]
        upper = upper_bounds[row]
        level = levels[row]
        sign = 1.0
        if lower + upper < 0:  # Reflection keeps the tail probabilities small, and so precise.
            sign = -1.0
            lower = -upper_bounds[row]
            upper = -lower_bounds[row]
            level = 1 - level
        tail = (1 - level) * _compute_upper_tail(lower) + level * _compute_upper_tail(upper)
        for _ in range(_BISECTION_STEP_COUNT):
            middle = (lower + upper) / 2
            if _compute_upper_tail(middle) > tail:
                lower = middle
            else:
                upper = middle
        quantiles[row] = sign * (lower + upper) / 2
