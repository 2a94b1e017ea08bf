"""Small RBMs and data sets with exact answers, computed in NumPy without conca's algorithms."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp
from scipy.stats import chi2

from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.units import VisibleUnits


class ExactDistribution(NamedTuple):
    states: np.ndarray
    probabilities: np.ndarray
    log_z: float


class ClusteredData(NamedTuple):
    rows: np.ndarray
    labels: np.ndarray
    #: The log-likelihood of each row under the generating distribution.
    log_likelihoods: np.ndarray


def enumerate_bits(bit_count):
    states = list(itertools.product([0.0, 1.0], repeat=bit_count))
    return np.array(states).reshape(2**bit_count, bit_count)


def encode_one_hot(levels, states):
    columns = [
        np.eye(level_count)[column.astype(int)] if level_count > 1 else column[:, None]
        for level_count, column in zip(levels, states.T, strict=True)
    ]
    return np.hstack(columns)


def create_random_rbm(levels, hidden_count, seed, *, has_couplings=False, scale=1.0):
    rng = np.random.default_rng(seed)
    variables = np.repeat(np.arange(len(levels)), np.maximum(levels, 1))
    unit_count = len(variables)
    upper = np.triu(rng.normal(0, scale, (unit_count, unit_count)))
    upper[variables[:, None] == variables] = 0
    return RBMParameters(
        VisibleUnits(levels),
        weights=rng.normal(0, scale, (unit_count, hidden_count)),
        visible_bias=rng.normal(0, 0.5, unit_count),
        hidden_bias=rng.normal(0, 0.5, hidden_count),
        couplings=upper + upper.T if has_couplings else None,
        precision=rng.uniform(1, 2, unit_count),
    )


SMALL_RBMS = {
    "binary": create_random_rbm([1] * 7, 4, seed=0),
    "many hidden": create_random_rbm([1] * 5, 9, seed=1),
    "categorical": create_random_rbm([3, 1, 2, 4, 1], 3, seed=2),
    # The second categorical variable spans two SIMD vectors.
    "couplings": create_random_rbm([1, 9, 1, 8, 1], 3, seed=3, has_couplings=True, scale=0.7),
    "flip clusters": create_random_rbm(
        [1, 1, 3, 1, 1, 1], 3, seed=5, has_couplings=True
    ).replace_arrays(flip_clusters=[(0, 0), (0, 1), (1, 0), (1, 1), (1, 5), (2, 6), (2, 7)]),
    "no hidden": create_random_rbm([1] * 7, 0, seed=4, has_couplings=True),
}


def compute_log_weights(parameters, rows):
    """Compute the log of the sum of exp(-joint energy) over all hidden states."""
    visible_terms = rows @ parameters.visible_bias - 0.5 * rows**2 @ parameters.precision
    if parameters.couplings is not None:
        visible_terms += np.sum(rows @ np.triu(parameters.couplings) * rows, axis=1)
    hidden_fields = rows @ parameters.weights + parameters.hidden_bias
    hidden_states = enumerate_bits(parameters.hidden_count)
    return visible_terms + logsumexp(hidden_fields @ hidden_states.T, axis=1)


def enumerate_distribution(parameters, temperature=1.0, given=None):
    """Enumerate the states of the discrete variables that agree with `given`."""
    levels = parameters.units.levels
    value_ranges = [range(max(level_count, 2)) for level_count in levels]
    states = np.array(list(itertools.product(*value_ranges)), float)
    for variable, value in (given or {}).items():
        states = states[states[:, variable] == value]
    log_weights = compute_log_weights(parameters, encode_one_hot(levels, states)) / temperature
    log_z = logsumexp(log_weights)
    return ExactDistribution(states, np.exp(log_weights - log_z), log_z)


def compute_p_value(samples, distribution):
    """Run Pearson's chi-squared test of `samples` against `distribution`, pooling rare states."""
    state_indices = {state.tobytes(): index for index, state in enumerate(distribution.states)}
    rows = np.asarray(samples, float) + 0.0  # adding 0 turns -0.0 into 0.0
    sample_indices = [state_indices[row.tobytes()] for row in rows]
    counts = np.bincount(sample_indices, minlength=len(state_indices))
    expected = len(samples) * distribution.probabilities
    is_common = expected >= 8
    counts = np.append(counts[is_common], counts[~is_common].sum())
    expected = np.append(expected[is_common], expected[~is_common].sum())
    return chi2.sf(np.sum((counts - expected) ** 2 / np.maximum(expected, 2)), len(counts) - 1)


def generate_clusters(row_count, column_count, seed, weights=(0.5, 0.3, 0.2), noise=0.08):
    """Sample a Bernoulli mixture: random prototypes, with bits flipped at the rate `noise`."""
    rng = np.random.default_rng(seed)
    means = np.where(rng.random((len(weights), column_count)) < 0.5, noise, 1 - noise)
    labels = rng.choice(len(weights), row_count, p=weights)
    rows = (rng.random((row_count, column_count)) < means[labels]).astype(float)
    log_conditionals = rows @ np.log(means).T + (1 - rows) @ np.log1p(-means).T
    return ClusteredData(rows, labels, logsumexp(log_conditionals + np.log(weights), axis=1))
