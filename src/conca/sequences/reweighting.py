"""Sequence weights that reduce the influence of close relatives (Morcos et al., 2011)."""

import math

import numpy as np

from conca.kernels.potts.neighbors import COLUMNS_PER_CHECK, TILE_SIZE, count_neighbors
from conca.runtime.executor import Task, ThreadExecutor
from conca.runtime.progress import track_progress
from conca.sequences.statistics import WeightedSequences

DEFAULT_IDENTITY = 0.8
# Heuristic bounds of `is_conservation_artifact`: the total weight per sequence, and the fraction
# of the neighbors that independent columns explain.
_MAX_COLLAPSED_MEAN_WEIGHT = 0.1
_MIN_CHANCE_NEIGHBOR_FRACTION = 0.1


def get_max_distance(column_count: int, identity: float) -> int:
    """Return the most mismatches at which two sequences have at least `identity`."""
    return column_count - math.ceil(identity * column_count - 1e-9)


def has_chance_neighbors(states: np.ndarray, state_count: int, identity: float) -> bool:
    """Return whether a random sequence would have a neighbor among as many random ones.

    Similarity is then no evidence of common descent, and reweighting would distort frequencies.
    """
    sequence_count, column_count = states.shape
    distances = np.arange(1, get_max_distance(column_count, identity) + 1)
    # The number of sequences at each distance, from the ratio of consecutive binomial terms.
    ratios = (column_count + 1 - distances) / distances * max(state_count - 1, 1)
    log_volume = np.logaddexp.reduce(np.cumsum(np.log(ratios)), initial=0.0)
    return math.log(sequence_count) + log_volume > column_count * math.log(state_count)


def is_conservation_artifact(data: WeightedSequences, identity: float) -> bool:
    """Return whether the weights of `data` are small only because its columns are conserved.

    Sequences with independent columns of the same frequencies then reach `identity` too, as in a
    viral protein or sparse data. The weights would reduce the data to a few effective sequences.
    """
    if data.weights.mean() > _MAX_COLLAPSED_MEAN_WEIGHT:
        return False
    distance_count = 1 + get_max_distance(data.column_count, identity)
    distance_probabilities = np.ones(1)
    for match_probability in np.sum(data.frequencies**2, axis=1):
        column_probabilities = [match_probability, 1 - match_probability]
        distance_probabilities = np.convolve(distance_probabilities, column_probabilities)
    # The weights of each sequence's actual neighbors sum to about 1.
    chance_neighbor_weight = data.total_weight * distance_probabilities[:distance_count].sum()
    return bool(chance_neighbor_weight > _MIN_CHANCE_NEIGHBOR_FRACTION)


def compute_default_weights(
    states: np.ndarray, state_count: int, executor: ThreadExecutor
) -> np.ndarray:
    """Return the weights at `DEFAULT_IDENTITY`, or ones if unrelated sequences would reach it."""
    if not has_chance_neighbors(states, state_count, DEFAULT_IDENTITY):
        weights = compute_sequence_weights(states, DEFAULT_IDENTITY, executor)
        data = WeightedSequences(states, weights, state_count)
        if not is_conservation_artifact(data, DEFAULT_IDENTITY):
            return weights
    return np.ones(len(states))


def compute_sequence_weights(
    states: np.ndarray, identity: float, executor: ThreadExecutor
) -> np.ndarray:
    """Return 1 / the number of rows, itself included, that share `identity` with each row."""
    sequence_count, column_count = states.shape
    # Variable columns come first, and similar sequences share a tile, so comparisons end early.
    sampled_states = states[:: 1 + sequence_count // 1000]
    match_counts = np.sum(sampled_states == np.roll(sampled_states, len(sampled_states) // 2, 0), 0)
    rows = np.ascontiguousarray(states[:, np.argsort(match_counts, kind="stable")])
    distinct_rows, inverse, multiplicities = np.unique(
        rows.view(f"V{column_count}").ravel(), return_inverse=True, return_counts=True
    )
    row_padding = (0, -len(distinct_rows) % TILE_SIZE)
    column_padding = (0, -column_count % COLUMNS_PER_CHECK)
    distinct_states = distinct_rows.view(np.uint8).reshape(-1, column_count)
    sequences = np.pad(distinct_states, (row_padding, column_padding))
    multiplicities = np.pad(multiplicities, row_padding).astype(np.int32)
    max_distance = get_max_distance(column_count, identity)

    def count_worker_neighbors(worker_index: int) -> Task[np.ndarray]:
        counts = np.zeros(len(sequences), np.int32)
        stride = executor.worker_count * TILE_SIZE
        for first_row in range(worker_index * TILE_SIZE, len(sequences), stride):
            tile = np.ascontiguousarray(sequences[first_row : first_row + TILE_SIZE].T)
            count_neighbors(sequences, tile, first_row, multiplicities, max_distance, counts)
            yield (first_row / len(sequences)) ** 2
        return counts

    with track_progress("weighting sequences") as report_progress:
        worker_indices = range(executor.worker_count)
        counts = executor.run_tasks(count_worker_neighbors, worker_indices, report_progress)
    return 1 / np.sum(counts, axis=0)[inverse]
