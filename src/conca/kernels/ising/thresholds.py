"""Tabulated Metropolis acceptance thresholds for the optimizers. Samplers do not use them.

A flip that changes the energy by -2 * gain is accepted if gain > temperature * log(u) / 2, with u
uniform. Reading log(u) / 2 from a random index of a quantile table costs one load.
"""

import numpy as np

from conca.kernels.jit import inline

TABLE_INDEX_BITS = 12
_PADDING = 32  # a vector load may start at the last index
# One proposal in this many is always rejected. Otherwise every zero-cost flip is accepted, and
# on a ring the domain walls move at equal speed and never annihilate.
_REJECTION_PERIOD = 16


def create_threshold_table(rejection_period: int, exponent: float = 1.0) -> np.ndarray:
    """Return shuffled quantiles of -(-log(u)) ** `exponent` / 2. Exponent 1 is Metropolis.

    One entry in `rejection_period` rejects every flip.
    """
    table_size = 2**TABLE_INDEX_BITS
    quantile_count = table_size - table_size // rejection_period
    thresholds = np.full(table_size, 1e30, np.float32)
    exponential_quantiles = -np.log((np.arange(quantile_count) + 0.5) / quantile_count)
    thresholds[:quantile_count] = -(exponential_quantiles**exponent) / 2
    np.random.default_rng(0).shuffle(thresholds)
    return np.concatenate([thresholds, thresholds[:_PADDING]])


#: Shuffled acceptance thresholds at temperature 1.
THRESHOLD_TABLE = create_threshold_table(_REJECTION_PERIOD)


@inline
def draw_table_index(seed: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Step Knuth's linear congruential generator, and return its new state and a table index."""
    seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return seed, seed >> np.uint64(64 - TABLE_INDEX_BITS)


def draw_seed(rng: np.random.Generator) -> np.uint64:
    """Return an initial state for `draw_table_index`."""
    return np.uint64(rng.bit_generator.random_raw())
