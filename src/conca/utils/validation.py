"""Argument checks. Each raises `ParameterError`, or returns the value as a built-in type."""

import math
import numbers
from collections.abc import Collection
from typing import Any

lazy import numpy as np

from conca.utils.exceptions import ParameterError


def check_integer(name: str, value: Any, minimum: int = 1, maximum: float = math.inf) -> int:
    """Require an integer, not a bool, in [minimum, maximum]."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ParameterError(name, f"must be an integer of at least {minimum}, got {value!r}")
    return check_limit(name, int(value), maximum)


def check_limit(name: str, size: int, limit: float) -> int:
    """Require that `size` does not exceed a documented `limit`."""
    if size > limit:
        raise ParameterError(name, f"is {size:,}, above the limit of {int(limit):,}")
    return size


def check_finite(name: str, value: Any) -> float:
    """Require a finite real number, not a bool."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ParameterError(name, f"must be a finite number, got {value!r}")
    return float(value)


def check_positive(name: str, value: Any) -> float:
    """Require a finite number greater than 0."""
    if check_finite(name, value) <= 0:
        raise ParameterError(name, f"must be positive, got {value!r}")
    return float(value)


def check_non_negative(name: str, value: Any) -> float:
    """Require a finite number of at least 0."""
    if check_finite(name, value) < 0:
        raise ParameterError(name, f"must be non-negative, got {value!r}")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Require one of the strings in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ParameterError(name, f"must be one of {', '.join(choices)}, got {value!r}")
    return value


def check_row_weights(sample_weight: Any, row_count: int) -> np.ndarray | None:
    """Require None, or one finite non-negative weight per row with a positive sum."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(row_count, weights)
    if weights.shape != (row_count,):
        raise ParameterError(
            "sample_weight", f"has shape {weights.shape}, expected ({row_count},): one per row"
        )
    invalid_rows = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if invalid_rows.size:
        row = invalid_rows[0]
        raise ParameterError(
            "sample_weight", f"is {weights[row]:g} in row {row}, expected a finite value >= 0"
        )
    if not weights.any():
        raise ParameterError("sample_weight", "is zero in all rows, expected a positive weight")
    return weights
