"""The array layouts that the kernels share.

Arrays are float32 unless stated otherwise, and rows are padded to a multiple of `LANES`.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.aligned_arrays import allocate_aligned_zeros
from conca.kernels.jit import inline
from conca.kernels.random import RANDOM_LANES as LANES

#: Bias of the padding hidden units, low enough that they never activate.
PADDING_BIAS = -40.0

#: Row indices of the two ends of the annealing path, beta = 0 and beta = 1, in `NetworkArrays`.
REFERENCE = 0
TARGET = 1


def round_up_to_lanes(count: int) -> int:
    """Return the smallest multiple of `LANES` that is at least `count`."""
    return -(-count // LANES) * LANES


def allocate_matrix(row_count: int, column_count: int) -> np.ndarray:
    """Allocate a zero matrix with at least `column_count` columns.

    Wide rows are an odd number of cache lines apart, so a strip of columns uses every cache set.
    """
    if column_count > 4 * LANES:
        column_count = round_up_to_lanes(column_count) | LANES
    return allocate_aligned_zeros(row_count, column_count)


@inline
def get_beta(betas: np.ndarray, chain: int) -> np.float32:
    """Return the beta of `chain`, where `betas` has one shared entry or one entry per chain."""
    return betas[chain if len(betas) > 1 else 0]


class FlipClusters(NamedTuple):
    """Groups of binary units that Metropolis proposals flip together."""

    starts: np.ndarray  # int64 offsets of the clusters in `units`, followed by `len(units)`
    units: np.ndarray  # int64 indices of visible units
    proposal_count: int  # proposals per chain and Gibbs step


class NetworkArrays(NamedTuple):
    """The parameters of an RBM and of the factorized reference distribution of its path."""

    weights: np.ndarray  # one row per visible unit
    transposed_weights: np.ndarray  # one row per hidden unit
    couplings: np.ndarray  # between visible units; zero rows if the model has no couplings
    # The biases and the precision have the two rows `REFERENCE` and `TARGET`.
    visible_bias: np.ndarray
    hidden_bias: np.ndarray
    precision: np.ndarray  # 0 for discrete units; zero columns if all units are discrete
    is_binary: np.ndarray  # uint8 mask of the binary visible units
    categorical_ranges: np.ndarray  # int64 (start, stop) of each categorical variable's units
    flip_clusters: FlipClusters
    #: Whether both weight matrices are rounded to 16 bits, two per word. Only training uses this
    #: layout, because the gradient noise there is far larger than the rounding error.
    is_packed: bool = False


class SparseBuffer(NamedTuple):
    """A sparse matrix with capacity for every entry. Row r has `counts[r]` indices and values."""

    counts: np.ndarray  # int32
    indices: np.ndarray  # int32
    values: np.ndarray

    @classmethod
    def allocate_rows(cls, row_count: int, column_count: int) -> SparseBuffer:
        """Allocate `row_count` empty rows with capacity for `column_count` entries each."""
        shape = (row_count, column_count + LANES)  # a vector store may run past the last entry
        return cls(
            counts=np.zeros(row_count, np.int32),
            indices=np.zeros(shape, np.int32),
            values=np.zeros(shape, np.float32),
        )


class ChainBatch(NamedTuple):
    """Chain states, one per row, with the cached input that each unit receives from the others."""

    visible: np.ndarray
    hidden: np.ndarray
    hidden_input: np.ndarray  # visible @ weights
    visible_input: np.ndarray  # hidden @ transposed_weights
    coupling_input: np.ndarray  # visible @ couplings
    is_free: np.ndarray  # uint8 mask of the visible units that are not clamped
    rng_states: np.ndarray  # uint32, one per chain, so draws do not depend on the thread count
    scratch: np.ndarray  # as wide as the wider layer; each thread uses the first row of its slice
    changes: SparseBuffer  # unit values or differences that the other layer's input still lacks

    def slice_chains(self, chains: slice) -> ChainBatch:
        """Return a view of the rows in `chains`."""
        return ChainBatch(
            visible=self.visible[chains],
            hidden=self.hidden[chains],
            hidden_input=self.hidden_input[chains],
            visible_input=self.visible_input[chains],
            coupling_input=self.coupling_input[chains],
            is_free=self.is_free[chains],
            rng_states=self.rng_states[chains],
            scratch=self.scratch[chains],
            changes=SparseBuffer(*(array[chains] for array in self.changes)),
        )


class SparseRows(NamedTuple):
    """Training data in compressed sparse row format. NaN is a missing value."""

    starts: np.ndarray  # int64
    indices: np.ndarray  # int32
    values: np.ndarray
    #: The visible units from `observed_count` to `unit_count` are latent: missing in every row.
    observed_count: int
    unit_count: int
