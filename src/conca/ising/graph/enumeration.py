"""The energies of all states of a small spin graph, block by block."""

import functools

import numpy as np

from conca.inference.enumeration import decode_spins
from conca.ising.costs import COSTS
from conca.ising.graph.spin_graph import SpinGraph

_BLOCK_BITS = 16  # the energies of one block fit in the L2 cache
_MAX_LOW_BITS = 10


def estimate_enumeration_cost(graph: SpinGraph) -> float:
    """Return the estimated cost in seconds of computing the energies of all states once."""
    state_count = 2.0 ** min(graph.spin_count, 1000)  # capped to prevent overflow
    return COSTS.enumeration_call + COSTS.enumeration_per_state * state_count


@functools.cache
def enumerate_states(spin_count: int) -> np.ndarray:
    """Return all states of `spin_count` spins and the ghost spin. Callers must not modify them."""
    return decode_spins(np.arange(2**spin_count), spin_count + 1)


class SpinEnumerator:
    """The `EnergyPart` that enumerates the states of `graph` in blocks of consecutive indices.

    The spins are split into low and high bits. An energy is the sum of a low-bit term, a high-bit
    term and a cross term, so the energies of a block are one BLAS matrix product.
    """

    def __init__(self, graph: SpinGraph) -> None:
        spin_count = graph.spin_count
        low_count = min(spin_count // 2, _MAX_LOW_BITS)
        self.graph = graph
        self.offset = graph.offset
        self.block_count = 2 ** max(0, spin_count - _BLOCK_BITS)
        self._low_count = low_count
        self._high_states_per_block = 2 ** (min(spin_count, _BLOCK_BITS) - low_count)
        self._couplings = np.zeros((spin_count + 1, spin_count + 1))
        self._couplings[graph.edges.rows, graph.edges.columns] = graph.edges.weights

        low_spins = enumerate_states(low_count)[:, :-1].astype(np.float64)
        low_energies = (low_spins @ self._couplings[:low_count, :low_count] * low_spins).sum(axis=1)
        self._low_factor = np.column_stack([low_spins, low_energies, np.ones(len(low_spins))]).T

    @property
    def total_weight(self) -> float:
        """The sum of the absolute weights."""
        return float(np.abs(self.graph.edges.weights).sum())

    def decode_states(self, state_indices: np.ndarray) -> np.ndarray:
        """Return the states with these indices, one per row."""
        return decode_spins(state_indices, self.graph.spin_count + 1)

    def compute_block_energies(self, block_index: int) -> np.ndarray:
        """Return the energies of one block, excluding the offset."""
        low_count = self._low_count
        row_count = self._high_states_per_block
        high_indices = np.arange(block_index * row_count, (block_index + 1) * row_count)
        high_count = self.graph.spin_count + 1 - low_count
        high_spins = decode_spins(high_indices, high_count).astype(np.float64)
        high_fields = high_spins @ self._couplings[low_count:, low_count:]
        high_factor = np.ones((row_count, low_count + 2))
        high_factor[:, :low_count] = high_spins @ self._couplings[:low_count, low_count:].T
        high_factor[:, -1] = (high_fields * high_spins).sum(axis=1)
        return (high_factor @ self._low_factor).ravel()
