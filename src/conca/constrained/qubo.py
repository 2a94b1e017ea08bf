"""A spin graph as a QUBO, which is the form in which penalties are recognizable."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from conca.ising.graph.spin_graph import SpinGraph


class Qubo(NamedTuple):
    """The energy offset + linear·x + xᵀ couplings x / 2, with symmetric off-diagonal couplings."""

    offset: float
    linear: np.ndarray
    couplings: sparse.csr_array


def convert_graph(graph: SpinGraph) -> Qubo:
    """Substitute 2 x - 1 for each spin, and 1 for the ghost spin."""
    size = graph.spin_count
    rows, columns, weights = graph.edges
    is_field = columns == size
    fields = np.bincount(rows[is_field], weights[is_field], size)
    coordinates = (rows[~is_field].astype(np.int32), columns[~is_field].astype(np.int32))
    upper = sparse.csr_array((4 * weights[~is_field], coordinates), (size, size))
    couplings = upper + upper.T
    row_sums = couplings.sum(axis=1)
    offset = graph.offset - float(fields.sum()) + float(row_sums.sum()) / 8
    return Qubo(offset, 2 * fields - row_sums / 2, couplings)
