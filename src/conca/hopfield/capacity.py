"""Capacity experiments: corrupt stored patterns and measure the recall rate."""

import copy
import warnings
from collections.abc import Iterable, Mapping

import numpy as np

from conca.hopfield.base import AssociativeMemory
from conca.hopfield.encoding import Patterns, encode_patterns
from conca.hopfield.results import UnstablePatternWarning
from conca.runtime.progress import track_progress
from conca.utils.random import Seed, create_rng
from conca.utils.validation import check_finite, check_integer


def damage(patterns: Patterns, flips: int, *, seed: Seed = None) -> np.ndarray:
    """Invert randomly chosen cells in a copy of each binary pattern.

    Parameters
    ----------
    patterns : array-like of shape (n_patterns, ...) or mapping from name to pattern
        A one-dimensional array is a single pattern.
    flips : int
        Number of distinct cells to invert in each pattern.
    seed : int, Generator or None, default None

    Returns
    -------
    ndarray
        The corrupted patterns, with the shape and encoding of `patterns`.
    """
    rows, encoding, _ = encode_patterns(patterns, is_binary=True)
    flips = check_integer("flips", flips, minimum=0, maximum=encoding.cell_count)
    signs = np.ones_like(rows)
    signs[:, :flips] = -1
    corrupted = encoding.decode_rows(rows * create_rng(seed).permuted(signs, axis=1))
    is_single_pattern = not isinstance(patterns, Mapping) and np.ndim(patterns) == 1
    return corrupted[0] if is_single_pattern else corrupted


def capacity_curve(
    memory: AssociativeMemory,
    n_neurons: int,
    counts: Iterable[int],
    *,
    flips: int = 0,
    tolerance: float = 0.0,
    trials: int = 10,
    seed: Seed = None,
) -> np.ndarray:
    """Measure the fraction of random patterns recalled, for each number of stored patterns.

    Parameters
    ----------
    memory : Hopfield, DenseHopfield or ModernHopfield
        Supplies the parameters. It is not modified.
    n_neurons : int
        Number of cells in each pattern.
    counts : iterable of int
        Numbers of patterns to store.
    flips : int, default 0
        Number of inverted cells in each cue.
    tolerance : float, default 0.0
        Fraction of cells that may be wrong after a successful recall.
    trials : int, default 10
        Number of independent pattern sets for each count.
    seed : int, Generator or None, default None

    Returns
    -------
    ndarray of shape (len(counts),)
        The recall rate, averaged over trials.
    """
    n_neurons = check_integer("n_neurons", n_neurons)
    trials = check_integer("trials", trials)
    counts = [check_integer(f"counts[{index}]", count) for index, count in enumerate(counts)]
    max_error_count = check_finite("tolerance", tolerance) * n_neurons
    rng = create_rng(seed)
    recall_rates = np.zeros((len(counts), trials))
    with (
        warnings.catch_warnings(action="ignore", category=UnstablePatternWarning),
        track_progress("measuring capacity") as report_progress,
    ):
        for run_index, (count_index, trial) in enumerate(np.ndindex(recall_rates.shape)):
            bits = rng.integers(2, size=(counts[count_index], n_neurons), dtype=np.int8)
            patterns = 2 * bits - 1
            fitted_memory = copy.copy(memory).fit(patterns)
            recalled = fitted_memory.recall(damage(patterns, flips, seed=rng))
            error_counts = np.count_nonzero(recalled != patterns, axis=1)
            # Zero weights leave every cue unchanged, so an exact result also requires stability.
            is_recalled = np.where(
                error_counts == 0, fitted_memory.stable_, error_counts <= max_error_count
            )
            recall_rates[count_index, trial] = is_recalled.mean()
            report_progress(run_index / recall_rates.size)
    return recall_rates.mean(axis=1)
