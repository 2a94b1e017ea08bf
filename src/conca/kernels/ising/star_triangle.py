"""Elimination of spins of degree at most 3 by the star-triangle transformation, and its inverse."""

from typing import NamedTuple

import numpy as np

from conca.kernels.ising.edge_list import EdgeList, write_edge
from conca.kernels.jit import inline, kernel

MAX_STAR_DEGREE = 3


class Stars(NamedTuple):
    """The edges of each eliminated spin, by decreasing absolute weight and padded with zeros."""

    #: Indices into the reduced graph, shape (stars, 3).
    neighbors: np.ndarray
    #: Shape (stars, 3).
    weights: np.ndarray


@inline
def _compute_sort_key(degrees: np.ndarray, node: int) -> np.int64:
    # Ties are broken by a hash. By index, a path graph would lose only one spin per pass.
    return (np.int64(degrees[node]) << 32) + (node * 2654435761 & 0xFFFFFFFF)


@kernel
def select_independent_set(edges: EdgeList, degrees: np.ndarray, is_selected: np.ndarray) -> None:
    """Clear entries of `is_selected` until no two selected nodes are adjacent."""
    rows, columns, _ = edges
    for k in range(rows.size):
        row = rows[k]
        column = columns[k]
        if is_selected[row] and is_selected[column]:
            if _compute_sort_key(degrees, row) > _compute_sort_key(degrees, column):
                is_selected[row] = False
            else:
                is_selected[column] = False


@inline
def _insert_star_edge(stars: Stars, star: int, neighbor: int, weight: float) -> None:
    neighbors, weights = stars
    slot = MAX_STAR_DEGREE - 1
    while slot and abs(weights[star, slot - 1]) < abs(weight):
        neighbors[star, slot] = neighbors[star, slot - 1]
        weights[star, slot] = weights[star, slot - 1]
        slot -= 1
    neighbors[star, slot] = neighbor
    weights[star, slot] = weight


@kernel
def eliminate_stars(
    edges: EdgeList, is_removed: np.ndarray, new_indices: np.ndarray, stars: Stars, out: EdgeList
) -> tuple[int, float]:
    """Fill in `stars`, and write the edges of the reduced graph to `out`.

    `new_indices` numbers the removed and the retained spins separately. Returns the number of edges
    written and the change of the energy offset.
    """
    rows, columns, weights = edges
    edge_count = 0
    for k in range(weights.size):
        row = new_indices[rows[k]]
        column = new_indices[columns[k]]
        if is_removed[columns[k]]:
            _insert_star_edge(stars, column, row, weights[k])
        elif is_removed[rows[k]]:
            _insert_star_edge(stars, row, column, weights[k])
        else:
            write_edge(out, edge_count, row, column, weights[k])
            edge_count += 1

    offset_change = 0.0
    for star in range(len(stars.weights)):
        largest = abs(stars.weights[star, 0])
        middle = abs(stars.weights[star, 1])
        smallest = abs(stars.weights[star, 2])
        # Zero if the largest weight alone determines the sign of the field.
        excess = max(0.0, (middle - largest + smallest) / 2)
        offset_change -= largest + excess
        for i, j, magnitude in (0, 1, middle - excess), (0, 2, smallest - excess), (1, 2, excess):
            if magnitude > 0:
                has_equal_signs = (stars.weights[star, i] < 0) == (stars.weights[star, j] < 0)
                weight = -magnitude if has_equal_signs else magnitude
                neighbors = stars.neighbors[star]
                write_edge(out, edge_count, neighbors[i], neighbors[j], weight)
                edge_count += 1
    return edge_count, offset_change


@kernel
def restore_stars(
    states: np.ndarray,
    retained_indices: np.ndarray,
    removed_indices: np.ndarray,
    stars: Stars,
    out: np.ndarray,
) -> None:
    """Copy the reduced `states` to `out`, and set each removed spin opposite to its field.

    A spin whose field is zero up to rounding keeps its value in `out`.
    """
    for row in range(len(states)):
        for k in range(retained_indices.size):
            out[row, retained_indices[k]] = states[row, k]
        for star in range(removed_indices.size):
            field = 0.0
            strength = 0.0
            for slot in range(MAX_STAR_DEGREE):
                field += stars.weights[star, slot] * states[row, stars.neighbors[star, slot]]
                strength += abs(stars.weights[star, slot])
            tie_breaker = 1e-15 * strength * out[row, removed_indices[star]]
            if strength:
                out[row, removed_indices[star]] = -1 if field > tie_breaker else 1
