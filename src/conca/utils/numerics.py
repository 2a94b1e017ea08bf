"""Overflow-safe functions of NumPy arrays. `scipy.special` would slow the start of each command."""

import numpy as np
from numpy.typing import ArrayLike

# exp is slow where it underflows, and terms this small cannot change a sum whose largest is 1.
_MIN_EXPONENT = -200.0


def sigmoid(x: ArrayLike) -> np.ndarray:
    """Return 1 / (1 + exp(-x)), with full relative precision in the lower tail."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(np.negative(x)))


def logsumexp(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return log(sum(exp(values))) along `axis`, whose maximum must be finite."""
    maximum = values.max(axis=axis, keepdims=True)
    terms = np.exp(np.maximum(values - maximum, _MIN_EXPONENT))
    return maximum.squeeze(axis) + np.log(terms.sum(axis=axis))


def softmax(log_weights: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return exp(log_weights), normalized to sum to 1 along `axis`."""
    weights = np.exp(log_weights - log_weights.max(axis=axis, keepdims=True))
    return weights / weights.sum(axis=axis, keepdims=True)
