"""States of equal energy that follow from a known one without a search."""

import numpy as np

from conca.inference.protocols import MAX_SOLUTION_STATES
from conca.ising.graph.reduction import Reduction
from conca.ising.graph.spin_graph import SpinGraph
from conca.kernels.ising.edge_list import add_local_fields
from conca.runtime.budget import Budget

_RELATIVE_TOLERANCE = 1e-14  # of a local field, relative to its spin's strength
_PASSES_PER_STATE = 10  # the cost of exploring and evaluating one state
_MAX_EXPANSION_COUNT = 256  # enough to draw each of a few dozen tied states


def find_tied_states(
    graph: SpinGraph, reduction: Reduction | None, states: np.ndarray, budget: Budget
) -> np.ndarray:
    """Return new states of `graph` with the energy of `states`, as far as `budget` allows.

    They come from ties among the spins that `reduction` eliminated, from the global flip, and from
    a breadth-first search over flips of one or two spins that leave the energy unchanged.
    """
    state_cost = _PASSES_PER_STATE * graph.pass_cost
    affordable_count = int(min(_MAX_EXPANSION_COUNT, budget.remaining_cost / state_cost))
    max_count = min(MAX_SOLUTION_STATES, affordable_count)
    if max_count <= len(states):
        return states[:0]
    queue = list(states)
    known_keys = {state.tobytes() for state in queue}

    def enqueue_states(new_states: np.ndarray) -> None:
        for state in new_states:
            if len(queue) < max_count and state.tobytes() not in known_keys:
                known_keys.add(state.tobytes())
                queue.append(state)

    if reduction is not None:
        enqueue_states(reduction.resample_ties(states, affordable_count, budget.rng))
    for state in queue:  # the loop also visits the states that it appends
        if len(queue) == max_count:
            break
        enqueue_states(_find_tied_neighbors(graph, state, max_count))
    budget.record_cost(len(queue) * state_cost)
    return np.array(queue)[len(states) :]


def _find_tied_neighbors(graph: SpinGraph, state: np.ndarray, max_count: int) -> np.ndarray:
    """Return up to `max_count` states of equal energy with one or two adjacent spins flipped."""
    rows, columns, weights = graph.edges
    fields = np.zeros(len(state))
    add_local_fields(graph.edges, state, fields)
    gains = fields * state
    tolerances = _RELATIVE_TOLERANCE * graph.statistics.strengths
    # The ghost spin comes first. Flipping it is equivalent to flipping all other spins.
    spins = np.flatnonzero(np.abs(gains) <= tolerances)[::-1]
    pair_gains = gains[rows] + gains[columns] - 2 * weights * (state[rows] * state[columns])
    edge_indices = np.flatnonzero(np.abs(pair_gains) <= tolerances[rows] + tolerances[columns])
    first_spins = np.append(spins, rows[edge_indices])[:max_count]
    second_spins = np.append(spins, columns[edge_indices])[:max_count]

    neighbors = np.tile(state, (len(first_spins), 1))
    for flip_indices in first_spins, second_spins:
        neighbors[np.arange(len(neighbors)), flip_indices] = -state[flip_indices]
    return neighbors * neighbors[:, -1:]
