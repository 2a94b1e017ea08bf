"""Sample weights, which are frequencies: a row with weight 3 counts as three rows."""

from typing import NamedTuple

import numpy as np

from conca.boltzmann.matrices import Matrix
from conca.utils.probabilities import convert_probabilities

# Integer weights are applied by repeating rows, if the result has at most this many entries.
_MAX_REPEATED_ENTRIES = 10**7


class WeightedRows(NamedTuple):
    rows: Matrix
    #: Positive frequencies, or None if each row counts once.
    weights: np.ndarray | None


def are_counts(weights: np.ndarray) -> bool:
    """Whether all `weights` are integers."""
    return bool((weights % 1 == 0).all())


def apply_sample_weight(X: Matrix, weights: np.ndarray | None) -> WeightedRows:
    """Drop the rows of `X` with zero weight, and convert the validated `weights` to frequencies.

    Probabilities, and other weights that sum to less than Kish's effective sample size, are scaled
    up. Otherwise the prior would outweigh the data.
    """
    if weights is None or (weights == 1).all():
        return WeightedRows(X, None)
    if are_counts(weights) and weights.sum() * X.shape[1] <= _MAX_REPEATED_ENTRIES:
        return WeightedRows(X[np.repeat(np.arange(len(weights)), weights.astype(np.int64))], None)
    weights = convert_probabilities(weights)
    relative_weights = weights / weights.max()
    effective_size = relative_weights.sum() ** 2 / (relative_weights @ relative_weights)
    if weights.sum() < effective_size:
        weights = relative_weights * (effective_size / relative_weights.sum())
    positive_indices = np.flatnonzero(weights)
    return WeightedRows(X[positive_indices], weights[positive_indices])


def resample_systematically(
    weights: np.ndarray, draw_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw shuffled indices, each within 1 of its expected count under `weights`."""
    cumulative_weights = np.cumsum(weights)
    quantiles = (np.arange(draw_count) + rng.random()) / draw_count
    return rng.permutation(np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1]))
