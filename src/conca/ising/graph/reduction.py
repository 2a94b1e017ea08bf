"""Exact elimination of spins of degree at most 3.

In a ground state such a spin contributes -|a s1 + b s2 + c s3|, which is itself an Ising energy of
its neighbors (the star-triangle identity). Trees, rings and much of a sparse graph are eliminated.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.ising.graph.spin_graph import (
    SpinGraph,
    allocate_edges,
    canonicalize_edges,
    select_edges,
)
from conca.kernels.ising import star_triangle as kernels
from conca.kernels.ising.star_triangle import MAX_STAR_DEGREE, Stars
from conca.runtime.budget import Budget


@dataclass(frozen=True)
class ReductionConfig:
    """When elimination stops. All values are heuristic."""

    #: A round runs only if more than this fraction of the spins have low degree.
    min_low_degree_fraction: float = 0.02
    max_round_count: int = 60
    #: The cost of a round, in passes over the edges.
    passes_per_round: int = 12


REDUCTION = ReductionConfig()


class _EliminationRound(NamedTuple):
    retained_indices: np.ndarray
    removed_indices: np.ndarray
    stars: Stars


@dataclass(frozen=True)
class Reduction:
    """A reduced `graph` with the same minimum energy, and the rounds that produced it."""

    graph: SpinGraph
    rounds: tuple[_EliminationRound, ...] = ()

    def expand_states(
        self, states: np.ndarray, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """Map states of `graph` to states of the original graph with the same energies.

        An eliminated spin without a preference is drawn with `rng`, or else is +1.
        """
        for retained_indices, removed_indices, stars in reversed(self.rounds):
            node_count = len(retained_indices) + len(removed_indices)
            expanded = np.ones((len(states), node_count), np.int8)
            if rng is not None:
                expanded -= 2 * rng.integers(2, size=expanded.shape, dtype=np.int8)
            kernels.restore_stars(states, retained_indices, removed_indices, stars, expanded)
            states = expanded
        return states

    def resample_ties(
        self, states: np.ndarray, sample_count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return random expansions of the retained spins of `states` of the original graph."""
        if not self.rounds:
            return states[:0]
        for elimination_round in self.rounds:
            states = states[:, elimination_round.retained_indices]
        return self.expand_states(np.resize(states, (sample_count, states.shape[1])), rng)


def reduce_graph(graph: SpinGraph, budget: Budget) -> Reduction:
    """Eliminate low-degree spins in rounds, until few remain or the deadline of `budget` nears."""
    rounds: list[_EliminationRound] = []
    while graph.spin_count and len(rounds) < REDUCTION.max_round_count:
        round_cost = REDUCTION.passes_per_round * graph.pass_cost
        if budget.remaining_seconds <= round_cost:
            break
        is_low_degree = graph.statistics.degrees <= MAX_STAR_DEGREE
        is_low_degree[-1] = False  # the ghost spin is never eliminated
        if np.count_nonzero(is_low_degree) <= REDUCTION.min_low_degree_fraction * graph.spin_count:
            break
        budget.record_cost(round_cost)
        graph, elimination_round = _eliminate_spins(graph, is_low_degree)
        rounds.append(elimination_round)
    return Reduction(graph, tuple(rounds))


def _eliminate_spins(
    graph: SpinGraph, is_removed: np.ndarray
) -> tuple[SpinGraph, _EliminationRound]:
    """Narrow `is_removed` in place to an independent set, and eliminate those spins."""
    kernels.select_independent_set(graph.edges, graph.statistics.degrees, is_removed)
    retained_indices = np.flatnonzero(~is_removed)
    removed_indices = np.flatnonzero(is_removed)
    new_indices = np.empty(len(is_removed), np.uint32)
    new_indices[retained_indices] = np.arange(len(retained_indices))
    new_indices[removed_indices] = np.arange(len(removed_indices))

    star_shape = (len(removed_indices), MAX_STAR_DEGREE)
    stars = Stars(np.zeros(star_shape, np.uint32), np.zeros(star_shape))
    out = allocate_edges(graph.edge_count)
    edge_count, offset_change = kernels.eliminate_stars(
        graph.edges, is_removed, new_indices, stars, out
    )
    edges = canonicalize_edges(len(retained_indices), *select_edges(out, slice(edge_count)))
    reduced_graph = SpinGraph(len(retained_indices) - 1, edges, graph.offset + offset_change)
    return reduced_graph, _EliminationRound(retained_indices, removed_indices, stars)
